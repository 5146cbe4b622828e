"""Conversion between a model and the vector of parameters in which SQUAREM extrapolates.

The vector does not depend on the units of the data, and positive or bounded parameters enter by their log or logit.
Its parts, in order, are:

    2 or 3  logits of the flip probabilities up and down, and of `start` unless the chain is stationary
    2·d     locations of the two states, relative to the template's midpoint, in units of `data.spread`
    d       logs of the noise sds, in the same units
    d·d     correlation matrix of the noise
    …       `ar`, then `drift`
    2       logs of `scale_ratio` and `tails`
    2 + 2·d if there are outliers: logits of their probabilities, then their mean and log sd relative to the template's

The *template* is the model from which EM started. It determines which parameters exist.
"""

import math

import numpy as np
from scipy.special import expit, logit

from ghmm_bayes.estimation.em.regression import replace_locations
from ghmm_bayes.estimation.em.steps import MAX_OUTLIER_FRACTION
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.em.transitions import compute_flip_limits
from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import is_stationary
from ghmm_bayes.model.nuisance import Outliers
from ghmm_bayes.utils.validation import FloatArray

_MAX_LOG_SD = 300  # prevents overflow
_MAX_LOG_SHAPE = 12  # of `scale_ratio` and `tails`
_MIN_OUTLIER_FRACTION = 1e-12
_MIN_CORRELATION_EIGENVALUE = 1e-12


def pack_parameters(model: Model, template: Model, data: TrainingData) -> FloatArray:
    """Return the parameter vector of `model`, which has the same noise components as `template`."""
    sd = np.sqrt(model.cov.diagonal())
    tails = model.tails if template.noise_structure.has_tails else 1
    parts = [
        logit(model.delta if template.start is None else model.chain),
        ((model.locations - template.middle) / data.spread).ravel(),
        np.log(sd / data.spread),
        (model.cov / np.outer(sd, sd)).ravel(),
        model.ar.ravel(),
        model.drift.ravel(),
        np.log([model.scale_ratio, tails]),
    ]
    if model.outliers and template.outliers:
        parts.append(logit(model.outliers.share))
        parts.append((model.outliers.mean - template.outliers.mean) / template.outliers.sd)
        parts.append(np.log(model.outliers.sd / template.outliers.sd))
    return np.concatenate(parts)


def unpack_parameters(parameters: FloatArray, template: Model, data: TrainingData) -> Model | None:
    """Invert `pack_parameters`, and clip each parameter to its range.

    Returns None if a parameter is not finite, the covariance is not positive definite, or the noise is not stationary.
    """
    if not np.isfinite(parameters).all():
        return None
    d = template.d
    structure = template.noise_structure
    chain_size = 2 if template.start is None else 3
    part_ends = np.cumsum([chain_size, d, d, d, d * d, template.ar.size, template.drift.size, 2])
    parts = np.split(parameters, part_ends)
    chain_logits, negative_offset, positive_offset, log_sd, correlation, ar, drift, log_shapes, outlier_part = parts

    correlation = correlation.reshape(d, d)
    if d > 1 and np.linalg.eigvalsh(correlation)[0] <= _MIN_CORRELATION_EIGENVALUE:
        return None
    min_variances = data.min_scatter_variances if structure.is_white_gaussian else data.min_variances
    sd = np.maximum(np.exp(log_sd.clip(max=_MAX_LOG_SD)) * data.spread, np.sqrt(min_variances))
    min_delta, max_delta = compute_flip_limits(data.trace_offsets)
    chain = expit(chain_logits).clip(min_delta, max_delta).tolist()
    scale_ratio, tails = np.exp(log_shapes.clip(-_MAX_LOG_SHAPE, _MAX_LOG_SHAPE)).tolist()
    model = template.replace_unchecked(
        delta=tuple(chain[:2]),
        start=None if template.start is None else chain[2],
        cov=template.cov if structure.is_discrete else correlation * np.outer(sd, sd),
        ar=ar.reshape(template.ar.shape),
        drift=drift.reshape(template.drift.shape),
        scale_ratio=scale_ratio,
        tails=tails if structure.has_tails else math.inf,
        outliers=_unpack_outliers(outlier_part, template.outliers) if template.outliers else None,
    )
    if structure.is_autoregressive and not is_stationary(model.coefficients, len(model.ar)):
        return None
    negative_location = template.middle + negative_offset * data.spread
    positive_location = template.middle + positive_offset * data.spread
    return replace_locations(model, negative_location, positive_location)


def _unpack_outliers(parameters: FloatArray, template: Outliers) -> Outliers:
    fraction_logits, mean_offset, log_sd_ratio = np.split(parameters, [2, 2 + len(template.mean)])
    fractions = expit(fraction_logits).clip(_MIN_OUTLIER_FRACTION, MAX_OUTLIER_FRACTION)
    mean = template.mean + mean_offset * template.sd
    sd = np.exp(log_sd_ratio.clip(-_MAX_LOG_SD, _MAX_LOG_SD)) * template.sd
    return Outliers(fractions, mean, sd)
