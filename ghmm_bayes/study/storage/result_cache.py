"""The cache of result rows, which lets a study resume, or grow, without repeating work.

A result row is identified by (data digest, method fingerprint, replicate index). It is reused only if those match the
current design, and if it has every current metric with the same fingerprint.
"""

import itertools
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ghmm_bayes.study.design.methods import select_reference
from ghmm_bayes.study.execution.messages import CallResult
from ghmm_bayes.study.storage import schema
from ghmm_bayes.study.storage.parquet import ResultFile, append_cache_file
from ghmm_bayes.study.storage.provenance import build_study_metadata
from ghmm_bayes.study.user_code.serialization import SerializedDesign
from ghmm_bayes.utils.validation import BoolArray, IntArray

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}

# The time between writes grows with the time that a study has run, so that a long study does not write many files.
_MIN_FLUSH_INTERVAL = 0.5  # seconds
_MAX_FLUSH_INTERVAL = 30
_FLUSH_INTERVAL_PER_ELAPSED_SECOND = 0.01
_MAX_PENDING_CALLS = 100_000


class CachedRows(NamedTuple):
    """Distinct result rows of the current design, sorted by cell, then replicate, then method."""

    measurements: pa.Table  # `MEASUREMENT_COLUMNS` and the metrics
    cell_indices: IntArray  # (row_count,), into `Design.cells`
    replicate_indices: IntArray  # (row_count,)
    method_indices: IntArray  # (row_count,), into `Design.methods`

    def find_missing_rows(self, target_counts: IntArray) -> BoolArray:
        """Return a mask of the result rows that must still be computed.

        Parameters
        ----------
        target_counts : (cell_count, method_count) array of int
            Number of replicates required for each cell and method.

        Returns
        -------
        (cell_count, target_counts.max(), method_count) array of bool
        """
        replicate_indices = np.arange(target_counts.max())
        is_missing = replicate_indices[None, :, None] < target_counts[:, None, :]
        is_missing[self.cell_indices, self.replicate_indices, self.method_indices] = False
        return is_missing


class ResultCache:
    """The stored and the newly computed result rows of a study.

    Parameters
    ----------
    serialized_design : SerializedDesign
        The design, with its fingerprints.
    stored_files : list of ResultFile
        From earlier runs in the same output directory.
    output_directory : Path or None
        Where to store new result rows. With None they are only kept in memory.

    Attributes
    ----------
    files : list of ResultFile
        The successful stored result rows, and all new ones that have been flushed.
    """

    def __init__(
        self, serialized_design: SerializedDesign, stored_files: list[ResultFile], output_directory: Path | None
    ) -> None:
        self._serialized_design = serialized_design
        self._design = serialized_design.design
        self._output_directory = output_directory
        # A failure may be transient, such as a missing library, so result rows with an error are computed again.
        self.files = [ResultFile(rows.filter(pc.equal(rows["error"], "")), metadata) for rows, metadata in stored_files]
        self._pending_calls: list[CallResult] = []
        self._start_time = time.monotonic()
        self._last_flush_time = self._start_time

        cells = self._design.cells
        self._setting_columns = {  # each has one element per cell
            name: pa.array(schema.unify_column_type([cell.settings[name] for cell in cells]))
            for name in cells[0].settings
        }

    def add_calls(self, calls: list[CallResult]) -> None:
        """Buffer finished `calls`, and flush the buffer if it is full or a write is due."""
        self._pending_calls += calls
        now = time.monotonic()
        interval = _MIN_FLUSH_INTERVAL + _FLUSH_INTERVAL_PER_ELAPSED_SECOND * (now - self._start_time)
        is_write_due = now - self._last_flush_time > min(interval, _MAX_FLUSH_INTERVAL)
        if (self._output_directory and is_write_due) or len(self._pending_calls) > _MAX_PENDING_CALLS:
            self.flush()

    def flush(self) -> None:
        """Convert the buffered calls to result rows, and write them to the output directory if there is one."""
        if self._pending_calls:
            rows = self._convert_calls(self._pending_calls)
            metadata = build_study_metadata(self._serialized_design)
            self.files.append(ResultFile(rows, metadata))
            if self._output_directory:
                append_cache_file(self._output_directory, rows, metadata)
        self._pending_calls = []
        self._last_flush_time = time.monotonic()

    def select_rows(self, target_counts: IntArray) -> CachedRows:
        """Return the flushed result rows that match the design. Of duplicates, the oldest is used.

        Parameters
        ----------
        target_counts : (cell_count, method_count) array of int
            Only replicates with a smaller index are selected.
        """
        measurement_names = [*schema.MEASUREMENT_COLUMNS, *(metric.name for metric in self._design.metrics)]
        rows = self._concatenate_files_with_current_metrics()
        cell_indices = _find_indices(rows["data"], self._serialized_design.compute_data_fingerprints())
        method_indices = _find_indices(rows["fingerprint"], self._serialized_design.compute_method_fingerprints())
        replicate_indices = rows["replicate"].to_numpy()
        is_in_design = (cell_indices >= 0) & (method_indices >= 0)
        matching = np.flatnonzero(is_in_design & (replicate_indices < target_counts[cell_indices, method_indices]))

        cell_count, method_count = target_counts.shape
        sort_keys = np.ravel_multi_index(
            (cell_indices[matching], replicate_indices[matching], method_indices[matching]),
            (cell_count, target_counts.max(), method_count),
        )
        _, first_occurrences = np.unique(sort_keys, return_index=True)
        selected = matching[first_occurrences]
        measurements = rows.select(measurement_names).take(selected)
        return CachedRows(measurements, cell_indices[selected], replicate_indices[selected], method_indices[selected])

    def build_result_table(self, rows: CachedRows, noncausal_methods: set[int]) -> pa.Table:
        """Return `rows` with all columns. `noncausal_methods`, given by index, count as offline in every cell."""
        measurements = dict(zip(rows.measurements.column_names, rows.measurements.columns, strict=True))
        measurements["looks_ahead"] = np.isin(rows.method_indices, list(noncausal_methods))
        return self._add_key_columns(measurements, rows.cell_indices, rows.replicate_indices, rows.method_indices)

    def _concatenate_files_with_current_metrics(self) -> pa.Table:
        """Return the identifying columns, measurements and metrics of the files that have every current metric."""
        metric_fingerprints = self._serialized_design.compute_metric_fingerprints()
        column_types = {
            **{name: schema.KEY_COLUMNS[name] for name in ("data", "fingerprint", "replicate")},
            **schema.MEASUREMENT_COLUMNS,
            **dict.fromkeys(metric_fingerprints, float),
        }
        arrow_schema = pa.schema({name: _ARROW_TYPES[column_type] for name, column_type in column_types.items()})
        tables = [arrow_schema.empty_table()]
        for rows, metadata in self.files:
            stored_fingerprints = {metric.name: metric.fingerprint for metric in metadata.metrics}
            if metric_fingerprints.items() <= stored_fingerprints.items():
                tables.append(rows.select(list(column_types)))
        return pa.concat_tables(tables)

    def _convert_calls(self, calls: list[CallResult]) -> pa.Table:
        """Return one result row for each replicate of each call."""
        cell_indices, method_indices, replicate_lists, seconds, outcomes, scores = zip(*calls, strict=True)
        call_of_row = np.repeat(
            np.arange(len(calls)), [len(replicate_indices) for replicate_indices in replicate_lists]
        )

        # The replicates of one call share its time and outcome, and each has its own scores.
        outcome_columns = zip(schema.OUTCOME_DEFAULTS, zip(*outcomes, strict=True), strict=True)
        columns = {}
        for name, values in [("seconds", seconds), *outcome_columns]:
            columns[name] = pa.array(values, _ARROW_TYPES[schema.MEASUREMENT_COLUMNS[name]]).take(call_of_row)
        metric_types = {metric.name: float for metric in self._design.metrics}
        score_matrix = np.concatenate(scores)
        for index, (name, column_type) in enumerate({**schema.SCORE_COLUMNS, **metric_types}.items()):
            columns[name] = score_matrix[:, index].astype(column_type)

        return self._add_key_columns(
            {name: columns[name] for name in [*schema.MEASUREMENT_COLUMNS, *metric_types]},
            cell_indices=np.array(cell_indices)[call_of_row],
            replicate_indices=np.fromiter(itertools.chain.from_iterable(replicate_lists), np.int64),
            method_indices=np.array(method_indices)[call_of_row],
        )

    def _add_key_columns(
        self,
        measurements: dict[str, Any],
        cell_indices: IntArray,
        replicate_indices: IntArray,
        method_indices: IntArray,
    ) -> pa.Table:
        """Return a table of the settings, `KEY_COLUMNS` and `measurements`. All arrays have one element per row."""
        cells = self._design.cells
        methods = self._design.methods
        is_declared_online = np.array([method.online for method in methods])[method_indices]
        is_online = is_declared_online & ~np.asarray(measurements["looks_ahead"])
        offline_references = [select_reference(cell.scenario, is_online=False) for cell in cells]
        online_references = [select_reference(cell.scenario, is_online=True) for cell in cells]
        reference_indices = np.where(is_online, len(cells) + cell_indices, cell_indices)
        return pa.table(
            {
                **{name: values.take(cell_indices) for name, values in self._setting_columns.items()},
                "seed": np.full(len(cell_indices), self._design.seed),
                "data": pa.array(self._serialized_design.compute_data_fingerprints()).take(cell_indices),
                "fingerprint": pa.array(self._serialized_design.compute_method_fingerprints()).take(method_indices),
                "replicate": replicate_indices,
                "method": pa.array([method.name for method in methods]).take(method_indices),
                "reference": pa.array(offline_references + online_references).take(reference_indices),
                **measurements,
            }
        )


def _find_indices(column: pa.ChunkedArray, values: list[str]) -> IntArray:
    """Return the index in `values` of each element of `column`, or −1 if it is absent."""
    return pc.index_in(column, pa.array(values)).fill_null(-1).to_numpy()
