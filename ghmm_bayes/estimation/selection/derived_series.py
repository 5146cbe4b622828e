"""Single-channel series derived from the data, in which a white-noise fit can find states that it otherwise misses.

Ranks remove spikes, a running median removes drift, block means remove short-range correlation, and the sizes of the
increments show states that differ only in their noise scale. `multistart` initializes EM from the states of each.
"""

from collections.abc import Iterator

import numpy as np

from ghmm_bayes.estimation.block_spectrum import compute_spectra, iterate_block_means, select_significant_spectra
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.model.covariance import shrink_covariance
from ghmm_bayes.utils.validation import FloatArray

_MAX_DIRECTIONS = 3
_DIRECTION_BLOCK_LENGTH = 4
_MEDIAN_WINDOW_COUNTS = (12, 64)  # a running median has the width n divided by one of these
_MIN_MEDIAN_WIDTH = 16


def whiten_observed_values(data: TrainingData) -> FloatArray:
    """Return the (n, d) non-missing observations, transformed to mean 0 and about unit covariance.

    The top eigenvector of their block means is then the direction in which the data vary most slowly.
    """
    cov = shrink_covariance(data.scatter / data.n + np.diag(data.min_variances), data.n)
    return np.dot(data.observed_values - data.mean, np.linalg.inv(np.linalg.cholesky(cov)).T)


def iterate_rank_series(data: TrainingData) -> Iterator[TrainingData]:
    """For each of the slowest directions, yield the ranks of the projection, then its ranks after detrending."""
    for projection in _iterate_slow_projections(data):
        yield TrainingData.from_channel(_compute_ranks(projection), data.trace_offsets)
        for window_count in _MEDIAN_WINDOW_COUNTS:
            width = data.n // window_count
            if width >= _MIN_MEDIAN_WIDTH:
                detrended = projection - _compute_running_median(projection, width)
                yield TrainingData.from_channel(_compute_ranks(detrended), data.trace_offsets)


def build_block_series(data: TrainingData, k: int) -> TrainingData:
    """Return the mean rank of each block of `k` observations along the slowest direction, as a single trace."""
    ranks = _compute_ranks(next(_iterate_slow_projections(data)))
    block_starts = np.arange(0, len(ranks), k)
    observed_counts = np.add.reduceat(data.observations.observed, block_starts, dtype=float)
    with np.errstate(invalid="ignore"):  # a block without observations becomes NaN
        block_means = np.add.reduceat(np.nan_to_num(ranks), block_starts) / observed_counts
    return TrainingData.from_channel(block_means, np.array([0, len(block_means)]))


def build_volatility_series(data: TrainingData) -> TrainingData | None:
    """Return the ranks of the sizes of the increments, or None if those show no significant serial dependence.

    Only every second increment is used, because adjacent ones share an observation. The others are missing.
    """
    increments = np.diff(whiten_observed_values(data), axis=0)[::2]
    root_norms = (increments**2).sum(axis=1) ** 0.25
    if not root_norms.std():
        return None
    z_scores = (root_norms - root_norms.mean()) / root_norms.std()
    if not select_significant_spectra(compute_spectra(z_scores[:, None])):
        return None
    volatility = np.full(len(data.observations), np.nan)
    volatility[np.flatnonzero(data.observations.observed)[1::2]] = root_norms
    return TrainingData.from_channel(_compute_ranks(volatility), data.trace_offsets)


def _iterate_slow_projections(data: TrainingData) -> Iterator[FloatArray]:
    """Yield the projections on the directions of slowest variation, with NaN for the missing observations."""
    whitened = whiten_observed_values(data)
    block_means = next(means for k, means in iterate_block_means(whitened) if k == _DIRECTION_BLOCK_LENGTH)
    _, eigenvectors = np.linalg.eigh(block_means.T @ block_means)
    for direction in eigenvectors.T[::-1][:_MAX_DIRECTIONS]:
        projection = np.full(len(data.observations), np.nan)
        projection[data.observations.observed] = whitened @ direction if data.d > 1 else data.observed_values[:, 0]
        yield projection


def _compute_ranks(values: FloatArray) -> FloatArray:
    """Return the midranks of `values`. NaN stays NaN."""
    observed = ~np.isnan(values)
    _, unique_indices, counts = np.unique(values[observed], return_inverse=True, return_counts=True)
    ranks = np.full(len(values), np.nan)
    ranks[observed] = (np.cumsum(counts) - counts / 2)[unique_indices]
    return ranks


def _compute_running_median(values: FloatArray, width: int) -> FloatArray:
    """Approximate a running median, by interpolating between the medians of windows that overlap by half."""
    observed_indices = np.flatnonzero(~np.isnan(values))
    stride = width // 2
    windows = np.lib.stride_tricks.sliding_window_view(values[observed_indices], width)[::stride]
    window_centers = observed_indices[stride + np.arange(len(windows)) * stride]
    return np.interp(np.arange(len(values)), window_centers, np.median(windows, axis=1))
