"""Monte Carlo estimators of a mean, a paired difference and a paired ratio, with 95% confidence intervals.

Every sample is a (replicate_count,) array with one value for each replicate. Paired samples have the same length.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, stdtrit

from ghmm_bayes.utils.validation import FloatArray

# A paired estimate has a standard error only if this many pairs differ. comparisons/accuracy/coverage.py measures the
# coverage that this achieves.
MIN_DIFFERING_REPLICATES = 8

_UPPER_QUANTILE = 0.975  # of a two-sided 95% interval
# The same labels can score differently in the last digits, depending on whether they were scored in a batch.
_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-15
_MIN_SKEWNESS_COEFFICIENT = 1e-9  # replaces 0, by which Hall's transformation would divide


class Estimate(NamedTuple):
    """A point estimate with its standard error and 95% limits. Each is NaN if the sample does not support it."""

    value: float = math.nan
    se: float = math.nan
    low: float = math.nan
    high: float = math.nan


def estimate_mean(sample: FloatArray) -> Estimate:
    """Estimate the mean of `sample`, ignoring NaN, with Student's t interval. A constant sample has no interval."""
    sample = sample[~np.isnan(sample)]
    if len(sample) == 0:
        return Estimate()
    if sample.min() == sample.max():
        return Estimate(sample[0])
    return _build_t_interval(sample.mean(), sample.std(ddof=1) / math.sqrt(len(sample)), len(sample))


def compute_differences(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return ``first - second``, with the differences that are within rounding error set to exactly 0."""
    is_equal = np.abs(first - second) <= _RELATIVE_TOLERANCE * np.abs(second) + _ABSOLUTE_TOLERANCE
    return np.where(is_equal, 0, first - second)


def estimate_paired_difference(first: FloatArray, second: FloatArray) -> Estimate:
    """Estimate the mean of ``first - second``, ignoring NaN. It has an interval only if enough pairs differ."""
    differences = compute_differences(first, second)
    mean = estimate_mean(differences)
    differing_count = np.count_nonzero(differences[~np.isnan(differences)])
    return mean if differing_count >= MIN_DIFFERING_REPLICATES else Estimate(mean.value)


def compute_ratio(numerators: FloatArray, denominators: FloatArray) -> float:
    """Return Σ numerators / Σ denominators, clipped at 0. It is exactly 1 if the samples differ only by rounding.

    The samples must be free of NaN, and the sum of `denominators` must be positive.
    """
    return max(1 + compute_differences(numerators, denominators).sum() / denominators.sum(), 0)


def estimate_paired_ratio(numerators: FloatArray, denominators: FloatArray) -> Estimate:
    """Estimate the ratio of two means, with a skewness-corrected interval. The arguments are as in `compute_ratio`.

    For R pairs (a, b) and the ratio r, the delta method gives the standard error sd(a − r·b) / (mean(b)·√R).

    Rare large differences skew the studentized ratio T. By Hall (1992), T + cT² + c²T³/3 + c/2 is nearly symmetric,
    where c = γ / (3√R) and γ is the skewness of a − r·b. The interval inverts that transformation, and is extended if
    necessary to contain Student's t interval.
    """
    ratio = compute_ratio(numerators, denominators)
    pair_count = len(numerators)
    residuals = (numerators - ratio * denominators) / denominators.mean()
    residual_sd = residuals.std(ddof=1)
    if not residual_sd > _RELATIVE_TOLERANCE * abs(ratio - 1):  # the samples are proportional
        return Estimate(ratio)
    standard_error = residual_sd / math.sqrt(pair_count)

    skewness = np.mean(residuals**3) / residual_sd**3
    c = skewness / (3 * math.sqrt(pair_count)) or _MIN_SKEWNESS_COEFFICIENT
    t_quantile = stdtrit(pair_count - 1, _UPPER_QUANTILE)
    upper_quantile, lower_quantile = (np.cbrt(1 + 3 * c * (np.array([t_quantile, -t_quantile]) - c / 2)) - 1) / c
    low = max(ratio - standard_error * max(upper_quantile, t_quantile), 0)
    high = ratio - standard_error * min(lower_quantile, -t_quantile)
    return Estimate(ratio, standard_error, low, high)


def estimate_ratio_bounds(numerators: FloatArray, denominators: FloatArray, min_difference: float) -> Estimate:
    """Estimate a ratio from samples that differ in too few pairs for a standard error.

    The numbers of negative and of positive differences are treated as Poisson counts. Each limit assumes that its count
    is at its upper confidence limit, and that each such difference is as large as the largest observed one.

    Parameters
    ----------
    numerators, denominators : (pair_count,) arrays
        As in `compute_ratio`.
    min_difference : float
        The size to assume for a difference if no larger one was observed.
    """
    differences = compute_differences(numerators, denominators)

    def bound_relative_sum(sizes: FloatArray) -> float:
        max_count = compute_poisson_upper_limit(len(sizes), _UPPER_QUANTILE)
        return max_count * sizes.max(initial=min_difference) / denominators.sum()

    low = max(1 - bound_relative_sum(-differences[differences < 0]), 0)
    high = 1 + bound_relative_sum(differences[differences > 0])
    return Estimate(compute_ratio(numerators, denominators), math.nan, low, high)


def estimate_mean_by_ratio(
    ratio: float, numerators: FloatArray, denominators: FloatArray, auxiliary_sample: FloatArray
) -> Estimate:
    """Estimate the mean of `numerators` as ``ratio * mean(auxiliary_sample)``, the two-phase ratio estimator.

    The standard error is that of the mean of each replicate's influence on the estimate.

    Parameters
    ----------
    ratio : float
        The ratio of the means of `numerators` and `denominators` over the replicates that have both.
    numerators, denominators : (replicate_count,) arrays
        Paired samples. `numerators` is NaN outside a subset of the replicates.
    auxiliary_sample : (replicate_count,) array
        A sample with the same expectation as `denominators`. Replicates in which it is NaN are ignored.
    """
    is_available = ~np.isnan(auxiliary_sample)
    auxiliary_sample = auxiliary_sample[is_available]
    denominators = denominators[is_available]
    residuals = numerators[is_available] - ratio * denominators
    is_paired = np.isfinite(residuals)
    pair_count = is_paired.sum()
    replicate_count = len(auxiliary_sample)
    mean = ratio * auxiliary_sample.mean()
    if pair_count < 2:
        return Estimate(mean)

    # The residuals need Bessel's correction for `pair_count`, in place of the one that `std` applies below.
    bessel_factor = math.sqrt(pair_count / (pair_count - 1) * (replicate_count - 1) / replicate_count)
    residual_weight = auxiliary_sample.sum() / denominators[is_paired].sum() * bessel_factor
    influences = ratio * auxiliary_sample + residual_weight * np.nan_to_num(residuals)
    return _build_t_interval(mean, influences.std(ddof=1) / math.sqrt(replicate_count), pair_count)


def compute_poisson_upper_limit(count: float, level: float) -> float:
    """Return the one-sided upper confidence limit at `level` for a Poisson mean, given an observed `count`."""
    return float(gammaincinv(count + 1, level))


def _build_t_interval(value: float, standard_error: float, sample_size: int) -> Estimate:
    half_width = stdtrit(sample_size - 1, _UPPER_QUANTILE) * standard_error
    return Estimate(value, standard_error, value - half_width, value + half_width)
