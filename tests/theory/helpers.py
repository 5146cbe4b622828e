"""Reference formulas and example rules that several test modules share."""

import itertools
import math

import numpy as np
import pytest

import ghmm_bayes as gb


def enumerate_state_paths(length, current_index, delta):
    """Return all state paths with +1 at `current_index`, and their probabilities given that state.

    The shapes are (path_count, length) and (path_count,).
    """
    paths = np.array([path for path in itertools.product([1, -1], repeat=length) if path[current_index] == 1])
    probabilities = np.where(np.diff(paths) != 0, delta, 1 - delta).prod(axis=1)
    return paths, probabilities


def compute_filter_carry(scores, snr, delta):
    """Return log(((1 − δ)eᴸ + δ)/(δeᴸ + 1 − δ)). A `RecursiveRule` with this carry is the Bayes rule."""
    log_numerator = np.logaddexp(np.log1p(-delta) + scores, np.log(delta))
    log_denominator = np.logaddexp(np.log(delta) + scores, np.log1p(-delta))
    return log_numerator - log_denominator


def compute_decay_rate(snr):
    """Return the decay rate, per observation, of the exponential average in these tests."""
    return min(snr / 3, 1)


def compute_exponential_carry(scores, snr, delta):
    """Return the carry that defines the exponential average as a `RecursiveRule`."""
    return math.exp(-compute_decay_rate(snr)) * scores


def compute_exponential_weights(snr, delta):
    """Return the weights, down to exp(−40), that define the exponential average as a `LinearRule`."""
    decay_rate = compute_decay_rate(snr)
    return math.exp(-decay_rate) ** np.arange(1, 40 / decay_rate)


def assert_equal_exact_risks(method, equivalent_method):
    """Assert that two methods have the same exact risk over a wide grid of `snr` and `delta`."""
    for snr, delta in itertools.product([0.01, 0.2, 3, 30], [1e-9, 1e-4, 0.05, 0.5]):
        risk = gb.exact_risk(method, snr=snr, delta=delta)
        expected = gb.exact_risk(equivalent_method, snr=snr, delta=delta)
        assert risk == pytest.approx(expected, rel=1e-8, abs=0), f"{snr=}, {delta=}: {risk} != {expected}"
