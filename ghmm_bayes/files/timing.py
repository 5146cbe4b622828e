"""The sampling rate and the gaps of one table, derived from its time column."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ghmm_bayes.files.sampling_grid import estimate_sampling_grid
from ghmm_bayes.files.table import FileTable, SamplingRate, format_rows
from ghmm_bayes.files.time_columns import TimeColumn
from ghmm_bayes.utils.validation import FloatArray

RATE_TOLERANCE = 0.02  # relative; rounded times in short traces give rates that differ by this much

_MIN_SPAN_AROUND_OBSERVATION = 1.5  # median steps between two rows for a missing observation to fit between them

# Gaps are filled with at most `_MAX_FILL_PER_ROW * row_count + _FILL_ALLOWANCE` missing observations in total.
_MAX_FILL_PER_ROW = 10
_FILL_ALLOWANCE = 10_000


class Timing(NamedTuple):
    """When the rows of a table were sampled."""

    rate: SamplingRate | None
    gap_lengths: FloatArray  # (row_count,) missing observations before each row; infinite where a new trace starts


def build_gapless_timing(table: FileTable) -> Timing:
    """Return the timing of evenly spaced rows, with the rate that `table` stores, if any."""
    return Timing(table.stored_rate, np.zeros(len(table.cells)))


def estimate_timing(table: FileTable, time_column: TimeColumn) -> Timing:
    """Derive the sampling rate and the gaps from a time column.

    Parameters
    ----------
    table : FileTable
        Modified in place: notes are added, and blank rows that cannot be observations are removed.
    time_column : TimeColumn
        A column of `table`.

    Returns
    -------
    Timing
        For the rows that remain.
    """
    times = _drop_blank_rows(table, time_column.times)
    name = table.get_display_name(time_column.column)
    grid = estimate_sampling_grid(times)
    if grid is None:
        if time_column.unit:
            problem = "are invalid or ambiguous" if np.isnan(times).all() else "are unevenly spaced or decreasing"
            table.notes.append(
                f"The times in {name} {problem}, so they give no rate, and the rows are treated as evenly spaced."
            )
        return build_gapless_timing(table)

    if grid.gap_lengths.any() and not time_column.is_confirmed:
        table.notes.append(f"The gaps in {name} are ignored, because it may not be a time. To use them, set --time.")
        gap_lengths = np.zeros(len(times))
    else:
        gap_lengths = _split_at_long_gaps(grid.gap_lengths)
        _add_gap_notes(table, name, gap_lengths)
    return Timing(_choose_rate(table, grid.interval, time_column.unit), gap_lengths)


def _drop_blank_rows(table: FileTable, times: FloatArray) -> FloatArray:
    """Remove the blank rows whose neighbours are too close in time for a missing observation between them.

    Returns the times of the remaining rows. Raises ValueError if the last of them is the only one without a time.
    """
    has_time = np.isfinite(times)
    if has_time.all() or has_time.sum() < 2:
        return times
    time_by_row = pd.Series(times, table.cells.index)
    neighbour_spans = (time_by_row.bfill() - time_by_row.ffill()).abs()
    median_step = time_by_row.dropna().diff().abs().median()
    may_be_observation = neighbour_spans > _MIN_SPAN_AROUND_OBSERVATION * median_step
    is_blank = np.all([table.get_strings(column).is_null() for column in table.columns], axis=0)
    is_dropped = is_blank & ~may_be_observation
    if is_dropped.any():
        table.notes.append(f"Skipped as empty: {format_rows(table.row_noun, table.cells.index[is_dropped])}.")
        table.cells = table.cells[~is_dropped]

    times = time_by_row[~is_dropped].to_numpy()
    if np.isnan(times[-1]) and np.isnan(times).sum() == 1:
        raise ValueError(
            f"{table.path}, {table.row_noun} {table.cells.index[-1]} has no time, and looks like a summary row. "
            "Delete it, or set --time none."
        )
    return times


def _split_at_long_gaps(gap_lengths: FloatArray) -> FloatArray:
    """Make the longest gaps infinite, so that the others add only a bounded number of missing observations.

    After a gap many times as long as the recording, the state is almost independent of the state before it.
    """
    max_total_length = _MAX_FILL_PER_ROW * len(gap_lengths) + _FILL_ALLOWANCE
    ascending_order = np.argsort(gap_lengths, kind="stable")
    exceeds_limit = np.cumsum(gap_lengths[ascending_order]) > max_total_length
    gap_lengths = gap_lengths.copy()
    gap_lengths[ascending_order[exceeds_limit]] = np.inf
    return gap_lengths


def _add_gap_notes(table: FileTable, column_name: str, gap_lengths: FloatArray) -> None:
    starts_trace = np.isinf(gap_lengths)
    if starts_trace.any():
        rows = format_rows(table.row_noun, table.cells.index[starts_trace])
        table.notes.append(f"A new trace begins at the restart or very long gap in {column_name} before {rows}.")
    follows_gap = ~starts_trace & (gap_lengths > 0)
    if follows_gap.any():
        rows = format_rows(table.row_noun, table.cells.index[follows_gap])
        table.notes.append(f"Missing observations fill the gap in {column_name} before {rows}.")


def _choose_rate(table: FileTable, interval: float, unit: str | None) -> SamplingRate | None:
    """Reconcile the sampling `interval` of the time column, in its `unit`, with the rate that `table` stores."""
    stored_rate = table.stored_rate
    if unit is None:
        return stored_rate
    column_rate = SamplingRate(1 / interval, unit)
    if stored_rate is None:
        return column_rate
    if unit != "s":
        return stored_rate
    if stored_rate.unit != "s":
        return column_rate
    if abs(column_rate.value / stored_rate.value - 1) > RATE_TOLERANCE:
        table.notes.append(f"The stored rate, {stored_rate.value:g} Hz, contradicts the times, so neither is used.")
        return None
    return stored_rate
