"""The readers of workbooks, Parquet files and NumPy files."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
from python_calamine import CalamineError

from ghmm_bayes.files.dialect import TextOptions
from ghmm_bayes.files.table import FileTable, SamplingRate, check_column_count, format_list, is_transposed
from ghmm_bayes.files.text_reader import parse_text
from ghmm_bayes.utils.validation import check_choice

_MIN_NUMERIC_CELL_COUNT = 10  # for a sheet to count as a recording
_MAX_METADATA_SIZE = 16  # an array this small, stored beside a longer one, is assumed to hold settings
_RATE_NAME_REGEX = re.compile(r"(?i)(fs|rate|(sampl(e|ing)|frame)_?(rate|freq|frequency))(_?(?P<unit>k?hz))?")
_HERTZ_PER_UNIT = {"hz": 1, "khz": 1000}


def read_workbook(path: Path, sheet_name: str | None, options: TextOptions) -> FileTable:
    """Read one sheet of the workbook `path`, by converting it to tab-separated text and parsing that with `options`.

    If `sheet_name` is None, the workbook must have only one sheet of numbers.
    """
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a workbook ({error}).") from error
    decimal_mark = options.decimal_mark or "."
    sheets = {name: cells.map(_format_cell, decimal_mark=decimal_mark) for name, cells in sheets.items()}
    sheet_name = sheet_name or _choose_sheet(path, sheets)
    check_choice("sheet", sheet_name, sheets)

    text = sheets[sheet_name].to_csv(sep="\t", header=False, index=False)
    table = parse_text(path, text, replace(options, separator="\t"), row_noun="row")
    table.decimal_mark = table.decimal_mark or "."
    table.notes.insert(0, f"The sheet is {sheet_name!r}.")
    return table


def _format_cell(cell: object, decimal_mark: str) -> str:
    """Return a workbook's `cell` as text without tabs or line breaks."""
    if isinstance(cell, float):
        return str(cell).replace(".", decimal_mark)
    return " ".join(str(cell).split())


def _choose_sheet(path: Path, sheets: dict[str, pd.DataFrame]) -> str:
    """Return the only sheet with enough numeric cells. If none has enough, return the one that has the most."""
    numeric_counts = {name: cells.stack().str.match(r"\W?\d").sum() for name, cells in sheets.items() if cells.size}
    if not numeric_counts:
        return next(iter(sheets))
    required_count = min(_MIN_NUMERIC_CELL_COUNT, max(numeric_counts.values()))
    candidates = [name for name, count in numeric_counts.items() if count >= required_count]
    if len(candidates) > 1:
        names = format_list(repr(name) for name in candidates)
        raise ValueError(f"{path} has several sheets with numbers: {names}. Select one with --sheet.")
    return candidates[0]


def read_parquet(path: Path) -> FileTable:
    """Read the Parquet file `path`. A stored pandas index becomes the first columns; lists and bytes become missing."""
    try:
        frame = pd.read_parquet(path)
    except (ValueError, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet ({error}).") from error
    has_default_index = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    index_names = [] if has_default_index else [str(name or "") for name in frame.index.names]
    column_names = index_names + [str(name) for name in frame.columns]
    cells = _relabel_axes(frame.reset_index(drop=has_default_index, allow_duplicates=True))
    return FileTable(path, cells.apply(_mask_unsupported_column), column_names, index_column_count=len(index_names))


def _mask_unsupported_column(column: pd.Series) -> pd.Series:
    if infer_dtype(column) in ("bytes", "mixed"):
        return column.mask(column.notna())
    return column


def _relabel_axes(cells: pd.DataFrame) -> pd.DataFrame:
    """Label the rows from 1 and the columns from 0, as `FileTable` requires."""
    row_count, column_count = cells.shape
    return cells.set_axis(range(1, row_count + 1)).set_axis(range(column_count), axis=1)


def read_numpy(path: Path, signal_selectors: Sequence[str]) -> FileTable:
    """Read the .npy or .npz file `path`. Arrays of equal length become the columns of one table.

    That length is the length of the first array that is named in `signal_selectors`, or else of the longest array.
    """
    stored_arrays = _load_arrays(path)
    arrays = {name: _orient_array(array) for name, array in stored_arrays.items() if array.size > 1}
    if not arrays:
        raise ValueError(f"{path} contains no array with more than one value.")
    row_count = _choose_row_count(path, arrays, signal_selectors)

    named_columns = []
    ignored_names = []
    for name, array in arrays.items():
        if len(array) == row_count:
            named_columns += _split_into_columns(path, name, array)
        else:
            ignored_names.append(name)

    cells = pd.DataFrame({index: _convert_for_pandas(values) for index, (_, values) in enumerate(named_columns)})
    column_names = [name for name, _ in named_columns]
    table = FileTable(path, _relabel_axes(cells), column_names, stored_rate=_find_rate(stored_arrays))
    if ignored_names:
        table.notes.append(f"Arrays of a different length are not used: {format_list(ignored_names)}.")
    return table


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays by name. The array of a .npy file has the empty name."""
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return {"": content}
            return {name: np.asarray(array) for name, array in content.items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is corrupt or contains pickled objects. Save numeric arrays only.") from error


def _orient_array(array: np.ndarray) -> np.ndarray:
    """Return `array` without axes of length 1, and with its observations along the first axis."""
    array = array.squeeze()
    if array.ndim == 2 and is_transposed(*array.shape):
        return array.T
    return array


def _choose_row_count(path: Path, arrays: dict[str, np.ndarray], signal_selectors: Sequence[str]) -> int:
    for selector in signal_selectors:
        if selector in arrays:
            return len(arrays[selector])
    max_length = max(len(array) for array in arrays.values())
    if any(len(array) < max_length and array.size > _MAX_METADATA_SIZE for array in arrays.values()):
        shapes = format_list(f"{name!r} {array.shape}" for name, array in arrays.items())
        raise ValueError(f"{path} contains arrays of different lengths: {shapes}. Select the signal with --columns.")
    return max_length


def _split_into_columns(path: Path, name: str, array: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return (name, values) for each field of a structured array, or each column of a matrix: x[1], x[2], and so on."""
    is_raw_bytes = array.dtype.kind == "V" and not array.dtype.names
    if array.ndim > 2 or array.dtype.kind == "c" or is_raw_bytes:
        raise ValueError(
            f"{path}: {name or 'the array'} has dtype {array.dtype} and shape {array.shape}. "
            "Save real numbers, with one row per observation and one column per channel."
        )
    if array.dtype.names:
        return [column for field in array.dtype.names for column in _split_into_columns(path, field, array[field])]
    if array.ndim == 1:
        return [(name, array)]
    check_column_count(path, array.shape[1])
    return [(f"{name}[{number}]" if name else "", values) for number, values in enumerate(array.T, start=1)]


def _convert_for_pandas(values: np.ndarray) -> np.ndarray:
    """Convert bytes and big-endian numbers, which pandas does not support. Floats become float64."""
    if values.dtype.kind == "S":
        return values.astype(str)
    if values.dtype.kind == "f":
        return values.astype(float)
    return values.astype(values.dtype.newbyteorder("="))


def _find_rate(arrays: dict[str, np.ndarray]) -> SamplingRate | None:
    """Return the rate in a scalar with a name such as fs or sample_rate_hz. A name with a unit takes precedence."""
    rate = None
    for name, array in arrays.items():
        match = _RATE_NAME_REGEX.fullmatch(name)
        if not match or array.size != 1 or array.dtype.kind not in "fiu":
            continue
        unit = (match["unit"] or "").lower()
        value = float(array.item()) * _HERTZ_PER_UNIT.get(unit, 1)
        if not 0 < value < np.inf:
            continue
        if unit:
            rate = SamplingRate(value, "s")
        elif rate is None:
            rate = SamplingRate(value, f"time unit of {name}")
    return rate
