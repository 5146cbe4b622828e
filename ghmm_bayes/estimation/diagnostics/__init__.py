"""Goodness-of-fit checks and standard errors of a fitted model."""
