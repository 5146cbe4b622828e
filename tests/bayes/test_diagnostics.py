"""`diagnose`, and the warning that `sample_posterior` derives from it."""

import numpy as np
import pytest
from scipy.signal import lfilter

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage
from tests.bayes.helpers import SHORT_RUN, build_posterior, sample_without_warning


def test_diagnose_flags_unresolved_sign_for_pure_noise():
    noise = np.random.default_rng(0).normal(size=(500, 2))
    with pytest.warns(gb.PosteriorWarning, match="sign is unresolved"):
        gb.sample_posterior(noise, standard=True, seed=0)


def test_diagnose_flags_uninformed_delta_for_trace_without_flips():
    X, _ = gb.Model([1, 0], 1e-12).simulate(500, seed=0)
    diagnosis = gb.diagnose(sample_without_warning(X, standard=True))
    assert diagnosis.sign_resolved
    assert not diagnosis.delta_informed


def test_diagnose_includes_verdict_of_untrusted_fit():
    noise = np.random.default_rng(0).exponential(size=2000)
    with pytest.warns(gb.PosteriorWarning, match="No evidence of two states"):
        idata = gb.sample_posterior(noise, noise="gaussian+white", seed=0, **SHORT_RUN)
    assert not gb.diagnose(idata).ok


def test_diagnose_reports_every_sampler_problem_in_ascii():
    rng = np.random.default_rng(0)
    dims = ("chain", "draw")
    chain_means = [[1], [1], [-1], [-1]]
    theta = rng.normal(chain_means, 0.01, (4, 500)) * 1e-20  # ArviZ treats draws this small as constant
    is_diverging = np.eye(4, 500) > 0  # once in each chain
    energy = rng.normal(size=(4, 500)).cumsum(axis=1)  # a random walk has a low E-BFMI
    idata = build_posterior(theta=(dims, theta))
    idata["sample_stats"] = storage.build_dataset({"diverging": (dims, is_diverging), "energy": (dims, energy)})

    verdict = gb.diagnose(idata).verdict
    for problem in ("R-hat", "effective sample size", "4 transition", "E-BFMI", "label switching"):
        assert problem in verdict
    assert verdict.isascii()


def build_two_mode_posterior(first_mode, second_mode, is_second_mode):
    """Return draws around two modes, each a dict of values. `is_second_mode` broadcasts to (4, 500)."""
    rng = np.random.default_rng(0)
    is_second_mode = np.broadcast_to(is_second_mode, (4, 500))
    variables = {}
    for name in first_mode:
        means = np.array([first_mode[name], second_mode[name]])[is_second_mode.astype(int)]
        variables[name] = (("chain", "draw", "state")[: means.ndim], rng.normal(means, 0.01))
    return build_posterior(**variables)


@pytest.mark.parametrize(
    "is_second_mode",
    [
        pytest.param([[0], [1], [0], [1]], id="two chains"),
        pytest.param([[0], [0], [0], [1]], id="one chain"),
        pytest.param(np.arange(2000).reshape(4, 500) > 1800, id="part of a chain"),
    ],
)
@pytest.mark.parametrize(
    ("first_mode", "second_mode"),
    [
        pytest.param({"theta": 1}, {"theta": -1}, id="theta"),
        pytest.param({"amplitude": 1, "noise": 2}, {"amplitude": -1, "noise": 2}, id="negated"),
        pytest.param({"means": [3, 5]}, {"means": [5, 3]}, id="exchanged elements"),
        pytest.param({"rate_a": 3, "rate_b": 5}, {"rate_a": 5, "rate_b": 3}, id="exchanged variables"),
        pytest.param({"low": 3, "increase": 2}, {"low": 5, "increase": -2}, id="offset"),
    ],
)
def test_diagnose_reports_label_switching_first(first_mode, second_mode, is_second_mode):
    diagnosis = gb.diagnose(build_two_mode_posterior(first_mode, second_mode, is_second_mode))
    assert "label switching" in diagnosis.problems[0]
    assert "prior that identifies the states" in diagnosis.problems[0]
    assert "increase draws" not in diagnosis.verdict
    assert not diagnosis.sign_resolved


def test_diagnose_does_not_report_unrelated_modes_as_label_switching():
    verdict = gb.diagnose(build_two_mode_posterior({"means": [3, 5]}, {"means": [4, 9]}, [[0], [1], [0], [1]])).verdict
    assert "have not converged" in verdict
    assert "label switching" not in verdict


def simulate_stationary_draws(element_count):
    """Return (4, 1000, element_count) draws of converged chains with a bulk ESS of about 700."""
    noise = np.random.default_rng(0).normal(size=(4, 1100, element_count))
    return lfilter([1], [1, -0.7], noise, axis=1)[:, 100:]


def test_diagnose_accepts_chance_extremes_of_many_elements():
    diagnosis = gb.diagnose(build_posterior(correlation=(("chain", "draw", "pair"), simulate_stationary_draws(2000))))
    assert diagnosis.r_hat > 1.01
    assert diagnosis.ok


def test_diagnose_detects_one_unconverged_element_among_many():
    draws = simulate_stationary_draws(2000)
    draws[0, :, 7] += draws.std()
    verdict = gb.diagnose(build_posterior(correlation=(("chain", "draw", "pair"), draws))).verdict
    assert "R-hat" in verdict
    assert "label switching" not in verdict


def test_diagnose_ignores_constant_and_empty_variables():
    drift = np.random.default_rng(0).normal(size=(4, 1000, 3))
    drift[:, :, 0] = 0
    drift[:, :, 1] = 0.1  # its computed sd is not exactly 0
    diagnosis = gb.diagnose(
        build_posterior(
            drift=(("chain", "draw", "term"), drift),
            start=(("chain", "draw"), np.ones((4, 1000))),
            correlation=(("chain", "draw", "pair"), np.empty((4, 1000, 0))),
        )
    )
    assert diagnosis.ok
    assert diagnosis.table["r_hat"].notna().tolist() == [True, False, False]


def test_diagnose_rejects_posterior_of_constant_draws():
    assert not gb.diagnose(build_posterior(level=(("chain", "draw"), np.ones((4, 100))))).ok
