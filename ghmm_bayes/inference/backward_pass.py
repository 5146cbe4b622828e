"""Backward passes over the output of a forward filter: path sampling, fixed-lag smoothing and Viterbi decoding.

Given X, the states in reverse order form a Markov chain whose transition probabilities are the filter's
`backward_proba`.

A *trace* is one independent sequence of observations.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.initial_state_filters import FilterMixture
from ghmm_bayes.model import Chain
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray


class BackwardChain(NamedTuple):
    """The posterior of the path. Its fields are the first arguments of `draw_path` and `smooth_backward`."""

    filtered_proba: FloatArray  # (n,) P(ηᵢ = +1 | X₁…Xᵢ); the chain starts from the last one of each trace
    backward_proba: FloatArray  # (n, 2) P(ηᵢ₋₁ = +1 | ηᵢ, X), for ηᵢ = −1 and +1
    trace_offsets: IntArray

    def iterate_traces(self) -> Iterator[BackwardChain]:
        """Yield the chain of each trace, as views."""
        for start, end in pairwise(self.trace_offsets):
            trace_offsets = np.array([0, end - start])
            yield BackwardChain(self.filtered_proba[start:end], self.backward_proba[start:end], trace_offsets)


@kernel
def draw_path(
    filtered_proba: FloatArray, backward_proba: FloatArray, trace_offsets: IntArray, rng: np.random.Generator
) -> IntArray:
    """Draw an (n,) path of −1 and +1 from p(η | X). The arrays are the fields of a `BackwardChain`."""
    path = np.empty(len(filtered_proba), np.int64)
    for trace in range(len(trace_offsets) - 1):
        last_index = trace_offsets[trace + 1] - 1
        positive_proba = filtered_proba[last_index]
        for i in range(last_index, trace_offsets[trace] - 1, -1):
            state = int(rng.random() < positive_proba)
            path[i] = 2 * state - 1
            positive_proba = backward_proba[i, state]
    return path


@kernel
def count_transitions(pair_proba: FloatArray, trace_offsets: IntArray) -> FloatArray:
    """Return the (3, 2) transition counts that `run_forward_backward` defines, from the (n, 2, 2) `pair_proba`."""
    counts = np.zeros((3, 2))
    for trace in range(len(trace_offsets) - 1):
        start = trace_offsets[trace]
        counts[2, 0] += pair_proba[start, 1, 1]
        counts[2, 1] += pair_proba[start, 0, 0]
        for i in range(start + 1, trace_offsets[trace + 1]):
            for previous in range(2):
                counts[previous, 0] += pair_proba[i, previous, 1 - previous]
                counts[previous, 1] += pair_proba[i, previous, previous]
    return counts


def smooth_fixed_lag(mixture: FilterMixture, lag: int) -> FloatArray:
    """Return the (n,) probabilities that ηᵢ = +1 given the observations of its trace up to i + `lag`."""
    proba = np.zeros(mixture.trace_offsets[-1])
    for start, end in pairwise(mixture.trace_offsets):
        horizons = np.minimum(np.arange(start, end) + min(lag, end), end - 1)
        for component, weights in zip(mixture.filters, mixture.weights, strict=True):
            component_proba = _smooth_trace(component.proba[start:end], component.backward_proba[start:end], lag)
            proba[start:end] += weights[horizons] * component_proba
    return proba.clip(max=1)


def _smooth_trace(filtered_proba: FloatArray, backward_proba: FloatArray, lag: int) -> FloatArray:
    """Run fixed-lag smoothing on one trace of one filter, in O(n log lag).

    The step from index i + 1 back to i is an affine map p ↦ intercept + slope·p. The maps for 1, 2, 4, … steps are
    composed by doubling, and applied according to the binary digits of `lag`.
    """
    n = len(filtered_proba)
    lag = min(lag, n)
    # Beyond the end of the trace, the map is the identity.
    intercepts = np.zeros(n + lag)
    slopes = np.ones(n + lag)
    intercepts[: n - 1] = backward_proba[1:, 0]
    slopes[: n - 1] = backward_proba[1:, 1] - backward_proba[1:, 0]
    proba = np.append(filtered_proba, np.full(lag, filtered_proba[-1]))
    step_count = 1
    while step_count <= lag:
        if lag & step_count:
            length = len(proba) - step_count
            proba = (intercepts[:length] + slopes[:length] * proba[step_count:]).clip(0, 1)
        intercepts = intercepts[:-step_count] + slopes[:-step_count] * intercepts[step_count:]
        slopes = slopes[:-step_count] * slopes[step_count:]
        step_count *= 2
    return proba


@kernel
def decode_viterbi_path(log_emissions: FloatArray, trace_offsets: IntArray, chain: Chain) -> IntArray:
    """Return the (n,) most probable path of −1 and +1, from the filter's (n, 2, 2) `log_emissions`.

    The recursion is score[ηᵢ] = max over ηᵢ₋₁ of score[ηᵢ₋₁] + log P(ηᵢ | ηᵢ₋₁) + log_emissions[i, ηᵢ₋₁, ηᵢ].
    """
    up, down, start = chain
    log_transitions = np.log(np.array([[1 - up, up], [down, 1 - down]]))
    path = np.empty(len(log_emissions), np.int64)
    backpointers = np.zeros((len(log_emissions), 2), np.int8)
    scores = np.empty(2)
    for trace in range(len(trace_offsets) - 1):
        first_index = trace_offsets[trace]
        end = trace_offsets[trace + 1]
        scores[0] = np.log1p(-start) + log_emissions[first_index, 0, 0]
        scores[1] = np.log(start) + log_emissions[first_index, 1, 1]
        for i in range(first_index + 1, end):
            negative_score = scores[0] - scores.max()
            positive_score = scores[1] - scores.max()
            for state in range(2):
                from_negative = negative_score + log_transitions[0, state] + log_emissions[i, 0, state]
                from_positive = positive_score + log_transitions[1, state] + log_emissions[i, 1, state]
                scores[state] = max(from_negative, from_positive)
                backpointers[i, state] = from_positive >= from_negative
        state = int(scores[1] >= scores[0])
        for i in range(end - 1, first_index - 1, -1):
            path[i] = 2 * state - 1
            state = backpointers[i, state]
    return path
