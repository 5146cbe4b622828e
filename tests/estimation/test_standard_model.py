"""``fit(standard=True)``."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

import ghmm_bayes as gb
from tests.estimation.helpers import compute_oracle_labels, draw_standard_model


@pytest.mark.parametrize(
    ("d", "delta"),
    [
        pytest.param(1, 0.001, id="d=1, delta=0.001"),
        pytest.param(5, 0.01, id="d=5, delta=0.01"),
        pytest.param(20, 0.001, id="d=20, delta=0.001"),
        pytest.param(5, 0.1, id="d=5, delta=0.1"),
    ],
)
def test_standard_fit_is_nearly_as_accurate_as_oracle(d, delta, assert_ratio_at_most, compute_expected_loss):
    n = 20_000
    snr = max(50 * d / n, 25 * delta)
    rng = np.random.default_rng(0)
    losses = []
    oracle_losses = []
    for _ in range(30):
        model = draw_standard_model(d, snr, delta, rng)
        X, _ = model.simulate(n, rng)
        fit = gb.fit(X, standard=True)
        assert fit.converged
        assert fit.log_likelihood >= gb.log_likelihood(X, model)
        losses.append(compute_expected_loss(fit.labels, X, model))
        oracle_losses.append(compute_expected_loss(compute_oracle_labels(X, model), X, model))
    assert_ratio_at_most(losses, oracle_losses, 1.05)


@pytest.mark.parametrize("delta", [0.02, 0.9])
def test_standard_fit_matches_numerical_maximum_of_likelihood(delta):
    lengths = [300, 1, 699]
    X, _ = gb.Model([0, 0.8], delta).simulate(1000, seed=0, lengths=lengths)
    X[::50] = np.nan

    def compute_negative_log_likelihood(parameters):
        model = gb.Model(theta=parameters[1:], delta=expit(parameters[0]))
        return -gb.log_likelihood(X, model, lengths=lengths)

    optimum = minimize(compute_negative_log_likelihood, [logit(delta), 0, 1])
    fit = gb.fit(X, standard=True, lengths=lengths)

    assert fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-6)
    np.testing.assert_allclose(fit.model.theta, optimum.x[1:], atol=1e-4)
    np.testing.assert_array_equal(fit.proba, gb.smooth_proba(X, fit.model, lengths=lengths))


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((2000, 1), id="one channel"),
        pytest.param((1000, 5), id="5 channels"),
        pytest.param((100, 150), id="more channels than observations"),
    ],
)
def test_standard_fit_rarely_finds_two_states_in_pure_noise(shape):
    rng = np.random.default_rng(0)
    fits = [gb.fit(rng.normal(size=shape), standard=True) for _ in range(500)]
    assert sum(fit.two_states for fit in fits) <= 15
    fit_without_evidence = next(fit for fit in fits if not fit.two_states)
    assert fit_without_evidence.expected_error > 0.4
    assert "No evidence of two states" in repr(fit_without_evidence)


@pytest.mark.parametrize("snr", [0.0025, 0.01, 0.04])
def test_standard_fit_without_evidence_is_as_accurate_as_hmmlearn(snr, assert_ratio_at_most):
    results = gb.compare(
        n=2000, d=5, snr=snr, delta=0.025, replicates=150, methods=["fit", "hmmlearn_em"], jobs=1, progress=False
    )
    fit_rows = results.replicates[results.replicates.method == "fit"]
    hmmlearn_rows = results.replicates[results.replicates.method == "hmmlearn_em"]
    assert fit_rows.flagged.any()
    assert_ratio_at_most(fit_rows.expected_loss, hmmlearn_rows.expected_loss, 1.05)
