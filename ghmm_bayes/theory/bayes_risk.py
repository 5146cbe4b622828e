"""The online and offline Bayes risks, from the stationary distribution of the filter's log-odds.

Equation
--------
The filter's log-odds follow Lᵢ = λᵢ + f(Lᵢ₋₁), where λᵢ is the log-likelihood ratio of observation i, and

    f(L) = log(((1 − δ)eᴸ + δ) / (δeᴸ + 1 − δ)).

The message is A = f(Lᵢ₋₁), and `ghmm_bayes.theory.messages` converts its distribution to the risks. Log-odds are
calibrated: given |A| = a, the sign of A equals the state with probability expit(a). So |L| is itself a Markov chain,
which moves to |λ + a| with probability expit(a) and to |λ − a| otherwise, where a = f(|L|) and λ is N(2s, 4s). See
docs/explanation/derivations.md.

Discretization
--------------
The trapezoid rule on the nodes (j + 1/2)·h, with h = min(4√s/3, 0.6), turns the stationarity equation of that chain
into a banded linear system.

Accuracy
--------
The relative error is below 1e-7 over the supported range, as measured by refining the grid.
"""

import math

import numpy as np
from scipy.linalg import solve_banded
from scipy.special import expit, ndtr

from ghmm_bayes.theory.messages import TAIL_EXPONENT, compute_risk_from_messages, compute_tail_radius
from ghmm_bayes.utils.validation import FloatArray, IntArray

# The trapezoid rule converges geometrically once its step resolves both the density of λ and the poles of f, which lie
# at a distance of π from the real axis. This limit is for the poles.
_MAX_GRID_STEP = 0.6


def compute_bayes_risk(snr: float, delta: float, *, online: bool, refinement: float = 1.0) -> float:
    """Return the error rate of the filter or of the smoother as n → ∞.

    Parameters
    ----------
    snr, delta : float
        Positive, and within the supported range.
    online : bool
        True for the filter, and False for the smoother.
    refinement : float, default 1
        Divides the grid step and multiplies the tail exponent. Values above 1 serve to measure the numerical error.
    """
    if delta == 0.5:
        # All messages are 0. With the closed form, rounding cannot rank rules whose risks are equal.
        return float(ndtr(-math.sqrt(snr)))
    tail_exponent = TAIL_EXPONENT * refinement
    tail_radius = compute_tail_radius(delta, tail_exponent)
    step = min(4 * math.sqrt(snr) / 3, _MAX_GRID_STEP) / refinement
    nodes = np.arange(step / 2, _compute_grid_limit(snr, delta, tail_exponent, tail_radius), step)
    magnitudes = _compute_message_magnitudes(nodes, delta)
    node_probabilities = _solve_stationary_distribution(magnitudes, snr, delta, step, tail_radius)

    messages = np.concatenate([-magnitudes[::-1], magnitudes])
    message_probabilities = np.concatenate([node_probabilities[::-1], node_probabilities]) * expit(messages)
    return compute_risk_from_messages(messages, message_probabilities, snr, tail_radius, online=online)


def _compute_message_magnitudes(log_odds: FloatArray, delta: float) -> FloatArray:
    """Return f(L) for `log_odds` L ≥ 0, in a form that does not overflow or cancel."""
    inverse_odds = np.exp(-log_odds)
    return np.log1p((1 - 2 * delta) * -np.expm1(-log_odds) / (delta + (1 - delta) * inverse_odds))


def _compute_grid_limit(snr: float, delta: float, tail_exponent: float, tail_radius: float) -> float:
    """Return a value of |L| beyond which either the probability is negligible or f is constant."""
    max_message = math.log((1 - delta) / delta)
    # For a weak signal the density of L decays like exp(−(δ/s)·cosh L), long before f saturates.
    max_probable_message = min(max_message, math.acosh(1 + 2 * tail_exponent * snr / delta))
    probability_limit = max_probable_message + 2 * snr + tail_radius * 2 * math.sqrt(snr)
    saturation_limit = max_message + tail_exponent
    return min(probability_limit, saturation_limit)


def _solve_stationary_distribution(
    magnitudes: FloatArray, snr: float, delta: float, step: float, tail_radius: float
) -> FloatArray:
    """Return the stationary probability of each node of |L|, given the (node_count,) `magnitudes` f(|L|)."""
    node_count = len(magnitudes)
    targets, transition_probabilities = _compute_transitions(magnitudes, snr, step, tail_radius)

    # Store I − Pᵀ in the layout of `solve_banded`, where element (i, j) is bands[upper_bandwidth + i − j, j].
    sources = np.arange(node_count)[:, None]
    offsets = targets - sources
    lower_bandwidth = int(offsets.max())
    upper_bandwidth = int(-offsets.min())
    band_count = lower_bandwidth + upper_bandwidth + 1
    flat_indices = (upper_bandwidth + offsets) * node_count + sources
    flat_bands = -np.bincount(flat_indices.ravel(), transition_probabilities.ravel(), band_count * node_count)
    bands = flat_bands.reshape(band_count, node_count)
    bands[upper_bandwidth] += 1

    # I − Pᵀ is singular, so fix the unnormalized probability of one node at 1. Choosing a frequently visited node
    # keeps even very small probabilities accurate.
    typical_log_odds = 2 * snr + min(math.asinh(snr / delta), magnitudes[-1])
    anchor_indicator = np.zeros(node_count)
    anchor_indicator[min(int(typical_log_odds / step), node_count - 1)] = 1
    bands[upper_bandwidth] += anchor_indicator
    solution = solve_banded((lower_bandwidth, upper_bandwidth), bands, anchor_indicator, overwrite_ab=True)
    return solution / solution.sum()


def _compute_transitions(
    magnitudes: FloatArray, snr: float, step: float, tail_radius: float
) -> tuple[IntArray, FloatArray]:
    """Return the index of the target node and the probability of each transition of |L|.

    Both have shape (2, node_count, stencil_size). The axes are the sign of the message (correct, then incorrect), the
    source node, and the nodes within `tail_radius` standard deviations of the mean of λ + A.
    """
    ratio_std = 2 * math.sqrt(snr)
    stencil_radius = math.ceil(tail_radius * ratio_std / step)
    messages = np.stack([magnitudes, -magnitudes])[:, :, None]
    mean_indices = (messages + 2 * snr) / step - 0.5
    signed_targets = np.rint(mean_indices).astype(int) + np.arange(-stencil_radius, stencil_radius + 1)
    probabilities = np.exp(-0.5 * ((signed_targets - mean_indices) * (step / ratio_std)) ** 2)
    probabilities *= expit(messages) / probabilities.sum(axis=2, keepdims=True)

    # Node −1 − j is the mirror image of node j. The last node represents all nodes beyond it.
    targets = np.maximum(signed_targets, -1 - signed_targets)
    return np.minimum(targets, len(magnitudes) - 1), probabilities
