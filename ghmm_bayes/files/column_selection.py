"""Selection of a table's columns by name or number, and the default choice of the signal column."""

import re
from collections.abc import Collection

from ghmm_bayes.files.table import FileTable


def find_columns(table: FileTable, selector: str) -> list[int]:
    """Return the indices of the columns that the user's `selector` refers to.

    Parameters
    ----------
    table : FileTable
    selector : str
        A column name, whose case and bracketed unit are optional; a number starting at 1, as in "2" or "column 2";
        a range such as "2-5"; or the name of a two-dimensional array in an .npz file.

    Returns
    -------
    list of int
        At least one index, starting at 0.

    Raises
    ------
    ValueError
        If `selector` matches no column, or is ambiguous.
    """
    selector = selector.strip()
    matches_by_name = _find_columns_by_name(table.column_names, selector)
    matches_by_number = _find_columns_by_number(len(table.columns), selector)
    if not matches_by_name:
        if not matches_by_number:
            choices = table.format_column_choices(table.columns)
            raise ValueError(f"{table.path} has no column {selector!r}. Its columns are {choices}.")
        return matches_by_number

    array_column_pattern = re.escape(selector) + r"\[\d+\]"
    if all(re.fullmatch(array_column_pattern, table.column_names[column]) for column in matches_by_name):
        return matches_by_name
    if len(matches_by_name) > 1 or (matches_by_number and matches_by_number != matches_by_name):
        candidates = sorted({*matches_by_name, *matches_by_number})
        choices = " or ".join(f"'column {column + 1}'" for column in candidates)
        raise ValueError(f"{table.path}: {selector!r} matches more than one column. Specify {choices}.")
    return matches_by_name


def _find_columns_by_name(column_names: list[str], selector: str) -> list[int]:
    """Return the exact matches, or else the matches that ignore case and a bracketed unit."""
    if not selector:
        return []
    exact_matches = [column for column, name in enumerate(column_names) if name == selector]
    if exact_matches:
        return exact_matches
    return [
        column
        for column, name in enumerate(column_names)
        if selector.casefold() in (name.casefold(), _remove_unit(name).casefold())
    ]


def _remove_unit(name: str) -> str:
    return re.sub(r"\s*[(\[].*[)\]]$", "", name)


def _find_columns_by_number(column_count: int, selector: str) -> list[int]:
    match = re.fullmatch(r"(?:column )?(?P<first>\d+)(?:-(?P<last>\d+))?", selector)
    if not match:
        return []
    first_number = int(match["first"])
    last_number = int(match["last"] or match["first"])
    if not 1 <= first_number <= last_number <= column_count:
        return []
    return list(range(first_number - 1, last_number))


def is_later_column_number(selector: str) -> bool:
    """Return whether `selector` is a number from 2 to 9, or a range that ends with one."""
    return bool(re.fullmatch(r"(column )?(\d+-)?[2-9]", selector))


def find_default_signal_column(table: FileTable, reserved_columns: Collection[int]) -> int:
    """Return the index of the only numeric column of `table` that is not among the time, index and truth columns.

    Those are the `reserved_columns`. Constant columns are ignored if any other remains. Raises ValueError unless
    exactly one column is left.
    """
    candidates = [
        column
        for column in table.columns
        if column not in reserved_columns and table.classify_column(column) == "number"
    ]
    if not candidates:
        raise ValueError(
            f"{table.path} has no column of numbers other than time, index or truth columns. "
            f"If one of its columns ({table.format_column_choices(table.columns)}) is the signal, "
            "select it with --columns."
        )
    if len(candidates) > 1:
        varying_columns = [column for column in candidates if table.cells[column].nunique() > 1]
        candidates = varying_columns or candidates
    if len(candidates) > 1:
        raise ValueError(
            f"{table.path} has several columns that could be the signal: {table.format_column_choices(candidates)}. "
            "Select the signal with --columns, by name or number."
        )
    return candidates[0]
