"""Tests of the formulas of the bounds, and of their relation to the exact Bayes risks."""

from math import exp, log

import numpy as np
import pytest
from scipy.special import ndtr

from ghmm_bayes import theory
from ghmm_bayes.theory import exact_risk


@pytest.mark.parametrize(
    ("compute_bound", "expected_values", "up_to_constant"),
    [
        pytest.param(theory.online_upper_bound, [0.5, 0.08 * (log(25) + 1), exp(-4)], False, id="online_upper"),
        pytest.param(theory.online_lower_bound, [1, 0.02 * (log(25) + 1), 0.01 * exp(-16)], True, id="online_lower"),
        pytest.param(
            theory.offline_upper_bound, [0.5, 0.04 * (log(25) + 1), 0.01 * log(100) * exp(-2)], True, id="offline_upper"
        ),
        pytest.param(theory.offline_lower_bound, [1, 0.02, 0.01 * exp(-16)], True, id="offline_lower"),
    ],
)
def test_slow_mixing_bound_matches_formula_in_each_regime(compute_bound, expected_values, up_to_constant):
    bound = compute_bound(snr=[0, 0.5, 8], delta=0.01)
    np.testing.assert_allclose(bound.value, expected_values, rtol=1e-12)
    assert bound.up_to_constant == up_to_constant
    assert bound.proved


@pytest.mark.parametrize(
    ("compute_bound", "max_middle_snr"),
    [
        pytest.param(theory.online_upper_bound, log(100), id="online_upper"),
        pytest.param(theory.online_lower_bound, log(100), id="online_lower"),
        pytest.param(theory.offline_upper_bound, 1, id="offline_upper"),
        pytest.param(theory.offline_lower_bound, 1, id="offline_lower"),
    ],
)
def test_slow_mixing_bound_assigns_breakpoints_to_weaker_regime(compute_bound, max_middle_snr):
    bound = compute_bound(snr=[0.02, 0.0201, max_middle_snr, max_middle_snr * 1.001], delta=0.01)
    assert bound.regime.tolist() == ["weak signal", "middle", "middle", "strong signal"]


def test_bound_returns_python_scalars_for_scalar_arguments():
    bound = theory.online_upper_bound(snr=1, delta=0.1)
    assert type(bound.value) is float
    assert type(bound.regime) is str


@pytest.mark.parametrize("name", ["offline_lower_bound", "strong_mixing_upper_bound", "online_asymptote"])
def test_bound_broadcasts_array_arguments(name):
    bound = getattr(theory, name)(snr=[0.3, 0.5, 1], delta=[[0.1], [0.01]])
    assert bound.value.shape == bound.regime.shape == (2, 3)


def test_strong_mixing_bounds_match_formulas():
    assert theory.strong_mixing_upper_bound(snr=2, delta=0.2).value == pytest.approx(0.8 / np.e)
    assert theory.strong_mixing_lower_bound(snr=2, delta=0.2).value == pytest.approx(0.025 * exp(-4))


def test_bounds_with_explicit_constants_hold_for_bayes_risks():
    grid = {"snr": np.geomspace(1e-3, 100, 12), "delta": np.array([[1e-9], [1e-3], [0.2], [0.5]])}
    online_risks = exact_risk("bayes_online", **grid)
    offline_risks = exact_risk("bayes_offline", **grid)
    assert (online_risks <= theory.online_upper_bound(**grid).value).all()
    assert (offline_risks <= theory.strong_mixing_upper_bound(**grid).value).all()
    assert (offline_risks >= theory.strong_mixing_lower_bound(**grid).value).all()


def test_online_lower_bound_fails_for_every_constant_at_end_of_middle_regime():
    delta = np.array([1e-6, 1e-12, 1e-100, 1e-200])
    snr = np.log(1 / delta)
    # An upper bound on the risk of the online rule sign(3λᵢ + λᵢ₋₁ + λᵢ₋₂). Its weighted sum of states is 5 without a
    # flip, and at least 1 with one.
    risk_upper_bound = ndtr(-5 * np.sqrt(snr / 11)) + 2 * delta * ndtr(-np.sqrt(snr / 11))
    bayes_risks = exact_risk("bayes_online", snr=snr[:2], delta=delta[:2])  # the other two are out of range
    assert (bayes_risks < risk_upper_bound[:2]).all()

    ratios = risk_upper_bound / theory.online_lower_bound(snr=snr, delta=delta).value
    assert (ratios < 2 * delta ** (1 / 22)).all()  # which tends to 0 with δ


def test_theta_rate_matches_formula_in_each_regime():
    rate = theory.theta_rate(n=10**6, d=4, snr=[0, 1e-4, 0.0025, 1], delta=0.01)
    np.testing.assert_allclose(rate.value, [0, 0.01, 0.004, 0.002], rtol=1e-12)
    assert rate.regime.tolist() == ["weak signal", "weak signal", "middle", "strong signal"]
    assert rate.up_to_constant


@pytest.mark.parametrize(
    ("method", "compute_asymptote"),
    [
        pytest.param("bayes_online", theory.online_asymptote, id="online"),
        pytest.param("bayes_offline", theory.offline_asymptote, id="offline"),
    ],
)
def test_asymptote_approximates_bayes_risk_and_is_marked_unproved(method, compute_asymptote):
    parameters = {"snr": [1e-2, 1e-4], "delta": [1e-7, 1e-12]}
    asymptote = compute_asymptote(**parameters)
    relative_errors = abs(exact_risk(method, **parameters) / asymptote.value - 1)
    assert (relative_errors < [1e-3, 1e-5]).all()
    assert not asymptote.proved


@pytest.mark.parametrize(
    ("compute_bound", "arguments"),
    [
        pytest.param(theory.theta_rate, {"n": 100, "d": 2, "snr": 1, "delta": 0.01}, id="d_above_delta_times_n"),
        pytest.param(theory.theta_rate, {"n": 0, "d": 2, "snr": 1, "delta": 0.01}, id="zero_n"),
        pytest.param(theory.online_upper_bound, {"snr": -1, "delta": 0.01}, id="negative_snr"),
        pytest.param(theory.offline_upper_bound, {"snr": 1, "delta": 0.6}, id="delta_above_half"),
        pytest.param(theory.offline_asymptote, {"snr": 2, "delta": 0.01}, id="snr_above_middle_regime"),
        pytest.param(theory.online_asymptote, {"snr": 0.01, "delta": [1e-6, 0.01]}, id="snr_below_middle_regime"),
    ],
)
def test_bound_rejects_arguments_outside_its_domain(compute_bound, arguments):
    with pytest.raises(ValueError, match="must be"):
        compute_bound(**arguments)
