"""Estimation of the initial state distribution from several traces."""

import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import ghmm_bayes as gb
from tests.estimation.helpers import build_isotropic_model

TRACE_COUNT = 100
LENGTHS = [40] * TRACE_COUNT
IRREVERSIBLE_DELTA = (1e-20, 0.04)


def simulate_traces(theta, delta=IRREVERSIBLE_DELTA, start=1, **noise):
    X, _ = gb.Model(theta, delta, start=start, **noise).simulate(sum(LENGTHS), seed=0, lengths=LENGTHS)
    return X


@pytest.mark.parametrize(
    ("theta", "noise"),
    [
        pytest.param(1, {}, id="white noise"),
        pytest.param(1.5, {"tails": 3}, id="Student"),
        pytest.param(2, {"ar": [0.7], "jumps": "sharp"}, id="sharp jumps"),
        pytest.param(build_isotropic_model(20, 1, 0.5).theta, {}, id="20 channels"),
        pytest.param(build_isotropic_model(40, 1, 0.5).theta, {}, id="40 channels"),
    ],
)
def test_fit_recovers_irreversible_chain_from_common_initial_state(theta, noise):
    fit = gb.fit(simulate_traces(theta, **noise), lengths=LENGTHS)
    down = fit.estimates.loc["down"]
    assert fit.trusted
    assert fit.model.start > 0.95
    assert fit.model.up < 0.003  # a stationary chain gives about 0.027
    assert down.estimate == pytest.approx(0.04, abs=3.5 * down.se)
    assert down.se == pytest.approx(0.04 / np.sqrt(80), rel=0.3)  # about 80 of the traces flip


def test_fit_matches_hmmlearn_with_free_initial_distribution():
    X = simulate_traces(1, delta=(0.02, 0.04), start=0.8)
    hmm = GaussianHMM(2, covariance_type="tied", startprob_prior=1.5, n_iter=500, tol=1e-9, init_params="c")
    hmm.means_ = np.array([[-1.0], [1.0]])
    hmm.startprob_ = np.array([0.5, 0.5])
    hmm.transmat_ = np.array([[0.9, 0.1], [0.1, 0.9]])
    hmm.fit(X, LENGTHS)

    fit = gb.fit(X, lengths=LENGTHS, ar_order=0)

    assert fit.model.chain == pytest.approx((hmm.transmat_[0, 1], hmm.transmat_[1, 0], hmm.startprob_[1]), rel=1e-3)
    assert fit.log_likelihood == pytest.approx(hmm.score(X, LENGTHS), abs=1e-2)


def test_start_has_binomial_standard_error_if_states_are_separated():
    start = gb.fit(simulate_traces(5, delta=0.03, start=0.7), lengths=LENGTHS).estimates.loc["start"]
    assert start.se == pytest.approx(np.sqrt(start.estimate * (1 - start.estimate) / TRACE_COUNT), rel=0.02)


@pytest.mark.parametrize(("start", "limit"), [pytest.param(0, "low", id="0"), pytest.param(1, "high", id="1")])
def test_interval_of_start_includes_common_initial_state(start, limit):
    fit = gb.fit(simulate_traces(3, delta=0.03, start=start), lengths=LENGTHS)
    assert fit.estimates.loc["start", limit] == start


@pytest.mark.parametrize(
    "options", [pytest.param({}, id="one trace"), pytest.param({"standard": True, "lengths": LENGTHS}, id="standard")]
)
def test_chain_stays_stationary(options):
    fit = gb.fit(simulate_traces(1), **options)
    assert fit.model.start is None
    assert "start" not in fit.estimates.index
