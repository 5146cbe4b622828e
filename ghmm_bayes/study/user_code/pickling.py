"""Pickling a user function by value, together with everything that it refers to, as it is in this process.

pickle and cloudpickle store an importable function or module by name, so a worker would import it from disk. The worker
would then miss changes made in memory, such as ``config.K = 6``, and see edits that the user has not reloaded. Either
silently gives the results of other code than the user is running. `ByValuePickler` extends cloudpickle in three ways:

- User modules, and the functions and classes in them, are pickled by value. Libraries are still pickled by name.
- A function and its module share one namespace after unpickling, as they do here. cloudpickle gives the function a
  separate dict of globals.
- Objects that pickle would reject or copy incorrectly, such as locks and sentinels, have their own reducers. Any other
  object that cannot be pickled is replaced by a placeholder (see `unpickling`).

A reducer returns a reduce value, as defined for ``object.__reduce__``: NotImplemented for the default behaviour, a
global name, or ``(constructor, arguments, state, list_items, dict_items, set_state)``, of which the last four are
optional. The reducers for functions and classes rewrite cloudpickle's reduce values, whose layout is private to it.
"""

import dis
import functools
import io
import random
import re
import sys
import threading
import weakref
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any, TypeAliasType

import cloudpickle
import numpy as np
from numba.core.serialize import ReduceMixin

from ghmm_bayes.study.user_code import reconstructors
from ghmm_bayes.study.user_code.modules import get_imported_user_modules, is_user_module
from ghmm_bayes.study.user_code.unpickling import UnpicklablePlaceholder

_LOCK_TYPE = type(threading.Lock())
_REENTRANT_LOCK_TYPE = type(threading.RLock())
_CACHED_FUNCTION_TYPE = type(functools.cache(print))

_CLASS_TRACKING_ID_PATTERN = re.compile("[0-9a-f]{32}")

# Globals that the interpreter or IPython maintains. They are not part of a module's state.
_INTERPRETER_GLOBALS = frozenset({"__builtins__", "__loader__", "__spec__", "__cached__", "__warningregistry__"})
_IPYTHON_GLOBALS_PATTERN = re.compile(r"In|Out|exit|quit|open|get_ipython|_+|_i*\d*|_[iod]h|_exit_code|__\w+__")

# Code that loads or imports one of these names can read any global of its module.
_DYNAMIC_ACCESS_NAMES = frozenset({"globals", "eval", "exec", "__main__"})


class ByValuePickler(cloudpickle.Pickler):
    """A pickler that writes user functions, classes and modules to `file` by value."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self._module_stubs: dict[int, _ModuleStub] = {}  # by the id of the namespace

    @classmethod
    def serialize(cls, value: Any) -> bytes:
        """Return the pickle of `value`."""
        buffer = io.BytesIO()
        cls(buffer).dump(value)
        return buffer.getvalue()

    def dump(self, value: Any) -> None:
        """Write the pickle of `value`. cloudpickle's global registry of by-value modules is restored afterwards."""
        registered_names = cloudpickle.list_registry_pickle_by_value()
        added_modules = [module for name, module in get_imported_user_modules().items() if name not in registered_names]
        for module in added_modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            super().dump(value)
        finally:
            for module in added_modules:
                cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: Any) -> Any:
        """Return the reduce value of any object that is not of a basic built-in type."""
        value_type = type(value)
        if issubclass(value_type, ModuleType):
            return self._reduce_module(value)
        if value_type is FunctionType:
            return self._reduce_function(value)
        if issubclass(value_type, type):
            return self._reduce_class(value)
        return self._reduce_special_object(value) or self._reduce_ordinary_object(value)

    def _reduce_module(self, module: ModuleType) -> Any:
        if not is_user_module(module):
            return self.dispatch_table[ModuleType](module)
        is_importable = sys.modules.get(module.__name__) is module
        arguments = (self._get_module_stub(vars(module)), is_importable)
        state = _extract_module_state(vars(module))
        return reconstructors.register_module, arguments, state, None, None, reconstructors.set_attributes

    def _reduce_function(self, function: FunctionType) -> Any:
        """Return cloudpickle's reduce value, changed to use the namespace of a module as the function's globals."""
        try:
            reduce_value = super().reducer_override(function)
        except NameError:  # cloudpickle evaluates annotations, which may use names that only a type checker imports
            reduce_value = super().reducer_override(_copy_with_string_annotations(function))
        if reduce_value is NotImplemented:  # a library function, which is pickled by name
            return NotImplemented
        constructor, cloudpickle_arguments, cloudpickle_state, _, _, set_cloudpickle_state = reduce_value
        code, _, *other_arguments = cloudpickle_arguments

        # cloudpickle's state has only the globals that the code names, which is too few if it computes their names.
        namespace = function.__globals__
        needs_all_globals = _has_dynamic_global_access(code)
        extra_globals = _extract_module_state(namespace) if needs_all_globals else {}

        # An incomplete module is not made importable, so that importing it requests the whole module from the parent.
        # `__main__` cannot be requested, so it is always importable, with those of its globals that were pickled.
        module = sys.modules.get(namespace.get("__name__", ""))
        is_module_namespace = getattr(module, "__dict__", None) is namespace
        is_importable = is_module_namespace and (needs_all_globals or namespace["__name__"] == "__main__")

        module_stub = self._get_module_stub(namespace)
        arguments = (code, _NamespaceStub(module_stub), *other_arguments)
        state = (set_cloudpickle_state, cloudpickle_state, extra_globals, module_stub, is_importable)
        return constructor, arguments, state, None, None, reconstructors.set_function_state

    def _reduce_class(self, cls: type) -> Any:
        """Return cloudpickle's reduce value without its class tracking id.

        With that id, all functions in a worker would share one copy of the class, bound to the globals of only one.
        """
        if _is_from_extension_module(cls):
            return NotImplemented
        reduce_value = super().reducer_override(cls)
        if reduce_value is NotImplemented:
            return NotImplemented
        constructor, arguments, *remainder = reduce_value
        untracked_arguments = tuple(None if _is_class_tracking_id(argument) else argument for argument in arguments)
        return constructor, untracked_arguments, *remainder

    def _reduce_special_object(self, value: Any) -> Any:
        """Return the reduce value of an object whose default pickling fails or is incorrect, and None for any other."""
        value_type = type(value)
        if value_type in (_LOCK_TYPE, _REENTRANT_LOCK_TYPE):
            return reconstructors.create_lock, (value_type is _REENTRANT_LOCK_TYPE,)
        if isinstance(value, np.random.BitGenerator | np.random.RandomState) or value_type is random.Random:
            return self._reduce_random_generator(value)
        if value_type is weakref.WeakKeyDictionary:
            return value_type, (dict(value),)
        if value_type is ForwardRef:  # the default would include the whole namespace in which the name was not found
            return ForwardRef, (value.__forward_arg__,)

        # By default these three would be pickled by name, or by numba's own pickler.
        if value_type is TypeAliasType and _is_defined_in_user_module(value):
            return _reduce_type_alias(value)
        if value_type is _CACHED_FUNCTION_TYPE and _is_defined_in_user_module(value):
            return reconstructors.create_cached_function, (value.__wrapped__, value.cache_parameters())
        if issubclass(value_type, ReduceMixin) and _is_defined_in_user_module(value):
            return _reduce_numba_object(value)

        # A library compares its sentinels with `is`, so a copy would not work.
        if _is_sentinel_like(value) and id(value) in self._library_global_names:
            arguments = (self._library_global_names[id(value)], value_type)
            state = object.__getstate__(value)
            return reconstructors.get_library_sentinel, arguments, state, None, None, reconstructors.set_attributes
        return None

    def _reduce_random_generator(self, generator: Any) -> Any:
        # A reference to a global generator, such as SciPy's distributions hold, becomes one to that of the worker.
        if generator is reconstructors.get_python_global_generator():
            return reconstructors.get_python_global_generator, ()
        if generator is reconstructors.get_numpy_global_generator():
            return reconstructors.get_numpy_global_generator, ()
        constructor, arguments, *remainder = generator.__reduce_ex__(self.proto)
        return reconstructors.create_random_generator, (constructor, arguments), *remainder

    def _reduce_ordinary_object(self, value: Any) -> Any:
        """Return the default reduce value, or that of a placeholder if the object cannot be pickled."""
        value_type = type(value)
        try:
            if value_type in self.dispatch_table:
                return self.dispatch_table[value_type](value)
            return value.__reduce_ex__(self.proto)
        except Exception:
            type_name = f"{value_type.__module__.lstrip('_')}.{value_type.__qualname__}"
            return UnpicklablePlaceholder, (f"an object of type {type_name}",)

    @functools.cached_property
    def _library_global_names(self) -> dict[int, str]:
        """A "module:attribute" name for every global of the imported libraries, by the id of its value.

        The first name is kept, because in ``sys.modules`` a module precedes those that import from it.
        """
        names: dict[int, str] = {}
        for module_name, module in list(sys.modules.items()):
            if not is_user_module(module):
                for attribute_name, value in list(getattr(module, "__dict__", {}).items()):
                    names.setdefault(id(value), f"{module_name}:{attribute_name}")
        return names

    def _get_module_stub(self, namespace: dict[str, Any]) -> _ModuleStub:
        """Return the one stub for `namespace`. The pickle memo then maps all its uses to one module."""
        return self._module_stubs.setdefault(id(namespace), _ModuleStub(namespace))


class _ModuleStub:
    """Unpickles as an empty module, which takes the place of `namespace`. It is filled later, which permits cycles."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace

    def __reduce__(self) -> Any:
        name = str(self.namespace.get("__name__"))
        package_directories = list(self.namespace["__path__"]) if "__path__" in self.namespace else None
        return reconstructors.create_empty_module, (name, self.namespace.get("__package__"), package_directories)


class _NamespaceStub:
    """Unpickles as the ``__dict__`` of the module that `module_stub` creates."""

    def __init__(self, module_stub: _ModuleStub) -> None:
        self.module_stub = module_stub

    def __reduce__(self) -> Any:
        return vars, (self.module_stub,)


def _extract_module_state(namespace: dict[str, Any]) -> dict[str, Any]:
    """Return the globals of a module, without those of the interpreter and without a notebook's history."""
    state = {name: value for name, value in namespace.items() if name not in _INTERPRETER_GLOBALS}
    if "get_ipython" in namespace:
        return {name: value for name, value in state.items() if not _IPYTHON_GLOBALS_PATTERN.fullmatch(name)}
    if "__path__" in namespace:
        state["__path__"] = list(namespace["__path__"])
    return state


def _has_dynamic_global_access(code: CodeType) -> bool:
    """Return whether `code`, or code nested in it, can read globals that it does not name."""
    loaded_names = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in ("LOAD_GLOBAL", "IMPORT_NAME")
    }
    uses_sys_modules = "sys" in loaded_names and "modules" in code.co_names
    if uses_sys_modules or loaded_names & _DYNAMIC_ACCESS_NAMES:
        return True
    return any(_has_dynamic_global_access(constant) for constant in code.co_consts if isinstance(constant, CodeType))


def _copy_with_string_annotations(function: FunctionType) -> FunctionType:
    function_copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    function_copy.__module__ = function.__module__
    function_copy.__qualname__ = function.__qualname__
    function_copy.__doc__ = function.__doc__
    function_copy.__annotations__ = get_annotations(function, format=Format.STRING)
    vars(function_copy).update(vars(function))
    return function_copy


def _reduce_type_alias(alias: Any) -> Any:
    """Reduce the alias of a ``type`` statement, with its value as a string because that may not be evaluable."""
    value_source = call_evaluate_function(alias.evaluate_value, Format.STRING)
    alias_class: Any = TypeAliasType  # a type checker treats it as a special form, which is not callable
    return functools.partial(alias_class, type_params=alias.__type_params__), (alias.__name__, value_source)


def _reduce_numba_object(numba_object: Any) -> Any:
    state = numba_object._reduce_states()
    if "uuid" in state:  # it is random, so it would change the hash of the pickle in every process
        state = {**state, "uuid": None}
    return reconstructors.create_numba_object, (numba_object._reduce_class(), state)


def _is_defined_in_user_module(value: Any) -> bool:
    return is_user_module(sys.modules.get(getattr(value, "__module__", "")))


def _is_from_extension_module(cls: type) -> bool:
    file_path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if not file_path or cls.__module__ == "__main__":
        return False
    return not file_path.endswith(".py")


def _is_class_tracking_id(value: Any) -> bool:
    return type(value) is str and _CLASS_TRACKING_ID_PATTERN.fullmatch(value) is not None


def _is_sentinel_like(value: Any) -> bool:
    """Return whether `value` resembles `dataclasses.MISSING`: a library object whose attributes are strings or None."""
    value_type: Any = type(value)
    if value_type.__new__ is not object.__new__ or _is_defined_in_user_module(value_type):
        return False
    state = object.__getstate__(value) or {}
    return isinstance(state, dict) and all(isinstance(attribute, str | None) for attribute in state.values())
