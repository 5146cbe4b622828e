"""The probability that the sum of the log-likelihood ratios over a window has the wrong sign.

Equation
--------
A window for observation i consists of one or two segments, and optionally of observation i itself. A segment is a run
of consecutive observations directly before or after i. Given ηᵢ = +1, the two segments are independent and identically
distributed. If the states of the window's k observations sum to S, the sum of their log-likelihood ratios is
proportional to S + N(0, k/s). Therefore

    error = E[Φ(−S·√(s/k))].

See docs/explanation/derivations.md.

Algorithms
----------
For a short window, a recursion gives the exact distribution of S. For a long window, the error is a Fourier series in
the characteristic function of S, which is a power of a 2 × 2 matrix.

Accuracy
--------
The recursion is exact up to rounding. The Fourier series agrees with it to a relative error of 1e-9.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ghmm_bayes.utils.validation import FloatArray

# With a strong signal, the error of a short window can be far below the probability that it contains a flip. The
# Fourier series loses such an error to cancellation, whereas the recursion only adds positive terms.
_MAX_RECURSION_WIDTH = 128
_TAIL_RADIUS = 10  # in standard deviations, of the Gaussian noise and of its Fourier transform


@functools.lru_cache(maxsize=4096)
def compute_window_error(
    snr: float, delta: float, *, segment_length: int, segment_count: int, includes_current: bool
) -> float:
    """Return the probability that the sign of the sum over a window differs from the state ηᵢ.

    Parameters
    ----------
    snr, delta : float
        Positive, and within the supported range.
    segment_length : int
        The number of observations in each segment.
    segment_count : {1, 2}
        1 for a one-sided window, and 2 for a two-sided window.
    includes_current : bool
        Whether the window contains observation i.
    """
    width = segment_count * segment_length + int(includes_current)
    compute_error = compute_error_by_recursion if width <= _MAX_RECURSION_WIDTH else compute_error_by_fourier_series
    return compute_error(snr, delta, segment_length, segment_count, includes_current)


def compute_error_by_recursion(
    snr: float, delta: float, segment_length: int, segment_count: int, includes_current: bool
) -> float:
    """Return `compute_window_error` from the exact distribution of S, in O(k²) time."""
    # Element j is the probability that j states of the segment so far are −1, and that the latest state is +1
    # (`ends_positive`) or −1 (`ends_negative`).
    ends_positive = np.zeros(segment_length + 1)
    ends_negative = np.zeros(segment_length + 1)
    ends_positive[0] = 1
    for _ in range(segment_length):
        to_negative = delta * ends_positive + (1 - delta) * ends_negative
        ends_positive = (1 - delta) * ends_positive + delta * ends_negative
        ends_negative[1:] = to_negative[:-1]

    negative_count_pmf = ends_positive + ends_negative
    if segment_count == 2:
        negative_count_pmf = np.convolve(negative_count_pmf, negative_count_pmf)
    width = segment_count * segment_length + int(includes_current)
    state_sums = width - 2 * np.arange(len(negative_count_pmf))
    return float(negative_count_pmf @ ndtr(-state_sums * math.sqrt(snr / width)))


def compute_error_by_fourier_series(
    snr: float, delta: float, segment_length: int, segment_count: int, includes_current: bool
) -> float:
    """Return `compute_window_error` from the characteristic function of S, in O(√(ks)·log k) time.

    Let T = S + N(0, k/s), and let π/ω bound |T|. Then sign(T) equals the square wave (4/π)·Σ sin(mωT)/m over odd m,
    whose expectation needs only the characteristic function of T. The state path without a flip is added separately,
    because it can have nearly all the probability, and its rounding error would then exceed a very small result.
    """
    current_state = int(includes_current)  # the term ηᵢ = +1 of S, or 0 if the window excludes it
    width = segment_count * segment_length + current_state
    noise_std = math.sqrt(width / snr)
    base_frequency = math.pi / (width + _TAIL_RADIUS * noise_std)
    harmonics = np.arange(1, _TAIL_RADIUS / (noise_std * base_frequency) + 2, 2)
    frequencies = base_frequency * harmonics

    no_flip_transform, flip_transform = _compute_segment_transform(frequencies, delta, segment_length)
    if segment_count == 2:  # at least one of the two segments contains a flip
        flip_transform = flip_transform * (2 * no_flip_transform + flip_transform)
    transform = flip_transform * np.exp(1j * frequencies * current_state - 0.5 * (noise_std * frequencies) ** 2)
    flip_sign_expectation = 4 / math.pi * np.sum(transform.imag / harmonics)  # E[sign(T); at least one flip]

    log_no_flip_probability = segment_count * segment_length * math.log1p(-delta)
    flip_probability = -math.expm1(log_no_flip_probability)
    no_flip_error = math.exp(log_no_flip_probability) * ndtr(-width / noise_std)
    flip_error = (flip_probability - flip_sign_expectation) / 2
    return float(no_flip_error + flip_error)


def _compute_segment_transform(
    frequencies: FloatArray, delta: float, segment_length: int
) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
    """Return E[exp(itS)] for the sum S of one segment's states, at each t in `frequencies`, as two terms.

    The first term is from the state path without a flip, and the second from all other paths. They are computed by
    binary exponentiation: each bit of `segment_length` doubles the segment, and a bit of 1 also appends one state.
    """
    log_stay_factor = math.log1p(-delta) + 1j * frequencies  # one step from +1 to +1
    flip_factor = delta * np.exp(-1j * frequencies)  # one step from +1 to −1
    # The terms of the paths from +1 that contain a flip, by their last state. For paths from −1, swap and conjugate.
    ends_positive = np.zeros_like(log_stay_factor)
    ends_negative = np.zeros_like(log_stay_factor)
    length = 0
    for bit in f"{segment_length:b}":
        no_flip = np.exp(length * log_stay_factor)
        ends_positive, ends_negative = (
            ends_positive * (2 * no_flip + ends_positive) + abs(ends_negative) ** 2,
            ends_negative * 2 * (no_flip + ends_positive).real,
        )
        length *= 2
        if bit == "1":
            no_flip = np.exp(length * log_stay_factor)
            stay_factor = np.exp(log_stay_factor)
            ends_positive, ends_negative = (
                ends_positive * stay_factor + ends_negative * flip_factor.conj(),
                (no_flip + ends_positive) * flip_factor + ends_negative * stay_factor.conj(),
            )
            length += 1
    return np.exp(segment_length * log_stay_factor), ends_positive + ends_negative
