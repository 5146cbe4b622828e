"""Metrics: scores of a method's output, in addition to the Hamming loss.

In every function, `labels` and the true states `eta` are (n,) arrays of −1 and +1, and `proba` is the (n,) array of the
method's probabilities P(ηᵢ = +1).
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ghmm_bayes.study.design.methods import get_signature
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray


def compute_detection_delay(labels: IntArray, eta: IntArray) -> float:
    """Return the mean number of observations from a flip to the first correct label, or NaN if there is no flip.

    The delay of a missed flip is the length of the dwell that it starts.
    """
    flip_count, total_delay, _ = _match_flips(labels, eta)
    return total_delay / flip_count if flip_count else math.nan


def count_false_flips(labels: IntArray, eta: IntArray) -> float:
    """Return the number of flips in `labels`, minus the number of true flips that they detect."""
    _, _, detected_count = _match_flips(labels, eta)
    return np.count_nonzero(labels[1:] != labels[:-1]) - detected_count


def compute_brier_score(labels: IntArray, eta: IntArray, proba: FloatArray) -> float:
    """Return the mean of (P(ηᵢ = +1) − [ηᵢ = +1])²."""
    return float(np.mean((proba - (eta > 0)) ** 2))


@kernel
def _match_flips(labels: IntArray, eta: IntArray) -> tuple[int, int, int]:
    """Return the number of true flips, the sum of their detection delays, and the number that are detected.

    A flip is detected if the dwells before and after it each contain a correct label.
    """
    flip_count = 0
    total_delay = 0
    detected_count = 0
    is_previous_dwell_matched = False
    is_dwell_matched = False
    for i in range(len(eta)):
        if i > 0 and eta[i] != eta[i - 1]:
            flip_count += 1
            is_previous_dwell_matched = is_dwell_matched
            is_dwell_matched = False
        if is_dwell_matched:
            continue
        if labels[i] == eta[i]:
            is_dwell_matched = True
            if is_previous_dwell_matched:
                detected_count += 1
        elif flip_count > 0:
            total_delay += 1
    return flip_count, total_delay, detected_count


# The keys are stored in result files, and are part of the metrics' fingerprints.
BUILTIN_METRICS: dict[str, Callable[..., float]] = {
    "delay": compute_detection_delay,
    "false_flips": count_false_flips,
    "brier": compute_brier_score,
}


@dataclass(frozen=True, eq=False)
class Metric:
    """A function of ``(labels, eta)``, and optionally of ``proba``, that returns one number."""

    function: Callable[..., Any]
    name: str
    builtin_name: str | None = None  # None for the user's own function
    takes_proba: bool = False
    requires_proba: bool = False  # its parameter `proba` has no default

    def __call__(self, labels: IntArray, eta: IntArray, proba: FloatArray | None) -> float:
        """Evaluate the function on copies of the arrays. The score is NaN if it requires `proba` and that is None."""
        if proba is None and self.requires_proba:
            return math.nan
        proba_argument = {"proba": proba.copy()} if self.takes_proba and proba is not None else {}
        score = self.function(labels.copy(), eta.copy(), **proba_argument)
        is_real_scalar = np.ndim(score) == 0 and np.asarray(score).dtype.kind in "biuf"
        if not is_real_scalar or math.isinf(score):
            raise ValueError(f"a metric must return one finite number, or NaN for no score; got {score!r}")
        return float(score)


def build_metric(function: Callable[..., Any], name: str, builtin_name: str | None = None) -> Metric:
    """Return the `Metric` for `function`, or raise ValueError if its signature does not accept ``(labels, eta)``."""
    signature = get_signature(function)
    takes_proba = "proba" in signature.parameters
    requires_proba = takes_proba and signature.parameters["proba"].default is inspect.Parameter.empty
    proba_argument = {"proba": None} if takes_proba else {}
    try:
        signature.bind("labels", "eta", **proba_argument)
    except TypeError as error:
        raise ValueError(f"the metric {name} cannot be called with (labels, eta): {error}") from None
    return Metric(function, name, builtin_name, takes_proba, requires_proba)
