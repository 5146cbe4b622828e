"""Passes of the lag filter under a given distribution of the states: EM's cross-products, and conditional means.

With lag vectors of length K (see `model.autoregression`), the *design vector* of an observation has 1 + (d + 1)(K + 1)
entries:

    1;    ηᵢ and its lag vector;    for each channel, Xᵢ − middle and its lag vector.

The functions share these parameters:

observations : Observations
    On the transformed scale of `model`.
backward_proba : (n, 2) array
    P(ηᵢ₋₁ = +1 | ηᵢ), by which the lag vectors of the two previous states are mixed.
is_lag_input : (n,) array of bool
    The result of `get_lag_input_mask`.
"""

import numpy as np

from ghmm_bayes.inference.kim_filter import FilterResult
from ghmm_bayes.inference.lag_filter import (
    LagState,
    create_lag_state,
    predict_from_lags,
    reset_lag_state,
    update_lag_state,
)
from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import Predictor
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.jit import no_alloc_kernel
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray

_TILE_LENGTH = 1024  # observations whose design vectors stay in cache until they are multiplied
_MIN_RELATIVE_WEIGHT = 1e-4  # a pair of states with less weight is skipped, unless `Model.is_linear` (exact EM)


def get_lag_input_mask(observations: Observations, model: Model, filter_result: FilterResult) -> BoolArray:
    """Return the (n,) mask of the observations whose values enter the lags of later ones. The others are imputed.

    These are the non-missing observations that `filter_result` does not classify as outliers. They include those on
    which a conditional likelihood conditions, which ``filter_result.is_inlier`` excludes.
    """
    return filter_result.is_inlier if model.noise_structure.has_outliers else observations.observed


def compute_expected_products(
    observations: Observations, model: Model, backward_proba: FloatArray, is_lag_input: BoolArray, weights: FloatArray
) -> FloatArray:
    """Return Σ weight·vvᵀ for each current state, summed over the observations and previous states.

    `weights` has shape (n, 2, 2), with the previous state first. The result has shape (2, m, m), where m is the length
    of the design vector v.
    """
    n, d = observations.values.shape
    if not model.noise_structure.is_autoregressive:  # v does not depend on the previous state, so one term suffices
        weights = np.stack([weights[:, 0] + weights[:, 1], np.zeros((n, 2))], axis=1)
    if not model.is_linear:
        weights = weights * (weights > _MIN_RELATIVE_WEIGHT * weights.mean())

    predictor = model.predictor
    vector_length = 1 + (d + 1) * (predictor.value_coefficients.shape[1] + 1)
    is_trace_start = _mark_trace_starts(observations.trace_offsets)
    lag_state = create_lag_state(predictor)
    lag_contributions = np.empty((_TILE_LENGTH, 2, d))
    noise_scales = np.empty((_TILE_LENGTH, d))
    design_vectors = np.empty((2, 2 * _TILE_LENGTH, vector_length))
    products = np.zeros((2, vector_length, vector_length))
    for start in range(0, n, _TILE_LENGTH):
        tile = slice(start, start + _TILE_LENGTH)
        vector_counts = _run_lag_filter(
            observations.values[tile],
            is_trace_start[tile],
            backward_proba[tile],
            is_lag_input[tile],
            weights[tile],
            predictor,
            lag_state,
            lag_contributions,
            noise_scales,
            design_vectors,
        )
        for state, count in enumerate(vector_counts):
            design_matrix = design_vectors[state, :count]
            products[state] += design_matrix.T @ design_matrix
    return products


def compute_lag_contributions(
    observations: Observations, model: Model, backward_proba: FloatArray, is_lag_input: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return `lag_contributions`, (n, 2, d), and `noise_scales`, (n, d), as in `FilterResult`.

    Unlike in the filter, `backward_proba` is given instead of computed from `model`.
    """
    n, d = observations.values.shape
    lag_contributions = np.empty((n, 2, d))
    noise_scales = np.empty((n, d))
    zero_weights = np.zeros((n, 2, 2))  # so no design vectors are written
    _run_lag_filter(
        observations.values,
        _mark_trace_starts(observations.trace_offsets),
        backward_proba,
        is_lag_input,
        zero_weights,
        model.predictor,
        create_lag_state(model.predictor),
        lag_contributions,
        noise_scales,
        np.empty((2, 0, 0)),
    )
    return lag_contributions, noise_scales


def compute_conditional_means(
    observations: Observations, model: Model, path: IntArray, is_lag_input: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the distribution of each observation given the earlier ones and the (n,) `path` of −1 and +1.

    Returns
    -------
    means : (n, d) array
    noise_scales : (n, d) array
        Factors on the noise scale that ``model.cov`` gives.
    """
    is_trace_start = _mark_trace_starts(observations.trace_offsets)
    state_indices = (path > 0).astype(np.intp)
    previous_indices = np.where(is_trace_start, state_indices, np.roll(state_indices, 1))
    backward_proba = np.where(is_trace_start[:, None], [0.0, 1.0], previous_indices[:, None])
    lag_contributions, noise_scales = compute_lag_contributions(observations, model, backward_proba, is_lag_input)
    means = model.middle + np.outer(path, model.theta) + lag_contributions[np.arange(len(path)), previous_indices]
    return means, noise_scales * model.scale_ratio ** (path[:, None] / 2)


def _mark_trace_starts(trace_offsets: IntArray) -> BoolArray:
    is_trace_start = np.zeros(trace_offsets[-1], bool)
    is_trace_start[trace_offsets[:-1]] = True
    return is_trace_start


@no_alloc_kernel
def _run_lag_filter(
    values: FloatArray,
    is_trace_start: BoolArray,
    backward_proba: FloatArray,
    is_lag_input: BoolArray,
    weights: FloatArray,
    predictor: Predictor,
    lag_state: LagState,
    lag_contributions: FloatArray,
    noise_scales: FloatArray,
    design_vectors: FloatArray,
) -> tuple[int, int]:
    """Advance `lag_state` through `values`, and fill the last three arrays.

    For each pair of states with a positive weight, √weight·v is appended to ``design_vectors[current state]``. The
    result is the number of vectors for the states −1 and +1.
    """
    d, regressor_count = predictor.value_coefficients.shape
    negative_count = 0
    positive_count = 0
    for i in range(len(values)):
        if is_trace_start[i]:
            reset_lag_state(lag_state, predictor)
        predict_from_lags(lag_state, predictor, lag_contributions[i], noise_scales[i])
        for state in range(2):
            for previous in range(2):
                if not weights[i, previous, state] > 0:
                    continue
                vector = design_vectors[state, positive_count if state else negative_count]
                if state:
                    positive_count += 1
                else:
                    negative_count += 1
                # Dividing by the mean noise scale downweights an observation whose lags are imputed.
                root_weight = np.sqrt(weights[i, previous, state]) * d / noise_scales[i].sum()
                vector[0] = root_weight
                vector[1] = root_weight * (2 * state - 1)
                for k in range(regressor_count):
                    vector[2 + k] = root_weight * lag_state.state_lags[previous, k]
                for j in range(d):
                    channel_entries = vector[1 + (j + 1) * (regressor_count + 1) :]
                    channel_entries[0] = root_weight * (values[i, j] - predictor.middle[j])
                    for k in range(regressor_count):
                        channel_entries[1 + k] = root_weight * lag_state.value_lags[previous, j, k]
        if regressor_count:
            update_lag_state(
                lag_state,
                predictor,
                values[i],
                is_lag_input[i],
                backward_proba[i],
                lag_contributions[i],
                noise_scales[i],
            )
    return negative_count, positive_count
