"""Recording which design and code produced result rows, and explaining why stored ones cannot be reused."""

import json
from typing import Any

from ghmm_bayes.study.design.method_specs import find_import_path
from ghmm_bayes.study.design.methods import Method, get_function_name
from ghmm_bayes.study.storage.metadata import FunctionMetadata, MethodMetadata, StudyMetadata
from ghmm_bayes.study.storage.parquet import ResultFile
from ghmm_bayes.study.user_code.fingerprint import get_versions
from ghmm_bayes.study.user_code.serialization import SerializedDesign


def build_study_metadata(serialized_design: SerializedDesign) -> StudyMetadata:
    """Return the metadata of a design, as it will read back from a file: every value is a JSON value."""
    design = serialized_design.design
    methods = [
        _build_method_metadata(method, fingerprint, design.exact_risks.get(method.name, {}))
        for method, fingerprint in zip(design.methods, serialized_design.compute_method_fingerprints(), strict=True)
    ]
    metric_fingerprints = serialized_design.compute_metric_fingerprints()
    metrics = []
    for metric in design.metrics:
        import_path = metric.builtin_name or find_import_path(metric.function)
        metrics.append(FunctionMetadata(metric.name, metric_fingerprints[metric.name], import_path))
    generator = None
    if design.generator:
        generator = FunctionMetadata(
            name=get_function_name(design.generator),
            fingerprint=serialized_design.get_generator_fingerprint(),
            import_path=find_import_path(design.generator),
        )

    metadata = StudyMetadata(
        title=design.title,
        setting_names=list(design.cells[0].settings),
        grid=design.grid,
        cell_specs=design.cell_specs,
        methods=methods,
        metrics=metrics,
        generator=generator,
        max_replicates=design.max_replicates,
        seed=design.seed,
        timeout=design.timeout,
        precision=design.precision,
        score=design.score,
        versions=get_versions(),
        imports=serialized_design.imports,
    )
    json_text = json.dumps(metadata.to_json(), default=_convert_to_json_value, skipkeys=True)
    return StudyMetadata.from_json(json.loads(json_text))


def describe_stale_rows(stored_files: list[ResultFile], current: StudyMetadata) -> list[str]:
    """Return one warning message for each change that prevents the study `current` from reusing `stored_files`.

    There must be at least one stored file.
    """
    stored_studies = [stored_file.metadata for stored_file in stored_files]
    messages = []
    if all(study.seed != current.seed for study in stored_studies):
        messages.append("the stored result rows have another seed; they remain in rows/ and are not used")

    if all(study.versions != current.versions for study in stored_studies):
        changes = ["ghmm-bayes or a library"]
    elif all(study.score != current.score for study in stored_studies):
        changes = ["the score"]
    else:
        changes = _find_changed_methods(stored_files, current.methods)
    if current.generator:
        stored_generators = [study.generator for study in stored_studies if study.generator]
        if _has_changed(current.generator, stored_generators):
            changes.append(f"the generator {current.generator.name}")
    stored_metrics = [metric for study in stored_studies for metric in study.metrics]
    changes += [f"the metric {metric.name}" for metric in current.metrics if _has_changed(metric, stored_metrics)]

    for change in changes:
        messages.append(
            f"{change} has changed, so its result rows are recomputed; the stored ones remain in rows/ and are not used"
        )
    return messages


def _build_method_metadata(method: Method, fingerprint: str, exact_risks: dict[str, float]) -> MethodMetadata:
    return MethodMetadata(
        name=method.name,
        builtin_name=method.builtin_name,
        online=method.online,
        oracle=method.oracle,
        options=dict(method.options),
        max_replicates=method.max_replicates,
        sweep=dict(method.sweep),
        sweep_name=method.sweep_name or method.name,
        is_implicit_reference=method.is_implicit_reference,
        import_path=find_import_path(method.function),
        fingerprint=fingerprint,
        exact_risks=exact_risks,
    )


def _convert_to_json_value(value: Any) -> Any:
    """Return a stand-in for an option value that JSON cannot represent."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if callable(value):
        return get_function_name(value)
    return repr(value)


def _find_changed_methods(stored_files: list[ResultFile], methods: list[MethodMetadata]) -> list[str]:
    """Return the names of the `methods` that have stored result rows, but none with the current fingerprint."""
    stored_fingerprints: dict[str, set[str]] = {}
    for stored_file in stored_files:
        for pair in stored_file.rows.group_by(["method", "fingerprint"]).aggregate([]).to_pylist():
            stored_fingerprints.setdefault(pair["method"], set()).add(pair["fingerprint"])
    return [
        method.name
        for method in methods
        if method.name in stored_fingerprints and method.fingerprint not in stored_fingerprints[method.name]
    ]


def _has_changed(function: FunctionMetadata, stored_functions: list[FunctionMetadata]) -> bool:
    """Return whether the name of `function` was stored, but never with its current fingerprint."""
    fingerprints = {stored.fingerprint for stored in stored_functions if stored.name == function.name}
    return bool(fingerprints) and function.fingerprint not in fingerprints
