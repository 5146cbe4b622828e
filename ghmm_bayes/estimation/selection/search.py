"""The general fit with few channels: select a model, and grade the evidence of two states.

Three fits take part:

- The *white-noise fit* has two states in white noise that is the same in both. It is the starting point of the others.
- The *two-state fit* has the noise components that BIC selects, within the constraints of the `NoiseSpec`.
- The *null fit* has one state, and its noise is selected in the same way.

BIC only chooses among noise models. Whether there are two states is decided by a penalized likelihood-ratio test of a
two-state fit against a null fit, `criteria.rejects_null_model`. The procedure is:

1. Build a training set for each transform and emission family that the data allow. Compute the white-noise fit of the
   most likely one, with a gain for each trace if that improves BIC.
2. If its states are visibly separated, no test is needed, and the evidence is "clear". Select the noise around these
   states, but reject noise components that would change them.
3. Otherwise compute the null fit, and the two-state fit from several starting points. If the test rejects the null fit,
   and also the further null models of `_rejects_other_null_models`, the evidence is "clear".
4. Otherwise test against a null model with independent noise. If the simplest two-state model rejects that, then the
   data are serially dependent, which either states or correlated noise could explain. The evidence is "weak".
5. Otherwise the evidence is "none", and the result is the null fit.

All these fits have a stationary chain. With several traces, the final run of EM also estimates the initial state
distribution, so that the flip probabilities do not have to explain the states in which the traces start.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ghmm_bayes.estimation.em.algorithm import compute_log_likelihood, compute_state_proba, evaluate_model, run_em
from ghmm_bayes.estimation.em.candidate import Candidate, select_by_bic
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.em.transitions import release_start
from ghmm_bayes.estimation.model_estimate import Evidence, ModelEstimate
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.projected_fit import project_on_discriminant
from ghmm_bayes.estimation.selection.criteria import (
    are_labellings_similar,
    are_states_separated,
    has_two_states,
    rejects_null_model,
    select_two_state_fit,
)
from ghmm_bayes.estimation.selection.gains import fit_white_noise_with_gains
from ghmm_bayes.estimation.selection.multistart import fit_white_noise_model, run_multistart
from ghmm_bayes.estimation.selection.structural_em import (
    COARSE_TOLERANCE,
    add_hum,
    fit_null_candidate,
    is_structure_stable,
    refit_candidate,
    run_structural_em,
)
from ghmm_bayes.estimation.selection.training_sets import build_training_sets
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations

# For the null fit of data whose two-state fit needs no tails or outliers. Only the lags and drift are selected.
_LIGHT_TAILED_SPEC = NoiseSpec(has_tails=False, has_outliers=False, has_hum=False)
_MIN_VALUES_PER_PARAMETER = 30

# Serially dependent noise may change separated states only within these limits.
_MAX_RELABELLED_FRACTION = 0.2
_MIN_RETAINED_FLIP_FRACTION = 0.8

_MAX_FINAL_CYCLES = 200
_MAX_APPROXIMATE_EM_RUNS = 4
_APPROXIMATE_EM_CYCLES = 5


def fit_few_channels(observations: Observations, spec: NoiseSpec) -> ModelEstimate:
    """Run the procedure of this module on float64 `observations`, in the units of the data, as is the result."""
    training_sets = build_training_sets(observations, spec)
    training_sets.sort(key=lambda data: -compute_log_likelihood(data, data.build_null_model()))
    if spec.is_null_model:
        return _build_estimate(select_by_bic(fit_null_candidate(data, spec) for data in training_sets), "none")

    # Step 1. From here on, the first training set is that of `white_noise_fit`.
    white_noise_fit = fit_white_noise_model(training_sets[0])
    fit_with_gains = fit_white_noise_with_gains(training_sets, spec)
    fit_without_gains = None
    if fit_with_gains and spec.has_gains:
        white_noise_fit = fit_with_gains
        training_sets = [fit_with_gains.data]
    elif fit_with_gains and select_two_state_fit([white_noise_fit, fit_with_gains]) is fit_with_gains:
        fit_without_gains = white_noise_fit
        white_noise_fit = fit_with_gains
        training_sets = [fit_with_gains.data, *training_sets]

    # Step 2.
    if _has_separated_states(white_noise_fit, training_sets):
        return _build_estimate(_select_noise_for_separated_states(white_noise_fit, training_sets, spec), "clear")

    # Step 3.
    two_state_fit, null_fit = _fit_both_hypotheses(white_noise_fit, training_sets[1:], spec)
    if fit_without_gains and two_state_fit.model.noise_structure.is_autoregressive:
        # The gains may only be compensating for drift.
        other_two_state_fit, other_null_fit = _fit_both_hypotheses(fit_without_gains, [], spec)
        two_state_fit = select_two_state_fit([two_state_fit, other_two_state_fit])
        null_fit = select_by_bic([null_fit, other_null_fit])
    is_significant = _is_significant(two_state_fit, null_fit)
    if is_significant and _rejects_other_null_models(two_state_fit, spec) and not _is_overfitted(two_state_fit, spec):
        return _build_estimate(two_state_fit, "clear")

    # Steps 4 and 5.
    simple_fit = _find_weakly_supported_fit(white_noise_fit, two_state_fit, null_fit, training_sets, spec)
    if simple_fit is not None:
        return _build_estimate(simple_fit, "weak")
    return _build_estimate(null_fit, "none")


def _is_significant(two_state_fit: Candidate, null_fit: Candidate) -> bool:
    return has_two_states(two_state_fit) and rejects_null_model(two_state_fit, null_fit)


def _exclude_optional_dependence(spec: NoiseSpec) -> NoiseSpec:
    """Return `spec` with independent noise, unless it fixes the serial dependence."""
    return spec if spec.has_fixed_lags else spec.fix_independent_noise()


def _try_other_transform(best_fit: Candidate, data: TrainingData, spec: NoiseSpec) -> Candidate:
    """Refit the states of `best_fit` to another training set, and return the better of the two fits."""
    trial_fit = refit_candidate(best_fit, data, spec, max_rounds=1)
    is_promising = trial_fit.penalized_log_likelihood > best_fit.penalized_log_likelihood - data.bic_penalty
    if not is_promising:
        return best_fit
    return select_two_state_fit([best_fit, run_structural_em(trial_fit, spec)])


# Step 2: separated states


def _has_separated_states(white_noise_fit: Candidate, training_sets: list[TrainingData]) -> bool:
    """Return whether the states of `white_noise_fit` are visibly separated under any of the transforms."""
    model = white_noise_fit.model
    labels = threshold_labels(compute_state_proba(white_noise_fit.data, model))
    for data in training_sets:
        # `weights` is the discriminant, except that the channels of a discrete family are not weighted by variance.
        if are_states_separated(data.observations.values @ model.weights, labels, data.trace_offsets):
            return has_two_states(white_noise_fit)
    return False


def _select_noise_for_separated_states(
    white_noise_fit: Candidate, training_sets: list[TrainingData], spec: NoiseSpec
) -> Candidate:
    """Return the richest fit that keeps the states: with dependent noise, independent noise, or the white-noise fit."""
    if len(training_sets) == 1 and spec.is_unconstrained and is_structure_stable(white_noise_fit, spec):
        return add_hum(white_noise_fit, spec)

    independent_spec = _exclude_optional_dependence(spec)
    independent_fit = _refit_to_best_transform(white_noise_fit, training_sets[1:], independent_spec)
    independent_proba = compute_state_proba(independent_fit.data, independent_fit.model)
    if spec.is_unconstrained:
        white_noise_proba = compute_state_proba(white_noise_fit.data, white_noise_fit.model)
        if not are_labellings_similar(white_noise_proba, independent_proba):
            return white_noise_fit
    if independent_spec == spec:
        return independent_fit

    dependent_fit = _refit_to_best_transform(white_noise_fit, training_sets[1:], spec)
    dependent_proba = compute_state_proba(dependent_fit.data, dependent_fit.model)
    independent_flip_count = np.count_nonzero(np.diff(threshold_labels(independent_proba)))
    dependent_flip_count = np.count_nonzero(np.diff(threshold_labels(dependent_proba)))
    keeps_flips = dependent_flip_count >= _MIN_RETAINED_FLIP_FRACTION * independent_flip_count
    if keeps_flips and are_labellings_similar(independent_proba, dependent_proba, _MAX_RELABELLED_FRACTION):
        return dependent_fit
    return independent_fit


def _refit_to_best_transform(white_noise_fit: Candidate, other_sets: list[TrainingData], spec: NoiseSpec) -> Candidate:
    """Select the noise and the training set, starting only from the states of `white_noise_fit`."""
    best_fit = refit_candidate(white_noise_fit, white_noise_fit.data, spec)
    for data in other_sets:
        best_fit = _try_other_transform(best_fit, data, spec)
    return add_hum(best_fit, spec)


# Step 3: the likelihood-ratio test


def _fit_both_hypotheses(
    white_noise_fit: Candidate, other_sets: list[TrainingData], spec: NoiseSpec
) -> tuple[Candidate, Candidate]:
    """Return the two-state fit and the null fit."""
    data = white_noise_fit.data
    if spec.is_unconstrained and has_two_states(white_noise_fit) and is_structure_stable(white_noise_fit, spec):
        # White noise suffices, so there is no need for more starting points, or for a null fit with other tails.
        two_state_fit = white_noise_fit
        null_fit = fit_null_candidate(data, _LIGHT_TAILED_SPEC, max_rounds=0)
    else:
        null_fit = fit_null_candidate(data, spec)
        two_state_fit = run_multistart(white_noise_fit, null_fit, spec)
    for other_data in other_sets:
        two_state_fit = _try_other_transform(two_state_fit, other_data, spec)
    two_state_fit = add_hum(two_state_fit, spec)

    selected_data = two_state_fit.data
    has_other_transform = selected_data.log_jacobian != data.log_jacobian or selected_data.family != data.family
    if has_other_transform:  # the null model must have the same option
        null_fit = select_by_bic([null_fit, fit_null_candidate(selected_data, spec)])
    return two_state_fit, null_fit


def _rejects_other_null_models(two_state_fit: Candidate, spec: NoiseSpec) -> bool:
    """Return whether `two_state_fit` also rejects two null models that the null fit does not cover.

    The first has any serial dependence, so that fixing the noise cannot strengthen the evidence. The second is
    serially dependent only along θ.
    """
    if spec.is_classical:
        return True
    data = two_state_fit.data
    model = two_state_fit.model
    structure = model.noise_structure
    free_spec = spec.free_serial_dependence()
    if free_spec != spec and not rejects_null_model(two_state_fit, fit_null_candidate(data, free_spec)):
        return False
    if model.d == 1 or structure.is_autoregressive or structure.has_unequal_scales:
        return True

    projected_values = project_on_discriminant(data.observations.values - model.center, model)
    projection = TrainingData.from_channel(projected_values, data.trace_offsets)
    if structure.is_white_gaussian:  # the projection is then the log-likelihood ratio, which is N(2·snr·η, 4·snr)
        projected_model = Model(2 * model.snr, model.delta, cov=[[4 * model.snr]])
        projected_fit = run_em(projection, projected_model, max_cycles=1)
        projected_null_fit = fit_null_candidate(projection, _LIGHT_TAILED_SPEC, max_rounds=0)
    else:
        projected_fit = refit_candidate(two_state_fit, projection, NoiseSpec())
        projected_null_fit = fit_null_candidate(projection, NoiseSpec())
    return rejects_null_model(projected_fit, projected_null_fit)


def _is_overfitted(two_state_fit: Candidate, spec: NoiseSpec) -> bool:
    """Return whether the selected lags have so many parameters for so few values that any states could have fitted."""
    if spec.has_fixed_lags or not two_state_fit.model.noise_structure.is_autoregressive:
        return False
    return two_state_fit.data.observed_values.size < _MIN_VALUES_PER_PARAMETER * two_state_fit.noise_parameter_count


# Step 4: weak evidence of two states


def _find_weakly_supported_fit(
    white_noise_fit: Candidate,
    two_state_fit: Candidate,
    null_fit: Candidate,
    training_sets: list[TrainingData],
    spec: NoiseSpec,
) -> Candidate | None:
    """Return the simplest two-state fit that rejects a null model with independent noise, or None if none does.

    It is preferred to `two_state_fit` because, without clear evidence, richer noise often has the higher likelihood
    with states that do not correspond to the levels of the signal.
    """
    if null_fit.model.noise_structure.is_autoregressive or null_fit.data.transform.hum is not None:
        null_spec = spec.fix_independent_noise()
        null_fit = select_by_bic(fit_null_candidate(data, null_spec) for data in training_sets)
    elif not _is_significant(two_state_fit, null_fit):  # it has already failed against independent noise
        return None

    independent_spec = _exclude_optional_dependence(spec)
    simplest_spec = replace(
        independent_spec, has_unequal_scales=bool(spec.has_unequal_scales), has_tails=bool(spec.has_tails)
    )
    for trial_spec in (simplest_spec, independent_spec):
        trial_fit = select_two_state_fit(refit_candidate(white_noise_fit, data, trial_spec) for data in training_sets)
        if _is_significant(trial_fit, null_fit):
            return trial_fit

    # The states of the white-noise fit may describe only a spike, or the marginal distribution of the noise.
    trial_fit = two_state_fit
    if independent_spec != spec:
        trial_fit = run_multistart(white_noise_fit, null_fit, independent_spec)
    has_levels_in_dependent_noise = trial_fit.model.noise_structure.is_autoregressive and trial_fit.model.theta.any()
    if (has_two_states(trial_fit) or has_levels_in_dependent_noise) and rejects_null_model(trial_fit, null_fit):
        return trial_fit
    return None


# The final model


def _build_estimate(candidate: Candidate, evidence: Evidence) -> ModelEstimate:
    """Run EM to convergence on a two-state `candidate`, and return its model with the transform of its data."""
    if evidence != "none":
        candidate = _run_to_convergence(candidate)
    transform = candidate.data.transform
    changes: dict[str, Any] = {
        "cov": None if candidate.data.is_discrete else candidate.model.cov,
        "power": transform.power,
        "lattice": transform.lattice,
        "gains": transform.gains,
        "hum": transform.hum,
    }
    model = replace(candidate.model, **changes)  # unlike `replace_unchecked`, it validates the parameters
    return ModelEstimate(model, candidate.converged or evidence == "none", evidence)


def _run_to_convergence(candidate: Candidate) -> Candidate:
    data = candidate.data
    model = release_start(candidate.model, data.trace_offsets)
    structure = model.noise_structure
    if structure.is_linear:
        return run_em(data, model, _MAX_FINAL_CYCLES)
    if not structure.is_autoregressive:
        return run_em(data, model, _MAX_FINAL_CYCLES, tolerance=1e-4 + 1e-8 * data.n)

    if model.start is not None:
        candidate = evaluate_model(data, model)
    # Here the M-step is approximate, so EM stops near the maximum and not at it. A tight tolerance would be wasted.
    for _ in range(_MAX_APPROXIMATE_EM_RUNS):
        refined = run_em(data, candidate.model, _APPROXIMATE_EM_CYCLES, COARSE_TOLERANCE / 3)
        gain = refined.unregularized_log_likelihood - candidate.unregularized_log_likelihood
        if gain > 0:
            candidate = refined
        if refined.converged or gain < 1 + 1e-5 * data.n:
            return candidate._replace(converged=True)
    return candidate._replace(converged=False)
