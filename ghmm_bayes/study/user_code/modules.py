"""Distinguishing user modules from libraries, and importing user modules for the duration of a study.

A user module is ``__main__``, or Python source outside the standard library, this package and the directories that pip
installs into. It may be edited or modified in memory at any time, so it is pickled by value. Every other module,
including a compiled extension, is a library, which workers import for themselves.
"""

import contextlib
import functools
import importlib
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_STANDARD_LIBRARY_DIRECTORY = Path(sysconfig.get_path("stdlib"))
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_INSTALL_DIRECTORY_NAMES = frozenset({"site-packages", "dist-packages"})


def is_user_module(module: Any) -> bool:
    """Return whether `module`, which may be None or any other value of ``sys.modules``, is a user module."""
    namespace = getattr(module, "__dict__", {})
    if namespace.get("__name__") == "__main__":
        return True
    return is_user_source(namespace.get("__file__"), namespace.get("__path__"))


def is_user_source(file_path: str | None, package_directories: Iterable[str] | None) -> bool:
    """Return whether a module with this ``__file__`` and ``__path__`` is a user module.

    `package_directories` matters only for a namespace package, which has no file.
    """
    if isinstance(file_path, str):
        return file_path.endswith(".py") and _is_user_directory(os.path.dirname(file_path))
    directories = list(package_directories or ())
    return bool(directories) and all(_is_user_directory(directory) for directory in directories)


def get_imported_user_modules() -> dict[str, ModuleType]:
    """Return the user modules in ``sys.modules`` by name, without ``__main__`` and without aliases."""
    return {
        name: module
        for name, module in list(sys.modules.items())
        if name != "__main__" and is_user_module(module) and vars(module).get("__name__") == name
    }


def find_user_module_names() -> frozenset[str]:
    """Return the names of the imported user modules, and of the top-level ones that could be imported."""
    names = set(get_imported_user_modules())
    search_directories = [os.path.abspath(entry) for entry in sys.path]
    user_directories = [directory for directory in search_directories if _is_user_directory(directory)]
    for module_info in pkgutil.iter_modules(user_directories):
        if module_info.name in sys.modules:
            continue
        spec = PathFinder.find_spec(module_info.name)
        if spec and is_user_source(spec.origin, spec.submodule_search_locations):
            names.add(spec.name)
    return frozenset(names)


@contextlib.contextmanager
def isolate_user_imports(study_directory: str | None, working_directory: str) -> Iterator[None]:
    """Make two directories importable, and on exit unload every user module that the block has imported.

    A module that the user imported beforehand is therefore used as it is in memory, and any other module is read from
    its current file by every study. ``sys.path`` and the user's entries in ``sys.modules`` are restored on exit.

    Parameters
    ----------
    study_directory : str or None
        The directory of the study file, if there is one. It is searched first, and its modules take precedence even
        over imported user modules of the same name.
    working_directory : str
        The directory to search next, before the existing ``sys.path``.
    """
    importlib.invalidate_caches()
    original_modules = get_imported_user_modules()
    directories = [working_directory]
    shadowed_modules = {}
    if study_directory is not None:
        directories.insert(0, study_directory)
        shadowed_modules = _find_shadowed_modules(original_modules, study_directory)
    for name in shadowed_modules:
        del sys.modules[name]

    # Cached bytecode is validated by a timestamp in whole seconds, so it can hide an edit made within one second.
    original_dont_write_bytecode = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path[:0] = directories
    try:
        yield
    finally:
        sys.dont_write_bytecode = original_dont_write_bytecode
        for directory in directories:
            sys.path.remove(directory)
        for name, module in get_imported_user_modules().items():
            if original_modules.get(name) is not module:
                _unload_module(name)
        sys.modules.update(shadowed_modules)


def import_user_module(name: str, fallback_directory: str) -> None:
    """Import the module `name`, searching `fallback_directory` after ``sys.path`` unless it is the empty string."""
    if not fallback_directory or fallback_directory in sys.path:
        importlib.import_module(name)
        return
    sys.path.append(fallback_directory)
    try:
        importlib.import_module(name)
    finally:
        sys.path.remove(fallback_directory)


def _find_shadowed_modules(modules: dict[str, ModuleType], directory: str) -> dict[str, ModuleType]:
    """Return those of `modules` for whose top-level name `directory` has a different file."""
    shadowed_names = {name for name, module in modules.items() if "." not in name and _is_shadowed(module, directory)}
    return {name: module for name, module in modules.items() if name.partition(".")[0] in shadowed_names}


def _is_shadowed(module: ModuleType, directory: str) -> bool:
    spec = PathFinder.find_spec(module.__name__, [directory])
    imported_path = vars(module).get("__file__")
    if not spec or not spec.origin or not imported_path:
        return False
    return os.path.realpath(spec.origin) != os.path.realpath(imported_path)


def _unload_module(name: str) -> None:
    """Remove a module from ``sys.modules`` and from the attributes of its package."""
    module = sys.modules.pop(name)
    package_name, _, attribute_name = name.rpartition(".")
    if package_name in sys.modules and vars(sys.modules[package_name]).get(attribute_name) is module:
        delattr(sys.modules[package_name], attribute_name)


@functools.cache
def _is_user_directory(directory: str) -> bool:
    path = Path(directory).absolute()
    if not _INSTALL_DIRECTORY_NAMES.isdisjoint(path.parts) or _is_in_pip_target(path):
        return False
    return not path.is_relative_to(_STANDARD_LIBRARY_DIRECTORY) and not path.is_relative_to(_PACKAGE_DIRECTORY)


def _is_in_pip_target(path: Path) -> bool:
    """Return whether the innermost ``sys.path`` entry that contains `path` was filled by ``pip install --target``."""
    for ancestor in (path, *path.parents):
        if str(ancestor) in sys.path:
            return any(ancestor.glob("*.dist-info"))
    return False
