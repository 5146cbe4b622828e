import mpmath as mp
import numpy as np
import pytest
from hmmlearn.hmm import GaussianHMM
from scipy import stats
from scipy.special import logsumexp

import ghmm_bayes as gb
from ghmm_bayes.inference.linear.forward_backward import TILE_SIZE
from tests.example_models import LINEAR_MODELS, WHITE_GAUSSIAN_MODELS, parametrize_models
from tests.inference.enumeration import (
    build_transition_matrix,
    enumerate_linear_model,
    get_covariance_matrix,
    normalize_log_weights,
)


@parametrize_models(LINEAR_MODELS)
def test_inference_matches_path_enumeration(model):
    X, _ = model.simulate(10, seed=1)
    X[5] = np.nan
    paths, log_joint = enumerate_linear_model(X, model)

    assert gb.log_likelihood(X, model) == pytest.approx(logsumexp(log_joint), abs=1e-10)
    np.testing.assert_allclose(gb.smooth_proba(X, model), normalize_log_weights(log_joint) @ (paths > 0), atol=1e-12)
    is_viterbi_path = (paths == gb.viterbi(X, model)).all(axis=1)
    assert log_joint[is_viterbi_path].item() == pytest.approx(log_joint.max(), abs=1e-10)


@parametrize_models(WHITE_GAUSSIAN_MODELS)
@pytest.mark.parametrize("n", [1, 2, 33, TILE_SIZE, TILE_SIZE + 1, 3 * TILE_SIZE - 1])
def test_inference_matches_hmmlearn(model, n):
    X, _ = model.simulate(n, seed=n)
    _, _, start = model.chain
    reference = GaussianHMM(2, covariance_type="full", implementation="scaling")
    reference.startprob_ = np.array([1 - start, start])
    reference.transmat_ = build_transition_matrix(model)
    reference.means_ = np.array([-model.theta, model.theta])
    reference.covars_ = [get_covariance_matrix(model)] * 2
    centered = X - model.center

    np.testing.assert_allclose(gb.smooth_proba(X, model), reference.predict_proba(centered)[:, 1], atol=1e-12)
    expected_filtered = reference.predict_proba(centered[: n // 2 + 1])[-1, 1]
    assert gb.filter_proba(X, model)[n // 2] == pytest.approx(expected_filtered, abs=1e-12)
    assert gb.log_likelihood(X, model) == pytest.approx(reference.score(centered), rel=1e-12)
    np.testing.assert_array_equal(gb.viterbi(X, model), 2 * reference.predict(centered) - 1)


@mp.workdps(60)
def run_high_precision_inference(X, model):
    """Return the filter, the smoother and the log-likelihood by the textbook recursions, with unbounded exponents."""
    up, down, start = map(mp.mpf, model.chain)
    transition = mp.matrix([[1 - up, up], [down, 1 - down]])

    def compute_density(observation, state):
        pairs = zip(observation, model.theta, strict=True)
        squared_distance = mp.fsum((mp.mpf(value) - state * mp.mpf(theta)) ** 2 for value, theta in pairs)
        return mp.exp(-squared_distance / 2) / (2 * mp.pi) ** (mp.mpf(model.d) / 2)

    emissions = [mp.diag([compute_density(observation, -1), compute_density(observation, 1)]) for observation in X]
    alphas = [mp.matrix([[1 - start, start]]) * emissions[0]]
    for emission in emissions[1:]:
        alphas.append(alphas[-1] * transition * emission)
    betas = [mp.ones(2, 1)]
    for emission in emissions[:0:-1]:
        betas.insert(0, transition * emission * betas[0])
    likelihood = sum(alphas[-1])
    filtered = [float(alpha[1] / sum(alpha)) for alpha in alphas]
    smoothed = [float(alpha[1] * beta[1] / likelihood) for alpha, beta in zip(alphas, betas, strict=True)]
    return filtered, smoothed, float(mp.log(likelihood))


@pytest.mark.parametrize(
    ("model", "n", "outlier"),
    [
        pytest.param(gb.Model(1, 1e-20), 2100, 0, id="min_delta"),
        pytest.param(gb.Model(5, 1e-20), 700, 0, id="min_delta_theta_5"),
        pytest.param(gb.Model(40, 1e-20), 700, 0, id="min_delta_theta_40"),
        pytest.param(gb.Model(1e6, 0.1), 50, 0, id="huge_theta"),
        pytest.param(gb.Model(np.full(1000, 0.03), 0.01), 20, 0, id="1000_channels"),
        pytest.param(gb.Model(0.5, 0.01), 1, 0, id="one_observation"),
        pytest.param(gb.Model(0.5, 0.01), 200, 1e9, id="outlier"),
        pytest.param(gb.Model(0.5, (1e-20, 0.5), start=1), 200, -1e9, id="outlier_against_certain_start"),
        pytest.param(gb.Model(2, 1 - 1e-15), 200, 0, id="delta_near_1"),
    ],
)
def test_inference_keeps_relative_accuracy_at_extreme_parameters(model, n, outlier):
    true_delta = 0.02 if model.theta[0] < 40 else 0.9
    X, _ = gb.Model(model.theta, true_delta).simulate(n, seed=0)
    X[[0, n // 2]] += outlier
    filtered, smoothed, log_likelihood = run_high_precision_inference(X, model)

    np.testing.assert_allclose(gb.filter_proba(X, model), filtered, rtol=1e-10, atol=1e-200)
    np.testing.assert_allclose(gb.smooth_proba(X, model), smoothed, rtol=1e-10, atol=1e-200)
    np.testing.assert_allclose(gb.smooth_proba(X, model, lag=n - 1), smoothed, rtol=1e-10, atol=1e-200)
    assert gb.log_likelihood(X, model) == pytest.approx(log_likelihood, rel=1e-12)


@parametrize_models({"full_covariance": LINEAR_MODELS["full_covariance"], "min_delta": gb.Model([9, 9], 1e-20)})
@pytest.mark.parametrize("lag", [0, 1, 2, 7, 40, 59, 60, 10**20])
def test_smooth_proba_with_lag_equals_smoothing_truncated_data(model, lag):
    X = model.center + np.random.default_rng(0).normal(size=(60, 2))
    expected = [gb.smooth_proba(X[: i + lag + 1], model)[i] for i in range(60)]
    np.testing.assert_allclose(gb.smooth_proba(X, model, lag=lag), expected, rtol=1e-10)


def test_smooth_proba_is_calibrated_with_missing_lags():
    model = gb.Model(0.6, 0.02, ar=[0.5, 0.2])
    rng = np.random.default_rng(0)
    excess_error_rates = []
    for _ in range(40):
        X, eta = model.simulate(10_000, rng)
        X[rng.random(len(X)) < 0.05] = np.nan
        proba = gb.smooth_proba(X, model)
        error_rate = np.mean((proba > 0.5) != (eta > 0))
        excess_error_rates.append(error_rate - np.minimum(proba, 1 - proba).mean())
    assert abs(np.mean(excess_error_rates)) < 3.5 * stats.sem(excess_error_rates)


@pytest.mark.parametrize("function_name", ["filter_proba", "smooth_proba", "viterbi"])
def test_inference_treats_traces_independently(function_name):
    function = getattr(gb, function_name)
    model = gb.Model(0.5, 0.02, ar=[0.2])
    lengths = [1, 70, 2, 2500, 5]
    X, _ = model.simulate(sum(lengths), seed=0)
    expected = [function(trace, model) for trace in np.split(X, np.cumsum(lengths)[:-1])]
    np.testing.assert_array_equal(function(X, model, lengths=lengths), np.concatenate(expected))


@pytest.mark.parametrize("length", [1, 20, 21, 22, 1999])
def test_filter_proba_is_causal(length):
    model = gb.Model([0.3, 0.4], 0.01)
    X, _ = model.simulate(5000, seed=0)
    np.testing.assert_array_equal(gb.filter_proba(X[:length], model), gb.filter_proba(X, model)[:length])
