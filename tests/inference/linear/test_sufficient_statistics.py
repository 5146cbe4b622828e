import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM

import ghmm_bayes as gb
from ghmm_bayes.inference.linear.sufficient_statistics import (
    compute_chain_gradient,
    compute_expected_states,
    run_e_step,
)


@pytest.mark.parametrize("d", [1, 4, 20])
def test_run_e_step_matches_sums_weighted_by_hmmlearn_posterior(d):
    model = gb.Model(np.full(d, d**-0.5), 0.05)
    X, _ = model.simulate(1500, seed=d)
    reference = GaussianHMM(2, implementation="scaling")
    reference.startprob_ = np.full(2, 0.5)
    reference.transmat_ = np.array([[0.95, 0.05], [0.05, 0.95]])
    reference.means_ = np.array([-model.theta, model.theta])
    reference.covars_ = np.ones((2, d))
    expected_states = reference.predict_proba(X) @ [-1, 1]
    origin = np.arange(d, dtype=float)
    shifted = X - origin
    X_with_missing = np.vstack([X, np.full((3, d), np.nan)])

    statistics = run_e_step(X_with_missing, np.array([0, 1503]), model.center, model.weights, model.chain, origin)

    assert statistics.observed_count == 1500
    assert statistics.state_sum == pytest.approx(expected_states.sum(), abs=1e-9)
    np.testing.assert_allclose(statistics.value_sum, shifted.sum(axis=0), atol=1e-9)
    np.testing.assert_allclose(statistics.state_weighted_sum, expected_states @ shifted, atol=1e-9)
    np.testing.assert_allclose(statistics.square_sum, (shifted**2).sum(axis=0), atol=1e-9)


@pytest.mark.parametrize("start", [0.0, 1.0])
def test_chain_gradient_is_finite_for_certain_initial_state(start):
    chain = (0.1, 0.2, start)
    for log_ratios in np.random.default_rng(0).normal(size=(50, 30)):
        _, counts = compute_expected_states(log_ratios, np.array([0, 30]), chain)
        assert np.isfinite(compute_chain_gradient(counts, chain)).all()
