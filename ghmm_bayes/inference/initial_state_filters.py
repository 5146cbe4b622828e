"""A mixture of two Kim filters, one conditional on each initial state of a trace.

Under long-range dependence, state −1 on a high baseline and state +1 on a low baseline can fit equally well until the
first flip. A single Kim filter would collapse the two hypotheses long before that. Models without this ambiguity get a
mixture with one component.

A *trace* is one independent sequence of observations.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.kim_filter import (
    FilterResult,
    FilterState,
    compute_pair_proba,
    create_filter_state,
    run_kim_filter,
    smooth_backward,
)
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray


class MixtureState(NamedTuple):
    """What the mixture carries from one chunk of a trace to the next. Its arrays are updated in place."""

    filter_states: list[FilterState]
    log_weights: FloatArray  # (component_count,) posterior log-probabilities of the components


class FilterMixture(NamedTuple):
    """The output of `run_filter_mixture`."""

    filters: list[FilterResult]  # one per component
    weights: FloatArray  # (component_count, n) P(component | X₁…Xᵢ)
    log_densities: FloatArray  # (n,) log p(Xᵢ | X₁…Xᵢ₋₁)
    trace_offsets: IntArray

    @property
    def proba(self) -> FloatArray:
        """(n,) P(ηᵢ = +1 | X₁…Xᵢ)."""
        component_proba = [component.proba for component in self.filters]
        return (self.weights * component_proba).sum(axis=0).clip(max=1)

    def merge(self) -> FilterResult:
        """Return a single `FilterResult` from which `smooth_backward` gives the mixture's smoothing probabilities.

        `proba`, `backward_proba` and `log_densities` are those of the mixture. In each trace, the other fields are
        those of the more probable component.
        """
        if len(self.filters) == 1:
            return self.filters[0]
        last_indices = self.trace_offsets[1:] - 1
        final_weights = self.weights[:, last_indices].repeat(np.diff(self.trace_offsets), axis=1)
        pair_proba = np.zeros((len(self.log_densities), 2, 2))
        for weights, component in zip(final_weights, self.filters, strict=True):
            smoothed_proba = smooth_backward(component.proba, component.backward_proba, self.trace_offsets)
            pair_proba += weights[:, None, None] * compute_pair_proba(smoothed_proba, component.backward_proba)
        result = self._select_components(final_weights[1] > 0.5)
        state_proba = pair_proba[:, 0] + pair_proba[:, 1]
        np.divide(pair_proba[:, 1], state_proba, out=result.backward_proba, where=state_proba > 0)
        return result._replace(proba=self.proba, log_densities=self.log_densities)

    def _select_components(self, is_second: BoolArray) -> FilterResult:
        """Return each field from the second filter where the (n,) mask `is_second` holds, and otherwise the first."""
        fields = []
        for first, second in zip(*self.filters, strict=True):
            fields.append(np.where(is_second, second.T, first.T).T.copy())  # transposed to broadcast over axis 0
        return FilterResult(*fields)


def needs_filter_mixture(model: Model) -> bool:
    """Return whether the initial state is uncertain and an observation depends on states before the previous one."""
    structure = model.noise_structure
    has_long_dependence = structure.has_drift or (structure.jumps == "sharp" and len(model.ar) > 1)
    _, _, start = model.chain
    return bool(has_long_dependence and model.theta.any() and 0 < start < 1)


def create_mixture_state(model: Model) -> MixtureState:
    """Return the state of the mixture before the first observation of a trace."""
    _, _, start = model.chain
    prior_weights = [1 - start, start] if needs_filter_mixture(model) else [1.0]
    return MixtureState([create_filter_state(model) for _ in prior_weights], np.log(prior_weights))


def run_filter_mixture(observations: Observations, model: Model, state: MixtureState | None = None) -> FilterMixture:
    """Run the filter of each component, and compute the posterior weights of the components.

    Parameters
    ----------
    observations : Observations
        On the transformed scale, as `transform_observations` returns them.
    model : Model
    state : MixtureState, optional
        Continue a single trace from this state, and update it.
    """
    trace_offsets = observations.trace_offsets
    filter_states, log_weights = state or create_mixture_state(model)
    if len(filter_states) == 1:
        result = run_kim_filter(observations, model, filter_states[0])
        return FilterMixture([result], np.ones((1, len(observations))), result.log_densities, trace_offsets)
    from_negative = run_kim_filter(observations, model.replace_unchecked(start=0.0), filter_states[0])
    from_positive = run_kim_filter(observations, model.replace_unchecked(start=1.0), filter_states[1])

    # The posterior log-odds of the second component accumulate the log-ratios of the predictive densities.
    increments = from_positive.log_densities - from_negative.log_densities
    log_odds = np.empty(len(observations))
    for start, end in pairwise(trace_offsets):
        log_odds[start:end] = log_weights[1] - log_weights[0] + np.cumsum(increments[start:end])
    log_weights_before = _convert_to_log_weights(log_odds - increments)
    log_weights_after = _convert_to_log_weights(log_odds)

    log_densities = np.logaddexp(
        log_weights_before[0] + from_negative.log_densities, log_weights_before[1] + from_positive.log_densities
    )
    log_densities *= observations.observed
    log_weights[:] = log_weights_after[:, -1]
    return FilterMixture([from_negative, from_positive], np.exp(log_weights_after), log_densities, trace_offsets)


def _convert_to_log_weights(log_odds: FloatArray) -> FloatArray:
    """Return the (2, n) log-probabilities of the components, from the (n,) log-odds of the second."""
    return -np.logaddexp(0, [log_odds, -log_odds])
