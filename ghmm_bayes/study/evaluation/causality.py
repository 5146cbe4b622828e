"""An empirical check that a method is online: changing later observations must not change its earlier output."""

from collections.abc import Callable

import numpy as np

from ghmm_bayes.inference.api import filter_proba, smooth_proba
from ghmm_bayes.model import Model
from ghmm_bayes.study.evaluation.method_output import Prediction
from ghmm_bayes.utils.validation import FloatArray, IntArray

CAUSALITY_CHECK_REPLICATES = 2  # the check runs on this many of the first replicates of each cell
_DETERMINISM_CHECK_REPEATS = 4
_PROBA_TOLERANCE = 1e-6
_PERTURBATION_NOISE_SDS = 4


def check_causality(
    predict: Callable[[FloatArray], Prediction | None],
    X: FloatArray,
    prediction: Prediction,
    model: Model,
    is_sign_fixed: bool,
) -> bool:
    """Test whether a method's output for early observations is independent of later observations.

    The observations from a cut point on are shifted towards each state in turn, and the method is run again.

    Parameters
    ----------
    predict : callable
        Runs the method on an (n, d) array, always with the same seed. Returns None if the method fails.
    X : (n, d) array
    prediction : Prediction
        The result of ``predict(X)``.
    model : Model
        The true model.
    is_sign_fixed : bool
        Whether swapping the two states throughout counts as a change.

    Returns
    -------
    bool
        False if the output before a cut point changed, reproducibly. True means only that no violation was found.
    """
    signs = (1,) if is_sign_fixed else (1, -1)

    def is_unchanged(new: Prediction | None, old: Prediction | None, length: int) -> bool:
        if new is None or old is None:  # a failure is no evidence
            return True
        return any(_are_prefixes_equal(new, old, length, sign) for sign in signs)

    perturbation = _compute_perturbation(model)
    for cut_index in _select_cut_indices(X, prediction.labels, model):
        for direction in (1, -1):
            perturbed_X = np.concatenate([X[:cut_index], X[cut_index:] + direction * perturbation])
            perturbed_prediction = predict(perturbed_X)
            if is_unchanged(perturbed_prediction, prediction, cut_index):
                continue
            # A change shows a violation only if the method gives the same output when it is run again.
            reruns = [(X, prediction), (perturbed_X, perturbed_prediction)] * _DETERMINISM_CHECK_REPEATS
            is_deterministic = all(is_unchanged(predict(data), expected, len(X)) for data, expected in reruns)
            return not is_deterministic
    return True


def _compute_perturbation(model: Model) -> FloatArray:
    """Return a (d,) shift along θ that makes the state unambiguous, but is too small to cause numerical problems."""
    if not model.snr:
        return _PERTURBATION_NOISE_SDS * np.eye(1, model.d)[0]
    return model.theta * (2 + _PERTURBATION_NOISE_SDS / model.snr**0.5)


def _are_prefixes_equal(first: Prediction, second: Prediction, length: int, sign: int) -> bool:
    """Return whether the predictions agree on `length` observations, after swapping the states if `sign` is −1."""
    if not np.array_equal(first.labels[:length], sign * second.labels[:length]):
        return False
    if first.proba is None or second.proba is None:
        return True
    return np.allclose(first.proba[:length] - 0.5, sign * (second.proba[:length] - 0.5), rtol=0, atol=_PROBA_TOLERANCE)


def _select_cut_indices(X: FloatArray, labels: IntArray, model: Model) -> list[int]:
    """Return the indices at which to start perturbing X.

    They are the midpoint, and the indices just after two observations whose labels are sensitive to later ones: the one
    whose posterior changes most with the next observation, and the method's own flip that is nearest to the midpoint.
    """
    midpoint = len(X) // 2
    most_sensitive_index = np.abs(smooth_proba(X, model, lag=1) - filter_proba(X, model)).argmax()
    cut_indices = [midpoint, int(most_sensitive_index) + 1]
    flip_indices = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    if len(flip_indices):
        central_flip_index = flip_indices[np.abs(flip_indices - midpoint).argmin()]
        cut_indices.append(int(central_flip_index) + 1)
    return [index for index in dict.fromkeys(cut_indices) if 0 < index < len(X)]
