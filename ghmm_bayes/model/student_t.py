"""Numerical routines for the d-variate Student's t distribution with ν degrees of freedom."""

import math

import numpy as np

from ghmm_bayes.utils.validation import FloatArray

MAX_DEGREES_OF_FREEDOM = 1e4  # a fit cannot distinguish a larger value from infinity
_MIN_DEGREES_OF_FREEDOM = 0.3
_MIN_RESPONSIBILITY = 1e-3  # smaller terms are skipped
_LOG_STEP = 0.05  # of the finite differences in log ν


def compute_log_normalizer(degrees_of_freedom: float, d: int) -> float:
    """Return log Γ((ν + d)/2) − log Γ(ν/2) − (d/2)·log(ν/2): the log normalizing constant minus the Gaussian's."""
    nu = degrees_of_freedom
    return math.lgamma((nu + d) / 2) - math.lgamma(nu / 2) - d / 2 * math.log(nu / 2)


def update_degrees_of_freedom(
    degrees_of_freedom: float, d: int, squared_distances: FloatArray, responsibilities: FloatArray
) -> float:
    """Take one Newton step in log ν on Σ responsibility·log t_ν(distance), as in ECME (Liu and Rubin 1994).

    `squared_distances` are squared Mahalanobis distances, and `responsibilities` their weights, of the same shape. The
    step changes log ν by at most 1.
    """
    is_relevant = responsibilities > _MIN_RESPONSIBILITY
    squared_distances = squared_distances[is_relevant]
    responsibilities = responsibilities[is_relevant]

    def compute_log_likelihood(log_shift: float) -> float:
        nu = degrees_of_freedom * math.exp(log_shift)
        constant = math.lgamma((nu + d) / 2) - math.lgamma(nu / 2) + nu / 2 * math.log(nu)
        weighted_log_sum = responsibilities @ np.log(nu + squared_distances)
        return float(responsibilities.sum() * constant - (nu + d) / 2 * weighted_log_sum)

    below = compute_log_likelihood(-_LOG_STEP)
    current = compute_log_likelihood(0.0)
    above = compute_log_likelihood(_LOG_STEP)
    slope = (above - below) / (2 * _LOG_STEP)
    curvature = (2 * current - above - below) / _LOG_STEP**2
    newton_step = slope / max(curvature, abs(slope), 1e-9)
    return min(max(degrees_of_freedom * math.exp(newton_step), _MIN_DEGREES_OF_FREEDOM), MAX_DEGREES_OF_FREEDOM)


def integrate_snr(distance: float, relative_variances: FloatArray, degrees_of_freedom: float, d: int) -> float:
    """Return (E[λ | +1] − E[λ | −1])/4 for the log-likelihood ratio λ of two t distributions.

    It applies the trapezoid rule in (u, v), where sinh u is the noise along θ and exp v is its norm orthogonal to θ.

    Parameters
    ----------
    distance : float
        Mahalanobis distance between the two means, under the common scale matrix.
    relative_variances : (2,) array
        Factor on that matrix in each state. Their product is 1.
    degrees_of_freedom : float
    d : int
    """
    nu = degrees_of_freedom
    limit = min(3.5 + 25 / nu, 60)
    u = np.arange(-limit, limit, 0.05 if d == 1 else 0.15)[:, None]
    v = np.arange(-9, limit, 0.15)
    parallel = np.sinh(u)
    orthogonal_squared = np.exp(2 * v) if d > 1 else 0.0
    log_radial_measure = (d - 1) * v if d > 1 else 0.0
    true_log_kernel = -(nu + d) / 2 * np.log1p((parallel**2 + orthogonal_squared) / nu)
    log_weights = true_log_kernel + np.log(np.cosh(u)) + log_radial_measure
    weights = np.exp(log_weights - log_weights.max())
    divergence_sum = 0.0
    for variance in relative_variances:
        # The squared distance from the other state's mean, whose relative variance is the reciprocal.
        other_distances = ((parallel * math.sqrt(variance) + distance) ** 2 + orthogonal_squared * variance) * variance
        log_ratios = true_log_kernel + (nu + d) / 2 * np.log1p(other_distances / nu)
        divergence_sum += (weights * log_ratios).sum() / weights.sum()
    return max(float(divergence_sum) / 4, 0.0)
