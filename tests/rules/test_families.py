"""Tests that a `LinearRule` or a `RecursiveRule` labels data by the formula that its exact risk assumes."""

import math

import numpy as np
import pytest
from scipy.signal import lfilter

import ghmm_bayes as gb
from ghmm_bayes.metrics import threshold_labels
from tests.theory.helpers import (
    compute_decay_rate,
    compute_exponential_carry,
    compute_exponential_weights,
    compute_filter_carry,
)

MODEL = gb.Model([0.3, 0.4], 0.02)
TWO_SIDED_EXPONENTIAL_AVERAGES = [
    pytest.param(gb.RecursiveRule(compute_exponential_carry, offline=True), id="recursive"),
    pytest.param(gb.LinearRule(compute_exponential_weights, compute_exponential_weights), id="linear"),
]


@pytest.fixture(scope="module")
def X():
    observations, _ = MODEL.simulate(3001, seed=0)
    return observations


@pytest.mark.parametrize("rule", TWO_SIDED_EXPONENTIAL_AVERAGES)
def test_exponential_average_rule_matches_linear_filter(X, rule):
    log_ratios = 2 * X @ MODEL.theta
    decay = math.exp(-compute_decay_rate(MODEL.snr))
    forward_scores = lfilter([1], [1, -decay], log_ratios)
    backward_scores = lfilter([1], [1, -decay], log_ratios[::-1])[::-1]
    np.testing.assert_array_equal(rule(X, MODEL), np.sign(forward_scores + backward_scores - log_ratios))


@pytest.mark.parametrize("rule", TWO_SIDED_EXPONENTIAL_AVERAGES)
def test_rule_labels_traces_independently(X, rule):
    labels_by_trace = [rule(trace, MODEL) for trace in np.split(X, [1, 3])]
    np.testing.assert_array_equal(rule(X, MODEL, lengths=[1, 2, 2998]), np.concatenate(labels_by_trace))


def test_recursive_rule_with_filter_carry_matches_filter(X):
    labels = gb.RecursiveRule(compute_filter_carry)(X, MODEL)
    np.testing.assert_array_equal(labels, threshold_labels(gb.filter_proba(X, MODEL)))


@pytest.mark.parametrize(
    "carry",
    [pytest.param(lambda L, snr, delta: L, id="vectorized"), pytest.param(lambda L, snr, delta: float(L), id="scalar")],
)
def test_recursive_rule_with_identity_carry_matches_cumulative_sum(X, carry):
    log_ratios = 2 * X @ MODEL.theta
    np.testing.assert_array_equal(gb.RecursiveRule(carry)(X, MODEL), np.sign(log_ratios.cumsum()))


def test_simulated_risk_of_rules_matches_exact_risk(tmp_path):
    linear_rule = gb.LinearRule([0.8, 0.5, -0.1], [0.7])
    recursive_rule = gb.RecursiveRule(lambda L, snr, delta: np.where(abs(L) > 2, 3 * np.sign(L), L / 2), name="jump")
    methods = [linear_rule, recursive_rule, "online_barrier", "offline_barrier"]
    gb.compare(
        n=100_000, d=1, snr=0.5, delta=0.02, methods=methods, replicates=40, jobs=1, progress=False, out=tmp_path
    )

    summary = gb.load_results(tmp_path).summary.set_index("method")
    assert summary.reference[linear_rule.name] == "bayes_offline"
    assert summary.reference[recursive_rule.name] == "bayes_online"
    assert (abs(summary.risk - summary.exact_risk) < 4.5 * summary.risk_se).all()
