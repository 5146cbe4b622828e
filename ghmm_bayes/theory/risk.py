"""`exact_risk`, which validates its arguments and selects the solver for each method."""

import functools
import math
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ghmm_bayes.rules.defaults import compute_barrier, compute_window_width
from ghmm_bayes.theory.bayes_risk import compute_bayes_risk
from ghmm_bayes.theory.methods import WINDOW_METHODS, check_method, get_method_name
from ghmm_bayes.theory.recursive_risk import compute_recursive_risk
from ghmm_bayes.theory.validation import (
    apply_elementwise,
    check_supported_delta,
    check_supported_snr,
    check_supported_width,
)
from ghmm_bayes.theory.window_risk import compute_window_error
from ghmm_bayes.utils.validation import FloatArray

if TYPE_CHECKING:
    from ghmm_bayes.rules.families import Rule


@overload
def exact_risk(method: "str | Rule", *, snr: float, delta: float, k: int | None = None) -> float: ...
@overload
def exact_risk(method: "str | Rule", *, snr: ArrayLike, delta: ArrayLike, k: ArrayLike | None = None) -> Any: ...
def exact_risk(method: "str | Rule", *, snr: ArrayLike, delta: ArrayLike, k: ArrayLike | None = None) -> Any:
    """Return the expected error rate of a method on a long sequence from the standard model, without simulation.

    This is the classification risk as n → ∞, with θ and δ known. It allows no global change of sign, and it excludes
    the additional errors that the window rules make at the two ends of a finite sequence.

    Parameters
    ----------
    method : str, LinearRule or RecursiveRule
        A name in `METHODS`, or a user-defined rule.
    snr : array-like
        The signal-to-noise ratio ‖θ‖²: 0, or from 1e-6 to 1000.
    delta : array-like
        The flip probability, from 1e-15 to 1/2.
    k : array-like of int, optional
        The width of a window rule, up to 10⁸. The default is the Kaddouri–Ndaoud width ⌈(2/s)·log(s/2δ)⌉, where s is
        `snr`. The centred window extends ``k // 2`` observations in each direction, so it rounds an even width up.

    Returns
    -------
    float or numpy.ndarray
        The risk, with the broadcast shape of `snr`, `delta` and `k`. Its relative error is below 1e-7, or below 1e-6
        for the barrier rules and user-defined rules.

    Raises
    ------
    ValueError
        If the method is unknown, an argument is out of range, or the risk of a rule cannot be computed to that
        accuracy.

    Examples
    --------
    >>> round(gb.exact_risk("bayes_offline", snr=0.25, delta=0.01), 6)
    0.029695
    """
    check_method(method)
    compute_risk = functools.partial(compute_scalar_risk, method)
    if k is None:
        return apply_elementwise(compute_risk, check_supported_snr(snr), check_supported_delta(delta))
    if method not in WINDOW_METHODS:
        raise ValueError(f"k applies only to window rules; got k={k!r} for {get_method_name(method)}")
    widths = check_supported_width(k)
    return apply_elementwise(compute_risk, check_supported_snr(snr), check_supported_delta(delta), widths)


def compute_scalar_risk(method: "str | Rule", snr: float, delta: float, k: int | None = None) -> float:
    """Return `exact_risk` for scalar arguments that have already been validated."""
    if snr == 0:
        return 0.5
    if not isinstance(method, str):
        return _compute_custom_rule_risk(method, snr, delta)
    if method in WINDOW_METHODS:
        return _compute_window_rule_risk(method, snr, delta, k)
    if method in ("bayes_online", "bayes_offline"):
        return compute_bayes_risk(snr, delta, online=method == "bayes_online")
    if method in ("online_barrier", "offline_barrier"):
        return _compute_barrier_rule_risk(snr, delta, online=method == "online_barrier")
    return _compute_sign_rule_risk(snr)


def compute_gate_snr(delta: float) -> float:
    """Return the gate log(1/δ): at this `snr` and above, `offline_window` ignores its windows and equals `sign`."""
    return math.log(1 / delta)


def _compute_sign_rule_risk(snr: float) -> float:
    """Return Φ(−√s), the error rate of labelling each observation by the sign of its log-likelihood ratio."""
    return float(ndtr(-math.sqrt(snr)))


def _compute_window_rule_risk(method: str, snr: float, delta: float, k: int | None) -> float:
    if method == "offline_window" and snr >= compute_gate_snr(delta):
        return _compute_sign_rule_risk(snr)
    if k is None:
        k = compute_window_width(snr, delta)
    if method == "online_window":
        return compute_window_error(snr, delta, segment_length=k - 1, segment_count=1, includes_current=True)
    if method == "centered_window":
        return compute_window_error(snr, delta, segment_length=k // 2, segment_count=2, includes_current=True)
    # The offline rule has one window before the observation and one after it. Its label is wrong if both windows are
    # wrong, or if they disagree and the sign of the observation itself is wrong.
    window_error = compute_window_error(snr, delta, segment_length=k, segment_count=1, includes_current=False)
    return window_error**2 + 2 * window_error * (1 - window_error) * _compute_sign_rule_risk(snr)


def _compute_barrier_rule_risk(snr: float, delta: float, *, online: bool) -> float:
    barrier = compute_barrier(snr, delta)

    def clip_scores(scores: FloatArray) -> FloatArray:
        return np.clip(scores, -barrier, barrier)

    return compute_recursive_risk(clip_scores, snr, delta, online=online, kink=barrier)


def _compute_custom_rule_risk(rule: Any, snr: float, delta: float) -> float:
    """Return the risk of a `LinearRule` or a `RecursiveRule`."""
    # These modules import numba, which the built-in methods do not need.
    from ghmm_bayes.rules.families import LinearRule
    from ghmm_bayes.theory.linear_risk import compute_linear_risk

    if isinstance(rule, LinearRule):
        past, future = rule.weights(snr, delta)
        return compute_linear_risk(past, future, snr, delta)
    return compute_recursive_risk(rule.carry_at(snr, delta), snr, delta, online=rule.online)
