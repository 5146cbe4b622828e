import numpy as np
import pytest
from scipy import integrate, stats
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from scipy.special import logsumexp

import ghmm_bayes as gb
from tests.example_models import (
    AUTOREGRESSIVE_MODELS,
    COV,
    DELTA,
    INDEPENDENT_NOISE_MODELS,
    NONLINEAR_MODELS,
    OUTLIERS,
    parametrize_models,
)
from tests.inference.enumeration import compute_log_joint, compute_log_prior, enumerate_paths, normalize_log_weights

N = 9
PATHS = enumerate_paths(N)
HUM_PHASES = 0.26 * np.pi * np.arange(N)


def compute_contaminated_log_density(X, state):
    outlier_proba = OUTLIERS["share"][state > 0]
    return np.log((1 - outlier_proba) * stats.norm.pdf(X, state) + outlier_proba * stats.norm.pdf(X, 9, 3))


# SciPy's log-density of X in a state, for each of INDEPENDENT_NOISE_MODELS.
LOG_DENSITIES = {
    "student_unequal": lambda X, state: stats.multivariate_t.logpdf(X, [state, state / 2], COV * 2.0**state, 3),
    "poisson_lattice": lambda X, state: stats.poisson.logpmf((10 * X).round(), 2 + state),
    "negative_binomial": lambda X, state: stats.nbinom.logpmf(X, 3, 3 / (5 + state)),
    "bernoulli": lambda X, state: stats.bernoulli.logpmf(X, 0.5 + 0.2 * state),
    "lognormal_gains": lambda X, state: stats.lognorm.logpdf(X, 1, scale=3 * np.exp(0.7 * state)),
    "hum": lambda X, state: stats.norm.logpdf(X[:, 0], state + 2 * np.cos(HUM_PHASES) - np.sin(HUM_PHASES)),
    "outliers": compute_contaminated_log_density,
}


def assert_matches_enumeration(X, model, log_joint):
    assert gb.log_likelihood(X, model) == pytest.approx(logsumexp(log_joint), abs=1e-10)
    np.testing.assert_allclose(gb.smooth_proba(X, model), normalize_log_weights(log_joint) @ (PATHS > 0), atol=1e-10)
    np.testing.assert_array_equal(gb.viterbi(X, model), PATHS[log_joint.argmax()])


def compute_autoregressive_log_joint(X, model, signals):
    """Return log p(η, X) for each path, where X is that path's row of `signals` plus stationary Gaussian AR noise."""
    impulse_response = lfilter([1], [1, *-model.ar], np.eye(1, 2000)[0])
    autocovariances = [impulse_response[lag:] @ impulse_response[: 2000 - lag] for lag in range(N)]
    cov = model.cov[0] * toeplitz(autocovariances)
    observed = ~np.isnan(X[:, 0])
    noise = (X[:, 0] - signals)[:, observed]
    return compute_log_prior(PATHS, model) + stats.multivariate_normal.logpdf(noise, cov=cov[observed][:, observed])


@pytest.mark.parametrize("model_name", INDEPENDENT_NOISE_MODELS)
def test_kim_filter_is_exact_for_independent_noise(model_name):
    model = INDEPENDENT_NOISE_MODELS[model_name]
    X, _ = model.simulate(N, seed=1)
    log_emissions = np.array([LOG_DENSITIES[model_name](X, state).ravel() for state in (-1, 1)])
    X[4] = np.nan
    log_emissions[:, 4] = 0
    assert_matches_enumeration(X, model, compute_log_joint(PATHS, model, log_emissions))


def test_kim_filter_is_exact_for_one_sharp_lag():
    model = gb.Model(1, DELTA, ar=[0.8], jumps="sharp", cov=0.5)
    X, _ = model.simulate(N, seed=0)
    assert_matches_enumeration(X, model, compute_autoregressive_log_joint(X, model, PATHS))


@pytest.mark.parametrize(("jumps", "theta"), [("sharp", 1), ("filtered", 0.6)], ids=["sharp", "filtered"])
def test_kim_filter_approximates_two_lags_with_missing_observation(jumps, theta):
    model = gb.Model(theta, 0.03, ar=[0.5, 0.3], jumps=jumps, cov=0.5)
    signals = PATHS
    if jumps == "filtered":
        burn_in = PATHS[:, :1].repeat(300, axis=1)
        signals = lfilter([theta], [1, -0.5, -0.3], np.hstack([burn_in, PATHS]))[:, 300:]
    rng = np.random.default_rng(0)
    mean_errors = []
    for _ in range(400):
        X, _ = model.simulate(N, rng)
        X[rng.integers(N)] = np.nan
        exact_proba = normalize_log_weights(compute_autoregressive_log_joint(X, model, signals)) @ (PATHS > 0)
        mean_errors.append(np.abs(gb.smooth_proba(X, model) - exact_proba).mean())
    assert np.mean(mean_errors) + 3 * stats.sem(mean_errors) < 0.01


def test_predictive_density_integrates_to_one():
    model = AUTOREGRESSIVE_MODELS["drift_hum_outliers"]
    X = model.simulate(30, seed=0)[0][:, 0]
    X[27] = np.nan
    grid = np.linspace(-15, 30, 901)
    log_likelihoods = np.array([gb.log_likelihood(np.append(X, value), model) for value in grid])
    densities = np.exp(log_likelihoods - gb.log_likelihood(X, model))
    assert integrate.trapezoid(densities, grid) == pytest.approx(1, abs=1e-6)


def test_filter_mixture_resolves_initial_state_at_first_flip():
    model = gb.Model(1, 0.004, drift=[0, 0, 0.99])
    eta = np.repeat([1, -1], 300)
    baseline = -1.8  # until the flip, state −1 on a baseline near 0 is more plausible
    X = eta + baseline + np.random.default_rng(0).normal(size=600)
    assert gb.filter_proba(X, model)[290] < 0.5
    assert gb.smooth_proba(X, model)[:290].min() > 0.5


@parametrize_models(NONLINEAR_MODELS)
def test_smooth_proba_is_calibrated_on_simulated_data(model):
    rng = np.random.default_rng(0)
    excess_error_rates = []
    for _ in range(40):
        X, eta = model.simulate(1500, rng)
        proba = gb.smooth_proba(X, model)
        error_rate = np.mean((proba >= 0.5) != (eta > 0))
        excess_error_rates.append(error_rate - np.minimum(proba, 1 - proba).mean())
    assert abs(np.mean(excess_error_rates)) < 4 * stats.sem(excess_error_rates)


def simulate_with_missing(model):
    X, _ = model.simulate(60, seed=0)
    X[[0, 20, 21]] = np.nan
    return X


@parametrize_models(NONLINEAR_MODELS)
def test_filter_state_carries_over_between_chunks(model):
    X = simulate_with_missing(model)
    expected_proba = gb.filter_proba(X, model)
    stream = gb.Stream(model)
    labels = np.concatenate([stream.update(chunk) for chunk in np.split(X, [1, 2, 21, 50])])
    np.testing.assert_array_equal(labels > 0, expected_proba >= 0.5)
    assert stream.proba == pytest.approx(expected_proba[-1], abs=1e-12)


@parametrize_models(NONLINEAR_MODELS)
def test_smooth_proba_with_lag_equals_smoothing_truncated_data(model):
    X = simulate_with_missing(model)
    expected = [gb.smooth_proba(X[: i + 6], model)[i] for i in range(len(X))]
    np.testing.assert_allclose(gb.smooth_proba(X, model, lag=5), expected, atol=1e-10)


@parametrize_models(NONLINEAR_MODELS)
def test_sample_paths_marginals_match_smoother(model):
    X = simulate_with_missing(model)
    positive_fractions = (gb.sample_paths(X, model, 2000, seed=0) > 0).mean(axis=0)
    max_standard_error = 0.5 / np.sqrt(2000)
    assert np.abs(positive_fractions - gb.smooth_proba(X, model)).max() < 4.5 * max_standard_error
