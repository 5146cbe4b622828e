"""The risk of a recursive rule, from the stationary distribution of its score.

Equation
--------
The rule's score follows Lᵢ = λᵢ + g(Lᵢ₋₁), where λᵢ is the log-likelihood ratio of observation i, and g is an odd
function, called the carry. The signed score Y = ηL is then a Markov chain that moves to λ + A. Here λ is N(2s, 4s), and
the message A is g(Y) with probability 1 − δ and −g(Y) with probability δ. `ghmm_bayes.theory.messages` converts the
stationary distribution of A to the risks. See docs/explanation/derivations.md.

Discretization
--------------
The density of Y is a Gaussian mixture, so it is smooth for any g. Composite Gauss–Legendre quadrature turns the
stationarity equation into a sparse linear system. The quadrature panels are bisected until g is nearly a polynomial on
each of them, so they become narrow near the kinks and jumps of g.

Accuracy
--------
The risk is computed on two different grids. A ValueError is raised unless they agree to `MAX_RELATIVE_ERROR`. A feature
of g that is narrower than the spacing of the probe points, 0.01·min(1, 2√s), can go undetected.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy import sparse
from scipy.sparse.linalg import splu

from ghmm_bayes.theory.messages import TAIL_EXPONENT, compute_risk_from_messages, compute_tail_radius
from ghmm_bayes.theory.validation import MAX_RELATIVE_ERROR
from ghmm_bayes.utils.validation import BoolArray, FloatArray

type Carry = Callable[[FloatArray], FloatArray]


class _GridSettings(NamedTuple):
    max_panel_width: float  # in standard deviations of λ
    tolerance: float  # for a panel's approximation error times its half-width, both in standard deviations of λ


_COARSE_GRID = _GridSettings(max_panel_width=6, tolerance=1e-8)
_FINE_GRID = _GridSettings(max_panel_width=4.7, tolerance=1e-9)

# The quadrature rule on [−1, 1], and the matrix that maps values at its nodes to their interpolating Legendre series.
_POLYNOMIAL_DEGREE = 15
_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(_POLYNOMIAL_DEGREE + 1)
_VALUES_TO_COEFFICIENTS = np.linalg.inv(legendre.legvander(_GAUSS_NODES, _POLYNOMIAL_DEGREE))

# The interpolant is compared with g at evenly spaced probe points.
_BASE_PROBE_COUNT = 9  # per panel, in addition to those from _PROBE_DENSITY
_PROBE_DENSITY = 100  # per unit of the score or per standard deviation of λ, whichever is shorter

# Both are relative to the maximum panel width.
_MAX_CARRY_RANGE = 1.2  # a larger range of g over a panel counts as approximation error
_ROUNDING_ERROR_LEVEL = 1e-6  # a smaller approximation error may be rounding error in g, and is ignored

_SYMMETRY_TOLERANCE = 1e-9
_MAX_PANEL_COUNT = 20_000
_MAX_NONZERO_COUNT = 2e7  # of the transition matrix
_UNRESOLVED_CARRY_MESSAGE = (
    "the quadrature grid cannot resolve the carry, because it is too irregular, has large rounding errors, "
    "or contracts the score too slowly"
)


def compute_recursive_risk(carry: Carry, snr: float, delta: float, *, online: bool, kink: float = 0) -> float:
    """Return the error rate of a recursive rule as n → ∞.

    Parameters
    ----------
    carry : callable
        The odd function g. It maps an (m,) array of scores to an (m,) array of messages, both in units of log-odds.
    snr, delta : float
        Positive, and within the supported range.
    online : bool
        If False, the rule also adds the message of the same recursion run backwards.
    kink : float, optional
        A positive score at which g is known not to be smooth. It becomes a panel edge, which saves bisections.

    Raises
    ------
    ValueError
        If g is not odd, does not contract the score, or cannot be resolved to the required accuracy.
    """

    def compute_risk_with(settings: _GridSettings, score_limit: float) -> float:
        panel_edges = _build_panel_edges(carry, snr, score_limit, kink, settings)
        return _compute_risk_on_panels(panel_edges, carry, snr, delta, online)

    try:
        score_limit = _find_score_limit(carry, snr, delta)
        coarse_risk = compute_risk_with(_COARSE_GRID, score_limit)
        fine_risk = compute_risk_with(_FINE_GRID, score_limit)
        if not abs(coarse_risk - fine_risk) <= MAX_RELATIVE_ERROR * fine_risk:  # also true for NaN
            raise ValueError(f"two quadrature grids give different risks, {coarse_risk:.8g} and {fine_risk:.8g}")
    except (ValueError, RuntimeError) as error:  # `splu` raises RuntimeError for a singular matrix
        raise ValueError(f"cannot compute the exact risk at snr={snr:g} and delta={delta:g}: {error}") from None
    return fine_risk


def _find_score_limit(carry: Carry, snr: float, delta: float) -> float:
    """Return a score that Y exceeds with negligible probability.

    The density of Y decays at least like exp(−V(y)), with the potential V(y) = ∫ (y − g(y) − 2s)/4s dy.
    """
    ratio_std = 2 * math.sqrt(snr)
    for point_count in 2 ** np.arange(6, 18):
        scores = np.arange(point_count) * ratio_std / 2
        carry_envelope = np.maximum.accumulate(np.abs(carry(scores)))
        potential = np.cumsum(scores - carry_envelope - 2 * snr) / (2 * ratio_std)
        is_negligible = potential - np.minimum.accumulate(potential) > TAIL_EXPONENT - math.log(delta)
        if is_negligible.any():
            return float(scores[is_negligible.argmax()] + ratio_std)
    raise ValueError(f"the carry does not contract the score enough: the score can exceed {scores[-1]:g}")


def _build_panel_edges(
    carry: Carry, snr: float, score_limit: float, kink: float, settings: _GridSettings
) -> FloatArray:
    """Return the ascending edges of panels that cover [0, score_limit], on each of which g is nearly a polynomial."""
    ratio_std = 2 * math.sqrt(snr)
    initial_panel_count = math.ceil(score_limit / (settings.max_panel_width * ratio_std))
    edges = np.union1d(np.linspace(0, score_limit, initial_panel_count + 1), [min(kink, score_limit)])

    # The panels that have not been tested yet.
    starts = edges[:-1]
    stops = edges[1:]
    while len(starts):
        if len(edges) > _MAX_PANEL_COUNT:
            raise ValueError(_UNRESOLVED_CARRY_MESSAGE)
        midpoints = (stops + starts) / 2
        half_widths = (stops - starts) / 2
        is_unresolved = _find_unresolved_panels(carry, midpoints, half_widths, ratio_std, settings)
        new_edges = midpoints[is_unresolved]
        edges = np.union1d(edges, new_edges)
        starts = np.append(starts[is_unresolved], new_edges)
        stops = np.append(new_edges, stops[is_unresolved])
    return edges


def _find_unresolved_panels(
    carry: Carry, midpoints: FloatArray, half_widths: FloatArray, ratio_std: float, settings: _GridSettings
) -> BoolArray:
    """Return the (panel_count,) mask of the panels on which g is too far from a polynomial, or is too steep."""

    def evaluate_carry(unit_points: FloatArray) -> FloatArray:
        return carry(_map_to_panels(unit_points, midpoints, half_widths)).reshape(-1, len(unit_points))

    probe_count = _BASE_PROBE_COUNT + math.ceil(2 * half_widths.max() * _PROBE_DENSITY / min(ratio_std, 1))
    probe_points = np.linspace(-1, 1, probe_count)
    node_values = evaluate_carry(_GAUSS_NODES)
    probe_values = evaluate_carry(probe_points)

    coefficients = node_values @ _VALUES_TO_COEFFICIENTS.T
    interpolated_values = coefficients @ legendre.legvander(probe_points, _POLYNOMIAL_DEGREE).T
    interpolation_error = np.abs(interpolated_values - probe_values).max(axis=1)
    excess_range = np.ptp(node_values, axis=1) - _MAX_CARRY_RANGE * settings.max_panel_width * ratio_std
    approximation_error = np.maximum(interpolation_error, excess_range) / ratio_std

    is_above_tolerance = approximation_error * half_widths / ratio_std > settings.tolerance
    is_above_rounding_error = approximation_error > _ROUNDING_ERROR_LEVEL * settings.max_panel_width
    return is_above_tolerance & is_above_rounding_error


def _map_to_panels(unit_points: FloatArray, midpoints: FloatArray, half_widths: FloatArray) -> FloatArray:
    """Map points in [−1, 1] to every panel, and return them as a flat array that is ordered by panel."""
    return (midpoints[:, None] + half_widths[:, None] * unit_points).ravel()


def _compute_risk_on_panels(panel_edges: FloatArray, carry: Carry, snr: float, delta: float, online: bool) -> float:
    # The nodes are symmetric about 0, so reversing an array over the nodes changes the sign of Y, as a flip does.
    nodes, quadrature_weights = _build_symmetric_quadrature(panel_edges)
    messages = carry(nodes)
    _check_carry_is_odd(messages, snr)

    tail_radius = compute_tail_radius(delta)
    transitions = _build_gaussian_transitions(
        nodes, quadrature_weights, means=messages + 2 * snr, std=2 * math.sqrt(snr), tail_radius=tail_radius
    )
    transitions = (1 - delta) * transitions + delta * transitions[:, ::-1]  # without a flip, or with one
    anchor_index = _find_equilibrium_index(nodes, messages, snr)
    node_probabilities = _solve_stationary_distribution(transitions, nodes, anchor_index)

    probabilities_after_flip = (1 - delta) * node_probabilities + delta * node_probabilities[::-1]
    unique_messages, message_indices = np.unique(messages, return_inverse=True)
    message_probabilities = np.bincount(message_indices, probabilities_after_flip).astype(float)
    return compute_risk_from_messages(unique_messages, message_probabilities, snr, tail_radius, online=online)


def _build_symmetric_quadrature(panel_edges: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the ascending nodes and the weights of the quadrature rule on the panels and their mirror images."""
    midpoints = (panel_edges[1:] + panel_edges[:-1]) / 2
    half_widths = np.diff(panel_edges) / 2
    positive_nodes = _map_to_panels(_GAUSS_NODES, midpoints, half_widths)
    weights = (half_widths[:, None] * _GAUSS_WEIGHTS).ravel()
    return np.concatenate([-positive_nodes[::-1], positive_nodes]), np.concatenate([weights[::-1], weights])


def _check_carry_is_odd(messages: FloatArray, snr: float) -> None:
    asymmetry = np.abs(messages + messages[::-1]).max()
    if asymmetry > _SYMMETRY_TOLERANCE * (math.sqrt(snr) + np.abs(messages).max()):
        raise ValueError(f"the carry must be odd, but |carry(L) + carry(-L)| reaches {asymmetry:.3g}")


def _build_gaussian_transitions(
    nodes: FloatArray, quadrature_weights: FloatArray, means: FloatArray, std: float, tail_radius: float
) -> sparse.csc_array:
    """Return the (node_count, node_count) matrix whose column j discretizes N(means[j], std²) on the nodes.

    Each column is truncated at `tail_radius` standard deviations, and sums to 1.
    """
    first_targets = np.searchsorted(nodes, means - tail_radius * std)
    target_counts = np.searchsorted(nodes, means + tail_radius * std) - first_targets
    if target_counts.sum() > _MAX_NONZERO_COUNT or not target_counts.all():
        raise ValueError(_UNRESOLVED_CARRY_MESSAGE)

    column_offsets = np.append(0, np.cumsum(target_counts))
    sources = np.repeat(np.arange(len(means)), target_counts)
    targets = np.arange(column_offsets[-1]) + (first_targets - column_offsets[:-1])[sources]
    probabilities = quadrature_weights[targets] * np.exp(-0.5 * ((nodes[targets] - means[sources]) / std) ** 2)
    probabilities /= np.add.reduceat(probabilities, column_offsets[:-1])[sources]
    return sparse.csc_array((probabilities, targets, column_offsets), shape=(len(nodes), len(nodes)))


def _find_equilibrium_index(nodes: FloatArray, messages: FloatArray, snr: float) -> int:
    """Return the index of the positive node that minimizes the potential V. The chain visits it frequently."""
    restoring_drift = np.where(nodes > 0, nodes - messages - 2 * snr, 0)
    potential = np.cumsum(restoring_drift * np.gradient(nodes))
    return int(potential.argmin()) if potential.min() < 0 else len(nodes) // 2


def _solve_stationary_distribution(transitions: sparse.csc_array, nodes: FloatArray, anchor_index: int) -> FloatArray:
    """Return the (node_count,) probabilities p that solve p = Pp, for the column-stochastic `transitions` P."""
    # I − P is singular, so fix the unnormalized probability of one node at 1. Choosing a frequently visited node, and
    # factorizing without pivoting, keeps even very small probabilities accurate.
    anchor_indicator = np.zeros(len(nodes))
    anchor_indicator[anchor_index] = 1
    system = (sparse.diags_array(1 + anchor_indicator) - transitions).tocsr()

    # A flip changes the sign of Y, so the system is banded when the nodes are ordered by absolute value.
    order = np.argsort(np.abs(nodes), kind="stable")
    system = system[order].tocsc()[:, order]
    factorization = splu(system, permc_spec="NATURAL", diag_pivot_thresh=0)
    solution = np.empty(len(nodes))
    solution[order] = factorization.solve(anchor_indicator[order])
    return solution / solution.sum()
