"""Reading and writing result rows as Parquet files.

The cache directory is append-only and every file is written atomically, so killing a study cannot corrupt it.
"""

import json
import math
import uuid
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ghmm_bayes.study.storage import schema
from ghmm_bayes.study.storage.metadata import JsonObject, StudyMetadata
from ghmm_bayes.utils.atomic_write import replace_atomically


class ResultFile(NamedTuple):
    """The contents of one Parquet file."""

    rows: pa.Table
    metadata: StudyMetadata


def write_result_file(path: Path, rows: pa.Table, metadata: StudyMetadata) -> None:
    """Write result `rows` to `path` atomically, with `metadata` embedded as JSON."""
    annotated_rows = rows.replace_schema_metadata({schema.METADATA_KEY: json.dumps(metadata.to_json())})
    with replace_atomically(path) as temporary_path:
        pq.write_table(annotated_rows, temporary_path)


def read_result_file(path: Path) -> ResultFile:
    """Read a file of the current or an earlier format, and convert it to the current schema.

    A setting or measurement that the file lacks is filled with its default. Raises ValueError if the file is corrupt,
    or has a newer format.
    """
    try:
        with pq.ParquetFile(path) as parquet_file:
            stored_metadata = json.loads(parquet_file.schema_arrow.metadata[schema.METADATA_KEY])
            rows = parquet_file.read().replace_schema_metadata()
    except pa.ArrowInvalid, KeyError, TypeError:
        raise ValueError(
            f"{path} is corrupt, or is not a result file of a study; move it elsewhere to recompute its result rows"
        ) from None

    format_version = stored_metadata["format"]
    if format_version > schema.FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {format_version}, but this ghmm-bayes reads formats up to {schema.FORMAT_VERSION}; "
            "upgrade to read it"
        )
    if format_version == 1:
        stored_metadata = _migrate_format_1_metadata(stored_metadata)
    metadata = StudyMetadata.from_json(stored_metadata)
    if format_version == 1:
        rows = _migrate_format_1_rows(rows, metadata)
    return _fill_missing_columns(rows, metadata)


def append_cache_file(output_directory: Path, rows: pa.Table, metadata: StudyMetadata) -> None:
    """Write result `rows` to a new file in the cache directory of `output_directory`."""
    path = output_directory / schema.CACHE_DIRECTORY_NAME / f"{uuid.uuid4().hex}.parquet"
    write_result_file(path, rows, metadata)


def read_cache_files(output_directory: Path) -> list[ResultFile]:
    """Read every file in the cache directory of `output_directory`, oldest first."""
    cache_directory = output_directory / schema.CACHE_DIRECTORY_NAME
    paths = cache_directory.glob("[!.]*.parquet")  # a leading dot marks an unfinished write
    return [read_result_file(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]


def _fill_missing_columns(rows: pa.Table, metadata: StudyMetadata) -> ResultFile:
    """Add the columns that were introduced after the file was written, and put all columns in schema order."""
    defaults = dict.fromkeys(schema.MEASUREMENT_COLUMNS, math.nan)
    defaults.update(schema.OUTCOME_DEFAULTS)
    defaults.update(schema.SETTING_DEFAULTS)
    for name in defaults.keys() - set(rows.column_names):
        rows = rows.append_column(name, pa.repeat(defaults[name], len(rows)))

    setting_names = list(dict.fromkeys([*schema.REQUIRED_SETTINGS, *metadata.setting_names, *schema.SETTING_DEFAULTS]))
    column_names = [*setting_names, *schema.KEY_COLUMNS, *schema.MEASUREMENT_COLUMNS, *metadata.metric_names]
    return ResultFile(rows.select(column_names), replace(metadata, setting_names=setting_names))


def _migrate_format_1_metadata(stored: JsonObject) -> JsonObject:
    """Add the keys that format 2 introduced."""
    methods = [
        {**method, "family": method["name"], "sweep": {}, "is_added": False, "exact_risks": {}}
        for method in stored["methods"]
    ]
    return {
        **stored,
        "format": 2,
        "settings": list(stored["grid"]),
        "cells": None,
        "methods": methods,
        "metrics": [],
        "generator": None,
        "timeout": None,
        "precision": None,
        "score": schema.SCORE_COUNTED,
        "imports": {},
    }


def _migrate_format_1_rows(rows: pa.Table, metadata: StudyMetadata) -> pa.Table:
    """Add the key columns that format 2 introduced. In format 1 the reference method was the filter or the smoother."""
    online_names = pa.array([method.name for method in metadata.methods if method.online], pa.string())
    is_online = pc.is_in(rows["method"], online_names)
    rows = rows.append_column("reference", pc.if_else(is_online, "bayes_online", "bayes_offline"))
    return rows.append_column("data", pc.cast(rows["seed"], pa.string()))
