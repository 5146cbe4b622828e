"""Simulation studies that compare labelling methods with the Bayes rule.

A study runs every method on every replicate (simulated data set) of every cell (combination of settings). It records
one result row for each (cell, replicate, method), and summarizes the result rows of each (cell, method).
"""
