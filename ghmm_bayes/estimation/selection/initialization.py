"""Initial models for EM. From a poor one, EM converges to a fit in which a spike or the drift is a state.

Every model here is on the transformed scale of its training data.
"""

import math
from collections.abc import Iterator

import numpy as np

from ghmm_bayes.estimation.block_spectrum import compute_spectrum, is_power_of_four, iterate_block_means
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.regression import replace_locations
from ghmm_bayes.estimation.em.steps import MAX_OUTLIER_FRACTION
from ghmm_bayes.estimation.em.training_data import TrainingData, thin_observations
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.selection.derived_series import whiten_observed_values
from ghmm_bayes.estimation.selection.outliers import compute_outlier_threshold, estimate_outliers_from_mask
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.model.covariance import shrink_covariance
from ghmm_bayes.utils.validation import BoolArray, FloatArray

_MAX_EXPLAINED_FRACTION = 0.999  # keeps the covariance within the states positive definite
_MIN_SPLIT_LOG_LIKELIHOOD_GAIN = 5
_JUMP_THETAS = (0.7, 2.5)  # in noise sds
_JUMP_DELTA = 0.003
_HALF_NORMAL_QUANTILE_70 = 1.036  # the 70% quantile of |N(0, 1)|


def iterate_block_models(data: TrainingData) -> Iterator[Model]:
    """Yield white-noise models whose states are a split of the means of blocks of 1, 4, 16, … observations."""
    whitened_blocks = iterate_block_means(whiten_observed_values(data))
    original_blocks = iterate_block_means(data.observed_values)
    for (k, whitened_means), (_, block_means) in zip(whitened_blocks, original_blocks, strict=True):
        if is_power_of_four(k) and len(block_means) >= 2:
            is_positive = _split_along_principal_axis(k, whitened_means)
            if is_positive.any():
                yield _build_model_from_split(data, k, block_means, is_positive)
    if data.d > 1:  # fast flips show only in the correlation between channels, which whitening removes
        standardized = (data.observed_values - data.mean) / np.sqrt(data.scatter.diagonal())
        is_positive = _split_along_principal_axis(1, standardized)
        if is_positive.any():
            yield _build_model_from_split(data, 1, data.observed_values, is_positive)


def _split_along_principal_axis(k: int, block_means: FloatArray) -> BoolArray:
    scores = block_means @ compute_spectrum(k, block_means).direction
    return scores > _find_split_threshold(scores)


def _find_split_threshold(scores: FloatArray) -> float:
    """Return the largest score in the lower of two clusters.

    2-means, which maximizes the variance between the clusters, splits the common state when the other is rare. So the
    threshold of highest classification likelihood is used if it clearly beats one cluster, which requires a real gap.
    """
    n = len(scores)
    sorted_scores = np.sort(scores)
    lower_fractions = np.arange(1, n) / n  # for each possible threshold
    lower_sums = np.cumsum(sorted_scores - sorted_scores.mean())[:-1]
    between_variances = (lower_sums / n) ** 2 / (lower_fractions * (1 - lower_fractions))
    relative_within_variances = (1 - between_variances / (sorted_scores.var() or 1.0)).clip(1e-12)
    negative_entropies = lower_fractions * np.log(lower_fractions) + (1 - lower_fractions) * np.log1p(-lower_fractions)
    gains_per_score = negative_entropies - np.log(relative_within_variances) / 2
    if gains_per_score.max() * n > _MIN_SPLIT_LOG_LIKELIHOOD_GAIN:
        return sorted_scores[gains_per_score.argmax()]
    return sorted_scores[between_variances.argmax()]


def _build_model_from_split(data: TrainingData, k: int, block_means: FloatArray, is_positive: BoolArray) -> Model:
    """Return the method-of-moments model in which the blocks of `k` observations have the states `is_positive`."""
    block_count = len(is_positive)
    positive_fraction = is_positive.mean()
    flip_count = np.diff(is_positive).sum() + 1
    # A stationary chain flips at the rate 2·p·(1 − p)·(up + down), where p is the fraction of time in state +1.
    delta_sum = min(flip_count / (2 * k * block_count * positive_fraction * (1 - positive_fraction)), 0.5 / k)
    null_model = data.build_null_model()
    model = null_model.replace_unchecked(delta=(delta_sum * positive_fraction, delta_sum * (1 - positive_fraction)))
    model = replace_locations(model, block_means[~is_positive].mean(axis=0), block_means[is_positive].mean(axis=0))
    if data.is_discrete:
        return model
    # The covariance between the states is Var(η)·θθᵀ, over the observations that lie in complete blocks.
    state_variance = _MAX_EXPLAINED_FRACTION * 4 * positive_fraction * (1 - positive_fraction)
    between_cov = state_variance * k * block_count / data.n * np.outer(model.theta, model.theta)
    within_cov = null_model.cov - between_cov
    return model.replace_unchecked(cov=shrink_covariance(within_cov, data.n))


def iterate_jump_models(null_fit: Candidate) -> Iterator[Model]:
    """Yield the autoregressive noise of `null_fit` plus rare sharp jumps, or nothing if its noise is independent.

    From these models, EM detects the jumps by their edges, whatever the baseline does.
    """
    data = null_fit.data
    model = null_fit.model
    if not model.noise_structure.is_autoregressive:
        return
    if data.is_discrete:
        unit_theta = np.sqrt(model.variances)
    else:  # along the principal axis of the increments
        increments = model.whiten(data.observed_values[2:] - data.observed_values[:-2])
        _, eigenvectors = np.linalg.eigh(np.cov(increments.T).reshape(data.d, -1))
        unit_theta = model.unwhiten(eigenvectors[:, -1])
    delta = max(_JUMP_DELTA, 2 / data.n)
    model_with_flips = model.replace_unchecked(delta=(delta, delta))
    for theta_size in _JUMP_THETAS:
        half_gap = theta_size * unit_theta
        yield replace_locations(model_with_flips, model.middle - half_gap, model.middle + half_gap)


def build_robust_model(data: TrainingData, proba: FloatArray, spec: NoiseSpec, *, is_null_model: bool) -> Model:
    """Return white noise around the median of each state, with an outlier component if some values are far from it.

    Parameters
    ----------
    data : TrainingData
    proba : (len(data.observations),) array
        P(ηᵢ = +1), which assigns the observations to the states.
    spec : NoiseSpec
    is_null_model : bool
        If True, the two states are identical.
    """
    values = data.observed_values
    observed_proba = proba[data.observations.observed]
    # A probability of exactly 1/2 marks an observation without a state estimate, such as one on which an autoregression
    # conditions. It is counted with state −1, so that state +1 has only observations with evidence for it.
    has_state_estimate = observed_proba != 0.5
    is_positive = (threshold_labels(observed_proba) > 0) & has_state_estimate
    if is_null_model or is_positive.all() or not is_positive.any():
        state_values = [values, values]
    else:
        state_values = [values[~is_positive], values[is_positive]]

    model = data.build_null_model()
    if spec.jumps == "conditional":
        model = model.replace_unchecked(ar=np.zeros(spec.ar_order or 0))
    if data.is_discrete:
        return replace_locations(model, state_values[0].mean(axis=0), state_values[1].mean(axis=0))

    locations, variances = _estimate_robust_moments(state_values, data.min_variances)
    if spec.has_unequal_scales is False:
        variances[:] = np.average(variances, axis=0, weights=[len(group) for group in state_values])
    if not is_null_model:
        locations[1] += 1e-6 * data.spread  # θ = 0 would mark a null model
    scale_ratio = math.sqrt(np.exp(np.log(variances[1] / variances[0]).mean()))
    cov = np.diag(np.sqrt(variances[0]) * np.sqrt(variances[1]))
    model = replace_locations(model.replace_unchecked(cov=cov, scale_ratio=scale_ratio), locations[0], locations[1])
    if spec.has_outliers is False:
        return model

    state_indices = is_positive.astype(np.intp)
    with np.errstate(over="ignore"):
        squared_distances = ((values - locations[state_indices]) ** 2 / variances[state_indices]).sum(axis=1)
    is_outlier = np.zeros(len(proba), bool)
    is_outlier[data.observations.observed] = squared_distances > 2 * compute_outlier_threshold(model, data.n)
    if not 0 < is_outlier.sum() / data.n < MAX_OUTLIER_FRACTION:
        return model
    return model.replace_unchecked(outliers=estimate_outliers_from_mask(data, is_outlier, proba))


def _estimate_robust_moments(
    state_values: list[FloatArray], min_variances: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (2, d) medians of the states, and their (2, d) variances from a quantile of the deviations."""
    medians = []
    sds = []
    for values in state_values:
        thinned = thin_observations(values)
        median = np.median(thinned, axis=0)
        medians.append(median)
        sds.append(np.quantile(np.abs(thinned - median), 0.7, axis=0) / _HALF_NORMAL_QUANTILE_70)
    return np.array(medians), np.maximum(np.square(sds), min_variances)
