"""The block estimators of ‖θ‖, θ and δ in the standard model, and the window rules that use their estimates.

Missing observations are dropped before the blocks are formed. `block_spectrum` defines the notation.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar

from ghmm_bayes.estimation.block_spectrum import (
    BlockSpectrum,
    compute_block_attenuation,
    compute_spectra,
    select_significant_spectra,
)
from ghmm_bayes.inference.likelihood_ratios import compute_log_ratios
from ghmm_bayes.inference.linear.forward_backward import OUTPUT_NONE, run_forward_backward
from ghmm_bayes.metrics import threshold_in_place
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.rules.simple import apply_offline_window, resolve_window_width
from ghmm_bayes.rules.window_sums import compute_online_window_scores
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd

_LEPSKI_CONSTANT = 5 / 6  # of Kaddouri and Ndaoud: the interval at block size k has this half-width, divided by k
_MIN_EXPECTED_FLIPS = 0.1  # the lower limit of the search for δ, times n
_LOG_DELTA_TOLERANCE = 1e-3


class PlugInEstimate(NamedTuple):
    """The estimates that the adaptive window rules use."""

    model: Model  # with the direction of `theta`, the length `norm`, and the δ of `estimate_delta`
    theta: FloatArray  # (d,) result of `estimate_theta`
    norm: float  # result of `estimate_norm`


class _LepskiPath(NamedTuple):
    """The columns of `norm_intervals`."""

    k: IntArray
    block_counts: IntArray
    estimates: FloatArray
    lower_limits: FloatArray
    upper_limits: FloatArray
    is_intersected: BoolArray


def estimate_norm(X: ArrayLike) -> float:
    """Estimate ‖θ‖ by the block estimator of Kaddouri and Ndaoud, with the block size chosen by Lepski's method.

    The estimate of ‖θ‖² is the midpoint of the last non-empty intersection of the intervals of `norm_intervals`. It is
    intended for ‖θ‖² well above max(d/n, δ).

    Parameters
    ----------
    X : (n, d) or (n,) array
        Data from the standard model. An observation with a NaN or masked cell is missing.

    Returns
    -------
    float
    """
    observations = Observations.from_array(X)
    return _estimate_norm_from_spectra(compute_spectra(observations.select_observed()))


def norm_intervals(X: ArrayLike) -> "pd.DataFrame":
    """Return the confidence intervals for ‖θ‖² that `estimate_norm` intersects.

    With the ℓ means of blocks of k observations as the columns of X̃, the interval is ‖X̃X̃ᵀ/ℓ − I/k‖ ± (5/6)/k.

    Parameters
    ----------
    X : (n, d) or (n,) array
        As in `estimate_norm`.

    Returns
    -------
    pandas.DataFrame
        One row for each block size `k`, with the number of `blocks`, the `estimate` of ‖θ‖², its interval from `low` to
        `high`, and whether that interval is among those `intersected`.
    """
    import pandas as pd

    observations = Observations.from_array(X)
    path = _compute_lepski_path(compute_spectra(observations.select_observed()))
    return pd.DataFrame(
        {
            "k": path.k,
            "blocks": path.block_counts,
            "estimate": path.estimates,
            "low": path.lower_limits,
            "high": path.upper_limits,
            "intersected": path.is_intersected,
        }
    )


def estimate_theta(X: ArrayLike) -> FloatArray:
    """Estimate θ from the top eigenvector of the block means, at the block size where that is most accurate.

    The norm is corrected for the bias from the noise and from flips inside blocks.

    Parameters
    ----------
    X : (n, d) or (n,) array
        As in `estimate_norm`.

    Returns
    -------
    (d,) array
        Its entry of largest magnitude is positive. It is 0 if the block means are consistent with pure noise.
    """
    observations = Observations.from_array(X)
    theta, _ = _estimate_theta_and_delta(observations, compute_spectra(observations.select_observed()))
    return theta


def estimate_delta(X: ArrayLike) -> float:
    """Estimate δ by maximum likelihood over [0.1/n, 1/2], with θ fixed at the result of `estimate_theta`.

    Parameters
    ----------
    X : (n, d) or (n,) array
        As in `estimate_norm`.

    Returns
    -------
    float
        NaN if the estimate of θ is 0, because δ is then not identified.
    """
    observations = Observations.from_array(X)
    _, delta = _estimate_theta_and_delta(observations, compute_spectra(observations.select_observed()))
    return delta


def adaptive_offline_window(X: ArrayLike) -> IntArray:
    """Run `offline_window` with the direction of `estimate_theta`, and with `estimate_norm` and `estimate_delta`.

    Parameters
    ----------
    X : (n, d) or (n,) array
        As in `estimate_norm`.

    Returns
    -------
    (n,) array of −1 and +1
        All +1 if the block means are consistent with pure noise.
    """
    observations = Observations.from_array(X)
    model = _estimate_plug_in_model(observations).model
    scores = compute_log_ratios(observations, model)
    apply_offline_window(scores, observations.trace_offsets, model, resolve_window_width(model, None))
    return threshold_in_place(scores)


def adaptive_online_window(X: ArrayLike) -> IntArray:
    """Run `online_window` with the estimates of `adaptive_offline_window`, computed from earlier observations only.

    The estimates are updated whenever the number of observations has grown by half. Each new θ takes the sign that
    agrees with the labels so far, which prevents label switching.

    Parameters
    ----------
    X : (n, d) or (n,) array
        As in `estimate_norm`.

    Returns
    -------
    (n,) array of −1 and +1
        The labels are +1 until the block means differ significantly from pure noise.
    """
    observations = Observations.from_array(X)
    observations.check_finite()
    labels = np.ones(len(observations), np.int64)
    start = 1
    while start < len(observations):
        end = start + max(start // 2, 1)
        model = _estimate_oriented_model(_slice_trace(observations, 0, start), labels[:start])
        if model is not None:
            labels[start:end] = _apply_online_window(observations, model, start, end)
        start = end
    return labels


def estimate_plug_in_model(X: ArrayLike) -> PlugInEstimate:
    """Validate the (n, d) or (n,) data `X`, and return the estimates that the adaptive window rules use."""
    return _estimate_plug_in_model(Observations.from_array(X))


def _estimate_plug_in_model(observations: Observations) -> PlugInEstimate:
    spectra = compute_spectra(observations.select_observed())
    theta, delta = _estimate_theta_and_delta(observations, spectra)
    norm = _estimate_norm_from_spectra(spectra)
    model = Model(theta * norm / np.linalg.norm(theta), delta) if theta.any() else Model(theta, 0.5)
    return PlugInEstimate(model, theta, norm)


def _slice_trace(observations: Observations, start: int, end: int) -> Observations:
    values = observations.values[start:end]
    return Observations(values, np.array([0, len(values)]), observations.observed[start:end])


def _estimate_oriented_model(past: Observations, past_labels: IntArray) -> Model | None:
    """Return the plug-in model of `past` with the sign that agrees with `past_labels`, or None if its θ is 0."""
    if not past.observed.any():
        return None
    model = _estimate_plug_in_model(past).model
    if not model.snr:
        return None
    label_weighted_sum = past_labels[past.observed] @ past.values[past.observed]
    return model.swapped() if label_weighted_sum @ model.theta < 0 else model


def _apply_online_window(observations: Observations, model: Model, start: int, end: int) -> IntArray:
    """Return the labels of `online_window` from index `start` to `end`. The windows extend to before `start`."""
    width = resolve_window_width(model, None)
    window_start = max(start - width, 0)
    scores = compute_log_ratios(_slice_trace(observations, window_start, end), model)
    window_state = np.zeros(min(width, len(scores)) + 1)
    compute_online_window_scores(scores, window_state, 0)
    return threshold_in_place(scores)[start - window_start :]


def _compute_lepski_path(spectra: list[BlockSpectrum]) -> _LepskiPath:
    k = np.array([spectrum.k for spectrum in spectra])
    block_counts = np.array([spectrum.block_count for spectrum in spectra])
    max_eigenvalues = np.array([spectrum.max_eigenvalue for spectrum in spectra])
    min_eigenvalues = np.array([spectrum.min_eigenvalue for spectrum in spectra])
    estimates = np.maximum(max_eigenvalues - 1 / k, 1 / k - min_eigenvalues)  # the operator norm ‖X̃X̃ᵀ/ℓ − I/k‖
    lower_limits = estimates - _LEPSKI_CONSTANT / k
    upper_limits = estimates + _LEPSKI_CONSTANT / k
    is_intersected = np.maximum.accumulate(lower_limits) <= np.minimum.accumulate(upper_limits)
    return _LepskiPath(k, block_counts, estimates, lower_limits, upper_limits, is_intersected)


def _estimate_norm_from_spectra(spectra: list[BlockSpectrum]) -> float:
    path = _compute_lepski_path(spectra)
    lower_limit = path.lower_limits[path.is_intersected].max()
    upper_limit = path.upper_limits[path.is_intersected].min()
    return math.sqrt(max(lower_limit + upper_limit, 0) / 2)


def _estimate_theta_and_delta(observations: Observations, spectra: list[BlockSpectrum]) -> tuple[FloatArray, float]:
    significant_spectra = select_significant_spectra(spectra)
    if not significant_spectra:
        return np.zeros(observations.d), math.nan
    spectrum = significant_spectra[0]
    theta = spectrum.attenuated_theta
    for _ in range(2):  # the correction of the norm depends on δ, and the estimate of δ on the norm
        delta = _estimate_delta_given_theta(observations, theta)
        theta = spectrum.attenuated_theta / math.sqrt(compute_block_attenuation(spectrum.k, delta))
    return theta, _estimate_delta_given_theta(observations, theta)


def _estimate_delta_given_theta(observations: Observations, theta: FloatArray) -> float:
    log_ratios = compute_log_ratios(observations, Model(theta, 0.5))

    def compute_negative_log_likelihood(log_delta: float) -> float:
        delta = math.exp(log_delta)
        chain = (delta, delta, 0.5)
        log_likelihood, _ = run_forward_backward(log_ratios.copy(), observations.trace_offsets, chain, OUTPUT_NONE)
        return -log_likelihood

    bounds = (math.log(_MIN_EXPECTED_FLIPS / len(observations)), math.log(0.5))
    result = minimize_scalar(
        compute_negative_log_likelihood, bounds=bounds, method="bounded", options={"xatol": _LOG_DELTA_TOLERANCE}
    )
    return math.exp(result.x)
