"""Two diagnostics of whether the jumps can be detected against a drifting baseline.

A *jump* is the change in the mean when the state flips. Under drift, Kim's filter is approximate. If it misses one
small jump, it mislabels the whole *dwell*, the run of observations up to the next flip.

A *sharp* jump reaches the new level at once. A *filtered* jump passes through the noise's autoregressive filter, so
only the fraction `Model.first_step` of it appears in the first observation. A `ProjectedFit` is a fit reduced to its
transformed observations and their model.
"""

import math

import numpy as np
from scipy.special import expit, logit

from ghmm_bayes.estimation.em.cross_products import compute_conditional_means
from ghmm_bayes.estimation.projected_fit import ProjectedFit
from ghmm_bayes.inference.kim_filter import smooth_backward
from ghmm_bayes.inference.linear.projection import compute_innovations
from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import stabilize_coefficients
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MAX_DWELL_LENGTH = 1e5


def has_faint_jumps(model: Model, trace_offsets: IntArray) -> bool:
    """Return whether the evidence for a jump is less than twice the cost of a flip, which is −log(flip rate).

    The evidence is the expected log-likelihood ratio over a dwell of average length. It is half the sum of the squared
    shifts that the jump causes in the conditional means, in noise sds, plus a term for unequal noise scales.
    """
    flip_rate = compute_mean_flip_rate(model, trace_offsets)
    n = 1 + math.ceil(min(1 / flip_rate, _MAX_DWELL_LENGTH))
    # The shifts do not depend on the values, so any will do.
    observations = Observations(np.tile(model.middle, (n, 1)), np.array([0, n]), np.ones(n, bool))
    constant_path = np.full(n, -1)
    jump_path = np.full(n, 1)
    jump_path[0] = -1
    # The jump is to occur in the middle of a trace, where the lags are known.
    predictor = model.predictor._replace(stationary_covariance=np.zeros_like(model.predictor.stationary_covariance))
    known_lag_model = model.replace_unchecked(predictor=predictor)
    jump_means, _ = compute_conditional_means(observations, known_lag_model, jump_path, observations.observed)
    constant_means, _ = compute_conditional_means(observations, known_lag_model, constant_path, observations.observed)

    shifts = jump_means - constant_means
    shifts = shifts / np.sqrt(model.variances) if model.noise_structure.is_discrete else model.whiten(shifts)
    evidence = (shifts**2).sum() / 2 + n * model.d * math.log(model.scale_ratio) ** 2
    return bool(evidence < -2 * math.log(flip_rate))


def compute_mean_flip_rate(model: Model, trace_offsets: IntArray) -> float:
    """Return the expected number of flips per observation, in traces that begin with the distribution `start`.

    After i steps, P(η = +1) is π + (start − π)·(1 − up − down)ⁱ, where π = up/(up + down).
    """
    up, down, start = model.chain
    lengths = np.diff(trace_offsets)
    stationary_proba = up / (up + down)
    mean_decay = (1 - (1 - up - down) ** lengths).sum() / (up + down) / lengths.sum()
    positive_fraction = stationary_proba + (start - stationary_proba) * mean_decay
    return float(up * (1 - positive_fraction) + down * positive_fraction)


def compute_time_reversed_proba(projected_fit: ProjectedFit) -> FloatArray:
    """Return the (n,) P(ηᵢ = +1 | X) from smoothing in reversed time. For an exact smoother, that changes nothing."""
    model = projected_fit.model
    values = projected_fit.observations.values
    trace_offsets = projected_fit.observations.trace_offsets
    if model.noise_structure.has_lags and model.jumps != "sharp":
        # Filtered jumps are not reversible in time, so the model is first converted to one of the innovations.
        is_inlier = projected_fit.filter_result.is_inlier
        inliers = Observations(np.where(is_inlier[:, None], values, np.nan), trace_offsets, is_inlier)
        values = compute_innovations(inliers, model.ar)
        innovation_drift = model.coefficients[:, len(model.ar) :].T / model.first_step
        stationary_drift = stabilize_coefficients(innovation_drift.T, lag_count=0).T
        model = model.replace_unchecked(ar=np.empty(0), drift=stationary_drift, outliers=None)
    reversed_offsets = trace_offsets[-1] - trace_offsets[::-1]
    reversed_observations = Observations(values[::-1].copy(), reversed_offsets)

    # Only the stationary chain is reversible. The ratio of `start` to its distribution is a likelihood factor on the
    # first state of a trace, which is now the last.
    stationary_model = model.replace_unchecked(start=None)
    result = ProjectedFit(reversed_observations, stationary_model).filter_result
    last_indices = reversed_offsets[1:] - 1
    start_log_ratio = logit(model.chain[2]) - logit(stationary_model.chain[2])
    result.proba[last_indices] = expit(logit(result.proba[last_indices]) + start_log_ratio)
    return smooth_backward(result.proba, result.backward_proba, reversed_offsets)[::-1]
