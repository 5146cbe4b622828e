"""Fingerprints of code, which decide whether stored result rows can be reused.

The fingerprint of a user function is a hash of its by-value pickle, so it covers exactly the code and data that a
worker receives. Recomputing one replicate and comparing the results would not be enough: at a high snr, a changed
threshold usually leaves that replicate's result unchanged.

An ordinary pickle differs between two runs of the same script, so `_FingerprintPickler` writes a canonical form, which
is only hashed and never loaded. Built-in code is covered by the library versions and a digest of this package's source.
"""

import contextlib
import functools
import hashlib
import os
import sys
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

from ghmm_bayes import __version__
from ghmm_bayes.study.user_code.modules import is_user_module
from ghmm_bayes.study.user_code.pickling import ByValuePickler
from ghmm_bayes.utils.jit import LOADED_SOURCE_DIGEST

_DIGEST_LENGTH = 16  # hexadecimal digits

# The distributions on which the built-in methods depend.
_VERSIONED_LIBRARIES = ("numpy", "numba", "scipy", "hmmlearn", "pymc", "nutpie", "scikit-learn")

# Attributes of functions and classes that can differ between two runs of equivalent code.
_IGNORED_ATTRIBUTES = frozenset(
    {"__classdictcell__", "__doc__", "__firstlineno__", "__slotnames__", "_cloudpickle_submodules"}
)

# The first item of a canonical form, which distinguishes a tuple from a set with the same items.
_TUPLE_TAG = 0
_SET_TAG = 1


@functools.cache  # an upgrade on disk does not change what this process has loaded
def get_versions() -> dict[str, str]:
    """Return the versions of Python, this package and its numerical libraries, and the digest of its source."""
    return {
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "ghmm-bayes": __version__,
        **{name: metadata.version(name) for name in _VERSIONED_LIBRARIES},
        "source": LOADED_SOURCE_DIGEST,
    }


def compute_digest(*values: Any) -> str:
    """Return a hexadecimal hash of the ``repr`` of `values`, which must be the same in every process."""
    return compute_text_digest(repr(values))


def compute_text_digest(text: str) -> str:
    """Return a hexadecimal hash of `text`."""
    return _hash_bytes(text.encode(errors="replace"))


def compute_fingerprint(value: Any) -> str:
    """Return a hexadecimal hash of `value` and all that is pickled with it, which is the same in every process."""
    return _hash_bytes(_FingerprintPickler.serialize(value))


class _FingerprintPickler(ByValuePickler):
    """Writes a canonical pickle, which adds library versions and omits line numbers, set order and object identity."""

    def persistent_id(self, value: Any) -> Any:
        """Return the canonical form to write in place of `value`, or None to pickle it normally.

        pickle writes a repeated object as a reference to its first occurrence, and whether equal strings or tuples are
        one object varies between runs. A new list for each occurrence removes that dependence.
        """
        value_type = type(value)
        if value_type is str:
            return _canonicalize_bytes(b"text " + value.encode(errors="surrogatepass"))
        if value_type is bytes:
            return _canonicalize_bytes(value)
        if value_type is tuple:
            return [_TUPLE_TAG, *value]
        if value_type is set or value_type is frozenset:
            return [_SET_TAG, *sorted(compute_fingerprint(item) for item in value)]
        if value_type is dict and not _IGNORED_ATTRIBUTES.isdisjoint(value):
            return {key: item for key, item in value.items() if key not in _IGNORED_ATTRIBUTES}
        if value_type is CodeType:
            return _canonicalize_code(value)
        if value_type is TypeVar:
            return [value.__name__]
        return None

    def reducer_override(self, value: Any) -> Any:
        """Return the reduce value of `ByValuePickler`, with a digest of the library added to each library reference."""
        reduce_value = super().reducer_override(value)
        is_pickled_by_name = reduce_value is NotImplemented or isinstance(reduce_value, str)
        if is_pickled_by_name:
            module: Any = sys.modules.get(getattr(value, "__module__", None) or "")
            if not _needs_library_digest(module):
                return reduce_value
            name = getattr(value, "__qualname__", reduce_value)
            return str, (module.__name__, name, _compute_library_digest(module))  # never loaded, so any callable works

        constructor, arguments, *remainder = reduce_value
        if isinstance(value, ModuleType) and not is_user_module(value) and _needs_library_digest(value):
            arguments = (*arguments, _compute_library_digest(value))
        return constructor, arguments, *remainder


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


def _canonicalize_bytes(data: bytes) -> list[int]:
    """Return the hash of `data` as an integer, a type that pickle never writes as a reference."""
    return [int.from_bytes(hashlib.sha256(data).digest())]


def _canonicalize_code(code: CodeType) -> list[Any]:
    """Return the parts of `code` that determine its behaviour, which exclude its file name and line numbers."""
    return [
        code.co_code,
        code.co_consts,
        code.co_exceptiontable,
        code.co_names,
        code.co_varnames,
        code.co_freevars,
        code.co_argcount,
        code.co_kwonlyargcount,
        code.co_flags,
        _collect_process_inputs(code),
    ]


def _collect_process_inputs(code: CodeType) -> list[str]:
    """Return the values of the environment variables that `code` names, and the command line if it uses ``argv``."""
    inputs = []
    if "environ" in code.co_names or "getenv" in code.co_names:
        for constant in code.co_consts:
            if isinstance(constant, str) and constant.isidentifier() and constant in os.environ:
                inputs.append(os.environ[constant])
    if "argv" in code.co_names:
        inputs.extend(sys.argv[1:])
    return inputs


def _needs_library_digest(module: Any) -> bool:
    """Return False for None, for a module that `get_versions` covers, and for cloudpickle, which only pickles."""
    package_name = getattr(module, "__name__", "builtins").partition(".")[0]
    if package_name in sys.stdlib_module_names:
        return False
    return package_name not in (*_VERSIONED_LIBRARIES, "ghmm_bayes", "cloudpickle")


def _compute_library_digest(module: Any) -> str:
    """Return a digest of the file of `module` and of the version of its top-level package, where those exist."""
    package = sys.modules.get(module.__name__.partition(".")[0])
    version = getattr(package, "__dict__", {}).get("__version__")
    file_hash = b""
    with contextlib.suppress(AttributeError, TypeError, OSError):
        file_hash = hashlib.sha256(Path(module.__file__).read_bytes()).digest()
    return compute_digest(version, file_hash)
