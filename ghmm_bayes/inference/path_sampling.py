"""Posterior paths of one trace in run-length encoding, so that a path costs O(flips) instead of O(n).

A *trace* is one independent sequence of observations.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.backward_pass import BackwardChain
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray


class RunLengthPaths(NamedTuple):
    """Several paths. The dwells of path j start at ``dwell_starts[path_offsets[j]:path_offsets[j + 1]]``."""

    final_states: IntArray  # (path_count,) −1 or +1
    dwell_starts: IntArray  # (dwell_count,) observation indices, in decreasing order within a path
    path_offsets: IntArray  # (path_count + 1,)


def draw_run_length_paths(trace: BackwardChain, path_count: int, rng: np.random.Generator) -> RunLengthPaths:
    """Draw `path_count` paths from p(η | X) for a single `trace`.

    Going backwards in time, a dwell ends where its cumulative hazard, the sum of −log P(no flip), reaches a standard
    exponential variate. A binary search finds that index.
    """
    reversed_proba = trace.backward_proba[:0:-1]
    stay_proba_by_state = [1 - reversed_proba[:, 0], reversed_proba[:, 1]]
    cumulative_hazards = np.zeros((2, len(trace.backward_proba)))
    for state, stay_proba in enumerate(stay_proba_by_state):
        np.cumsum(-np.log(stay_proba.clip(1e-300)), out=cumulative_hazards[state, 1:])
    final_states = np.where(rng.random(path_count) >= 1 - trace.filtered_proba[-1], 1, -1)
    dwell_starts, path_offsets = _draw_dwells(cumulative_hazards, final_states, rng)
    return RunLengthPaths(final_states, dwell_starts, path_offsets)


@kernel
def _draw_dwells(
    cumulative_hazards: FloatArray, final_states: IntArray, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    n = cumulative_hazards.shape[1]
    dwell_count = 0
    dwell_starts = np.empty(4 * len(final_states), np.int64)
    path_offsets = np.zeros(len(final_states) + 1, np.int64)
    for path in range(len(final_states)):
        state = int(final_states[path] > 0)
        position = 0  # counted from the end of the trace
        while position < n:
            hazards = cumulative_hazards[state]
            position += 1 + np.searchsorted(hazards[position + 1 :], hazards[position] + rng.standard_exponential())
            if dwell_count == len(dwell_starts):  # double the capacity
                dwell_starts = np.concatenate((dwell_starts, dwell_starts))
            dwell_starts[dwell_count] = n - position
            dwell_count += 1
            state = 1 - state
        path_offsets[path + 1] = dwell_count
    return dwell_starts[:dwell_count], path_offsets


@kernel
def compute_agreements(labels: IntArray, paths: RunLengthPaths) -> IntArray:
    """Return the (path_count,) inner products ⟨labels, η⟩ of the (n,) `labels` with each path η."""
    prefix_sums = np.zeros(len(labels) + 1, np.int64)
    for i in range(len(labels)):
        prefix_sums[i + 1] = prefix_sums[i] + labels[i]
    agreements = np.zeros(len(paths.final_states), np.int64)
    for path in range(len(agreements)):
        state_sign = paths.final_states[path]
        end = len(labels)
        for start in paths.dwell_starts[paths.path_offsets[path] : paths.path_offsets[path + 1]]:
            agreements[path] += state_sign * (prefix_sums[end] - prefix_sums[start])
            state_sign = -state_sign
            end = start
    return agreements


@kernel
def sum_paths(paths: RunLengthPaths, path_indices: IntArray, n: int) -> IntArray:
    """Return the (n,) elementwise sum of the paths at `path_indices`."""
    increments = np.zeros(n + 1, np.int64)
    for path in path_indices:
        state_sign = paths.final_states[path]
        end = n
        for start in paths.dwell_starts[paths.path_offsets[path] : paths.path_offsets[path + 1]]:
            increments[start] += state_sign
            increments[end] -= state_sign
            state_sign = -state_sign
            end = start
    return np.cumsum(increments[:n])
