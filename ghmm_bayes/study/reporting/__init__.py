"""Presentation of result rows: the summary, tables, figures and the HTML report. Nothing here runs a method."""
