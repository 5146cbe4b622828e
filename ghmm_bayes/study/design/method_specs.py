"""Parsing of the specifications ("specs") of methods, metrics and generators.

A spec is a built-in name, a ``"module:function"`` import path, a function, or a dict with one of those and options.
Its key ``sweep`` maps options to lists of values. The *references* are the built-in methods that the others are
compared with.
"""

import importlib
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS, MIN_INTEGER_OPTIONS
from ghmm_bayes.study.design.grid import convert_to_list
from ghmm_bayes.study.design.methods import (
    BAYES_REFERENCES,
    CLUSTERER_REFERENCES,
    Method,
    format_name_with_options,
    get_function_name,
    method,
)
from ghmm_bayes.study.design.metrics import BUILTIN_METRICS, Metric, build_metric
from ghmm_bayes.study.storage.schema import is_reserved_column
from ghmm_bayes.utils.validation import check_choice, check_integer


def parse_methods(specs: Any) -> list[Method]:
    """Return the methods for the ``methods`` argument of `compare`, preceded by the references that it omits."""
    methods = [member for spec in convert_to_list("methods", specs) for member in parse_method_spec(spec)]
    names = [listed_method.name for listed_method in methods]
    _check_unique_names("methods", names, hint="give each its own name=")
    for listed_method in methods:
        _check_method(listed_method)

    reference_names = [*BAYES_REFERENCES.values(), *CLUSTERER_REFERENCES.values()]
    omitted_references = [BUILTIN_METHODS[name] for name in reference_names if name not in names]
    return [replace(reference, is_implicit_reference=True) for reference in omitted_references] + methods


def parse_method_spec(spec: Any) -> list[Method]:
    """Return the methods for one spec. There are several only if it has a ``sweep``."""
    if isinstance(spec, Mapping):
        return _parse_method_dict(dict(spec))
    if _is_builtin_spec(spec):
        if "." in spec:
            raise ValueError(f"unknown method {spec!r}; write a custom function as 'module:function'")
        check_choice("method", spec, BUILTIN_METHODS)
        return [BUILTIN_METHODS[spec]]
    function = resolve_function("method", spec)
    return [function if isinstance(function, Method) else method(function)]


def parse_metrics(specs: Any, setting_names: Collection[str]) -> list[Metric]:
    """Return the metrics for the ``metrics`` argument of `compare`. Their names must differ from `setting_names`."""
    if specs in ([], ()):
        return []
    metrics = [_parse_metric_spec(spec) for spec in convert_to_list("metrics", specs)]
    names = [metric.name for metric in metrics]
    hint = "rename it as in dict(metric=function, name='other')"
    _check_unique_names("metrics", names, hint)
    for name in names:
        if is_reserved_column(name) or name in setting_names or name.endswith("_se"):
            raise ValueError(f"the metric {name!r} has the name of a column; {hint}")
    return metrics


def resolve_function(role: str, spec: Any) -> Callable[..., Any]:
    """Return the function for `spec`, a callable or an import path. `role`, such as "metric", is used in errors."""
    if callable(spec):
        return spec
    if not isinstance(spec, str) or ":" not in spec:
        raise ValueError(f"a {role} must be a function or 'module:function'; got {spec!r}")
    module_name, _, function_name = spec.partition(":")
    if module_name.endswith(".py"):
        corrected_spec = f"{module_name.removesuffix('.py')}:{function_name}"
        raise ValueError(f"the {role} {spec!r} must name a module, not a file; write {corrected_spec!r}")
    try:
        namespace = vars(importlib.import_module(module_name))
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot import the {role} {spec!r}: {type(error).__name__}: {error}") from error
    callable_names = [name for name, value in namespace.items() if callable(value)]
    check_choice(f"function in {module_name}:", function_name, callable_names)
    return namespace[function_name]


def find_import_path(function: Callable[..., Any]) -> str | None:
    """Return the ``"module:function"`` spec that resolves to `function`, or None if there is none."""
    module_name = getattr(function, "__module__", "")
    function_name = getattr(function, "__name__", "")
    if module_name == "__main__":
        return None
    attribute = getattr(sys.modules.get(module_name), function_name, None)
    undecorated = getattr(attribute, "function", attribute)  # @method replaces the function by a Method
    return f"{module_name}:{function_name}" if undecorated is function else None


def _is_builtin_spec(spec: Any) -> bool:
    return isinstance(spec, str) and ":" not in spec


def _parse_metric_spec(spec: Any) -> Metric:
    name = None
    if isinstance(spec, Mapping):
        if spec.keys() != {"metric", "name"}:
            raise ValueError(f"a named metric must have the keys 'metric' and 'name'; got {', '.join(spec)}")
        name = str(spec["name"])
        spec = spec["metric"]
    if _is_builtin_spec(spec):
        check_choice("metric", spec, BUILTIN_METRICS)
        return build_metric(BUILTIN_METRICS[spec], name or spec, builtin_name=spec)
    function = resolve_function("metric", spec)
    return build_metric(function, name or get_function_name(function))


def _parse_method_dict(entries: dict[str, Any]) -> list[Method]:
    """Return the methods for a dict spec. The keys that are left after removing the special ones are fixed options."""
    if "method" not in entries:
        raise ValueError(f"a method with options must have the key 'method'; got only {', '.join(entries)}")
    inner_spec = entries.pop("method")
    if isinstance(inner_spec, Mapping):  # the outer dict overrides the inner one
        return _parse_method_dict({**inner_spec, **entries, "method": inner_spec.get("method")})

    [base] = parse_method_spec(inner_spec)
    custom_name = entries.pop("name", None)
    sweep = _parse_sweep(entries.pop("sweep", {}))
    max_replicates = entries.pop("replicates", base.max_replicates)
    if max_replicates is not None:
        base = replace(base, max_replicates=check_integer("replicates", max_replicates))
    conflicting_options = entries.keys() & sweep.keys()
    if conflicting_options:
        raise ValueError(f"the option {min(conflicting_options)} of {base.name} is both fixed and swept")
    if not base.builtin_name:
        declaration: dict[str, Any] = {key: entries.pop(key) for key in ("online", "oracle") if key in entries}
        _check_option_values(declaration)
        base = replace(base, **declaration)
    return _expand_sweep(base, entries, sweep, custom_name)


def _parse_sweep(sweep: Any) -> dict[str, list[Any]]:
    if not isinstance(sweep, Mapping):
        raise ValueError(f"sweep must map each option to its values, as in {{'k': [1, 5]}}; got {sweep!r}")
    return {option: convert_to_list(f"the sweep of {option}", values) for option, values in sweep.items()}


def _expand_sweep(
    base: Method, fixed_options: dict[str, Any], sweep: dict[str, list[Any]], custom_name: Any
) -> list[Method]:
    """Return one copy of `base` for each combination of the values in `sweep`. An empty sweep has one combination."""
    sweep_name = str(custom_name or format_name_with_options(base.name, fixed_options))
    members = []
    for values in itertools.product(*sweep.values()):
        swept_options = dict(zip(sweep, values, strict=True))
        options = {**fixed_options, **swept_options}
        if custom_name:
            name = format_name_with_options(sweep_name, swept_options)
        else:
            name = format_name_with_options(base.name, options)
        member = replace(base, name=name, options={**base.options, **options}, sweep_name=sweep_name, sweep=sweep)
        member.check_call()
        if member.builtin_name:
            _check_option_values(member.options)
        members.append(member)
    return members


def _check_option_values(options: Mapping[str, Any]) -> None:
    """Raise ValueError unless each option is an integer in range or, if it is not an integer option, a boolean."""
    for option, value in options.items():
        if isinstance(value, list):
            raise ValueError(f"{option} takes one value; to run each of {value}, list them under sweep")
        if option in MIN_INTEGER_OPTIONS:
            check_integer(option, value, MIN_INTEGER_OPTIONS[option])
        elif not isinstance(value, bool):
            raise ValueError(f"{option} must be true or false; got {value!r}")


def _check_method(candidate: Method) -> None:
    candidate.check_call()
    is_unmodified_builtin = candidate.builtin_name == candidate.name and not candidate.options
    if candidate.name in BUILTIN_METHODS and not is_unmodified_builtin:
        raise ValueError(f"{candidate.name!r} is the name of a built-in method; choose another with name=")
    if candidate.is_reference and candidate.max_replicates:
        raise ValueError(
            f"{candidate.name} is a reference, so it runs on every replicate; got replicates={candidate.max_replicates}"
        )


def _check_unique_names(argument_name: str, names: list[str], hint: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} {argument_name} are named {name!r}; {hint}")
