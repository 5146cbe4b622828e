"""The M-step for the Markov chain: the flip probabilities and the initial state distribution.

EM keeps a chain stationary if `Model.start` is None. Otherwise `start` is a free parameter, with a Beta(3/2, 3/2) prior
that keeps its estimate away from 0 and 1.
"""

import math

from ghmm_bayes.model import Chain, Model
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MIN_EXPECTED_FLIPS = 1e-3  # in the whole recording
_INITIAL_SLOPE = 1e-9  # keeps a state with no transitions from giving 0/0
_START_PSEUDO_COUNT = 0.5  # traces that the prior adds to each initial state
_MAX_ITERATIONS = 200
_RELATIVE_TOLERANCE = 1e-12


def compute_flip_limits(trace_offsets: IntArray) -> tuple[float, float]:
    """Return the lower and upper limit of a fitted flip probability. Data without a flip would drive it to 0."""
    min_delta = _MIN_EXPECTED_FLIPS / trace_offsets[-1]
    return min_delta, 1 - min_delta


def release_start(model: Model, trace_offsets: IntArray) -> Model:
    """Return `model` with a free `start` of 1/2 if there are several traces. A single trace cannot inform it."""
    trace_count = len(trace_offsets) - 1
    return model.replace_unchecked(start=0.5) if trace_count > 1 else model


def compute_start_log_prior(start: float | None) -> float:
    """Return the log prior density of `start`, up to a constant. It is 0 for a stationary chain."""
    return 0.0 if start is None else _START_PSEUDO_COUNT * math.log(start * (1 - start))


def update_chain(model: Model, transition_counts: FloatArray, trace_offsets: IntArray) -> Model:
    """Return `model` after the M-step of both flip probabilities, and of `start` unless that is None.

    The arguments are those of `estimate_chain`.
    """
    if model.start is None:
        up, down, _ = estimate_chain(transition_counts, trace_offsets, is_symmetric=False)
        return model.replace_unchecked(delta=(up, down))
    flip_counts = transition_counts[:2, 0]
    departure_counts = transition_counts[:2].sum(axis=1) + _INITIAL_SLOPE
    up, down = (flip_counts / departure_counts).clip(*compute_flip_limits(trace_offsets)).tolist()
    positive_starts, negative_starts = (transition_counts[2] + _START_PSEUDO_COUNT).tolist()
    return model.replace_unchecked(delta=(up, down), start=positive_starts / (positive_starts + negative_starts))


def estimate_chain(transition_counts: FloatArray, trace_offsets: IntArray, *, is_symmetric: bool) -> Chain:
    """Return the stationary chain (up, down, start) that maximizes the expected log-likelihood of the path.

    Parameters
    ----------
    transition_counts : (3, 2) array
        Expected numbers of (flips, stays) out of −1, the same out of +1, and of traces that start in (+1, −1).
    trace_offsets : (trace_count + 1,) array of int
    is_symmetric : bool
        Whether `up` and `down` are constrained to be equal.
    """
    min_delta, max_delta = compute_flip_limits(trace_offsets)
    (up_flips, negative_stays), (down_flips, positive_stays), start_counts = transition_counts.tolist()
    positive_starts, negative_starts = start_counts
    if is_symmetric:
        flip_count = up_flips + down_flips
        transition_count = flip_count + negative_stays + positive_stays
        delta = min(max(flip_count / (transition_count or 1.0), min_delta), max_delta)
        return delta, delta, 0.5

    def maximize_flip_proba(flips: float, stays: float, slope: float) -> float:
        """Return the p that maximizes flips·log(p) + stays·log(1 − p) − slope·p, a root of a quadratic."""
        total = flips + stays + slope
        root = 2 * flips / (total + math.sqrt(max(total**2 - 4 * flips * slope, 0)))
        return min(max(root, min_delta), max_delta)

    # A trace starts in +1 with probability up/(up + down), which couples the two through the term −log(up + down). The
    # minorize–maximize iteration replaces that term by its tangent, a lower bound.
    up = maximize_flip_proba(up_flips, negative_stays, _INITIAL_SLOPE)
    down = maximize_flip_proba(down_flips, positive_stays, _INITIAL_SLOPE)
    for _ in range(_MAX_ITERATIONS):
        previous_sum = up + down
        slope = (positive_starts + negative_starts) / previous_sum
        up = maximize_flip_proba(up_flips + positive_starts, negative_stays, slope)
        down = maximize_flip_proba(down_flips + negative_starts, positive_stays, slope)
        if abs(up + down - previous_sum) < _RELATIVE_TOLERANCE * previous_sum:
            break
    return up, down, up / (up + down)
