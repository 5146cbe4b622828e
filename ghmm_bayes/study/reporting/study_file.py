"""Serialization of a stored design as the TOML study file that reproduces it."""

import json
import math
import re
from typing import Any

from ghmm_bayes.study.storage.metadata import FunctionMetadata, MethodMetadata, StudyMetadata
from ghmm_bayes.study.storage.schema import SETTING_DEFAULTS

FUNCTION_PLACEHOLDER = "MODULE:FUNCTION"  # written for a function that cannot be imported by name
_BARE_KEY_PATTERN = re.compile("[A-Za-z0-9_-]+")


def format_study_file(metadata: StudyMetadata) -> str:
    """Return the text of a TOML file from which `compare` runs the study that `metadata` describes."""
    nondefault_axes = {name: values for name, values in metadata.grid.items() if values != [SETTING_DEFAULTS.get(name)]}
    settings = {
        "title": metadata.title,
        **nondefault_axes,
        "replicates": metadata.max_replicates,
        "precision": metadata.precision,
        "score": metadata.score,
        "seed": metadata.seed,
        "timeout": metadata.timeout,
    }
    if metadata.generator:
        settings["generator"] = metadata.generator.import_path or FUNCTION_PLACEHOLDER

    method_specs = [_build_method_spec(method) for method in metadata.methods if not method.is_implicit_reference]
    lines = _format_assignments(settings)
    lines += _format_multiline_array("cells", [_build_cell_spec(cell) for cell in metadata.cell_specs or []])
    lines += _format_multiline_array("methods", method_specs)
    lines += _format_multiline_array("metrics", [_build_metric_spec(metric) for metric in metadata.metrics])
    return "\n".join(lines)


def _build_cell_spec(axes: dict[str, list[Any]]) -> dict[str, Any]:
    return {name: values[0] if len(values) == 1 else values for name, values in axes.items()}


def _build_method_spec(method: MethodMetadata) -> str | dict[str, Any]:
    """Return the element of `methods` that gives `method`: its name if that suffices, and otherwise a table."""
    fixed_options = {name: value for name, value in method.options.items() if name not in method.sweep}
    spec: dict[str, Any] = {
        "method": method.builtin_name or method.import_path or FUNCTION_PLACEHOLDER,
        "name": method.sweep_name,
        **fixed_options,
    }
    if not method.builtin_name:
        spec["online"] = method.online
        spec["oracle"] = method.oracle
    if method.sweep:
        spec["sweep"] = method.sweep
    if method.max_replicates:
        spec["replicates"] = method.max_replicates
    if spec == {"method": method.name, "name": method.name}:
        return method.name
    return spec


def _build_metric_spec(metric: FunctionMetadata) -> str | dict[str, str]:
    import_path = metric.import_path or FUNCTION_PLACEHOLDER
    function_name = import_path.rpartition(":")[2]
    if function_name == metric.name:
        return import_path
    return {"metric": import_path, "name": metric.name}


def _format_multiline_array(key: str, elements: list[Any]) -> list[str]:
    """Return the lines of an array without duplicates, since all members of a sweep have the same specification."""
    if not elements:
        return []
    element_lines = dict.fromkeys(f"  {_format_value(element)}," for element in elements)
    return [f"{key} = [", *element_lines, "]"]


def _format_assignments(table: dict[str, Any]) -> list[str]:
    """Return "key = value" for each item, except those whose value is None, which TOML cannot represent."""
    return [f"{_format_key(key)} = {_format_value(value)}" for key, value in table.items() if value is not None]


def _format_key(key: str) -> str:
    return key if _BARE_KEY_PATTERN.fullmatch(key) else _format_value(key)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(_format_assignments(value)) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(_format_value(element) for element in value) + "]"
    if value in (math.inf, -math.inf):
        return str(value)
    return json.dumps(value, ensure_ascii=False)  # JSON's strings, numbers and booleans are also valid TOML
