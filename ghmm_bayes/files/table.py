"""The table of cells that every reader produces, and the conversion of its columns to numbers."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ghmm_bayes.files.cells import (
    MISSING_MARKERS,
    OPTIONAL_EXPONENT_PATTERN,
    CellKind,
    build_grouped_integer_pattern,
    classify_cell,
    classify_cells,
    convert_to_arrow_strings,
    detect_decimal_mark,
    match_strings,
)
from ghmm_bayes.utils.validation import FloatArray

MAX_COLUMN_COUNT = 20_000
MAX_QUOTED_LENGTH = 60  # characters of a cell or a line in an error message

# A table is transposed if it has too few rows to fit a model, and so many columns that they must be the observations.
MIN_UNTRANSPOSED_ROW_COUNT = 10
_MIN_TRANSPOSED_COLUMN_COUNT = 50

_CLASSIFICATION_SAMPLE_SIZE = 50  # cells that decide the kind of a column
_MAX_LISTED_ROWS = 4


class SamplingRate(NamedTuple):
    """A number of observations per unit of time."""

    value: float
    unit: str  # "s", "year", or a phrase such as "unit of column 1"


@dataclass
class FileTable:
    """The cells of one file, independent of its format. Methods identify a column by its index, starting at 0.

    Attributes
    ----------
    path : Path
    cells : DataFrame
        Its columns are labelled 0, 1, and so on. Its index holds the row or line numbers in the file, starting at 1.
    column_names : list of str
        An empty string for a column that has no name.
    notes : list of str
        Messages that tell the user how the file was interpreted. Each stage of reading appends to them.
    row_noun : {"row", "line", "cell"}
        What messages call a row of this file.
    decimal_mark : {".", ",", None}
        If None, it is detected separately in each column.
    thousands_separators : str
        The characters that may group the digits of a number.
    is_semicolon_separated : bool
        Spreadsheets that separate cells with semicolons write one thousand as 1.000.
    index_column_count : int
        Number of leading columns that the file itself marks as row labels, such as a stored pandas index.
    stored_rate : SamplingRate or None
        The rate that the file states, as opposed to one that is derived from a time column.
    """

    path: Path
    cells: pd.DataFrame
    column_names: list[str]
    notes: list[str] = field(default_factory=list)
    row_noun: str = "row"
    decimal_mark: str | None = None
    thousands_separators: str = ""
    is_semicolon_separated: bool = False
    index_column_count: int = 0
    stored_rate: SamplingRate | None = None

    @property
    def columns(self) -> range:
        """The indices of all columns."""
        return range(len(self.column_names))

    def get_display_name(self, column: int) -> str:
        """Return the name of `column`, or a substitute such as "column 2" if it has none."""
        return self.column_names[column] or f"column {column + 1}"

    def format_column_names(self, columns: Iterable[int]) -> str:
        """List the display names of `columns` for a message."""
        return format_list(self.get_display_name(column) for column in columns)

    def format_column_choices(self, columns: Iterable[int]) -> str:
        """List `columns` with the numbers that select them, as in "1 'time', 2 'current'"."""
        choices = []
        for column in columns:
            name = self.column_names[column]
            choices.append(f"{column + 1} {name!r}" if name else str(column + 1))
        return format_list(choices)

    def get_strings(self, column: int) -> pa.Array:
        """Return the (row_count,) cells of `column` as trimmed strings, with null for a missing cell."""
        strings = pc.utf8_trim(convert_to_arrow_strings(self.cells[column]), ' \t"\xa0')
        is_missing = pc.is_in(strings, pa.array(MISSING_MARKERS))
        return pc.if_else(is_missing, None, strings)

    def classify_column(self, column: int) -> CellKind:
        """Return the kind of `column`, from its dtype or else from an evenly spaced sample of its cells."""
        dtype_kind = self.cells[column].dtype.kind
        if dtype_kind in "mM":
            return "date"
        if dtype_kind in "fiu":
            return "number" if self.cells[column].count() else "missing"
        strings = self.get_strings(column).drop_null()
        stride = 1 + len(strings) // _CLASSIFICATION_SAMPLE_SIZE
        return classify_cells(strings[::stride].to_pylist())

    def parse_numbers(self, column: int) -> FloatArray:
        """Return the (row_count,) values of `column`, with NaN for a cell that is missing, invalid or ambiguous."""
        if self.cells[column].dtype.kind in "fiub":
            return self.cells[column].to_numpy(dtype=float, na_value=np.nan)
        strings = self.get_strings(column)
        if self.decimal_mark == ".":
            with contextlib.suppress(pa.ArrowInvalid):  # fast path: every cell is a well-formed number
                return np.asarray(strings.cast(pa.float64()))

        strings = pc.replace_substring(strings, "\N{MINUS SIGN}", "-")
        if self.thousands_separators:
            strings = _remove_thousands_separators(strings, self.thousands_separators)
        decimal_mark = self._choose_decimal_mark(strings)
        mantissa_pattern = rf"(\d+[{decimal_mark}]?\d*|[{decimal_mark}]\d+)" if decimal_mark else r"\d+"
        is_number = match_strings(strings, rf"[-+]?{mantissa_pattern}{OPTIONAL_EXPONENT_PATTERN}")
        numbers = pc.utf8_ltrim(pc.if_else(is_number, strings, None), "+")
        return np.asarray(pc.replace_substring(numbers, ",", ".").cast(pa.float64()))

    def _choose_decimal_mark(self, strings: pa.Array) -> str | None:
        """Return the decimal mark for the `strings` of one column, or None if only its integers are unambiguous."""
        decimal_mark = self.decimal_mark or detect_decimal_mark(strings)
        if decimal_mark:
            return decimal_mark
        # 1.234 may mean 1234 in a semicolon-separated file, or in a column that also contains a value such as 987.
        if self.is_semicolon_separated or match_strings(strings, r"-?\d{3}").any():
            return None
        return "."

    def check_parsed_values(self, column: int, values: FloatArray) -> None:
        """Raise ValueError if a cell of `column` is not missing, but its element of `values` is not finite."""
        if np.isfinite(values).all():
            return
        strings = self.get_strings(column)
        invalid_indices = np.flatnonzero(~np.isfinite(values) & np.asarray(strings.is_valid()))
        if not len(invalid_indices):
            return
        row_number = self.cells.index[invalid_indices[0]]
        cell = strings[invalid_indices[0]].as_py()[:MAX_QUOTED_LENGTH]
        location = f"{self.path}, {self.row_noun} {row_number}"
        raise ValueError(f"{location}: {cell!r} in {self.get_display_name(column)} {_describe_invalid_cell(cell)}.")


def _remove_thousands_separators(strings: pa.Array, separators: str) -> pa.Array:
    """Remove the `separators` from the strings in which they group digits in threes."""
    is_grouped = match_strings(strings, build_grouped_integer_pattern(separators) + r"([.,]\d*)?")
    return pc.if_else(is_grouped, pc.replace_substring_regex(strings, f"[{separators}]", ""), strings)


def _describe_invalid_cell(cell: str) -> str:
    is_number_like = classify_cell(cell) == "number"
    if is_number_like and "inf" in cell.lower():
        return "is infinite. Correct it, or write NA if it is missing"
    if is_number_like and re.fullmatch(r"[-+]?\d+([.,'\s]\d+)+", cell):
        return "is ambiguous. Specify the decimal mark with --decimal, or write numbers without thousands separators"
    return "is not a number or time in the format of its column. Correct it, or write NA if it is missing"


def is_transposed(row_count: int, column_count: int) -> bool:
    """Return whether a table of this shape must have one column, instead of one row, per observation."""
    return row_count < MIN_UNTRANSPOSED_ROW_COUNT and column_count >= _MIN_TRANSPOSED_COLUMN_COUNT


def check_column_count(path: Path, column_count: int) -> None:
    """Raise ValueError if the `column_count` of the file `path` exceeds `MAX_COLUMN_COUNT`."""
    if column_count > MAX_COLUMN_COUNT:
        raise ValueError(
            f"{path} has {column_count:,} columns; the limit is {MAX_COLUMN_COUNT:,}. Save one row per observation."
        )


def format_list(items: Iterable[object], max_count: int = 12) -> str:
    """Join the first `max_count` of `items` with commas, and count the others, as in "a, b and 3 more"."""
    items = list(items)
    text = ", ".join(str(item) for item in items[:max_count])
    if len(items) > max_count:
        text += f" and {len(items) - max_count} more"
    return text


def format_rows(row_noun: str, row_numbers: Iterable[object]) -> str:
    """List the first few `row_numbers` for a message, as in "line 2, 4, 7, 8 and 3 more"."""
    return f"{row_noun} {format_list(row_numbers, _MAX_LISTED_ROWS)}"
