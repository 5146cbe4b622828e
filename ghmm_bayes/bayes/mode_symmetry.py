"""Detection of label switching from the draws alone, for a model whose variables can have any names.

Exchanging the states negates some elements, such as θ, and exchanges others in pairs, such as the states' means or the
two flip probabilities. Draws with label switching therefore have two modes, which that map takes to each other.
"""

import numpy as np

from ghmm_bayes.utils.validation import BoolArray, FloatArray

# Both are in standard deviations within a mode.
_MIN_MODE_DISTANCE = 4  # the two halves of a Gaussian are 2.6 apart, and those of a uniform distribution 3.5
_MAX_MISMATCH = 1.5
_MIN_MODE_FRACTION = 0.01
_MAX_TESTED_ELEMENTS = 50


def find_switched_elements(draws: FloatArray, worst_index: int) -> list[int]:
    """Return indices of elements that are negated or exchanged between two modes, or [] if there are no such modes.

    Parameters
    ----------
    draws : (draw_count, element_count) array
        The draws of all chains, of non-constant elements.
    worst_index : int
        The element with the largest R-hat. Its value assigns each draw to a mode.
    """
    is_upper = _split_into_modes(draws[:, worst_index])
    if not _MIN_MODE_FRACTION < is_upper.mean() < 1 - _MIN_MODE_FRACTION:
        return []
    upper_means = draws[is_upper].mean(axis=0)
    lower_means = draws[~is_upper].mean(axis=0)
    sds = (draws[is_upper].std(axis=0) + draws[~is_upper].std(axis=0)) / 2
    distances = np.abs(upper_means - lower_means)
    bimodal_indices = np.flatnonzero(distances > _MIN_MODE_DISTANCE * sds)

    tested_indices = bimodal_indices[:_MAX_TESTED_ELEMENTS]
    switched_indices = []
    for index in tested_indices:
        tolerance = _MAX_MISMATCH * sds[index]
        is_negated = abs(upper_means[index] + lower_means[index]) <= tolerance
        partner_mismatches = np.maximum(
            np.abs(upper_means - lower_means[index]), np.abs(lower_means - upper_means[index])
        )
        if is_negated or partner_mismatches.min() <= tolerance:
            switched_indices.append(int(index))
    # Not all need to match: with the means `low` and `low + increase`, only `increase` is negated.
    return switched_indices if 3 * len(switched_indices) >= len(tested_indices) else []


def _split_into_modes(values: FloatArray) -> BoolArray:
    """Return a mask of the upper cluster in the split of `values` that maximizes the variance between two clusters."""
    sorted_values = np.sort(values)
    lower_counts = np.arange(1, len(values))
    lower_sums = np.cumsum(sorted_values - values.mean())[:-1]
    between_variances = lower_sums**2 / (lower_counts * (len(values) - lower_counts))
    return values > sorted_values[between_variances.argmax()]
