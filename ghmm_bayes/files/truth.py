"""Conversion of a column of true states, which may be numbers or text, to the labels −1 and +1."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ghmm_bayes.files.cells import OPTIONAL_EXPONENT_PATTERN
from ghmm_bayes.files.table import FileTable, format_list

type _StateValue = float | str

_NUMBER_REGEX = re.compile(rf"[-+]?\d*[.,]?\d+{OPTIONAL_EXPONENT_PATTERN}")


def parse_truth(
    truth_columns: Sequence[tuple[FileTable, int]], positive_values_text: str
) -> tuple[NDArray[np.int8], str]:
    """Convert the truth columns of all files to one array of labels.

    The values of all files are pooled before they are mapped to labels, because a short trace may have only one state.

    Parameters
    ----------
    truth_columns : sequence of (FileTable, int)
        The table of each file, and the index of its truth column.
    positive_values_text : str
        The comma-separated values that map to +1. If it is empty, there must be exactly two distinct values, and the
        larger or alphabetically later one maps to +1.

    Returns
    -------
    labels : (total_row_count,) array of int8
        −1 or +1, and 0 for a missing cell.
    note : str
        The mapping, for the user.
    """
    strings = pa.concat_arrays([table.get_strings(column) for table, column in truth_columns])
    encoded = strings.dictionary_encode(null_encoding="encode")
    value_by_code = [None if text is None else _normalize_value(text) for text in encoded.dictionary.to_pylist()]
    distinct_values = sorted(
        {value for value in value_by_code if value is not None},
        key=lambda value: (isinstance(value, str), value),  # numbers before text
    )

    first_table, first_column = truth_columns[0]
    name = first_table.get_display_name(first_column)
    positive_values = _select_positive_values(first_table, name, distinct_values, positive_values_text)
    negative_values = [value for value in distinct_values if value not in positive_values]
    label_by_value = {value: 1 if value in positive_values else -1 for value in distinct_values}
    label_by_code = np.array([0 if value is None else label_by_value[value] for value in value_by_code], np.int8)
    labels = label_by_code[encoded.indices]

    note = (
        f"The truth column is {name}, with +1 for {format_list(positive_values)} "
        f"and -1 for {format_list(negative_values) or 'no value'}"
    )
    missing_count = np.sum(labels == 0)
    if missing_count:
        note += f"; it is missing in {missing_count} row(s)"
    return labels, f"{note}."


def _select_positive_values(
    table: FileTable, column_name: str, distinct_values: list[_StateValue], positive_values_text: str
) -> list[_StateValue]:
    """Return the values that map to +1. `table` and `column_name` appear in error messages."""
    subject = f"{table.path}: the truth column {column_name}"
    if not distinct_values:
        raise ValueError(f"{subject} contains no values.")
    if not positive_values_text:
        if len(distinct_values) != 2:
            example = ",".join(str(value) for value in distinct_values[:2])
            raise ValueError(
                f"{subject} has {len(distinct_values)} distinct value(s), not two: {format_list(distinct_values)}. "
                f'List the values of the state +1, as in --truth "{column_name}={example}".'
            )
        return distinct_values[1:]

    positive_values = [_normalize_value(text.strip()) for text in positive_values_text.split(",")]
    unknown_values = [value for value in positive_values if value not in distinct_values]
    if unknown_values:
        raise ValueError(
            f"{subject} does not contain {format_list(unknown_values)}. Its values are {format_list(distinct_values)}."
        )
    return positive_values


def _normalize_value(text: str) -> _StateValue:
    """Return a canonical value, so that 1, 1.0 and 1,0 are the same state, as are TRUE and True."""
    if _NUMBER_REGEX.fullmatch(text):
        number = float(text.replace(",", "."))
        return int(number) if number.is_integer() else number
    if text.lower() in ("true", "false"):
        return text.capitalize()
    return unicodedata.normalize("NFC", text)
