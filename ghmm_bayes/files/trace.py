"""Extraction of the signal, the truth column and the timing from the table of one file."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ghmm_bayes.files.column_selection import find_columns, find_default_signal_column
from ghmm_bayes.files.table import FileTable, SamplingRate, format_rows
from ghmm_bayes.files.time_columns import TimeColumn, is_time_or_index_name, parse_time_column, select_time_column
from ghmm_bayes.files.timing import build_gapless_timing, estimate_timing
from ghmm_bayes.utils.validation import FloatArray

# In a wide table, a time column without a recognized name must be among this many columns at either end.
_OUTER_COLUMN_COUNT = 8


class FileTrace(NamedTuple):
    """The data of one file. It is a single trace, unless its times restart or have a very long gap.

    Attributes
    ----------
    table : FileTable
    X : (row_count, d) array
        The signal, with NaN for a missing cell.
    signal_names : tuple of str
        Display names of the d signal columns.
    truth_column : int or None
        Index of the column of true states.
    rate : SamplingRate or None
    gap_lengths : (row_count,) array
        Number of missing observations before each row. Infinite where a trace starts, as in the first row.
    """

    table: FileTable
    X: FloatArray
    signal_names: tuple[str, ...]
    truth_column: int | None
    rate: SamplingRate | None
    gap_lengths: FloatArray


def extract_trace(
    table: FileTable, signal_selectors: Sequence[str], truth_selector: str, time_selector: str | None
) -> FileTrace:
    """Assign the columns of `table` to their roles, and parse the signal and the times.

    The selectors have the forms that `find_columns` accepts.

    Parameters
    ----------
    table : FileTable
        Modified in place: notes are added, and blank rows may be removed.
    signal_selectors : sequence of str
        If it is empty, the signal is the only numeric column that has no other role.
    truth_selector : str
        Empty if there is no truth column.
    time_selector : str or None
        None detects the time column, and "none" treats the rows as evenly spaced.

    Returns
    -------
    FileTrace
    """
    if len(table.cells) < 2:
        raise ValueError(f"{table.path} has {len(table.cells)} row(s) of data, but a trace needs at least two.")
    signal_columns = [column for selector in signal_selectors for column in find_columns(table, selector)]
    truth_columns = find_columns(table, truth_selector) if truth_selector else []
    _check_selected_columns(table, signal_columns, truth_columns)
    other_columns = sorted(set(table.columns) - {*signal_columns, *truth_columns})

    # Even if the user selects the time column, the default signal must not be another time or index column.
    needs_detection = time_selector is None or not signal_columns
    detected_times = _detect_time_columns(table, other_columns) if needs_detection else []
    time_candidates = detected_times if time_selector is None else _parse_selected_times(table, time_selector)
    time_columns = list(dict.fromkeys(time_column.column for time_column in detected_times + time_candidates))
    if not signal_columns:
        signal_columns = [find_default_signal_column(table, reserved_columns=time_columns + truth_columns)]
    _add_column_notes(table, signal_columns, time_columns, other_columns)

    if time_candidates:
        rate, gap_lengths = estimate_timing(table, select_time_column(time_candidates))
    else:
        rate, gap_lengths = build_gapless_timing(table)
    gap_lengths[0] = np.inf

    return FileTrace(
        table,
        X=_parse_signal(table, signal_columns),
        signal_names=tuple(table.get_display_name(column) for column in signal_columns),
        truth_column=truth_columns[0] if truth_columns else None,
        rate=rate,
        gap_lengths=gap_lengths,
    )


def _check_selected_columns(table: FileTable, signal_columns: list[int], truth_columns: list[int]) -> None:
    if len(truth_columns) > 1:
        raise ValueError(
            f"{table.path}: --truth must select one column; got {table.format_column_names(truth_columns)}."
        )
    selected_columns = signal_columns + truth_columns
    if len(set(selected_columns)) < len(selected_columns):
        raise ValueError(
            f"{table.path}: --columns and --truth may select each column once; "
            f"got {table.format_column_names(selected_columns)}."
        )


def _detect_time_columns(table: FileTable, columns: list[int]) -> list[TimeColumn]:
    """Return those of `columns` that contain times or row indices."""
    outer_columns = columns[:_OUTER_COLUMN_COUNT] + columns[-_OUTER_COLUMN_COUNT:]
    time_columns = []
    for column in columns:
        if column in outer_columns or is_time_or_index_name(table.column_names[column]):
            time_column = parse_time_column(table, column)
            if time_column is not None:
                time_columns.append(time_column)
    return time_columns


def _parse_selected_times(table: FileTable, time_selector: str) -> list[TimeColumn]:
    if time_selector == "none":
        return []
    time_columns = []
    for column in find_columns(table, time_selector):
        time_column = parse_time_column(table, column, is_user_selected=True)
        if time_column is None:
            raise ValueError(f"{table.path}: --time must select a column of numbers or dates; got {time_selector!r}.")
        time_columns.append(time_column)
    return time_columns


def _add_column_notes(
    table: FileTable, signal_columns: list[int], time_columns: list[int], other_columns: list[int]
) -> None:
    """Record the role of each column. `other_columns` are those that the user selected as neither signal nor truth."""
    table.notes.append(f"The signal is {table.format_column_names(signal_columns)}.")
    used_columns = {*signal_columns, *time_columns}
    unused_columns = [
        column for column in other_columns if column not in used_columns and table.classify_column(column) != "missing"
    ]
    if unused_columns:
        table.notes.append(f"Not used: {table.format_column_names(unused_columns)}.")
    if time_columns:
        table.notes.append(f"Read as time or index, not signal: {table.format_column_names(time_columns)}.")


def _parse_signal(table: FileTable, signal_columns: list[int]) -> FloatArray:
    """Return the (row_count, d) signal, and add a note on missing values. Raises ValueError for an invalid cell."""
    X = np.column_stack([table.parse_numbers(column) for column in signal_columns])
    for column, values in zip(signal_columns, X.T, strict=True):
        table.check_parsed_values(column, values)
    incomplete_row_numbers = table.cells.index[np.isnan(X).any(axis=1)]
    if len(incomplete_row_numbers):
        table.notes.append(f"Kept with a missing value: {format_rows(table.row_noun, incomplete_row_numbers)}.")
    return X
