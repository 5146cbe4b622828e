"""SIMD vectors of `LANE_COUNT` floats for kernels. They support +, −, × and ÷ elementwise.

numba vectorizes only innermost loops, so it would keep the state of a recursion in memory. With this type the state
stays in vector registers. Each function below is the NumPy specification of an operation, and runs only if the JIT
compiler is disabled; its decorator names the LLVM intrinsic that replaces it otherwise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ghmm_bayes.inference.linear import simd_intrinsics
from ghmm_bayes.utils.jit import JIT_ENABLED
from ghmm_bayes.utils.validation import FloatArray

LANE_COUNT = simd_intrinsics.LANE_COUNT
type Vector = Any


def _implement_with(intrinsic: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda specification: intrinsic if JIT_ENABLED else specification


@_implement_with(simd_intrinsics.broadcast_scalar)
def broadcast_scalar(value: float) -> Vector:
    """Return a vector with `value` in every lane."""
    return np.full(LANE_COUNT, value)


@_implement_with(simd_intrinsics.select_by_sign)
def select_by_sign(signs: Vector, if_positive: Vector, if_negative: Vector) -> Vector:
    """Select each lane by the sign bit of `signs`. The two alternatives may be scalars."""
    return np.where(np.signbit(signs), if_negative, if_positive)


@_implement_with(simd_intrinsics.clip_magnitude)
def clip_magnitude(vector: Vector, maximum: float) -> Vector:
    """Return min(|lane|, maximum) for each lane."""
    return np.fmin(np.abs(vector), maximum)


@_implement_with(simd_intrinsics.shift_bits_to_exponent)
def shift_bits_to_exponent(vector: Vector) -> Vector:
    """Return the powers of two whose biased exponents are the lowest bits of each lane."""
    return (vector.view(np.int64) << 52).view(np.float64)


@_implement_with(simd_intrinsics.load_vector)
def load_vector(array: FloatArray, index: int) -> Vector:
    """Return the `LANE_COUNT` elements of a contiguous `array` that start at `index`."""
    return array[index : index + LANE_COUNT].copy()


@_implement_with(simd_intrinsics.store_vector)
def store_vector(array: FloatArray, index: int, vector: Vector) -> None:
    """Write `vector` to a contiguous `array`, starting at `index`."""
    array[index : index + LANE_COUNT] = vector


@_implement_with(simd_intrinsics.transpose_square)
def transpose_square(
    source: tuple[FloatArray, int], source_stride: int, target: tuple[FloatArray, int], target_stride: int
) -> None:
    """Copy a `LANE_COUNT` × `LANE_COUNT` matrix, transposed.

    `source` and `target` are pairs (flat array, offset of the matrix). A stride is the distance between matrix rows.
    """
    source_array, source_offset = source
    target_array, target_offset = target
    rows, columns = np.indices((LANE_COUNT, LANE_COUNT))
    elements = source_array[source_offset + rows * source_stride + columns]
    target_array[target_offset + columns * target_stride + rows] = elements


@_implement_with(simd_intrinsics.compute_binary_scale)
def compute_binary_scale(magnitude: Vector) -> tuple[Vector, Vector]:
    """Return 2⁻ᵉ and e, where 2ᵉ ≤ magnitude < 2ᵉ⁺¹, for a positive scalar or for each lane of a vector."""
    exponent = np.frexp(magnitude)[1] - 1
    return np.ldexp(1.0, -exponent), exponent.astype(float)
