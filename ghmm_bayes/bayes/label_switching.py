"""Correction of label switching: exchanging the two states, and so θ and −θ, leaves the likelihood unchanged."""

import numpy as np

from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.estimation.api import compute_state_orientation
from ghmm_bayes.estimation.block_spectrum import compute_spectrum
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray


def project_on_principal_axis(vectors: FloatArray) -> FloatArray:
    """Return the (m,) projections of (m, d) `vectors` on their first principal axis through the origin."""
    return vectors @ compute_spectrum(1, vectors).direction


def relabel_draws(parameters: ParameterArrays, model: Model) -> ParameterArrays:
    """Give all draws the same labelling of the states, oriented as in `fit`.

    Each draw of θ is multiplied by the sign of its projection on the first principal axis of the whitened draws. Where
    θ changes sign, the two flip probabilities are exchanged, and so are the initial probabilities of the states.

    Parameters
    ----------
    parameters : dict of arrays
        Includes "theta", of shape (draw_count, d), and "delta", of shape (draw_count,) or (draw_count, 2).
    model : Model
        Supplies the noise covariance.

    Returns
    -------
    dict of arrays
        A new dict, with the same keys and shapes.
    """
    theta = parameters["theta"]
    delta = parameters["delta"]
    signs = np.where(project_on_principal_axis(model.whiten(theta)) < 0, -1, 1)
    mean_theta = signs @ theta / len(theta)
    signs *= compute_state_orientation(model.replace_unchecked(theta=mean_theta))

    relabelled = dict(parameters)
    relabelled["theta"] = theta * signs[:, None]
    if delta.ndim == 2:
        relabelled["delta"] = np.where(signs[:, None] < 0, delta[:, ::-1], delta)
    if "start" in parameters:
        relabelled["start"] = np.where(signs < 0, 1 - parameters["start"], parameters["start"])
    return relabelled
