"""Standard errors and 95% intervals of a fit, as in `Fit.estimates`.

Those of the parameters come from the observed information along θ, by the delta method, and from the error in the
direction of θ. The interval of the number of flips (changes of state) comes from posterior draws of the path. A *level*
is the mean in one state. `up` and `down` are the probabilities of the transitions −1 → +1 and +1 → −1.
"""

import math
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit, logit

from ghmm_bayes.estimation.bias_correction import estimate_orthogonal_variance
from ghmm_bayes.estimation.diagnostics.information import FLIP_LOGITS, LEVELS, LOG_SNR, START_LOGIT, estimate_covariance
from ghmm_bayes.estimation.many_channels import MAX_AUTOREGRESSION_CHANNELS
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_on_discriminant
from ghmm_bayes.estimation.tap import count_excess_dimensions
from ghmm_bayes.metrics import find_flip_indices
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

if TYPE_CHECKING:
    import pandas as pd

_NORMAL_QUANTILES = np.array([-1.959964, 1.959964])  # at 2.5% and 97.5%
_PATH_DRAW_COUNT = 100
_MIN_EXPECTED_FLIPS = 0.1  # with fewer, no flip of that direction was observed
_MAX_LOG_FACTOR = 300  # prevents overflow
_MAX_INTERIOR_LOGIT_ERROR = 1  # with more, less than one trace is known to start in the rarer state


class _TableRow(NamedTuple):
    quantity: str
    estimate: float
    standard_error: float = math.nan
    lower_limit: float = math.nan
    upper_limit: float = math.nan


def build_estimates_table(
    model: Model, projected_fit: ProjectedFit, proba: FloatArray, flip_count: int, *, standard: bool
) -> "pd.DataFrame":
    """Return the table `Fit.estimates`.

    Parameters
    ----------
    model : Model
        In the units of the data.
    projected_fit : ProjectedFit
    proba : (n,) array
        P(ηᵢ = +1 | X).
    flip_count : int
        Number of flips in the labels.
    standard : bool
        Whether θ and one δ are the only free parameters.
    """
    from ghmm_bayes.utils.printable_frame import PrintableFrame

    parameter_rows, covariance = _build_parameter_rows(model, projected_fit, proba, standard=standard)
    rows = [
        *parameter_rows,
        _TableRow("flips in the labels", flip_count),
        _build_flip_count_row(projected_fit, covariance[FLIP_LOGITS, FLIP_LOGITS]),
    ]
    return PrintableFrame(rows, columns=["quantity", "estimate", "se", "low", "high"]).set_index("quantity")


def compute_parameter_limits(projected_fit: ProjectedFit) -> FloatArray:
    """Return the (3, 2) lower and upper limits of snr, up and down, for the general model of `projected_fit`."""
    proba = projected_fit.compute_smoothed_proba()
    rows, _ = _build_parameter_rows(projected_fit.model, projected_fit, proba, standard=False)
    return np.array([(row.lower_limit, row.upper_limit) for row in rows if row.quantity in ("snr", "up", "down")])


def _build_parameter_rows(
    model: Model, projected_fit: ProjectedFit, proba: FloatArray, *, standard: bool
) -> tuple[list[_TableRow], FloatArray]:
    """Return the rows of the parameters, and the (6, 6) result of `estimate_covariance`."""
    state_counts = np.array([1 - proba, proba]) @ projected_fit.filter_result.is_inlier
    if standard:  # every observation is informative about both states
        state_counts = np.full(2, state_counts.sum())
    has_flips = np.array([model.up, model.down]) * state_counts >= _MIN_EXPECTED_FLIPS
    covariance = estimate_covariance(projected_fit, has_flips, standard=standard)
    standard_errors = np.sqrt(covariance.diagonal())
    up_logit_error, down_logit_error = standard_errors[FLIP_LOGITS]
    orthogonal_variance = estimate_orthogonal_variance(projected_fit, proba, standard=standard)
    level_errors = np.hypot(standard_errors[LEVELS], _compute_level_shrinkage(model, orthogonal_variance))
    log_snr_error = _compute_log_snr_error(model, projected_fit, standard_errors[LOG_SNR], orthogonal_variance)
    rows = [
        *_iterate_level_rows(model, level_errors, state_counts),
        _build_snr_row(model.snr, log_snr_error),
        _build_flip_proba_row("up", model.up, up_logit_error, state_counts[0]),
        _build_flip_proba_row("down", model.down, down_logit_error, state_counts[1]),
        *([] if model.start is None else [_build_start_row(model.start, standard_errors[START_LOGIT])]),
    ]
    return rows, covariance


def _compute_log_snr_error(
    model: Model, projected_fit: ProjectedFit, projected_error: float, orthogonal_variance: float
) -> float:
    """Return the standard error of log snr, given that of the projection, `projected_error`.

    An error of variance v in each of the d − 1 directions orthogonal to θ adds v·χ² to the snr, whose variance is
    2(d − 1)·v².
    """
    snr = model.snr or 1e-300
    error = math.hypot(projected_error, math.sqrt(2 * (model.d - 1)) * orthogonal_variance / snr)
    error = math.hypot(error, _compute_covariance_shape_error(projected_fit))
    if model.noise_structure.has_lags and not projected_fit.model.noise_structure.has_lags:
        return math.hypot(error, _compute_autoregression_error(model, int(projected_fit.observations.observed.sum())))
    return error


def _compute_covariance_shape_error(projected_fit: ProjectedFit) -> float:
    """Return the standard error that the shape of `cov` adds to log snr. It is 0 for a projection on one channel.

    The snr depends on the noise variance along θ, whose log has the variance 2/n. `estimate_covariance` varies `cov`
    only by a common factor, whose log has the variance 2/(n·d). Student's t with ν degrees of freedom multiplies the
    difference by 1 + 2/(ν + d).
    """
    model = projected_fit.model
    if model.noise_structure.is_discrete:
        return 0.0
    n = int(projected_fit.filter_result.is_inlier.sum())
    return math.sqrt(2 / n * (1 - 1 / model.d) * (1 + 2 / (model.tails + model.d)))


def _compute_autoregression_error(model: Model, n: int) -> float:
    """Return the standard error that `ar` adds to log snr, for a projection of the innovations that holds it fixed.

    In each channel θ is proportional to g = 1 − Σ ar. From n observations of one channel with p lags, log g has the
    variance (p + 2·Σ j·arⱼ/g)/n, where j runs from 1 to p.
    """
    lag_count = len(model.ar)
    variances = (lag_count + 2 * np.arange(1, lag_count + 1) @ model.ar / model.first_step) / n
    if model.ar.ndim == 1:
        return 2 * math.sqrt(max(float(variances), 0) / min(model.d, MAX_AUTOREGRESSION_CHANNELS))
    snr_fractions = model.theta * model.weights / (2 * model.snr)
    return 2 * math.sqrt(snr_fractions**2 @ variances.clip(0))


def _compute_level_shrinkage(model: Model, orthogonal_variance: float) -> float:
    """Return how far the correction of the snr moves a level, in units of θ. It is a bias in a dominant channel."""
    snr_bias = count_excess_dimensions(model.d) * orthogonal_variance
    level_snr = project_on_discriminant(model.theta, model) / 2
    return math.sqrt(1 + snr_bias / (level_snr or math.inf)) - 1


def _iterate_level_rows(model: Model, parallel_errors: FloatArray, state_counts: FloatArray) -> Iterator[_TableRow]:
    """Yield a row for each state and channel.

    `parallel_errors` are the (2,) standard errors of the levels along θ, in units of θ. Orthogonal to θ, a level has
    the standard error of the mean of an autoregression.
    """
    if model.is_linear:
        state_variances = np.array([model.variances, model.variances])
    else:
        state_variances = model.emission.compute_variances(model.locations)
    level_snr = project_on_discriminant(model.theta, model) / 2
    orthogonal_fractions = (1 - model.theta**2 / model.variances / level_snr).clip(0)
    orthogonal_factors = orthogonal_fractions / (1 - model.coefficients.sum(axis=1)) ** 2  # for the long-run variance
    column_indices = model.columns or range(model.d)

    for state_index, state_name in enumerate(["level −1", "level +1"]):
        parallel_variances = (parallel_errors[state_index] * model.theta / model.first_step) ** 2
        orthogonal_variances = orthogonal_factors * state_variances[state_index] / max(state_counts[state_index], 1e-9)
        errors = np.sqrt(parallel_variances + orthogonal_variances)
        lower, upper = model.to_units(model.locations[state_index] + np.outer(_NORMAL_QUANTILES, errors))
        errors_in_data_units = (upper - lower) / np.ptp(_NORMAL_QUANTILES)
        for channel, level in enumerate(model.levels[state_index]):
            name = f"{state_name}[{column_indices[channel] + 1}]" if model.d > 1 else state_name
            yield _TableRow(name, level, errors_in_data_units[channel], lower[channel], upper[channel])


def _build_snr_row(snr: float, log_error: float) -> _TableRow:
    lower, upper = snr * np.exp(np.clip(_NORMAL_QUANTILES * log_error, -_MAX_LOG_FACTOR, _MAX_LOG_FACTOR))
    return _TableRow("snr", snr, snr * log_error, lower, upper)


def _build_flip_proba_row(name: str, flip_proba: float, logit_error: float, state_count: float) -> _TableRow:
    """Return the row of the probability of leaving a state that has `state_count` observations."""
    if flip_proba * state_count < _MIN_EXPECTED_FLIPS:
        # The likelihood has its maximum on the boundary, so the upper limit comes from the rule of three.
        return _TableRow(name, flip_proba, lower_limit=0.0, upper_limit=min(3 / state_count, 1.0))
    lower, upper = expit(logit(flip_proba) + _NORMAL_QUANTILES * logit_error)
    return _TableRow(name, flip_proba, logit_error * flip_proba * (1 - flip_proba), lower, upper)


def _build_start_row(start: float, logit_error: float) -> _TableRow:
    """Return the row of P(η₁ = +1). Its interval reaches 0 or 1 if all traces may start in the same state."""
    lower, upper = expit(logit(start) + _NORMAL_QUANTILES * logit_error)
    if logit_error > _MAX_INTERIOR_LOGIT_ERROR:
        lower, upper = (lower, 1.0) if start > 0.5 else (0.0, upper)
    return _TableRow("start", start, logit_error * start * (1 - start), lower, upper)


def _build_flip_count_row(projected_fit: ProjectedFit, logit_covariance: FloatArray) -> _TableRow:
    """Return the posterior of the true number of flips, widened for the uncertainty in the flip probabilities."""
    trace_offsets = projected_fit.observations.trace_offsets
    paths = islice(projected_fit.iterate_paths(seed=0), _PATH_DRAW_COUNT)
    flip_counts = np.array([len(find_flip_indices(path, trace_offsets)) for path in paths])
    mean = flip_counts.mean()
    sd = flip_counts.std(ddof=1)
    # The draws hold the parameters fixed. The derivative of their mean count in each logit is half their variance.
    logit_sum_error = min(math.sqrt(logit_covariance.sum()), 2)
    inflation = math.hypot(1, sd / 2 * logit_sum_error)
    lower, upper = (mean + inflation * (np.quantile(flip_counts, [0.025, 0.975]) - mean)).clip(0).round()
    return _TableRow("flips in the signal", mean, inflation * sd, lower, upper)
