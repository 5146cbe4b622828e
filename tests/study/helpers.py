"""Small studies, and access to their results."""

import html
import re

import numpy as np
import pandas as pd

import ghmm_bayes as gb

SMALL_STUDY = {"n": 500, "d": 2, "snr": 1, "delta": 0.05, "replicates": 8}


def run_study(**options):
    """Run a study with one job and no progress bar. It has one channel unless `options` set d."""
    return gb.compare(**{"d": 1, "jobs": 1, "progress": False, **options})


def run_small_study(**options):
    """Run `SMALL_STUDY`, with its settings overridden by `options`."""
    return run_study(**{**SMALL_STUDY, **options})


def get_method_values(results, method_name, column="loss"):
    """Return one column of a method's result rows as an array."""
    rows = results.replicates
    return rows[column][rows.method == method_name].to_numpy()


def get_method_summary(results, method_name):
    """Return a method's rows of the summary, indexed from 0 by cell."""
    summary = results.summary
    return summary[summary.method == method_name].reset_index(drop=True)


def read_report_study_file(output_directory):
    """Return the TOML text that the report in `output_directory` gives for reproducing its study."""
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    return html.unescape(re.search("<pre>(.*)</pre>", report, re.DOTALL)[1])


def assert_equal_except_seconds(first_table, second_table):
    """Assert that two summaries, or two tables of result rows, are equal apart from their run times."""
    pd.testing.assert_frame_equal(first_table.drop(columns="seconds"), second_table.drop(columns="seconds"))


@gb.method(online=True)
def constant(X):
    """Label every observation +1."""
    return np.ones(len(X))
