"""Shrinkage of a noise covariance that is estimated from few observations per channel."""

import numpy as np

from ghmm_bayes.utils.validation import FloatArray

_MIN_SHRINKAGE = 1e-6  # keeps a singular matrix invertible


def shrink_covariance(cov: FloatArray, n: float) -> FloatArray:
    """Shrink the correlations of a sample covariance towards 0, and keep its variances (Schäfer and Strimmer 2005).

    The shrinkage intensity is Σ (1 − r²)²/n ÷ Σ r², where both sums run over the off-diagonal correlations r.

    Parameters
    ----------
    cov : (d, d) array
    n : float
        Number of observations that `cov` was estimated from.

    Returns
    -------
    (d, d) array
    """
    d = len(cov)
    if d == 1:
        return cov
    standard_deviations = np.sqrt(np.diag(cov))
    scales = np.outer(standard_deviations, standard_deviations)
    correlation = ((cov + cov.T) / 2 / scales).clip(-1, 1)
    off_diagonal = correlation * (1 - np.eye(d))
    sampling_variance = (((1 - off_diagonal**2) ** 2).sum() - d) / n
    intensity = sampling_variance / max((off_diagonal**2).sum(), 1e-300)
    intensity = min(max(intensity, _MIN_SHRINKAGE), 1)
    return (off_diagonal * (1 - intensity) + np.eye(d)) * scales
