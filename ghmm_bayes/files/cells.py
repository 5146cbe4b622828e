"""Classification of text cells as numbers, dates, text or missing values, and detection of the decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ghmm_bayes.utils.validation import BoolArray

type CellKind = Literal["missing", "number", "date", "text"]

MISSING_MARKERS = frozenset(
    ["", ".", "NA", "na", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NAN", "null", "NULL"]
    + ["#NV", "#N/D", "#N/B"]  # Excel's #N/A in other languages
)
FORMULA_ERROR_PATTERN = r"#[A-Z/0]+[!?]"  # #DIV/0!
OPTIONAL_EXPONENT_PATTERN = r"([eE][-+]?\d+)?"

_MONTH_NAME_PATTERN = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_PREFIX_PATTERNS = (
    r"\d+(?P<delimiter>[-/])\w+(?P=delimiter)\d+",  # 2024-01-31 or 31/Jan/2024
    r"(\d\d?\.\d\d?\.\d{2,4}|\d{4}\.\d\d\.\d\d)\b",  # 31.01.2024 or 2024.01.31
    r"\d{8}[ T]\d\d",  # 20240131T09
    rf"\d\d? {_MONTH_NAME_PATTERN},? \d{{4}}",  # 31 January 2024
    rf"(\w{{3}},? )?{_MONTH_NAME_PATTERN} +\d\d?,? \d\d",  # Wed, Jan 31, 2024
    r"\d{4}(-\d\d|\W?[QM]\d)",  # 2024-01, 2024Q1 or 2024m1
    r"\d\d?/\d{4}$",  # 01/2024
    r"(\d+ days?,? )?\d+:\d\d",  # 09:50 or 2 days 09:50
)
_DATE_REGEX = re.compile(f"({'|'.join(_DATE_PREFIX_PATTERNS)}).*", re.IGNORECASE)

# These also match malformed numbers, so that such a cell is reported as invalid instead of being ignored as text.
_NUMBER_LIKE_PATTERNS = (
    r"\d[\d\W]*(e[-+]?\d+)?",  # 1.5e-3 or 1,234
    r"\d+[.,]\d+\D*",  # 1.5 pA
    r"\d+\s\D{1,3}",  # 15 pA
    r"inf(inity)?",
)
_NUMBER_LIKE_REGEX = re.compile(
    rf"\W{{0,2}}({'|'.join(_NUMBER_LIKE_PATTERNS)})|{FORMULA_ERROR_PATTERN}",
    re.IGNORECASE,
)


def classify_cell(cell: str) -> CellKind:
    """Return the kind of value that a trimmed cell resembles. A "number" or a "date" may still fail to parse."""
    if cell in MISSING_MARKERS:
        return "missing"
    if _DATE_REGEX.fullmatch(cell):
        return "date"
    if _NUMBER_LIKE_REGEX.fullmatch(cell):
        return "number"
    return "text"


def classify_cells(cells: Iterable[str]) -> CellKind:
    """Return the most frequent kind among the cells that are not missing, or "missing" if there are none.

    Ties are resolved in the order "number", "date", "text".
    """
    counts = Counter(classify_cell(cell) for cell in cells)
    kinds: tuple[CellKind, ...] = ("number", "date", "text")
    majority_kind = max(kinds, key=lambda kind: counts[kind])
    return majority_kind if counts[majority_kind] else "missing"


def build_grouped_integer_pattern(thousands_separators: str) -> str:
    """Return a regular expression for an integer such as 1,234,567, grouped by any of `thousands_separators`."""
    return rf"[-+]?[1-9]\d{{0,2}}([{thousands_separators}]\d{{3}})+"


def detect_decimal_mark(cells: pa.Array) -> str | None:
    """Return the decimal mark, "." or ",", that most of the unambiguous `cells` use, or None if there are none.

    0,25 is unambiguous. 1,234 is not, because its comma may be a thousands separator.
    """
    counts = {}
    for mark in ".,":
        is_decimal = match_strings(cells, rf"[-+]?\d*[{mark}]\d+{OPTIONAL_EXPONENT_PATTERN}")
        is_grouped_integer = match_strings(cells, build_grouped_integer_pattern(mark))
        counts[mark] = np.sum(is_decimal & ~is_grouped_integer)
    if not any(counts.values()):
        return None
    return max(counts, key=lambda mark: counts[mark])


def convert_to_arrow_strings(values: pd.Series) -> pa.Array:
    """Return the `values` of a series of any dtype as one contiguous Arrow array of strings."""
    chunked_array = pa.table({"text": values.astype("string[pyarrow]")})["text"]
    return chunked_array.combine_chunks().cast(pa.string())


def match_strings(strings: pa.Array, pattern: str) -> BoolArray:
    """Return a mask of the `strings` that match the regular expression `pattern` in full. A null does not match.

    Unlike the `re` module, Arrow matches in time linear in the length of the string.
    """
    return np.asarray(pc.match_substring_regex(strings, f"^({pattern})$").fill_null(False))
