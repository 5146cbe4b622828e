"""`read_recording`, which stacks the signals and true states of one or more files into a `Recording`.

A *trace* is one independent sequence of observations.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghmm_bayes.files.binary_readers import read_numpy, read_parquet, read_workbook
from ghmm_bayes.files.column_selection import is_later_column_number
from ghmm_bayes.files.dialect import TextOptions
from ghmm_bayes.files.table import FileTable, SamplingRate, format_list
from ghmm_bayes.files.text_reader import read_text
from ghmm_bayes.files.timing import RATE_TOLERANCE
from ghmm_bayes.files.trace import FileTrace, extract_trace
from ghmm_bayes.files.truth import parse_truth
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_integer, check_scalar, compute_trace_offsets

_SEPARATOR_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " "}
_VALID_SEPARATOR_PATTERN = r"[\t !#-/:-@|~]"  # a tab, a space, or punctuation other than the double quote
_MAX_LISTED_FILES = 3


@dataclass(frozen=True, eq=False)
class Recording:
    """The traces that `read_recording` read. ``fit(recording.X, lengths=recording.lengths)`` labels them.

    Attributes
    ----------
    X : (n, d) array
        The signals of all files, stacked. A missing cell is NaN, and so is each observation in a gap of the times.
    rows : (row_count,) array of int
        The index in `X` of each row of the files. ``X[rows]`` omits the observations that fill gaps.
    lengths : tuple of int
        Number of observations in each trace. A file is one trace, unless its times restart or have a very long gap.
    sources : tuple of str
        The file of each trace: its name, or its path if several files have that name.
    columns : tuple of str
        Names of the d signal columns.
    truth : (n,) array or None
        The true states, −1 or +1, and 0 where they are unknown. None if no truth column was selected.
    rate : float or None
        Observations per `rate_unit`. None if the files have no common sampling rate.
    rate_unit : str or None
        "s", "year", or a phrase such as "unit of column 1" if the files do not state the unit.
    notes : tuple of str
        Messages that describe how the files were interpreted.
    """

    X: FloatArray
    rows: IntArray
    lengths: tuple[int, ...]
    sources: tuple[str, ...]
    columns: tuple[str, ...]
    truth: np.ndarray | None
    rate: float | None
    rate_unit: str | None
    notes: tuple[str, ...]


def compute_row_offsets(recording: Recording) -> IntArray:
    """Return the (trace_count + 1,) offsets of the traces in ``recording.X[recording.rows]``, which omits the gaps."""
    trace_offsets = compute_trace_offsets(recording.lengths, len(recording.X))
    return np.searchsorted(recording.rows, trace_offsets)


def read_recording(
    paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    columns: str | Sequence[str] | None = None,
    truth: str | None = None,
    time: str | None = None,
    rate: float | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    skip: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Recording:
    """Read a signal, and optionally its true states, from one or more files.

    Options that are omitted are detected from each file, by the rules in docs/reference/file-formats.md.

    Parameters
    ----------
    paths : path or list of paths
        Delimited text, workbooks, .npy, .npz or Parquet files.
    columns : str or list of str, optional
        The signal columns: names, numbers starting at 1, or ranges such as "2-5". By default, the only numeric column
        that is not a time, index or truth column.
    truth : str, optional
        The column of true states. The form "Stage=1,2" also lists the values that map to the state +1.
    time : str, optional
        The column that determines the sampling rate and the gaps, or "none" to treat the rows as evenly spaced.
    rate : float, optional
        Observations per second. It overrides the rate of the files.
    sep : str, optional
        The separator of text files: a punctuation character, "tab" or "space".
    decimal : {".", ","}, optional
        The decimal mark. If it is specified, numbers may also contain thousands separators.
    skip : int, default 0
        Number of lines to skip at the top of each text file or sheet.
    encoding : str, optional
        The encoding of text files. By default, UTF-8, UTF-16 or Windows-1252.
    sheet : str, optional
        The sheet to read from a workbook. By default, the only one that contains numbers.

    Returns
    -------
    Recording

    Raises
    ------
    ValueError
        If a file is malformed or has more than one interpretation. The message names the cause and the remedy.
    OSError
        If a file cannot be opened.

    Examples
    --------
    >>> np.savetxt("trace.csv", [[0, 1.5], [0.5, 0.25], [1, 2], [2, 0.5]], header="t (s),x", delimiter=",")
    >>> recording = gb.read_recording("trace.csv")
    >>> recording.X.ravel().tolist(), recording.rate
    ([1.5, 0.25, 2.0, nan, 0.5], 2.0)
    """
    file_paths = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    signal_selectors = [columns] if isinstance(columns, str) else [str(column) for column in columns or ()]
    truth_selector, _, positive_values_text = (truth or "").partition("=")
    if rate is not None:
        rate = check_scalar("--rate", rate, 0, np.inf, description="a number of observations per second")
    text_options = _build_text_options(sep, decimal, skip, encoding, [*signal_selectors, truth_selector])
    _check_paths(file_paths)

    traces = []
    for path in file_paths:
        table = _read_table(path, signal_selectors, sheet, text_options)
        traces.append(extract_trace(table, signal_selectors, truth_selector, time))
    _check_same_channels(traces)
    return _stack_traces(traces, positive_values_text, rate)


def _build_text_options(
    sep: str | None, decimal: str | None, skip: int, encoding: str | None, selectors: list[str]
) -> TextOptions:
    """Validate the options of `read_recording` that apply to text. `selectors` are its signal and truth columns."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','; got {decimal!r}")
    separator = None if sep is None else _SEPARATOR_BY_NAME.get(sep, sep)
    if separator is not None and not re.fullmatch(_VALID_SEPARATOR_PATTERN, separator):
        raise ValueError(f"--sep must be a punctuation character such as ',' or ';', 'tab' or 'space'; got {sep!r}")
    return TextOptions(
        separator=separator,
        decimal_mark=decimal,
        skipped_line_count=check_integer("--skip", skip, minimum=0),
        encoding=encoding,
        expects_multiple_columns=any(is_later_column_number(selector) for selector in selectors),
    )


def _check_paths(paths: list[Path]) -> None:
    if not paths:
        raise ValueError("paths must contain at least one file; got none")
    counts = Counter(path.resolve() for path in paths)
    for path in paths:
        if counts[path.resolve()] > 1:
            raise ValueError(f"{path} is listed more than once, which would duplicate its observations.")


def _read_table(path: Path, signal_selectors: Sequence[str], sheet_name: str | None, options: TextOptions) -> FileTable:
    """Read `path` with the reader for its extension."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. List the files in it, as in {path / '*.csv'}.")
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    match path.suffix.lower():
        case ".npy" | ".npz":
            return read_numpy(path, signal_selectors)
        case ".parquet" | ".pq":
            return read_parquet(path)
        # Some programs give these extensions to delimited text, which the user indicates by specifying a separator.
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods" if not options.separator:
            return read_workbook(path, sheet_name, options)
    return read_text(path, options)


def _check_same_channels(traces: list[FileTrace]) -> None:
    """Raise ValueError if the files appear to have different signal columns."""
    first_trace = traces[0]
    for trace in traces[1:]:
        if not _has_same_channels(first_trace, trace):
            raise ValueError(
                f"The signal would be {format_list(first_trace.signal_names)} in {first_trace.table.path} but "
                f"{format_list(trace.signal_names)} in {trace.table.path}. Select it by name with --columns."
            )


def _has_same_channels(trace: FileTrace, other_trace: FileTrace) -> bool:
    """Return whether the signals correspond. Two names may differ only if neither occurs in the other file."""
    if len(trace.signal_names) != len(other_trace.signal_names):
        return False
    for name, other_name in zip(trace.signal_names, other_trace.signal_names, strict=True):
        if name != other_name and (name in other_trace.table.column_names or other_name in trace.table.column_names):
            return False
    return True


def _stack_traces(traces: list[FileTrace], positive_values_text: str, user_rate: float | None) -> Recording:
    """Concatenate the files, and fill their gaps with missing observations."""
    source_names = _choose_source_names([trace.table.path for trace in traces])
    notes = _merge_notes(traces, source_names)

    gap_lengths = np.concatenate([trace.gap_lengths for trace in traces])
    starts_trace = np.isinf(gap_lengths)
    fill_counts = np.where(starts_trace, 0, gap_lengths).astype(np.int64)
    row_indices = np.cumsum(1 + fill_counts) - 1
    n = row_indices[-1] + 1

    signal_names = traces[0].signal_names
    X = np.full((n, len(signal_names)), np.nan)
    X[row_indices] = np.concatenate([trace.X for trace in traces])
    is_empty_channel = np.isnan(X).all(axis=0)
    if is_empty_channel.any():
        raise ValueError(f"{traces[0].table.path}: {signal_names[is_empty_channel.argmax()]} contains no values.")

    truth = None
    truth_columns = [(trace.table, trace.truth_column) for trace in traces if trace.truth_column is not None]
    if truth_columns:
        labels, truth_note = parse_truth(truth_columns, positive_values_text)
        truth = np.zeros(n, np.int8)
        truth[row_indices] = labels
        notes.append(truth_note)

    rate, rate_notes = _choose_common_rate(traces, user_rate)
    trace_counts = [np.isinf(trace.gap_lengths).sum() for trace in traces]
    return Recording(
        X=X,
        rows=row_indices,
        lengths=tuple(np.diff(row_indices[starts_trace], append=n).tolist()),
        sources=tuple(np.repeat(source_names, trace_counts).tolist()),
        columns=signal_names,
        truth=truth,
        rate=rate.value if rate else None,
        rate_unit=rate.unit if rate else None,
        notes=(*notes, *rate_notes),
    )


def _choose_source_names(paths: list[Path]) -> list[str]:
    """Return the name of each file, or its path if the name is not unique."""
    name_counts = Counter(path.name for path in paths)
    return [path.name if name_counts[path.name] == 1 else path.as_posix() for path in paths]


def _merge_notes(traces: list[FileTrace], source_names: list[str]) -> list[str]:
    """Return each distinct note once, prefixed with the files that it applies to unless it applies to all."""
    sources_by_note = defaultdict(list)
    for trace, source_name in zip(traces, source_names, strict=True):
        for note in trace.table.notes:
            sources_by_note[note].append(source_name)
    return [
        note if len(sources) == len(source_names) else f"{format_list(sources, _MAX_LISTED_FILES)}: {note}"
        for note, sources in sources_by_note.items()
    ]


def _choose_common_rate(traces: list[FileTrace], user_rate: float | None) -> tuple[SamplingRate | None, list[str]]:
    """Return `user_rate` if there is one, or else the median rate if all files agree on it, and explanatory notes."""
    file_rates = sorted((trace.rate, str(trace.table.path)) for trace in traces if trace.rate)
    if user_rate is not None:
        for rate, path in file_rates:
            if rate.unit == "s" and abs(rate.value / user_rate - 1) > RATE_TOLERANCE:
                note = f"--rate {user_rate:g} is used, although {path} has {_format_rate(rate)}."
                return SamplingRate(user_rate, "s"), [note]
        return SamplingRate(user_rate, "s"), []

    if not file_rates:
        return None, []
    if len(file_rates) < len(traces):
        paths = format_list((trace.table.path for trace in traces if not trace.rate), _MAX_LISTED_FILES)
        return None, [f"No sampling rate is used, because none was found for {paths}. If all share one, set --rate."]

    lowest_rate, lowest_path = file_rates[0]
    conflicts = [(rate, path) for rate, path in file_rates if rate.unit != lowest_rate.unit]
    highest_rate, _ = file_rates[-1]
    if conflicts or highest_rate.value / lowest_rate.value > 1 + RATE_TOLERANCE:
        other_rate, other_path = conflicts[0] if conflicts else file_rates[-1]
        note = (
            f"No sampling rate is used, because {lowest_path} has {_format_rate(lowest_rate)} but {other_path} has "
            f"{_format_rate(other_rate)}. Fit these files separately."
        )
        return None, [note]

    median_rate = SamplingRate(float(np.median([rate.value for rate, _ in file_rates])), lowest_rate.unit)
    return median_rate, [f"The sampling rate is {_format_rate(median_rate)}."]


def _format_rate(rate: SamplingRate) -> str:
    return f"{rate.value:.6g} observations per {rate.unit}"
