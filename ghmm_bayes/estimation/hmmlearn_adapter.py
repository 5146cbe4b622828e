"""The adapter through which studies and benchmarks run hmmlearn, with the settings that suit it best."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from hmmlearn.hmm import GaussianHMM
from numpy.typing import ArrayLike

from ghmm_bayes.inference.likelihood_ratios import compute_log_ratios
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Chain, Model
from ghmm_bayes.model.observations import check_observations
from ghmm_bayes.model.validation import MIN_DELTA
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray, check_array

_INITIAL_DELTA = 0.01
_MAX_EM_ITERATIONS = 1000
# A negligible prior count keeps the estimates defined for a state that is never left, or never visited.
_PRIOR_COUNT = 1e-9
_MIN_SCALING_LOG_DENSITY = -650  # exp underflows near −708

_INITIAL_WINDOW_WIDTHS = (1, 16)
_MAX_SVD_OBSERVATIONS = 10_000
_MAX_FULL_COVARIANCE_CHANNELS = 32
_MIN_FULL_COVARIANCE_OBSERVATIONS_PER_CHANNEL = 20


@contextlib.contextmanager
def suppress_hmmlearn_warnings() -> Iterator[None]:
    """Discard the warnings that hmmlearn's EM logs inside the block.

    It reports a decrease of a converged likelihood by rounding error as a failure to converge. Each block adds and
    removes a filter of its own, because threads that saved and restored the logger's level could leave it changed.
    """

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger = logging.getLogger("hmmlearn.base")
    logger.addFilter(is_error)
    try:
        yield
    finally:
        logger.removeFilter(is_error)


def build_gaussian_hmm(theta: FloatArray, chain: Chain, **options: Any) -> GaussianHMM:
    """Return hmmlearn's model with unit noise, whose states 0 and 1 have the means −θ and +θ.

    Parameters
    ----------
    theta : (d,) array
    chain : (up, down, start)
    **options
        Passed to `GaussianHMM`. `implementation` defaults to "scaling".
    """
    options.setdefault("implementation", "scaling")
    hmm = GaussianHMM(2, covariance_type="diag", init_params="", **options)
    _set_chain(hmm, chain)
    hmm.means_ = np.array([-theta, theta])
    hmm.covars_ = np.ones((2, len(theta)))
    return hmm


def smooth_with_hmmlearn(X: ArrayLike, model: Model, lengths: ArrayLike | None = None) -> FloatArray:
    """Return hmmlearn's (n,) probabilities P(ηᵢ = +1 | X). The arguments are those of `smooth_proba`.

    hmmlearn receives the projection of X on θ, a sufficient statistic. That keeps its faster implementation from
    underflowing at large d.
    """
    if not model.is_linear:
        raise ValueError("hmmlearn requires a model with white or filtered Gaussian noise that is equal in both states")
    projected_theta = math.sqrt(model.snr)
    log_ratios = compute_log_ratios(check_observations(X, model, lengths), model)
    projection = log_ratios[:, None] / (2 * projected_theta or 1.0)
    implementation = _select_implementation(projection, projected_theta)
    hmm = build_gaussian_hmm(np.array([projected_theta]), model.chain, implementation=implementation)
    return hmm.predict_proba(projection, lengths)[:, 1]


def run_hmmlearn_em(X: ArrayLike, theta: FloatArray) -> tuple[FloatArray, Model, bool]:
    """Run hmmlearn's EM from the means ∓θ and δ = 0.01, with the covariance fixed at I.

    Parameters
    ----------
    X : (n, d) or (n,) array
        One trace without missing observations.
    theta : (d,) array

    Returns
    -------
    proba : (n,) array
        P(ηᵢ = +1 | X) under the fitted model.
    model : Model
    converged : bool
        Whether EM stopped before its iteration limit.
    """
    values = np.asarray(check_array(X), dtype=float)
    hmm = build_gaussian_hmm(
        theta,
        (_INITIAL_DELTA, _INITIAL_DELTA, 0.5),
        implementation=_select_implementation(values, float(np.linalg.norm(theta))),
        params="mt",  # the means and the transition matrix
        n_iter=_MAX_EM_ITERATIONS,
        tol=1e-2,
        transmat_prior=1 + _PRIOR_COUNT,
        means_weight=_PRIOR_COUNT,
    )
    with suppress_hmmlearn_warnings():
        hmm.fit(values)
    negative_mean, positive_mean = hmm.means_
    delta = np.clip([hmm.transmat_[0, 1], hmm.transmat_[1, 0]], MIN_DELTA, 1 - 1e-12)
    model = Model((positive_mean - negative_mean) / 2, delta, center=(positive_mean + negative_mean) / 2)
    return hmm.predict_proba(values)[:, 1], model, hmm.monitor_.iter < _MAX_EM_ITERATIONS


def fit_hmmlearn_labels(values: FloatArray, lengths: IntArray | None = None) -> IntArray:
    """Label a recording by hmmlearn's own Gaussian model, which has a mean and a covariance for each state.

    EM runs twice: from a split of the first principal component at its mean, and from a split of its moving average.
    The fit with the higher likelihood gives the labels.

    Parameters
    ----------
    values : (n, d) array
        Without missing observations.
    lengths : (trace_count,) array of int, optional

    Returns
    -------
    (n,) array of −1 and +1
        The second initial split, if both fits fail.
    """
    n = len(values)
    centered_subsample = values[:: 1 + n // _MAX_SVD_OBSERVATIONS] - values.mean(axis=0)
    principal_component = values @ np.linalg.svd(centered_subsample, full_matrices=False).Vh[0]
    results = []
    for width in _INITIAL_WINDOW_WIDTHS:
        moving_sums = np.convolve(principal_component, np.ones(min(width, n)), "same")
        is_positive = moving_sums > moving_sums.mean()
        hmm = _initialize_from_split(values, is_positive)
        # hmmlearn raises ValueError if the covariance of a state collapses.
        with contextlib.suppress(ValueError), np.errstate(all="ignore"), suppress_hmmlearn_warnings():
            results.append(hmm.fit(values, lengths).score_samples(values, lengths))
    if not results:
        return np.where(is_positive, 1, -1)
    _, state_proba = max(results, key=lambda result: result[0])  # each is (log-likelihood, probabilities)
    return threshold_labels(state_proba[:, 1])


def _initialize_from_split(values: FloatArray, is_positive: BoolArray) -> GaussianHMM:
    n, d = values.shape
    has_full_covariance = d <= _MAX_FULL_COVARIANCE_CHANNELS and n >= _MIN_FULL_COVARIANCE_OBSERVATIONS_PER_CHANNEL * d
    hmm = GaussianHMM(
        2,
        covariance_type="full" if has_full_covariance else "diag",
        init_params="",
        n_iter=100,
        tol=1e-6 * n,
        transmat_prior=1 + _PRIOR_COUNT,
        covars_prior=_PRIOR_COUNT,
    )
    _set_chain(hmm, (_INITIAL_DELTA, _INITIAL_DELTA, 0.5))
    hmm.means_ = np.array([values[~is_positive].mean(axis=0), values[is_positive].mean(axis=0)])
    variances = values.var(axis=0)
    initial_cov = np.diag(variances) if has_full_covariance else variances
    hmm.covars_ = np.array([initial_cov, initial_cov])
    return hmm


def _set_chain(hmm: GaussianHMM, chain: Chain) -> None:
    up, down, start = chain
    hmm.startprob_ = np.array([1 - start, start])
    hmm.transmat_ = np.array([[1 - up, up], [down, 1 - down]])


def _select_implementation(values: FloatArray, theta_norm: float) -> str:
    """Return "scaling", which is four times faster than "log", unless an emission density could underflow."""
    max_distance = math.sqrt(np.einsum("ij,ij->i", values, values).max()) + theta_norm
    min_log_density = -(max_distance**2 + values.shape[1] * math.log(2 * math.pi)) / 2
    return "scaling" if min_log_density > _MIN_SCALING_LOG_DENSITY else "log"
