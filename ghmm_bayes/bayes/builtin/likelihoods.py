"""The likelihood of the built-in model, as a PyTensor graph of the parameters and of `LikelihoodData`.

A new emission family needs an entry in `FAMILY_BUILDERS`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.builtin.direction import apply_whitening, compute_log_determinant
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.likelihood_data import LikelihoodData
from ghmm_bayes.bayes.ops import LinearLogEvidence, MarginalLikelihood
from ghmm_bayes.model.emissions import STATE_SIGNS


class LikelihoodParameters(NamedTuple):
    """The parameters of the likelihood, as tensors in the working units of `units`."""

    theta: TensorVariable  # (d,)
    intercept: TensorVariable  # (d,) of the autoregression of X − origin; under white noise, the centre minus origin
    whitening: TensorVariable  # the (d, d) lower triangular matrix A with AᵀA = cov⁻¹, or its (d,) diagonal
    coefficients: TensorVariable  # (K, 1) or (K, d), as in the module `coefficients`
    chain: TensorVariable  # (3,) up, down and P(η₁ = +1)
    scale_ratio: TensorVariable
    tails: TensorVariable | None  # None if they are infinite


def build_log_likelihood(
    structure: GraphStructure, parameters: LikelihoodParameters, data: LikelihoodData
) -> TensorVariable:
    """Return the scalar log p(X), up to a constant. The fields of `data` are tensors."""
    if structure.is_standard:
        return _build_standard_log_likelihood(parameters, data)
    if structure.noise.is_linear:
        return _build_linear_log_likelihood(parameters, data)
    log_emissions = FAMILY_BUILDERS[structure.noise.family].build_log_emissions(structure, parameters, data)
    chain = parameters.chain
    return MarginalLikelihood()(log_emissions * data.observed, chain[:2, None], chain[2:], data.lengths)[0]


# Linear models (`Model.is_linear`)


def _build_standard_log_likelihood(parameters: LikelihoodParameters, data: LikelihoodData) -> TensorVariable:
    """Return log E[exp(Σ ηᵢ θ·Xᵢ)] − n‖θ‖²/2."""
    theta = parameters.theta
    log_evidence = LinearLogEvidence()(2 * theta, parameters.intercept, parameters.chain, data.values.T, data.lengths)[
        0
    ]
    return log_evidence - data.term_count * (theta**2).sum() / 2


def _build_linear_log_likelihood(parameters: LikelihoodParameters, data: LikelihoodData) -> TensorVariable:
    """Return log E[exp(Σ ηᵢ θᵀcov⁻¹eᵢ)] − Σ (eᵢᵀcov⁻¹eᵢ + θᵀcov⁻¹θ + log det cov)/2.

    The innovation eᵢ = Xᵢ − intercept − Σₖ coefficientₖ·Xᵢ₋ₖ is a linear combination of the regressors. So the first
    term takes one pass over the data, and the second needs only their cross products.
    """
    whitening = parameters.whitening
    ones = pt.ones_like(parameters.theta)[None]
    lag_weights = pt.concatenate([ones, -parameters.coefficients * ones])  # (p + 1, d)
    whitened_theta = apply_whitening(whitening, parameters.theta)
    discriminant = 2 * apply_whitening(whitening.T, whitened_theta)
    center = pt.concatenate([parameters.intercept[None], pt.zeros_like(lag_weights[1:])])
    log_evidence = LinearLogEvidence()(
        (lag_weights * discriminant).ravel(), center.ravel(), parameters.chain, data.values.T, data.lengths
    )[0]

    regressor_weights = pt.concatenate([lag_weights, -parameters.intercept[None]])  # (p + 2, d)
    if whitening.ndim == 2:
        weight_products = regressor_weights[:, None, :, None] * regressor_weights[None, :, None, :]
        squared_distance = (weight_products * data.cross_products * (whitening.T @ whitening)).sum()
    else:
        weight_products = regressor_weights[:, None] * regressor_weights
        squared_distance = (weight_products * data.cross_products[..., 0] * whitening**2).sum()
    log_normalizer = compute_log_determinant(whitening) - (whitened_theta**2).sum() / 2
    return log_evidence - squared_distance / 2 + data.term_count * log_normalizer


# The log emission densities of the other models


def _build_conditional_means(
    structure: GraphStructure, parameters: LikelihoodParameters, data: LikelihoodData
) -> TensorVariable:
    """Return the means by (channel, previous state, state, observation). An axis has size 1 if they are constant."""
    state_terms = parameters.theta[:, None, None, None] * STATE_SIGNS[:, None]
    if not structure.noise.is_autoregressive:
        return parameters.intercept[:, None, None, None] + state_terms
    channel_coefficients = parameters.coefficients * pt.ones_like(parameters.theta)
    linear_parameters = pt.concatenate([parameters.intercept[None], parameters.theta[None], channel_coefficients])
    midpoints = data.mean_offset + (linear_parameters.T[:, :, None, None] * data.mean_derivatives).sum(axis=1)
    return midpoints[:, :, None] + state_terms


def _build_gaussian_log_emissions(
    structure: GraphStructure, parameters: LikelihoodParameters, data: LikelihoodData
) -> TensorVariable:
    """Gaussian or multivariate Student's t noise, of scale matrix scale_ratio^η·cov, mixed with any outliers."""
    d = data.values.shape[0]
    residuals = data.values[:, None, None] - _build_conditional_means(structure, parameters, data)
    if structure.noise.is_autoregressive:
        residuals *= data.inverse_noise_scales[:, None, None]
    if parameters.whitening.ndim == 2:
        residuals = pt.tensordot(parameters.whitening, residuals, axes=1)
    else:
        residuals *= parameters.whitening[:, None, None, None]

    variance_factors = (parameters.scale_ratio**STATE_SIGNS)[None, :, None]
    squared_distances = (residuals**2).sum(axis=0) / variance_factors
    log_normalizer = compute_log_determinant(parameters.whitening) - d / 2 * pt.log(2 * np.pi * variance_factors)
    if parameters.tails is None:
        log_emissions = log_normalizer - squared_distances / 2
    else:
        nu = parameters.tails  # degrees of freedom
        log_normalizer += pt.gammaln((nu + d) / 2) - pt.gammaln(nu / 2) - d / 2 * pt.log(nu / 2)
        log_emissions = log_normalizer - (nu + d) / 2 * pt.log1p(squared_distances / nu)
    if structure.noise.has_outliers:
        return pt.logaddexp(log_emissions + data.log_inlier_proba[:, None], data.outlier_log_densities)
    return log_emissions


def _build_poisson_log_emissions(
    structure: GraphStructure, parameters: LikelihoodParameters, data: LikelihoodData
) -> TensorVariable:
    """Poisson counts, or negative binomial counts of size `tails`, without the constant −log(Xᵢ!)."""
    counts = data.values[:, None, None]
    means = pt.maximum(_build_conditional_means(structure, parameters, data), data.min_mean)
    if parameters.tails is None:
        return (counts * pt.log(means) - means).sum(axis=0)
    size = parameters.tails
    log_normalizer = pt.gammaln(counts + size) - pt.gammaln(size)
    return (log_normalizer + counts * pt.log(means / (means + size)) - size * pt.log1p(means / size)).sum(axis=0)


def _build_bernoulli_log_emissions(
    structure: GraphStructure, parameters: LikelihoodParameters, data: LikelihoodData
) -> TensorVariable:
    """Binary values. The probabilities of both outcomes are at least `min_mean`."""
    values = data.values[:, None, None]
    one_proba = pt.clip(_build_conditional_means(structure, parameters, data), data.min_mean, 1 - data.min_mean)
    return (values * pt.log(one_proba) + (1 - values) * pt.log1p(-one_proba)).sum(axis=0)


# The same emissions as PyMC distributions, which are slower, but which users can inspect and simulate from


def _build_gaussian_state(mean: TensorVariable, root: TensorVariable, tails: TensorVariable | None) -> TensorVariable:
    if root.ndim == 2:
        return pm.MvNormal.dist(mean, chol=root) if tails is None else pm.MvStudentT.dist(tails, mu=mean, chol=root)
    return pm.Normal.dist(mean, root) if tails is None else pm.StudentT.dist(tails, mu=mean, sigma=root)


def _build_poisson_state(mean: TensorVariable, root: TensorVariable, tails: TensorVariable | None) -> TensorVariable:
    return pm.Poisson.dist(mean) if tails is None else pm.NegativeBinomial.dist(mu=mean, alpha=tails)


def _build_bernoulli_state(mean: TensorVariable, root: TensorVariable, tails: TensorVariable | None) -> TensorVariable:
    return pm.Bernoulli.dist(mean)


class FamilyBuilders(NamedTuple):
    """The two representations of an emission family."""

    # Returns the (1 or 2, 2, n) log p(Xᵢ | ηᵢ₋₁, ηᵢ), up to a constant.
    build_log_emissions: Callable[[GraphStructure, LikelihoodParameters, LikelihoodData], TensorVariable]
    # Returns the distribution of one state, from its mean, its noise sd or Cholesky factor, and `tails`.
    build_state: Callable[[TensorVariable, TensorVariable, TensorVariable | None], TensorVariable]


FAMILY_BUILDERS = {  # keyed like `EMISSION_FAMILIES`
    "gaussian": FamilyBuilders(_build_gaussian_log_emissions, _build_gaussian_state),
    "poisson": FamilyBuilders(_build_poisson_log_emissions, _build_poisson_state),
    "bernoulli": FamilyBuilders(_build_bernoulli_log_emissions, _build_bernoulli_state),
}
