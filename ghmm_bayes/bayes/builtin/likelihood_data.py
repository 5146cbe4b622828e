"""The arrays that the likelihood of the built-in model reads, in the working units of `units`.

The *initial model* is the point estimate from `initial_fit`. A *linear model* is one with `Model.is_linear`.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.bayes.builtin.coefficients import get_sampled_coefficients, replace_sampled_coefficients
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.units import ArrayOrTensor, convert_to_working_units
from ghmm_bayes.estimation.em.cross_products import compute_lag_contributions
from ghmm_bayes.estimation.projected_fit import ProjectedFit
from ghmm_bayes.inference.linear.projection import find_complete_lag_mask
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray

_COEFFICIENT_STEP = -1e-7  # of a finite difference, away from the unit root


class LikelihoodData(NamedTuple):
    """The arrays that the likelihood reads. The defaults are placeholders with the right dtype and number of axes.

    The observations are on the last axis, along which the compiled loops vectorize.
    """

    lengths: ArrayOrTensor = np.ones(1, int)  # (trace_count,)
    # (d, n) X − origin. A linear model with p lags stacks X − origin and its p lagged copies, as ((p + 1)·d, n), and
    # has NaN for an observation without a term in the likelihood.
    values: ArrayOrTensor = np.ones((1, 1))

    # For a linear model. The p + 2 *regressors* of a channel are its p + 1 rows of `values` and the constant 1.
    term_count: ArrayOrTensor = np.ones(())  # number of observations that have a term
    # (p + 2, p + 2, d, 1) sums of the products of two regressors of a channel. If the correlations are sampled, the
    # last axis has size d, and gives the channel of the second regressor.
    cross_products: ArrayOrTensor = np.ones((1, 1, 1, 1))

    # For any other model.
    observed: ArrayOrTensor = np.ones(1)  # (n,) 1, or 0 for a missing observation
    min_mean: ArrayOrTensor = np.ones(())  # floor of a discrete family's mean
    outlier_log_densities: ArrayOrTensor = np.ones((1, 1))  # (2, n) log P(outlier | ηᵢ) + log p(Xᵢ | outlier)
    log_inlier_proba: ArrayOrTensor = np.ones(1)  # (2,) log P(no outlier | ηᵢ)
    inverse_noise_scales: ArrayOrTensor = np.ones((1, 1))  # (d, n); below 1 where lagged observations are missing
    # Under autoregressive noise, the conditional mean of Xᵢ − origin in each channel and for each previous state is
    # ηᵢθ + mean_offset + (intercept, θ, coefficients)·mean_derivatives.
    mean_offset: ArrayOrTensor = np.ones((1, 1, 1))  # (d, 2, n)
    mean_derivatives: ArrayOrTensor = np.ones((1, 1, 1, 1))  # (d, K + 2, 2, n)


def build_likelihood_data(
    observations: Observations, model: Model, structure: GraphStructure, origin: FloatArray
) -> LikelihoodData:
    """Return the arrays for the results of `InitialFit.simplify`, with the (d,) `origin` of their `Units`."""
    if model.is_linear:
        return _build_linear_data(observations, model, structure, origin)

    projected_fit = ProjectedFit(observations, model)
    # Missing values are filled so that their densities are finite, before `observed` multiplies them by 0.
    values = np.where(observations.observed[:, None], observations.values, origin)
    data = LikelihoodData(
        lengths=observations.lengths,
        values=convert_to_working_units(values - origin, model, structure).T,
        observed=observations.observed.astype(float),
        min_mean=np.array(model.compiled_emission.min_mean),
    )
    if structure.noise.is_autoregressive:
        data = _add_autoregression_data(data, projected_fit, structure, origin)
    if model.outliers:
        # The inlier density is that of the working units, and omits the noise scales. The outlier density must match.
        log_jacobians = np.log(projected_fit.filter_result.noise_scales).sum(axis=1)
        if structure.correlations != "sampled":
            log_jacobians += model.log_noise_scale
        log_densities = model.outliers.compute_log_densities(values) + log_jacobians
        data = data._replace(
            outlier_log_densities=np.log(model.outliers.share)[:, None] + log_densities,
            log_inlier_proba=np.log1p(-model.outliers.share),
        )
    return data


def _build_linear_data(
    observations: Observations, model: Model, structure: GraphStructure, origin: FloatArray
) -> LikelihoodData:
    lag_count = len(model.ar)
    has_term = find_complete_lag_mask(observations, lag_count)
    term_count = np.array(float(has_term.sum()))
    if structure.is_standard:
        return LikelihoodData(observations.lengths, observations.values.T, term_count)

    centered = convert_to_working_units(observations.values - origin, model, structure).T
    lagged_values = np.stack([np.roll(centered, lag, axis=1) for lag in range(lag_count + 1)])  # (p + 1, d, n)
    regressors = np.concatenate([lagged_values, np.ones_like(centered)[None]])[:, :, has_term]
    if structure.correlations == "sampled":
        cross_products = np.tensordot(regressors, regressors, axes=(2, 2)).transpose(0, 2, 1, 3)
    else:
        cross_products = np.einsum("kji,lji->klj", regressors, regressors)[..., None]
    lagged_values[:, :, ~has_term] = np.nan
    values = lagged_values.reshape(-1, len(observations))
    return LikelihoodData(observations.lengths, values, term_count, cross_products)


def _add_autoregression_data(
    data: LikelihoodData, projected_fit: ProjectedFit, structure: GraphStructure, origin: FloatArray
) -> LikelihoodData:
    """Return `data` with the linearization of the conditional mean at the initial model, and with the noise scales.

    Kim's filter averages the lagged values over the earlier states. With the weights of that average fixed at those of
    the initial model, the mean is linear in each of the intercept, θ and the coefficients. The linearization omits the
    products of two deviations from the initial model, which are of a smaller order than the posterior's width.
    """
    model = projected_fit.model
    filter_result = projected_fit.filter_result
    initial_coefficients = get_sampled_coefficients(model)

    def compute_midpoints(parameters: FloatArray) -> FloatArray:
        """Return the (n, 2, d) conditional means of X − origin, by previous state, without their term ηᵢθ."""
        intercept, theta, *_ = parameters
        coefficients = parameters[2:] if initial_coefficients.ndim == 2 else parameters[2:, 0]
        trial_model = replace_sampled_coefficients(model, coefficients)
        middle_shift = intercept / (1 - coefficients.sum(axis=0))
        trial_model = trial_model.replace_unchecked(
            center=(origin + middle_shift) * trial_model.first_step, theta=theta
        )
        lag_contributions, _ = compute_lag_contributions(
            projected_fit.observations, trial_model, filter_result.backward_proba, filter_result.is_inlier
        )
        return middle_shift + lag_contributions

    initial_intercept = (model.middle - origin) * (1 - initial_coefficients.sum(axis=0))
    initial_parameters = np.stack(np.broadcast_arrays(initial_intercept, model.theta, *initial_coefficients))
    steps = np.full(initial_parameters.shape, _COEFFICIENT_STEP)  # (K + 2, d), like the parameters
    steps[:2] = np.sqrt(model.variances)
    midpoints = compute_midpoints(initial_parameters)
    derivatives = np.empty((len(steps), *midpoints.shape))
    for index, step in enumerate(steps):
        parameters = initial_parameters.copy()
        parameters[index] += step
        derivatives[index] = (compute_midpoints(parameters) - midpoints) / step
    offset = midpoints - np.einsum("kj,kipj->ipj", initial_parameters, derivatives)

    # Only a linear model has fixed correlations, so this conversion rescales each channel. The derivatives in the
    # intercept and θ have no unit.
    derivatives[2:] = convert_to_working_units(derivatives[2:], model, structure)
    return data._replace(
        mean_offset=convert_to_working_units(offset, model, structure).T,
        mean_derivatives=derivatives.transpose(3, 0, 2, 1),
        inverse_noise_scales=1 / filter_result.noise_scales.T,
    )
