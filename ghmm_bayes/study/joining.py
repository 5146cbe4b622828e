"""`join_results`: merging the results of several studies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from ghmm_bayes.study.results import Results
from ghmm_bayes.study.storage.metadata import FunctionMetadata, MethodMetadata, StudyMetadata
from ghmm_bayes.study.storage.schema import unify_column_type

_SEPARATION_HINT = "pass names= to keep the studies separate"


def join_results(*results: Results, names: Sequence[str] | None = None) -> Results:
    """Merge the results of several studies, for a common table or figure.

    Parameters
    ----------
    *results : Results
        As returned by `compare` or `load_results`.
    names : list of str, optional
        A name for each study, which becomes the setting ``study`` and keeps their cells separate. Without names, equal
        cells must have equal data, and methods or metrics with the same name must have the same code.

    Returns
    -------
    Results
    """
    if len(results) == 1 and isinstance(results[0], list | tuple):
        results = tuple(results[0])
    _check_arguments(results, names)

    studies = [StudyMetadata.from_json(result.design) for result in results]
    row_tables = [result.replicates for result in results]
    setting_names = [name for study in studies for name in study.setting_names]
    if names is not None:
        row_tables = [rows.assign(study=str(name)) for rows, name in zip(row_tables, names, strict=True)]
        setting_names.append("study")
    setting_names = list(dict.fromkeys(setting_names))

    rows = _concatenate_rows(row_tables, setting_names)
    if names is None:
        _check_same_data(rows, setting_names)
        _check_same_code(rows, studies)
    metadata = replace(
        studies[0],
        title="; ".join(dict.fromkeys(study.title for study in studies)),
        max_replicates=max(study.max_replicates for study in studies),
        setting_names=setting_names,
        methods=_merge_methods(studies),
        metrics=_merge_metrics(studies),
        joined_studies=tuple(component for study in studies for component in study.component_studies),
    )
    return Results(_drop_duplicate_rows(rows, metadata), metadata.to_json())


def _check_arguments(results: tuple[Results, ...], names: Sequence[str] | None) -> None:
    if not results or not all(isinstance(result, Results) for result in results):
        received_types = ", ".join(type(result).__name__ for result in results) or "no arguments"
        raise ValueError(f"join_results takes Results from compare or load_results; got {received_types}")
    if names is None:
        return
    distinct_names = {str(name) for name in names}
    if not len(distinct_names) == len(names) == len(results):
        raise ValueError(f"names must be {len(results)} distinct names, one for each study; got {names!r}")


def _concatenate_rows(row_tables: list[pd.DataFrame], setting_names: list[str]) -> pd.DataFrame:
    """Concatenate result rows. A setting that only some studies have is "default" in the others."""
    rows = pd.concat(row_tables, ignore_index=True)
    for name in setting_names:
        has_mixed_types = rows[name].dtype == object
        if has_mixed_types or rows[name].isna().any():
            rows[name] = unify_column_type(["default" if pd.isna(value) else value for value in rows[name]])
    return rows


def _drop_duplicate_rows(rows: pd.DataFrame, metadata: StudyMetadata) -> pd.DataFrame:
    """Keep one result row for each (cell, replicate, method), preferring a success, with every study's metrics."""
    key_columns = [*metadata.setting_names, "replicate", "method"]
    successes_first = rows.sort_values("error", kind="stable")  # the error of a success is the empty string
    unique_rows = successes_first.drop_duplicates(key_columns).sort_index()
    for name in metadata.metric_names:
        unique_rows[name] = rows.groupby(key_columns, sort=False)[name].transform("first")  # skips NaN
    other_columns = [name for name in unique_rows if name not in metadata.setting_names]
    return unique_rows[[*metadata.setting_names, *other_columns]].reset_index(drop=True)


def _check_same_data(rows: pd.DataFrame, setting_names: list[str]) -> None:
    data_counts = rows.groupby(setting_names).data.nunique()
    if (data_counts > 1).any():
        raise ValueError(
            f"the studies share a cell, but its data differ because the seed or the generator does; {_SEPARATION_HINT}"
        )


def _check_same_code(rows: pd.DataFrame, studies: list[StudyMetadata]) -> None:
    """Raise ValueError if a method's causality check, or the fingerprint of a method or metric, differs by study."""
    rows_by_method = rows.groupby("method")
    has_mixed_causality = rows_by_method.looks_ahead.nunique() > 1
    if has_mixed_causality.any():
        name = has_mixed_causality.idxmax()
        raise ValueError(f"{name} failed the causality check in only some of the studies; declare it offline")

    metric_versions = {(metric.name, metric.fingerprint) for study in studies for metric in study.metrics}
    metric_version_counts = Counter(name for name, _ in metric_versions)
    method_version_counts = rows_by_method.fingerprint.nunique()
    for name, version_count in [*method_version_counts.items(), *metric_version_counts.items()]:
        if version_count > 1:
            raise ValueError(f"{name} does not have the same code and score in every study; {_SEPARATION_HINT}")


def _merge_methods(studies: list[StudyMetadata]) -> list[MethodMetadata]:
    """Return the first method of each name, with the exact risks that any study stored for it."""
    merged: dict[str, MethodMetadata] = {}
    for study in studies:
        for method in study.methods:
            first = merged.setdefault(method.name, method)
            if first.options != method.options or first.builtin_name != method.builtin_name:
                raise ValueError(f"the studies have different methods named {method.name}; give each its own name")
            merged[method.name] = replace(first, exact_risks={**method.exact_risks, **first.exact_risks})
    return list(merged.values())


def _merge_metrics(studies: list[StudyMetadata]) -> list[FunctionMetadata]:
    """Return the first metric of each name."""
    merged: dict[str, FunctionMetadata] = {}
    for study in studies:
        for metric in study.metrics:
            merged.setdefault(metric.name, metric)
    return list(merged.values())
