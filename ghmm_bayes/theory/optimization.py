"""Searches over exact risks: the best window width, the best parameter of a rule, and the `snr` for a target risk."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, lambertw

from ghmm_bayes.rules.defaults import compute_window_width
from ghmm_bayes.theory.methods import WINDOW_METHODS, check_method, get_method_name
from ghmm_bayes.theory.risk import compute_gate_snr, compute_scalar_risk, exact_risk
from ghmm_bayes.theory.validation import (
    MAX_SNR,
    MIN_SNR,
    apply_elementwise,
    check_supported_delta,
    check_supported_snr,
)
from ghmm_bayes.utils.validation import check_choice, check_numbers

if TYPE_CHECKING:
    from ghmm_bayes.rules.families import Rule

# Among these widths the risk can oscillate from one k to the next, so `best_width` and `required_snr` evaluate all of
# them. Both assume that the risk is smooth in k for longer windows. The tests check that, but it is not proved.
_SHORT_WIDTHS = range(1, 33)
_TIE_TOLERANCE = 1e-14  # relative; risks that are this close are equal up to rounding
_SNR_TOLERANCE = 1e-10  # relative

# `best_parameter` maps its interval to the real line with the logit function, and first scans this grid.
_LOGIT_STEP = 2
_LOGIT_GRID = _LOGIT_STEP * np.arange(-7.0, 8.0)
_LOGIT_TOLERANCE = 1e-4


def best_width(method: str, *, snr: ArrayLike, delta: ArrayLike) -> Any:
    """Return the width that minimizes the exact risk of a window rule.

    Among widths whose risks are equal up to rounding, the smallest is returned. So the result is odd for
    "centered_window", and it is 1 for "offline_window" at ``snr >= log(1 / delta)``, where that rule ignores its
    windows.

    Parameters
    ----------
    method : {"online_window", "offline_window", "offline_window_ungated", "centered_window"}
    snr, delta : array-like
        As in `exact_risk`.

    Returns
    -------
    int or numpy.ndarray
        The value of `k` to pass to `exact_risk` or to the rule, with the broadcast shape of `snr` and `delta`.
    """
    check_choice("method", method, WINDOW_METHODS)
    find_width = functools.partial(_find_best_width, method)
    return apply_elementwise(find_width, check_supported_snr(snr), check_supported_delta(delta), dtype=int)


def _find_best_width(method: str, snr: float, delta: float) -> int:
    """Evaluate a grid of widths, then bisect the gaps on both sides of the best one until no new width remains."""
    if snr == 0:
        return 1
    candidates = _build_width_grid(snr, delta)
    risk_by_width: dict[int, float] = {}
    while True:
        widths = {round(candidate) for candidate in candidates}
        if method == "centered_window":
            widths = {k if k % 2 else k + 1 for k in widths}  # this rule rounds an even width up
        new_widths = widths - risk_by_width.keys()
        for k in new_widths:
            risk_by_width[k] = compute_scalar_risk(method, snr, delta, k)

        evaluated_widths = sorted(risk_by_width)
        max_tied_risk = min(risk_by_width.values()) * (1 + _TIE_TOLERANCE)
        best_k = next(k for k in evaluated_widths if risk_by_width[k] <= max_tied_risk)
        if not new_widths:
            return best_k
        best_index = evaluated_widths.index(best_k)
        neighbors = evaluated_widths[max(best_index - 1, 0) : best_index + 2]
        candidates = [(best_k + neighbor) / 2 for neighbor in neighbors]


def _build_width_grid(snr: float, delta: float) -> list[float]:
    """Return all short widths, and a geometric grid up to an upper limit on the best width."""
    flip_limit = 4 / delta  # a longer window contains several flips
    noise_limit = 4 * (1 + math.log1p(snr / delta)) / snr  # in a longer one, noise causes far fewer errors than flips
    max_width = max(min(flip_limit, noise_limit), _SHORT_WIDTHS.stop)
    long_widths = np.geomspace(_SHORT_WIDTHS.stop, max_width, math.ceil(2 * math.log(max_width)))
    return [*_SHORT_WIDTHS, *long_widths]


class Best(NamedTuple):
    """The result of `best_parameter`: the parameter that minimizes the exact risk, and that risk."""

    parameter: Any
    risk: float


def best_parameter(
    family: Callable[[Any], Any],
    between: tuple[float, float] | None = None,
    *,
    among: Iterable[Any] | None = None,
    snr: float,
    delta: float,
) -> Best:
    """Minimize the exact risk over a one-parameter family of rules.

    Parameters
    ----------
    family : callable
        Maps a parameter to a `LinearRule` or a `RecursiveRule`.
    between : (low, high), optional
        The open interval of a real parameter. The search evaluates 15 values, which are denser near both endpoints,
        and refines the best of them with Brent's method.
    among : iterable, optional
        The parameters to evaluate. Exactly one of `between` and `among` is required.
    snr, delta : float
        As in `exact_risk`.

    Returns
    -------
    Best
        A named tuple with the best ``parameter`` and its ``risk``.

    Raises
    ------
    ValueError
        If the risk cannot be computed for a value in `among`, or near the minimum within `between`.
    """
    if (between is None) == (among is None):
        received = "neither" if between is None else "both"
        raise ValueError(f"exactly one of between=(low, high) and among=[values] is required; got {received}")

    def compute_risk(parameter: Any) -> float:
        try:
            return float(exact_risk(family(parameter), snr=snr, delta=delta))
        except ValueError as error:
            raise ValueError(f"with the parameter {parameter}: {error}") from None

    if among is not None:
        candidates = [Best(parameter, compute_risk(parameter)) for parameter in among]
        return min(candidates, key=lambda candidate: candidate.risk)
    endpoints = check_numbers("between", np.asarray(between), np.isfinite, "(low, high)")
    if endpoints.shape != (2,) or not endpoints[0] < endpoints[1]:
        raise ValueError(f"between must be (low, high) with low < high; got {between!r}")
    return _minimize_on_interval(compute_risk, low=endpoints[0], high=endpoints[1])


def _minimize_on_interval(compute_risk: Callable[[float], float], low: float, high: float) -> Best:
    """Minimize `compute_risk` on the open interval (low, high), on the logit scale."""
    from scipy.optimize import minimize_scalar  # slow to import, and not needed by `exact_risk`

    def convert_to_parameter(logit: float) -> float:
        return low + (high - low) * float(expit(logit))

    def compute_risk_at_logit(logit: float) -> float:
        return compute_risk(convert_to_parameter(logit))

    grid_risks = np.full(len(_LOGIT_GRID), np.inf)
    for index, logit in enumerate(_LOGIT_GRID):
        with contextlib.suppress(ValueError):  # a family may be degenerate near an endpoint
            grid_risks[index] = compute_risk_at_logit(logit)
    grid_logit = _LOGIT_GRID[grid_risks.argmin()]

    bounds = (grid_logit - _LOGIT_STEP, grid_logit + _LOGIT_STEP)
    result = minimize_scalar(
        compute_risk_at_logit, bounds=bounds, method="bounded", options={"xatol": _LOGIT_TOLERANCE}
    )
    grid_minimum = (float(grid_risks.min()), grid_logit)
    refined_minimum = (float(result.fun), result.x)
    min_risk, best_logit = min(refined_minimum, grid_minimum)
    return Best(float(convert_to_parameter(best_logit)), min_risk)


def required_snr(method: Any, *, risk: ArrayLike, delta: ArrayLike) -> Any:
    """Return the smallest `snr` at and above which the exact risk of a method is at most `risk`.

    The Bayes risks and the risk of "sign" decrease monotonically, so the result is the `snr` at which they equal
    `risk`. The risk of a window rule jumps where its default (Kaddouri–Ndaoud) width changes, and that of
    "offline_window" also at ``snr = log(1 / delta)``. A smaller `snr` than the result may therefore also reach `risk`,
    but every larger one up to 1000 does.

    Parameters
    ----------
    method : str, LinearRule or RecursiveRule
        As in `exact_risk`. The risk of a user-defined rule is assumed to decrease monotonically.
    risk : array-like
        The target risk, strictly between 0 and 1/2.
    delta : array-like
        As in `exact_risk`.

    Returns
    -------
    float or numpy.ndarray
        The signal-to-noise ratio ‖θ‖², with the broadcast shape of `risk` and `delta`.

    Raises
    ------
    ValueError
        If the result is outside the range that `exact_risk` supports. For example, the risk of
        "offline_window_ungated" never falls below δ².
    """
    check_method(method)
    target_risk = check_numbers(
        "risk", risk, lambda values: (values > 0) & (values < 0.5), "strictly between 0 and 0.5"
    )
    return apply_elementwise(functools.partial(_find_required_snr, method), target_risk, check_supported_delta(delta))


def _find_required_snr(method: "str | Rule", target_risk: float, delta: float) -> float:
    """Bisect the supported range of `snr` on a logarithmic scale."""
    if _is_target_exceeded_from(MAX_SNR, method, target_risk, delta):
        raise ValueError(
            f"{get_method_name(method)} does not reach a risk of {target_risk:g} at delta={delta:g}: "
            f"at the largest supported snr, {MAX_SNR:g}, its risk is {compute_scalar_risk(method, MAX_SNR, delta):.3g}"
        )
    lower_snr = MIN_SNR
    upper_snr = MAX_SNR
    while upper_snr > lower_snr * (1 + _SNR_TOLERANCE):
        middle_snr = math.sqrt(lower_snr * upper_snr)
        if _is_target_exceeded_from(middle_snr, method, target_risk, delta):
            lower_snr = middle_snr
        else:
            upper_snr = middle_snr
    if lower_snr == MIN_SNR and compute_scalar_risk(method, MIN_SNR, delta) < target_risk:
        raise ValueError(
            f"{get_method_name(method)} reaches a risk of {target_risk:g} at delta={delta:g} "
            f"below the smallest supported snr, {MIN_SNR:g}"
        )
    return upper_snr


def _is_target_exceeded_from(snr: float, method: "str | Rule", target_risk: float, delta: float) -> bool:
    """Return whether the risk exceeds `target_risk` at `snr` or at any larger value."""
    if compute_scalar_risk(method, snr, delta) > target_risk:
        return True
    if method not in WINDOW_METHODS:
        return False
    # The risk decreases between discontinuities, so its local maxima are directly above them. For long windows these
    # maxima decrease too, so only the nearest ones need to be checked.
    k = compute_window_width(snr, delta)
    nearby_widths = range(max(k - 2, 1), k + 2)
    for jump_snr, width_above in _find_discontinuities(delta, [*_SHORT_WIDTHS, *nearby_widths]):
        if jump_snr > snr and compute_scalar_risk(method, jump_snr, delta, width_above) > target_risk:
            return True
    return False


def _find_discontinuities(delta: float, widths: Iterable[int]) -> list[tuple[float, int]]:
    """Return values of `snr` at which the risk of a window rule can jump, each with the default width just above it.

    They are log(1/δ), and the solutions of (2/s)·log(s/2δ) = k for each k in `widths`. The left side rises to 1/(eδ)
    and then falls, so there are two solutions or none: s = −(2/k)·W(−kδ), on the two real branches of Lambert's W.
    """
    gate_snr = compute_gate_snr(delta)
    discontinuities = [(gate_snr, compute_window_width(gate_snr, delta))]
    for k in widths:
        if k * delta < 1 / math.e:
            rising_snr = -2 / k * float(lambertw(-k * delta, 0).real)
            falling_snr = -2 / k * float(lambertw(-k * delta, -1).real)
            discontinuities += [(rising_snr, k + 1), (falling_snr, k)]
    return discontinuities
