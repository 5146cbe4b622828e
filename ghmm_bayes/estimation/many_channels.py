"""The general fit with too many channels for maximum likelihood.

The noise is restricted to a Gaussian autoregression whose coefficients the channels share. The fit alternates between
two steps: estimate the noise given the states and whiten the data by it, then estimate the states by `tap.solve_tap`.
"""

import math
from dataclasses import replace

import numpy as np

from ghmm_bayes.estimation import screening
from ghmm_bayes.estimation.block_spectrum import compute_spectra, select_significant_spectra
from ghmm_bayes.estimation.em.steps import PathDistribution
from ghmm_bayes.estimation.em.training_data import MIN_RELATIVE_VARIANCE, TrainingData
from ghmm_bayes.estimation.em.transitions import release_start
from ghmm_bayes.estimation.model_estimate import Evidence, ModelEstimate
from ghmm_bayes.estimation.noise_spec import NoiseSpec, build_classical_spec
from ghmm_bayes.estimation.selection.search import fit_few_channels
from ghmm_bayes.estimation.selection.structural_em import fit_noise_given_states
from ghmm_bayes.estimation.tap import TapSolution, solve_tap
from ghmm_bayes.inference.linear.projection import compute_innovations, find_complete_lag_mask
from ghmm_bayes.model import Model
from ghmm_bayes.model.covariance import shrink_covariance
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray

_ALTERNATION_COUNT = 3
_MAX_FULL_COVARIANCE_CHANNELS = 512  # with more, `cov` is diagonal
MAX_AUTOREGRESSION_CHANNELS = 8  # the channels share the coefficients, so a few suffice to estimate them
_MIN_PERSISTENT_OUTLIERS = 20


def fit_many_channels(observations: Observations, spec: NoiseSpec) -> ModelEstimate:
    """Fit the general model to float64 `observations`, which are in the units of the data, as is the result.

    Raises ValueError if `spec` requires noise other than a Gaussian autoregression.
    """
    if not spec.allows_linear_model:
        raise ValueError(
            f"with {observations.d} channels and {observations.observed.sum()} observations, "
            "noise must be gaussian, and white or filtered"
        )
    excluded_indices = np.empty(0, np.int64) if spec.has_outliers is False else _find_spikes(observations)
    standardized, mean, sd = _standardize(observations, excluded_indices)

    null_model, whitened = _fit_noise(standardized, np.zeros(len(observations)), spec)
    noise_model = null_model
    solution = None if spec.is_null_model else _estimate_states(whitened)
    for _ in range(_ALTERNATION_COUNT - 1):
        if solution is None:
            break
        noise_model, whitened = _fit_noise(standardized, np.nan_to_num(solution.expected_states), spec)
        solution = _estimate_states(whitened)

    evidence = "none" if solution is None else _assess_evidence(solution.projection.observations, spec)
    if solution is None or evidence == "none":
        model = _convert_to_data_units(null_model, mean, sd)
        return ModelEstimate(model, converged=True, evidence="none", excluded_indices=excluded_indices)
    model = _convert_to_data_units(solution.build_model(noise_model), mean, sd)
    return ModelEstimate(model, solution.converged, evidence, solution.projection, excluded_indices)


def _find_spikes(observations: Observations) -> IntArray:
    """Return the indices of the gross outliers, or none if they come in runs, as the observations of a state do."""
    is_outlier = screening.find_gross_outliers(observations.values[observations.observed])
    consecutive_count = (is_outlier[1:] & is_outlier[:-1]).sum()
    if consecutive_count >= max(is_outlier.sum() / 4, _MIN_PERSISTENT_OUTLIERS):
        return np.empty(0, np.int64)
    return np.flatnonzero(observations.observed)[is_outlier]


def _standardize(observations: Observations, excluded_indices: IntArray) -> tuple[Observations, FloatArray, FloatArray]:
    """Return the z-scores, which are NaN at `excluded_indices`, with the (d,) mean and sd of the other observations."""
    is_included = observations.observed.copy()
    is_included[excluded_indices] = False
    mean = observations.values[is_included].mean(axis=0)
    sd = observations.values[is_included].std(axis=0)
    z_scores = np.where(is_included[:, None], (observations.values - mean) / sd, np.nan)
    return Observations(z_scores, observations.trace_offsets, is_included), mean, sd


def _convert_to_data_units(model: Model, mean: FloatArray, sd: FloatArray) -> Model:
    """Convert a model of the z-scores of `_standardize` to a model of the data."""
    cov_scale = np.outer(sd, sd) if model.cov.ndim == 2 else sd**2
    center = mean * model.first_step + sd * model.center
    return replace(model, theta=sd * model.theta, center=center, cov=model.cov * cov_scale)


def _fit_noise(observations: Observations, expected_states: FloatArray, spec: NoiseSpec) -> tuple[Model, Observations]:
    """Fit the noise given the (n,) E[ηᵢ | X]. Return it as a model with θ = 0, and the whitened innovations."""
    ar = _estimate_shared_autoregression(observations, expected_states, spec)
    innovations = compute_innovations(observations, ar)
    # A missing observation is NaN in every channel, so the first channel determines the mask.
    is_usable = find_complete_lag_mask(observations.replace_values(observations.values[:, :1]), len(ar))
    mean, cov = _estimate_within_state_moments(innovations[is_usable], expected_states[is_usable])
    model = Model(np.zeros_like(mean), (0.5, 0.5), center=mean, cov=cov, ar=ar)
    return model, Observations(model.whiten(innovations - mean), observations.trace_offsets, is_usable)


def _estimate_shared_autoregression(
    observations: Observations, expected_states: FloatArray, spec: NoiseSpec
) -> FloatArray:
    """Return the (p,) autoregressive coefficients, estimated from a few evenly spaced channels."""
    channels = np.unique(np.linspace(0, observations.d - 1, MAX_AUTOREGRESSION_CHANNELS).astype(int))
    data = TrainingData(observations.replace_values(np.ascontiguousarray(observations.values[:, channels])))
    proba = (1 + expected_states) / 2
    independent_states = PathDistribution(proba, np.column_stack([proba, proba]))
    shared_spec = replace(build_classical_spec(spec.fixed_lag_count), has_shared_lags=True)
    return fit_noise_given_states(data, independent_states, shared_spec, is_null_model=not expected_states.any()).ar


def _estimate_within_state_moments(values: FloatArray, expected_states: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of the (n, d) `values`, and their covariance within the states. It centres `values` in place."""
    n, d = values.shape
    mean = values.mean(axis=0)
    values -= mean
    mean_state = expected_states.mean()
    state_variance = max(1 - mean_state**2, 1e-12)
    # The outer product of this vector is the scatter between the states.
    between_states = (expected_states - mean_state) @ values / math.sqrt(n * state_variance)
    if d <= _MAX_FULL_COVARIANCE_CHANNELS:
        within_scatter = values.T @ values - np.outer(between_states, between_states)
        return mean, shrink_covariance(within_scatter / n, n)
    within_squares = np.einsum("ij,ij->j", values, values) - between_states**2
    return mean, (within_squares / n).clip(MIN_RELATIVE_VARIANCE)


def _estimate_states(whitened: Observations) -> TapSolution | None:
    """Solve the equations of `tap`, or return None if the block spectra are consistent with N(0, I) noise."""
    significant_spectra = select_significant_spectra(compute_spectra(whitened.select_observed()))
    if not significant_spectra:
        return None
    initial_model = release_start(significant_spectra[0].initial_model, whitened.trace_offsets)
    return solve_tap(whitened, initial_model, standard=False)


def _assess_evidence(projection: Observations, spec: NoiseSpec) -> Evidence:
    """Return the evidence of two states in the single-channel `projection`.

    The spectral test does not suffice. Correlation that the regularized covariance fails to remove also passes it, but
    its projection has only one level.
    """
    screening.check_noise_is_estimable(projection.select_observed(), int(projection.observed.sum()), ar_order=None)
    projection_spec = build_classical_spec(0) if spec.is_classical else NoiseSpec()
    return fit_few_channels(projection, projection_spec).evidence
