"""Reading recordings from delimited text, workbooks, NumPy files and Parquet files.

Each reader produces a `table.FileTable`. `trace` extracts the signal, the true states and the sampling times from one
table, and `recording` stacks the results of several files.
"""
