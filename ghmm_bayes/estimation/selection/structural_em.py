"""Structural EM (Friedman 1998): EM whose M-step also adds and removes noise components, by BIC.

A *round* is one such structural M-step, followed by one cycle of ordinary EM with the selected components. Every `spec`
lists the components that are fixed instead of selected.
"""

import math
from dataclasses import replace

import numpy as np

from ghmm_bayes.estimation.em.algorithm import compute_state_proba, evaluate_model, run_em
from ghmm_bayes.estimation.em.candidate import Candidate, select_by_bic
from ghmm_bayes.estimation.em.regression import get_lag_structure
from ghmm_bayes.estimation.em.steps import (
    EStepResult,
    PathDistribution,
    build_regression,
    run_general_e_step,
    run_general_m_step,
)
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.selection.initialization import build_robust_model
from ghmm_bayes.estimation.selection.lag_selection import add_trial_coefficients, select_lag_structure
from ghmm_bayes.estimation.selection.outliers import are_outliers_a_state, select_outliers
from ghmm_bayes.estimation.selection.sinusoids import estimate_hum
from ghmm_bayes.model import Model

COARSE_TOLERANCE = 0.3  # a gain in log-likelihood that is too small to change a selection
_DEFAULT_MAX_ROUNDS = 12
# The values of a newly added component. They must differ from inf and 1, which mean that it is absent.
_INITIAL_TAILS = 8.0
_INITIAL_SCALE_RATIO = 1.01


def run_structural_em(candidate: Candidate, spec: NoiseSpec, max_rounds: int = _DEFAULT_MAX_ROUNDS) -> Candidate:
    """Run rounds from `candidate` until BIC stops improving, or a converged fit keeps its components."""
    data = candidate.data
    for _ in range(max_rounds):
        selected_model = _run_structural_step(data, candidate.model, spec)
        if candidate.converged and _have_same_components(selected_model, candidate.model):
            break
        next_candidate = run_em(data, selected_model, max_cycles=1, tolerance=COARSE_TOLERANCE)
        has_improved = next_candidate.penalized_log_likelihood > candidate.penalized_log_likelihood + COARSE_TOLERANCE
        if not has_improved:
            candidate = select_by_bic([candidate, next_candidate])._replace(converged=True)
            break
        candidate = next_candidate

    has_optional_outliers = spec.has_outliers is None and candidate.model.noise_structure.has_outliers
    if has_optional_outliers and are_outliers_a_state(candidate):
        without_outliers = Candidate(data, candidate.model.replace_unchecked(outliers=None))
        return run_structural_em(without_outliers, replace(spec, has_outliers=False), max_rounds)
    return candidate


def is_structure_stable(candidate: Candidate, spec: NoiseSpec) -> bool:
    """Return whether a structural M-step from `candidate` keeps its noise components."""
    return _have_same_components(_run_structural_step(candidate.data, candidate.model, spec), candidate.model)


def fit_noise_given_states(
    data: TrainingData, states: PathDistribution, spec: NoiseSpec, *, is_null_model: bool = False
) -> Model:
    """Return an initial model, by structural M-steps in which `states` replace the posterior of the states."""
    model = build_robust_model(data, states.proba, spec, is_null_model=is_null_model)
    model = _run_structural_step(data, model, spec, states)
    if model.noise_structure.is_autoregressive and not is_null_model:
        # The distribution of the innovations shows only after the lags have been fitted.
        model = _run_structural_step(data, model, spec, states)
    return model


def refit_candidate(
    source: Candidate, data: TrainingData, spec: NoiseSpec, max_rounds: int = _DEFAULT_MAX_ROUNDS
) -> Candidate:
    """Run structural EM on `data`, starting from the states of `source`, a fit to data of the same length."""
    states = run_general_e_step(source.data, source.model).states
    initial_model = fit_noise_given_states(data, states, spec)
    return run_structural_em(Candidate(data, initial_model), spec, max_rounds)


def fit_null_candidate(data: TrainingData, spec: NoiseSpec, max_rounds: int = _DEFAULT_MAX_ROUNDS) -> Candidate:
    """Fit a model with one state. With ``max_rounds=0`` it takes a single structural M-step, and adds no hum."""
    n = len(data.observations)
    uniform_states = PathDistribution(np.full(n, 0.5), np.full((n, 2), 0.5))
    initial_model = fit_noise_given_states(data, uniform_states, spec, is_null_model=True)
    if not max_rounds:
        return evaluate_model(data, initial_model)
    return add_hum(run_structural_em(Candidate(data, initial_model), spec, max_rounds), spec)


def add_hum(candidate: Candidate, spec: NoiseSpec) -> Candidate:
    """Subtract the spectral lines of the residuals from the data and refit, for as long as that improves BIC."""
    if spec.has_hum is False or candidate.data.is_discrete:
        return candidate
    while True:
        data = candidate.data
        model = candidate.model
        expected_states = 2 * compute_state_proba(data, model) - 1
        is_required = bool(spec.has_hum) and data.transform.hum is None
        hum = estimate_hum(data, np.outer(expected_states, model.predictor.half_gap), is_required=is_required)
        if hum is None:
            return candidate
        next_candidate = run_structural_em(Candidate(data.subtract_hum(hum), model), spec)
        has_improved = next_candidate.penalized_log_likelihood >= candidate.penalized_log_likelihood + COARSE_TOLERANCE
        if not (has_improved or is_required):
            return candidate
        candidate = next_candidate


def _have_same_components(first: Model, second: Model) -> bool:
    return first.noise_structure == second.noise_structure and get_lag_structure(first) == get_lag_structure(second)


def _run_structural_step(
    data: TrainingData, model: Model, spec: NoiseSpec, states: PathDistribution | None = None
) -> Model:
    """Run an E-step, then an M-step that keeps a noise component only if it gains more than its BIC penalty."""
    e_step = run_general_e_step(data, model, states)
    model = _select_distribution(data, model, e_step, spec)
    outliers = select_outliers(data, model, e_step, spec)
    regression = build_regression(data, add_trial_coefficients(data, model, spec), e_step)
    lag_structure = select_lag_structure(regression, spec, e_step.responsibilities.sum(), data.min_variances)
    updated_model = run_general_m_step(data, e_step, regression, lag_structure)
    if outliers is not None and model.noise_structure.has_outliers:  # the M-step has updated the existing component
        return updated_model
    return updated_model.replace_unchecked(outliers=outliers)


def _select_distribution(data: TrainingData, model: Model, e_step: EStepResult, spec: NoiseSpec) -> Model:
    """Return `model` with `tails` and `scale_ratio` each added, kept or removed."""
    structure = model.noise_structure
    min_z_score = math.sqrt(2 * data.bic_penalty)  # a parameter with the z-score z gains z²/2 in log-likelihood

    has_tails = spec.has_tails
    if has_tails is None:
        z_score = model.emission.compute_tails_z_score(e_step.squared_distances, e_step.responsibilities)
        has_tails = z_score > min_z_score
    tails = math.inf
    if has_tails:
        tails = model.tails if structure.has_tails else _INITIAL_TAILS

    has_unequal_scales = spec.has_unequal_scales if model.theta.any() else False
    if has_unequal_scales is None:
        has_unequal_scales = not structure.is_discrete and abs(_compute_scale_z_score(model, e_step)) > min_z_score
    scale_ratio = 1.0
    if has_unequal_scales:
        scale_ratio = model.scale_ratio if structure.has_unequal_scales else _INITIAL_SCALE_RATIO
    return model.replace_unchecked(tails=tails, scale_ratio=scale_ratio)


def _compute_scale_z_score(model: Model, e_step: EStepResult) -> float:
    """Return the z-score of the log of the ratio of the states' noise variances.

    For Gaussian noise that log has the variance (2/n₋ + 2/n₊)/d. Each state gets one pseudo-observation.
    """
    state_counts = e_step.state_counts + 1
    distance_sums = np.einsum("iab,iab->b", e_step.compute_weights(model), e_step.squared_distances)
    negative_variance, positive_variance = (distance_sums + model.d) / state_counts  # relative to the model's
    log_variance_ratio = math.log(positive_variance / negative_variance) + 2 * math.log(model.scale_ratio)
    efficiency = 1 - 2 / (model.tails + model.d + 2)  # a correction for Student's t; 1 for Gaussian noise
    return log_variance_ratio * math.sqrt(efficiency * model.d / (2 / state_counts).sum())
