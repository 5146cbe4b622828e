"""The decision criteria of model selection: what counts as two states, and as evidence of them."""

from collections.abc import Iterable

import numpy as np

from ghmm_bayes.estimation.em.algorithm import compute_log_likelihood
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.steps import MAX_OUTLIER_FRACTION
from ghmm_bayes.estimation.em.training_data import thin_observations
from ghmm_bayes.metrics import find_flip_indices, threshold_labels
from ghmm_bayes.utils.validation import FloatArray, IntArray

# In simulations of pure noise, a second state adds more than this plus d to the log-likelihood about 1% of the time.
_CRITICAL_VALUE = 6.5
_MIN_BIMODAL_SNR = 5  # splitting skewed or uniform noise in two gives less
_MAX_LEVEL_OFFSET = 0.6  # of a level from the midrange of the data, as a fraction of their range

# The conditions of `are_states_separated`. Fractions refer to the observations of the rarer state.
_MIN_SEPARATED_COUNT = 20  # observations in the rarer state, which must also have 1% of all
_MIN_SEPARATED_FLIPS = 4
_LEVEL_MARGIN = 0.375  # of the gap between the levels; a value farther towards the other level is intermediate
_MAX_UNEXPLAINED_INTERMEDIATE_FRACTION = 0.02  # beyond two for each flip
_MAX_INTERMEDIATE_FRACTION = 0.12


def rejects_null_model(two_state_fit: Candidate, null_fit: Candidate) -> bool:
    """Return whether a penalized likelihood-ratio test rejects the one-state `null_fit`, at a level of about 1%.

    The critical value is 6.5 + d/(1 − 1.5·d/n). The denominator is a small-sample correction: with few observations per
    channel, more splits of the data fit by chance.
    """
    data = two_state_fit.data
    extra_parameter_count = two_state_fit.noise_parameter_count - null_fit.noise_parameter_count
    # Extra parameters of the null model get only AIC's penalty of 1 each. With BIC's, two states would win merely by
    # approximating the spectrum of correlated noise with fewer parameters.
    penalty_per_parameter = data.bic_penalty if extra_parameter_count > 0 else 1
    penalty = extra_parameter_count * penalty_per_parameter
    if two_state_fit.model.noise_structure.is_autoregressive:  # the best of many lag structures gains by chance too
        penalty += data.bic_penalty
    log_likelihood_ratio = two_state_fit.unregularized_log_likelihood - null_fit.unregularized_log_likelihood
    return log_likelihood_ratio - penalty > _CRITICAL_VALUE + data.d / (1 - 1.5 * data.d / data.n)


def has_two_states(candidate: Candidate) -> bool:
    """Return whether the states of `candidate` are more than a mixture approximation to non-Gaussian noise.

    They must either form two clear modes, or fit significantly better as a Markov chain than as independent draws.
    """
    model = candidate.model
    structure = model.noise_structure
    if not model.theta.any() or not np.isfinite(candidate.log_likelihood):
        return False
    if structure.has_lags and not _are_levels_within_range(candidate):
        return False

    _, _, positive_fraction = model.chain
    are_both_states_common = min(positive_fraction, 1 - positive_fraction) > MAX_OUTLIER_FRACTION
    if are_both_states_common and not structure.is_discrete:
        level_snr = model.theta @ model.weights / 2
        if level_snr > _MIN_BIMODAL_SNR * max(model.scale_ratio, 1 / model.scale_ratio):
            return True
    independent_model = model.replace_unchecked(delta=(positive_fraction, 1 - positive_fraction))
    return candidate.log_likelihood - compute_log_likelihood(candidate.data, independent_model) > _CRITICAL_VALUE


def _are_levels_within_range(candidate: Candidate) -> bool:
    """Return False if a level is far outside the data. With lags, a trend can be fitted as the approach to one."""
    channel = candidate.model.best_channel
    values = candidate.data.observed_values[:, channel]
    midrange = (values.min() + values.max()) / 2
    max_offset = np.abs(candidate.model.locations[:, channel] - midrange).max()
    return not max_offset > _MAX_LEVEL_OFFSET * np.ptp(values)


def compute_rank_key(candidate: Candidate) -> tuple[bool, float]:
    """Return the sort key of two-state fits: first whether `has_two_states` holds, then BIC. Higher is better."""
    return has_two_states(candidate), candidate.penalized_log_likelihood


def select_two_state_fit(candidates: Iterable[Candidate]) -> Candidate:
    """Return the best candidate by `compute_rank_key`, or the first of them in a tie."""
    return max(candidates, key=compute_rank_key)


def are_states_separated(values: FloatArray, labels: IntArray, trace_offsets: IntArray) -> bool:
    """Return whether a channel returns repeatedly to two levels, and is rarely in the middle quarter between them.

    Such states are visible without any model of the noise.

    Parameters
    ----------
    values : (n,) array
        Higher in state +1. NaN is missing.
    labels : (n,) array of −1 and +1
    trace_offsets : (trace_count + 1,) array of int
    """
    observed = ~np.isnan(values)
    negative_values = values[observed & (labels == -1)]
    positive_values = values[observed & (labels == 1)]
    rarer_count = min(len(negative_values), len(positive_values))
    flip_count = len(find_flip_indices(labels, trace_offsets))
    if rarer_count < max(len(values) / 100, _MIN_SEPARATED_COUNT):
        return False
    if not _MIN_SEPARATED_FLIPS <= flip_count <= rarer_count / 3:
        return False

    negative_level = np.median(thin_observations(negative_values))
    positive_level = np.median(thin_observations(positive_values))
    margin = _LEVEL_MARGIN * (positive_level - negative_level)
    intermediate_count = (negative_values > negative_level + margin).sum()
    intermediate_count += (positive_values < positive_level - margin).sum()
    max_intermediate_count = min(
        _MAX_UNEXPLAINED_INTERMEDIATE_FRACTION * rarer_count + 2 * flip_count, _MAX_INTERMEDIATE_FRACTION * rarer_count
    )
    return bool(positive_level > negative_level and intermediate_count < max_intermediate_count)


def are_labellings_similar(first_proba: FloatArray, second_proba: FloatArray, tolerance: float = 0.1) -> bool:
    """Return whether two (n,) arrays of P(ηᵢ = +1) give nearly the same labels, up to label switching.

    `tolerance` is the number of labels that may differ, relative to the size of the rarer state under `first_proba`.
    """
    first_labels = threshold_labels(first_proba)
    differing_fraction = np.mean(first_labels != threshold_labels(second_proba))
    positive_fraction = np.mean(first_labels > 0)
    rarer_fraction = min(positive_fraction, 1 - positive_fraction)
    return bool(min(differing_fraction, 1 - differing_fraction) <= tolerance * rarer_fraction)
