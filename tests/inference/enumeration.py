"""Reference inference by enumerating all 2ⁿ state paths."""

import itertools

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def enumerate_paths(n):
    """Return the (2ⁿ, n) array of all paths of −1 and +1, in lexicographic order."""
    return np.array(list(itertools.product([-1, 1], repeat=n)))


def get_covariance_matrix(model):
    return model.cov if model.cov.ndim == 2 else np.diag(model.cov)


def build_transition_matrix(model):
    return np.array([[1 - model.up, model.up], [model.down, 1 - model.down]])


def compute_log_prior(paths, model):
    """Return log P(η) for each path."""
    states = (paths + 1) // 2
    _, _, start = model.chain
    with np.errstate(divide="ignore"):
        log_initial = np.log([1 - start, start])[states[:, 0]]
    log_transitions = np.log(build_transition_matrix(model))[states[:, :-1], states[:, 1:]]
    return log_initial + log_transitions.sum(axis=1)


def compute_log_joint(paths, model, log_emissions):
    """Return log p(η, X) for each path, from the (2, n) log-densities of the observations in each state."""
    states = (paths + 1) // 2
    return compute_log_prior(paths, model) + log_emissions[states, np.arange(paths.shape[1])].sum(axis=1)


def enumerate_linear_model(X, model):
    """Return all paths and their log p(η, X) if `Model.is_linear`, conditional on the autoregressive lags."""
    residuals = X - model.center
    for lag, coefficient in enumerate(model.ar, start=1):
        residuals[:lag] = np.nan
        residuals[lag:] -= coefficient * X[:-lag]
    cov = get_covariance_matrix(model)
    log_emissions = [multivariate_normal.logpdf(residuals, sign * model.theta, cov) for sign in (-1, 1)]
    paths = enumerate_paths(len(X))
    return paths, compute_log_joint(paths, model, np.nan_to_num(log_emissions))


def normalize_log_weights(log_weights):
    return np.exp(log_weights - logsumexp(log_weights))
