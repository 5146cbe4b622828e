"""Atomic file writes: a failure never leaves a partial file, and never destroys an earlier one."""

import itertools
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_PREFIXES = ("=", "+", "-", "@")


@contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def stage_files(output_directory: Path, marker_name: str) -> Iterator[Path]:
    """Yield a temporary directory, and move its files to `output_directory` if the block succeeds.

    The file named `marker_name` is moved last, so its presence means that the set of files is complete.
    """
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(prefix=".writing-", dir=output_directory)
    except OSError as error:
        cause = "it is a file" if output_directory.is_file() else error.strerror
        raise OSError(f"cannot write in the directory {output_directory}: {cause}") from None
    with temporary_directory as directory_name:
        staging_directory = Path(directory_name)
        yield staging_directory
        for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == marker_name):
            path.replace(output_directory / path.name)


def archive_files(directory: Path, file_names: list[str]) -> Path | None:
    """Move the files of `directory` that are named in `file_names` to a new subdirectory ``earlier/NNN``.

    Returns that subdirectory, or None if none of the files exists.
    """
    paths = [directory / name for name in file_names if (directory / name).exists()]
    if not paths:
        return None
    candidates = (directory / "earlier" / f"{number:03}" for number in itertools.count(1))
    archive_directory = next(candidate for candidate in candidates if not candidate.exists())
    archive_directory.mkdir(parents=True)
    for path in paths:
        path.replace(archive_directory / path.name)
    return archive_directory


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_csv(path: Path, table: "pd.DataFrame") -> None:
    """Write `table` to `path` atomically. Text cells are escaped so that a spreadsheet does not evaluate them."""
    import pyarrow as pa
    from pyarrow import csv

    text_columns = table.select_dtypes(exclude=["number", "bool"]).astype("category")
    escaped_columns = {name: column.map(_escape_formula) for name, column in text_columns.items()}
    arrow_table = pa.Table.from_pandas(table.assign(**escaped_columns), preserve_index=False)
    with replace_atomically(path) as temporary_path:
        csv.write_csv(arrow_table, temporary_path)


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{cell}"
    return cell
