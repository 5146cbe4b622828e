"""The dialect of delimited text: its comments, its separator, and the format of its data rows."""

import csv
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ghmm_bayes.files.cells import (
    FORMULA_ERROR_PATTERN,
    OPTIONAL_EXPONENT_PATTERN,
    CellKind,
    classify_cell,
    classify_cells,
)
from ghmm_bayes.files.table import MAX_QUOTED_LENGTH

COMMENT_OUT_ADVICE = "Correct the line, or start it with # if it is not data"

# Spreadsheet values such as #N/A and #DIV/0! do not start a comment.
_COMMENT_PREFIX_REGEX = re.compile(rf"\s*(?!#N/?[A-Z]\b|{FORMULA_ERROR_PATTERN})[#%]+")
_DECIMAL_COMMA_REGEX = re.compile(rf"[-+]?\d*,\d+{OPTIONAL_EXPONENT_PATTERN}")


@dataclass(frozen=True)
class TextOptions:
    """The user's options for reading text. A field that is None is detected from the file."""

    separator: str | None = None
    decimal_mark: str | None = None
    skipped_line_count: int = 0
    encoding: str | None = None
    expects_multiple_columns: bool = False  # the user selected a column after the first by its number


@dataclass(frozen=True)
class TextSource:
    """The lines of a text, with the context that is needed to parse them and to report errors in them."""

    path: Path
    lines: pd.Series  # indexed by line number, starting at 1
    options: TextOptions
    row_noun: str  # what messages call a line: "line", "row" in a workbook, or "cell" in a transposed file

    def build_line_error(self, line_number: int, problem: str) -> ValueError:
        """Return an error that quotes a line. `problem` completes the sentence, as in "has 2 cells"."""
        excerpt = self.lines[line_number].strip()[:MAX_QUOTED_LENGTH]
        return ValueError(f"{self.path}, {self.row_noun} {line_number}: {excerpt!r} {problem}.")

    def build_no_table_error(self) -> ValueError:
        """Return the error for a text that has no data rows."""
        if any(line.strip() for line in self.lines):
            return ValueError(f"{self.path} contains no table of numbers.")
        return ValueError(f"{self.path} is empty.")


def is_comment(line: str) -> bool:
    """Return whether `line` starts with # or %."""
    return bool(_COMMENT_PREFIX_REGEX.match(line))


def remove_comment_prefix(line: str) -> str:
    """Return `line` without its leading # or % characters, if it is a comment."""
    prefix = _COMMENT_PREFIX_REGEX.match(line)
    return line[prefix.end() :] if prefix else line


def split_line(line: str, separator: str) -> list[str]:
    """Split `line` into trimmed cells. The `separator` " " matches any run of spaces and tabs."""
    if separator == " ":
        line = line.replace("\t", " ").strip()
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def detect_separator(data_lines: list[str]) -> str:
    """Return the first of tab, semicolon, vertical bar and comma that separates most `data_lines`, or else a space."""
    lines = [re.sub(r'"[^"]*"', "q", line) for line in data_lines]  # a placeholder hides the contents of quotes
    for separator in "\t;|":
        if sum(separator in line for line in lines) > len(lines) / 2:
            return separator

    lines_with_comma = [line for line in lines if "," in line]
    if len(lines_with_comma) <= len(lines) / 2:
        return " "
    decimal_comma_count = sum(_is_space_separated_with_decimal_commas(line) for line in lines_with_comma)
    return " " if decimal_comma_count > len(lines_with_comma) / 2 else ","


def _is_space_separated_with_decimal_commas(line: str) -> bool:
    """Return whether `line` has several space-separated cells, and commas only inside numbers, as in "0,5 1,25"."""
    cells = line.split()
    return len(cells) > 1 and all(_DECIMAL_COMMA_REGEX.fullmatch(cell) for cell in cells if "," in cell)


@dataclass(frozen=True)
class RowFormat:
    """The format that the data rows of a text share.

    Attributes
    ----------
    separator : str
    column_kinds : list of CellKind
        The majority kind of each column, including the empty columns that trailing separators produce.
    used_column_count : int
        Number of columns up to the last one that is not empty.
    """

    separator: str
    column_kinds: list[CellKind]
    used_column_count: int

    @classmethod
    def from_lines(cls, data_lines: list[str], separator: str) -> RowFormat:
        """Infer the format from those `data_lines` that have the most frequent number of cells."""
        rows = [split_line(line, separator) for line in data_lines]
        column_count = statistics.mode(len(row) for row in reversed(rows))  # later lines win a tie
        regular_rows = [row for row in rows if len(row) == column_count]
        columns = list(zip(*regular_rows, strict=True))
        used_column_count = max((index + 1 for index, column in enumerate(columns) if any(column)), default=1)
        return cls(separator, [classify_cells(column) for column in columns], used_column_count)

    @property
    def column_count(self) -> int:
        """Number of columns, including empty trailing ones."""
        return len(self.column_kinds)

    @property
    def is_single_column(self) -> bool:
        """Whether all values are in the first column."""
        return self.used_column_count == 1

    def matches_cell_count(self, cells: list[str]) -> bool:
        """Return whether there is one of `cells` for each used column, ignoring empty trailing cells."""
        return len(cells) >= self.used_column_count and not any(cells[self.column_count :])

    def is_data_line(self, line: str) -> bool:
        """Return whether `line` is a data row. A malformed row counts, so that it is reported instead of skipped."""
        cells = split_line(line, self.separator)
        if not any(cells):
            return self.is_single_column and '""' in line  # pandas writes a missing value as ""
        if is_comment(line) or _is_default_pandas_header(cells):
            return False

        cell_kinds = [classify_cell(cell) for cell in cells]
        if set(cell_kinds) <= {"number", "missing"}:
            return True
        if self.is_single_column and classify_cell(line.strip()) == "number":
            return True
        if not self.matches_cell_count(cells):
            return self._is_ragged_data_line(line, cell_kinds)
        if self.column_kinds[0] in ("number", "date") and cell_kinds[0] != "missing":
            return cell_kinds[0] == self.column_kinds[0]
        return any(
            cell_kind == column_kind and cell_kind in ("number", "date")
            for cell_kind, column_kind in zip(cell_kinds, self.column_kinds, strict=False)
        )

    def _is_ragged_data_line(self, line: str, cell_kinds: list[CellKind]) -> bool:
        """Return whether `line` is a data row with extra cells, or one that a line break inside quotes truncated."""
        used_count = self.used_column_count
        if not self.is_single_column and cell_kinds[:used_count] == self.column_kinds[:used_count]:
            return True
        has_unclosed_quote = line.count('"') % 2 == 1
        return has_unclosed_quote and cell_kinds[0] == self.column_kinds[0] and cell_kinds[0] != "text"


def _is_default_pandas_header(cells: list[str]) -> bool:
    """Return whether `cells` are the header ",0,1,2" that pandas writes for an index and unnamed columns."""
    return cells[0] == "" and cells[1:] == [str(index) for index in range(len(cells) - 1)]
