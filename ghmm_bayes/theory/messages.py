"""The risk of a rule as a function of the distribution of its messages.

The Bayes rules and the recursive rules label an observation by the sign of its log-likelihood ratio λ plus a message A,
which summarizes the past. An offline rule adds a second message A′ from the future. Given that the state is +1, λ is
N(2s, 4s), and λ, A and A′ are independent, with A′ distributed as A. Therefore

    online risk = P(λ + A < 0),    offline risk = P(λ + A + A′ < 0).

The solvers approximate A by a discrete distribution. The integral over λ is exact (it is Φ), so very small risks keep
their relative accuracy.
"""

import math

import numpy as np
from scipy.special import ndtr

from ghmm_bayes.utils.validation import FloatArray

# Tails are truncated where their probability is about exp(-TAIL_EXPONENT) times the risk.
TAIL_EXPONENT = 40.0
_BLOCK_SIZE = 64  # points at which the distribution function is evaluated together


def compute_tail_radius(delta: float, tail_exponent: float = TAIL_EXPONENT) -> float:
    """Return the number of standard deviations from its mean at which the density of λ may be truncated.

    The risk can be as small as δ times the error rate of a single observation, so the radius grows as δ falls.
    """
    return math.sqrt(2 * (tail_exponent - math.log(delta)))


def compute_risk_from_messages(
    messages: FloatArray, probabilities: FloatArray, snr: float, tail_radius: float, *, online: bool
) -> float:
    """Return P(λ + A < 0) for an online rule, or P(λ + A + A′ < 0) for an offline rule.

    Parameters
    ----------
    messages : (m,) array
        The support of A, in ascending order and in units of log-odds.
    probabilities : (m,) array
        The probability of each message, given that the state is +1.
    snr : float
    tail_radius : float
        From `compute_tail_radius`.
    online : bool
    """
    if online:
        return float(_compute_score_cdf(np.zeros(1), messages, probabilities, snr, tail_radius)[0])
    # Condition on A′: the risk is the mean over A′ of P(λ + A < −A′).
    blocks = np.split(-messages, np.arange(_BLOCK_SIZE, len(messages), _BLOCK_SIZE))
    conditional_risks = [_compute_score_cdf(block, messages, probabilities, snr, tail_radius) for block in blocks]
    return float(probabilities @ np.concatenate(conditional_risks))


def _compute_score_cdf(
    points: FloatArray, messages: FloatArray, probabilities: FloatArray, snr: float, tail_radius: float
) -> FloatArray:
    """Return P(λ + A < x) for each x in `points`. The cost grows with the range of `points`."""
    ratio_std = 2 * math.sqrt(snr)
    margin = math.sqrt(tail_radius**2 + snr) * ratio_std
    centered_points = points - 2 * snr
    # Φ is taken to be 1 for the messages before `start`, and 0 for those from `stop` on.
    start, stop = np.searchsorted(messages, [centered_points.min() - margin, centered_points.max() + margin])
    conditional_cdf = ndtr((centered_points[:, None] - messages[start:stop]) / ratio_std)
    return probabilities[:start].sum() + conditional_cdf @ probabilities[start:stop]
