"""Serializing the user functions of a design, and computing the fingerprints that its result rows store.

Each function is pickled separately, so that an edit invalidates only the result rows that depend on it. When a worker
reports a missing dependency (see `unpickling`), the function is either serialized again with the module that it needs,
or marked to run in the user's process.

The modules discovered in this way are stored with the result rows, under the function's base fingerprint, which is its
fingerprint without them. A later run imports those modules first. It thereby obtains the same full fingerprint, and
reuses the rows, exactly if neither the function nor the modules have changed.
"""

import functools
import sys
import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.methods import Method
from ghmm_bayes.study.design.metrics import Metric
from ghmm_bayes.study.evaluation.method_output import format_exception
from ghmm_bayes.study.user_code.fingerprint import (
    compute_digest,
    compute_fingerprint,
    compute_text_digest,
    get_versions,
)
from ghmm_bayes.study.user_code.modules import import_user_module
from ghmm_bayes.study.user_code.pickling import ByValuePickler
from ghmm_bayes.study.user_code.unpickling import MissingDependency, PickledFunction

GENERATOR_ID = "the generator"

# The modules that one function imports while it runs: for each name, its `MissingDependency.module_directory`.
type ModuleDirectories = dict[str, str]


def format_function_id(function: Method | Metric) -> str:
    """Return the id of a method or metric, such as "the method my_rule". It is a dict key and appears in messages."""
    kind = "method" if isinstance(function, Method) else "metric"
    return f"the {kind} {function.name}"


@dataclass(frozen=True)
class _SerializedFunction:
    pickled_function: PickledFunction | None  # None if the function must run in the user's process
    fingerprint: str


class SerializedDesign:
    """A design with the pickle and the fingerprint of each of its user functions.

    Parameters
    ----------
    design : Design
    stored_imports : dict
        The `imports` of earlier runs in the same output directory.
    requires_workers : bool
        Whether a function that cannot be serialized raises ValueError. Otherwise it runs in this process, with a
        warning.

    Attributes
    ----------
    design : Design
        The original design.
    imports : dict
        The modules that each function is known to import while it runs, by the function's base fingerprint.
    """

    def __init__(self, design: Design, stored_imports: dict[str, ModuleDirectories], requires_workers: bool) -> None:
        self.design = design
        self.imports: dict[str, ModuleDirectories] = {}
        self._requires_workers = requires_workers

        # These three dicts are keyed by function id.
        self._functions = _collect_user_functions(design)
        self._serialized = {function_id: self._serialize_function(function_id, {}) for function_id in self._functions}
        self._base_fingerprints = {function_id: entry.fingerprint for function_id, entry in self._serialized.items()}

        for function_id, base_fingerprint in self._base_fingerprints.items():
            if base_fingerprint in stored_imports:
                self._set_imports(function_id, stored_imports[base_fingerprint])

    @property
    def in_process_function_ids(self) -> set[str]:
        """The ids of the functions that cannot be sent to a worker."""
        return {function_id for function_id, entry in self._serialized.items() if entry.pickled_function is None}

    def resolve_dependency(self, dependency: MissingDependency) -> None:
        """Add a missing module to its function's pickle, or else mark the function to run in this process.

        Either changes the function's fingerprint, so the result rows that it has produced so far no longer match.
        """
        function_id = dependency.function_id
        module_name = dependency.module_name
        known_modules = self.imports.get(self._base_fingerprints[function_id], {})
        if not module_name:
            self._serialized[function_id] = self._fall_back_to_in_process(function_id, dependency.object_description)
        elif known_modules.get(module_name) == dependency.module_directory:  # sending it did not help
            self._serialized[function_id] = self._fall_back_to_in_process(function_id, f"the module {module_name}")
        else:
            self._set_imports(function_id, {**known_modules, module_name: dependency.module_directory})

    def build_worker_design(self) -> Design:
        """Return a copy of the design that plain pickle can serialize, with a `PickledFunction` for each user function.

        A function that must run in this process is replaced by None.
        """
        pickled_functions: dict[str, Any] = {
            function_id: entry.pickled_function for function_id, entry in self._serialized.items()
        }
        methods = []
        for method in self.design.methods:
            if not method.builtin_name:  # its options are bound inside the pickle
                method = replace(method, function=pickled_functions[format_function_id(method)], options={}, sweep={})
            methods.append(method)
        metrics = []
        for metric in self.design.metrics:
            if not metric.builtin_name:
                metric = replace(metric, function=pickled_functions[format_function_id(metric)])
            metrics.append(metric)
        generator = pickled_functions.get(GENERATOR_ID)
        return replace(self.design, methods=methods, metrics=metrics, generator=generator, grid={}, cell_specs=None)

    def compute_method_fingerprints(self) -> list[str]:
        """Return, for each method in order, a digest of everything except the data that determines its result rows."""
        fingerprints = []
        for method in self.design.methods:
            code_identity: Any
            if method.builtin_name:
                code_identity = (method.builtin_name, sorted(method.options.items()))
            else:
                code_identity = self._serialized[format_function_id(method)].fingerprint
            fingerprints.append(
                compute_digest(
                    get_versions(), self.design.score, method.name, method.online, method.oracle, code_identity
                )
            )
        return fingerprints

    def compute_metric_fingerprints(self) -> dict[str, str]:
        """Return a digest of the code of each metric, by the metric's name."""
        fingerprints = {}
        for metric in self.design.metrics:
            code_identity = metric.builtin_name or self._serialized[format_function_id(metric)].fingerprint
            fingerprints[metric.name] = compute_digest(code_identity)
        return fingerprints

    def compute_data_fingerprints(self) -> list[str]:
        """Return, for each cell in order, a digest of everything that determines its data and its assumed model."""
        generator_fingerprint = self.get_generator_fingerprint()
        return [
            compute_text_digest(cell.format_data_key(self.design.seed, generator_fingerprint))
            for cell in self.design.cells
        ]

    def get_generator_fingerprint(self) -> str:
        """Return the fingerprint of the user's generator, or "" if the design has none."""
        return self._serialized[GENERATOR_ID].fingerprint if self.design.generator else ""

    def _set_imports(self, function_id: str, module_directories: ModuleDirectories) -> None:
        self.imports[self._base_fingerprints[function_id]] = module_directories
        self._serialized[function_id] = self._serialize_function(function_id, module_directories)

    def _serialize_function(self, function_id: str, module_directories: ModuleDirectories) -> _SerializedFunction:
        """Import the modules in `module_directories`, and pickle and fingerprint the function together with them."""
        imported_names, import_errors = _import_modules(module_directories)
        objects = [*(sys.modules[name] for name in imported_names), self._functions[function_id]]
        try:
            payload = ByValuePickler.serialize(objects)
            fingerprint = compute_digest(compute_fingerprint(objects), list(import_errors.values()))
        except Exception as error:
            return self._fall_back_to_in_process(function_id, f"an object that fails to pickle ({error})")
        return _SerializedFunction(PickledFunction(function_id, payload, import_errors), fingerprint)

    def _fall_back_to_in_process(self, function_id: str, object_description: str) -> _SerializedFunction:
        """Warn that a function must run in this process, and give it a random fingerprint that no later run matches."""
        problem = f"{function_id} uses {object_description}, which cannot be sent to a worker process"
        if self._requires_workers:
            raise ValueError(f"{problem}, as timeout= and scheduler= require; create it inside the function")
        warnings.warn(
            f"{problem}. The function runs in this process instead, where a crash ends the study, and its stored "
            "result rows are never reused. To avoid that, create the object inside the function.",
            stacklevel=2,
        )
        return _SerializedFunction(None, uuid.uuid4().hex)


def _collect_user_functions(design: Design) -> dict[str, Callable[..., Any]]:
    """Return the generator, metrics and methods that are not built in, by id. A method's options are bound to it."""
    functions: dict[str, Callable[..., Any]] = {}
    if design.generator:
        functions[GENERATOR_ID] = design.generator
    for metric in design.metrics:
        if not metric.builtin_name:
            functions[format_function_id(metric)] = metric.function
    for method in design.methods:
        if not method.builtin_name:
            functions[format_function_id(method)] = functools.partial(method.function, **method.options)
    return functions


def _import_modules(module_directories: ModuleDirectories) -> tuple[list[str], dict[tuple[str, str], str]]:
    """Return the names of the modules that import, and an error message for each (name, directory) that does not.

    A failure is not raised here. The worker raises it at the function's import statement, where it may be handled.
    """
    imported_names = []
    import_errors = {}
    for name, directory in module_directories.items():
        try:
            import_user_module(name, directory)
        except ImportError as error:
            import_errors[name, directory] = str(error)
        except (Exception, SystemExit) as error:
            import_errors[name, directory] = format_exception(error)
        else:
            imported_names.append(name)
    return imported_names, import_errors
