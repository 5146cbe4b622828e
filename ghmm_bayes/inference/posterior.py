"""The posterior of the states under a known model. This module chooses between the two inference algorithms.

A linear model reduces to per-observation log-likelihood ratios, and runs on the kernels in `inference.linear`. Any
other model runs on Kim's filter. Every function takes `observations` in the units of the data, with the model's
channels.

A model is *linear* if its log-likelihood ratios are linear in X. A *trace* is one independent sequence of observations.
"""

from itertools import pairwise

import numpy as np

from ghmm_bayes.inference import backward_pass
from ghmm_bayes.inference.backward_pass import BackwardChain
from ghmm_bayes.inference.initial_state_filters import FilterMixture, run_filter_mixture
from ghmm_bayes.inference.kim_filter import smooth_backward
from ghmm_bayes.inference.likelihood_ratios import compute_log_ratios
from ghmm_bayes.inference.linear import recursions
from ghmm_bayes.inference.linear.forward_backward import OUTPUT_PROBA, run_forward_backward
from ghmm_bayes.inference.linear.likelihood import compute_linear_log_likelihood
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.utils.validation import FloatArray, IntArray


def compute_filtered_proba(observations: Observations, model: Model) -> FloatArray:
    """Return the (n,) probabilities P(ηᵢ = +1 | X₁…Xᵢ)."""
    if not model.is_linear:
        return _run_general_filter(observations, model).proba
    buffer = compute_log_ratios(observations, model)
    recursions.filter_traces(buffer, observations.trace_offsets, model.chain)
    recursions.convert_odds_to_proba(buffer)
    return buffer


def compute_smoothed_proba(observations: Observations, model: Model) -> FloatArray:
    """Return the (n,) probabilities P(ηᵢ = +1 | X)."""
    if not model.is_linear:
        return smooth_backward(*build_backward_chain(observations, model))
    buffer = compute_log_ratios(observations, model)
    run_forward_backward(buffer, observations.trace_offsets, model.chain, OUTPUT_PROBA)
    return buffer


def compute_fixed_lag_proba(observations: Observations, model: Model, lag: int) -> FloatArray:
    """Return the (n,) probabilities that ηᵢ = +1 given the observations up to i + `lag`."""
    if lag == 0:
        return compute_filtered_proba(observations, model)
    if not model.is_linear:
        return backward_pass.smooth_fixed_lag(_run_general_filter(observations, model), lag)
    buffer = compute_log_ratios(observations, model)
    for start, end in pairwise(observations.trace_offsets):
        trace = buffer[start:end]
        if lag >= len(trace):
            run_forward_backward(trace, np.array([0, len(trace)]), model.chain, OUTPUT_PROBA)
        else:
            recursions.smooth_fixed_lag_odds(trace, model.chain, lag)
            recursions.convert_odds_to_proba(trace)
    return buffer


def compute_viterbi_path(observations: Observations, model: Model) -> IntArray:
    """Return the (n,) most probable path, as −1 and +1."""
    if not model.is_linear:
        log_emissions = _run_general_filter(observations, model).merge().log_emissions
        return backward_pass.decode_viterbi_path(log_emissions, observations.trace_offsets, model.chain)
    buffer = compute_log_ratios(observations, model)
    recursions.decode_viterbi_in_place(buffer, observations.trace_offsets, model.chain)
    return buffer.view(np.int64)


def build_backward_chain(observations: Observations, model: Model) -> BackwardChain:
    """Return the posterior of the whole path, as a Markov chain that runs backwards in time."""
    trace_offsets = observations.trace_offsets
    if not model.is_linear:
        filter_result = _run_general_filter(observations, model).merge()
        return BackwardChain(filter_result.proba, filter_result.backward_proba, trace_offsets)
    buffer = compute_log_ratios(observations, model)
    recursions.filter_traces(buffer, trace_offsets, model.chain)
    backward_proba = recursions.compute_backward_transitions(buffer, trace_offsets, model.chain)
    recursions.convert_odds_to_proba(buffer)
    return BackwardChain(buffer, backward_proba, trace_offsets)


def compute_total_log_likelihood(observations: Observations, model: Model) -> float:
    """Return log p(X), summed over the traces."""
    if model.is_linear:
        return compute_linear_log_likelihood(observations, model)
    return float(_run_general_filter(observations, model).log_densities.sum())


def _run_general_filter(observations: Observations, model: Model) -> FilterMixture:
    return run_filter_mixture(transform_observations(observations, model), model)
