"""The functions that rebuild objects when a worker loads a pickle written by `pickling.ByValuePickler`.

A pickle refers to these functions by name. They run inside `PickledFunction.load`, and register the modules and random
generators that they create with the function that is being loaded.
"""

import functools
import pkgutil
import random
import sys
import threading
import uuid
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ghmm_bayes.study.user_code.unpickling import PickledFunction, RandomGenerator


def create_empty_module(name: str, package_name: str | None, package_directories: list[str] | None) -> ModuleType:
    """Return a module with only this ``__name__``, ``__package__`` and, for a package, ``__path__``."""
    module = ModuleType(name)
    module.__package__ = package_name
    if package_directories is not None:
        module.__path__ = package_directories
    return module


def register_module(module: ModuleType, is_importable: bool) -> ModuleType:
    """Return `module`. If it `is_importable`, first make the active function's imports of its name resolve to it."""
    if is_importable:
        name = module.__name__
        if name != "__main__":
            module.__spec__ = ModuleSpec(name, None, is_package=hasattr(module, "__path__"))
        sys.modules[name] = module
        PickledFunction.active.modules[name] = module
    return module


def set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    """Write `attributes` directly into the ``__dict__`` of `target`."""
    vars(target).update(attributes)


def set_function_state(function: FunctionType, state: tuple[Any, ...]) -> None:
    """Fill in the globals of `function`, and then the rest of it. `ByValuePickler._reduce_function` builds `state`."""
    set_cloudpickle_state, cloudpickle_state, extra_globals, module, is_importable = state
    register_module(module, is_importable)
    set_attributes(module, extra_globals)
    set_cloudpickle_state(function, cloudpickle_state)


def create_random_generator(constructor: Callable[..., Any], arguments: tuple[Any, ...]) -> RandomGenerator:
    """Return ``constructor(*arguments)``, registered to be reseeded before each call of the active function."""
    generator = constructor(*arguments)
    PickledFunction.active.random_generators.append(generator)
    return generator


def get_python_global_generator() -> random.Random:
    """Return the generator behind the functions of the `random` module."""
    bound_method: Any = random.random
    return bound_method.__self__


def get_numpy_global_generator() -> np.random.RandomState:
    """Return the generator behind the legacy functions of `numpy.random`."""
    bound_method: Any = np.random.random
    return bound_method.__self__


def get_library_sentinel(qualified_name: str, sentinel_type: type) -> Any:
    """Return the library global named "module:attribute".

    `sentinel_type` is unused here. Pickling it puts the version of its library in the fingerprint.
    """
    return pkgutil.resolve_name(qualified_name)


def create_lock(is_reentrant: bool) -> Any:
    """Return a new, unlocked lock."""
    return threading.RLock() if is_reentrant else threading.Lock()


def create_cached_function(function: Callable[..., Any], cache_parameters: dict[str, Any]) -> Callable[..., Any]:
    """Return `function` wrapped in an empty ``functools.lru_cache`` with these parameters."""
    return functools.lru_cache(**cache_parameters)(function)


def create_numba_object(numba_class: Any, state: dict[str, Any]) -> Any:
    """Rebuild a numba object, such as a jitted function, from the `state` that its ``_reduce_states`` returned.

    It gets a new uuid, because numba returns the existing object for a uuid that it has already seen.
    """
    if "uuid" in state:
        state = {**state, "uuid": str(uuid.uuid4())}
    return numba_class._rebuild(**state)
