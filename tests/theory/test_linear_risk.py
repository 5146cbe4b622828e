"""Tests of the exact risk of a `LinearRule`."""

import numpy as np
import pytest
from scipy.special import ndtr

import ghmm_bayes as gb
from ghmm_bayes.rules.defaults import compute_window_width
from tests.theory.helpers import assert_equal_exact_risks, enumerate_state_paths


def test_linear_risk_matches_online_window():
    def compute_weights(snr, delta):
        return np.ones(compute_window_width(snr, delta) - 1)

    assert_equal_exact_risks(gb.LinearRule(past=compute_weights), "online_window")


def test_linear_risk_matches_centered_window():
    def compute_weights(snr, delta):
        return np.ones(compute_window_width(snr, delta) // 2)

    assert_equal_exact_risks(gb.LinearRule(past=compute_weights, future=compute_weights), "centered_window")


def test_linear_risk_matches_path_enumeration():
    past = [0.9, -0.4, 0, 2]
    future = [0.3, 0.6]
    snr = 7
    delta = 0.001
    weights = np.array([*past[::-1], 1, *future])
    paths, probabilities = enumerate_state_paths(len(weights), current_index=len(past), delta=delta)
    expected = probabilities @ ndtr(-(paths @ weights) * np.sqrt(snr) / np.linalg.norm(weights))
    assert gb.exact_risk(gb.LinearRule(past, future), snr=snr, delta=delta) == pytest.approx(expected, rel=1e-10)


def test_linear_risk_does_not_overflow_for_huge_weight():
    # This rule is the sign of the previous observation.
    expected = 0.99 * ndtr(-1) + 0.01 * ndtr(1)
    assert gb.exact_risk(gb.LinearRule([1e160]), snr=1, delta=0.01) == pytest.approx(expected)


def test_linear_risk_rejects_too_many_weights():
    with pytest.raises(ValueError, match="too many weights"):
        gb.exact_risk(gb.LinearRule(np.ones(10**6)), snr=1, delta=0.01)
