"""The supported range of the exact risks, and broadcasting of scalar solvers over array arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray, check_numbers

# The tests verify the documented accuracy of the exact risks over this range.
MIN_SNR = 1e-6
MAX_SNR = 1e3
MIN_DELTA = 1e-15
MAX_DELTA = 0.5
MAX_WIDTH = 10**8

# The solvers for a `LinearRule` or `RecursiveRule` raise an error if their estimated relative error is larger.
MAX_RELATIVE_ERROR = 1e-6


def check_supported_snr(snr: ArrayLike) -> FloatArray:
    """Return `snr`, of any shape, as a float array. Raise ValueError if an element is outside the supported range."""

    def is_supported(values: FloatArray) -> BoolArray:
        return (values == 0) | ((values >= MIN_SNR) & (values <= MAX_SNR))

    return check_numbers("snr", snr, is_supported, f"0 or between {MIN_SNR:g} and {MAX_SNR:g} for an exact risk")


def check_supported_delta(delta: ArrayLike) -> FloatArray:
    """Return `delta`, of any shape, as a float array. Raise ValueError if an element is outside the supported range."""

    def is_supported(values: FloatArray) -> BoolArray:
        return (values >= MIN_DELTA) & (values <= MAX_DELTA)

    return check_numbers("delta", delta, is_supported, f"between {MIN_DELTA:g} and {MAX_DELTA:g} for an exact risk")


def check_supported_width(k: ArrayLike) -> IntArray:
    """Return the window widths `k`, of any shape, as an integer array. Raise ValueError if one is not supported."""

    def is_supported(values: FloatArray) -> BoolArray:
        return (values >= 1) & (values <= MAX_WIDTH) & (values == np.floor(values))

    return check_numbers("k", k, is_supported, f"an integer between 1 and {MAX_WIDTH:,}").astype(np.int64)


def unwrap_scalar(array: NDArray[Any]) -> Any:
    """Convert a zero-dimensional array to a Python scalar. Any other array is returned unchanged."""
    return array.item() if array.ndim == 0 else array


def apply_elementwise(function: Callable[..., float], *arrays: NDArray[Any], dtype: type = float) -> Any:
    """Call `function` with one Python scalar from each of `arrays`, for every index of their broadcast shape.

    Returns an array of that shape and of `dtype`, or a Python scalar if all the `arrays` are zero-dimensional.
    """
    broadcast = np.broadcast(*arrays)
    results = []
    for elements in broadcast:
        arguments = [element.item() for element in elements]
        results.append(function(*arguments))
    return unwrap_scalar(np.array(results, dtype=dtype).reshape(broadcast.shape))
