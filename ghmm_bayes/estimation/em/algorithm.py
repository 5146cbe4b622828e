"""Running EM, and evaluating a model. Each function uses the fast step of `white_noise` where that applies.

Every `model` here is on the transformed scale of its `data`, and its `cov` is a (d, d) matrix.
"""

import math

import numpy as np

from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.parameter_vector import pack_parameters, unpack_parameters
from ghmm_bayes.estimation.em.regression import LagStructure, get_lag_structure
from ghmm_bayes.estimation.em.squarem import DEFAULT_MAX_CYCLES, DEFAULT_TOLERANCE, run_squarem
from ghmm_bayes.estimation.em.steps import build_regression, run_general_e_step, run_general_m_step
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.em.transitions import compute_start_log_prior
from ghmm_bayes.estimation.em.white_noise import run_white_noise_step
from ghmm_bayes.inference.posterior import compute_smoothed_proba
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

_NEGLIGIBLE_SHRINKAGE_FACTOR = 100  # with n above this times d², the regularization loss is taken to be 0
_MIN_RELATIVE_EIGENVALUE = 0.01


def run_em(
    data: TrainingData, initial_model: Model, max_cycles: int = DEFAULT_MAX_CYCLES, tolerance: float = DEFAULT_TOLERANCE
) -> Candidate:
    """Run EM, accelerated by SQUAREM.

    Parameters
    ----------
    data : TrainingData
    initial_model : Model
        Its noise components are kept. Drift coefficients that are 0 stay 0, and a `start` that is None stays None.
    max_cycles : int
        Maximum number of SQUAREM cycles, each of two or three EM steps.
    tolerance : float
        The gain in log-likelihood per cycle below which EM has converged.
    """
    lag_structure = get_lag_structure(initial_model)
    if initial_model.noise_structure.has_drift:  # drop trailing zeros
        initial_model = initial_model.replace_unchecked(drift=initial_model.drift[: lag_structure.drift_length])

    def update_parameters(parameters: FloatArray) -> tuple[float, FloatArray]:
        model = unpack_parameters(parameters, initial_model, data)
        if model is None:  # the extrapolation left the parameter space
            return -math.inf, parameters
        log_likelihood, next_model = _run_em_step(data, model, lag_structure)
        return log_likelihood + compute_start_log_prior(model.start), pack_parameters(next_model, initial_model, data)

    initial_parameters = pack_parameters(initial_model, initial_model, data)
    result = run_squarem(update_parameters, initial_parameters, max_cycles, tolerance)
    model = unpack_parameters(result.parameters, initial_model, data) or initial_model
    log_likelihood = result.log_likelihood - compute_start_log_prior(model.start)
    return Candidate(data, model, log_likelihood, result.converged, _compute_regularization_loss(data, model))


def evaluate_model(data: TrainingData, model: Model) -> Candidate:
    """Return `model` as a candidate with its log-likelihood, without running EM."""
    log_likelihood = compute_log_likelihood(data, model)
    return Candidate(data, model, log_likelihood, regularization_loss=_compute_regularization_loss(data, model))


def compute_log_likelihood(data: TrainingData, model: Model) -> float:
    """Return the log-likelihood of `model`, including ``data.log_jacobian``."""
    if model.noise_structure.is_white_gaussian:
        log_likelihood, _ = run_white_noise_step(data, model)
        return log_likelihood
    return run_general_e_step(data, model).log_likelihood


def compute_state_proba(data: TrainingData, model: Model) -> FloatArray:
    """Return P(ηᵢ = +1 | X) for every observation of `data`, including the missing ones."""
    if model.noise_structure.is_white_gaussian:
        return compute_smoothed_proba(data.observations, model)
    return run_general_e_step(data, model).states.proba


def _run_em_step(data: TrainingData, model: Model, lag_structure: LagStructure) -> tuple[float, Model]:
    """Return the log-likelihood of `model`, and the model after one E-step and one M-step."""
    if model.noise_structure.is_white_gaussian:
        return run_white_noise_step(data, model)
    e_step = run_general_e_step(data, model)
    regression = build_regression(data, model, e_step)
    return e_step.log_likelihood, run_general_m_step(data, e_step, regression, lag_structure)


def _compute_regularization_loss(data: TrainingData, model: Model) -> float:
    """Return the log-likelihood that the sample covariance S of the residuals would gain over the shrunk `cov`.

    It is nd/2·(log mean(e) − mean(log e)), where e are the eigenvalues of cov⁻¹S.
    """
    structure = model.noise_structure
    if model.d == 1 or structure.is_discrete or data.n > _NEGLIGIBLE_SHRINKAGE_FACTOR * model.d**2:
        return 0.0
    if structure.is_white_gaussian:
        expected_states = (2 * compute_state_proba(data, model) - 1)[data.observations.observed]
        between_scatter = data.n * (1 - expected_states.mean() ** 2) * np.outer(model.theta, model.theta)
        residual_scatter = data.scatter - between_scatter
    else:
        regression = build_regression(data, model, run_general_e_step(data, model))
        negative_scatter, positive_scatter = regression.solve(get_lag_structure(model)).scatter
        residual_scatter = negative_scatter * model.scale_ratio + positive_scatter / model.scale_ratio
    whitened_cov = model.whiten(model.whiten(residual_scatter / data.n).T)
    eigenvalues = np.linalg.eigvalsh(whitened_cov).clip(_MIN_RELATIVE_EIGENVALUE)
    return float(data.n * model.d / 2 * (np.log(eigenvalues.mean()) - np.log(eigenvalues).mean()))
