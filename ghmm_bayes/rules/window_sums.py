"""Sliding-window sums in O(1) per value, which can be resumed from one chunk of a sequence to the next."""

import numpy as np

from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray


def compute_online_window_scores(log_ratios: FloatArray, window_state: FloatArray, start_index: int) -> None:
    """Overwrite `log_ratios` with the scores of `online_window`. The arguments are those of `compute_trailing_sums`."""
    width = len(window_state) - 1
    initial_ratios = log_ratios[: max(width - start_index, 0)].copy()  # the first k scores are the ratios themselves
    compute_trailing_sums(log_ratios, window_state, start_index)
    log_ratios[: len(initial_ratios)] = initial_ratios


@kernel
def compute_trailing_sums(values: FloatArray, window_state: FloatArray, start_index: int) -> None:
    """Overwrite each value with the sum of the k values that end with it.

    A running sum that subtracts old values would keep the rounding error of one huge value for ever. Instead, time is
    divided into blocks of k, and a window is a suffix of the previous block plus a prefix of the current one.

    Parameters
    ----------
    values : (m,) array
    window_state : (k + 1,) array
        Zeros at the start of a sequence, updated in place. It holds the values of the current block so far, then the
        remaining suffix sums of the previous block, and last the prefix sum.
    start_index : int
        Index of ``values[0]`` in its sequence.
    """
    width = len(window_state) - 1
    block_position = start_index % width
    prefix_sum = window_state[width]
    processed_count = 0
    while processed_count < len(values):
        count = min(width - block_position, len(values) - processed_count)
        # With unsigned indices, numba omits its test for negative ones.
        value_offset = np.uint64(processed_count)
        state_offset = np.uint64(block_position)
        for i in range(np.uint64(count)):
            value = values[value_offset + i]
            prefix_sum += value
            window_sum = prefix_sum + window_state[state_offset + i + np.uint64(1)]
            window_state[state_offset + i] = value
            values[value_offset + i] = window_sum
        block_position += count
        processed_count += count
        if block_position == width:
            values[processed_count - 1] = prefix_sum  # the last window of a block has no suffix
            prefix_sum = 0.0
            block_position = 0
            suffix_sum = 0.0
            for j in range(width - 1, 0, -1):
                suffix_sum += window_state[np.uint64(j)]
                window_state[np.uint64(j)] = suffix_sum
    window_state[width] = prefix_sum
