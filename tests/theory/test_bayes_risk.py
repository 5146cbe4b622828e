"""Tests of the Bayes risks against grid refinement, closed-form limits and the other rules."""

import itertools
import math

import numpy as np
import pytest
from scipy.special import ndtr

from ghmm_bayes.theory import exact_risk
from ghmm_bayes.theory.bayes_risk import compute_bayes_risk

SNR_GRID = [1e-4, 1e-2, 0.2, 1, 7, 30, 100, 1000]
DELTA_GRID = [1e-15, 1e-12, 1e-6, 1e-2, 0.3, 0.4999]


@pytest.mark.parametrize("online", [True, False], ids=["online", "offline"])
def test_bayes_risk_is_unchanged_by_grid_refinement(online):
    weakest_signal_cases = [(1e-6, 1e-15), (1e-6, 1e-6), (1e-6, 0.3)]
    for snr, delta in [*itertools.product(SNR_GRID, DELTA_GRID), *weakest_signal_cases]:
        risk = compute_bayes_risk(snr, delta, online=online)
        refined_risk = compute_bayes_risk(snr, delta, online=online, refinement=1.3)
        assert risk == pytest.approx(refined_risk, rel=1e-7, abs=0), (snr, delta)


@pytest.mark.parametrize("method", ["bayes_online", "bayes_offline"])
@pytest.mark.parametrize("delta", [0.5, 0.5 - 1e-9])
def test_bayes_risk_equals_sign_risk_for_independent_states(method, delta):
    sign_risks = ndtr(-np.sqrt(SNR_GRID))
    np.testing.assert_allclose(exact_risk(method, snr=SNR_GRID, delta=delta), sign_risks, rtol=1e-12)


def test_bayes_risk_is_at_most_risk_of_other_rules():
    grid = {"snr": SNR_GRID, "delta": np.array([*DELTA_GRID, 0.5])[:, None]}
    offline_risks = exact_risk("bayes_offline", **grid)
    online_risks = exact_risk("bayes_online", **grid)
    assert (offline_risks > 0).all()
    assert (offline_risks <= online_risks).all()
    for method in ["sign", "online_window"]:
        assert (online_risks <= exact_risk(method, **grid)).all(), method
    for method in ["offline_window", "offline_window_ungated", "centered_window"]:
        assert (offline_risks <= exact_risk(method, **grid)).all(), method


@pytest.mark.parametrize(("snr", "delta"), [(100, 0.1), (200, 1e-6), (400, 1e-12), (1000, 1e-15)])
def test_bayes_risk_at_strong_signal_equals_risk_with_known_adjacent_states(snr, delta):
    def compute_error(prior_log_odds):
        return ndtr(-(2 * snr + prior_log_odds) / (2 * math.sqrt(snr)))

    # A known adjacent state contributes ±message to the log-odds: + unless the chain flipped in between.
    stay_probability = 1 - delta
    message = math.log(stay_probability / delta)
    expected_online = stay_probability * compute_error(message) + delta * compute_error(-message)
    expected_offline = (
        stay_probability**2 * compute_error(2 * message)
        + 2 * delta * stay_probability * compute_error(0)
        + delta**2 * compute_error(-2 * message)
    )
    assert exact_risk("bayes_online", snr=snr, delta=delta) == pytest.approx(expected_online, rel=1e-9, abs=0)
    assert exact_risk("bayes_offline", snr=snr, delta=delta) == pytest.approx(expected_offline, rel=1e-9, abs=0)


@pytest.mark.parametrize("snr_over_delta", [0.3, 20, 1e8])
def test_bayes_risk_at_weak_signal_matches_wonham_filter(snr_over_delta):
    # As s → 0 with s/δ fixed, the log-odds L become a diffusion with the density cosh²(L/2)·exp(−(δ/s)·cosh L).
    log_odds, step = np.linspace(0, 30, 300_001, retstep=True)
    density = np.cosh(log_odds / 2) ** 2 * np.exp(-np.cosh(log_odds) / snr_over_delta)
    expected = np.trapezoid(density / (1 + np.exp(log_odds)), dx=step) / np.trapezoid(density, dx=step)
    risk = exact_risk("bayes_online", snr=1e-6, delta=1e-6 / snr_over_delta)
    assert risk == pytest.approx(expected, rel=1e-5, abs=0)
