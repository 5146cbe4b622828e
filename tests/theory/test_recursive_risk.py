"""Tests of the exact risk of a `RecursiveRule` and of the barrier rules."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import ghmm_bayes as gb
from tests.theory.helpers import (
    assert_equal_exact_risks,
    compute_exponential_carry,
    compute_exponential_weights,
    compute_filter_carry,
)

WORST_CASES_PATH = Path(__file__).parents[2] / "comparisons/theory/worst_cases.csv"


@pytest.mark.parametrize(
    ("rule", "equivalent_method"),
    [
        pytest.param(gb.RecursiveRule(compute_filter_carry), "bayes_online", id="filter"),
        pytest.param(gb.RecursiveRule(compute_filter_carry, offline=True), "bayes_offline", id="smoother"),
        pytest.param(
            gb.RecursiveRule(compute_exponential_carry),
            gb.LinearRule(past=compute_exponential_weights),
            id="online_exponential_average",
        ),
        pytest.param(
            gb.RecursiveRule(compute_exponential_carry, offline=True),
            gb.LinearRule(past=compute_exponential_weights, future=compute_exponential_weights),
            id="offline_exponential_average",
        ),
    ],
)
def test_recursive_risk_matches_other_solvers(rule, equivalent_method):
    assert_equal_exact_risks(rule, equivalent_method)


@pytest.mark.parametrize(
    ("offline", "expected"),
    [pytest.param(False, 0.04423756146, id="online"), pytest.param(True, 0.01565679774, id="offline")],
)
def test_recursive_risk_resolves_kink_in_scalar_carry(offline, expected):
    # The expected risks are from an independent solver, which has point masses at ±barrier.
    barrier = math.log(101)

    def clip_score(score, snr, delta):
        return max(min(score, barrier), -barrier)

    risk = gb.exact_risk(gb.RecursiveRule(clip_score, offline), snr=0.5, delta=0.01)
    assert risk == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("snr", [0.01, 1, 30])
def test_recursive_risk_tolerates_rounding_error_in_carry(snr):
    def compute_imprecise_filter_carry(scores, snr, delta):
        return 2 * np.arctanh((1 - 2 * delta) * np.tanh(scores / 2))

    risk = gb.exact_risk(gb.RecursiveRule(compute_imprecise_filter_carry), snr=snr, delta=1e-9)
    assert risk == pytest.approx(gb.exact_risk("bayes_online", snr=snr, delta=1e-9), rel=1e-6, abs=0)


def test_recursive_risk_resolves_narrow_notch_in_carry():
    # The carry is 2·sign(L), except that it is 0 for 3.5 < |L| < 3.6.
    interval_edges = np.array([-np.inf, -3.6, -3.5, 0, 3.5, 3.6, np.inf])
    carry_by_interval = np.array([-2, 0, -2, 2, 0, 2])

    def compute_carry(scores, snr, delta):
        return carry_by_interval[np.searchsorted(interval_edges, scores) - 1]

    # The message is therefore a Markov chain with three states. At snr = 1, λ is N(2, 4).
    messages = np.array([-2, 0, 2])
    interval_probabilities = np.diff(ndtr((interval_edges - 2 - messages[:, None]) / 2))
    is_message_without_flip = carry_by_interval[:, None] == messages
    is_message_after_flip = carry_by_interval[:, None] == -messages
    transitions = interval_probabilities @ (0.99 * is_message_without_flip + 0.01 * is_message_after_flip)
    stationary_probabilities = np.linalg.matrix_power(transitions, 500)[0]
    expected = stationary_probabilities @ ndtr(-(2 + messages) / 2)

    assert gb.exact_risk(gb.RecursiveRule(compute_carry), snr=1, delta=0.01) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        pytest.param(lambda L, snr, delta: L, "does not contract", id="identity"),
        pytest.param(lambda L, snr, delta: L / 2 + 1, "must be odd", id="not_odd"),
        pytest.param(lambda L, snr, delta: np.where(L > 3, np.nan, L), "finite", id="nan"),
        pytest.param(lambda L, snr, delta: np.sin(1e7 * L), "too irregular", id="oscillating"),
    ],
)
def test_recursive_risk_rejects_unsupported_carry(carry, message):
    with pytest.raises(ValueError, match=message):
        gb.exact_risk(gb.RecursiveRule(carry), snr=1, delta=0.01)


@pytest.mark.parametrize(
    ("method", "reference", "max_ratio"),
    [
        pytest.param("online_barrier", "bayes_online", 1.055, id="online"),
        pytest.param("offline_barrier", "bayes_offline", 1.09, id="offline"),
    ],
)
def test_barrier_risk_is_near_bayes_risk_at_recorded_worst_case(method, reference, max_ratio):
    worst_case = pd.read_csv(WORST_CASES_PATH, index_col="method").loc[method]
    parameters = {"snr": worst_case.snr, "delta": worst_case.delta}
    ratio = gb.exact_risk(method, **parameters) / gb.exact_risk(reference, **parameters)
    assert ratio == pytest.approx(worst_case.ratio, rel=1e-5)
    assert ratio <= max_ratio
