"""The drift and hum that a fitted model removes, for plotting beside the recording."""

from itertools import pairwise

import numpy as np

from ghmm_bayes.estimation.projected_fit import ProjectedFit
from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import compute_time_scales
from ghmm_bayes.utils.validation import FloatArray, IntArray

_INITIAL_MEAN_LENGTH = 32  # each moving average starts at the mean of this many observations


def compute_baseline(projected_fit: ProjectedFit, model: Model, labels: IntArray) -> FloatArray | None:
    """Return the hum, plus the shift of the state means that `drift` predicts from the earlier residuals.

    Parameters
    ----------
    projected_fit : ProjectedFit
    model : Model
        The full model, which unlike ``projected_fit.model`` includes the hum.
    labels : (n,) array of −1 and +1

    Returns
    -------
    (n, d) array or None
        On the transformed scale. None if the model has neither drift nor hum.
    """
    if not model.noise_structure.has_hum and not model.noise_structure.has_drift:
        return None
    observations = projected_fit.observations
    baseline = model.hum.evaluate(observations.trace_offsets) if model.hum else np.zeros(observations.values.shape)
    residuals = observations.values - model.locations[(labels + 1) // 2]
    lag_coefficients, drift_coefficients = np.split(model.coefficients, [len(model.ar)], axis=1)
    # The lags amplify a slow shift of the conditional mean by 1/(1 − Σ ar).
    drift_weights = drift_coefficients.T / (1 - lag_coefficients.sum(axis=1))
    time_scales = compute_time_scales(len(drift_weights))

    for start, end in pairwise(observations.trace_offsets):
        inlier_indices = start + np.flatnonzero(projected_fit.filter_result.is_inlier[start:end])
        if not len(inlier_indices):
            continue
        # For each observation, the position among the inliers of the last one before it.
        previous_positions = (np.searchsorted(inlier_indices, np.arange(start, end)) - 1).clip(0)
        for weights, time_scale in zip(drift_weights, time_scales, strict=True):
            moving_average = _compute_moving_average(residuals[inlier_indices], time_scale)
            baseline[start:end] += weights * moving_average[previous_positions]
    return baseline


def _compute_moving_average(values: FloatArray, time_scale: float) -> FloatArray:
    """Return the exponentially weighted moving average of each column of `values`."""
    from scipy.signal import lfilter

    rate = 1 / time_scale
    initial_state = (1 - rate) * values[:_INITIAL_MEAN_LENGTH].mean(axis=0, keepdims=True)
    moving_average, _ = lfilter([rate], [1, rate - 1], values, axis=0, zi=initial_state)
    return moving_average
