"""Acceleration of EM by squared extrapolation, SQUAREM (Varadhan and Roland 2008)."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ghmm_bayes.utils.validation import FloatArray

DEFAULT_MAX_CYCLES = 300
DEFAULT_TOLERANCE = 1e-8
_STEP_LIMIT_FACTOR = 4.0  # the initial limit of the step length, and the factor by which the limit adapts
_MIN_STEP_LIMIT = 2.0
_RELATIVE_ROUNDING_ERROR = 1e-14  # of a log-likelihood
_PARAMETER_TOLERANCE = 1e-10


class SquaremResult(NamedTuple):
    """The last iterate of `run_squarem`."""

    log_likelihood: float
    parameters: FloatArray
    converged: bool


def run_squarem(
    run_em_step: Callable[[FloatArray], tuple[float, FloatArray]],
    parameters: FloatArray,
    max_cycles: int = DEFAULT_MAX_CYCLES,
    tolerance: float = DEFAULT_TOLERANCE,
) -> SquaremResult:
    """Maximize a likelihood by extrapolating pairs of EM steps.

    A cycle takes two steps x₀ → x₁ → x₂. With r = x₁ − x₀ and v = x₂ − 2x₁ + x₀, it extrapolates to x₀ + 2αr + α²v,
    where the step length is α = ‖r‖/‖v‖. The gain of a cycle therefore estimates the remaining gain, which that of a
    single EM step does not.

    Parameters
    ----------
    run_em_step : callable
        Maps an (m,) parameter vector to its log-likelihood and the next vector. For an invalid vector, the
        log-likelihood is −inf.
    parameters : (m,) array
        The starting point.
    max_cycles : int
    tolerance : float
        The gain in log-likelihood per cycle below which the iteration has converged.
    """
    log_likelihood, first_update = run_em_step(parameters)
    step_limit = _STEP_LIMIT_FACTOR
    for _ in range(max_cycles):
        updated_log_likelihood, second_update = run_em_step(first_update)
        r = first_update - parameters
        v = second_update - 2 * first_update + parameters
        step_length = min(max(math.sqrt(r @ r / (v @ v or 1.0)), 1.0), step_limit)
        # A short step length means that EM converges fast, so a small gain leaves nothing to extrapolate.
        predicted_gain = abs(updated_log_likelihood - log_likelihood) * step_length**2
        if predicted_gain <= tolerance / 10 and step_length < 2:
            return SquaremResult(updated_log_likelihood, first_update, converged=True)

        previous_log_likelihood = log_likelihood
        parameters = parameters + 2 * step_length * r + step_length**2 * v
        log_likelihood, first_update = run_em_step(parameters)
        has_overshot = step_length > 1 and not log_likelihood >= updated_log_likelihood  # also if it is NaN
        if has_overshot:  # fall back on the two EM steps
            parameters = second_update
            log_likelihood, first_update = run_em_step(parameters)
            step_limit = max(step_length / _STEP_LIMIT_FACTOR, _MIN_STEP_LIMIT)
        elif step_length == step_limit:
            step_limit *= _STEP_LIMIT_FACTOR

        gain = abs(log_likelihood - previous_log_likelihood)
        is_gain_negligible = gain <= tolerance + _RELATIVE_ROUNDING_ERROR * abs(log_likelihood)
        # With almost no noise, rounding keeps changing the likelihood after the parameters have converged.
        if is_gain_negligible or abs(first_update - parameters).max() < _PARAMETER_TOLERANCE:
            return SquaremResult(log_likelihood, parameters, converged=True)
    return SquaremResult(log_likelihood, parameters, converged=False)
