"""Rank-normalized split R-hat and effective sample sizes (Vehtari et al. 2021), for many elements at once.

They equal those of ArviZ, which loops over the elements of a variable in Python.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ghmm_bayes.utils.jit import kernel, reduction_kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MIN_DRAWS_PER_CHAIN = 4
_TAIL_PROBABILITIES = (0.05, 0.95)
_BATCH_VALUE_COUNT = 2**18  # limits the size of temporary arrays


class ConvergenceStatistics(NamedTuple):
    """Each field has shape (element_count,), and is NaN where it is undefined."""

    r_hat: FloatArray
    ess_bulk: FloatArray
    ess_tail: FloatArray


def compute_convergence_statistics(draws: FloatArray) -> ConvergenceStatistics:
    """Return the statistics of the (chain_count, draw_count, element_count) `draws` of non-constant elements."""
    chain_count, draw_count, element_count = draws.shape
    statistics = np.full((3, element_count), np.nan)
    if draw_count >= _MIN_DRAWS_PER_CHAIN:
        split_size = 2 * chain_count * (draw_count // 2)
        ranks = np.arange(1, split_size + 0.5, 0.5)  # the mean rank of tied values is a multiple of 1/2
        normal_scores = ndtri((ranks - 3 / 8) / (split_size + 1 / 4))
        batch_size = 1 + _BATCH_VALUE_COUNT // split_size
        for start in range(0, element_count, batch_size):
            batch = slice(start, start + batch_size)
            batch_draws = np.ascontiguousarray(np.moveaxis(draws[:, :, batch], 2, 0), dtype=float)
            statistics[:, batch] = _compute_batch_statistics(batch_draws, normal_scores)
    if chain_count == 1:
        statistics[0] = np.nan
    return ConvergenceStatistics(*statistics)


def _compute_batch_statistics(draws: FloatArray, normal_scores: FloatArray) -> ConvergenceStatistics:
    """Return the statistics of (element_count, chain_count, draw_count) `draws`."""
    half_length = draws.shape[2] // 2
    split_draws = np.concatenate([draws[:, :, :half_length], draws[:, :, -half_length:]], axis=1)
    folded_draws = np.abs(split_draws - _compute_quantiles(split_draws, (0.5,))[0])
    scores = _normalize_ranks(split_draws, normal_scores)
    r_hat = np.fmax(_compute_r_hat(scores), _compute_r_hat(_normalize_ranks(folded_draws, normal_scores)))
    quantiles = _compute_quantiles(draws, _TAIL_PROBABILITIES)
    lower_ess, upper_ess = (_compute_ess((split_draws <= quantile).astype(float)) for quantile in quantiles)
    return ConvergenceStatistics(r_hat, _compute_ess(scores), np.minimum(lower_ess, upper_ess))


def _compute_quantiles(draws: FloatArray, probabilities: tuple[float, ...]) -> FloatArray:
    """Return the (len(probabilities), element_count, 1, 1) quantiles. A sort is faster than ``np.quantile``."""
    sorted_draws = np.sort(draws.reshape(len(draws), -1))
    fractions, indices = np.modf(np.multiply(probabilities, sorted_draws.shape[1] - 1))
    lower = sorted_draws[:, indices.astype(int)]
    upper = sorted_draws[:, indices.astype(int) + 1]
    return (lower * (1 - fractions) + upper * fractions).clip(lower, upper).T[:, :, None, None]


def _normalize_ranks(draws: FloatArray, normal_scores: FloatArray) -> FloatArray:
    """Replace each of the (element_count, chain_count, draw_count) `draws` by the normal score of its rank."""
    values = draws.reshape(len(draws), -1)
    return _assign_scores(values, np.argsort(values), normal_scores).reshape(draws.shape)


@kernel
def _assign_scores(values: FloatArray, order: IntArray, normal_scores: FloatArray) -> FloatArray:
    """Return ``normal_scores[2·(rank − 1)]`` for each row of `values`, which the same row of `order` sorts."""
    scores = np.empty(values.shape)
    element_count, size = values.shape
    for element in range(element_count):
        start = 0
        while start < size:
            end = start + 1  # of the run of tied values
            while end < size and values[element, order[element, end]] == values[element, order[element, start]]:
                end += 1
            for position in range(start, end):
                scores[element, order[element, position]] = normal_scores[start + end - 1]
            start = end
    return scores


def _compute_r_hat(draws: FloatArray) -> FloatArray:
    """Return √(1 − 1/N + B/W), for chains of N draws whose means have variance B and whose mean variance is W."""
    between_variance = draws.mean(axis=2).var(axis=1, ddof=1)
    within_variance = draws.var(axis=2, ddof=1).mean(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # every chain may be constant
        return np.sqrt(1 - 1 / draws.shape[2] + between_variance / within_variance)


def _compute_ess(draws: FloatArray) -> FloatArray:
    """Return the (element_count,) effective sample sizes of (element_count, chain_count, draw_count) `draws`."""
    size = draws[0].size
    chain_means = draws.mean(axis=2)
    times = _compute_autocorrelation_times(draws - chain_means[:, :, None], chain_means.var(axis=1, ddof=1))
    return size / times.clip(1 / np.log10(size))


@kernel
def _compute_autocorrelation_times(deviations: FloatArray, between_variances: FloatArray) -> FloatArray:
    """Return τ = −1 + 2·Σ ρₜ for each element, truncated by Geyer's initial monotone sequence of ρₜ + ρₜ₊₁.

    With the autocovariances γₜ of the `deviations` from the chain means, ρₜ = 1 − (γ₀·N/(N − 1) − γₜ)/(γ₀ + B). Only
    the lags before the truncation are computed, and a chain that mixes well has few of them.
    """
    element_count, _, draw_count = deviations.shape
    times = np.ones(element_count)
    for element in range(element_count):
        chains = deviations[element]
        variance = _compute_autocovariance(chains, 0)
        total_variance = variance + between_variances[element]
        if total_variance == 0:
            continue
        offset = 1 - variance * draw_count / (draw_count - 1) / total_variance
        even_correlation = 1.0
        pair_sum = even_correlation + offset + _compute_autocovariance(chains, 1) / total_variance
        min_pair_sum = pair_sum
        correlation_sum = 0.0
        lag = 2
        while lag < draw_count - 2 and pair_sum > 0:
            min_pair_sum = min(min_pair_sum, pair_sum)
            correlation_sum += min_pair_sum
            even_correlation = offset + _compute_autocovariance(chains, lag) / total_variance
            pair_sum = even_correlation + offset + _compute_autocovariance(chains, lag + 1) / total_variance
            lag += 2
        times[element] = 2 * correlation_sum - 1 + (even_correlation if pair_sum >= 0 else max(even_correlation, 0))
    return times


@reduction_kernel
def _compute_autocovariance(deviations: FloatArray, lag: int) -> float:
    total = 0.0
    for chain in range(len(deviations)):
        earlier = deviations[chain]
        later = earlier[lag:]
        for i in range(len(later)):
            total += earlier[i] * later[i]
    return total / deviations.size
