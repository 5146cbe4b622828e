"""The K autoregressive coefficients that are sampled: those of `Model.ar`, then those of `Model.drift` that are not 0.

They have shape (K,) if the channels share them, and otherwise (K, d).
"""

import numpy as np

from ghmm_bayes.estimation.em.regression import get_lag_structure
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import BoolArray, FloatArray


def has_channel_coefficients(model: Model) -> bool:
    """Return whether `model` has several channels, each with its own coefficients."""
    return model.d > 1 and get_lag_structure(model).is_per_channel


def get_sampled_coefficients(model: Model) -> FloatArray:
    """Return the (K,) or (K, d) sampled coefficients of `model`."""
    is_sampled = np.append(np.ones(len(model.ar), bool), _find_used_drift_mask(model))
    coefficients = model.coefficients.T[is_sampled]
    return coefficients if has_channel_coefficients(model) else coefficients[:, 0]


def replace_sampled_coefficients(model: Model, coefficients: FloatArray) -> Model:
    """Return `model` with these (K,) or (K, d) sampled `coefficients`. Its `center` and `theta` are unchanged."""
    lag_count = len(model.ar)
    drift = np.zeros((len(model.drift), *coefficients.shape[1:]))
    drift[_find_used_drift_mask(model)] = coefficients[lag_count:]
    return model.replace_unchecked(ar=np.array(coefficients[:lag_count]), drift=drift)


def _find_used_drift_mask(model: Model) -> BoolArray:
    return np.array([coefficients.any() for coefficients in model.drift], dtype=bool)
