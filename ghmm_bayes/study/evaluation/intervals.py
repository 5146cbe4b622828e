"""A method's risk in one cell, and its ratio to the reference's, with intervals only where they are reliable.

Wrong labels are not independent: they occur in *error runs*, such as the delay after a flip. A normal approximation
needs many error runs, and for a paired estimate many replicates in which the two methods differ. With fewer, this
module reports a Poisson bound, or no interval. docs/explanation/scoring.md gives the rules in full.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ghmm_bayes.rules.defaults import compute_window_width
from ghmm_bayes.study.evaluation import monte_carlo
from ghmm_bayes.study.evaluation.monte_carlo import MIN_DIFFERING_REPLICATES, Estimate
from ghmm_bayes.study.storage.schema import (
    CAVEAT_FEW_DIFFERENCES,
    CAVEAT_FEW_ERRORS,
    LOSS_COLUMNS,
    SCORE_COUNTED,
    SCORE_EXPECTED,
)
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MIN_ERROR_RUNS = 10  # for a standard error; comparisons/accuracy/coverage.py measures the coverage that this achieves
_MIN_ERROR_RUNS_FOR_RATIO = 0.05  # below this, even the order of magnitude of a ratio is unknown
# Without this cap, one replicate with a large loss would both distort a ratio and qualify it for an interval.
_MAX_ERROR_RUNS_PER_REPLICATE = 2
_MIN_OBSERVED_FLIPS = 10  # with fewer in all replicates together, an error run may span half the sequence
_MAX_LOSS = 0.5  # of the clustering loss
_CONSISTENCY_TEST_LEVEL = 1e-6  # of the test that the counted and the expected loss have the same mean


class Losses(NamedTuple):
    """A method's losses in one cell; see `losses.py`. Each is a (replicate_count,) array, NaN where unavailable."""

    counted: FloatArray
    expected: FloatArray
    expected_online: FloatArray

    def truncate(self, replicate_count: int) -> Losses:
        """Return the losses of the first `replicate_count` replicates."""
        return Losses(*(values[:replicate_count] for values in self))


class CellScale(NamedTuple):
    """The settings of a cell that determine the length of its error runs."""

    n: int
    snr: float
    delta: float

    @property
    def error_run_loss(self) -> float:
        """The loss of a typical error run: 1/snr observations, but at least one, and at most a mean dwell or n/2."""
        run_length = 1 / max(self.snr, min(self.delta, 1 - self.delta), 2 / self.n)
        return max(run_length, 1) / self.n

    def compute_long_error_run_loss(self, flip_count: float) -> float:
        """Return the loss of an error run as long as the Kaddouri–Ndaoud window.

        It is 1/2 if the signal is too weak, or the `flip_count` in all replicates too small, to rule out longer runs.
        """
        if flip_count >= _MIN_OBSERVED_FLIPS and self.snr > 2 * self.delta:
            return min(compute_window_width(self.snr, self.delta) / self.n, _MAX_LOSS)
        return _MAX_LOSS


class PairedLosses(NamedTuple):
    """The same kind of loss for two methods, as (replicate_count,) arrays that are NaN where a method has none."""

    first: FloatArray
    second: FloatArray
    score: str  # SCORE_EXPECTED or SCORE_COUNTED
    is_expected_loss_rejected: bool = False  # the counted loss is used because it contradicts the expected loss


class Comparison(NamedTuple):
    """The estimates for one method in one cell. The ratio and the difference are to the reference's risk."""

    risk: Estimate
    ratio: Estimate
    difference: Estimate
    score: str  # as in `PairedLosses`
    is_expected_loss_rejected: bool
    differing_count: int  # replicates in which the method's loss differs from the reference's
    error_run_count: float  # the reference's total loss on the paired replicates, in typical error runs
    caveat: str  # why the ratio has no standard error, or too large a one; empty if there is no problem


def group_losses_by_method(
    loss_values: FloatArray, method_indices: IntArray, replicate_indices: IntArray, method_count: int
) -> list[Losses]:
    """Arrange the losses in the result rows of one cell by method and replicate.

    Parameters
    ----------
    loss_values : (3, row_count) array
        The `LOSS_COLUMNS` of the result rows.
    method_indices, replicate_indices : (row_count,) arrays of int
        The method and the replicate of each result row.
    method_count : int

    Returns
    -------
    list of Losses
        One for each method, all of the same length. They are NaN for the replicates without a result row.
    """
    table = np.full((method_count, len(LOSS_COLUMNS), replicate_indices.max() + 1), np.nan)
    table[method_indices, :, replicate_indices] = loss_values.T
    return [Losses(*method_table) for method_table in table]


def compare_losses(
    losses: Losses, reference_losses: Losses, scale: CellScale, flip_count: float, attempt_count: int = 0
) -> Comparison:
    """Estimate a method's risk, and its paired ratio and difference to the risk of its reference.

    Parameters
    ----------
    losses, reference_losses : Losses
        Of the same length. Pass the same object twice for the reference itself.
    scale : CellScale
    flip_count : float
        The total number of true flips in the method's replicates.
    attempt_count : int, optional
        The number of replicates on which the method ran, including failures. If it never failed, and the reference ran
        on more, its risk is estimated as the ratio times the reference's risk.

    Returns
    -------
    Comparison
    """
    paired = select_paired_losses(losses, reference_losses, scale)
    is_complete_pair = ~np.isnan(paired.first - paired.second)
    numerators = paired.first[is_complete_pair]
    denominators = paired.second[is_complete_pair]
    pair_count = len(numerators)
    differing_count = int(np.count_nonzero(monte_carlo.compute_differences(numerators, denominators)))
    error_run_count = float(np.minimum(denominators / scale.error_run_loss, _MAX_ERROR_RUNS_PER_REPLICATE).sum())
    caveat = _select_caveat(pair_count, differing_count, error_run_count)

    ratio = Estimate()
    if error_run_count > _MIN_ERROR_RUNS_FOR_RATIO and denominators.sum() > 0:
        ratio = _estimate_ratio(numerators, denominators, caveat, scale, flip_count)

    # Failures may be concentrated on hard replicates, so only a planned subset is representative of the others.
    is_ratio_transferable = (
        ratio.value > 0 and pair_count == attempt_count and error_run_count >= min(_MIN_ERROR_RUNS, pair_count)
    )
    risk = _estimate_risk(paired, reference_losses, ratio.value if is_ratio_transferable else None, scale)
    risk = _limit_risk_interval(risk, paired.first[~np.isnan(paired.first)], scale, flip_count)

    if losses is reference_losses:
        ratio = Estimate(ratio.value)
        caveat = ""
    return Comparison(
        risk=risk,
        ratio=ratio,
        difference=monte_carlo.estimate_paired_difference(numerators, denominators),
        score=paired.score,
        is_expected_loss_rejected=paired.is_expected_loss_rejected,
        differing_count=differing_count,
        error_run_count=error_run_count,
        caveat=caveat,
    )


def select_paired_losses(first: Losses, second: Losses, scale: CellScale) -> PairedLosses:
    """Return the kind of loss with the lowest variance that two methods both have on all their successful replicates.

    That is the counted loss if it contradicts the expected loss of either method.
    """
    candidates = [(first.expected, second.expected)]
    if not _has_reversed_sign(first) and not _has_reversed_sign(second):
        candidates.insert(0, (first.expected_online, second.expected_online))

    for first_expected, second_expected in candidates:
        samples = [(first.counted, first_expected), (second.counted, second_expected)]
        if not all(np.array_equal(np.isnan(counted), np.isnan(expected)) for counted, expected in samples):
            continue
        if any(_rejects_equal_means(counted, expected, scale) for counted, expected in samples):
            return PairedLosses(first.counted, second.counted, SCORE_COUNTED, is_expected_loss_rejected=True)
        return PairedLosses(first_expected, second_expected, SCORE_EXPECTED)
    return PairedLosses(first.counted, second.counted, SCORE_COUNTED)


def _has_reversed_sign(losses: Losses) -> bool:
    """Return whether the expected online loss is the noisier one, because it cannot correct a wrong global sign."""
    online_losses = losses.expected_online
    return bool((online_losses < 0).any() and np.nanvar(online_losses) > np.nanvar(losses.expected))


def _rejects_equal_means(counted: FloatArray, expected: FloatArray, scale: CellScale) -> bool:
    """Return whether a paired t-test finds that a method's counted and expected losses have different means."""
    differences = (counted - expected)[~np.isnan(counted)]
    if len(differences) < 2:
        return False
    # If errors are rare, none may have occurred, so the variance is at least that of a Poisson number of error runs.
    poisson_variance = np.nansum(np.abs(expected)) * scale.error_run_loss
    variance_of_sum = max(len(differences) * differences.var(ddof=1), poisson_variance)
    critical_value = stdtrit(len(differences) - 1, 1 - _CONSISTENCY_TEST_LEVEL / 2)
    return bool(abs(differences.sum()) > critical_value * math.sqrt(variance_of_sum))


def _select_caveat(pair_count: int, differing_count: int, error_run_count: float) -> str:
    if error_run_count < _MIN_ERROR_RUNS or pair_count < MIN_DIFFERING_REPLICATES:
        return CAVEAT_FEW_ERRORS
    if differing_count < MIN_DIFFERING_REPLICATES:
        return CAVEAT_FEW_DIFFERENCES
    return ""


def _estimate_ratio(
    numerators: FloatArray, denominators: FloatArray, caveat: str, scale: CellScale, flip_count: float
) -> Estimate:
    if caveat == CAVEAT_FEW_ERRORS:
        return Estimate(monte_carlo.compute_ratio(numerators, denominators))
    if caveat == CAVEAT_FEW_DIFFERENCES:
        min_difference = scale.error_run_loss if flip_count >= _MIN_OBSERVED_FLIPS else _MAX_LOSS
        return monte_carlo.estimate_ratio_bounds(numerators, denominators, min_difference)
    return monte_carlo.estimate_paired_ratio(numerators, denominators)


def _estimate_risk(paired: PairedLosses, reference_losses: Losses, ratio: float | None, scale: CellScale) -> Estimate:
    """Return the mean of the method's losses or, given a `ratio`, use the reference's additional replicates too."""
    if ratio is None:
        return monte_carlo.estimate_mean(paired.first)
    reference_sample = reference_losses.counted
    if paired.score == SCORE_EXPECTED:  # use the loss from which the reference's own risk is estimated
        reference_sample = select_paired_losses(reference_losses, reference_losses, scale).first
    pair_count = np.count_nonzero(~np.isnan(paired.first - paired.second))
    if np.isfinite(reference_sample).sum() <= pair_count:
        return monte_carlo.estimate_mean(paired.first)
    return monte_carlo.estimate_mean_by_ratio(ratio, paired.first, paired.second, reference_sample)


def _limit_risk_interval(risk: Estimate, sample: FloatArray, scale: CellScale, flip_count: float) -> Estimate:
    """Clip the interval to the range of the loss. With few errors in `sample`, replace it by a 95% upper limit."""
    if len(sample) == 0:
        return risk
    total_loss = sample.sum()
    if total_loss >= _MIN_ERROR_RUNS * scale.error_run_loss:
        if not risk.se > 0:
            return Estimate(risk.value)
        return risk._replace(low=max(risk.low, 0), high=min(risk.high, max(risk.value, _MAX_LOSS)))

    run_loss = max(scale.compute_long_error_run_loss(flip_count), sample.max())
    max_run_count = monte_carlo.compute_poisson_upper_limit(max(total_loss, 0) / run_loss, 0.95)
    upper_limit = min(max_run_count * run_loss / len(sample), _MAX_LOSS)
    return Estimate(max(risk.value, 0), math.nan, 0, upper_limit)
