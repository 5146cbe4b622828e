"""The risk of a linear rule, by numerical inversion of a Laplace transform.

Equation
--------
The rule labels observation i by the sign of Σ wⱼλᵢ₊ⱼ, where λ are the log-likelihood ratios. That score is proportional
to S = Σ uⱼηᵢ₊ⱼ + N(0, 1), with the scaled weights u = √s·w/‖w‖. Given ηᵢ = +1, for any abscissa a > 0,

    risk = P(S < 0) = (1/2π) ∫ E[exp(−zS)]/z dt,    z = a + it.

The past and the future are independent given ηᵢ. Each contributes a factor to the expectation, which is a product of
one 2 × 2 matrix per weight.

Discretization
--------------
The integral is evaluated by the trapezoid rule. The state path without a flip is excluded from it and added in closed
form, and a is the saddle point, where the integrand at t = 0 is smallest. The terms of the sum are then about as small
as the risk, so that a very small risk keeps its relative accuracy.

Accuracy
--------
A ValueError is raised if the estimated rounding error exceeds `MAX_RELATIVE_ERROR` times the risk.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import ndtr

from ghmm_bayes.theory.validation import MAX_RELATIVE_ERROR
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray

_MAX_FREQUENCY = 9.5  # the largest t; the Gaussian noise gives the integrand the factor exp(−t²/2)
_MAX_OPERATION_COUNT = 1e9  # the number of weights times the number of quadrature points
_ALIASING_EXPONENT = 50  # the aliasing error is about exp(−_ALIASING_EXPONENT) times the peak of the integrand
_UNIT_ROUNDOFF = 1e-16
_MIN_PEAK = 1e-300  # keeps the logarithm finite after an underflow


class _ScaledWeights(NamedTuple):
    """The weights u of the states in S. `past` and `future` start at the nearest observation."""

    current: float
    past: FloatArray
    future: FloatArray


def compute_linear_risk(past: FloatArray, future: FloatArray, snr: float, delta: float) -> float:
    """Return the error rate of a linear rule as n → ∞.

    Parameters
    ----------
    past : (past_count,) array
    future : (future_count,) array
        The weights of the earlier and the later observations, from the nearest on. The current one has weight 1.
    snr, delta : float
        Positive, and within the supported range.

    Raises
    ------
    ValueError
        If there are too many weights, or if the rounding error is too large.
    """
    weights = _scale_weights(past, future, snr)
    weight_count = len(weights.past) + len(weights.future)
    no_flip_probability = math.exp(weight_count * math.log1p(-delta))
    no_flip_risk = no_flip_probability * float(ndtr(-weights.current - weights.past.sum() - weights.future.sum()))
    if weight_count == 0:
        return no_flip_risk

    abscissa, step = _choose_contour(weights, delta)
    point_count = math.ceil(_MAX_FREQUENCY / step)
    if weight_count * point_count > _MAX_OPERATION_COUNT:
        raise ValueError(
            f"the rule has too many weights for an exact risk at snr={snr:g}: {weight_count:,} weights times "
            f"{point_count:,} quadrature points exceed the limit of {_MAX_OPERATION_COUNT:g}"
        )

    # The values at t and −t are complex conjugates, so the integral is twice the real part of that over t ≥ 0.
    log_scale, integrand = _evaluate_integrand(weights, delta, abscissa, step, point_count)
    integrand[0] /= 2
    quadrature_weight = math.exp(log_scale) * step / math.pi
    risk = no_flip_risk + quadrature_weight * integrand.real.sum()

    absolute_sum = quadrature_weight * np.abs(integrand).sum()
    rounding_error = absolute_sum * _UNIT_ROUNDOFF * math.sqrt(weight_count + point_count)
    if not rounding_error <= MAX_RELATIVE_ERROR * risk:  # also true for NaN
        raise ValueError(
            f"the exact risk of this rule at snr={snr:g} and delta={delta:g} has a relative rounding error above "
            f"{MAX_RELATIVE_ERROR:g}"
        )
    return float(risk)


def _scale_weights(past: FloatArray, future: FloatArray, snr: float) -> _ScaledWeights:
    """Return u = √s·w/‖w‖, without trailing zeros."""
    scale = math.sqrt(snr) / math.hypot(1, *past, *future)
    return _ScaledWeights(scale, scale * np.trim_zeros(past, "b"), scale * np.trim_zeros(future, "b"))


def _choose_contour(weights: _ScaledWeights, delta: float) -> tuple[float, float]:
    """Return the abscissa a of the integration contour, and the step in t of the trapezoid rule."""

    def compute_log_peak(log_abscissa: float) -> float:
        log_scale, integrand = _evaluate_integrand(weights, delta, math.exp(log_abscissa), step=0.0, point_count=1)
        return log_scale + math.log(max(integrand[0].real, _MIN_PEAK))

    l1_norm = weights.current + np.abs(weights.past).sum() + np.abs(weights.future).sum()  # bounds |Σ uⱼηᵢ₊ⱼ|
    log_bounds = (-math.log(1 + l1_norm), math.log(2 + l1_norm))
    saddle_point = minimize_scalar(compute_log_peak, bounds=log_bounds, method="bounded", options={"xatol": 0.01})
    abscissa = math.exp(saddle_point.x)

    # The trapezoid rule aliases: it adds copies of the distribution of S, shifted by ±period and weighted by
    # exp(∓a·period). One copy is negligible because of its weight, and the other because of the Gaussian tail of S.
    error_exponent = _ALIASING_EXPONENT + max(-saddle_point.fun, 0)
    period_for_weight = error_exponent / abscissa
    period_for_tail = l1_norm + abscissa + math.sqrt(abscissa * abscissa + 2 * (abscissa * l1_norm + error_exponent))
    return abscissa, 2 * math.pi / max(period_for_weight, period_for_tail)


def _evaluate_integrand(
    weights: _ScaledWeights, delta: float, abscissa: float, step: float, point_count: int
) -> tuple[float, NDArray[np.complex128]]:
    """Return E[exp(−zS); at least one flip]/z at t = 0, step, 2·step, ….

    The result is a log scale, and the (point_count,) values divided by its exponential.
    """
    z = abscissa + 1j * step * np.arange(point_count)
    past_log_scale, past_no_flip, past_flip = _compute_one_sided_transform(
        weights.past, delta, abscissa, step, point_count
    )
    future_log_scale, future_no_flip, future_flip = _compute_one_sided_transform(
        weights.future, delta, abscissa, step, point_count
    )
    flip_transform = past_flip * (future_no_flip + future_flip) + past_no_flip * future_flip
    exponent = z * z / 2 - z * weights.current  # of the transforms of the noise and of the current state
    max_exponent = exponent[0].real
    return past_log_scale + future_log_scale + max_exponent, flip_transform * np.exp(exponent - max_exponent) / z


@kernel
def _compute_one_sided_transform(
    weights: FloatArray, delta: float, abscissa: float, step: float, point_count: int
) -> tuple[float, NDArray[np.complex128], NDArray[np.complex128]]:
    """Return E[exp(−z·Σ uⱼηⱼ)] over the past or the future, at t = 0, step, 2·step, ….

    The result is a log scale and two (point_count,) terms, which are divided by its exponential: that of the state
    path without a flip, and that of all other paths.
    """
    no_flip = np.ones(point_count, np.complex128)
    # The terms of the paths that contain a flip, by their last state.
    ends_positive = np.zeros(point_count, np.complex128)
    ends_negative = np.zeros(point_count, np.complex128)
    log_scale = 0.0
    for weight in weights:
        # Rescale to prevent overflow. The three terms are positive at t = 0, where they bound the moduli at every t.
        normalizer = (no_flip[0] + ends_positive[0] + ends_negative[0]).real
        log_scale += math.log(normalizer) + abs(abscissa * weight)
        positive_modulus = math.exp(-abscissa * weight - abs(abscissa * weight)) / normalizer
        negative_modulus = math.exp(abscissa * weight - abs(abscissa * weight)) / normalizer
        phase_increment = np.exp(-1j * step * weight)
        phase = 1.0 + 0j
        for j in range(point_count):
            positive_factor = positive_modulus * phase
            negative_factor = negative_modulus * phase.conjugate()
            old_no_flip = no_flip[j]
            old_positive = ends_positive[j]
            old_negative = ends_negative[j]
            no_flip[j] = (1 - delta) * old_no_flip * positive_factor
            ends_positive[j] = ((1 - delta) * old_positive + delta * old_negative) * positive_factor
            ends_negative[j] = ((1 - delta) * old_negative + delta * (old_no_flip + old_positive)) * negative_factor
            phase *= phase_increment
    return log_scale, no_flip, ends_positive + ends_negative
