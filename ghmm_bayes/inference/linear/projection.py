"""Log-likelihood ratios if `Model.is_linear`: remove the autoregression, then project on the discriminant.

The kernels read the caller's array in any memory layout, in tiles that fit in the processor's cache.

A model is *linear* if its log-likelihood ratios are linear in X. A *trace* is one independent sequence of observations.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.jit import inline_kernel, kernel, reduction_kernel
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray, check_no_infinite

TILE_LENGTH = 1024  # observations that stay in cache while their channels are processed in turn


def compute_linear_log_ratios(innovations: NDArray[Any], model: Model) -> FloatArray:
    """Return the (n,) ratios λᵢ = 2θᵀcov⁻¹(innovationᵢ − center) of (n, d) `innovations`, with 0 where one is NaN.

    Raises ValueError if a value is infinite.
    """
    log_ratios = np.empty(len(innovations))
    non_finite_count = project_observations(innovations, model.center, model.weights, log_ratios)
    if non_finite_count:
        missing_indices = np.flatnonzero(~np.isfinite(log_ratios))
        check_no_infinite(innovations, missing_indices)
        log_ratios[missing_indices] = 0
    return log_ratios


def compute_innovations(observations: Observations, ar: FloatArray) -> NDArray[Any]:
    """Return the (n, d) innovations Xᵢ − Σⱼ ar[j]·Xᵢ₋₁₋ⱼ, for `ar` of shape (p,) or (p, d).

    An innovation is NaN if one of its terms is missing or precedes the start of the trace. If p is 0, the result is
    ``observations.values`` itself.
    """
    values = observations.values
    if not ar.size:
        return values
    observations.check_finite()  # an infinite value could otherwise become a NaN, and count as missing
    if ar.ndim == 1:
        return _apply_ar_filter(values, ar, observations.trace_offsets)
    channel_innovations = [
        _apply_ar_filter(values[:, [channel]], channel_ar.copy(), observations.trace_offsets)
        for channel, channel_ar in enumerate(ar.T)
    ]
    return np.hstack(channel_innovations)


def find_complete_lag_mask(observations: Observations, lag_count: int) -> BoolArray:
    """Return the (n,) mask of the observations that are not missing, nor are their `lag_count` predecessors.

    These are the terms of a likelihood that conditions on the lags.
    """
    innovations = compute_innovations(observations, np.zeros(lag_count))
    return ~np.isnan(innovations).any(axis=1)


def _apply_ar_filter(values: NDArray[Any], ar: FloatArray, trace_offsets: IntArray) -> FloatArray:
    innovations = np.empty(values.shape)
    flat_values = np.ascontiguousarray(values, dtype=float).ravel()
    _subtract_lags(flat_values, ar, trace_offsets, values.shape[1], innovations.ravel())
    return innovations


@kernel
def _subtract_lags(flat_values: FloatArray, ar: FloatArray, trace_offsets: IntArray, d: int, out: FloatArray) -> None:
    """Write the innovations to `out`. Both arrays are (n, d) arrays flattened in C order."""
    for trace in range(len(trace_offsets) - 1):
        end = trace_offsets[trace + 1] * d
        first_complete = min((trace_offsets[trace] + len(ar)) * d, end)
        out[trace_offsets[trace] * d : first_complete] = np.nan
        for start in range(first_complete, end, TILE_LENGTH):
            tile = out[start : min(start + TILE_LENGTH, end)]
            tile[:] = 0
            for lag in range(len(ar) + 1):
                weight = -ar[lag - 1] if lag else 1.0
                lagged_values = flat_values[start - lag * d :]
                for i in range(len(tile)):
                    tile[i] += weight * lagged_values[i]


@kernel
def project_observations(values: NDArray[Any], center: FloatArray, weights: FloatArray, out: FloatArray) -> int:
    """Write ``(values - center) @ weights`` to `out`, and return the number of results that are not finite.

    Unlike with BLAS, the rounding of a result does not depend on the other observations, so a stream agrees with a
    batch to the bit.

    Parameters
    ----------
    values : (n, d) array
    center, weights : (d,) arrays
    out : (n,) array
    """
    non_finite_count = 0
    if not is_observation_major(values, 3):
        for start in range(0, len(values), TILE_LENGTH):
            end = start + TILE_LENGTH
            non_finite_count += _project_by_channel(values[start:end], center, weights, out[start:end])
        return non_finite_count
    if is_observation_major(values):
        _project_by_observation(values, center, weights, out)
    else:
        _project_four_at_a_time(values, center, weights, out)
    for i in range(len(out)):
        non_finite_count += not np.isfinite(out[i])
    return non_finite_count


@inline_kernel
def is_observation_major(values: NDArray[Any], min_channel_count: int = 16) -> bool:
    """Return whether the inner loop over the (n, d) `values` should run over channels instead of over time.

    That holds if the channels are adjacent in memory, and numerous enough to fill vector registers.
    """
    return values.shape[1] >= min_channel_count and values.strides[0] > values.strides[1]


@kernel
def _project_four_at_a_time(values: NDArray[Any], center: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    # One observation from each quarter of the array: the four sums are independent, and four memory streams are faster
    # than one. Where the quarters overlap, a result is computed twice. Unsigned indices need no wraparound test.
    quarter = np.uint64((len(out) + 3) // 4)
    last_index = np.uint64(len(out) - 1)
    for index_0 in range(quarter):
        index_1 = min(index_0 + quarter, last_index)
        index_2 = min(index_0 + quarter + quarter, last_index)
        index_3 = last_index - index_0
        sum_0 = sum_1 = sum_2 = sum_3 = 0.0
        for j in range(len(weights)):
            offset = center[j]
            weight = weights[j]
            sum_0 += (values[index_0, j] - offset) * weight
            sum_1 += (values[index_1, j] - offset) * weight
            sum_2 += (values[index_2, j] - offset) * weight
            sum_3 += (values[index_3, j] - offset) * weight
        out[index_0] = sum_0
        out[index_1] = sum_1
        out[index_2] = sum_2
        out[index_3] = sum_3


@reduction_kernel
def _project_by_observation(values: NDArray[Any], center: FloatArray, weights: FloatArray, out: FloatArray) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(len(weights)):
            total += subtract_in_order(values[i, j], center[j]) * weights[j]
        out[i] = total


@inline_kernel
def _project_by_channel(tile: NDArray[Any], center: FloatArray, weights: FloatArray, out: FloatArray) -> int:
    for j in range(len(weights)):
        channel = get_contiguous_channel(tile, j)
        offset = center[j]
        weight = weights[j]
        non_finite_count = 0  # only the count after the last channel is returned
        for i in range(len(out)):
            out[i] = (out[i] if j else 0.0) + (channel[i] - offset) * weight
            non_finite_count += not np.isfinite(out[i])
    return non_finite_count


@inline_kernel
def subtract_in_order(value: float, offset: float) -> float:
    """Return value − offset. A `reduction_kernel` cannot reassociate it, so a large offset loses no precision."""
    return value - offset


@inline_kernel
def get_contiguous_channel(tile: NDArray[Any], channel: int) -> NDArray[Any]:
    """Return ``tile[:, channel]`` as a contiguous array, over which loops vectorize. It is copied only if strided."""
    return np.ascontiguousarray(tile[:, channel])
