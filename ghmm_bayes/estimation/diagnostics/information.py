"""The covariance of a fit's reported quantities, from the observed information and the delta method.

The observed information is minus the Hessian of the log-likelihood. For p parameters, finite differences would need
about p²/2 runs of the filter. So the outer product of the scores, which needs p runs, first finds the direction in
which each reported quantity is least well determined, and the Hessian is computed only in the span of those directions.
That is exact for white Gaussian noise, and otherwise its error is of second order in the matrices' difference.

A *level* is the mean of the observations in one state.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, logit

from ghmm_bayes.estimation.em.cross_products import get_lag_input_mask
from ghmm_bayes.estimation.em.regression import replace_locations
from ghmm_bayes.estimation.em.transitions import compute_start_log_prior
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_on_discriminant
from ghmm_bayes.inference.kim_filter import run_kim_filter
from ghmm_bayes.inference.posterior import compute_total_log_likelihood
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import BoolArray, FloatArray

# The indices of the quantities in the result of `estimate_covariance`.
LEVELS = slice(0, 2)
LOG_SNR = 2
FLIP_LOGITS = slice(3, 5)
START_LOGIT = 5

_SCORE_STEP = 1e-6  # in the units of `_Parameter`
_HESSIAN_STEP = 0.01  # in standard errors
_MAX_HESSIAN_OFFSET = 0.1  # in the units of `_Parameter`
_MAX_INTERIOR_SCORE = 5  # in standard deviations; a larger one shows that a constraint stopped the fit
_LAG_UNIT = 0.01  # of a coefficient; it is small because a lagged value can be many noise sds
_RANK_TOLERANCE = 1e-4

type _Parameter = Callable[[Model, float], Model]  # adds an offset to one free parameter of a model


@dataclass(frozen=True)
class _LocalLikelihood:
    """The likelihood of `observations` as a function of the (p,) offsets of the `parameters` from `model`."""

    observations: Observations
    model: Model
    parameters: list[_Parameter]

    def build_model(self, offsets: FloatArray) -> Model:
        model = self.model
        for add_offset, offset in zip(self.parameters, offsets.tolist(), strict=True):
            if offset:
                model = add_offset(model, offset)
        return model

    def compute_log_terms(self, offsets: FloatArray) -> FloatArray:
        """Return the (n + 1,) terms of the objective of EM: log p(Xᵢ | X₁…Xᵢ₋₁), then the log prior of `start`."""
        model = self.build_model(offsets)
        return np.append(run_kim_filter(self.observations, model).log_densities, compute_start_log_prior(model.start))

    def compute_objective(self, offsets: FloatArray) -> float:
        """Return the sum of `compute_log_terms`. There is a faster algorithm if `Model.is_linear`."""
        if not self.model.is_linear:
            return float(self.compute_log_terms(offsets).sum())
        model = self.build_model(offsets)
        return compute_total_log_likelihood(self.observations, model) + compute_start_log_prior(model.start)

    def compute_quantities(self, offsets: FloatArray) -> FloatArray:
        """Return the (6,) quantities of `estimate_covariance`."""
        model = self.build_model(offsets)
        half_gap = project_on_discriminant(self.model.predictor.half_gap, self.model)
        levels = project_on_discriminant(model.locations, self.model) / half_gap
        start = 0.5 if model.start is None else model.start
        return np.array([*levels, math.log(model.snr or 1e-300), *logit([model.up, model.down, start])])


def estimate_covariance(projected_fit: ProjectedFit, has_flips: BoolArray, *, standard: bool) -> FloatArray:
    """Return the (6, 6) covariance of the two levels in units of θ, log snr, and the logits of up, down and start.

    Outliers are treated as missing. If the fit is not an interior maximum of the likelihood, the outer product of the
    scores (Berndt, Hall, Hall and Hausman 1974) replaces the observed information.

    Parameters
    ----------
    projected_fit : ProjectedFit
    has_flips : (2,) array of bool
        Whether `up` and `down` are above their lower limit. One that is not is held fixed, and has variance 0.
    standard : bool
        Whether θ and one δ are the only free parameters.
    """
    original = projected_fit.observations
    is_included = get_lag_input_mask(original, projected_fit.model, projected_fit.filter_result)
    observations = Observations(original.values, original.trace_offsets, is_included, original.log_jacobian)
    model = projected_fit.model.replace_unchecked(outliers=None)
    parameters = _list_standard_parameters(has_flips) if standard else _list_general_parameters(model, has_flips)
    likelihood = _LocalLikelihood(observations, model, parameters)

    origin = np.zeros(len(parameters))
    steps = _SCORE_STEP * np.eye(len(parameters))
    log_terms = likelihood.compute_log_terms(origin)
    quantities = likelihood.compute_quantities(origin)
    scores = np.array([likelihood.compute_log_terms(step) - log_terms for step in steps]) / _SCORE_STEP
    jacobian = np.array([likelihood.compute_quantities(step) - quantities for step in steps]) / _SCORE_STEP

    directions = _find_least_favourable_directions(scores @ scores.T, jacobian)
    information = np.eye(len(directions))  # the outer product of the scores in these directions
    is_interior = np.abs(directions @ scores.sum(axis=1)).max() < _MAX_INTERIOR_SCORE
    if is_interior:
        observed_information = _compute_observed_information(likelihood, directions)
        if np.isfinite(observed_information).all() and np.linalg.eigvalsh(observed_information)[0] > 0:
            information = observed_information
    derivatives = directions @ jacobian
    return derivatives.T @ np.linalg.solve(information, derivatives)


def _find_least_favourable_directions(information: FloatArray, jacobian: FloatArray) -> FloatArray:
    """Return (r, p) rows that span information⁻¹·jacobian, and are orthonormal under the (p, p) `information`."""
    # Scale the information to a unit diagonal. The small constants give a huge but finite variance to a direction in
    # which the likelihood is flat.
    scales = np.sqrt(information.diagonal() + 1e-12)
    scaled_information = information / np.outer(scales, scales) + 1e-10 * np.eye(len(scales))
    whitening = np.linalg.inv(np.linalg.cholesky(scaled_information)) / scales
    gradients = whitening @ jacobian
    unit_gradients = gradients / np.linalg.norm(gradients, axis=0).clip(1e-300)
    basis, singular_values, _ = np.linalg.svd(unit_gradients, full_matrices=False)
    return basis[:, singular_values > _RANK_TOLERANCE].T @ whitening


def _compute_observed_information(likelihood: _LocalLikelihood, directions: FloatArray) -> FloatArray:
    """Return minus the (r, r) Hessian along the (r, p) `directions`."""
    fitted_objective = likelihood.compute_objective(np.zeros(len(likelihood.parameters)))

    def compute_gain(offsets: FloatArray) -> float:
        return likelihood.compute_objective(offsets) - fitted_objective

    step_sizes = np.minimum(_HESSIAN_STEP, _MAX_HESSIAN_OFFSET / np.abs(directions).max(axis=1))
    steps = step_sizes[:, None] * directions
    forward_gains = np.array([compute_gain(step) for step in steps])
    backward_gains = np.array([compute_gain(-step) for step in steps])
    second_differences = np.diag(forward_gains + backward_gains)
    for i, j in combinations(range(len(steps)), 2):
        second_differences[i, j] = compute_gain(steps[i] + steps[j]) - forward_gains[i] - forward_gains[j]
        second_differences[j, i] = second_differences[i, j]
    return -second_differences / np.outer(step_sizes, step_sizes)


def _list_standard_parameters(has_flips: BoolArray) -> list[_Parameter]:
    """Return the free parameters of a standard model with one channel: θ and logit δ."""

    def shift_theta(model: Model, offset: float) -> Model:
        return model.replace_unchecked(theta=model.theta + offset * np.maximum(model.theta, 1))

    def shift_delta(model: Model, offset: float) -> Model:
        return model.replace_unchecked(delta=_shift_logit(model.up, offset))

    return [shift_theta, shift_delta] if has_flips.any() else [shift_theta]


def _list_general_parameters(fitted_model: Model, has_flips: BoolArray) -> list[_Parameter]:
    """Return the free parameters of a general model. The levels change only along θ, and `cov` only by a factor.

    A positive offset leads away from a limit that the fit may have reached: the levels move towards each other, because
    the mean of a count may be 0, and the coefficients move away from a unit root.
    """
    structure = fitted_model.noise_structure
    level_unit = fitted_model.theta / math.sqrt(fitted_model.theta**2 @ (1 / fitted_model.variances))
    parameters = [_build_level_parameter(0, level_unit), _build_level_parameter(1, -level_unit)]
    parameters += [_build_flip_parameter(index) for index in range(2) if has_flips[index]]
    if fitted_model.start is not None:
        parameters.append(_shift_start)
    has_scale = {"cov": not structure.is_discrete, "tails": structure.has_tails}
    has_scale["scale_ratio"] = structure.has_unequal_scales
    parameters += [_build_scale_parameter(name) for name, is_free in has_scale.items() if is_free]
    for name, coefficients in (("ar", fitted_model.ar), ("drift", fitted_model.drift)):
        parameters += [_build_lag_parameter(name, index) for index, row in enumerate(coefficients) if row.any()]
    return parameters


def _build_level_parameter(state_index: int, level_unit: FloatArray) -> _Parameter:
    def shift_level(model: Model, offset: float) -> Model:
        locations = model.locations
        locations[state_index] += offset * level_unit
        return replace_locations(model, *locations)

    return shift_level


def _build_flip_parameter(state_index: int) -> _Parameter:
    def shift_flip_proba(model: Model, offset: float) -> Model:
        flip_probas = [model.up, model.down]
        flip_probas[state_index] = _shift_logit(flip_probas[state_index], offset)
        return model.replace_unchecked(delta=tuple(flip_probas))

    return shift_flip_proba


def _build_scale_parameter(name: str) -> _Parameter:
    def shift_log_scale(model: Model, offset: float) -> Model:
        return model.replace_unchecked(**{name: getattr(model, name) * math.exp(offset)})

    return shift_log_scale


def _build_lag_parameter(name: str, index: int) -> _Parameter:
    def shift_coefficient(model: Model, offset: float) -> Model:
        coefficients = np.array(getattr(model, name))
        coefficients[index] -= _LAG_UNIT * offset
        return replace_locations(model.replace_unchecked(**{name: coefficients}), *model.locations)

    return shift_coefficient


def _shift_start(model: Model, offset: float) -> Model:
    _, _, start = model.chain
    return model.replace_unchecked(start=_shift_logit(start, offset))


def _shift_logit(proba: float, offset: float) -> float:
    return float(expit(logit(proba) + offset))
