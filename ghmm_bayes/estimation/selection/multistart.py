"""The search for the best two-state fit from several starting points, because its likelihood has many local maxima.

An EM *cycle* is one iteration of SQUAREM, which takes two or three EM steps. *Hum* is sinusoidal interference, and a
*dwell* is the run of observations between two changes of state.
"""

from collections.abc import Iterator

from ghmm_bayes.estimation.em.algorithm import compute_state_proba, evaluate_model, run_em
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.steps import PathDistribution, build_degenerate_distribution, run_general_e_step
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.estimation.selection.criteria import (
    are_labellings_similar,
    compute_rank_key,
    has_two_states,
    rejects_null_model,
    select_two_state_fit,
)
from ghmm_bayes.estimation.selection.derived_series import (
    build_block_series,
    build_volatility_series,
    iterate_rank_series,
)
from ghmm_bayes.estimation.selection.initialization import iterate_block_models, iterate_jump_models
from ghmm_bayes.estimation.selection.structural_em import COARSE_TOLERANCE, fit_noise_given_states, run_structural_em
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

_FINALIST_COUNT = 2  # starting points from which the fit is completed
_WHITE_NOISE_MAX_CYCLES = 12
_WHITE_NOISE_TOLERANCE = 3e-2
_SUBSAMPLE_LENGTH = 150_000  # observations, which suffice to rank the starting points of a longer recording
_MIN_SUBSAMPLE_FLIPS = 30  # expected
_BLOCK_LENGTHS = (16, 128)
_MIN_BLOCK_COUNT = 50


def fit_white_noise_model(data: TrainingData) -> Candidate:
    """Return the best fit of two states in white noise that is the same in both.

    EM takes one cycle from each block size, and continues from the most likely ones until two have two states. If none
    has, the result is the most likely after one cycle.
    """
    candidates = [run_em(data, model, max_cycles=1) for model in iterate_block_models(data)]
    candidates.sort(key=lambda candidate: -candidate.unregularized_log_likelihood)
    finalists = []
    for candidate in candidates:
        refined = run_em(data, candidate.model, _WHITE_NOISE_MAX_CYCLES, _WHITE_NOISE_TOLERANCE)
        if has_two_states(refined):
            finalists.append(refined)
        if len(finalists) == _FINALIST_COUNT:
            break
    return max(finalists, key=lambda finalist: finalist.unregularized_log_likelihood, default=candidates[0])


def run_multistart(white_noise_fit: Candidate, null_fit: Candidate, spec: NoiseSpec) -> Candidate:
    """Return the best two-state fit to ``null_fit.data``, with its noise selected within `spec`.

    Each starting point gets one round of structural EM. The best two are then run to convergence.

    Parameters
    ----------
    white_noise_fit : Candidate
        The result of `fit_white_noise_model`. It is recomputed if its data differ, for example by subtracted hum.
    null_fit : Candidate
        The fit with one state, whose noise determines which starting points are worth trying.
    spec : NoiseSpec
    """
    data = null_fit.data
    has_same_data = white_noise_fit.data is data
    if has_same_data and _is_white_gaussian_noise(white_noise_fit, null_fit):
        return white_noise_fit
    if data.n > 2 * _SUBSAMPLE_LENGTH and white_noise_fit.model.flip_rate * _SUBSAMPLE_LENGTH > _MIN_SUBSAMPLE_FLIPS:
        subsample = data.select_segments(_SUBSAMPLE_LENGTH)
        subsample_fit = run_multistart(
            fit_white_noise_model(subsample), evaluate_model(subsample, null_fit.model), spec
        )
        return run_structural_em(Candidate(data, subsample_fit.model), spec)
    if not has_same_data:
        white_noise_fit = fit_white_noise_model(data)

    candidates = _screen_starting_points(white_noise_fit, null_fit, spec)
    finalists = sorted(candidates, key=compute_rank_key, reverse=True)[:_FINALIST_COUNT]
    best_proba = compute_state_proba(data, finalists[0].model)
    if are_labellings_similar(best_proba, compute_state_proba(data, finalists[-1].model)):
        finalists = finalists[:1]
    return select_two_state_fit(run_structural_em(finalist._replace(converged=False), spec) for finalist in finalists)


def _is_white_gaussian_noise(white_noise_fit: Candidate, null_fit: Candidate) -> bool:
    """Return whether the data look independent and Gaussian, so that no starting point can find states."""
    return (
        null_fit.model.noise_structure.is_white_gaussian
        and not rejects_null_model(white_noise_fit, null_fit)
        and build_volatility_series(null_fit.data) is None
    )


def _screen_starting_points(white_noise_fit: Candidate, null_fit: Candidate, spec: NoiseSpec) -> list[Candidate]:
    """Run one EM cycle from each starting point, and one structural round unless that leads to known states."""
    data = null_fit.data
    candidates = []
    fitted_probas: list[FloatArray] = []
    for initial_model in _iterate_initial_models(white_noise_fit, null_fit, spec, fitted_probas):
        candidate = run_em(data, initial_model, max_cycles=1, tolerance=COARSE_TOLERANCE)
        is_duplicate = bool(fitted_probas) and _matches_any(compute_state_proba(data, candidate.model), fitted_probas)
        if not is_duplicate:
            candidate = run_structural_em(candidate._replace(converged=False), spec, max_rounds=1)
            fitted_probas.append(compute_state_proba(data, candidate.model))
        candidates.append(candidate)
        has_independent_noise = not candidate.model.noise_structure.is_autoregressive
        if has_independent_noise and rejects_null_model(candidate, null_fit) and has_two_states(candidate):
            break  # these states explain all of the serial dependence
    return candidates


def _matches_any(proba: FloatArray, other_probas: list[FloatArray]) -> bool:
    return any(are_labellings_similar(proba, other_proba) for other_proba in other_probas)


def _iterate_initial_models(
    white_noise_fit: Candidate, null_fit: Candidate, spec: NoiseSpec, fitted_probas: list[FloatArray]
) -> Iterator[Model]:
    """Yield starting points. States that match an earlier one, or the growing list `fitted_probas`, are skipped."""
    initial_probas: list[FloatArray] = []
    for states in _iterate_initial_states(white_noise_fit, null_fit, spec):
        if not _matches_any(states.proba, initial_probas + fitted_probas):
            initial_probas.append(states.proba)
            yield fit_noise_given_states(white_noise_fit.data, states, spec)
    if spec.jumps in (None, "sharp") or spec.has_drift:
        yield from iterate_jump_models(null_fit)


def _iterate_initial_states(
    white_noise_fit: Candidate, null_fit: Candidate, spec: NoiseSpec
) -> Iterator[PathDistribution]:
    """Yield the posteriors of the states under white-noise fits to the data, and to series derived from them."""
    data = white_noise_fit.data
    if spec.has_unequal_scales is not False and not data.is_discrete:
        volatility = build_volatility_series(data)
        if volatility is not None:
            yield run_general_e_step(volatility, fit_white_noise_model(volatility).model).states
    yield run_general_e_step(data, white_noise_fit.model).states
    if null_fit.model.noise_structure.is_white_gaussian:  # there are no spikes or drift to remove
        return

    for rank_series in iterate_rank_series(data):
        rank_fit = fit_white_noise_model(rank_series)
        if has_two_states(rank_fit):
            yield run_general_e_step(rank_series, rank_fit.model).states

    # A white-noise fit mistakes strong short-range correlation for brief dwells. Block means average it out.
    is_strongly_correlated = len(null_fit.model.ar) > 1 or null_fit.model.ar.sum() > 0.5
    for k in _BLOCK_LENGTHS:
        if is_strongly_correlated and data.n >= _MIN_BLOCK_COUNT * k:
            block_fit = fit_white_noise_model(build_block_series(data, k))
            if has_two_states(block_fit):
                block_labels = threshold_labels(compute_state_proba(block_fit.data, block_fit.model))
                labels = block_labels.repeat(k)[: len(data.observations)]
                yield build_degenerate_distribution(labels > 0, data.trace_offsets)
