"""Loading and calling a user function in a worker, and detecting the dependencies that its pickle lacks.

A worker never reads a user module from disk, because the file may differ from the module in the user's process and is
not covered by the fingerprint. The pickle contains the modules that the function refers to through its globals, but not
those that it imports while it runs. Those are discovered on demand:

1. `ImportHook` intercepts the import, and aborts the call with `MissingDependency`.
2. The parent imports the module, and pickles and fingerprints the function again together with it (`serialization`).
3. The function's result rows are computed again under the new fingerprint.

Scanning the bytecode for imports cannot replace this. It misses ``importlib.import_module(name)``, modules on a path
that the function adds, and imports made by ``pickle.load``, and it would execute modules in branches that never run.

An object that cannot be pickled is replaced by `UnpicklablePlaceholder`, which raises the same exception when it is
used. The parent then runs the function in its own process. An object that is never used, such as a log file among the
globals of a module, is therefore harmless.
"""

import contextlib
import inspect
import os
import pickle
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, NoReturn

import numpy as np

from ghmm_bayes.study.evaluation.method_output import format_exception
from ghmm_bayes.study.user_code.modules import is_user_source

type RandomGenerator = random.Random | np.random.RandomState | np.random.BitGenerator


class MissingDependency(BaseException):
    """A user function needs a module or an object that its pickle does not contain.

    It is not an `Exception`, so that it is neither recorded as a failure row nor caught by ordinary user code.

    Parameters
    ----------
    function_id : str
        The function, as `format_function_id` names it.
    module_name : str
        The module that it tried to import, or "" if an object is missing.
    module_directory : str
        The directory in which the worker found that module, or "" for a submodule or a module that it did not find.
    object_description : str
        The object that could not be pickled or unpickled, or "" if a module is missing.
    """

    def __init__(self, function_id: str, module_name: str, module_directory: str, object_description: str) -> None:
        super().__init__(function_id, module_name, module_directory, object_description)  # makes it picklable
        self.function_id = function_id
        self.module_name = module_name
        self.module_directory = module_directory
        self.object_description = object_description


class PickledFunction:
    """A pickled user function. The parent creates it, and a worker calls it in place of the function.

    Parameters
    ----------
    function_id : str
        The function, as `format_function_id` names it.
    payload : bytes
        The pickle of a list: the user modules that the function is known to import, followed by the function.
    import_errors : dict
        The error message for each (module name, directory) that the parent failed to import.

    Attributes
    ----------
    modules : dict
        This function's own copies of user modules, by name. Loading `payload` fills it.
    random_generators : list
        The random generators in `payload`. Loading it fills this too.
    """

    # The instance that is being loaded or called in this process, or None. Unpickling callbacks, placeholders and the
    # import hook are invoked by Python itself, and have no other way to reach it.
    active: ClassVar[Any] = None

    def __init__(self, function_id: str, payload: bytes, import_errors: dict[tuple[str, str], str]) -> None:
        self.function_id = function_id
        self.payload = payload
        self.import_errors = import_errors
        self.modules: dict[str, ModuleType] = {}
        self.random_generators: list[RandomGenerator] = []
        self._function: Any = None
        self._missing_dependency: MissingDependency | None = None

    @property
    def is_loaded(self) -> bool:
        """Whether the function has been unpickled."""
        return self._function is not None

    def load(self) -> None:
        """Unpickle the function, or raise `MissingDependency` if that fails."""
        with self._activate():
            try:
                self._function = pickle.loads(self.payload)[-1]
            except Exception as error:
                self.abort_call(object_description=f"an object that fails to unpickle ({format_exception(error)})")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.is_loaded:
            self.load()
        # Without reseeding, the draws would depend on which earlier calls this worker happened to run.
        for generator in self.random_generators:
            _reseed_generator(generator)
        with self._activate():
            return self._function(*args, **kwargs)

    def abort_call(
        self, *, module_name: str = "", module_directory: str = "", object_description: str = ""
    ) -> NoReturn:
        """Raise `MissingDependency` with these attributes, or the one that the current call has already raised."""
        if self._missing_dependency is None:
            self._missing_dependency = MissingDependency(
                self.function_id, module_name, module_directory, object_description
            )
        raise self._missing_dependency from None

    @contextlib.contextmanager
    def _activate(self) -> Iterator[None]:
        """Put this function's modules in ``sys.modules`` for the duration of the block.

        They are removed afterwards, so that no other function can import one that its fingerprint does not cover.
        """
        PickledFunction.active = self
        self._missing_dependency = None
        worker_main_module = sys.modules["__main__"]
        sys.modules.update(self.modules)
        try:
            yield
        finally:
            PickledFunction.active = None
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules["__main__"] = worker_main_module
            if self._missing_dependency:  # the function may have caught it with a bare `except`
                raise self._missing_dependency


class UnpicklablePlaceholder:
    """Replaces an object that cannot be pickled. Using it aborts the call with `MissingDependency`."""

    def __init__(self, object_description: str) -> None:
        vars(self)["object_description"] = object_description  # bypasses `__setattr__`

    def _abort_call(self, *args: Any, **kwargs: Any) -> NoReturn:
        function: PickledFunction = PickledFunction.active
        function.abort_call(object_description=vars(self)["object_description"])

    __getattr__ = __setattr__ = __call__ = __enter__ = __exit__ = _abort_call  # type: ignore[assignment]
    __getitem__ = __setitem__ = __contains__ = __len__ = __iter__ = __next__ = _abort_call
    __bool__ = __index__ = __float__ = _abort_call


class ImportHook:
    """The first finder on a worker's ``sys.meta_path``. It keeps user functions from loading user modules from disk.

    Python consults it only for modules that are not in ``sys.modules``, and thus not in the active function's pickle.

    Parameters
    ----------
    on_library_import : callable
        Called before a user function loads a library module.

    Attributes
    ----------
    user_module_names : frozenset of str
        The user modules that the parent knows. On a cluster their files may not exist on the worker's machine.
    """

    def __init__(self, on_library_import: Callable[[], None]) -> None:
        self.user_module_names: frozenset[str] = frozenset()
        self._on_library_import = on_library_import

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None) -> None:
        """Raise if the parent has to supply the module `name`. Otherwise return None, which defers to other finders."""
        function = PickledFunction.active
        if function is None:
            return
        spec = self._find_spec_with_other_finders(name, path)
        if not self._should_request_from_parent(name, spec):
            if spec:
                self._on_library_import()
            return

        # The function may have extended sys.path, so the parent needs to know where a top-level module was found.
        directory = _get_search_directory(spec) if spec and path is None else ""
        parent_error_message = function.import_errors.get((name, directory))
        if parent_error_message:
            error_type = ImportError if spec else ModuleNotFoundError
            raise error_type(parent_error_message, name=name)
        function.abort_call(module_name=name, module_directory=directory)

    def _find_spec_with_other_finders(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path)
                if spec:
                    return spec
        return None

    def _should_request_from_parent(self, name: str, spec: ModuleSpec | None) -> bool:
        if spec:
            return name in self.user_module_names or is_user_source(spec.origin, spec.submodule_search_locations)
        # A module that is not found here may exist on the user's machine. If it does not, its absence has to enter the
        # fingerprint, because it may be created before the next run.
        return name.partition(".")[0] in self.user_module_names or _is_import_from_user_code()


def _get_search_directory(spec: ModuleSpec) -> str:
    """Return the ``sys.path`` entry in which a top-level module or package was found, or "" if it has no location."""
    locations = spec.submodule_search_locations or [spec.origin or ""]
    location = next(iter(locations))
    return os.path.dirname(os.path.abspath(location)) if location else ""


def _is_import_from_user_code() -> bool:
    """Return whether the import in progress was started by user code and not by a library."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        module_name = frame.f_globals.get("__name__", "")
        if module_name != __name__ and "importlib" not in module_name:
            return frame.f_globals.get("__loader__") is None  # user modules are unpickled, so they have no loader
    return False


def _reseed_generator(generator: RandomGenerator) -> None:
    seed = random.getrandbits(64)  # the worker has seeded the global generator for this call
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.RandomState):
        # Its bit generator is listed and reseeded separately, so only the cached normal draw has to be discarded.
        state = generator.get_state(legacy=False)
        state["has_gauss"] = 0
        generator.set_state(state)
    else:
        generator.state = type(generator)(seed).state
