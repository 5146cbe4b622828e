"""Goodness-of-fit checks of a fitted model, as in `Fit.checks`.

Most test one posterior draw of the path, and the quantile residuals given that path. If the model holds, the draw is a
Markov chain and the residuals are independent N(0, 1). That is not true of the smoother's labels and their residuals.
A check fails only if its departure is both significant, at a level of about 0.1%, and large enough to matter.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, chdtrc, ndtr

from ghmm_bayes.estimation.diagnostics.jump_detectability import compute_time_reversed_proba, has_faint_jumps
from ghmm_bayes.estimation.diagnostics.third_level import find_state_with_sublevels
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_on_discriminant
from ghmm_bayes.estimation.selection.criteria import are_states_separated
from ghmm_bayes.metrics import compute_dwells, compute_expected_error, find_flip_indices, threshold_labels
from ghmm_bayes.utils.validation import FloatArray, IntArray

_SIGNIFICANCE_LEVEL = 1e-3
_ONE_SIDED_Z_SCORE = 3.1  # at that level
_MIN_RESIDUAL_VARIANCE = 1e-3  # below this, the residuals are only rounding error
_AUTOCORRELATION_LAGS = 10
_TAIL_THRESHOLD = 3.5  # in noise sds
_DRIFT_SEGMENT_COUNT = 8

# The smallest samples that are tested, in each state.
_MIN_VARIANCE_SAMPLE = 10
_MIN_SHAPE_SAMPLE = 50
_MIN_DWELL_COUNT = 20

# The smallest departures that matter.
_MIN_AUTOCORRELATION = 0.05  # at one lag, or four times this summed over the lags
_MIN_VARIANCE_INFLATION = 1.2
_MIN_SD_RATIO = 1.1
_MIN_TAIL_RATIO = 2
_MIN_SHAPE_DEPARTURE = 0.3  # in skewness, or in negative excess kurtosis
_MIN_RELATIVE_HAZARD_DIFFERENCE = 0.25
_MIN_OVERSHOOT = 0.5  # in noise sds
_MIN_MISLABELLED_FRACTION = 0.01
_MIN_FLIP_PROBA_RATIO = 1.5

_CHECKS_NOT_AFFECTING_LABELS = frozenset({"dwells"})
_CHECKS_NOT_AFFECTING_SEPARATED_LABELS = frozenset(
    {"dwells", "correlation", "variances", "tails", "drift", "jumps", "flips", "edges"}
)


class Check(NamedTuple):
    """The result of testing one assumption of a fitted model.

    Attributes
    ----------
    name : str
        The assumption. docs/reference/fit-diagnostics.md lists the names.
    passed : bool
        Whether the data are consistent with it.
    sentence : str
        A description of the result and of its consequences.
    """

    name: str
    passed: bool
    sentence: str


def run_model_checks(projected_fit: ProjectedFit, proba: FloatArray, *, standard: bool, has_gains: bool) -> list[Check]:
    """Run the checks that apply to a fit.

    Parameters
    ----------
    projected_fit : ProjectedFit
    proba : (n,) array
        P(ηᵢ = +1 | X).
    standard : bool
        Whether the standard model was assumed.
    has_gains : bool
        Whether the full model has `gains`, which ``projected_fit.model`` omits.
    """
    model = projected_fit.model
    trace_offsets = projected_fit.observations.trace_offsets
    path = next(projected_fit.iterate_paths(seed=0))
    residuals = projected_fit.compute_residuals(path)
    if np.nanmean(residuals**2) < _MIN_RESIDUAL_VARIANCE:
        return [Check("noise", True, "The signal has no noise to check.")]
    labels = threshold_labels(proba)
    checks = [
        _test_correlation(residuals),
        _test_variances(residuals, path),
        _test_tails(residuals, path),
        _test_dwells(path, trace_offsets),
        _test_drift(residuals, math.sqrt(model.snr)),
        _test_jumps(residuals, path, projected_fit),
        _test_levels(projected_fit, labels),
    ]
    if model.noise_structure.has_drift and model.theta.any():
        checks.append(_test_edges(projected_fit, proba, labels))
    if has_gains and model.d == 1:
        checks.append(_test_gains(labels, trace_offsets))
    if standard:
        checks.append(_test_equal_flip_proba(path, trace_offsets))
    return checks


def select_label_affecting_failures(checks: list[Check], projected_fit: ProjectedFit, labels: IntArray) -> list[Check]:
    """Return the failed `checks` that cast doubt on the (n,) `labels`.

    The distribution of the dwell times never does. If the states are visibly separated, neither does the noise.
    """
    observations = projected_fit.observations
    values = project_on_discriminant(observations.values, projected_fit.model)
    is_separated = are_states_separated(values, labels, observations.trace_offsets)
    ignored_names = _CHECKS_NOT_AFFECTING_SEPARATED_LABELS if is_separated else _CHECKS_NOT_AFFECTING_LABELS
    return [check for check in checks if not check.passed and check.name not in ignored_names]


def compute_autocorrelation(values: FloatArray, max_lag: int) -> FloatArray:
    """Return the (max_lag,) autocorrelations of the (n,) `values` from lag 1 on. NaN is replaced by the mean."""
    centered = np.nan_to_num(values - np.nanmean(values))
    lagged_products = np.array([centered[lag:] @ centered[:-lag] for lag in range(1, max_lag + 1)])
    return lagged_products / (centered @ centered or 1.0)


def _compute_two_sided_p_value(difference: float, standard_error: float) -> float:
    return 2 * ndtr(-abs(difference) / standard_error)


def _test_correlation(residuals: FloatArray) -> Check:
    """Apply the Box–Pierce test, which compares n·Σ ρ² with a χ² distribution."""
    correlations = compute_autocorrelation(residuals, _AUTOCORRELATION_LAGS)
    n = np.isfinite(residuals).sum()
    p_value = chdtrc(_AUTOCORRELATION_LAGS, n * correlations @ correlations)
    largest_index = int(np.abs(correlations).argmax())
    effect_size = max(abs(correlations[largest_index]), abs(correlations.sum()) / 4)
    if p_value > _SIGNIFICANCE_LEVEL or effect_size < _MIN_AUTOCORRELATION:
        return Check("correlation", True, "The residuals show no substantial autocorrelation.")
    consequence = "overconfident and some short dwells may be false" if correlations.sum() > 0 else "only approximate"
    message = (
        f"The residuals are autocorrelated ({correlations[largest_index]:.2f} at lag {largest_index + 1}), "
        f"so the probabilities are {consequence}."
    )
    return Check("correlation", False, message)


def _test_variances(residuals: FloatArray, path: IntArray) -> Check:
    """Test that the variance of the residuals is not above 1, then that it is equal in the two states."""
    is_finite = np.isfinite(residuals)
    n = is_finite.sum()
    variance = np.nanmean(residuals**2)
    if variance > _MIN_VARIANCE_INFLATION and chdtrc(n, n * variance) < _SIGNIFICANCE_LEVEL / 10:
        message = (
            f"The noise sd is {math.sqrt(variance):.3g} times the model's, so many flips may be false. If you passed "
            "standard=True, omit it."
        )
        return Check("variances", False, message)

    state_squares = [residuals[is_finite & (path == state)] ** 2 for state in (-1, 1)]
    if any(len(squares) < _MIN_VARIANCE_SAMPLE or not squares.any() for squares in state_squares):
        return Check("variances", True, "A state has too few observations, or too little noise, to compare variances.")
    negative_squares, positive_squares = state_squares
    log_variance_ratio = math.log(positive_squares.mean() / negative_squares.mean())
    # The relative variance of a squared residual is taken to be at least 2, its value for Gaussian noise.
    log_variance_errors = [max(squares.var() / squares.mean() ** 2, 2) / len(squares) for squares in state_squares]
    p_value = _compute_two_sided_p_value(log_variance_ratio, math.sqrt(sum(log_variance_errors)))
    sd_ratio = math.exp(abs(log_variance_ratio) / 2)
    if p_value > _SIGNIFICANCE_LEVEL or sd_ratio < _MIN_SD_RATIO:
        return Check("variances", True, "The residuals have about the same variance in both states.")
    noisier_state = 1 if log_variance_ratio > 0 else -1
    message = (
        f"The residual sd in state {noisier_state:+d} is {sd_ratio:.3g} times that in the other state, so the fit may "
        "split dwells, and overestimate the number of flips and the gap between the levels."
    )
    return Check("variances", False, message)


def _test_tails(residuals: FloatArray, path: IntArray) -> Check:
    """Apply a binomial test to the number of extreme residuals, then the Jarque–Bera test within each state."""
    # Each state is scaled to unit variance, because unequal variances have their own check.
    scaled_residuals = {}
    for state in (-1, 1):
        values = residuals[np.isfinite(residuals) & (path == state)]
        if len(values):
            scaled_residuals[state] = values / (math.sqrt(np.mean(values**2)) or 1.0)

    n = sum(len(values) for values in scaled_residuals.values())
    extreme_count = sum(int((np.abs(values) > _TAIL_THRESHOLD).sum()) for values in scaled_residuals.values())
    expected_fraction = 2 * ndtr(-_TAIL_THRESHOLD)
    has_many_extremes = extreme_count > _MIN_TAIL_RATIO * expected_fraction * n
    if has_many_extremes and bdtrc(extreme_count - 1, n, expected_fraction) < _SIGNIFICANCE_LEVEL:
        message = (
            f"{extreme_count / n:.2%} of the residuals lie beyond {_TAIL_THRESHOLD} sd, against "
            f"{expected_fraction:.2%} for Gaussian noise. The cause may be heavy tails, a third level or missed jumps, "
            "so flips may be wrong and the expected error too low."
        )
        return Check("tails", False, message)

    # A common third level is absorbed into one state, and makes its residuals bimodal or skewed.
    for state, values in scaled_residuals.items():
        if len(values) < _MIN_SHAPE_SAMPLE or not values.std():
            continue
        z_scores = (values - values.mean()) / values.std()
        skewness = np.mean(z_scores**3)
        excess_kurtosis = np.mean(z_scores**4) - 3
        statistic = len(z_scores) * (skewness**2 / 6 + excess_kurtosis**2 / 24)
        is_substantial = abs(skewness) > _MIN_SHAPE_DEPARTURE or excess_kurtosis < -_MIN_SHAPE_DEPARTURE
        if is_substantial and chdtrc(2, statistic) < _SIGNIFICANCE_LEVEL / 10:
            message = (
                f"The residuals in state {state:+d} are not Gaussian (skewness {skewness:.2f}, excess kurtosis "
                f"{excess_kurtosis:.2f}). There may be a third level, in which case this state's estimates mix two."
            )
            return Check("tails", False, message)
    return Check("tails", True, "The residuals show neither heavy tails nor a third level.")


def _test_dwells(path: IntArray, trace_offsets: IntArray) -> Check:
    """Test that the dwell times are geometric, in which case the hazard is the same early and late in a dwell."""
    dwells = compute_dwells(path, trace_offsets)
    is_censored = np.isin(dwells.start + dwells.length, trace_offsets)  # by the end of its trace
    message_if_passed = "There are too few dwells to test whether their lengths are geometric."
    for state in (-1, 1):
        lengths = dwells.length[dwells.label == state]
        ends_in_flip = ~is_censored[dwells.label == state]
        flip_count = ends_in_flip.sum()
        if flip_count < _MIN_DWELL_COUNT:
            continue
        message_if_passed = "The dwell times are consistent with a geometric distribution."
        max_early_length = max(int(lengths.mean() / 2), 1)
        times_at_risk = np.where(ends_in_flip, lengths, lengths - 1)
        early_time = np.minimum(times_at_risk, max_early_length).sum()
        late_time = times_at_risk.sum() - early_time
        if not early_time or not late_time:
            continue
        early_flip_count = (ends_in_flip & (lengths <= max_early_length)).sum()
        hazard = flip_count / times_at_risk.sum()
        hazard_difference = early_flip_count / early_time - (flip_count - early_flip_count) / late_time
        standard_error = math.sqrt(hazard * (1 - hazard) * (1 / early_time + 1 / late_time))
        is_substantial = abs(hazard_difference) > _MIN_RELATIVE_HAZARD_DIFFERENCE * hazard
        if is_substantial and _compute_two_sided_p_value(hazard_difference, standard_error) < _SIGNIFICANCE_LEVEL / 2:
            return Check("dwells", False, _describe_dwell_failure(state, has_many_short=hazard_difference > 0))
    return Check("dwells", True, message_if_passed)


def _describe_dwell_failure(state: int, has_many_short: bool) -> str:
    message = (
        f"The dwell times in state {state:+d} are not geometric (too {'many' if has_many_short else 'few'} are short), "
        "so its flip probability is only an average and its standard error is unreliable."
    )
    if has_many_short:
        message += " If the short dwells are noise, average blocks of observations and refit."
    return message


def _test_drift(residuals: FloatArray, half_gap: float) -> Check:
    """Test that consecutive segments of the residuals have equal means. `half_gap` is in noise sds."""
    values = residuals[np.isfinite(residuals)]
    segments = np.array_split(values, min(_DRIFT_SEGMENT_COUNT, len(values)))
    segment_means = np.array([segment.mean() for segment in segments])
    p_value = chdtrc(len(segments) - 1, len(values) * segment_means.var())
    drift_range = np.ptp(segment_means)
    if p_value > _SIGNIFICANCE_LEVEL or drift_range < half_gap / 2:
        return Check("drift", True, "The levels show no substantial drift.")
    message = (
        f"The levels drift by about {drift_range / (2 * half_gap or math.inf):.0%} of the gap between them, so the "
        "labels may follow the drift and miss real flips."
    )
    return Check("drift", False, message)


def _test_jumps(residuals: FloatArray, path: IntArray, projected_fit: ProjectedFit) -> Check:
    """In a model with lags, test that the first residual after a flip has mean 0 in the direction of the jump."""
    flip_indices = find_flip_indices(path, projected_fit.observations.trace_offsets)
    overshoots = residuals[flip_indices] * path[flip_indices]
    overshoots = overshoots[np.isfinite(overshoots)]
    if projected_fit.model.noise_structure.has_lags and len(overshoots) >= 2:
        mean_overshoot = overshoots.mean()
        if abs(mean_overshoot) >= _MIN_OVERSHOOT + _ONE_SIDED_Z_SCORE / math.sqrt(len(overshoots)):
            message = (
                f"The jumps are {'sharper' if mean_overshoot > 0 else 'slower'} than the model's, so the times of "
                "flips may be wrong, and the levels and flip probabilities are biased."
            )
            return Check("jumps", False, message)
    return Check("jumps", True, "After a flip, the signal approaches the new level as the model predicts.")


def _test_levels(projected_fit: ProjectedFit, labels: IntArray) -> Check:
    """Test that there is no third level."""
    state = find_state_with_sublevels(projected_fit, labels) if projected_fit.model.theta.any() else None
    if state is None:
        return Check("levels", True, "Neither state switches between levels of its own.")
    message = (
        f"State {state:+d} itself switches between two levels, so there is a third level. This package fits two; "
        "for more, use hmmlearn's GaussianHMM with n_components=3 or above."
    )
    return Check("levels", False, message)


def _test_edges(projected_fit: ProjectedFit, proba: FloatArray, labels: IntArray) -> Check:
    """In a model with drift, test that the jumps are detectable, and that reversing time gives the same labels."""
    if not has_faint_jumps(projected_fit.model, projected_fit.observations.trace_offsets):
        differing_fraction = np.mean(threshold_labels(compute_time_reversed_proba(projected_fit)) != labels)
        if differing_fraction < _MIN_MISLABELLED_FRACTION + 2 * compute_expected_error(proba):
            return Check("edges", True, "The jumps are distinguishable from the drift.")
    message = "The jumps are small relative to the drift, so whole dwells may be wrong, and the expected error too low."
    return Check("edges", False, message)


def _test_gains(labels: IntArray, trace_offsets: IntArray) -> Check:
    """Test that the gains are identified. With one channel, that requires a flip in each trace."""
    dwells = compute_dwells(labels, trace_offsets)
    is_whole_trace = np.isin(dwells.start, trace_offsets) & np.isin(dwells.start + dwells.length, trace_offsets)
    unidentified_fraction = dwells.length[is_whole_trace].sum() / len(labels)
    if unidentified_fraction < _MIN_MISLABELLED_FRACTION:
        return Check("gains", True, "The traces contain flips, which identify their gains.")
    message = (
        f"{unidentified_fraction:.1%} of the observations are in traces without a flip. With one channel, the gain of "
        "such a trace is confounded with its state."
    )
    return Check("gains", False, message)


def _test_equal_flip_proba(path: IntArray, trace_offsets: IntArray) -> Check:
    """Apply a likelihood-ratio test of one flip probability against one for each state."""
    departed_states = -path[find_flip_indices(path, trace_offsets)]
    # Half a count keeps the logarithms finite.
    flip_counts = np.array([(departed_states == state).sum() + 0.5 for state in (-1, 1)])
    state_counts = np.array([(path == state).sum() + 0.5 for state in (-1, 1)])
    flip_rates = flip_counts / state_counts
    up, down = flip_rates
    statistic = 2 * flip_counts @ np.log(flip_rates * state_counts.sum() / flip_counts.sum())
    is_substantial = max(up / down, down / up) >= _MIN_FLIP_PROBA_RATIO and len(departed_states) >= 2
    if chdtrc(1, statistic) > _SIGNIFICANCE_LEVEL or not is_substantial:
        return Check("flips", True, "The two flip probabilities are about equal.")
    message = (
        f"The flip probabilities are unequal ({up:.3g} up and {down:.3g} down), but the standard model has only one; "
        "omit standard=True."
    )
    return Check("flips", False, message)
