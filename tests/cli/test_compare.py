"""``ghmm-bayes compare``."""

import pandas as pd

import ghmm_bayes as gb
from ghmm_bayes.cli import main


def test_compare_command_matches_compare_function(capsys):
    command_line = "compare --snr 0.25,1 --delta 0.01 --n 1e3 --d 1 --replicates 9 --methods sign,offline_window"
    assert main(command_line.split()) == 0
    assert "offline_window has" in capsys.readouterr().out

    summary = pd.read_csv("ghmm-results/summary.csv")
    expected = gb.compare(snr=[0.25, 1], delta=0.01, n=1000, d=1, replicates=9, methods=["sign", "offline_window"])
    columns = "n d snr delta method reference replicates failures risk risk_se ratio ratio_se exact_risk".split()
    pd.testing.assert_frame_equal(summary[columns], expected.summary[columns], check_dtype=False)
