"""The expected (Rao–Blackwellised) loss has the mean of the counted loss, and a smaller variance."""

import pytest

from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from tests.study.helpers import constant, run_study

SLOW_METHODS = ("hmmlearn_em", "kmeans", "fit", "fit_online", "adaptive_online_window")
ONLINE_ORACLES = {name for name, method in BUILTIN_METHODS.items() if method.online and method.oracle}


def assert_unbiased_for_counted_loss(rows, column):
    """Assert that `column` is defined in every one of `rows`, and has the mean of the counted loss for each method."""
    assert rows[column].notna().all()
    differences = (rows.loss - rows[column]).groupby(rows.method)
    assert (differences.mean().abs() <= 4.5 * differences.sem()).all()


@pytest.mark.parametrize(
    ("n", "snr", "delta", "is_sign_uncertain"),
    [
        pytest.param(300, 0.01, 0.003, True, id="few flips, weak signal"),
        pytest.param(300, 0.3, 0.005, True, id="few flips"),
        pytest.param(300, 0.02, 0.04, False, id="weak signal"),
        pytest.param(600, 1, 0.03, False, id="strong signal"),
    ],
)
def test_expected_losses_are_unbiased_for_every_builtin_method(n, snr, delta, is_sign_uncertain):
    slow_methods = [{"method": name, "replicates": 150} for name in SLOW_METHODS]
    fast_methods = sorted(BUILTIN_METHODS.keys() - {"pymc", *SLOW_METHODS})

    results = run_study(n=n, snr=snr, delta=delta, methods=[constant, *slow_methods, *fast_methods], replicates=600)

    rows = results.replicates
    assert_unbiased_for_counted_loss(rows, "expected_loss")
    # The expected online loss is defined only for online oracles, and only where the global sign is nearly certain.
    has_online_loss = rows.method.isin(set() if is_sign_uncertain else ONLINE_ORACLES)
    assert_unbiased_for_counted_loss(rows[has_online_loss], "expected_online_loss")
    assert rows.expected_online_loss[~has_online_loss].isna().all()
    assert not results.summary.disagrees.any()


def test_expected_losses_match_exact_risks_on_long_sequences():
    methods = ["sign", "online_window", "offline_window", "centered_window"]

    summary = run_study(n=500_000, snr=[0.25, 3], delta=0.01, methods=methods, replicates=40).summary

    assert (abs(summary.risk - summary.exact_risk) < 4.5 * summary.risk_se).all()


def test_expected_loss_reduces_variance_of_ratio():
    methods = ["online_barrier", "fit"]
    options = {"n": 10_000, "snr": 0.15, "delta": 0.01, "methods": methods, "replicates": 300}

    expected_summary = run_study(**options, score="expected").summary.set_index("method")
    counted_summary = run_study(**options, score="counted").summary.set_index("method")

    variance_reduction = (counted_summary.ratio_se[methods] / expected_summary.ratio_se[methods]) ** 2
    assert (variance_reduction > 15).all()
    assert counted_summary.risk.equals(expected_summary.counted_risk)
