"""Deciding whether a model gets an outlier component."""

import math

import numpy as np
from scipy.special import chdtri, fdtri

from ghmm_bayes.estimation.em.candidate import Candidate, count_outlier_parameters
from ghmm_bayes.estimation.em.steps import EStepResult, estimate_outliers, run_general_e_step
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.model import Model
from ghmm_bayes.model.nuisance import Outliers
from ghmm_bayes.utils.validation import BoolArray, FloatArray

_FALSE_OUTLIER_PROBABILITY = 0.05  # that a recording without outliers exceeds the threshold somewhere
_RETENTION_THRESHOLD_FACTOR = 0.7  # an existing component is judged at this fraction of the threshold
_MIN_CONSECUTIVE_OUTLIERS = 20


def compute_outlier_threshold(model: Model, n: int) -> float:
    """Return the squared Mahalanobis distance that the largest of `n` residuals exceeds with a probability of 5%."""
    tail_probability = _FALSE_OUTLIER_PROBABILITY / n
    if model.noise_structure.has_tails:  # the squared distance over d has an F distribution
        return model.d * fdtri(model.d, model.tails, 1 - tail_probability)
    return chdtri(model.d, tail_probability)


def estimate_outliers_from_mask(data: TrainingData, is_outlier: BoolArray, proba: FloatArray) -> Outliers:
    """Fit an outlier component to the marked observations. The mask and P(ηᵢ = +1) include the missing ones."""
    state_proba = np.column_stack([1 - proba, proba])
    return estimate_outliers(data, np.where(is_outlier[:, None], state_proba, 0.0), proba)


def select_outliers(data: TrainingData, model: Model, e_step: EStepResult, spec: NoiseSpec) -> Outliers | None:
    """Return the outlier component of `model`, or a new one, if BIC favours it or `spec` requires it."""
    if spec.has_outliers is False or model.noise_structure.is_discrete:
        return None
    threshold = compute_outlier_threshold(model, data.n)
    if model.outliers is not None:
        outliers = model.outliers
        log_likelihood_gain = _compute_existing_gain(e_step, _RETENTION_THRESHOLD_FACTOR * threshold)
    else:
        squared_distances = np.einsum("iab,iab->i", e_step.responsibilities, e_step.squared_distances)
        if spec.has_outliers:  # then at least the farthest observation is one
            threshold = min(threshold, squared_distances.max())
        is_outlier = squared_distances >= threshold
        if not is_outlier.any():
            return None
        outliers = estimate_outliers_from_mask(data, is_outlier, e_step.states.proba)
        log_likelihood_gain = _compute_new_gain(data, e_step, outliers, is_outlier.sum() / (data.n + 1))
    if spec.has_outliers or log_likelihood_gain > count_outlier_parameters(model.d) * data.bic_penalty:
        return outliers
    return None


def _compute_existing_gain(e_step: EStepResult, threshold: float) -> float:
    """Return the approximate log-likelihood that the model would lose without its outlier component.

    Only observations beyond `threshold` count in its favour. Otherwise it would be kept to correct the shape of the
    noise distribution.
    """
    min_squared_distances = np.minimum(e_step.squared_distances[:, 0, 0], e_step.squared_distances[:, 1, 1])
    outlier_proba = e_step.outlier_responsibilities[min_squared_distances > threshold].sum(axis=1)
    return -np.log1p(-outlier_proba.clip(max=1 - 1e-16)).sum() - e_step.outlier_responsibilities.sum()


def _compute_new_gain(data: TrainingData, e_step: EStepResult, outliers: Outliers, outlier_fraction: float) -> float:
    """Return the log-likelihood that is gained by mixing `outliers` into each one-step predictive density."""
    inlier_log_densities = e_step.log_densities[data.observations.observed]
    log_density_ratios = outliers.compute_log_densities(data.observed_values) - inlier_log_densities
    return np.logaddexp(math.log1p(-outlier_fraction), math.log(outlier_fraction) + log_density_ratios).sum()


def are_outliers_a_state(candidate: Candidate) -> bool:
    """Return whether the outliers of `candidate` come in runs near the state means, and so really belong to a state."""
    model = candidate.model
    outlier_proba = run_general_e_step(candidate.data, model).outlier_responsibilities.sum(axis=1)
    outlier_indices = np.flatnonzero(outlier_proba > 0.5)
    offsets = np.abs(candidate.data.observations.values[outlier_indices] - model.middle)
    is_near_levels = (offsets < 2 * np.abs(model.predictor.half_gap)).all(axis=1)
    consecutive_count = (np.diff(outlier_indices[is_near_levels]) == 1).sum()
    return bool(consecutive_count > max(len(outlier_indices) / 4, _MIN_CONSECUTIVE_OUTLIERS))
