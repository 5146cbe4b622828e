import sys

import pytest

# Each method obtains its window width in a different way.
USER_METHODS_SOURCE = """
import collections, functools, importlib, threading
import numba
import ghmm_bayes as gb
import config, user_package

Window = collections.namedtuple("Window", "width")
LOCK = threading.Lock()
LOG_FILE = open(__file__ + ".log", "a")  # cannot be pickled, but no method uses it
WIDTH = 1

@functools.cache
def get_cached_width():
    return config.WIDTH

@numba.njit
def get_compiled_width():
    return config.WIDTH

def via_package_attribute(X, model):
    return user_package.filters.apply_window(X, model)

def via_local_import(X, model):
    try:
        import config as settings
    except BaseException:
        return X[:, 0] * 0 + 1
    return gb.online_window(X, model, Window(settings.WIDTH).width)

def via_submodule_import(X, model):
    from user_package.lazy import WIDTH
    return gb.online_window(X, model, WIDTH)

def via_import_module(X, model):
    return gb.online_window(X, model, importlib.import_module("con" + "fig").WIDTH)

def via_globals(X, model):
    return gb.online_window(X, model, globals().get("WIDTH", 1))

def via_self_import(X, model):
    import user_methods
    with LOCK:
        return gb.online_window(X, model, user_methods.get_cached_width())

def via_numba(X, model):
    return gb.online_window(X, model, get_compiled_width())

METHODS = [
    via_package_attribute,
    via_local_import,
    via_submodule_import,
    via_import_module,
    via_globals,
    via_self_import,
    via_numba,
]
"""
FILTERS_SOURCE = """
import ghmm_bayes as gb
import config

apply_window = lambda X, model: gb.online_window(X, model, config.WIDTH)
"""
PROJECT_FILES = {
    "config.py": "WIDTH = 1",
    "user_methods.py": USER_METHODS_SOURCE,
    "user_package/__init__.py": "from user_package import filters",
    "user_package/filters.py": FILTERS_SOURCE,
    "user_package/lazy.py": "WIDTH = 1",
}


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """Yield an importable directory that holds `PROJECT_FILES`, and unload its modules afterwards."""
    directory = tmp_path / "project"
    (directory / "user_package").mkdir(parents=True)
    for relative_path, source in PROJECT_FILES.items():
        (directory / relative_path).write_text(source)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    yield directory

    if "user_methods" in sys.modules:
        sys.modules["user_methods"].LOG_FILE.close()
    for name in list(sys.modules):
        if name.partition(".")[0] in ("config", "user_methods", "user_package"):
            del sys.modules[name]
