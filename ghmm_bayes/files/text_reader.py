"""The reader of delimited text.

It infers the separator and the format of the rows from the last lines, which are the least likely to be titles. The
table starts at the first line that has this format, and its header is among the lines above that one.
"""

import csv
import gzip
import re
import zlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ghmm_bayes.files.cells import (
    OPTIONAL_EXPONENT_PATTERN,
    build_grouped_integer_pattern,
    classify_cell,
    convert_to_arrow_strings,
    detect_decimal_mark,
    match_strings,
)
from ghmm_bayes.files.dialect import RowFormat, TextOptions, TextSource, detect_separator, is_comment, split_line
from ghmm_bayes.files.table import MIN_UNTRANSPOSED_ROW_COUNT, FileTable, check_column_count, is_transposed
from ghmm_bayes.files.text_header import Header, assign_column_names, check_header_boundary, find_header
from ghmm_bayes.files.text_rows import check_no_summary_row, parse_rows, select_data_lines

MAX_TEXT_BYTES = 10**9

_CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_THOUSANDS_SEPARATORS = ".,' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"

# The format is inferred from a sample of the last lines. Long lines make the sample smaller.
_MIN_SAMPLE_LINE_COUNT = 3
_MAX_SAMPLE_LINE_COUNT = 60
_SAMPLE_CHARACTER_COUNT = 200_000

# One number that contains a comma or a space: 3,5 or 1,234.5 or 1 234.
_NUMBER_WITH_SEPARATOR_REGEX = re.compile(
    rf"[-+]?\d+,\d+{OPTIONAL_EXPONENT_PATTERN}|{build_grouped_integer_pattern(', ')}([.,]\d+)?"
)


class _TextStructure(NamedTuple):
    """Where the table of a text starts, and the format of its rows."""

    row_format: RowFormat
    first_row_number: int
    preamble: dict[int, str]  # the non-blank lines above the first row, by line number
    header: Header
    sample_lines: list[str]  # data lines from all parts of the text


def read_text(path: Path, options: TextOptions) -> FileTable:
    """Read the text file `path`, which may be compressed with gzip. Raises ValueError if it is invalid or ambiguous."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise ValueError(f"{path} contains over {MAX_TEXT_BYTES:,} bytes of text. Save it as Parquet or .npy.")
        text = _decode_text(content, options.encoding)
    except (gzip.BadGzipFile, EOFError, zlib.error, UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as text ({error}).") from error
    if text is None or "\0" in text:
        raise ValueError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text. If it has another encoding, specify --encoding. "
            "If it is an archive, extract it. Otherwise save it as CSV."
        )
    return parse_text(path, text, options)


def _decode_text(content: bytes, encoding: str | None) -> str | None:
    """Decode with `encoding`, or else with the first candidate encoding that is valid. Return None if none is."""
    if encoding:
        return content.decode(encoding)
    # A table has no natural language to score, so the library's heuristics are limited to a single character.
    matches = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=1, threshold=10, cp_isolation=_CANDIDATE_ENCODINGS
    )
    return str(matches.best()) if matches else None


def parse_text(path: Path, text: str, options: TextOptions, row_noun: str = "line") -> FileTable:
    """Parse the table in `text`, or raise ValueError if it is invalid or ambiguous.

    Parameters
    ----------
    path : Path
        The file that `text` came from, for messages.
    text : str
    options : TextOptions
    row_noun : str, default "line"
        What messages call a line of `text`.

    Returns
    -------
    FileTable
        Its cells are strings.
    """
    lines = _split_into_lines(text).iloc[options.skipped_line_count :]
    try:
        return _parse_table(TextSource(path, lines, options, row_noun))
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ValueError(f"{path} is not a table of numbers ({str(error)[:100]}).") from error


def _split_into_lines(text: str) -> pd.Series:
    """Return the lines of `text`, indexed by line number."""
    for line_ending in ("\r\r\n", "\r\n", "\r"):  # Python's csv module can write the first on Windows
        text = text.replace(line_ending, "\n")
    text = text.strip("\ufeff\x1a")  # the byte order mark and the DOS end-of-file marker
    lines = pc.split_pattern(pa.array([text.removesuffix("\n")]), "\n").values
    return pd.Series(pd.arrays.ArrowStringArray(lines), index=pd.RangeIndex(1, len(lines) + 1))


def _parse_table(source: TextSource) -> FileTable:
    comment_numbers = _find_comment_numbers(source.lines)
    has_number = match_strings(convert_to_arrow_strings(source.lines), r"(.*[^\w#%])?\d.*")
    numeric_lines = source.lines[has_number & ~source.lines.index.isin(comment_numbers)]
    if numeric_lines.empty:
        raise source.build_no_table_error()

    last_lines = _sample_last_lines(numeric_lines)
    separator = source.options.separator or detect_separator(last_lines)
    column_count = len(split_line(last_lines[-1], separator))
    transposed_rows = _find_transposed_rows(source.lines, numeric_lines, separator, column_count)
    if transposed_rows is not None:
        return _parse_transposed_rows(source, transposed_rows)
    check_column_count(source.path, column_count)

    structure = _detect_structure(source, numeric_lines, last_lines, separator)
    return _build_table(source, structure, comment_numbers)


def _find_comment_numbers(lines: pd.Series) -> pd.Index:
    """Return the line numbers of the comments. A vectorized match first excludes most lines."""
    candidates = lines[match_strings(convert_to_arrow_strings(lines), r"\s*[#%].*")]
    return candidates.index[[is_comment(line) for line in candidates]]


def _choose_sample_size(numeric_lines: pd.Series) -> int:
    line_count = _SAMPLE_CHARACTER_COUNT // len(numeric_lines.iloc[-1])
    return int(np.clip(line_count, _MIN_SAMPLE_LINE_COUNT, _MAX_SAMPLE_LINE_COUNT))


def _sample_last_lines(numeric_lines: pd.Series) -> list[str]:
    last_lines = numeric_lines.tail(_choose_sample_size(numeric_lines)).tolist()
    # In a short file these include titles such as "Gain: 10", which contain a number but do not start with one.
    lines_starting_with_number = [line for line in last_lines if re.match(r"\W*\d", line)]
    return lines_starting_with_number if len(lines_starting_with_number) > 1 else last_lines


def _find_transposed_rows(
    lines: pd.Series, numeric_lines: pd.Series, separator: str, column_count: int
) -> list[list[str]] | None:
    """Return the cells of each line of the table if the text has one column per observation, and otherwise None."""
    if len(numeric_lines) >= MIN_UNTRANSPOSED_ROW_COUNT:
        return None
    long_lines = lines[lines.str.len() >= column_count]
    is_single_line = len(long_lines) == 1 and column_count > 2
    if not (is_single_line or is_transposed(len(numeric_lines), column_count)):
        return None
    rows = [split_line(line, separator) for line in long_lines]
    return [row for row in rows if len(row) >= column_count - 1]  # a header may have no cell above the row names


def _parse_transposed_rows(source: TextSource, rows: list[list[str]]) -> FileTable:
    """Parse a table in which each of `rows` is a variable. Short rows are aligned at their ends."""
    max_length = max(len(row) for row in rows)
    columns = [[""] * (max_length - len(row)) + row for row in rows]
    if len(columns) > 1 and not columns[0][0] and classify_cell(columns[1][0]) == "number":
        # A number below an empty corner cell is a row name. The prefix keeps it from being parsed as a value.
        columns[1][0] = f"row {columns[1][0]}"
    text = "\n".join("\t".join(cells) for cells in zip(*columns, strict=True))
    options = replace(source.options, separator="\t", skipped_line_count=0)
    table = parse_text(source.path, text, options, row_noun="cell")
    table.notes.insert(0, "The table is transposed, so each line is read as a column.")
    return table


def _detect_structure(
    source: TextSource, numeric_lines: pd.Series, last_lines: list[str], separator: str
) -> _TextStructure:
    """Locate the table with the format of `last_lines`, then refine that format on a sample of the whole table."""
    row_format = RowFormat.from_lines(last_lines, separator)
    data_line_numbers = (line_number for line_number, line in source.lines.items() if row_format.is_data_line(line))
    first_row_number = next(data_line_numbers, None)
    if first_row_number is None:
        raise source.build_no_table_error()
    leading_lines = source.lines.loc[: first_row_number - 1]
    preamble = {line_number: line for line_number, line in leading_lines.items() if line.strip()}

    # A column may be empty in the last lines only.
    stride = 1 + len(numeric_lines) // (3 * _choose_sample_size(numeric_lines))
    spaced_lines = [line for line in numeric_lines.loc[first_row_number::stride] if row_format.is_data_line(line)]
    sample_lines = spaced_lines + last_lines
    row_format = RowFormat.from_lines(sample_lines, separator)
    if _is_separator_inside_numbers(source, sample_lines, preamble, row_format):
        row_format = RowFormat.from_lines(sample_lines, "\t")

    header = find_header(preamble, row_format)
    if row_format.is_single_column and header.line_numbers and not is_comment(preamble[header.line_numbers[-1]]):
        first_row_number = max(preamble) + 1  # blank lines below the header are missing values
    return _TextStructure(row_format, first_row_number, preamble, header, sample_lines)


def _is_separator_inside_numbers(
    source: TextSource, sample_lines: list[str], preamble: dict[int, str], row_format: RowFormat
) -> bool:
    """Return whether a line such as "3,5" is one number instead of two cells. Raise ValueError if it is ambiguous."""
    options = source.options
    if options.separator or row_format.is_single_column:
        return False
    multi_cell_lines = [line.strip() for line in sample_lines if len(split_line(line, row_format.separator)) > 1]
    if not multi_cell_lines or not all(_NUMBER_WITH_SEPARATOR_REGEX.fullmatch(line) for line in multi_cell_lines):
        return False
    if options.decimal_mark == "," and row_format.separator == ",":
        return True

    parts = [re.split("[, ]", line, maxsplit=1) for line in multi_cell_lines]
    left_parts, right_parts = zip(*parts, strict=True)
    if _is_row_counter(left_parts) or find_header(preamble, row_format).line_numbers:
        return False
    if "-0" in left_parts or any(re.match(r"0\d", part) for part in right_parts):  # -0 and 05 are not integers
        return True
    if options.expects_multiple_columns:
        return False
    has_single_name = any("," not in line and not is_comment(line) for line in preamble.values())
    if has_single_name and len(set(right_parts)) > 2:  # a column with two distinct values could be the true states
        return True

    line_number = next(number for number, line in source.lines.items() if line.strip() in multi_cell_lines)
    raise source.build_line_error(
        line_number, "is ambiguous: it may be one number or two columns. Specify --sep and --decimal"
    )


def _is_row_counter(cells: tuple[str, ...]) -> bool:
    """Return whether the last `cells` of a sample, which come from consecutive lines, change by a constant step."""
    consecutive_count = min(len(cells) // 2, _MAX_SAMPLE_LINE_COUNT)
    steps = np.diff([float(cell) for cell in cells[-consecutive_count:]])
    return len(steps) > 1 and len(set(steps)) == 1 and steps[0] != 0


def _build_table(source: TextSource, structure: _TextStructure, comment_numbers: pd.Index) -> FileTable:
    """Parse the rows, determine the format of the numbers, name the columns, and check the first and last rows."""
    row_format = structure.row_format
    separator = row_format.separator
    data_lines, notes = select_data_lines(source, structure.first_row_number, comment_numbers, row_format)
    cells = parse_rows(source, data_lines, row_format)

    decimal_mark = source.options.decimal_mark
    if decimal_mark:
        thousands_separators = _THOUSANDS_SEPARATORS.replace(decimal_mark, "")
    else:
        thousands_separators = ""
        sample_cells = [cell for line in structure.sample_lines for cell in split_line(line, separator)]
        decimal_mark = detect_decimal_mark(pa.array(sample_cells))
    if decimal_mark == ",":
        notes.append("Commas in numbers are read as decimal commas.")

    table = FileTable(
        source.path,
        cells,
        column_names=[],
        notes=notes,
        row_noun=source.row_noun,
        decimal_mark=decimal_mark,
        thousands_separators=thousands_separators,
        is_semicolon_separated=separator == ";",
    )
    # Lines that consist only of separators are not titles.
    preamble = {number: line for number, line in structure.preamble.items() if any(split_line(line, separator))}
    assign_column_names(table, structure.header, preamble, row_format)
    check_no_summary_row(source, cells.index[-1], row_format)
    check_header_boundary(source, table, preamble, row_format)
    return table
