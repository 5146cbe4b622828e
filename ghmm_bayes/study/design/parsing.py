"""Construction of a `Design` from a study file and keyword arguments. Everything is validated before any work."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ghmm_bayes.study.design.builtin_methods import DEFAULT_METHODS
from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.grid import DEFAULT_AXES, NOISE_AXES, parse_cell_layout
from ghmm_bayes.study.design.method_specs import parse_methods, parse_metrics, resolve_function
from ghmm_bayes.study.design.methods import Method, get_function_name, get_replicate_limit, get_signature
from ghmm_bayes.study.storage.schema import SCORE_COUNTED, SCORE_EXPECTED, is_reserved_column
from ghmm_bayes.utils.memory import check_fits_in_memory
from ghmm_bayes.utils.validation import check_choice, check_integer, check_scalar

# The keys of a study file that are not axes of the grid.
_DEFAULT_OPTIONS: dict[str, Any] = {
    "title": "Simple rules against the Bayes risk",
    "cells": None,
    "methods": DEFAULT_METHODS,
    "metrics": [],
    "generator": None,
    "replicates": None,
    "precision": None,
    "score": SCORE_EXPECTED,
    "seed": 0,
    "timeout": None,
}
_DEFAULT_REPLICATES = 100
_DEFAULT_REPLICATES_WITH_PRECISION = 10_000
_MAX_TIMEOUT = 1e6  # seconds
_BYTES_PER_RESULT_ROW = 1000  # while the summary is computed


def build_design(study_path: str | os.PathLike[str] | None, arguments: Mapping[str, Any]) -> Design:
    """Return the validated design of a study, or raise ValueError.

    Parameters
    ----------
    study_path : path or None
        A TOML study file.
    arguments : mapping
        The arguments of `compare` that a study file could also give. Those that are not None override the file.
    """
    user_settings = {} if study_path is None else parse_toml(Path(study_path).read_bytes(), str(study_path))
    user_settings.update({key: value for key, value in arguments.items() if value is not None})
    options = {key: user_settings.get(key, default) for key, default in _DEFAULT_OPTIONS.items()}
    axes = {key: value for key, value in user_settings.items() if key not in _DEFAULT_OPTIONS}

    generator = None if options["generator"] is None else resolve_function("generator", options["generator"])
    generator_defaults = _get_generator_defaults(generator) if generator else {}
    for key in [*user_settings, *arguments]:
        check_choice("key", key, {**DEFAULT_AXES, **generator_defaults, **_DEFAULT_OPTIONS})

    methods = parse_methods(options["methods"])
    check_choice("score", options["score"], (SCORE_EXPECTED, SCORE_COUNTED))
    precision = _parse_precision(options["precision"])
    max_replicates = _parse_replicates(options["replicates"], precision)
    layout = parse_cell_layout(axes, options["cells"], generator_defaults)
    check_result_rows_fit_in_memory(layout.count_cells() * _count_rows_per_cell(methods, max_replicates, precision))
    cells = layout.build_cells(get_function_name(generator) if generator else "")

    design = Design(
        title=str(options["title"]),
        cells=cells,
        methods=methods,
        metrics=parse_metrics(options["metrics"], cells[0].settings),
        generator=generator,
        max_replicates=max_replicates,
        seed=_parse_seed(options["seed"]),
        timeout=_parse_timeout(options["timeout"]),
        precision=precision,
        score=options["score"],
        grid=layout.shared_grid,
        cell_specs=layout.cell_specs,
    )
    _check_replicate_fits_in_memory(design)
    return design


def parse_toml(content: bytes, source: str) -> dict[str, Any]:
    """Parse the `content` of a study file, which may start with a byte order mark. `source` is used in errors."""
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{source} is not TOML in UTF-8: {error}") from None


def check_result_rows_fit_in_memory(row_count: int) -> None:
    """Raise ValueError if a study with `row_count` result rows could not be summarized in the available memory."""
    description = f"a study of {row_count:,} result rows"
    check_fits_in_memory(description, row_count * _BYTES_PER_RESULT_ROW, "use fewer cells or replicates")


def _check_replicate_fits_in_memory(design: Design) -> None:
    largest = max((cell.scenario for cell in design.cells), key=lambda scenario: scenario.n * scenario.d)
    description = f"a replicate with n = {largest.n:,} and d = {largest.d:,}"
    check_fits_in_memory(description, design.bytes_per_replicate, "lower n or d")


def _count_rows_per_cell(methods: list[Method], max_replicates: int, precision: float | None) -> int:
    """Return a lower estimate of the result rows in one cell. The count is checked again whenever it grows."""
    if precision:  # `max_replicates` may never be reached
        return len(methods)
    listed_methods = [method for method in methods if not method.is_implicit_reference]
    return sum(get_replicate_limit(method, max_replicates) for method in listed_methods)


def _get_generator_defaults(generator: Callable[..., Any]) -> dict[str, Any]:
    """Return the default of each parameter after ``(model, n, rng)``; `inspect.Parameter.empty` if it has none."""
    signature = get_signature(generator)
    try:
        positional_arguments = signature.bind_partial("model", "n", "rng").arguments
    except TypeError as error:
        raise ValueError(f"the generator cannot be called with (model, n, rng): {error}") from None
    defaults = {}
    for name, parameter in signature.parameters.items():
        if name in positional_arguments or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if name not in NOISE_AXES and (name in _DEFAULT_OPTIONS or is_reserved_column(name)):
            raise ValueError(f"the generator's parameter {name!r} has the name of a study's key or column; rename it")
        defaults[name] = parameter.default
    return defaults


def _parse_precision(precision: Any) -> float | None:
    if precision is None:
        return None
    return check_scalar("precision", precision, 0, 1, "()", "a relative standard error, such as 0.01,")


def _parse_replicates(replicates: Any, precision: float | None) -> int:
    if replicates is None:
        return _DEFAULT_REPLICATES_WITH_PRECISION if precision else _DEFAULT_REPLICATES
    return check_integer("replicates", replicates)


def _parse_seed(seed: Any) -> int:
    integer_seed = check_integer("seed", seed, 0)
    if integer_seed >= 2**63:  # it is stored as int64
        raise ValueError(f"seed must be below 2**63; got {integer_seed}")
    return integer_seed


def _parse_timeout(timeout: Any) -> float | None:
    if timeout is None:
        return None
    return check_scalar("timeout", timeout, 0, _MAX_TIMEOUT, "(]", "seconds")
