"""The lag vectors of Kim's filter: their expectations given each value of the latest state.

`model.autoregression` defines the lag vector, of length K. Values that were not observed, before the start of a trace
or in a gap, are imputed by a Kalman filter, whose error covariance inflates the noise of the next observations.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.model.autoregression import Predictor, update_lag_vector
from ghmm_bayes.utils.jit import no_alloc_inline_kernel, no_alloc_kernel
from ghmm_bayes.utils.validation import FloatArray

_NEGLIGIBLE_VARIANCE = 1e-10  # relative to the innovation variance


class LagState(NamedTuple):
    """The state of the Kalman filter, updated in place. An axis of length 2 runs over the latest state, −1 and +1."""

    value_lags: FloatArray  # (2, d, K) expected lag vectors of X − middle
    state_lags: FloatArray  # (2, K) expected lag vectors of η
    error_covariance: FloatArray  # (d, K, K) of `value_lags`, relative to the innovation variance
    cross_covariance: FloatArray  # (d, K) of that error with the next observation
    error_norm: FloatArray  # (1,) a norm of `error_covariance`; the Kalman steps are skipped while it is 0
    mean_buffer: FloatArray  # (d,) work space for kernels that cannot allocate


def create_lag_state(predictor: Predictor) -> LagState:
    """Allocate a `LagState` for `predictor`. `reset_lag_state` initializes it."""
    d, regressor_count = predictor.value_coefficients.shape
    return LagState(
        value_lags=np.zeros((2, d, regressor_count)),
        state_lags=np.zeros((2, regressor_count)),
        error_covariance=np.zeros((d, regressor_count, regressor_count)),
        cross_covariance=np.zeros((d, regressor_count)),
        error_norm=np.zeros(1),
        mean_buffer=np.zeros(d),
    )


@no_alloc_kernel
def reset_lag_state(lag_state: LagState, predictor: Predictor) -> None:
    """Initialize `lag_state` for a new trace, as if the state had been constant and the noise stationary before it."""
    for state in range(2):
        state_sign = 2 * state - 1
        lag_state.state_lags[state].fill(state_sign)
        for j in range(len(predictor.step)):
            lag_state.value_lags[state, j].fill(state_sign * predictor.half_gap[j])
    lag_state.error_norm[0] = 0
    for index in range(lag_state.error_covariance.size):
        lag_state.error_covariance.flat[index] = predictor.stationary_covariance.flat[index]
        lag_state.error_norm[0] += abs(lag_state.error_covariance.flat[index])


@no_alloc_inline_kernel
def predict_from_lags(
    lag_state: LagState, predictor: Predictor, lag_contributions: FloatArray, noise_scales: FloatArray
) -> None:
    """Run the prediction step for the next observation.

    Parameters
    ----------
    lag_state : LagState
    predictor : Predictor
    lag_contributions : (2, d) array
        Receives the autoregressive part of the conditional mean, for each previous state.
    noise_scales : (d,) array
        Receives the factor by which the error in the lags inflates the noise scale.
    """
    value_lags = lag_state.value_lags
    state_lags = lag_state.state_lags
    value_coefficients = predictor.value_coefficients
    state_coefficients = predictor.state_coefficients
    for j in range(len(noise_scales)):
        if_negative = if_positive = 0.0
        for k in range(state_lags.shape[1]):
            if_negative += value_coefficients[j, k] * value_lags[0, j, k] - state_coefficients[j, k] * state_lags[0, k]
            if_positive += value_coefficients[j, k] * value_lags[1, j, k] - state_coefficients[j, k] * state_lags[1, k]
        lag_contributions[0, j] = if_negative
        lag_contributions[1, j] = if_positive
        noise_scales[j] = 1.0
    if lag_state.error_norm[0]:
        _predict_variance(lag_state.error_covariance, value_coefficients, lag_state.cross_covariance, noise_scales)


@no_alloc_kernel
def _predict_variance(
    error_covariance: FloatArray, coefficients: FloatArray, cross_covariance: FloatArray, noise_scales: FloatArray
) -> None:
    """Write cross_covariance = P·β and noise_scale = √(1 + βᵀ·P·β), for each channel's covariance P and weights β."""
    regressor_count = cross_covariance.shape[1]
    for j in range(len(noise_scales)):
        variance = 1.0
        for k in range(regressor_count):
            covariance = 0.0
            for m in range(regressor_count):
                covariance += error_covariance[j, k, m] * coefficients[j, m]
            cross_covariance[j, k] = covariance
            variance += covariance * coefficients[j, k]
        noise_scales[j] = np.sqrt(max(variance, 1.0))


@no_alloc_inline_kernel
def update_lag_state(
    lag_state: LagState,
    predictor: Predictor,
    observation: FloatArray,
    is_inlier: bool,
    backward_proba: FloatArray,
    lag_contributions: FloatArray,
    noise_scales: FloatArray,
) -> None:
    """Run the update step, and shift the lag vectors by one observation.

    Parameters
    ----------
    lag_state : LagState
    predictor : Predictor
    observation : (d,) array
    is_inlier : bool
        If False, the conditional mean replaces `observation`.
    backward_proba : (2,) array
        P(previous state = +1 | current state), which weights the two lag vectors (Kim's collapsing step).
    lag_contributions, noise_scales : (2, d) and (d,) arrays
        As `predict_from_lags` wrote them for this observation.
    """
    value_lags = lag_state.value_lags
    state_lags = lag_state.state_lags
    cross_covariance = lag_state.cross_covariance
    lag_count = predictor.lag_count
    smoothing_rates = predictor.smoothing_rates
    _collapse_lag_vectors(state_lags[0], state_lags[1], backward_proba)
    for j in range(len(observation)):
        _collapse_lag_vectors(value_lags[0, j], value_lags[1, j], backward_proba)
        value = observation[j] - predictor.middle[j]
        for state in range(2):
            mean = (
                (2 * state - 1) * predictor.step[j]
                + lag_contributions[0, j]
                + backward_proba[state] * (lag_contributions[1, j] - lag_contributions[0, j])
            )
            if is_inlier and lag_state.error_norm[0]:
                scaled_residual = (value - mean) / noise_scales[j] ** 2
                for k in range(state_lags.shape[1]):
                    value_lags[state, j, k] += cross_covariance[j, k] * scaled_residual
            update_lag_vector(value_lags[state, j], value if is_inlier else mean, lag_count, smoothing_rates)
    update_lag_vector(state_lags[0], -1.0, lag_count, smoothing_rates)
    update_lag_vector(state_lags[1], 1.0, lag_count, smoothing_rates)
    if lag_state.error_norm[0] or not is_inlier:
        lag_state.error_norm[0] = _update_covariance(
            lag_state.error_covariance, cross_covariance, noise_scales, is_inlier, lag_count, smoothing_rates
        )


@no_alloc_inline_kernel
def _collapse_lag_vectors(if_negative: FloatArray, if_positive: FloatArray, backward_proba: FloatArray) -> None:
    """Convert two lag vectors in place from expectations given the previous state to ones given the current state."""
    for k in range(len(if_negative)):
        base = if_negative[k]
        difference = if_positive[k] - if_negative[k]
        if_negative[k] = base + backward_proba[0] * difference
        if_positive[k] = base + backward_proba[1] * difference


@no_alloc_kernel
def _update_covariance(
    error_covariance: FloatArray,
    cross_covariance: FloatArray,
    noise_scales: FloatArray,
    is_inlier: bool,
    lag_count: int,
    smoothing_rates: FloatArray,
) -> float:
    """Update each channel's covariance P, and return the sum of the diagonals, or 0 once that is negligible.

    An inlier reduces P by c·cᵀ/noise_scale², where c is the cross-covariance. Both axes of P are then shifted like a
    lag vector.
    """
    regressor_count = cross_covariance.shape[1]
    diagonal_sum = 0.0
    for j in range(len(noise_scales)):
        variance = noise_scales[j] ** 2
        for k in range(regressor_count):
            if is_inlier:
                kalman_gain = cross_covariance[j, k] / variance
                for m in range(regressor_count):
                    error_covariance[j, k, m] -= kalman_gain * cross_covariance[j, m]
            new_entry = 0.0 if is_inlier else cross_covariance[j, k]
            update_lag_vector(error_covariance[j, k], new_entry, lag_count, smoothing_rates)
        update_lag_vector(cross_covariance[j], variance, lag_count, smoothing_rates)
        for k in range(regressor_count):
            new_entry = 0.0 if is_inlier else cross_covariance[j, k]
            update_lag_vector(error_covariance[j, :, k], new_entry, lag_count, smoothing_rates)
            diagonal_sum += abs(error_covariance[j, k, k])
    if diagonal_sum < _NEGLIGIBLE_VARIANCE:
        error_covariance.fill(0)
        cross_covariance.fill(0)
        return 0.0
    return diagonal_sum
