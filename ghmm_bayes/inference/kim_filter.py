"""The forward filter for any noise model (Kim 1994, "Dynamic linear models with Markov-switching").

Each observation gets an emission density for each pair (previous state, current state). Under sharp jumps its mean also
depends on earlier states, which the filter replaces by their expectation given the previous state. This is exact for
independent noise, and away from missing observations also for filtered jumps or one sharp lag. In every case the
one-step predictive densities integrate to 1.

An axis of length 2 runs over the states −1 and +1. Where there are two such axes, the previous state comes first.

A *trace* is one independent sequence of observations.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.lag_filter import (
    LagState,
    create_lag_state,
    predict_from_lags,
    reset_lag_state,
    update_lag_state,
)
from ghmm_bayes.inference.linear.projection import compute_innovations
from ghmm_bayes.model import Chain, Model
from ghmm_bayes.model.autoregression import Predictor
from ghmm_bayes.model.emissions import CompiledEmission, compute_log_kernel
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.jit import kernel, no_alloc_inline_kernel, no_alloc_kernel
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray

_NEGLIGIBLE_LOG_RATIO = 37  # 1 + exp(−37) rounds to 1


class FilterResult(NamedTuple):
    """The output of the filter at each observation."""

    proba: FloatArray  # (n,) P(ηᵢ = +1 | X₁…Xᵢ)
    backward_proba: FloatArray  # (n, 2) P(ηᵢ₋₁ = +1 | ηᵢ, X₁…Xᵢ), which later observations do not change
    log_densities: FloatArray  # (n,) log p(Xᵢ | X₁…Xᵢ₋₁), and 0 if Xᵢ is missing
    log_emissions: FloatArray  # (n, 2, 2) log p(Xᵢ | ηᵢ₋₁, ηᵢ, X₁…Xᵢ₋₁)
    squared_distances: FloatArray  # (n, 2, 2) from the conditional mean; see `compute_log_kernel`
    lag_contributions: FloatArray  # (n, 2, d) autoregressive part of the conditional mean, by previous state
    noise_scales: FloatArray  # (n, d) factor by which missing lags inflate the noise scale
    is_inlier: BoolArray  # (n,) not missing, and not classified as an outlier

    @property
    def log_ratios(self) -> FloatArray:
        """(n,) log-likelihood ratio of staying in +1 to staying in −1."""
        return self.log_emissions[:, 1, 1] - self.log_emissions[:, 0, 0]


class FilterState(NamedTuple):
    """What the filter carries from one chunk of a trace to the next. Its arrays are updated in place."""

    log_proba: FloatArray  # (2,) of the latest state; NaN before the first observation
    lag_state: LagState


def create_filter_state(model: Model) -> FilterState:
    """Return the state of the filter before the first observation of a trace."""
    return FilterState(np.full(2, np.nan), create_lag_state(model.predictor))


def run_kim_filter(observations: Observations, model: Model, state: FilterState | None = None) -> FilterResult:
    """Run the forward filter.

    Parameters
    ----------
    observations : Observations
        On the transformed scale, as `transform_observations` returns them.
    model : Model
    state : FilterState, optional
        Continue the first trace from this state, and update it.
    """
    if model.is_linear and model.ar.size:
        # The likelihood conditions on the lags, so it is that of white-noise innovations.
        innovations = compute_innovations(observations, model.ar)
        observations = Observations(innovations, observations.trace_offsets, ~np.isnan(innovations).any(axis=1))
        model = model.replace_unchecked(ar=np.empty(0))
    n, d = observations.values.shape
    result = FilterResult(
        proba=np.empty(n),
        backward_proba=np.empty((n, 2)),
        log_densities=np.empty(n),
        log_emissions=np.empty((n, 2, 2)),
        squared_distances=np.empty((n, 2, 2)),
        lag_contributions=np.empty((n, 2, d)),
        noise_scales=np.empty((n, d)),
        is_inlier=observations.observed.copy(),
    )
    log_constants, outlier_log_terms = _compute_fixed_terms(observations, model)
    _run_filter_kernel(
        observations.values,
        observations.trace_offsets,
        log_constants,
        outlier_log_terms,
        model.chain,
        model.predictor,
        model.compiled_emission,
        state or create_filter_state(model),
        result,
    )
    return result


def _compute_fixed_terms(observations: Observations, model: Model) -> tuple[FloatArray, FloatArray]:
    """Return the terms of the log emission densities that do not depend on the conditional mean.

    Returns
    -------
    log_constants : (n, 2) array
        Added to `compute_log_kernel`. It includes the log-probability of not being an outlier.
    outlier_log_terms : (n, 2) array, or (0, 2) without outliers
        log p(Xᵢ, outlier | ηᵢ).
    """
    log_constant = model.emission.compute_log_constant(observations.values) + observations.log_jacobian
    log_constants = np.full((2, len(observations)), log_constant).T.copy()
    if not model.outliers:
        return log_constants, np.empty((0, 2))
    outlier_log_densities = model.outliers.compute_log_densities(observations.values) + observations.log_jacobian
    outlier_log_terms = outlier_log_densities[:, None] + np.log(model.outliers.share)
    return log_constants + np.log1p(-model.outliers.share), outlier_log_terms


@no_alloc_kernel
def _run_filter_kernel(
    values: FloatArray,
    trace_offsets: IntArray,
    log_constants: FloatArray,
    outlier_log_terms: FloatArray,
    chain: Chain,
    predictor: Predictor,
    emission: CompiledEmission,
    filter_state: FilterState,
    result: FilterResult,
) -> None:
    """Fill `result` by p(ηᵢ, Xᵢ | past) = Σ over ηᵢ₋₁ of P(ηᵢ₋₁ | past)·P(ηᵢ | ηᵢ₋₁)·p(Xᵢ | ηᵢ₋₁, ηᵢ, past)."""
    up, down, start = chain
    log_transitions = (np.log1p(-up), np.log(up), np.log(down), np.log1p(-down))
    log_negative = filter_state.log_proba[0]
    log_positive = filter_state.log_proba[1]
    lag_state = filter_state.lag_state
    is_autoregressive = predictor.value_coefficients.size > 0
    has_outliers = len(outlier_log_terms) > 0
    means = lag_state.mean_buffer
    for trace in range(len(trace_offsets) - 1):
        for i in range(trace_offsets[trace], trace_offsets[trace + 1]):
            # 1. Predict from the lags.
            is_trace_start = i == trace_offsets[trace] and (trace > 0 or np.isnan(log_negative))
            if is_trace_start:
                reset_lag_state(lag_state, predictor)
            predict_from_lags(lag_state, predictor, result.lag_contributions[i], result.noise_scales[i])

            # 2. Evaluate the emission density for each pair of states.
            for state in range(2):
                for previous in range(2):
                    if not result.is_inlier[i]:
                        log_emission = squared_distance = 0.0
                    elif is_autoregressive or previous == 0:  # otherwise the values for `previous == 0` still apply
                        for j in range(len(means)):
                            lag_contribution = result.lag_contributions[i, state if is_trace_start else previous, j]
                            means[j] = predictor.middle[j] + ((2 * state - 1) * predictor.step[j] + lag_contribution)
                        log_emission, squared_distance = compute_log_kernel(
                            emission, values[i], means, result.noise_scales[i], 2.0 * state - 1
                        )
                        log_emission += log_constants[i, state]
                        if has_outliers:
                            log_emission, _ = _add_in_log_space(outlier_log_terms[i, state], log_emission)
                    result.log_emissions[i, previous, state] = log_emission
                    result.squared_distances[i, previous, state] = squared_distance

            # 3. Update and normalize the state probabilities.
            if is_trace_start:
                log_negative = np.log1p(-start) + result.log_emissions[i, 0, 0]
                log_positive = np.log(start) + result.log_emissions[i, 1, 1]
                result.backward_proba[i, 0] = 0.0
                result.backward_proba[i, 1] = 1.0
            else:
                log_negative, log_positive, result.backward_proba[i, 0], result.backward_proba[i, 1] = _advance_states(
                    log_negative, log_positive, log_transitions, result.log_emissions[i]
                )
            log_density, result.proba[i] = _add_in_log_space(log_negative, log_positive)
            log_negative -= log_density
            log_positive -= log_density
            result.log_densities[i] = log_density if result.is_inlier[i] else 0.0

            # 4. An outlier, judged under the most probable pair of states, enters the lags as a missing value.
            if has_outliers and result.is_inlier[i]:
                best_state = int(log_positive > log_negative)
                best_previous = int(result.backward_proba[i, best_state] > 0.5)
                log_mixture_density = result.log_emissions[i, best_previous, best_state]
                result.is_inlier[i] = outlier_log_terms[i, best_state] < log_mixture_density - np.log(2)
            if is_autoregressive:
                update_lag_state(
                    lag_state,
                    predictor,
                    values[i],
                    result.is_inlier[i],
                    result.backward_proba[i],
                    result.lag_contributions[i],
                    result.noise_scales[i],
                )
    filter_state.log_proba[0] = log_negative
    filter_state.log_proba[1] = log_positive


@no_alloc_inline_kernel
def _advance_states(
    log_negative: float, log_positive: float, log_transitions: tuple[float, ...], log_emissions: FloatArray
) -> tuple[float, float, float, float]:
    """Return log p(ηᵢ, Xᵢ | past) for ηᵢ = −1 and +1, followed by P(ηᵢ₋₁ = +1 | ηᵢ, X₁…Xᵢ) for each."""
    log_stay_negative, log_up, log_down, log_stay_positive = log_transitions
    next_negative, backward_if_negative = _add_in_log_space(
        log_negative + log_stay_negative + log_emissions[0, 0], log_positive + log_down + log_emissions[1, 0]
    )
    next_positive, backward_if_positive = _add_in_log_space(
        log_negative + log_up + log_emissions[0, 1], log_positive + log_stay_positive + log_emissions[1, 1]
    )
    return next_negative, next_positive, backward_if_negative, backward_if_positive


@no_alloc_inline_kernel
def _add_in_log_space(first: float, second: float) -> tuple[float, float]:
    """Return log(exp(first) + exp(second)), and the fraction of that sum that exp(second) contributes."""
    if first == -np.inf or first < second - _NEGLIGIBLE_LOG_RATIO:
        return second, 1.0
    ratio = np.exp(-abs(first - second))  # of the smaller term to the larger
    return max(first, second) + np.log(1 + ratio), (1 if second > first else ratio) / (1 + ratio)


@kernel
def smooth_backward(filtered_proba: FloatArray, backward_proba: FloatArray, trace_offsets: IntArray) -> FloatArray:
    """Return the (n,) P(ηᵢ = +1 | X), by P(ηᵢ₋₁ | X) = Σ over ηᵢ of P(ηᵢ | X)·P(ηᵢ₋₁ | ηᵢ, X₁…Xᵢ).

    `filtered_proba`, (n,), and `backward_proba`, (n, 2), are those of `FilterResult`.
    """
    proba = filtered_proba.copy()
    for trace in range(len(trace_offsets) - 1):
        for i in range(trace_offsets[trace + 1] - 1, trace_offsets[trace], -1):
            proba[i - 1] = (1 - proba[i]) * backward_proba[i, 0] + proba[i] * backward_proba[i, 1]
    return proba


@kernel
def compute_pair_proba(smoothed_proba: FloatArray, backward_proba: FloatArray) -> FloatArray:
    """Return the (n, 2, 2) P(ηᵢ₋₁, ηᵢ | X), from the (n,) `smoothed_proba` and the filter's (n, 2) `backward_proba`.

    At the start of a trace, the previous state is defined to equal the current one.
    """
    pair_proba = np.empty((len(smoothed_proba), 2, 2))
    for i in range(len(smoothed_proba)):
        for state in range(2):
            state_proba = smoothed_proba[i] if state else 1 - smoothed_proba[i]
            pair_proba[i, 0, state] = state_proba * (1 - backward_proba[i, state])
            pair_proba[i, 1, state] = state_proba * backward_proba[i, state]
    return pair_proba
