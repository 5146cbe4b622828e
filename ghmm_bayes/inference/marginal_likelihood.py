"""The marginal likelihood of arbitrary emission densities, with flip probabilities that may vary in time.

These kernels serve the PyMC distribution. They share four arguments:

log_emissions : (1 or 2, 2, n) array
    log p(Xᵢ | ηᵢ₋₁, ηᵢ). The first axis has length 1 if the density does not depend on the previous state.
flip_proba : (2, 1 or n) array
    P(−1 → +1) and P(+1 → −1) between observations i − 1 and i.
start_proba : (1 or trace_count,) array
    P(η₁ = +1).
trace_offsets : (trace_count + 1,) array of int

A *trace* is one independent sequence of observations.
"""

import numpy as np

from ghmm_bayes.inference.kim_filter import compute_pair_proba, smooth_backward
from ghmm_bayes.inference.linear.scaled_likelihoods import MAX_LOG_RATIO
from ghmm_bayes.inference.linear.sufficient_statistics import (
    compute_binomial_score,
    compute_chain_gradient,
    compute_expected_states,
)
from ghmm_bayes.model import MAX_DELTA, MIN_DELTA
from ghmm_bayes.utils.jit import inline_kernel, kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray


@kernel
def run_forward_filter(
    log_emissions: FloatArray, flip_proba: FloatArray, start_proba: FloatArray, trace_offsets: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Run the scaled forward algorithm. The module's docstring describes the arguments.

    Returns
    -------
    filtered_proba : (n,) array
        P(ηᵢ = +1 | X₁…Xᵢ).
    backward_proba : (n, 2) array
        P(ηᵢ₋₁ = +1 | ηᵢ, X), for ηᵢ = −1 and +1.
    log_densities : (n,) array
        log p(Xᵢ | X₁…Xᵢ₋₁).
    """
    n = log_emissions.shape[2]
    after_negative = log_emissions[0]
    after_positive = log_emissions[len(log_emissions) - 1]
    filtered_proba = np.empty(n)
    backward_proba = np.empty((n, 2))
    log_densities = np.empty(n)
    for trace in range(len(trace_offsets) - 1):
        positive = start_proba[min(trace, len(start_proba) - 1)]
        negative = 1 - positive
        for i in range(trace_offsets[trace], trace_offsets[trace + 1]):
            up = down = 0.0  # no transition precedes the first observation
            if i > trace_offsets[trace]:
                flip_index = min(i, flip_proba.shape[1] - 1)
                up = clip_flip_probability(flip_proba[0, flip_index])
                down = clip_flip_probability(flip_proba[1, flip_index])
            log_scale = max(after_negative[0, i], after_negative[1, i], after_positive[0, i], after_positive[1, i])
            stay_negative = negative * (1 - up) * _exponentiate(after_negative[0, i] - log_scale)
            flip_up = negative * up * _exponentiate(after_negative[1, i] - log_scale)
            flip_down = positive * down * _exponentiate(after_positive[0, i] - log_scale)
            stay_positive = positive * (1 - down) * _exponentiate(after_positive[1, i] - log_scale)
            negative = stay_negative + flip_down
            positive = flip_up + stay_positive
            backward_proba[i, 0] = flip_down / negative if negative else 0.0
            backward_proba[i, 1] = stay_positive / positive if positive else 1.0
            total = negative + positive
            negative /= total
            positive /= total
            filtered_proba[i] = positive
            log_densities[i] = log_scale + np.log(total)
    return filtered_proba, backward_proba, log_densities


@kernel
def compute_marginal_likelihood(
    log_emissions: FloatArray, flip_proba: FloatArray, start_proba: FloatArray, lengths: IntArray
) -> tuple[float, FloatArray, FloatArray, FloatArray]:
    """Return log p(X), like Stan's ``hmm_marginal``, and its gradients in the first three arguments.

    The module's docstring describes those arguments; `lengths` has shape (trace_count,). By Fisher's identity, the
    gradient in a log emission density is the posterior probability of its states.
    """
    n = log_emissions.shape[2]
    trace_offsets = convert_lengths_to_offsets(lengths)
    if trace_offsets[-1] != n or flip_proba.shape[1] not in (1, n) or len(start_proba) not in (1, len(lengths)):
        raise ValueError("the number of observations does not match lengths, delta or start")
    emission_gradient = np.zeros(log_emissions.shape)
    flip_gradient = np.zeros(flip_proba.shape)
    start_gradient = np.zeros(len(start_proba))

    is_homogeneous = len(log_emissions) == 1 and flip_proba.shape[1] == 1 and len(start_proba) == 1
    if is_homogeneous:  # the vectorized smoother applies
        chain = (clip_flip_probability(flip_proba[0, 0]), clip_flip_probability(flip_proba[1, 0]), start_proba[0])
        buffer = np.empty(n)  # log-likelihood ratios, then expected states
        mean_log_density = 0.0  # the sum over i of the average of the two log emission densities
        for i in range(n):
            buffer[i] = min(max(log_emissions[0, 1, i] - log_emissions[0, 0, i], -MAX_LOG_RATIO), MAX_LOG_RATIO)
            mean_log_density += max(log_emissions[0, 1, i], log_emissions[0, 0, i]) - abs(buffer[i]) / 2
        log_evidence, counts = compute_expected_states(buffer, trace_offsets, chain)
        for i in range(n):
            emission_gradient[0, 0, i] = (1 - buffer[i]) / 2
            emission_gradient[0, 1, i] = (1 + buffer[i]) / 2
        flip_gradient[0, 0], flip_gradient[1, 0], start_gradient[0] = compute_chain_gradient(counts, chain)
        return mean_log_density + log_evidence, emission_gradient, flip_gradient, start_gradient

    filtered_proba, backward_proba, log_densities = run_forward_filter(
        log_emissions, flip_proba, start_proba, trace_offsets
    )
    pair_proba = compute_pair_proba(smooth_backward(filtered_proba, backward_proba, trace_offsets), backward_proba)
    for trace in range(len(lengths)):
        first_index = trace_offsets[trace]
        start_index = min(trace, len(start_proba) - 1)
        start_gradient[start_index] += compute_binomial_score(
            pair_proba[first_index, 1, 1], pair_proba[first_index, 0, 0], start_proba[start_index]
        )
        for i in range(first_index, trace_offsets[trace + 1]):
            flip_index = min(i, flip_proba.shape[1] - 1)
            for previous in range(2):
                emission_index = min(previous, len(log_emissions) - 1)
                emission_gradient[emission_index, 0, i] += pair_proba[i, previous, 0]
                emission_gradient[emission_index, 1, i] += pair_proba[i, previous, 1]
                if i > first_index:
                    flip_gradient[previous, flip_index] += compute_binomial_score(
                        pair_proba[i, previous, 1 - previous],
                        pair_proba[i, previous, previous],
                        clip_flip_probability(flip_proba[previous, flip_index]),
                    )
    return log_densities.sum(), emission_gradient, flip_gradient, start_gradient


@kernel
def convert_lengths_to_offsets(lengths: IntArray) -> IntArray:
    """Return the (trace_count + 1,) offsets for (trace_count,) `lengths`, inside a kernel and without validation."""
    trace_offsets = np.zeros(len(lengths) + 1, np.int64)
    for trace in range(len(lengths)):
        trace_offsets[trace + 1] = trace_offsets[trace] + max(lengths[trace], 1)
    return trace_offsets


@inline_kernel
def clip_flip_probability(flip_proba: float) -> float:
    """Clip `flip_proba` to [MIN_DELTA, MAX_DELTA]. During warm-up a sampler can propose values outside that range."""
    return min(max(flip_proba, MIN_DELTA), MAX_DELTA)


@inline_kernel
def _exponentiate(log_ratio: float) -> float:
    """Return exp(log_ratio), with a floor that prevents underflow to 0."""
    return np.exp(max(log_ratio, -MAX_LOG_RATIO))


@kernel
def draw_prior_path(
    flip_proba: FloatArray, start_proba: FloatArray, trace_offsets: IntArray, uniforms: FloatArray
) -> IntArray:
    """Return an (n,) path of −1 and +1 from the Markov chain, driven by (n,) `uniforms` in [0, 1)."""
    path = np.empty(len(uniforms), np.int64)
    for trace in range(len(trace_offsets) - 1):
        positive_proba = start_proba[min(trace, len(start_proba) - 1)]
        for i in range(trace_offsets[trace], trace_offsets[trace + 1]):
            path[i] = 1 if uniforms[i] < positive_proba else -1
            flip_index = min(i + 1, flip_proba.shape[1] - 1)
            positive_proba = 1 - flip_proba[1, flip_index] if path[i] > 0 else flip_proba[0, flip_index]
    return path
