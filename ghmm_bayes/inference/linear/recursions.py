"""Sequential recursions on log-likelihood ratios λᵢ: the filter, fixed-lag smoothing and Viterbi decoding.

To save memory, they overwrite their input.

A *trace* is one independent sequence of observations.
"""

import numpy as np

from ghmm_bayes.inference.linear.scaled_likelihoods import compute_logit, pack_likelihoods, unpack_likelihoods
from ghmm_bayes.inference.linear.simd import compute_binary_scale
from ghmm_bayes.model import Chain
from ghmm_bayes.utils.jit import inline_kernel, kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

type Matrix = tuple[float, float, float, float]  # 2 × 2 in row-major order, with state +1 first

_IDENTITY = (1.0, 0.0, 0.0, 1.0)
# A message that is rescaled to this magnitude cannot underflow within this number of observations.
_MESSAGE_MAGNITUDE = 2.0**900
_RESCALING_INTERVAL = 8


@kernel
def filter_odds(buffer: FloatArray, chain: Chain, message: FloatArray) -> None:
    """Run the filter oᵢ = exp(λᵢ)·((1 − down)·oᵢ₋₁ + up)/(down·oᵢ₋₁ + 1 − up) on the odds of ηᵢ = +1 given X₁…Xᵢ.

    The result is the same to the bit however a trace is split into chunks.

    Parameters
    ----------
    buffer : (m,) array
        Log-likelihood ratios on entry, and odds on return.
    chain : (up, down, start)
    message : (2,) array
        Unnormalized predicted probabilities of +1 and −1, updated in place. Zeros mark the start of a trace.
    """
    up, down, start = chain
    positive = message[0]
    negative = message[1]
    if positive + negative == 0:
        positive = negative = 1.0
        buffer[0] += compute_logit(start)
    pack_likelihoods(buffer)
    for block_start in range(0, len(buffer), _RESCALING_INTERVAL):
        scale, _ = compute_binary_scale(positive + negative)  # a power of two, so rescaling is exact
        positive = positive * scale * _MESSAGE_MAGNITUDE
        negative = negative * scale * _MESSAGE_MAGNITUDE
        block = buffer[block_start : block_start + _RESCALING_INTERVAL]
        for i in range(len(block)):
            positive_likelihood, negative_likelihood = unpack_likelihoods(block[i])
            block[i] = positive * positive_likelihood / (negative * negative_likelihood)
            positive, negative = (
                positive * (positive_likelihood * (1 - down)) + negative * (negative_likelihood * up),
                positive * (positive_likelihood * down) + negative * (negative_likelihood * (1 - up)),
            )
    message[0] = positive
    message[1] = negative


@kernel
def filter_traces(buffer: FloatArray, trace_offsets: IntArray, chain: Chain) -> None:
    """Run `filter_odds` independently on each trace of the (n,) `buffer`."""
    for trace in range(len(trace_offsets) - 1):
        filter_odds(buffer[trace_offsets[trace] : trace_offsets[trace + 1]], chain, np.zeros(2))


@kernel
def convert_odds_to_proba(buffer: FloatArray) -> None:
    """Overwrite (n,) odds with probabilities."""
    for i in range(len(buffer)):
        buffer[i] /= 1 + buffer[i]


@kernel
def compute_backward_transitions(odds: FloatArray, trace_offsets: IntArray, chain: Chain) -> FloatArray:
    """Return the (n, 2) P(ηᵢ₋₁ = +1 | ηᵢ, X) for ηᵢ = −1 and +1, from the filter's (n,) `odds`.

    Its odds are oᵢ₋₁·P(ηᵢ | +1)/P(ηᵢ | −1). At the start of a trace, the previous state is defined to equal ηᵢ.
    """
    up, down, _ = chain
    backward_proba = np.empty((len(odds), 2))
    for trace in range(len(trace_offsets) - 1):
        start = trace_offsets[trace]
        backward_proba[start, 0] = 0.0
        backward_proba[start, 1] = 1.0
        for i in range(start + 1, trace_offsets[trace + 1]):
            flip_weight = odds[i - 1] * down
            stay_weight = odds[i - 1] * (1 - down)
            backward_proba[i, 0] = flip_weight / (flip_weight + 1 - up)
            backward_proba[i, 1] = stay_weight / (stay_weight + up)
    return backward_proba


@kernel
def smooth_fixed_lag_odds(buffer: FloatArray, chain: Chain, lag: int) -> None:
    """Overwrite one trace's (m,) log-likelihood ratios with the odds of ηᵢ = +1 given the observations up to i + `lag`.

    The backward message is a product of `lag` matrices. With time divided into blocks of `lag`, that product is a
    suffix of one block times a prefix of the next, so the cost does not depend on `lag`.
    """
    up, down, _ = chain
    n = len(buffer)
    packed = buffer.copy()
    pack_likelihoods(packed)
    filter_odds(buffer, chain, np.zeros(2))
    prefix_odds = np.empty(min(lag, n))
    for start in range(0, n, lag):
        end = min(start + lag, n)
        prefix = _IDENTITY
        for i in range(start, end):
            if i + lag < n:
                prefix = _multiply_matrices(prefix, _build_step_matrix(packed[i + lag], up, down))
            prefix_odds[i - start] = (prefix[0] + prefix[1]) / (prefix[2] + prefix[3])
        suffix = _IDENTITY
        for i in range(end - 1, start - 1, -1):
            odds = prefix_odds[i - start]
            buffer[i] *= (suffix[0] * odds + suffix[1]) / (suffix[2] * odds + suffix[3])
            suffix = _multiply_matrices(_build_step_matrix(packed[i], up, down), suffix)


@inline_kernel
def _build_step_matrix(packed: float, up: float, down: float) -> Matrix:
    """Return the transition matrix times the diagonal matrix of one observation's likelihoods."""
    positive, negative = unpack_likelihoods(packed)
    return (1 - down) * positive, down * negative, up * positive, (1 - up) * negative


@inline_kernel
def _multiply_matrices(a: Matrix, b: Matrix) -> Matrix:
    """Return a·b, rescaled by a power of two if it nears underflow."""
    c = a[0] * b[0] + a[1] * b[2], a[0] * b[1] + a[1] * b[3], a[2] * b[0] + a[3] * b[2], a[2] * b[1] + a[3] * b[3]
    if c[0] + c[1] + c[2] + c[3] < 2.0**-64:
        return c[0] * 2.0**140, c[1] * 2.0**140, c[2] * 2.0**140, c[3] * 2.0**140
    return c


@inline_kernel
def run_clipped_walk(buffer: FloatArray, carry: float, lower: float, upper: float, slope: float, shift: float) -> float:
    """Overwrite the (m,) increments λᵢ in `buffer` with Lᵢ = λᵢ + clip(slope·Lᵢ₋₁ + shift, lower, upper).

    `carry` is the clipped term for the first element. The return value is that for the element after the last.
    """
    for i in range(len(buffer)):
        increment = buffer[i]
        buffer[i] = increment + carry
        carry = slope * carry + (slope * increment + shift)  # this grouping shortens the dependency chain
        carry = carry if carry > lower else lower
        carry = carry if carry < upper else upper
    return carry


@kernel
def decode_viterbi_in_place(buffer: FloatArray, trace_offsets: IntArray, chain: Chain) -> None:
    """Overwrite (n,) log-likelihood ratios with the most probable path. Read it as ``buffer.view(np.int64)``.

    With two states, the difference between the two Viterbi scores follows a clipped walk.
    """
    up, down, start = chain
    # The best predecessor of a state is +1 where the score difference reaches that state's threshold.
    negative_threshold = np.log1p(-up) - np.log(down)
    positive_threshold = np.log(up) - np.log1p(-down)
    # The carry when both best predecessors are −1, and when both are +1.
    carry_from_negative = compute_logit(up)
    carry_from_positive = -compute_logit(down)
    lower = min(carry_from_negative, carry_from_positive)
    upper = max(carry_from_negative, carry_from_positive)
    if carry_from_negative <= carry_from_positive:
        slope = 1.0
        shift = carry_from_negative - positive_threshold
    else:  # up + down > 1, so the states tend to alternate
        slope = -1.0
        shift = carry_from_negative + negative_threshold
    for trace in range(len(trace_offsets) - 1):
        scores = buffer[trace_offsets[trace] : trace_offsets[trace + 1]]
        run_clipped_walk(scores, compute_logit(start), lower, upper, slope, shift)
        reversed_scores = scores[::-1]
        state = before_positive = before_negative = np.int64(reversed_scores[0] >= 0)
        for i in range(len(reversed_scores)):
            if i:
                before_positive = np.int64(reversed_scores[i] >= positive_threshold)
                before_negative = np.int64(reversed_scores[i] >= negative_threshold)
            # A branch-free form of `before_positive if state else before_negative`.
            state = before_negative ^ (state & (before_positive ^ before_negative))
            reversed_scores[i] = np.int64(2 * state - 1).view(np.float64)
