"""Tests of the exact risks of the window rules against independent calculations."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import binom, ndtr

from ghmm_bayes.theory import exact_risk
from ghmm_bayes.theory.window_risk import compute_error_by_fourier_series, compute_error_by_recursion
from tests.theory.helpers import enumerate_state_paths


def compute_conditional_errors(states, snr):
    """Return the error probability of a window's sign for each of its (path_count, width) state paths."""
    return ndtr(-states.sum(axis=1) * math.sqrt(snr / states.shape[1]))


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5])
@pytest.mark.parametrize(("snr", "delta"), [(0.3, 0.2), (2, 0.01), (0.01, 0.5), (100, 1e-12), (1000, 1e-15)])
def test_short_window_risk_matches_path_enumeration(k, snr, delta):
    paths, probabilities = enumerate_state_paths(2 * k + 1, current_index=k, delta=delta)
    past_errors = compute_conditional_errors(paths[:, :k], snr)
    current_errors = compute_conditional_errors(paths[:, k : k + 1], snr)
    future_errors = compute_conditional_errors(paths[:, k + 1 :], snr)
    disagreement_probabilities = past_errors * (1 - future_errors) + future_errors * (1 - past_errors)
    ungated_errors = past_errors * future_errors + disagreement_probabilities * current_errors
    errors_by_method = {
        "online_window": compute_conditional_errors(paths[:, 1 : k + 1], snr),
        "centered_window": compute_conditional_errors(paths[:, k - k // 2 : k + k // 2 + 1], snr),
        "offline_window_ungated": ungated_errors,
        "offline_window": ungated_errors if snr < -math.log(delta) else current_errors,
    }
    for method, errors in errors_by_method.items():
        risk = exact_risk(method, snr=snr, delta=delta, k=k)
        assert risk == pytest.approx(probabilities @ errors, rel=1e-11, abs=0), method


@pytest.mark.parametrize(
    ("segment_length", "segment_count", "includes_current"),
    [
        pytest.param(128, 1, True, id="online_129"),
        pytest.param(129, 1, False, id="past_only_129"),
        pytest.param(64, 2, True, id="centered_129"),
        pytest.param(333, 2, True, id="centered_667"),
        pytest.param(700, 1, True, id="online_701"),
    ],
)
def test_fourier_series_matches_recursion(segment_length, segment_count, includes_current):
    for snr, delta in itertools.product([1e-6, 0.02, 1, 100, 1000], [1e-15, 1e-7, 0.003, 0.5]):
        error = compute_error_by_fourier_series(snr, delta, segment_length, segment_count, includes_current)
        expected = compute_error_by_recursion(snr, delta, segment_length, segment_count, includes_current)
        assert error == pytest.approx(expected, rel=1e-9, abs=0), (snr, delta)


@pytest.mark.parametrize(("snr", "delta", "k"), [(1e-4, 1e-12, 354_551), (1e-4, 1e-7, 124_293), (100, 1e-9, 300_000)])
def test_long_online_window_risk_matches_expansion_in_flip_count(snr, delta, k):
    negative_counts = np.arange(1, k)  # the number of states in the window that are −1
    conditional_errors = ndtr((2 * negative_counts - k) * math.sqrt(snr / k))
    expected = math.exp((k - 1) * math.log1p(-delta)) * ndtr(-math.sqrt(k * snr))  # the path without a flip
    for flip_count in range(1, 7):
        # Count the ways to partition the +1 states and the −1 states into alternating runs.
        positive_partition_counts = binom(k - negative_counts - 1, flip_count // 2)
        negative_partition_counts = binom(negative_counts - 1, (flip_count - 1) // 2)
        path_counts = positive_partition_counts * negative_partition_counts
        path_probability = delta**flip_count * math.exp((k - 1 - flip_count) * math.log1p(-delta))
        expected += path_probability * path_counts @ conditional_errors
    assert exact_risk("online_window", snr=snr, delta=delta, k=k) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(("snr", "k"), [(1e-4, 400_001), (100, 400_001), (1000, 10**8 - 1)])
def test_long_centered_window_risk_matches_expansion_in_flip_count(snr, k):
    delta = 1e-15
    no_flip_risk = ndtr(-math.sqrt(k * snr))
    # With one flip, before or after the centre, the states sum to 1, 3, …, k − 2. Large sums contribute nothing.
    state_sums = np.arange(1, min(k, 40 * math.sqrt(k / snr)), 2)
    one_flip_risk = 2 * delta * ndtr(-state_sums * math.sqrt(snr / k)).sum()
    two_flip_risk = (k * delta) ** 2 / 8  # approximate
    expected = no_flip_risk + one_flip_risk + two_flip_risk
    assert exact_risk("centered_window", snr=snr, delta=delta, k=k) == pytest.approx(expected, rel=2e-7, abs=0)


def test_longest_window_risk_for_independent_states_matches_normal_limit():
    k = 10**8
    snr = 1.0
    expected = ndtr(-1 / math.sqrt(k - 1 + k / snr))
    assert exact_risk("online_window", snr=snr, delta=0.5, k=k) == pytest.approx(expected, abs=1e-8)


def test_offline_window_risk_switches_to_sign_risk_exactly_at_gate():
    delta = 1e-3
    gate_snr = math.log(1 / delta)
    below_gate = {"snr": math.nextafter(gate_snr, 0), "delta": delta}
    assert exact_risk("offline_window", **below_gate) == exact_risk("offline_window_ungated", **below_gate)
    assert exact_risk("offline_window", snr=gate_snr, delta=delta) == ndtr(-math.sqrt(gate_snr))
