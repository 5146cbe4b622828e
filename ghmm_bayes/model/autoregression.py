"""Autoregressive noise: the linear prediction of an observation from the earlier ones.

The regressors of a channel form its *lag vector*, of length K = p + k: the last p values (for `ar`), followed by k
exponentially weighted moving averages with time scales of 4, 16, 64, … observations (for `drift`). The averages
represent long-range dependence, such as a drifting baseline or 1/f noise, with few coefficients.

ηᵢ ∈ {−1, +1} is the hidden state, a *level* is the mean in one state, and d is the number of channels.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.utils.jit import no_alloc_inline_kernel
from ghmm_bayes.utils.validation import FloatArray

_STATIONARITY_MARGIN = 1e-12  # minimum distance of an eigenvalue from the unit circle
_MAX_DOUBLINGS = 30  # 2³⁰ observations, which is longer than any sequence


class Predictor(NamedTuple):
    """The coefficients of the conditional mean of an observation, in the form that numba kernels take.

    In each channel, with y the lag vector of (X − middle) and z the lag vector of η,

        E[Xᵢ | past, η] = middle + step·ηᵢ + value_coefficients·y − state_coefficients·z.
    """

    middle: FloatArray  # (d,) midpoint of the two state levels
    step: FloatArray  # (d,) coefficient of the current state
    value_coefficients: FloatArray  # (d, K)
    state_coefficients: FloatArray  # (d, K)
    half_gap: FloatArray  # (d,) half the difference of the two state levels
    lag_count: int  # p
    smoothing_rates: FloatArray  # (k,) weight of the newest value in each moving average
    stationary_covariance: FloatArray  # (d, K, K) of the noise's lag vector, for innovations of variance 1


def compute_time_scales(count: int) -> FloatArray:
    """Return the (count,) time scales 4, 16, 64, … of the moving averages, in observations."""
    return np.cumprod(np.full(count, 4.0))


def stack_coefficients(ar: FloatArray, drift: FloatArray, d: int) -> FloatArray:
    """Return the (d, p + k) coefficients of the lag vectors, from `ar`, (p,) or (p, d), and `drift`, (k,) or (k, d)."""
    return np.hstack([np.broadcast_to(block.T, (d, len(block))) for block in (ar, drift)])


def build_predictor(
    ar: FloatArray,
    drift: FloatArray,
    middle: FloatArray,
    half_gap: FloatArray,
    *,
    has_sharp_jumps: bool,
    has_known_initial_lags: bool,
) -> Predictor:
    """Build the `Predictor` of a model.

    Parameters
    ----------
    ar : (p,) or (p, d) array
    drift : (k,) or (k, d) array
    middle, half_gap : (d,) arrays
        The state levels are ``middle ± half_gap``.
    has_sharp_jumps : bool
        If True, a lagged value is centred on the level of its own state. If False (filtered jumps), it is centred on
        the level of the current state.
    has_known_initial_lags : bool
        If True, the noise before a sequence is taken to be 0, instead of a draw from its stationary distribution.
    """
    lag_count = len(ar)
    value_coefficients = np.ascontiguousarray(stack_coefficients(ar, drift, len(half_gap)))
    state_coefficients = value_coefficients * half_gap[:, None]
    step = np.array(half_gap)
    if not has_sharp_jumps:
        step -= state_coefficients[:, :lag_count].sum(axis=1)
        state_coefficients[:, :lag_count] = 0
    d, regressor_count = value_coefficients.shape
    stationary_covariance = np.zeros((d, regressor_count, regressor_count))
    if value_coefficients.any() and not has_known_initial_lags:
        stationary_covariance[:] = [
            _compute_stationary_covariance(channel_coefficients, lag_count)
            for channel_coefficients in _collapse_identical_channels(value_coefficients)
        ]
    return Predictor(
        middle=np.array(middle),
        step=step,
        value_coefficients=value_coefficients,
        state_coefficients=state_coefficients,
        half_gap=np.array(half_gap),
        lag_count=lag_count,
        smoothing_rates=1 / compute_time_scales(len(drift)),
        stationary_covariance=stationary_covariance,
    )


def is_stationary(coefficients: FloatArray, lag_count: int) -> bool:
    """Return whether the noise of every channel is stationary. The first `lag_count` of (d, K) columns are lags."""
    if np.abs(coefficients).sum(axis=1).max() < 1 - 1e-6:  # a sufficient condition that needs no eigenvalues
        return True
    for channel_coefficients in _collapse_identical_channels(coefficients):
        transition, _ = _build_state_space_form(channel_coefficients, lag_count)
        spectral_radius = np.abs(np.linalg.eigvals(transition)).max()
        if not spectral_radius < 1 - _STATIONARITY_MARGIN:
            return False
    return True


def stabilize_coefficients(coefficients: FloatArray, lag_count: int) -> FloatArray:
    """Shrink (d, K) coefficients until `is_stationary` holds.

    Each pass multiplies the coefficient of lag j by (1 − shrinkage)ʲ, which scales the roots of a pure autoregression.
    """
    average_count = coefficients.shape[1] - lag_count
    exponents = np.append(np.arange(1, lag_count + 1), np.ones(average_count))
    shrinkage = 1e-6
    while not is_stationary(coefficients, lag_count):
        coefficients = coefficients * (1 - shrinkage) ** exponents
        shrinkage = min(3 * shrinkage, 0.5)
    return coefficients


def _collapse_identical_channels(coefficients: FloatArray) -> FloatArray:
    """Return only the first channel's coefficients if all channels share them."""
    return coefficients[:1] if (coefficients == coefficients[0]).all() else coefficients


def _build_state_space_form(coefficients: FloatArray, lag_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the (K, K) matrix F and the (K,) vector g in yᵢ₊₁ = F·yᵢ + g·innovation, for one channel's lag vector."""
    regressor_count = len(coefficients)
    smoothing_rates = 1 / compute_time_scales(regressor_count - lag_count)
    input_weights = np.concatenate([np.eye(1, lag_count)[0], smoothing_rates])
    decay = np.zeros((regressor_count, regressor_count))
    decay[:lag_count, :lag_count] = np.eye(lag_count, k=-1)
    decay[lag_count:, lag_count:] = np.diag(1 - smoothing_rates)
    return decay + np.outer(input_weights, coefficients), input_weights


def _compute_stationary_covariance(coefficients: FloatArray, lag_count: int) -> FloatArray:
    """Solve the Lyapunov equation P = F·P·Fᵀ + g·gᵀ by the doubling algorithm.

    Unlike a linear solver, it keeps P positive definite near a unit root.
    """
    transition_power, input_weights = _build_state_space_form(coefficients, lag_count)
    covariance = np.outer(input_weights, input_weights)
    for _ in range(_MAX_DOUBLINGS):
        covariance = covariance + transition_power @ covariance @ transition_power.T
        transition_power = transition_power @ transition_power
        # Stop on convergence, or on the divergence that rounding causes at a repeated unit root.
        if not 1e-9 < np.abs(transition_power).max() < 1e9:
            break
    return covariance


@no_alloc_inline_kernel
def update_lag_vector(lag_vector: FloatArray, value: float, lag_count: int, smoothing_rates: FloatArray) -> None:
    """Advance the (K,) `lag_vector` in place by one observation with this `value`."""
    for k in range(len(smoothing_rates)):
        lag_vector[lag_count + k] += smoothing_rates[k] * (value - lag_vector[lag_count + k])
    for k in range(lag_count):  # shift the lags by one, and insert the value
        lag_vector[k], value = value, lag_vector[k]
