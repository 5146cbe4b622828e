"""The E-step of a linear model. By Fisher's identity, its statistics also give the gradient of the log-likelihood.

A *linear model* is one for which `Model.is_linear` is true.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from ghmm_bayes.inference.linear.forward_backward import OUTPUT_STATES_AND_COUNTS, run_forward_backward
from ghmm_bayes.inference.linear.projection import (
    TILE_LENGTH,
    get_contiguous_channel,
    is_observation_major,
    project_observations,
    subtract_in_order,
)
from ghmm_bayes.model import Chain
from ghmm_bayes.utils.jit import inline_kernel, kernel, reduction_kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray


class SufficientStatistics(NamedTuple):
    """The result of `run_e_step`. With mᵢ = E[ηᵢ | X] and rᵢ = Xᵢ − origin, sums run over non-missing observations."""

    log_evidence: float  # log E[exp(Σ ηᵢλᵢ/2)] under the chain
    transition_counts: FloatArray  # (3, 2), as `run_forward_backward` defines them
    observed_count: int
    value_sum: FloatArray  # (d,) Σ rᵢ
    state_weighted_sum: FloatArray  # (d,) Σ mᵢrᵢ
    square_sum: FloatArray  # (d,) Σ rᵢ²
    state_sum: float  # Σ mᵢ


@register_jitable(inline="always")  # callable from Python and from kernels, with no compilation of its own
def run_e_step(
    values: NDArray[Any],
    trace_offsets: IntArray,
    center: FloatArray,
    weights: FloatArray,
    chain: Chain,
    origin: FloatArray,
) -> SufficientStatistics:
    """Project the observations, smooth the states, and accumulate the sufficient statistics.

    Parameters
    ----------
    values : (n, d) array
        An observation with a NaN is missing.
    trace_offsets : (trace_count + 1,) array of int
    center, weights : (d,) arrays
        The log-likelihood ratios are λᵢ = (Xᵢ − center)·weights.
    chain : (up, down, start)
    origin : (d,) array
        Subtracted from the observations in the sums.
    """
    buffer = np.empty(len(values))  # log-likelihood ratios, then expected states
    missing_count = project_observations(values, center, weights, buffer)
    log_evidence, transition_counts = compute_expected_states(buffer, trace_offsets, chain)
    value_sum, state_weighted_sum, square_sum, state_sum = accumulate_sums(values, origin, buffer)
    observed_count = len(values) - missing_count
    return SufficientStatistics(
        log_evidence, transition_counts, observed_count, value_sum, state_weighted_sum, square_sum, state_sum
    )


@reduction_kernel
def compute_expected_states(log_ratios: FloatArray, trace_offsets: IntArray, chain: Chain) -> tuple[float, FloatArray]:
    """Overwrite the (n,) log-likelihood ratios λᵢ with E[ηᵢ | X]. NaN marks a missing observation, before and after.

    Returns
    -------
    log_evidence : float
        log E[exp(Σ ηᵢλᵢ/2)] under the chain.
    transition_counts : (3, 2) array
        As `run_forward_backward` defines them.
    """
    absolute_sum = 0.0
    missing_count = 0
    for i in range(len(log_ratios)):
        absolute_sum += 0.0 if np.isnan(log_ratios[i]) else abs(log_ratios[i])
        missing_count += np.isnan(log_ratios[i])
    missing_indices = np.empty(missing_count, np.int64)
    index = 0
    for k in range(missing_count):
        while not np.isnan(log_ratios[index]):
            index += 1
        missing_indices[k] = index
        log_ratios[index] = 0
    scaled_log_likelihood, counts = run_forward_backward(log_ratios, trace_offsets, chain, OUTPUT_STATES_AND_COUNTS)
    log_ratios[missing_indices] = np.nan
    return scaled_log_likelihood + absolute_sum / 2, counts


@reduction_kernel
def accumulate_sums(
    values: NDArray[Any], origin: FloatArray, expected_states: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, float]:
    """Return `value_sum`, `state_weighted_sum`, `square_sum` and `state_sum` of `SufficientStatistics`.

    Parameters
    ----------
    values : (n, d) array
    origin : (d,) array
    expected_states : (n,) array
        The weights mᵢ. An observation whose weight is NaN is skipped.
    """
    d = len(origin)
    value_sum = np.zeros(d)
    state_weighted_sum = np.zeros(d)
    square_sum = np.zeros(d)
    state_sum = 0.0
    for start in range(0, len(values), TILE_LENGTH):
        tile = values[start : start + TILE_LENGTH]
        tile_states = expected_states[start : start + TILE_LENGTH]
        if is_observation_major(values):
            for i in range(len(tile_states)):
                state = tile_states[i]
                if not np.isnan(state):
                    state_sum += state
                    for j in range(d):
                        value = subtract_in_order(tile[i, j], origin[j])
                        value_sum[j] += value
                        state_weighted_sum[j] += state * value
                        square_sum[j] += value * value
            continue
        for j in range(d):
            tile_value_sum = tile_weighted_sum = tile_square_sum = tile_state_sum = 0.0
            channel = get_contiguous_channel(tile, j)
            offset = origin[j]
            for i in range(len(tile_states)):
                state = tile_states[i]
                value = subtract_in_order(channel[i], offset)
                state, value = (0.0, 0.0) if np.isnan(state) else (state, value)  # a select, which vectorizes
                tile_value_sum += value
                tile_weighted_sum += state * value
                tile_square_sum += value * value
                tile_state_sum += state
            value_sum[j] += tile_value_sum
            state_weighted_sum[j] += tile_weighted_sum
            square_sum[j] += tile_square_sum
        state_sum += tile_state_sum  # the same for every channel
    return value_sum, state_weighted_sum, square_sum, state_sum


@kernel
def compute_chain_gradient(transition_counts: FloatArray, chain: Chain) -> tuple[float, float, float]:
    """Return the partial derivatives of the log-likelihood in up, down and start, from (3, 2) `transition_counts`."""
    up, down, start = chain
    return (
        compute_binomial_score(transition_counts[0, 0], transition_counts[0, 1], up),
        compute_binomial_score(transition_counts[1, 0], transition_counts[1, 1], down),
        compute_binomial_score(transition_counts[2, 0], transition_counts[2, 1], start),
    )


@inline_kernel
def compute_binomial_score(successes: float, failures: float, proba: float) -> float:
    """Return the derivative in `proba` of successes·log(proba) + failures·log(1 − proba).

    At `proba` 0 or 1, the term of the impossible outcome is dropped.
    """
    success_term = successes / proba if proba > 0 else 0.0
    failure_term = failures / (1 - proba) if proba < 1 else 0.0
    return success_term - failure_term
