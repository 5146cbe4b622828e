"""`fit`: estimate the model, orient its states, and label the observations."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ghmm_bayes.estimation.general_model import fit_general_model
from ghmm_bayes.estimation.model_estimate import ModelEstimate
from ghmm_bayes.estimation.noise_spec import check_standard_noise, parse_noise_spec
from ghmm_bayes.estimation.projected_fit import ProjectedFit, build_single_channel_fit, project_fit
from ghmm_bayes.estimation.result import Fit
from ghmm_bayes.estimation.screening import TRANSPOSED_MESSAGE, is_probably_transposed
from ghmm_bayes.estimation.standard_model import fit_standard_model
from ghmm_bayes.inference.posterior import compute_smoothed_proba, compute_total_log_likelihood
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MIN_LEVEL_SNR_FRACTION = 0.01  # if the levels give less of the snr, the states differ mainly in their noise scales
_MIN_TWO_STATE_WEIGHT = 1e-3  # keeps a shrunk probability on its side of 1/2


def fit(
    X: ArrayLike,
    *,
    standard: bool = False,
    noise: str | None = None,
    ar_order: int | None = None,
    lengths: ArrayLike | None = None,
) -> Fit:
    """Estimate all parameters of the model, and label the observations. The result is deterministic.

    Parameters
    ----------
    X : (n, d) or (n,) array, or DataFrame
        An observation with a NaN or masked cell is missing. Columns that hold dates or a time index, or that are
        copies of other columns, are not used.
    standard : bool, default False
        Assume the standard model of Kaddouri and Ndaoud, which leaves only θ and δ to estimate. Otherwise the centre,
        both flip probabilities and the noise are estimated too.
    noise : str, optional
        Terms joined by "+", as in `Fit.noise`. The terms for the distribution of the noise are gaussian, student,
        poisson, negative_binomial, bernoulli, log, cube_root, unequal, outliers and gains. Those for its serial
        dependence are white, filtered, sharp, drift and hum. If a group has no term, it is selected by BIC.
        docs/reference/noise-models.md defines the terms.
    ar_order : int, optional
        Number of autoregressive lags. Without `noise` it requests the classical model: Gaussian noise that is the same
        in both states, filtered jumps, and a likelihood that conditions on the first `ar_order` observations.
    lengths : list of int, optional
        Number of observations in each trace, if `X` stacks several that share the model. Unless `standard` is
        True, their initial state distribution is then estimated too, as ``model.start``.

    Returns
    -------
    Fit

    Examples
    --------
    >>> X, eta = gb.Model(theta=0.2, delta=0.005, center=0.3, family="poisson").simulate(10_000, seed=0)
    >>> fit = gb.fit(X)
    >>> fit.noise, fit.evidence, fit.trusted
    ('poisson+white', 'clear', True)
    """
    observations = Observations.from_array(X, lengths)
    return fit_observations(
        observations, standard=standard, noise=noise, ar_order=ar_order, has_lengths=lengths is not None
    )


def fit_observations(
    observations: Observations, *, standard: bool, noise: str | None, ar_order: int | None, has_lengths: bool
) -> Fit:
    """Run `fit` on validated data, in the units in which they were recorded.

    `has_lengths` says whether the user passed `lengths`, which shows that the layout of X is intended.
    """
    if standard:
        check_standard_noise(noise, ar_order)
        return _build_fit(fit_standard_model(observations), observations, standard=True, is_transposed=False)
    is_transposed = noise is None and not has_lengths and is_probably_transposed(observations.values)
    if is_transposed and observations.d > len(observations):
        raise ValueError(TRANSPOSED_MESSAGE)
    estimate = fit_general_model(observations, parse_noise_spec(noise, ar_order))
    return _build_fit(estimate, observations, standard=False, is_transposed=is_transposed)


def fit_null_model(observations: Observations, noise: str | None, ar_order: int | None) -> tuple[Model, IntArray]:
    """Fit the null model, which has one state. The arguments are those of `fit_observations`.

    Returns
    -------
    model : Model
        Its θ is 0.
    excluded_indices : (m,) array of int
        The observations that the fit treated as missing.
    """
    spec = replace(parse_noise_spec(noise, ar_order), is_null_model=True)
    estimate = fit_general_model(observations, spec)
    return estimate.model, estimate.excluded_indices


def compute_state_orientation(model: Model) -> int:
    """Return +1 if the states of `model` follow the package's convention, and −1 if they must be swapped.

    State +1 has the higher level in the channel with the largest snr. If the levels are practically equal, it has the
    larger noise scale.
    """
    if model.noise_structure.has_unequal_scales:
        level_snr = model.replace_unchecked(scale_ratio=1.0).snr
        if level_snr < _MIN_LEVEL_SNR_FRACTION * model.snr:
            return 1 if model.scale_ratio > 1 else -1
    return -1 if model.theta[model.best_channel] < 0 else 1


def _build_fit(estimate: ModelEstimate, observations: Observations, *, standard: bool, is_transposed: bool) -> Fit:
    """Orient the states of `estimate`, and compute the posterior of the states under it."""
    sign = compute_state_orientation(estimate.model)
    model = estimate.model if sign > 0 else estimate.model.swapped()
    observations = observations.select_model_channels(model)
    included = observations.mark_missing(estimate.excluded_indices)
    outlier_indices = estimate.excluded_indices

    if estimate.corrected_projection is not None:
        projected_fit = _orient_projection(estimate.corrected_projection, sign, model)
        proba = compute_smoothed_proba(projected_fit.observations, projected_fit.model)
        log_likelihood = compute_total_log_likelihood(included, model)
    elif model.is_linear:
        projected_fit = project_fit(included, model)
        proba = compute_smoothed_proba(included, model)
        log_likelihood = compute_total_log_likelihood(included, model)
    else:  # one run of the filter serves the labels and, later, the model checks
        projected_fit = project_fit(included, model)
        proba = projected_fit.compute_smoothed_proba()
        log_likelihood = float(projected_fit.filter_result.log_densities.sum())
        if model.noise_structure.has_outliers:
            outlier_indices = np.flatnonzero(included.observed & ~projected_fit.filter_result.is_inlier)

    if not model.theta.any():
        proba[:] = 0.5
    labels = threshold_labels(proba)
    if standard and estimate.evidence == "none":
        proba = _average_with_null_model(proba, log_likelihood, observations)
    return Fit(
        model=model,
        labels=labels,
        proba=proba,
        log_likelihood=log_likelihood,
        converged=estimate.converged,
        evidence=estimate.evidence,
        outliers=outlier_indices,
        standard=standard,
        _values=observations.values,
        _projected_fit=projected_fit,
        _is_transposed=is_transposed,
        _has_selected_lags=estimate.has_selected_lags,
    )


def _orient_projection(projection: ProjectedFit, sign: int, oriented_model: Model) -> ProjectedFit:
    """Multiply the projected observations by `sign`, and take the Markov chain from `oriented_model`."""
    values = sign * projection.observations.values[:, 0]
    model = Model(projection.model.theta, oriented_model.delta, start=oriented_model.start)
    return build_single_channel_fit(values, model, projection.observations.trace_offsets)


def _average_with_null_model(proba: FloatArray, log_likelihood: float, observations: Observations) -> FloatArray:
    """Shrink a standard fit's probabilities towards 1/2, by Bayesian model averaging with N(0, I) noise.

    BIC approximates the posterior probability of the two-state model, which has d + 1 more parameters.
    """
    n, d = observations.values.shape
    single_trace = Observations(observations.values, np.array([0, n]))
    null_log_likelihood = compute_total_log_likelihood(single_trace, Model(np.zeros(d), 0.5))
    log_likelihood_ratio = log_likelihood - null_log_likelihood
    two_state_weight = expit(log_likelihood_ratio - (d + 1) / 2 * np.log(n + 1))
    return 0.5 + max(two_state_weight, _MIN_TWO_STATE_WEIGHT) * (proba - 0.5)
