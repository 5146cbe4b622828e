"""Estimation of the evenly spaced grid on which sampling times lie, and of the grid points that have no row.

A *step* is the difference between consecutive times. A *break* is a step that spans a gap or goes backwards.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray

_STEP_TOLERANCE = 0.45  # a step is uneven if it differs from the median step by more than this fraction of it
_MAX_RARE_FRACTION = 0.05  # a kind of step is rare if it makes up at most this fraction of the steps, or occurs once
_MAX_JITTERED_STEP_RATIO = 2.5  # to the median step; a longer step is a gap even if the times are jittered

# The sampling interval must be the same in each of a few blocks of steps, up to a relative tolerance.
_BLOCK_COUNT = 5
_BLOCK_TOLERANCE = 0.02

# Coarsely rounded times must span enough ticks of their clock, and stay close to a straight line.
_MIN_SPAN_IN_TICKS = 10
_MAX_RESIDUAL_RANGE_IN_TICKS = 1.1


class SamplingGrid(NamedTuple):
    """The grid of a time column."""

    interval: float  # between grid points, in the unit of the times
    gap_lengths: FloatArray  # (row_count,) grid points skipped before each row; infinite where the times restart


def count_uneven_steps(times: FloatArray) -> int:
    """Count the steps between the finite elements of the (row_count,) `times` that are far from the median step."""
    steps = np.diff(times[np.isfinite(times)])
    if not len(steps):
        return 0
    median_step = np.median(steps)
    return int(np.sum(np.abs(steps - median_step) > _STEP_TOLERANCE * np.abs(median_step)))


def estimate_sampling_grid(times: FloatArray) -> SamplingGrid | None:
    """Fit an evenly spaced grid to `times`, allowing for jitter, rounding, gaps and restarts.

    Parameters
    ----------
    times : (row_count,) array
        A row whose time is NaN occupies one grid point.

    Returns
    -------
    SamplingGrid or None
        None unless over half of the steps are one interval of the same grid.
    """
    timed_rows = np.flatnonzero(np.isfinite(times))
    elapsed_times = np.diff(times[timed_rows])
    elapsed_rows = np.diff(timed_rows)
    steps = elapsed_times / elapsed_rows
    if not (steps > 0).any():
        return None

    for is_break in _list_break_candidates(steps):
        if is_break.mean() >= 0.5:
            continue
        segment_ids = np.cumsum(is_break)
        interval = _estimate_interval(steps[~is_break], segment_ids[~is_break])
        if not interval:
            continue
        skipped_counts = np.where(is_break, elapsed_times / interval - elapsed_rows, 0)
        gap_lengths = np.zeros(len(times))
        gap_lengths[timed_rows[1:]] = np.where(elapsed_times < 0, np.inf, _round_cumulatively(skipped_counts.clip(0)))
        return SamplingGrid(interval, gap_lengths)
    return None


def _list_break_candidates(steps: FloatArray) -> list[BoolArray]:
    """Return up to two masks of the `steps` that may be breaks, in order of preference.

    Rounding and jitter also produce long steps, but then uneven steps are frequent or short steps occur too. In that
    case only very long steps are breaks. If short steps are rare, every uneven step may be a break.
    """
    ratios = steps / np.median(steps[steps > 0])
    is_uneven = np.abs(ratios - 1) > _STEP_TOLERANCE
    is_short = (ratios >= 0) & (ratios < 1 - _STEP_TOLERANCE)
    max_rare_count = max(_MAX_RARE_FRACTION * len(steps), 1)

    candidates = []
    if is_uneven.sum() > max_rare_count or is_short.any():
        candidates.append((ratios < 0) | (ratios > _MAX_JITTERED_STEP_RATIO))
    if is_short.sum() <= max_rare_count:
        candidates.append(is_uneven)
    return candidates


def _round_cumulatively(values: FloatArray) -> FloatArray:
    """Round `values` so that their partial sums are rounded too. Rounding each separately could accumulate a bias."""
    return np.diff(np.cumsum(values).round(), prepend=0)


def _estimate_interval(steps: FloatArray, segment_ids: IntArray) -> float | None:
    """Return the interval that `steps` share up to jitter or rounding, or None if there is none.

    `steps` excludes the breaks. `segment_ids` numbers the runs of steps between them.
    """
    median_step = np.median(steps)
    if not (np.abs(steps - median_step) <= _STEP_TOLERANCE * median_step).all():
        return _estimate_interval_by_regression(steps, segment_ids)
    blocks = np.array_split(steps, min(_BLOCK_COUNT, len(steps)))
    block_means = [block.mean() for block in blocks]
    tolerance = _BLOCK_TOLERANCE * steps.mean() + 2 * np.ptp(steps) / len(blocks[-1])
    return float(steps.mean()) if np.ptp(block_means) <= tolerance else None


def _estimate_interval_by_regression(steps: FloatArray, segment_ids: IntArray) -> float | None:
    """Return the least-squares slope of time against row index, with one intercept per segment, if the line fits.

    Jittered or coarsely rounded times stay within one tick of that line. A tick is the larger of the slope and the
    smallest positive step.
    """
    points = pd.DataFrame({"index": np.arange(len(steps)), "time": np.cumsum(steps)})
    centered_points = points - points.groupby(segment_ids).transform("mean")
    indices, times = centered_points.to_numpy().T
    slope = indices @ times / (indices @ indices or 1.0)

    tick = max(slope, np.min(steps[steps > 0], initial=np.inf))
    residuals = times - slope * indices
    if steps.sum() >= _MIN_SPAN_IN_TICKS * tick and np.ptp(residuals) <= _MAX_RESIDUAL_RANGE_IN_TICKS * tick:
        return float(slope)
    return None
