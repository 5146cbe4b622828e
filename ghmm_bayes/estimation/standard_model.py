"""Estimation of θ and δ in the standard model: by maximum likelihood, and by the equations of `tap` if that is biased.

The likelihood can have a local maximum at each time scale, so EM starts from the block spectra of several block sizes.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ghmm_bayes.estimation.bias_correction import compute_linear_orthogonal_variance, is_bias_negligible
from ghmm_bayes.estimation.block_spectrum import (
    BlockSpectrum,
    compute_block_attenuation,
    compute_spectra,
    is_power_of_four,
    select_best_spectrum,
    select_significant_spectra,
)
from ghmm_bayes.estimation.em.squarem import run_squarem
from ghmm_bayes.estimation.em.transitions import compute_flip_limits, estimate_chain
from ghmm_bayes.estimation.model_estimate import Evidence, ModelEstimate
from ghmm_bayes.estimation.tap import MAX_LIKELIHOOD_CHANNELS, count_excess_dimensions, solve_tap
from ghmm_bayes.inference.linear.sufficient_statistics import run_e_step
from ghmm_bayes.inference.posterior import compute_smoothed_proba
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray

_TOLERANCE = 1e-6  # in log-likelihood: about a thousandth of a standard error in the parameters
_NO_EVIDENCE_TOLERANCE = 1e-2  # without evidence of two states, the likelihood is flat
_MIN_LOG_EIGENVALUE_MISMATCH = 0.05


class _LocalMaximum(NamedTuple):
    theta: FloatArray
    delta: float
    log_likelihood: float  # up to a constant
    converged: bool


def fit_standard_model(observations: Observations) -> ModelEstimate:
    """Fit the standard model to `observations` whose noise is N(0, I).

    The evidence is "clear" if the spectrum at some block size is significant. Otherwise it is "none", and the estimate
    is only a best guess.
    """
    spectra = compute_spectra(observations.select_observed())
    significant_spectra = select_significant_spectra(spectra)
    evidence: Evidence = "clear" if significant_spectra else "none"
    if observations.d > MAX_LIKELIHOOD_CHANNELS:
        return _fit_by_tap(observations, select_best_spectrum(spectra).initial_model, evidence)
    if significant_spectra:
        maximum = _find_global_maximum(observations, significant_spectra)
    else:
        maximum = _find_posterior_mode(observations, spectra)
    estimate = ModelEstimate(Model(maximum.theta, maximum.delta), maximum.converged, evidence)
    return _correct_bias(observations, estimate)


def _correct_bias(observations: Observations, estimate: ModelEstimate) -> ModelEstimate:
    """Solve the TAP equations from the maximum likelihood `estimate`, unless its bias is negligible."""
    model = estimate.model
    if not count_excess_dimensions(model.d):
        return estimate
    expected_states = 2 * compute_smoothed_proba(observations, model)[observations.observed] - 1
    if is_bias_negligible(model.snr, model.d, compute_linear_orthogonal_variance(expected_states, standard=True)):
        return estimate
    corrected_estimate = _fit_by_tap(observations, model, estimate.evidence)
    return corrected_estimate if corrected_estimate.converged and corrected_estimate.model.theta.any() else estimate


def _fit_by_tap(observations: Observations, initial_model: Model, evidence: Evidence) -> ModelEstimate:
    if not initial_model.theta.any():
        return ModelEstimate(Model(np.zeros(observations.d), 0.5), converged=True, evidence="none")
    solution = solve_tap(observations, initial_model, standard=True)
    model = Model(solution.theta, solution.projection.model.up)
    return ModelEstimate(model, solution.converged, evidence, solution.projection)


def _find_global_maximum(observations: Observations, significant_spectra: list[BlockSpectrum]) -> _LocalMaximum:
    """Run EM from the best spectrum, then from each of k = 1, 4, 16, … that the best fit so far does not explain."""
    best = _run_em(observations, significant_spectra[0], _TOLERANCE)
    for spectrum in significant_spectra[1:]:
        if is_power_of_four(spectrum.k) and not _is_spectrum_explained(spectrum, best):
            alternative = _run_em(observations, spectrum, _TOLERANCE)
            if alternative.log_likelihood > best.log_likelihood + _TOLERANCE:
                best = alternative
    return best


def _is_spectrum_explained(spectrum: BlockSpectrum, maximum: _LocalMaximum) -> bool:
    """Return whether the top eigenvalue of `spectrum` is within about two standard errors of its fitted value."""
    attenuation = compute_block_attenuation(spectrum.k, maximum.delta)
    expected_eigenvalue = 1 + spectrum.k * (maximum.theta @ spectrum.direction) ** 2 * attenuation
    log_mismatch = abs(math.log((1 + spectrum.spike) / expected_eigenvalue))
    standard_error = math.sqrt(2 / spectrum.block_count)
    return log_mismatch < _MIN_LOG_EIGENVALUE_MISMATCH + 2 * standard_error


def _find_posterior_mode(observations: Observations, spectra: list[BlockSpectrum]) -> _LocalMaximum:
    """Run EM from k = 1, 4, 16, …, and rank the local maxima under the prior density 1/δ.

    The prior favours slow flips because, with so weak a signal, the labels of fast flips are surely half wrong.
    """
    n = int(np.count_nonzero(observations.observed))
    maxima = [
        _run_em(observations, spectrum, _NO_EVIDENCE_TOLERANCE)
        for spectrum in spectra
        if is_power_of_four(spectrum.k) and (spectrum.block_count > 1 or spectrum.k == 1)
    ]
    return max(maxima, key=lambda maximum: maximum.log_likelihood - math.log(max(maximum.delta, 1 / n)))


def _run_em(observations: Observations, initial_spectrum: BlockSpectrum, tolerance: float) -> _LocalMaximum:
    """Run accelerated EM on the parameter vector (logit δ, θ).

    The M-step is δ = expected flips / transitions, and θ = Σ E[ηᵢ | X]·Xᵢ / n.
    """
    n = int(np.count_nonzero(observations.observed))
    trace_offsets = observations.trace_offsets
    origin = np.zeros(observations.d)
    min_delta, max_delta = compute_flip_limits(trace_offsets)

    def unpack_parameters(parameters: FloatArray) -> tuple[FloatArray, float]:
        return parameters[1:], min(max(float(expit(parameters[0])), min_delta), max_delta)

    def run_em_step(parameters: FloatArray) -> tuple[float, FloatArray]:
        theta, delta = unpack_parameters(parameters)
        statistics = run_e_step(observations.values, trace_offsets, origin, 2 * theta, (delta, delta, 0.5), origin)
        log_likelihood = statistics.log_evidence - n * (theta @ theta) / 2
        next_delta, _, _ = estimate_chain(statistics.transition_counts, trace_offsets, is_symmetric=True)
        return log_likelihood, np.append(logit(next_delta), statistics.state_weighted_sum / n)

    # θ = 0 is a fixed point of EM, so a spectrum without a spike starts from the size of its sampling error.
    spike = initial_spectrum.spike or 1 / math.sqrt(initial_spectrum.block_count)
    initial_theta = initial_spectrum.direction * math.sqrt(spike / initial_spectrum.k)
    initial_parameters = np.append(logit(initial_spectrum.initial_delta), initial_theta)
    result = run_squarem(run_em_step, initial_parameters, tolerance=tolerance)
    theta, delta = unpack_parameters(result.parameters)
    return _LocalMaximum(theta, delta, result.log_likelihood, result.converged)
