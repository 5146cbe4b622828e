"""The header of delimited text: finding it among the lines above the data, and naming the columns from it.

The *preamble* of a text is a dict that maps the number of each non-blank line above the first data row to that line.
"""

import re
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from ghmm_bayes.files.cells import classify_cell, match_strings
from ghmm_bayes.files.dialect import (
    COMMENT_OUT_ADVICE,
    RowFormat,
    TextSource,
    is_comment,
    remove_comment_prefix,
    split_line,
)
from ghmm_bayes.files.table import FileTable, format_list, format_rows
from ghmm_bayes.files.time_columns import is_time_or_index_name

_MAX_NAME_LENGTH = 200
_MAX_QUOTED_TITLE_LENGTH = 40
_MAX_INSPECTED_LINE_COUNT = 400  # lines that are compared with a first row of the form 0, 1, 2

_UNIT_REGEX = re.compile(r"[(\[].*[)\]]|[fpnuµμmkM]?(s|sec|A|V|S|Hz|m|N)|seconds|min|h|a\.?u\.?|counts|%|-")
# Names in a space-separated header may themselves contain spaces. These alternative separators are tried in order.
_NAME_SEPARATOR_PATTERNS = (
    r"\s{2,}|\t",  # two spaces or a tab
    r"(?<=\S)\s+(?![\s(\[])",  # any space that does not precede a bracketed unit
)


class Header(NamedTuple):
    """The column names of a text. Both lists are empty if it has no header."""

    line_numbers: list[int]  # of the names, and of the units if they have a line of their own
    names: list[str]


def find_header(preamble: dict[int, str], row_format: RowFormat) -> Header:
    """Return the last line of `preamble` that has a name for each column. A comment is used only if no other line has.

    If that line consists of units, they are appended to the names on the line above it.
    """
    names_by_line = {}
    for line_number, line in preamble.items():
        names = _split_names(line, row_format)
        if any(names) and row_format.matches_cell_count(names):
            names_by_line[line_number] = names

    for line_number in sorted(names_by_line, key=lambda number: (is_comment(preamble[number]), -number)):
        names = names_by_line[line_number]
        previous_names = names_by_line.get(line_number - 1, [])
        if any(previous_names[1:]) and _is_unit_row(names):
            return Header([line_number - 1, line_number], _append_units(previous_names, units=names))
        # A line whose only text is in its first cell is a title that a spreadsheet padded with separators.
        if row_format.is_single_column or any(names[1:]):
            return Header([line_number], names)
    return Header([], [])


def _split_names(line: str, row_format: RowFormat) -> list[str]:
    """Split a candidate header into names, preferring a split that gives one name per column."""
    line = remove_comment_prefix(line)
    names = split_line(line, row_format.separator)
    if row_format.separator != " " or row_format.matches_cell_count(names):
        return names
    if row_format.is_single_column:
        return [" ".join(names)]
    for pattern in _NAME_SEPARATOR_PATTERNS:
        alternative_names = re.split(pattern, line.strip())
        if row_format.matches_cell_count(alternative_names):
            return alternative_names
    return names


def _is_unit_row(cells: list[str]) -> bool:
    """Return whether at least half of the non-empty `cells` are units."""
    is_unit = [bool(_UNIT_REGEX.fullmatch(cell)) for cell in cells if cell]
    return sum(is_unit) >= len(is_unit) / 2


def _append_units(names: list[str], units: list[str]) -> list[str]:
    return [
        f"{name} ({unit.strip('()[]')})" if unit else name for name, unit in zip_longest(names, units, fillvalue="")
    ]


def assign_column_names(table: FileTable, header: Header, preamble: dict[int, str], row_format: RowFormat) -> None:
    """Set the `column_names` and `index_column_count` of `table`, and add notes on the header and the skipped titles.

    A header that omits the name of the first column, as R writes it, takes precedence over `header`.
    """
    row_names_header = _find_row_names_header(table, header, preamble, row_format)
    if row_names_header is not None:
        header = row_names_header
        table.notes.append("The header has one name fewer than the rows have cells, so column 1 is read as row names.")

    names = header.names
    if len(names) > 1 and names[0] in ("", "Unnamed: 0") and all(names[1 : row_format.used_column_count]):
        table.index_column_count = 1  # the index of a pandas or R data frame
    truncated_names = [name[:_MAX_NAME_LENGTH] for name in names[: row_format.column_count]]
    table.column_names = truncated_names + [""] * (row_format.column_count - len(truncated_names))

    if header.line_numbers:
        location = format_rows(table.row_noun, header.line_numbers)
        table.notes.append(f"The header on {location} names {format_list(repr(name) for name in truncated_names)}.")
    titles = [
        f"{line_number} ({line.strip()[:_MAX_QUOTED_TITLE_LENGTH]!r})"
        for line_number, line in preamble.items()
        if line_number not in header.line_numbers
    ]
    if titles:
        table.notes.append(f"Skipped as title: {format_rows(table.row_noun, titles)}.")


def _find_row_names_header(
    table: FileTable, header: Header, preamble: dict[int, str], row_format: RowFormat
) -> Header | None:
    """Return the last line of `preamble` as a header if it names every column but a first one of row names."""
    if not preamble:
        return None
    line_number = max(preamble)
    if line_number in header.line_numbers or is_comment(preamble[line_number]):
        return None
    names = split_line(preamble[line_number], row_format.separator)
    if len(names) == row_format.used_column_count - 1 and _has_row_names(table, names, row_format):
        return Header([line_number], ["", *names])
    return None


def _has_row_names(table: FileTable, names: list[str], row_format: RowFormat) -> bool:
    """Return whether the first column holds row names, given that there is one more column than `names`."""
    column_kinds = row_format.column_kinds
    starts_with_date_and_time = column_kinds[:2] == ["date", "date"]
    if not (table.cells[0].is_unique or starts_with_date_and_time):
        return False
    if is_time_or_index_name(names[0]) and column_kinds[1] == "number" and (np.diff(table.parse_numbers(1)) < 0).any():
        return False  # the second column is not a time, so the name "time" belongs to the first
    last_column = row_format.used_column_count - 1
    if row_format.separator == "," and _has_only_integers(table, last_column - 1, last_column):
        return False  # the extra cell may come from an unquoted decimal comma
    return column_kinds[0] != "number" or _has_only_integers(table, 0)


def _has_only_integers(table: FileTable, *columns: int) -> bool:
    return all(match_strings(table.get_strings(column), r"-?\d+").all() for column in columns)


def check_header_boundary(
    source: TextSource, table: FileTable, preamble: dict[int, str], row_format: RowFormat
) -> None:
    """Raise ValueError if the first row of `table` may be a header, or the last line of `preamble` may be a row."""
    first_row_number = table.cells.index[0]
    first_row = split_line(source.lines[first_row_number], row_format.separator)
    is_unlabelled = not any(table.column_names) and not source.options.skipped_line_count
    is_numbering = first_row == [str(index) for index in range(row_format.used_column_count)]
    if is_unlabelled and is_numbering and _has_only_decimals_after(source, first_row_number, row_format):
        raise source.build_line_error(
            first_row_number,
            "is ambiguous: it may be column numbers or the first row. Add a header above it, or skip it with --skip",
        )
    if _has_malformed_last_line(preamble, first_row, row_format):
        raise source.build_line_error(max(preamble), f"is neither a header nor a row of numbers. {COMMENT_OUT_ADVICE}")


def _has_only_decimals_after(source: TextSource, line_number: int, row_format: RowFormat) -> bool:
    """Return whether lines follow `line_number`, and each of their non-empty cells has a decimal point."""
    later_lines = source.lines.loc[line_number + 1 :].head(_MAX_INSPECTED_LINE_COUNT)
    cells = [cell for line in later_lines for cell in split_line(line, row_format.separator)]
    return bool(cells) and all("." in cell for cell in cells if cell)


def _has_malformed_last_line(preamble: dict[int, str], first_row: list[str], row_format: RowFormat) -> bool:
    """Return whether the last line of `preamble` resembles a data row with an invalid cell, rather than a header."""
    lines = list(preamble.values())
    if not lines or is_comment(lines[-1]):
        return False
    is_below_single_name = row_format.is_single_column and len(lines) > 1 and not is_comment(lines[-2])
    if is_below_single_name and re.search(r"\d[.,]\d+$", lines[-1]):  # such as "about 1.25"
        return True

    cells = split_line(lines[-1], row_format.separator)
    if not cells[0] or not row_format.matches_cell_count(cells):
        return False
    if cells[:1] == first_row[:1]:
        return True
    # Numbers are valid names after a time column, as in "time,1,2".
    return not is_time_or_index_name(cells[0]) and any(classify_cell(cell) == "number" for cell in cells)
