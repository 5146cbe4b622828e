"""Correction of a maximum likelihood fit for the error in the direction of θ.

In whitened coordinates, the estimate of θ has an error of some variance v in each direction orthogonal to θ. That adds
about k·v to the estimate of the snr, where k is `count_excess_dimensions`. For white noise v is at least 1/n.

TAP stands for Thouless–Anderson–Palmer; the module `tap` describes those equations.
"""

import math
from dataclasses import replace

import numpy as np

from ghmm_bayes.estimation.em.regression import replace_locations
from ghmm_bayes.estimation.model_estimate import ModelEstimate
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_fit, project_on_discriminant
from ghmm_bayes.estimation.tap import count_excess_dimensions, solve_tap
from ghmm_bayes.inference.kim_filter import run_kim_filter
from ghmm_bayes.inference.linear.projection import compute_innovations, find_complete_lag_mask
from ghmm_bayes.inference.posterior import compute_smoothed_proba
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.utils.validation import FloatArray

_MAX_NEGLIGIBLE_BIAS = 0.1  # in standard errors; it lowers the coverage of a 95% interval by 0.1%
_MIN_RETAINED_SNR_FRACTION = 0.1
_MIN_INFORMATION = 1e-9
_FINITE_DIFFERENCE_STEP = 1e-6  # in noise sds


def is_bias_negligible(snr: float, d: int, orthogonal_variance: float) -> bool:
    """Return whether the bias k·v of a maximum likelihood `snr` is far below its standard error 2·√(snr·v)."""
    bias = count_excess_dimensions(d) * orthogonal_variance
    return bias <= _MAX_NEGLIGIBLE_BIAS * 2 * math.sqrt(snr * orthogonal_variance)


def compute_linear_orthogonal_variance(expected_states: FloatArray, *, standard: bool) -> float:
    """Return v = 1/Σ mᵢ² if `Model.is_linear`, from the mᵢ = E[ηᵢ | X] of the non-missing observations.

    Unless `standard` is True, the centre is estimated too, and the mᵢ are centred.
    """
    regressor = expected_states if standard else expected_states - expected_states.mean()
    return 1 / max(float(regressor @ regressor), _MIN_INFORMATION)


def estimate_orthogonal_variance(projected_fit: ProjectedFit, proba: FloatArray, *, standard: bool) -> float:
    """Return v for any model, where the (n,) `proba` is P(ηᵢ = +1 | X).

    For a nonlinear model with several channels, the information is the outer product of the scores of θ and of the
    centre, in one direction that is orthogonal to θ.
    """
    model = projected_fit.model
    observations = projected_fit.observations
    if model.d == 1 or model.is_linear:
        return compute_linear_orthogonal_variance(2 * proba[observations.observed] - 1, standard=standard)

    step = _FINITE_DIFFERENCE_STEP * _find_orthogonal_direction(model)
    log_densities = run_kim_filter(observations, model).log_densities
    theta_model = model.replace_unchecked(theta=model.theta + step)
    center_model = model.replace_unchecked(center=model.center + step)
    theta_scores = run_kim_filter(observations, theta_model).log_densities - log_densities
    center_scores = run_kim_filter(observations, center_model).log_densities - log_densities
    slope = theta_scores @ center_scores / (center_scores @ center_scores or 1.0)
    efficient_scores = (theta_scores - slope * center_scores) / _FINITE_DIFFERENCE_STEP
    return 1 / max(float(efficient_scores @ efficient_scores), _MIN_INFORMATION)


def _find_orthogonal_direction(model: Model) -> FloatArray:
    """Return a (d,) vector that has unit length and is orthogonal to θ, both in whitened coordinates."""
    if model.noise_structure.is_discrete:
        model = model.replace_unchecked(cov=model.variances)
    orthonormal_basis, _ = np.linalg.qr(np.column_stack([model.whiten(model.theta), np.ones(model.d)]))
    return model.unwhiten(orthonormal_basis[:, 1])


def correct_general_fit(observations: Observations, estimate: ModelEstimate) -> ModelEstimate:
    """Return the maximum likelihood `estimate` without the bias of its snr, or unchanged if that is negligible.

    The noise is held fixed. If it is a Gaussian autoregression with filtered jumps, the TAP equations correct both the
    model and the labels, as they do for many channels. For other noise, the state means move towards their average.

    Parameters
    ----------
    observations : Observations
        Of dtype float64, in the units of the data.
    estimate : ModelEstimate
    """
    model = estimate.model
    if not count_excess_dimensions(model.d) or not model.theta.any():
        return estimate
    projected_fit = project_fit(observations, model)
    proba = compute_smoothed_proba(observations, model)
    orthogonal_variance = estimate_orthogonal_variance(projected_fit, proba, standard=False)
    level_snr = float(project_on_discriminant(model.theta, model)) / 2  # without the part due to unequal scales
    if is_bias_negligible(level_snr, model.d, orthogonal_variance):
        return estimate

    if _has_linear_innovations(model):
        corrected_estimate = _correct_by_tap(transform_observations(observations, model), estimate)
        if corrected_estimate.converged and corrected_estimate.model.theta.any():
            return corrected_estimate._replace(converged=estimate.converged)
    bias = count_excess_dimensions(model.d) * orthogonal_variance
    theta_factor = math.sqrt(max(1 - bias / level_snr, _MIN_RETAINED_SNR_FRACTION))
    positive_fraction = proba[observations.observed].mean()
    mean_location = np.array([1 - positive_fraction, positive_fraction]) @ model.locations
    locations = mean_location + theta_factor * (model.locations - mean_location)
    return estimate._replace(model=replace(replace_locations(model, *locations)))


def _has_linear_innovations(model: Model) -> bool:
    """Return whether the innovations of the transformed observations are ±θ plus white Gaussian noise."""
    if model.jumps == "sharp":
        return False
    return model.replace_unchecked(jumps=None, power=1.0, gains=None, hum=None).is_linear


def _correct_by_tap(transformed: Observations, estimate: ModelEstimate) -> ModelEstimate:
    """Solve the TAP equations from `estimate`, given the observations on its transformed scale."""
    model = estimate.model
    innovations = compute_innovations(transformed, model.ar)
    is_usable = find_complete_lag_mask(transformed.replace_values(transformed.values[:, :1]), len(model.ar))
    mean = innovations[is_usable].mean(axis=0)
    whitened = Observations(model.whiten(innovations - mean), transformed.trace_offsets, is_usable)
    initial_model = Model(
        model.whiten(model.theta), model.delta, center=model.whiten(model.center - mean), start=model.start
    )
    solution = solve_tap(whitened, initial_model, standard=False)
    corrected_model = solution.build_model(model.replace_unchecked(center=mean))
    return ModelEstimate(corrected_model, solution.converged, estimate.evidence, solution.projection)
