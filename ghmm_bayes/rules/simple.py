"""The simple rules for a known model: the two window rules of Kaddouri and Ndaoud, a centred window, and barriers.

Each rule converts the log-likelihood ratios λᵢ, which are 2⟨Xᵢ, θ⟩ in the standard model, to scores in place. The label
is the sign of the score, and +1 for a score of 0.

A *trace* is one independent sequence of observations.
"""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.inference.likelihood_ratios import check_has_log_ratios, compute_log_ratios
from ghmm_bayes.inference.linear.recursions import run_clipped_walk
from ghmm_bayes.metrics import threshold_in_place
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import check_observations
from ghmm_bayes.rules.defaults import compute_barrier, compute_window_width
from ghmm_bayes.rules.window_sums import compute_online_window_scores, compute_trailing_sums
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray, IntegerLike, check_integer


def prepare_log_ratios(
    rule_name: str, X: ArrayLike, model: Model, lengths: ArrayLike | None
) -> tuple[FloatArray, IntArray]:
    """Validate the arguments of the rule `rule_name`. Return a new (n,) array of λᵢ, and the trace offsets."""
    observations = check_observations(X, model, lengths)
    if not model.is_linear:
        check_has_log_ratios(model, rule_name)
    return compute_log_ratios(observations, model), observations.trace_offsets


def sign(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
    """Label each observation by the sign of its own log-likelihood ratio. The arguments are as in `online_window`."""
    log_ratios, _ = prepare_log_ratios("sign", X, model, lengths)
    return threshold_in_place(log_ratios)


def online_window(
    X: ArrayLike, model: Model, k: IntegerLike | None = None, *, lengths: ArrayLike | None = None
) -> IntArray:
    """Apply the online rule of Kaddouri and Ndaoud: the sign of the sum of the last k log-likelihood ratios.

    The first k observations of a trace are labelled by their own sign. The run time does not depend on k.

    Parameters
    ----------
    X : (n, d) or (n,) array
        An observation with a NaN or masked cell is missing.
    model : Model
    k : int, optional
        Window width. By default ⌈(2/s)·log(s/2δ)⌉, with s = ``model.snr``.
    lengths : list of int, optional
        Number of observations in each trace, if `X` stacks several.

    Returns
    -------
    (n,) array of −1 and +1

    Examples
    --------
    >>> gb.online_window([1.0, 0.8, -0.3, 0.9, -1.2, -1.1], gb.Model(1, 0.1), k=2).tolist()
    [1, 1, 1, 1, -1, -1]
    """
    scores, trace_offsets = prepare_log_ratios("online_window", X, model, lengths)
    width = min(resolve_window_width(model, k), len(scores))
    for start, end in pairwise(trace_offsets.tolist()):
        window_state = np.zeros(min(width, end - start) + 1)
        compute_online_window_scores(scores[start:end], window_state, 0)
    return threshold_in_place(scores)


def offline_window(
    X: ArrayLike, model: Model, k: IntegerLike | None = None, *, gate: bool = True, lengths: ArrayLike | None = None
) -> IntArray:
    """Apply the offline rule of Kaddouri and Ndaoud: the common sign of the two windows beside an observation.

    The windows sum the k log-likelihood ratios before and the k after. If their signs differ, or within k observations
    of either end of a trace, an observation is labelled by its own sign.

    Parameters
    ----------
    X, model, k, lengths
        As in `online_window`.
    gate : bool, default True
        Label every observation by its own sign if ``model.snr`` ≥ log(1/δ), as the original rule does.

    Returns
    -------
    (n,) array of −1 and +1
    """
    scores, trace_offsets = prepare_log_ratios("offline_window", X, model, lengths)
    apply_offline_window(scores, trace_offsets, model, resolve_window_width(model, k), gate=gate)
    return threshold_in_place(scores)


def apply_offline_window(
    scores: FloatArray, trace_offsets: IntArray, model: Model, width: int, *, gate: bool = True
) -> None:
    """Overwrite the (n,) log-likelihood ratios in `scores` with the scores of `offline_window`."""
    if gate and model.snr >= math.log(1 / model.flip_rate):
        return
    for start, end in pairwise(trace_offsets.tolist()):
        if end - start > 2 * width:
            window_sums = scores[start:end].copy()
            compute_trailing_sums(window_sums, np.zeros(width + 1), 0)
            interior_scores = scores[start + width : end - width]
            _replace_where_signs_agree(interior_scores, window_sums[width - 1 :], window_sums[2 * width :])


@kernel
def _replace_where_signs_agree(scores: FloatArray, left_sums: FloatArray, right_sums: FloatArray) -> None:
    for i in range(len(scores)):
        scores[i] = left_sums[i] if (left_sums[i] >= 0) == (right_sums[i] >= 0) else scores[i]


def centered_window(
    X: ArrayLike, model: Model, k: IntegerLike | None = None, *, lengths: ArrayLike | None = None
) -> IntArray:
    """Label observation i by the sign of the sum of the log-likelihood ratios from i − k // 2 to i + k // 2.

    Parameters
    ----------
    X, model, k, lengths
        As in `online_window`. The window is truncated at the ends of a trace.

    Returns
    -------
    (n,) array of −1 and +1
    """
    scores, trace_offsets = prepare_log_ratios("centered_window", X, model, lengths)
    width = resolve_window_width(model, k)
    for start, end in pairwise(trace_offsets.tolist()):
        half_width = min(width // 2, end - start)
        window_sums = np.concatenate([scores[start:end], np.zeros(half_width)])
        compute_trailing_sums(window_sums, np.zeros(2 * half_width + 2), 0)
        scores[start:end] = window_sums[half_width:]
    return threshold_in_place(scores)


def online_barrier(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
    """Label by the sign of the clipped running sum Lᵢ = λᵢ + clip(Lᵢ₋₁, ±B), with L₀ = 0.

    λᵢ is the log-likelihood ratio, and B = log(1 + (1 − 2δ)/δ · 2s/(1 + 2s)) with s = ``model.snr``. If δ > 1/2 or the
    flip probabilities are unequal, B = log(1 + min(2s, 1)/δ), where δ is the probability of leaving the state on that
    barrier's side.

    Parameters
    ----------
    X, model, lengths
        As in `online_window`.

    Returns
    -------
    (n,) array of −1 and +1
    """
    scores, trace_offsets = prepare_log_ratios("online_barrier", X, model, lengths)
    lower, upper = compute_barrier_limits(model)
    for start, end in pairwise(trace_offsets.tolist()):
        run_clipped_walk(scores[start:end], 0.0, lower, upper, 1.0, 0.0)
    return threshold_in_place(scores)


def offline_barrier(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
    """Add to the score of `online_barrier` the same clipped sum, run backwards from the end to observation i + 1.

    Parameters
    ----------
    X, model, lengths
        As in `online_window`.

    Returns
    -------
    (n,) array of −1 and +1
    """
    scores, trace_offsets = prepare_log_ratios("offline_barrier", X, model, lengths)
    lower, upper = compute_barrier_limits(model)
    for start, end in pairwise(trace_offsets.tolist()):
        trace_scores = scores[start:end]
        backward_scores = trace_scores[:0:-1].copy()
        run_clipped_walk(trace_scores, 0.0, lower, upper, 1.0, 0.0)
        # Later observations support +1 only to the extent that a flip up is improbable, so the limits are mirrored.
        run_clipped_walk(backward_scores, 0.0, -upper, -lower, 1.0, 0.0)
        backward_scores.clip(-upper, -lower, out=backward_scores)
        trace_scores[:-1] += backward_scores[::-1]
    return threshold_in_place(scores)


def resolve_window_width(model: Model, k: IntegerLike | None) -> int:
    """Return the validated argument `k`, or the default window width for `model` if it is None."""
    if k is None:
        return compute_window_width(model.snr, model.flip_rate)
    return check_integer("k", k)


def compute_barrier_limits(model: Model) -> tuple[float, float]:
    """Return the lower and the upper clipping limit of `online_barrier`, in log-odds."""
    if model.up == model.down <= 0.5:
        barrier = compute_barrier(model.snr, model.up)
        return -barrier, barrier
    mean_increment = min(2 * model.snr, 1)
    return -math.log1p(mean_increment / model.up), math.log1p(mean_increment / model.down)
