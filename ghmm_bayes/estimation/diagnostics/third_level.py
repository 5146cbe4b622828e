"""Detection of a third level, by testing whether the observations of one state have two states of their own."""

import numpy as np

from ghmm_bayes.estimation.block_spectrum import compute_spectra, select_significant_spectra
from ghmm_bayes.estimation.em.algorithm import compute_state_proba, run_em
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.training_data import TrainingData, thin_observations
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_on_discriminant
from ghmm_bayes.estimation.selection.criteria import has_two_states, rejects_null_model
from ghmm_bayes.estimation.selection.multistart import fit_white_noise_model
from ghmm_bayes.estimation.selection.structural_em import fit_null_candidate, refit_candidate
from ghmm_bayes.metrics import compute_dwells
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import BoolArray, IntArray

_MIN_OBSERVATIONS = 50
_MAX_RARE_STATE_FRACTION = 0.15
_MIN_RELATIVE_GAP = 0.2  # between the sublevels, relative to the gap between the states
_MIN_SUBLEVEL_FRACTION = 0.01  # of all observations
_MARGIN_BEFORE_FLIP = 2  # observations
_SUBLEVEL_SPEC = NoiseSpec(has_unequal_scales=False, has_hum=False)
_MAX_ROUNDS = 2


def find_state_with_sublevels(projected_fit: ProjectedFit, labels: IntArray) -> int | None:
    """Return a state, −1 or +1, whose observations under the (n,) `labels` clearly switch between two levels."""
    observations = projected_fit.observations
    model = projected_fit.model
    values = project_on_discriminant(observations.values, model, keep_units=True)
    state_gap = np.ptp(project_on_discriminant(model.locations, model, keep_units=True))
    settling_length = int(2 / np.min(model.first_step))  # two time constants of a filtered jump
    is_settled = observations.observed & _find_dwell_interiors(labels, observations.trace_offsets, settling_length)
    for state in (-1, 1):
        is_in_state = is_settled & (labels == state)
        if is_in_state.sum() < _MIN_OBSERVATIONS:
            continue
        distinct_values = np.unique(thin_observations(values[is_in_state]))
        if len(distinct_values) < 2:
            continue
        state_values = np.where(is_in_state, values, np.nan)
        data = TrainingData.from_channel(state_values, observations.trace_offsets, np.diff(distinct_values).min())
        # If the other state is rare, as dropouts are, then sublevels of any gap may be the states of interest.
        is_other_state_rare = np.mean(labels != state) <= _MAX_RARE_STATE_FRACTION
        min_gap = 0.0 if is_other_state_rare else _MIN_RELATIVE_GAP * state_gap
        if _has_sublevels(data, model, min_gap):
            return state
    return None


def _find_dwell_interiors(labels: IntArray, trace_offsets: IntArray, settling_length: int) -> BoolArray:
    """Return the mask of the observations that are past the transient of one flip, and not just before the next."""
    dwells = compute_dwells(labels, trace_offsets)
    positions = np.arange(len(labels)) - dwells.start.repeat(dwells.length)
    return (positions >= settling_length) & (positions < dwells.length.repeat(dwells.length) - _MARGIN_BEFORE_FLIP)


def _has_sublevels(data: TrainingData, parent_model: Model, min_gap: float) -> bool:
    """Return whether an abbreviated model search finds two significant and substantial levels in `data`."""
    # Persistent levels show in the block means, which are far cheaper than a fit.
    z_scores = (data.observed_values - data.mean) / data.observed_values.std()
    if not select_significant_spectra(compute_spectra(z_scores)):
        return False
    white_noise_fit = fit_white_noise_model(data)
    if not _are_levels_substantial(white_noise_fit, min_gap):
        return False
    two_state_fit = refit_candidate(white_noise_fit, data, _SUBLEVEL_SPEC, _MAX_ROUNDS)
    if not _are_levels_substantial(two_state_fit, min_gap):
        return False
    if not rejects_null_model(two_state_fit, fit_null_candidate(data, _SUBLEVEL_SPEC, _MAX_ROUNDS)):
        return False

    # Also test against one state with each autoregression that has already been fitted.
    for source_model in (parent_model, two_state_fit.model):
        if source_model.noise_structure.is_autoregressive and source_model.d == 1:
            null_model = two_state_fit.model.replace_unchecked(
                theta=np.zeros(1),
                center=data.mean,
                ar=source_model.ar,
                drift=source_model.drift,
                jumps="sharp",
                scale_ratio=1.0,
            )
            if not rejects_null_model(two_state_fit, run_em(data, null_model, max_cycles=1)):
                return False
    return True


def _are_levels_substantial(candidate: Candidate, min_gap: float) -> bool:
    """Return whether `candidate` has two states that are far enough apart, and both common enough, to matter."""
    data = candidate.data
    model = candidate.model
    are_far_apart = np.ptp(model.locations) > min_gap or model.snr > 1
    positive_count = compute_state_proba(data, model)[data.observations.observed].sum()
    are_both_common = min(positive_count, data.n - positive_count) > _MIN_SUBLEVEL_FRACTION * len(data.observations)
    return bool(are_far_apart and are_both_common) and has_two_states(candidate)
