"""Tests of `best_width`, `best_parameter` and `required_snr`."""

import math

import numpy as np
import pytest
from scipy.special import ndtri

import ghmm_bayes as gb
from ghmm_bayes.theory import best_parameter, best_width, exact_risk, required_snr
from ghmm_bayes.theory.methods import WINDOW_METHODS
from tests.theory.helpers import compute_filter_carry

WIDTH_SEARCH_CASES = [(0.001, 0.02), (0.05, 0.003), (0.5, 1e-9), (1.5, 1e-12), (1, 0.3), (7, 1e-3), (40, 1e-6)]


@pytest.mark.parametrize("method", WINDOW_METHODS)
@pytest.mark.parametrize(("snr", "delta"), WIDTH_SEARCH_CASES)
def test_best_width_matches_exhaustive_search(method, snr, delta):
    widths = np.concatenate([np.arange(1, 200), np.geomspace(200, 1e5, 12).round()])
    if method == "centered_window":
        widths = widths[widths % 2 == 1]
    risks = exact_risk(method, snr=snr, delta=delta, k=widths)
    assert best_width(method, snr=snr, delta=delta) == widths[risks.argmin()]


@pytest.mark.parametrize("method", ["online_window", "centered_window"])
@pytest.mark.parametrize("delta", [1e-12, 1e-4])
def test_best_width_of_long_window_has_lower_risk_than_nearby_and_distant_widths(method, delta):
    best_k = best_width(method, snr=1e-4, delta=delta)
    nearby_widths = best_k + np.array([-10, -2, 2, 10])
    distant_widths = np.geomspace(1, 1e8, 30).round()
    best_risk = exact_risk(method, snr=1e-4, delta=delta, k=best_k)
    other_risks = exact_risk(method, snr=1e-4, delta=delta, k=np.concatenate([nearby_widths, distant_widths]))
    assert (best_risk < other_risks).all()


@pytest.mark.parametrize("method", WINDOW_METHODS)
def test_best_width_is_one_for_independent_states(method):
    assert best_width(method, snr=[0, 0.01, 1], delta=0.5).tolist() == [1, 1, 1]


def test_best_width_rejects_method_without_window():
    with pytest.raises(ValueError, match="Valid: online_window"):
        best_width("sign", snr=1, delta=0.1)


def test_best_parameter_on_interval_recovers_true_delta_of_filter():
    def build_filter(assumed_delta):
        """Return the Bayes filter for `assumed_delta`. The carry maps posterior log-odds to the next prior log-odds."""
        return gb.RecursiveRule(lambda scores, snr, _: compute_filter_carry(scores, snr, assumed_delta))

    best = best_parameter(build_filter, (0, 0.5), snr=0.5, delta=0.003)
    assert best.parameter == pytest.approx(0.003, rel=0.01)
    assert best.risk == pytest.approx(exact_risk("bayes_online", snr=0.5, delta=0.003))


def test_best_parameter_among_widths_matches_best_width():
    def build_online_window(k):
        return gb.LinearRule(np.ones(k - 1))

    best = best_parameter(build_online_window, among=range(1, 20), snr=1, delta=0.01)
    assert best.parameter == best_width("online_window", snr=1, delta=0.01)


def test_required_snr_of_sign_rule_matches_closed_form():
    risks = np.array([0.4, 1e-3, 1e-30])
    np.testing.assert_allclose(required_snr("sign", risk=risks, delta=0.1), ndtri(risks) ** 2, rtol=1e-9)


@pytest.mark.parametrize("method", ["bayes_online", "bayes_offline"])
def test_required_snr_inverts_bayes_risk(method):
    risk = exact_risk(method, snr=0.37, delta=1e-5)
    assert required_snr(method, risk=risk, delta=1e-5) == pytest.approx(0.37, rel=1e-9)


@pytest.mark.parametrize("method", WINDOW_METHODS)
@pytest.mark.parametrize("delta", [0.3, 0.02, 1e-3])
def test_required_snr_returns_last_crossing_of_target(method, delta):
    snr_grid = np.geomspace(delta, 60, 600)
    risks = exact_risk(method, snr=snr_grid, delta=delta)
    target_risks = [0.25]
    # The risk crosses a target more than once if that target lies within an upward jump.
    jump_indices = np.flatnonzero(np.diff(risks) > 0)
    if len(jump_indices):
        for index in jump_indices[[0, len(jump_indices) // 2, -1]]:
            target_risks.append((risks[index] + risks[index + 1]) / 2)

    for target_risk in target_risks:
        snr = required_snr(method, risk=target_risk, delta=delta)
        risk_just_below, risk_at_result = exact_risk(method, snr=[snr * (1 - 1e-9), snr], delta=delta)
        assert risk_at_result <= target_risk < risk_just_below
        assert (risks[snr_grid >= snr] <= target_risk).all()


def test_required_snr_of_offline_window_accounts_for_jump_at_gate():
    gate_snr = math.log(1e3)  # log(1/δ), at which the rule starts to ignore its windows
    assert exact_risk("offline_window", snr=4, delta=1e-3) < 1e-3
    assert required_snr("offline_window", risk=1e-3, delta=1e-3) > gate_snr


@pytest.mark.parametrize(
    ("method", "risk", "message"),
    [
        pytest.param("offline_window_ungated", 1e-5, "does not reach", id="below_limiting_risk"),
        pytest.param("sign", 0.49999, "below the smallest supported snr", id="below_min_snr"),
        pytest.param("sign", 0.5, "risk must be", id="risk_one_half"),
        pytest.param("sign", 0, "risk must be", id="risk_zero"),
    ],
)
def test_required_snr_rejects_unattainable_target(method, risk, message):
    with pytest.raises(ValueError, match=message):
        required_snr(method, risk=risk, delta=0.01)
