"""Emission likelihoods, scaled so that the larger of an observation's two is 1, and packed into one float.

For a log-likelihood ratio λ, the packed value is sign(λ)·exp(−|λ|): the smaller likelihood, with a sign that
identifies the more likely state.
"""

import math

import numpy as np

from ghmm_bayes.inference.linear.simd import (
    LANE_COUNT,
    clip_magnitude,
    load_vector,
    select_by_sign,
    shift_bits_to_exponent,
    store_vector,
)
from ghmm_bayes.utils.jit import inline_kernel, kernel
from ghmm_bayes.utils.validation import FloatArray

# |λ| is clipped here, which keeps odds finite. With δ ≥ 1e-20, no sequence of flips can outweigh such a ratio.
MAX_LOG_RATIO = 600.0

# Adding this constant rounds a float to an integer, and leaves it in the lowest bits as a biased exponent.
_ROUNDING_CONSTANT = 1.5 * 2.0**52 + 1023
# log 2 as a sum of two floats, for the Cody–Waite argument reduction.
_LOG_2_LEADING = 0.6931471803691238
_LOG_2_TRAILING = 1.9082149292705877e-10
# For |r| ≤ log(2)/2, exp(−r) = (even − r·odd)/(even + r·odd) within 1e-17, where `even` and `odd` are polynomials in r²
# with these coefficients, in increasing order; `odd` is monic. It interpolates at 11 Chebyshev nodes.
_EVEN_COEFFICIENTS = (30265.234190234583, 3362.7035772680715, 30.01501319333068)
_ODD_COEFFICIENTS = (15132.617095117292, 420.3003640409952)


@kernel
def pack_vectors(log_ratios: FloatArray, out: FloatArray, positive_factor: float, negative_factor: float) -> None:
    """Write exp(−|λ|) to `out`, times `positive_factor` or `negative_factor` according to the sign of λ.

    Both arrays have shape (m,). The last m % `LANE_COUNT` elements are not processed. numba's exp does not vectorize;
    this one is accurate to 3 ulp, provided that its sums are not reassociated.
    """
    for index in range(0, len(log_ratios) - LANE_COUNT + 1, LANE_COUNT):
        log_ratio = load_vector(log_ratios, index)
        magnitude = clip_magnitude(log_ratio, MAX_LOG_RATIO)
        # exp(−magnitude) = 2^exponent · exp(−remainder)
        encoded_exponent = _ROUNDING_CONSTANT - magnitude * (1 / math.log(2))
        exponent = encoded_exponent - _ROUNDING_CONSTANT
        remainder = magnitude + exponent * _LOG_2_LEADING + exponent * _LOG_2_TRAILING
        square = remainder * remainder
        factor = shift_bits_to_exponent(encoded_exponent) * select_by_sign(log_ratio, positive_factor, negative_factor)
        even = (_EVEN_COEFFICIENTS[2] * square + _EVEN_COEFFICIENTS[1]) * square + _EVEN_COEFFICIENTS[0]
        odd = (square + _ODD_COEFFICIENTS[1]) * square + _ODD_COEFFICIENTS[0]
        store_vector(out, index, (even - remainder * odd) * factor / (even + remainder * odd))


@kernel
def pack_likelihoods(log_ratios: FloatArray) -> None:
    """Overwrite each of the (n,) log-likelihood ratios λ with sign(λ)·exp(−|λ|)."""
    remainder = log_ratios[len(log_ratios) // LANE_COUNT * LANE_COUNT :]
    padded_remainder = np.zeros(LANE_COUNT)
    padded_remainder[: len(remainder)] = remainder
    pack_vectors(log_ratios, log_ratios, 1.0, -1.0)
    pack_vectors(padded_remainder, padded_remainder, 1.0, -1.0)
    remainder[:] = padded_remainder[: len(remainder)]


@inline_kernel
def unpack_likelihoods(packed: float) -> tuple[float, float]:
    """Return the scaled likelihoods of state +1 and of state −1."""
    # Two maxima, because a branch on the sign would be mispredicted.
    sign = math.copysign(1.0, packed)
    positive_likelihood = sign if sign > -packed else -packed
    negative_likelihood = packed if packed > -sign else -sign
    return positive_likelihood, negative_likelihood


@inline_kernel
def compute_logit(proba: float) -> float:
    """Return log(proba/(1 − proba)), which is infinite at 0 and 1."""
    return np.log(proba) - np.log1p(-proba)
