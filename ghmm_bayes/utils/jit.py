"""The decorators that compile numba kernels, and their disk cache.

With ``NUMBA_DISABLE_JIT=1`` the kernels run as plain Python.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from ghmm_bayes.utils.atomic_write import replace_atomically

JIT_ENABLED = not numba.config.DISABLE_JIT
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def compute_source_digest() -> str:
    """Return a hash of the package's source files, as they are on disk now."""
    sources = (path.read_bytes() for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


# Compiled code embeds the kernels and constants that it uses from other files. The caches of numba and PyTensor do not
# track those dependencies, so cache entries are keyed on the whole package.
LOADED_SOURCE_DIGEST = compute_source_digest()


def kernel(
    function: Callable[..., Any], *, reassociate: bool = False, inline: bool = False, allocates: bool = True
) -> Any:
    """Compile `function` as a serial numba kernel that releases the GIL, and cache it on disk if possible.

    Parameters
    ----------
    function : callable
    reassociate : bool, default False
        Allow floating-point sums to be reordered, so that they vectorize. NaN and infinity keep their semantics.
    inline : bool, default False
        Force inlining into calling kernels.
    allocates : bool, default True
        False disables the reference counting of arrays, which can cost more than the arithmetic for one observation.
        The kernel then cannot create arrays.
    """
    if not JIT_ENABLED:
        return np.errstate(all="ignore")(function)  # compiled arithmetic raises no warnings either
    fastmath_flags = {"contract", "reassoc"} if reassociate else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": fastmath_flags, "forceinline": inline}
    dispatcher = numba.njit(_nrt=allocates, **options)(function)
    with contextlib.suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher._cache = _KernelCache(function)
    return dispatcher


reduction_kernel = partial(kernel, reassociate=True)
inline_kernel = partial(kernel, inline=True)
no_alloc_kernel = partial(kernel, allocates=False)
no_alloc_inline_kernel = partial(kernel, inline=True, allocates=False)


class _KernelCache(FunctionCache):
    """numba's function cache, in the directory that numba selects, with `_CacheStore` as its storage back end."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheStore(Path(self.cache_path), f"{function.__module__}.{function.__name__}")

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(OSError):  # after a failed write, the next process compiles again
            super().save_overload(signature, compile_result)


class _CacheStore:
    """Stores one file per signature of a kernel. A header line identifies the source that it was compiled from.

    numba's default store has an index file without a lock, so two processes can register the code of one signature
    under another.
    """

    header = f"{LOADED_SOURCE_DIGEST} {numba.__version__} {np.__version__}\n".encode()

    def __init__(self, directory: Path, kernel_name: str) -> None:
        self.directory = directory
        self.kernel_name = kernel_name

    def load(self, key: Any) -> Any:
        """Return the compiled code stored under `key`, or None if it is absent, stale or corrupt."""
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), self._get_path(key).open("rb") as file:
            if file.readline() == self.header:
                stored_key, compiled_code = pickle.load(file)
                if stored_key == key:
                    return compiled_code
        return None

    def save(self, key: Any, compiled_code: Any) -> None:
        """Store `compiled_code` under `key`, atomically."""
        with replace_atomically(self._get_path(key)) as temporary_path:
            temporary_path.write_bytes(self.header + dumps((key, compiled_code)))

    def _get_path(self, key: Any) -> Path:
        signature, processor, _ = key
        identity = repr((signature, processor, sys.version_info[:2]))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self.directory / f"{self.kernel_name}.{digest}.nbc"
