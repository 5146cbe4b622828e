"""Array type aliases, and validation of arguments. Each error names the parameter, the constraint and the value."""

import difflib
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type IntegerLike = int | np.integer[Any] | float  # accepted by `check_integer`
type Seed = int | np.integer[Any] | np.random.SeedSequence | np.random.Generator | None

# The numba kernels read these dtypes directly. Any other is converted to float64.
_KERNEL_DTYPES = frozenset(np.dtype(name) for name in ("float64", "float32", "int16", "uint16", "int32"))


def check_array(X: ArrayLike, channel_count: int | None = None) -> NDArray[Any]:
    """Convert `X` to a two-dimensional numeric array, without a copy where possible.

    Parameters
    ----------
    X : (n, d) or (n,) array-like, masked array or DataFrame
        Masked cells become NaN. Date and time columns of a DataFrame are dropped.
    channel_count : int, optional
        The required value of d.

    Returns
    -------
    (n, d) array
        It may still contain infinities, which `compute_observed_mask` rejects.
    """
    values = _convert_to_numeric(X)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        raise ValueError(f"X must have shape (n,) or (n, d); got {values.shape}")
    if values.size == 0:
        raise ValueError(f"X is empty: its shape is {values.shape}")
    if channel_count is not None:
        check_channel_count(values, channel_count)
    return values


def _convert_to_numeric(X: Any) -> NDArray[Any]:
    if hasattr(X, "select_dtypes"):
        X = X.loc[:, [not _is_datetime_column(column) for _, column in X.items()]]
    try:
        values = np.asarray(X)
        if values.dtype.kind in "cmMV":
            raise TypeError(f"its dtype is {values.dtype}")
        if values.dtype == object and hasattr(X, "to_numpy"):  # pandas' nullable dtypes
            values = X.to_numpy(dtype=float, na_value=np.nan)
        if values.dtype not in _KERNEL_DTYPES:
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must be a rectangular array of real numbers: {error}") from None
    if isinstance(X, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(X), np.nan, values)
    return values


def _is_datetime_column(column: Any) -> bool:
    from pandas.api.types import infer_dtype

    return infer_dtype(column).startswith(("date", "time", "period"))


def check_channel_count(values: NDArray[Any], channel_count: int) -> None:
    """Raise ValueError unless the (n, d) array `values` has d equal to `channel_count`, the length of theta."""
    if values.shape[1] == channel_count:
        return
    message = f"X has {values.shape[1]} column(s) but theta has {channel_count}"
    if values.shape == (channel_count, 1):
        message += "; a 1-D X is one channel, so pass a single observation with shape (1, d)"
    raise ValueError(message)


def compute_observed_mask(values: NDArray[Any]) -> BoolArray:
    """Return the (n,) mask of the observations in the (n, d) array `values` that contain no NaN.

    Raises ValueError if an observation is infinite, or so large that its squared norm overflows.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        squared_norms = np.einsum("ij,ij->i", values, values, dtype=float)
    observed = np.isfinite(squared_norms)
    if not observed.all():
        check_no_infinite(values, np.flatnonzero(~observed))
    return observed


def check_no_infinite(values: NDArray[Any], indices: NDArray[np.intp]) -> None:
    """Raise ValueError unless the observations that gave a non-finite result are all missing.

    Parameters
    ----------
    values : (n, d) array
    indices : (m,) array of int
        Observations for which a computation returned NaN or infinity. Each must contain a NaN and no infinity.
    """
    candidates = values[indices]
    is_invalid = np.isinf(candidates).any(axis=1) | ~np.isnan(candidates).any(axis=1)
    if is_invalid.any():
        index = indices[is_invalid][0]
        raise ValueError(f"X[{index}] is infinite or too large to square; mark a missing observation with NaN")


def compute_trace_offsets(lengths: ArrayLike | None, n: int) -> IntArray:
    """Validate the lengths of the traces that are stacked in X, and convert them to offsets.

    Parameters
    ----------
    lengths : (trace_count,) array-like of int, or None for a single trace
    n : int
        Total number of observations.

    Returns
    -------
    (trace_count + 1,) array of int
        Trace t is ``X[offsets[t]:offsets[t + 1]]``.
    """
    if lengths is None:
        return np.array([0, n])
    sizes = np.asarray(lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        received = np.array2string(sizes, separator=", ", threshold=12)
        raise ValueError(f"lengths must be a list of positive integers, one per trace; got {received}")
    if sizes.sum() != n:
        raise ValueError(f"lengths sum to {sizes.sum()} but X has {n} observations")
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def check_finite_array(name: str, value: ArrayLike) -> FloatArray:
    """Return a read-only float64 copy of the parameter `name`, or raise ValueError if `value` is not finite."""
    try:
        if np.iscomplexobj(value):
            raise TypeError
        array = np.array(value, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"{name} must be real numbers; got {value!r}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but it contains NaN or infinity")
    array.flags.writeable = False
    return array


def check_numbers(name: str, values: ArrayLike, is_valid: Callable[[FloatArray], Any], expected: str) -> FloatArray:
    """Return `values` as a finite float64 array, or raise ValueError with the first invalid element.

    Parameters
    ----------
    name : str
        Parameter name for the error message.
    values : array-like of any shape
    is_valid : callable
        Maps the array to an elementwise mask.
    expected : str
        The constraint, as it completes "`name` must be".
    """
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be {expected}; got {values!r}")
    array = array.astype(float)
    valid = np.isfinite(array) & is_valid(array)
    if not valid.all():
        raise ValueError(f"{name} must be {expected}; got {array[~valid][0]}")
    return array


def check_scalar(
    name: str, value: Any, lower: float, upper: float, brackets: str = "()", description: str = "one number"
) -> float:
    """Return `value` as a float, or raise ValueError if it is not a real scalar in an interval.

    Parameters
    ----------
    name : str
        Parameter name for the error message.
    value : object
    lower, upper : float
        Endpoints of the interval.
    brackets : {"()", "[)", "(]", "[]"}
        A square bracket includes its endpoint.
    description : str
        What the value is, as it completes "`name` must be".
    """
    is_scalar = isinstance(value, float | numbers.Real) or (isinstance(value, np.ndarray) and not value.ndim)
    number = math.nan
    if is_scalar and not isinstance(value, bool):
        number = float(value) + 0.0  # the addition normalizes −0.0
    is_included_endpoint = (number == lower and brackets[0] == "[") or (number == upper and brackets[1] == "]")
    if not (lower < number < upper or is_included_endpoint):
        interval = f"{brackets[0]}{lower:g}, {upper:g}{brackets[1]}"
        raise ValueError(f"{name} must be {description} in {interval}; got {value!r}")
    return number


def check_integer(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, or raise ValueError if it is below `minimum`. Integral floats such as 1e6 are valid."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}")
    return int(value)  # type: ignore[call-overload]


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Raise ValueError unless `value` is among the `choices` for `name`. The message suggests the closest choice."""
    choices = list(choices)
    if value in choices:
        return
    if not choices:
        raise ValueError(f"unknown {name} {value!r}: there are none to choose from")
    choice_by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value).lower(), choice_by_lower_case, n=1, cutoff=0.65)
    suggestion = f"; did you mean {choice_by_lower_case[matches[0]]!r}?" if matches else "."
    raise ValueError(f"unknown {name} {value!r}{suggestion} Valid: {', '.join(choices)}")
