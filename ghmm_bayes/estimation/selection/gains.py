"""Estimation of a gain for each trace, for traces that differ by a factor such as their brightness."""

import numpy as np

from ghmm_bayes.estimation.em.algorithm import compute_state_proba, evaluate_model, run_em
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.selection.multistart import fit_white_noise_model
from ghmm_bayes.estimation.selection.structural_em import COARSE_TOLERANCE
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

_ALTERNATION_COUNT = 4
_EM_CYCLES = 2  # after each update of the gains


def fit_white_noise_with_gains(training_sets: list[TrainingData], spec: NoiseSpec) -> Candidate | None:
    """Alternate between estimating the gains and the white-noise fit, on the untransformed one of `training_sets`.

    Returns None if there is no such set, or `spec` forbids gains. Unless `spec` requires them, it also returns None if
    there is one trace, or if gains worsen the BIC of a single state.
    """
    data = next((data for data in training_sets if not data.is_discrete and data.transform.power == 1), None)
    if data is None or spec.has_gains is False:
        return None
    if len(data.observations.lengths) == 1 and not spec.has_gains:
        return None

    null_model = data.build_null_model()
    initial_gains = _estimate_gains(data, null_model, np.zeros(len(data.observations)))
    rescaled_data = data.divide_by_gains(initial_gains)
    if not spec.has_gains:
        null_fit = evaluate_model(data, null_model)
        rescaled_null_fit = evaluate_model(rescaled_data, rescaled_data.build_null_model())
        if rescaled_null_fit.penalized_log_likelihood < null_fit.penalized_log_likelihood:
            return None

    candidate = fit_white_noise_model(rescaled_data)
    for _ in range(_ALTERNATION_COUNT):
        gains = _estimate_gains(data, candidate.model, compute_state_proba(candidate.data, candidate.model))
        candidate = run_em(data.divide_by_gains(gains), candidate.model, _EM_CYCLES, COARSE_TOLERANCE)
    return candidate


def _estimate_gains(data: TrainingData, model: Model, proba: FloatArray) -> FloatArray:
    """Return the maximum likelihood gains under white Gaussian noise, normalized to a geometric mean of 1.

    With u = 1/gain and μ the mean given the state probabilities, a trace of m values has the log-likelihood
    m·log u − Σ (uX − μ)ᵀ cov⁻¹ (uX − μ)/2. Its maximum solves u²·Σ Xᵀcov⁻¹X − u·Σ Xᵀcov⁻¹μ − m = 0.
    """
    whitened_values = model.whiten(np.nan_to_num(data.observations.values))
    whitened_means = model.whiten(model.center + np.outer(2 * proba - 1, model.theta))
    summands = [
        (whitened_values**2).sum(axis=1),
        (whitened_values * whitened_means).sum(axis=1),
        data.d * data.observations.observed,
    ]
    square_sums, product_sums, value_counts = np.add.reduceat(summands, data.trace_offsets[:-1], axis=1)
    # One pseudo-observation of unit size keeps the gain finite for a trace that is all missing, or all 0.
    square_sums += 1
    value_counts += 1
    log_gains = np.log(2 * square_sums / (product_sums + np.sqrt(product_sums**2 + 4 * square_sums * value_counts)))
    return np.exp(log_gains - log_gains.mean())
