"""Comparison of the built-in methods with the fit, on the user's recording."""

import numpy as np
import pandas as pd

from ghmm_bayes.estimation.hmmlearn_adapter import fit_hmmlearn_labels
from ghmm_bayes.estimation.result import Fit
from ghmm_bayes.files.recording import Recording, compute_row_offsets
from ghmm_bayes.metrics import find_flip_indices, hamming_loss
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, check_observations, transform_observations
from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from ghmm_bayes.study.evaluation.method_output import extract_prediction
from ghmm_bayes.utils.validation import FloatArray, IntArray

# These methods support every noise model. The others need a log-likelihood ratio for each observation.
_GENERAL_METHODS = ("bayes_online", "viterbi")
_VARIANCE_REGULARIZATION = 1e-12  # relative to the fitted variances; it keeps the residual variances positive


def compute_method_labels(recording: Recording, fit: Fit) -> dict[str, IntArray]:
    """Label `recording` with each method that applies to it.

    These are `fit` itself, the rules that can use its model, and hmmlearn and k-means, which fit their own models. The
    other built-in methods assume the standard model, which recordings do not follow.

    Returns
    -------
    dict of (n,) arrays
        The labels, −1 or +1, by the name of the method. The labels of `fit` have the key "fit".
    """
    observations = check_observations(recording.X, fit.model, recording.lengths)
    return {
        "fit": fit.labels,
        **_compute_plug_in_labels(observations, fit),
        **_compute_external_labels(observations),
    }


def _compute_plug_in_labels(observations: Observations, fit: Fit) -> dict[str, IntArray]:
    """Run the oracle methods, with the fitted model in place of the true one."""
    # A model whose log-likelihood ratios are linear in X has no outlier component. Any other model handles outliers.
    if fit.model.is_linear:
        observations = observations.mark_missing(fit.outliers)
    if fit.model.noise_structure.has_log_ratios:
        rule_values = observations.values
        rule_model = fit.model
    else:
        rule_values, rule_model = _approximate_with_white_noise(observations, fit)

    labels_by_method = {}
    for name, method in BUILTIN_METHODS.items():
        if name in _GENERAL_METHODS:
            method_output = method(observations.values, fit.model, lengths=observations.lengths)
        elif method.supports_batching and not method.is_reference and name != "hmmlearn":
            method_output = method(rule_values, rule_model, lengths=observations.lengths)
        else:
            continue
        labels_by_method[name] = extract_prediction(method_output).labels
    return labels_by_method


def _approximate_with_white_noise(observations: Observations, fit: Fit) -> tuple[FloatArray, Model]:
    """Return the (n, d) values minus the fitted baseline, and a white-noise model with the residual variances."""
    model = fit.model
    # The baseline includes the sinusoidal interference (`hum`), so the transform must not subtract it too.
    values = transform_observations(observations, model.replace_unchecked(hum=None)).values
    if fit.baseline is not None:
        values = values - fit.baseline
    values[fit.outliers] = np.nan

    state_indices = (fit.labels + 1) // 2
    residual_variances = np.nanvar(values - model.locations[state_indices], axis=0)
    variances = residual_variances + _VARIANCE_REGULARIZATION * model.variances
    theta = model.predictor.half_gap  # half the difference of the two state means
    return values, Model(theta, model.delta, center=model.middle, cov=variances, start=model.start)


def _compute_external_labels(observations: Observations) -> dict[str, IntArray]:
    """Fit hmmlearn and k-means to the standardized observations. A missing one gets the preceding label."""
    observed = observations.observed
    values = observations.values[observed]
    standardized_values = (values - values.mean(axis=0)) / values.std(axis=0)
    observed_counts = np.add.reduceat(observed, observations.trace_offsets[:-1], dtype=np.int64)

    hmmlearn_labels = fit_hmmlearn_labels(standardized_values, observed_counts[observed_counts > 0])
    kmeans_labels = BUILTIN_METHODS["kmeans"](standardized_values, np.random.default_rng(0))["labels"]
    last_observed_indices = (observed.cumsum() - 1).clip(0)  # into `values`
    return {"hmmlearn": hmmlearn_labels[last_observed_indices], "kmeans": kmeans_labels[last_observed_indices]}


def score_methods(labels_by_method: dict[str, IntArray], recording: Recording) -> pd.DataFrame:
    """Score the labels on the rows of the input files, ignoring the gaps.

    Parameters
    ----------
    labels_by_method : dict of (n,) arrays
        As returned by `compute_method_labels`.
    recording : Recording

    Returns
    -------
    DataFrame
        A row for each ``method``, with its number of ``flips``, its ``agreement`` with the fit and, if `recording` has
        true states, its ``error``. The last two are fractions, computed up to a global sign.
    """
    row_offsets = compute_row_offsets(recording)
    fit_labels = labels_by_method["fit"][recording.rows]
    scores = []
    for name, labels in labels_by_method.items():
        row_labels = labels[recording.rows]
        score = {
            "method": name,
            "flips": len(find_flip_indices(row_labels, row_offsets)),
            "agreement": 1 - hamming_loss(row_labels, fit_labels),
        }
        if recording.truth is not None:
            is_known = recording.truth != 0
            score["error"] = hamming_loss(labels[is_known], recording.truth[is_known])
        scores.append(score)
    return pd.DataFrame(scores)
