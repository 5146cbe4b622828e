"""`compare`: the entry point that builds a study's design, computes its missing result rows, and returns them.

A result row records the outcome of one method on one replicate (simulated data set) of one cell (grid point).
"""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.typing import ArrayLike
from tqdm import tqdm

from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.parsing import build_design, check_result_rows_fit_in_memory
from ghmm_bayes.study.execution.messages import CallResult
from ghmm_bayes.study.execution.scheduler import TaskScheduler
from ghmm_bayes.study.execution.signals import defer_termination_signals
from ghmm_bayes.study.results import Results
from ghmm_bayes.study.stopping_rule import ReplicatePlan
from ghmm_bayes.study.storage.parquet import read_cache_files
from ghmm_bayes.study.storage.provenance import build_study_metadata, describe_stale_rows
from ghmm_bayes.study.storage.result_cache import ResultCache
from ghmm_bayes.study.storage.schema import CACHE_DIRECTORY_NAME
from ghmm_bayes.study.user_code.modules import isolate_user_imports
from ghmm_bayes.study.user_code.serialization import SerializedDesign
from ghmm_bayes.utils.jit import LOADED_SOURCE_DIGEST, compute_source_digest
from ghmm_bayes.utils.validation import check_integer


def compare(
    study: str | os.PathLike[str] | None = None,
    *,
    snr: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    n: ArrayLike | None = None,
    d: ArrayLike | None = None,
    cells: Sequence[Mapping[str, Any]] | None = None,
    methods: Sequence[Any] | None = None,
    generator: Callable[..., Any] | str | None = None,
    metrics: Sequence[Any] | None = None,
    replicates: int | None = None,
    precision: float | None = None,
    score: str | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    out: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> Results:
    """Run methods on the same simulated replicates, and compare their risks with the Bayes risk.

    Parameters
    ----------
    study : path, optional
        A TOML file with any of the keys from `snr` to `timeout`, or of `settings`. Arguments override it.
    snr, delta, n, d : number or list
        The axes of the grid. By default n = 10,000, d = 2, five values of snr from 0.05 to 4, and δ = 0.002 and 0.01.
    cells : list of dict, optional
        Combinations of settings in place of a full grid, such as ``[dict(n=n, delta=3 / n) for n in (100, 1000)]``.
        A setting that a cell omits comes from the grid.
    methods : list, optional
        Built-in names, ``"module:function"``, functions (see `method`), or dicts such as ``{"method":
        "online_window", "k": 5}``. A dict may also have a ``name``, a lower number of ``replicates``, and a ``sweep``
        such as ``{"k": [1, 5, 25]}``. The reference methods, which are the best known rules for the true model, are
        added automatically. By default every built-in method runs, the slow ones on fewer replicates.
    generator : function, optional
        ``generator(model, n, rng)`` returns ``(X, eta)``, or ``(X, eta, model)`` to give the oracle methods another
        model. Its other parameters become axes of the grid.
    metrics : list, optional
        Additional scores: "delay", "false_flips", "brier", or functions of ``(labels, eta)`` and optionally ``proba``.
    replicates : int, default 100
        Simulated data sets in each cell. With `precision` it is the maximum, by default 10,000.
    precision : float, optional
        Run each method in each cell until the relative standard error of its risk ratio is at most this value.
    score : {"expected", "counted"}, default "expected"
        "expected" scores labels by their Rao–Blackwellised loss, the expected loss given the data, wherever the true
        posterior is known. "counted" always counts their errors.
    seed : int, default 0
    timeout : float, optional
        Seconds after which a call of a method is stopped, and recorded as a failure.
    out : path, optional
        A directory for the result rows, summary, figures and report. Result rows that are already there are reused.
    jobs : int, optional
        Number of worker processes; by default one for each core. Custom functions always run in a worker, so that a
        crash fails only one call.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    progress : bool, default True
        Whether to show a progress bar.
    **settings
        ``title``, and the axes that depart from the standard model: ``tails``, ``correlation``, ``flip_ratio``,
        ``told_snr_factor``, ``told_delta_factor`` and ``told_angle``. See docs/reference/study-settings.md.

    Returns
    -------
    Results

    Examples
    --------
    >>> results = gb.compare(snr=1, delta=0.01, methods=["offline_barrier"], progress=False)
    >>> results.summary.set_index("method").ratio.round(1).to_dict()
    {'bayes_offline': 1.0, 'offline_barrier': 1.0}
    """
    design_arguments = {
        "snr": snr,
        "delta": delta,
        "n": n,
        "d": d,
        "cells": cells,
        "methods": methods,
        "generator": generator,
        "metrics": metrics,
        "replicates": replicates,
        "seed": seed,
        "timeout": timeout,
        "precision": precision,
        "score": score,
        **settings,
    }
    job_count = None if jobs is None or jobs == -1 else check_integer("jobs", jobs)  # −1 means all, as in joblib
    if compute_source_digest() != LOADED_SOURCE_DIGEST:
        raise ValueError("ghmm_bayes has changed on disk since it was imported; restart Python to run a study")

    output_directory = None if out is None else Path(out)
    study_directory = None if study is None else str(Path(study).resolve().parent)
    user_directories = [os.getcwd()] if study_directory is None else [study_directory, os.getcwd()]
    create_scheduler = functools.partial(
        TaskScheduler,
        jobs=job_count,
        dask_address=scheduler,
        worker_sys_path=[*sys.path, *user_directories],  # from which workers import only libraries and compiled modules
    )
    with isolate_user_imports(study_directory, os.getcwd()):
        design = build_design(study, design_arguments)
        serialized_design, cache = _open_cache(design, output_directory, bool(scheduler or design.timeout))
        rows = _compute_result_rows(serialized_design, cache, create_scheduler, progress)
        results = Results(rows.to_pandas(), build_study_metadata(serialized_design).to_json())
    if output_directory:
        results.save(output_directory)
    return results


def _open_cache(
    design: Design, output_directory: Path | None, requires_workers: bool
) -> tuple[SerializedDesign, ResultCache]:
    """Fingerprint `design`, load the stored result rows, and warn about those that a change has invalidated."""
    stored_files = []
    if output_directory:
        (output_directory / CACHE_DIRECTORY_NAME).mkdir(parents=True, exist_ok=True)
        stored_files = read_cache_files(output_directory)
    stored_imports = {}
    for stored_file in stored_files:
        stored_imports.update(stored_file.metadata.imports)

    serialized_design = SerializedDesign(design, stored_imports, requires_workers)
    cache = ResultCache(serialized_design, stored_files, output_directory)
    if stored_files:
        for message in describe_stale_rows(cache.files, build_study_metadata(serialized_design)):
            warnings.warn(message, stacklevel=3)  # the caller of `compare`
    return serialized_design, cache


def _compute_result_rows(
    serialized_design: SerializedDesign,
    cache: ResultCache,
    create_scheduler: Callable[..., TaskScheduler],
    show_progress: bool,
) -> pa.Table:
    """Alternate between computing the missing result rows and updating the plan, until both are complete."""
    plan = ReplicatePlan(serialized_design.design)
    progress_bar = tqdm(unit="result", disable=not show_progress, delay=0.1)
    scheduler = None  # created on demand, because a fully cached study needs no workers and no cluster

    def collect_calls(calls: list[CallResult]) -> None:
        cache.add_calls(calls)
        progress_bar.update(sum(len(call.replicate_indices) for call in calls))

    with progress_bar, defer_termination_signals(), contextlib.ExitStack() as cleanup:
        cleanup.callback(cache.flush)
        while True:
            target_row_count = int(plan.target_counts.sum())
            check_result_rows_fit_in_memory(target_row_count)
            cached_rows = cache.select_rows(plan.target_counts)
            is_missing = cached_rows.find_missing_rows(plan.target_counts)
            if not is_missing.any():
                if plan.update(cached_rows):
                    continue
                break

            progress_bar.total = target_row_count
            progress_bar.n = target_row_count - int(is_missing.sum())
            if scheduler is None:
                scheduler = create_scheduler(serialized_design, collect_calls)
                cleanup.callback(scheduler.close)
            missing_dependencies = scheduler.compute_rows(is_missing)
            cache.flush()
            for dependency in missing_dependencies:
                serialized_design.resolve_dependency(dependency)
            if missing_dependencies:  # fingerprints have changed, so the rows on which the plan was based are stale
                plan = ReplicatePlan(serialized_design.design)
    return cache.build_result_table(cached_rows, plan.noncausal_methods)
