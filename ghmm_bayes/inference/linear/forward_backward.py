"""The vectorized forward-backward algorithm, which every smoother, likelihood and gradient uses if `Model.is_linear`.

With P the transition matrix and Dᵢ the diagonal matrix of the likelihoods of observation i, the messages are
αᵢ = αᵢ₋₁·P·Dᵢ and βᵢ₋₁ = P·Dᵢ·βᵢ, and P(ηᵢ | X) is proportional to their elementwise product.

Each step depends on the previous one, which would leave most of the processor idle. So a trace is divided into *tiles*,
and a tile into `LANE_COUNT` *segments* that advance in parallel, one per SIMD lane:

1. Each segment is reduced to its 2 × 2 transfer matrix.
2. Scalar messages pass from segment to segment through those matrices, which also gives the likelihood.
3. Each segment runs the ordinary recursions between its two boundary messages.

There is no approximation and no subtraction, so small probabilities keep their relative accuracy.

To save multiplications, the probability of staying in a state is folded into its likelihood, and the product is called
its *weight*. The transition matrix then has a unit diagonal. Forward messages are thus αᵢ divided by the stay
probabilities, and backward messages are βᵢ multiplied by them.

A model is *linear* if its log-likelihood ratios are linear in X. A *trace* is one independent sequence of observations.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.linear.scaled_likelihoods import compute_logit, pack_vectors
from ghmm_bayes.inference.linear.simd import (
    LANE_COUNT,
    Vector,
    broadcast_scalar,
    compute_binary_scale,
    load_vector,
    select_by_sign,
    store_vector,
    transpose_square,
)
from ghmm_bayes.model import Chain
from ghmm_bayes.utils.jit import inline_kernel, kernel, reduction_kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

# What `run_forward_backward` writes over the log-likelihood ratios.
OUTPUT_NONE = 0  # nothing meaningful: only the forward pass runs
OUTPUT_PROBA = 1  # P(ηᵢ = +1 | X)
OUTPUT_STATES_AND_COUNTS = 2  # E[ηᵢ | X]; the transition counts are computed too

# A square is `LANE_COUNT` steps of every segment. It shrinks a message by at most about 1e-160, and messages are
# rescaled once per square.
_SQUARE_SIZE = LANE_COUNT**2
# A tile fits in the L1 cache. With 16 squares, the segments would compete for the same cache sets.
TILE_SIZE = 15 * _SQUARE_SIZE
# Messages are rescaled to this magnitude, so small probabilities do not underflow and a product does not overflow.
_MESSAGE_MAGNITUDE = 2.0**470

# Offsets into the record of a tile, whose entries are vectors. P and N denote the states +1 and −1.
_MATRIX_PP = 0 * LANE_COUNT  # transfer matrix of each segment, (from, to)
_MATRIX_PN = 1 * LANE_COUNT
_MATRIX_NP = 2 * LANE_COUNT
_MATRIX_NN = 3 * LANE_COUNT
_MATRIX_EXPONENT = 4 * LANE_COUNT  # the binary exponent that was factored out of it
_FORWARD_POSITIVE = 5 * LANE_COUNT  # forward message at the start of each segment
_FORWARD_NEGATIVE = 6 * LANE_COUNT
_RECORD_SIZE = 7 * LANE_COUNT
_BACKWARD_POSITIVE = _MATRIX_PP  # backward message at the end of each segment, which overwrites the matrix
_BACKWARD_NEGATIVE = _MATRIX_PN

# Offsets into the work space.
_FILTERED_POSITIVE = 0  # a tile's filtered masses; the smoothed probabilities overwrite the first array
_FILTERED_NEGATIVE = TILE_SIZE
_UP_COUNTS = 2 * TILE_SIZE  # expected flips, summed per lane
_DOWN_COUNTS = _UP_COUNTS + LANE_COUNT
_WORK_SPACE_SIZE = _DOWN_COUNTS + LANE_COUNT

_PREFIX_MASKS = np.repeat([1.0, 0.0], LANE_COUNT)  # the vector at offset LANE_COUNT − m starts with m ones


class _Transitions(NamedTuple):
    """The transition matrix, with each column divided by its diagonal element."""

    scaled_up: float  # P(−1 → +1)/P(+1 → +1)
    scaled_down: float  # P(+1 → −1)/P(−1 → −1)
    stay_positive: float  # P(+1 → +1)
    stay_negative: float  # P(−1 → −1)


@kernel
def run_forward_backward(
    buffer: FloatArray, trace_offsets: IntArray, chain: Chain, output: int
) -> tuple[float, FloatArray]:
    """Marginalize the states of each trace.

    Parameters
    ----------
    buffer : (n,) array
        Finite log-likelihood ratios on entry. On return it holds what `output` selects.
    trace_offsets : (trace_count + 1,) array of int
    chain : (up, down, start)
    output : {OUTPUT_NONE, OUTPUT_PROBA, OUTPUT_STATES_AND_COUNTS}

    Returns
    -------
    scaled_log_likelihood : float
        log p(X) − Σᵢ max over η of log p(Xᵢ | η).
    transition_counts : (3, 2) array
        Expected numbers of (flips, stays) from −1, of (flips, stays) from +1, and of traces that start in (+1, −1).
        They are zero unless `output` is `OUTPUT_STATES_AND_COUNTS`.
    """
    up, down, start = chain
    transitions = _Transitions(up / (1 - down), down / (1 - up), 1 - down, 1 - up)
    max_length = 0
    for trace in range(len(trace_offsets) - 1):
        max_length = max(max_length, trace_offsets[trace + 1] - trace_offsets[trace])
    records = np.empty((_count_blocks(max_length, TILE_SIZE), _RECORD_SIZE))
    padding_buffer = np.empty(TILE_SIZE)
    work_space = np.empty(_WORK_SPACE_SIZE)
    scaled_log_likelihood = 0.0
    transition_counts = np.zeros((3, 2))
    for trace in range(len(trace_offsets) - 1):
        values = buffer[trace_offsets[trace] : trace_offsets[trace + 1]]
        # The initial distribution joins the first ratio in log space, so a certain initial state outweighs any outlier.
        first_ratio = values[0]
        scaled_log_likelihood += max(np.log(start) + min(first_ratio, 0), np.log1p(-start) - max(first_ratio, 0))
        values[0] = first_ratio + compute_logit(start)
        # An incomplete last tile is processed in a copy, padded to whole squares with ratios of 0.
        remainder = values[len(values) // TILE_SIZE * TILE_SIZE :]
        last_tile = padding_buffer[: _count_blocks(len(remainder), _SQUARE_SIZE) * _SQUARE_SIZE]
        last_tile[len(remainder) :] = 0
        _copy_array(remainder, last_tile[: len(remainder)])
        scaled_log_likelihood += _run_forward_pass(values, last_tile, transitions, records, work_space)
        if output == OUTPUT_NONE:
            continue
        _run_backward_pass(values, last_tile, transitions, records, work_space, output)
        _copy_array(last_tile, remainder)
        if output == OUTPUT_STATES_AND_COUNTS:
            _accumulate_counts(values, work_space, transition_counts)
    return scaled_log_likelihood, transition_counts


@kernel
def _run_forward_pass(
    values: FloatArray, last_tile: FloatArray, transitions: _Transitions, records: FloatArray, work_space: FloatArray
) -> float:
    """Run step 1 and the forward half of step 2 on one trace, and return its scaled log-likelihood.

    Each tile is left holding its packed weights, with the segments interleaved.
    """
    negative = 1 / transitions.stay_negative
    positive = 1 / transitions.stay_positive
    exponent_sum = 0.0
    for tile_index in range(_count_blocks(len(values), TILE_SIZE)):
        tile = _get_tile(values, last_tile, tile_index)
        record = records[tile_index]
        segment_length = len(tile) // LANE_COUNT
        for square in range(0, len(tile), _SQUARE_SIZE):
            transpose_square((tile, square // LANE_COUNT), segment_length, (work_space, square), LANE_COUNT)
        pack_vectors(work_space[: len(tile)], tile, transitions.stay_negative, -transitions.stay_positive)
        _compute_transfer_matrices(tile, transitions, record)
        for lane in range(LANE_COUNT):
            record[_FORWARD_POSITIVE + lane] = positive
            record[_FORWARD_NEGATIVE + lane] = negative
            positive, negative = (
                positive * record[_MATRIX_PP + lane] + negative * record[_MATRIX_NP + lane],
                positive * record[_MATRIX_PN + lane] + negative * record[_MATRIX_NN + lane],
            )
            scale, exponent = compute_binary_scale(positive + negative)
            positive = positive * scale
            negative = negative * scale
            exponent_sum = exponent_sum + exponent + record[_MATRIX_EXPONENT + lane]
    total_mass = positive * transitions.stay_positive + negative * transitions.stay_negative
    return np.log(total_mass) + exponent_sum * np.log(2)


@kernel
def _compute_transfer_matrices(tile: FloatArray, transitions: _Transitions, record: FloatArray) -> None:
    """Write the product of each segment's step matrices to `record`."""
    scaled_up = transitions.scaled_up
    scaled_down = transitions.scaled_down
    matrix_pp = matrix_nn = broadcast_scalar(1.0)
    matrix_pn = matrix_np = broadcast_scalar(0.0)
    store_vector(record, _MATRIX_EXPONENT, broadcast_scalar(0.0))
    for square in range(0, len(tile), _SQUARE_SIZE):
        for step in range(LANE_COUNT):
            positive_weight, negative_weight = _load_weights(tile, square + step * LANE_COUNT, transitions)
            matrix_pp, matrix_pn = _apply_transition(
                matrix_pp * positive_weight, matrix_pn * negative_weight, scaled_up, scaled_down
            )
            matrix_np, matrix_nn = _apply_transition(
                matrix_np * positive_weight, matrix_nn * negative_weight, scaled_up, scaled_down
            )
        scale, exponent = compute_binary_scale(matrix_pp + matrix_pn + (matrix_np + matrix_nn))
        matrix_pp = matrix_pp * scale
        matrix_pn = matrix_pn * scale
        matrix_np = matrix_np * scale
        matrix_nn = matrix_nn * scale
        # The exponent accumulates in memory, because no register is free.
        store_vector(record, _MATRIX_EXPONENT, load_vector(record, _MATRIX_EXPONENT) + exponent)
    store_vector(record, _MATRIX_PP, matrix_pp)
    store_vector(record, _MATRIX_PN, matrix_pn)
    store_vector(record, _MATRIX_NP, matrix_np)
    store_vector(record, _MATRIX_NN, matrix_nn)


@kernel
def _run_backward_pass(
    values: FloatArray,
    last_tile: FloatArray,
    transitions: _Transitions,
    records: FloatArray,
    work_space: FloatArray,
    output: int,
) -> None:
    """Run the backward half of step 2, and step 3, on one trace. Each tile is left holding P(ηᵢ = +1 | X)."""
    work_space[_UP_COUNTS:] = 0
    positive = transitions.stay_positive
    negative = transitions.stay_negative
    for tile_index in range(_count_blocks(len(values), TILE_SIZE) - 1, -1, -1):
        tile = _get_tile(values, last_tile, tile_index)
        record = records[tile_index]
        for lane in range(LANE_COUNT - 1, -1, -1):
            previous_positive = record[_MATRIX_PP + lane] * positive + record[_MATRIX_PN + lane] * negative
            previous_negative = record[_MATRIX_NP + lane] * positive + record[_MATRIX_NN + lane] * negative
            record[_BACKWARD_POSITIVE + lane] = positive
            record[_BACKWARD_NEGATIVE + lane] = negative
            scale, _ = compute_binary_scale(previous_positive + previous_negative)
            positive = previous_positive * scale
            negative = previous_negative * scale
        _filter_tile(tile, transitions, record, work_space)
        is_interior = (tile_index + 1) * TILE_SIZE < len(values)
        if output == OUTPUT_STATES_AND_COUNTS and is_interior:
            # The common case gets constant arguments, so the compiler removes the branches from its inlined loop.
            _smooth_tile(tile, len(tile), transitions, record, work_space, OUTPUT_STATES_AND_COUNTS)
        else:
            _smooth_tile(tile, len(values) - 1 - tile_index * TILE_SIZE, transitions, record, work_space, output)
        segment_length = len(tile) // LANE_COUNT
        for square in range(0, len(tile), _SQUARE_SIZE):
            source = (work_space, _FILTERED_POSITIVE + square)
            transpose_square(source, LANE_COUNT, (tile, square // LANE_COUNT), segment_length)


@kernel
def _filter_tile(tile: FloatArray, transitions: _Transitions, record: FloatArray, work_space: FloatArray) -> None:
    """Run the forward recursion within each segment, and write the filtered masses to `work_space`."""
    positive = load_vector(record, _FORWARD_POSITIVE)
    negative = load_vector(record, _FORWARD_NEGATIVE)
    for square in range(0, len(tile), _SQUARE_SIZE):
        positive, negative = _rescale_message(positive, negative)
        for step in range(LANE_COUNT):
            index = square + step * LANE_COUNT
            positive_weight, negative_weight = _load_weights(tile, index, transitions)
            positive = positive * positive_weight
            negative = negative * negative_weight
            store_vector(work_space, _FILTERED_POSITIVE + index, positive)
            store_vector(work_space, _FILTERED_NEGATIVE + index, negative)
            positive, negative = _apply_transition(positive, negative, transitions.scaled_up, transitions.scaled_down)


@inline_kernel
def _smooth_tile(
    tile: FloatArray,
    transition_count: int,
    transitions: _Transitions,
    record: FloatArray,
    work_space: FloatArray,
    output: int,
) -> None:
    """Run the backward recursion within each segment, and write the smoothed probabilities to `work_space`.

    `transition_count` is the number of observations, from the start of the tile, that have a successor in the trace.
    """
    full_segment_count, partial_segment_length = divmod(transition_count, len(tile) // LANE_COUNT)
    next_positive = load_vector(record, _BACKWARD_POSITIVE)
    next_negative = load_vector(record, _BACKWARD_NEGATIVE)
    for square in range(len(tile) - _SQUARE_SIZE, -1, -_SQUARE_SIZE):
        next_positive, next_negative = _rescale_message(next_positive, next_negative)
        up_masses = down_masses = normalization = broadcast_scalar(0.0)
        for step in range(LANE_COUNT - 1, -1, -1):
            index = square + step * LANE_COUNT
            positive = load_vector(work_space, _FILTERED_POSITIVE + index)
            negative = load_vector(work_space, _FILTERED_NEGATIVE + index)
            # Swapping the off-diagonal elements transposes the transition matrix.
            backward_positive, backward_negative = _apply_transition(
                next_positive, next_negative, transitions.scaled_down, transitions.scaled_up
            )
            if output == OUTPUT_PROBA:
                proba = positive * backward_positive / (positive * backward_positive + negative * backward_negative)
                store_vector(work_space, _FILTERED_POSITIVE + index, proba)
            else:
                if step == LANE_COUNT - 1:  # up to rounding, the total mass is constant within a square
                    normalization = 1.0 / (positive * backward_positive + negative * backward_negative)
                store_vector(work_space, _FILTERED_POSITIVE + index, positive * backward_positive * normalization)
                if transition_count < len(tile):  # no flip follows the last observation or the padding
                    active_lane_count = full_segment_count + (index < partial_segment_length * LANE_COUNT)
                    has_successor = load_vector(_PREFIX_MASKS, LANE_COUNT - active_lane_count)
                    positive = positive * has_successor
                    negative = negative * has_successor
                up_masses = up_masses + negative * next_positive
                down_masses = down_masses + positive * next_negative
            positive_weight, negative_weight = _load_weights(tile, index, transitions)
            next_positive = backward_positive * positive_weight
            next_negative = backward_negative * negative_weight
        if output == OUTPUT_STATES_AND_COUNTS:
            up_counts = load_vector(work_space, _UP_COUNTS) + up_masses * normalization * transitions.scaled_up
            store_vector(work_space, _UP_COUNTS, up_counts)
            down_counts = load_vector(work_space, _DOWN_COUNTS) + down_masses * normalization * transitions.scaled_down
            store_vector(work_space, _DOWN_COUNTS, down_counts)


@reduction_kernel
def _accumulate_counts(proba: FloatArray, work_space: FloatArray, transition_counts: FloatArray) -> None:
    """Add one trace's expected counts to `transition_counts`, and overwrite its `proba` with E[ηᵢ | X]."""
    up_count = work_space[_UP_COUNTS:_DOWN_COUNTS].sum()
    down_count = work_space[_DOWN_COUNTS:].sum()
    initial_proba = min(proba[0], 1)
    positive_count = 0.0  # over the observations that have a successor
    for i in range(len(proba)):
        positive_count += proba[i] if i < len(proba) - 1 else 0.0
        proba[i] = 2 * proba[i] - 1 if proba[i] < 1 else 1.0
    transition_counts[0, 0] += up_count
    transition_counts[0, 1] += max(len(proba) - 1 - positive_count - up_count, 0)
    transition_counts[1, 0] += down_count
    transition_counts[1, 1] += max(positive_count - down_count, 0)
    transition_counts[2, 0] += initial_proba
    transition_counts[2, 1] += 1 - initial_proba


@inline_kernel
def _count_blocks(length: int, block_size: int) -> int:
    """Return ⌈length / block_size⌉."""
    return -(-length // block_size)


@inline_kernel
def _get_tile(values: FloatArray, last_tile: FloatArray, tile_index: int) -> FloatArray:
    is_complete = tile_index < len(values) // TILE_SIZE
    return values[tile_index * TILE_SIZE : (tile_index + 1) * TILE_SIZE] if is_complete else last_tile


@inline_kernel
def _load_weights(tile: FloatArray, index: int, transitions: _Transitions) -> tuple[Vector, Vector]:
    """Return the weights of +1 and −1. The tile stores that of the less likely state, negated if that state is +1."""
    packed = load_vector(tile, index)
    positive_weight = select_by_sign(packed, transitions.stay_positive, -1.0 * packed)
    negative_weight = select_by_sign(packed, packed, transitions.stay_negative)
    return positive_weight, negative_weight


@inline_kernel
def _apply_transition(
    positive: Vector, negative: Vector, negative_to_positive: float, positive_to_negative: float
) -> tuple[Vector, Vector]:
    """Multiply a message by a matrix with a unit diagonal and these off-diagonal elements."""
    return positive + negative * negative_to_positive, negative + positive * positive_to_negative


@inline_kernel
def _rescale_message(positive: Vector, negative: Vector) -> tuple[Vector, Vector]:
    binary_scale, _ = compute_binary_scale(positive + negative)
    scale = binary_scale * _MESSAGE_MAGNITUDE
    return positive * scale, negative * scale


@inline_kernel
def _copy_array(source: FloatArray, target: FloatArray) -> None:
    for i in range(len(target)):  # numba's slice assignment is several times slower
        target[i] = source[i]
