"""The LLVM implementation of the operations that `simd` specifies. No other module emits LLVM code.

The vector instructions are portable: LLVM splits them to fit the processor's registers. They check no array bounds.
Each function follows numba's intrinsic protocol: it receives the argument types, and returns a signature and a code
generator.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 8
_MANTISSA_BITS = 52  # of a float64
_EXPONENT_BIAS = 1023
_ALIGNMENT = 8  # bytes: arrays are aligned only to their elements


class _VectorType(types.Type):
    """The numba type of a vector."""


_VECTOR_TYPE = _VectorType("Vector")
_LLVM_FLOATS = ir.VectorType(ir.DoubleType(), LANE_COUNT)
_LLVM_INTEGERS = ir.VectorType(ir.IntType(64), LANE_COUNT)
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_FLOATS))


def _register_binary_operator(python_operator: Any, instruction: str) -> None:
    """Map `python_operator` to an LLVM `instruction`, for two vectors or for a vector and a scalar."""
    operand_types = [(_VECTOR_TYPE, _VECTOR_TYPE), (_VECTOR_TYPE, types.float64), (types.float64, _VECTOR_TYPE)]

    def infer_result_type(left_type: Any, right_type: Any) -> Any:
        return _VECTOR_TYPE if (left_type, right_type) in operand_types else None

    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        left, right = (_emit_broadcast(builder, operand) for operand in operands)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(python_operator)(lambda context: infer_result_type)
    for left_type, right_type in operand_types:
        lower_builtin(python_operator, left_type, right_type)(generate_code)


_register_binary_operator(operator.add, "fadd")
_register_binary_operator(operator.sub, "fsub")
_register_binary_operator(operator.mul, "fmul")
_register_binary_operator(operator.truediv, "fdiv")


@intrinsic
def broadcast_scalar(typing_context: Any, value_type: Any) -> Any:
    """Implement `simd.broadcast_scalar`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0])

    return _VECTOR_TYPE(types.float64), generate_code


@intrinsic
def select_by_sign(typing_context: Any, signs_type: Any, positive_type: Any, negative_type: Any) -> Any:
    """Implement `simd.select_by_sign`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        signs, if_positive, if_negative = (_emit_broadcast(builder, argument) for argument in arguments)
        is_negative = builder.icmp_signed("<", builder.bitcast(signs, _LLVM_INTEGERS), _LLVM_INTEGERS(0))
        return builder.select(is_negative, if_negative, if_positive)

    return _VECTOR_TYPE(_VECTOR_TYPE, positive_type, negative_type), generate_code


@intrinsic
def clip_magnitude(typing_context: Any, vector_type: Any, maximum_type: Any) -> Any:
    """Implement `simd.clip_magnitude`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _LLVM_INTEGERS)
        magnitude = builder.bitcast(builder.and_(bits, _LLVM_INTEGERS(2**63 - 1)), _LLVM_FLOATS)  # clears the sign bit
        maximum = _emit_broadcast(builder, arguments[1])
        return builder.select(builder.fcmp_ordered("<", magnitude, maximum), magnitude, maximum)

    return _VECTOR_TYPE(_VECTOR_TYPE, types.float64), generate_code


@intrinsic
def shift_bits_to_exponent(typing_context: Any, vector_type: Any) -> Any:
    """Implement `simd.shift_bits_to_exponent`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _LLVM_INTEGERS)
        return builder.bitcast(builder.shl(bits, _LLVM_INTEGERS(_MANTISSA_BITS)), _LLVM_FLOATS)

    return _VECTOR_TYPE(_VECTOR_TYPE), generate_code


@intrinsic
def load_vector(typing_context: Any, array_type: Any, index_type: Any) -> Any:
    """Implement `simd.load_vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, index = arguments
        return builder.load(_emit_address(context, builder, array_type, array, index), align=_ALIGNMENT)

    return _VECTOR_TYPE(array_type, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array_type: Any, index_type: Any, vector_type: Any) -> Any:
    """Implement `simd.store_vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index, vector = arguments
        builder.store(vector, _emit_address(context, builder, array_type, array, index), align=_ALIGNMENT)

    return types.void(array_type, types.intp, _VECTOR_TYPE), generate_code


@intrinsic
def transpose_square(
    typing_context: Any, source_type: Any, source_stride_type: Any, target_type: Any, target_stride_type: Any
) -> Any:
    """Implement `simd.transpose_square`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, source_stride, target, target_stride = arguments
        source_addresses = _emit_row_addresses(context, builder, source_type, source, source_stride)
        rows = [builder.load(address, align=_ALIGNMENT) for address in source_addresses]
        block_size = 1
        while block_size < LANE_COUNT:
            rows = _emit_block_swap(builder, rows, block_size)
            block_size *= 2
        target_addresses = _emit_row_addresses(context, builder, target_type, target, target_stride)
        for row, address in zip(rows, target_addresses, strict=True):
            builder.store(row, address, align=_ALIGNMENT)

    return types.void(source_type, types.intp, target_type, types.intp), generate_code


@intrinsic
def compute_binary_scale(typing_context: Any, magnitude_type: Any) -> Any:
    """Implement `simd.compute_binary_scale`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (magnitude,) = arguments
        int64 = ir.IntType(64)
        int32 = ir.IntType(32)
        if magnitude_type == _VECTOR_TYPE:
            int64 = ir.VectorType(int64, LANE_COUNT)
            int32 = ir.VectorType(int32, LANE_COUNT)
        biased_exponent = builder.lshr(builder.bitcast(magnitude, int64), int64(_MANTISSA_BITS))
        negated_exponent = builder.sub(int64(2 * _EXPONENT_BIAS), biased_exponent)
        scale = builder.bitcast(builder.shl(negated_exponent, int64(_MANTISSA_BITS)), magnitude.type)
        exponent = builder.sub(builder.trunc(biased_exponent, int32), int32(_EXPONENT_BIAS))
        return context.make_tuple(builder, signature.return_type, [scale, builder.sitofp(exponent, magnitude.type)])

    return types.UniTuple(magnitude_type, 2)(magnitude_type), generate_code


def _emit_block_swap(builder: Any, rows: list[Any], block_size: int) -> list[Any]:
    """Swap the off-diagonal blocks of this size within each square of twice the size: one stage of a transposition."""
    # A shuffle indexes the concatenation of its two operands.
    upper_indices = [LANE_COUNT + lane - block_size if lane & block_size else lane for lane in range(LANE_COUNT)]
    swapped_rows = []
    for row in range(LANE_COUNT):
        indices = [index + (row & block_size) for index in upper_indices]
        swapped_rows.append(_emit_shuffle(builder, rows[row & ~block_size], rows[row | block_size], indices))
    return swapped_rows


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), LANE_COUNT)(indices))


def _emit_broadcast(builder: Any, value: Any) -> Any:
    """Return a vector unchanged, and a scalar copied to every lane."""
    if value.type == _LLVM_FLOATS:
        return value
    first_lane = builder.insert_element(_LLVM_FLOATS(None), value, ir.IntType(32)(0))
    return _emit_shuffle(builder, first_lane, first_lane, [0] * LANE_COUNT)


def _emit_row_addresses(context: Any, builder: Any, pair_type: Any, pair: Any, stride: Any) -> list[Any]:
    """Return the addresses of the rows of a square matrix, given as a `pair` (array, offset) and a `stride`."""
    array = builder.extract_value(pair, 0)
    offset = builder.extract_value(pair, 1)
    row_offsets = [builder.add(offset, builder.mul(stride, stride.type(row))) for row in range(LANE_COUNT)]
    return [_emit_address(context, builder, pair_type[0], array, row_offset) for row_offset in row_offsets]


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    if (array_type.dtype, array_type.layout) != (types.float64, "C"):
        raise TypeError(f"vector operations require a contiguous float64 array; got {array_type}")
    data_pointer = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data_pointer, [index]), _LLVM_FLOATS.as_pointer())
