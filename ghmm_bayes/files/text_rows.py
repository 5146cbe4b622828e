"""The data rows of delimited text: selecting their lines, and splitting them into cells with pyarrow.

Every line becomes a row, is mentioned in a note, or causes an error. None is dropped silently.
"""

import io
import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, InvalidRow, ParseOptions, ReadOptions, read_csv

from ghmm_bayes.files.cells import convert_to_arrow_strings
from ghmm_bayes.files.dialect import COMMENT_OUT_ADVICE, RowFormat, TextSource, split_line
from ghmm_bayes.files.table import format_rows

_SUMMARY_LABEL_REGEX = re.compile(r"(?i)(grand )?(total|sum|mean|average):?")
_MIN_PROSE_WORD_COUNT = 4  # per line


def select_data_lines(
    source: TextSource, first_row_number: int, comment_numbers: pd.Index, row_format: RowFormat
) -> tuple[pd.Series, list[str]]:
    """Select the lines that are rows of the table.

    Parameters
    ----------
    source : TextSource
    first_row_number : int
        Line number of the first data row.
    comment_numbers : Index of int
        Line numbers of all comments.
    row_format : RowFormat

    Returns
    -------
    data_lines : Series of str
        Indexed by line number.
    notes : list of str
        The lines that were skipped, apart from a header and titles.
    """
    lines = source.lines.loc[first_row_number:].drop(comment_numbers, errors="ignore")
    has_value = lines.str.strip(" \t,;|") != ""
    last_row_number = lines.index[has_value][-1]
    lines = lines.loc[:last_row_number]

    # In a single-column file a blank line is a missing value. In a wider file, missing values would leave separators.
    whitespace = " " if row_format.separator == "\t" else " \t"
    is_skipped_blank = (lines.str.strip(whitespace) == "") & (not row_format.is_single_column)

    skipped_numbers = {
        "as empty": lines.index[is_skipped_blank],
        "as comment": comment_numbers[(comment_numbers > first_row_number) & (comment_numbers < last_row_number)],
        "after the last row": source.lines.loc[last_row_number + 1 :].index,
    }
    leading_lines = source.lines.loc[: first_row_number - 1]
    if not any(line.strip() for line in leading_lines):
        skipped_numbers["before the first row"] = leading_lines.index
    notes = [
        f"Skipped {reason}: {format_rows(source.row_noun, line_numbers)}."
        for reason, line_numbers in skipped_numbers.items()
        if len(line_numbers)
    ]
    return lines[~is_skipped_blank], notes


def parse_rows(source: TextSource, data_lines: pd.Series, row_format: RowFormat) -> pd.DataFrame:
    """Split `data_lines` into a DataFrame of strings, with the same index and the columns 0, 1, and so on.

    Raises ValueError for a line whose cells cannot be assigned to the columns.
    """
    cells, ragged_indices = _parse_regular_rows(data_lines, row_format)
    if len(cells) + len(ragged_indices) != len(data_lines):  # pyarrow has joined lines inside quotes
        unmatched_quote_counts = data_lines.str.count('"') % 2
        line_number = data_lines.index[unmatched_quote_counts.argmax()]
        raise ValueError(f"{source.path}, line {line_number}: a quoted cell does not end on its line.")
    cells.index = data_lines.index.delete(ragged_indices)
    cells.columns = range(row_format.column_count)
    if not ragged_indices:
        return cells

    padded_rows = {
        line_number: _pad_ragged_row(source, line_number, line, row_format)
        for line_number, line in data_lines.iloc[ragged_indices].items()
    }
    return pd.concat([cells, pd.DataFrame.from_dict(padded_rows, orient="index")]).sort_index()


def _parse_regular_rows(data_lines: pd.Series, row_format: RowFormat) -> tuple[pd.DataFrame, list[int]]:
    """Return the cells of the lines that have exactly `column_count` of them, and the indices of the other lines."""
    lines = convert_to_arrow_strings(data_lines)
    if row_format.separator == " ":  # collapse each run of whitespace
        lines = pc.binary_join(pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines)), " ")
    content = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer()
    ragged_indices = []

    def record_ragged_row(row: InvalidRow) -> str:
        ragged_indices.append(row.number - 1)
        return "skip"

    names = [str(column) for column in range(row_format.column_count)]
    arrow_table = read_csv(
        io.BytesIO(content.to_pybytes() + b"\n"),
        ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 2),
        ParseOptions(delimiter=row_format.separator, ignore_empty_lines=False, invalid_row_handler=record_ragged_row),
        ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return arrow_table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow")), ragged_indices


def _pad_ragged_row(source: TextSource, line_number: int, line: str, row_format: RowFormat) -> list[str]:
    """Add or remove empty trailing cells, or raise ValueError if a value could end up in the wrong column."""
    cells = split_line(line, row_format.separator)
    if row_format.matches_cell_count(cells) or not any(cells):
        padding = [""] * (row_format.column_count - len(cells))
        return cells[: row_format.column_count] + padding

    used_count = row_format.used_column_count
    is_prose = used_count >= _MIN_PROSE_WORD_COUNT and row_format.column_kinds.count("text") > used_count / 2
    if is_prose:
        raise source.build_no_table_error()
    raise source.build_line_error(
        line_number, f"has {len(cells)} cell(s), but the table has {used_count} column(s). {COMMENT_OUT_ADVICE}"
    )


def check_no_summary_row(source: TextSource, last_row_number: int, row_format: RowFormat) -> None:
    """Raise ValueError if the line `last_row_number` has a label such as "Total"."""
    cells = split_line(source.lines[last_row_number], row_format.separator)
    if any(_SUMMARY_LABEL_REGEX.fullmatch(cell) for cell in cells):
        raise source.build_line_error(last_row_number, "looks like a summary row. Delete the line, or start it with #")
