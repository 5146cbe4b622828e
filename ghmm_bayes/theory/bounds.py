"""Published bounds on the Bayes risk, the minimax rate of θ, and two numerically observed asymptotes.

Throughout, s is `snr`. The Kaddouri–Ndaoud bounds are for slow mixing, and assume δ ≥ 1/n. Each has three regimes:
weak signal, middle and strong signal. Where the conditions of two regimes overlap, the weak-signal formula applies.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.theory.validation import unwrap_scalar
from ghmm_bayes.utils.validation import FloatArray, check_numbers

_REGIME_NAMES = np.array(["weak signal", "middle", "strong signal"])
_ROUNDING_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Bound:
    """A bound, rate or asymptote, evaluated at some parameters.

    Attributes
    ----------
    value : float or numpy.ndarray
        The value of the formula, with the broadcast shape of the arguments.
    regime : str or numpy.ndarray
        The case of the formula that applies to each value: "weak signal", "middle", "strong signal" or
        "strong mixing".
    up_to_constant : bool
        True if the statement holds only after `value` is multiplied by an unspecified constant.
    proved : bool
        True for a result that Kaddouri–Ndaoud state or cite as proved, and False for a numerical observation.
    """

    value: Any
    regime: Any
    up_to_constant: bool
    proved: bool = True


def online_upper_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the Kaddouri–Ndaoud upper bound on the online Bayes risk, for δ ≥ 1/n.

    It is 1/2 for s ≤ 2δ, (4δ/s)(log(s/2δ) + 1) for 2δ < s ≤ log(1/δ), and e^(−s/2) for larger s.

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_piecewise_bound(
        snr,
        breakpoints=(2 * delta, np.log(1 / delta)),
        regime_values=(0.5, 4 * _compute_middle_regime_rate(snr, delta), np.exp(-snr / 2)),
        up_to_constant=False,
    )


def online_lower_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the Kaddouri–Ndaoud lower bound on the online Bayes risk, up to a constant, for δ ≥ 1/n.

    It is 1 for s ≤ 2δ, (δ/s)(log(s/2δ) + 1) for 2δ < s ≤ log(1/δ), and δe^(−2s) for larger s. This is the bound as
    stated. Near s = log(1/δ), no single constant makes it hold for every δ: see docs/explanation/findings.md.

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_piecewise_bound(
        snr,
        breakpoints=(2 * delta, np.log(1 / delta)),
        regime_values=(1.0, _compute_middle_regime_rate(snr, delta), delta * np.exp(-2 * snr)),
        up_to_constant=True,
    )


def offline_upper_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the Kaddouri–Ndaoud upper bound on the offline Bayes risk, up to a constant, for δ ≥ 1/n.

    It is 1/2 for s ≤ 2δ, (2δ/s)(log(s/2δ) + 1) for 2δ < s ≤ 1, and δ·log(1/δ)·e^(−s/4) for larger s.

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_piecewise_bound(
        snr,
        breakpoints=(2 * delta, 1.0),
        regime_values=(0.5, 2 * _compute_middle_regime_rate(snr, delta), delta * np.log(1 / delta) * np.exp(-snr / 4)),
        up_to_constant=True,
    )


def offline_lower_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the Kaddouri–Ndaoud lower bound on the offline Bayes risk, up to a constant, for δ ≥ 1/n.

    It is 1 for s ≤ 2δ, δ/s for 2δ < s ≤ 1, and δe^(−2s) for larger s.

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_piecewise_bound(
        snr,
        breakpoints=(2 * delta, 1.0),
        regime_values=(1.0, delta / np.maximum(snr, 2 * delta), delta * np.exp(-2 * snr)),
        up_to_constant=True,
    )


def strong_mixing_upper_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the upper bound (1 − δ)e^(−s/2) on the Bayes risk (Gassiat, Kaddouri and Naulet 2023).

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_single_regime_bound((1 - delta) * np.exp(-snr / 2), "strong mixing", proved=True)


def strong_mixing_lower_bound(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the lower bound δ²e^(−2s)/(2(1 − δ)) on the Bayes risk as n → ∞ (Gassiat, Kaddouri and Naulet 2023).

    Parameters
    ----------
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound
    """
    snr, delta = _check_parameters(snr, delta)
    return _build_single_regime_bound(delta**2 * np.exp(-2 * snr) / (2 * (1 - delta)), "strong mixing", proved=True)


def theta_rate(*, n: ArrayLike, d: ArrayLike, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return the minimax error of estimating θ up to its sign, up to a constant (Karagulyan and Ndaoud 2024).

    With t = ‖θ‖ = √s, it is t for t ≤ (δd/n)^¼, √(δd/n)/t for (δd/n)^¼ < t ≤ √δ, and √(d/n) for larger t.

    Parameters
    ----------
    n : array-like
        The number of observations.
    d : array-like
        The dimension of θ.
    snr : array-like
        The signal-to-noise ratio s ≥ 0.
    delta : array-like
        The flip probability, with 0 < δ ≤ 1/2.

    Returns
    -------
    Bound

    Raises
    ------
    ValueError
        If d > δn, where Kaddouri–Ndaoud state no rate.
    """
    snr, delta = _check_parameters(snr, delta)
    n = check_numbers("n", n, lambda values: values >= 1, "at least 1")
    d = check_numbers("d", d, lambda values: values >= 1, "at least 1")
    aspect_ratio = d / n
    check_numbers(
        "d / (delta * n)",
        aspect_ratio / delta,
        lambda values: values <= 1 + _ROUNDING_TOLERANCE,
        "at most 1 for this rate to hold",
    )
    detection_snr = np.sqrt(delta * aspect_ratio)
    return _build_piecewise_bound(
        snr,
        breakpoints=(detection_snr, delta),
        regime_values=(np.sqrt(snr), detection_snr / np.sqrt(np.maximum(snr, detection_snr)), np.sqrt(aspect_ratio)),
        up_to_constant=True,
    )


def online_asymptote(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return (δ/2s)(log(2s/δ) + 1 − γ), which the online Bayes risk approaches for δ ≪ s ≪ 1.

    Here γ is Euler's constant. This asymptote is a numerical observation, not a theorem.

    Parameters
    ----------
    snr, delta : array-like
        The signal-to-noise ratio s and the flip probability δ > 0.

    Returns
    -------
    Bound
        Its ``proved`` attribute is False.

    Raises
    ------
    ValueError
        Unless 2δ < s ≤ 1.
    """
    snr, delta = _check_middle_regime(snr, delta)
    value = delta / (2 * snr) * (np.log(2 * snr / delta) + 1 - np.euler_gamma)
    return _build_single_regime_bound(value, "middle", proved=False)


def offline_asymptote(*, snr: ArrayLike, delta: ArrayLike) -> Bound:
    """Return log(2)·δ/s, which the offline Bayes risk approaches for δ ≪ s ≪ 1.

    This asymptote is a numerical observation, not a theorem.

    Parameters
    ----------
    snr, delta : array-like
        The signal-to-noise ratio s and the flip probability δ > 0.

    Returns
    -------
    Bound
        Its ``proved`` attribute is False.

    Raises
    ------
    ValueError
        Unless 2δ < s ≤ 1.
    """
    snr, delta = _check_middle_regime(snr, delta)
    return _build_single_regime_bound(np.log(2) * delta / snr, "middle", proved=False)


def _check_parameters(snr: ArrayLike, delta: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return `snr` and `delta` as float arrays. The bounds accept a wider range than the exact risks do."""
    snr = check_numbers("snr", snr, lambda values: values >= 0, "finite and non-negative")
    delta = check_numbers("delta", delta, lambda values: (values > 0) & (values <= 0.5), "above 0 and at most 0.5")
    return snr, delta


def _check_middle_regime(snr: ArrayLike, delta: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return `snr` and `delta` as float arrays of one shape. Raise ValueError unless 2δ < s ≤ 1."""
    snr_values, delta_values = np.broadcast_arrays(*_check_parameters(snr, delta))
    check_numbers(
        "snr",
        snr_values,
        lambda values: (values > 2 * delta_values) & (values <= 1),
        "above 2 * delta and at most 1 for this asymptote to apply",
    )
    return snr_values, delta_values


def _compute_middle_regime_rate(snr: FloatArray, delta: FloatArray) -> FloatArray:
    """Return (δ/s)(log(s/2δ) + 1). It is constant for s ≤ 2δ, so that s = 0 causes no division by zero."""
    snr = np.maximum(snr, 2 * delta)
    return delta / snr * (np.log(snr / (2 * delta)) + 1)


def _build_piecewise_bound(
    snr: FloatArray,
    *,
    breakpoints: tuple[FloatArray, FloatArray | float],
    regime_values: tuple[Any, Any, Any],
    up_to_constant: bool,
) -> Bound:
    """Select, for each `snr`, one of the `regime_values` of the weak-signal, middle and strong-signal regimes.

    The `breakpoints` are the largest `snr` of the first two regimes. All arrays broadcast together.
    """
    max_weak_snr, max_middle_snr = breakpoints
    regime_indices = np.select([snr <= max_weak_snr, snr <= max_middle_snr], [0, 1], default=2)
    value = np.choose(regime_indices, regime_values)
    return Bound(unwrap_scalar(value), unwrap_scalar(_REGIME_NAMES[regime_indices]), up_to_constant)


def _build_single_regime_bound(value: FloatArray, regime: str, *, proved: bool) -> Bound:
    regimes = np.full(value.shape, regime)
    return Bound(unwrap_scalar(value), unwrap_scalar(regimes), up_to_constant=False, proved=proved)
