"""Public inference functions for a known model. Each validates its arguments and calls `inference.posterior`."""

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.inference import posterior
from ghmm_bayes.inference.backward_pass import draw_path
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import check_observations
from ghmm_bayes.utils.memory import check_fits_in_memory
from ghmm_bayes.utils.validation import FloatArray, IntArray, IntegerLike, Seed, check_integer


def filter_proba(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> FloatArray:
    """Return the filtering probabilities P(ηᵢ = +1 | X₁…Xᵢ). Thresholding them at 1/2 is the online Bayes rule.

    Parameters
    ----------
    X : (n, d) or (n,) array
        An observation with a NaN or masked cell is missing.
    model : Model
    lengths : list of int, optional
        Number of observations in each trace, if `X` stacks several.

    Returns
    -------
    (n,) array
    """
    return posterior.compute_filtered_proba(check_observations(X, model, lengths), model)


def smooth_proba(
    X: ArrayLike, model: Model, *, lag: IntegerLike | None = None, lengths: ArrayLike | None = None
) -> FloatArray:
    """Return the smoothing probabilities P(ηᵢ = +1 | X). Thresholding them at 1/2 is the offline Bayes rule.

    Parameters
    ----------
    X : (n, d) or (n,) array
        An observation with a NaN or masked cell is missing.
    model : Model
    lag : int, optional
        Use fixed-lag smoothing, which conditions on the observations up to i + lag. 0 gives `filter_proba`. The run
        time hardly depends on `lag`.
    lengths : list of int, optional
        Number of observations in each trace, if `X` stacks several.

    Returns
    -------
    (n,) array

    Examples
    --------
    >>> gb.smooth_proba([1.0, np.nan, -1.0], gb.Model(1, 0.1)).round(2).tolist()
    [0.72, 0.5, 0.28]
    """
    observations = check_observations(X, model, lengths)
    if lag is None:
        return posterior.compute_smoothed_proba(observations, model)
    return posterior.compute_fixed_lag_proba(observations, model, check_integer("lag", lag, minimum=0))


def viterbi(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
    """Return the most probable state path. Its Hamming risk is higher than that of thresholding `smooth_proba`.

    Parameters
    ----------
    X, model, lengths
        As in `smooth_proba`.

    Returns
    -------
    (n,) array of −1 and +1
    """
    return posterior.compute_viterbi_path(check_observations(X, model, lengths), model)


def sample_paths(
    X: ArrayLike, model: Model, draws: IntegerLike = 100, seed: Seed = None, *, lengths: ArrayLike | None = None
) -> IntArray:
    """Draw independent state paths from p(η | X), by forward filtering and backward sampling.

    Parameters
    ----------
    X, model, lengths
        As in `smooth_proba`.
    draws : int, default 100
        Number of paths.
    seed : int or numpy.random.Generator, optional

    Returns
    -------
    (draws, n) array of −1 and +1
    """
    draw_count = check_integer("draws", draws)
    observations = check_observations(X, model, lengths)
    n = len(observations)
    byte_count = draw_count * n * np.dtype(np.int64).itemsize
    check_fits_in_memory(f"an array of {draw_count:,} draws × {n:,} observations", byte_count, "request fewer draws")
    rng = np.random.default_rng(seed)
    chain = posterior.build_backward_chain(observations, model)
    paths = np.empty((draw_count, n), np.int64)
    for index in range(draw_count):
        paths[index] = draw_path(*chain, rng)
    return paths


def log_likelihood(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> float:
    """Return the log-likelihood log p(X), with the states marginalized out.

    Parameters
    ----------
    X, model, lengths
        As in `smooth_proba`. A missing observation contributes no term.

    Returns
    -------
    float
    """
    return posterior.compute_total_log_likelihood(check_observations(X, model, lengths), model)
