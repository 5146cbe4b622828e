"""Screening of X before a general fit: too little data, redundant columns, gross outliers and a transposed array."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ghmm_bayes.estimation.em.training_data import thin_observations
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.inference.linear.projection import find_complete_lag_mask
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import BoolArray, FloatArray

TRANSPOSED_MESSAGE = (
    "X appears to have one trace per row, but each row is read as one observation, with a column for each channel. "
    "For traces, call fit(X.ravel(), lengths=[X.shape[1]] * len(X)). If the columns are channels, pass "
    "noise='gaussian'."
)

_MIN_OBSERVATIONS = 10  # plus two for each lag
_MIN_RANGE = 1e-130  # of a channel; the squares of smaller values underflow in the fit
_GROSS_OUTLIER_SDS = 10

_MIN_OBSERVATIONS_FOR_TIME_INDEX = 20  # a shorter column may be monotonic by chance
_MIN_RESIDUAL_VARIANCE = 1e-12  # fraction of a column's variance that the earlier columns leave unexplained
_MAX_COLUMNS_FOR_ELIMINATION = 512

_MIN_TRANSPOSED_COLUMNS = 16
_MIN_TRANSPOSED_CORRELATION = 0.02
_MEDIAN_SAMPLE_SIZE = 10**5  # in cells


def count_usable_observations(observations: Observations, spec: NoiseSpec) -> int:
    """Return the number of observations that contribute a term to the likelihood under `spec`."""
    if spec.jumps == "conditional":
        return int(find_complete_lag_mask(observations, spec.ar_order or 0).sum())
    return int(observations.observed.sum())


def check_noise_is_estimable(observed_values: FloatArray, usable_count: int, ar_order: int | None) -> None:
    """Raise ValueError if there are too few observations, or if a channel does not vary.

    Parameters
    ----------
    observed_values : (n, d) array
        The non-missing observations.
    usable_count : int
        The result of `count_usable_observations`.
    ar_order : int or None
        The fixed number of lags, if any.
    """
    required_count = _MIN_OBSERVATIONS + 2 * (ar_order or 0)
    if usable_count < required_count:
        lag_clause = f" that each follow ar_order={ar_order} non-missing ones" if ar_order else ""
        raise ValueError(
            f"a fit requires at least {required_count} non-missing observations{lag_clause}; got {usable_count}"
        )
    ranges = np.ptp(observed_values, axis=0)
    if not ranges.all():
        raise ValueError(f"column {ranges.argmin() + 1} of the signal is constant, so its noise cannot be estimated")
    if ranges.min() < _MIN_RANGE:
        raise ValueError(
            f"column {ranges.argmin() + 1} of the signal has the range {ranges.min():.3g}, which is too small to "
            "square; multiply it by a constant"
        )


def find_gross_outliers(values: FloatArray) -> BoolArray:
    """Return the (n,) mask of the non-missing (n, d) `values` that lie 10 robust sds from the median of a channel."""
    lower, median, upper = np.quantile(thin_observations(values), [0.16, 0.5, 0.84], axis=0)  # median ± 1 sd
    max_deviation = np.where(upper > lower, _GROSS_OUTLIER_SDS / 2 * (upper - lower), np.inf)
    return (np.abs(values - median) > max_deviation).any(axis=1)


def find_signal_columns(values: FloatArray) -> list[int]:
    """Return the indices of the columns of the non-missing (n, d) `values` that carry a signal of their own.

    A strictly monotonic column is taken to be a time index, unless all are monotonic. A column that is an affine
    function of earlier ones is redundant.
    """
    n, d = values.shape
    if d == 1:
        return [0]
    step_signs = np.sign(np.diff(values, axis=0))
    non_monotonic_columns = np.flatnonzero(np.abs(step_signs.sum(axis=0)) < len(step_signs))
    if n < _MIN_OBSERVATIONS_FOR_TIME_INDEX or len(non_monotonic_columns) in (0, d):
        return _find_independent_columns(values)
    independent_indices = _find_independent_columns(values[:, non_monotonic_columns])
    return non_monotonic_columns[independent_indices].tolist()


def _find_independent_columns(values: FloatArray) -> list[int]:
    """Return the columns that are not affine functions of earlier ones.

    With few observations or very many columns, it detects only those that are a function of a single other column.
    """
    n, d = values.shape
    if d == 1:
        return [0]
    normalized = _normalize_columns(values)
    if n <= 2 * d or d > _MAX_COLUMNS_FOR_ELIMINATION:
        # Normalized copies are equal up to their sign, and so are their random projections.
        projections = np.random.default_rng(0).standard_normal((3, n)) @ normalized
        _, first_occurrences = np.unique(np.abs(projections).round(9), axis=1, return_index=True)
        return sorted(first_occurrences.tolist())

    # Cholesky elimination, which skips a column that has no variance left.
    residual_gram = normalized.T @ normalized
    independent_columns = []
    for column in range(d):
        pivot = residual_gram[column, column]
        if pivot > _MIN_RESIDUAL_VARIANCE:
            independent_columns.append(column)
            residual_gram = residual_gram - np.outer(residual_gram[column], residual_gram[column]) / pivot
    return independent_columns


def _normalize_columns(values: FloatArray) -> FloatArray:
    """Return centred columns of unit norm, in which large observations are downweighted.

    Without the weights, one spike that is common to all channels would make them look like copies.
    """
    normalized = values - np.median(thin_observations(values), axis=0)
    scales = np.quantile(np.abs(thin_observations(normalized)), 0.9, axis=0)
    normalized /= np.where(scales > 0, scales, np.abs(normalized).max(axis=0))
    weights = 1 / (1 + np.abs(normalized).max(axis=1))
    normalized -= np.average(normalized, axis=0, weights=weights**2)
    normalized *= weights[:, None]
    normalized /= np.sqrt(np.einsum("ij,ij->j", normalized, normalized))
    return normalized


def is_probably_transposed(values: NDArray[Any]) -> bool:
    """Return whether time appears to run along axis 1 of the (n, d) `values`, which may contain NaN.

    That is so if adjacent columns are clearly more correlated than distant columns, and than adjacent rows.
    """
    n, d = values.shape
    if d < _MIN_TRANSPOSED_COLUMNS:
        return False
    median = np.nanmedian(values[: 1 + _MEDIAN_SAMPLE_SIZE // d])
    signs = np.nan_to_num(np.sign(values - median))
    if n >= 10:
        signs -= signs.mean(axis=0)
    variance = (signs**2).mean() or 1.0

    def compute_correlation(first: FloatArray, second: FloatArray) -> float:
        return float((first * second).mean() / variance) if first.size else 0.0

    adjacent_column_correlation = compute_correlation(signs[:, 1:], signs[:, :-1])
    distant_column_correlation = compute_correlation(signs[:, d // 2 :], signs[:, : d - d // 2])
    adjacent_row_correlation = compute_correlation(signs[1:], signs[:-1])
    excess_correlation = adjacent_column_correlation - max(distant_column_correlation, 3 * adjacent_row_correlation)
    five_standard_errors = 5 / math.sqrt(signs.size)
    return excess_correlation > max(five_standard_errors, _MIN_TRANSPOSED_CORRELATION)
