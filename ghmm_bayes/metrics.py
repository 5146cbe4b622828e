"""Operations on label sequences: thresholding, the Hamming loss, flips and dwells.

Labels are −1 and +1. A *flip* is a change of label, and a *dwell* is a maximal run of equal labels. A *trace* is one
of several independent sequences that are concatenated.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray


def threshold_labels(proba: FloatArray) -> IntArray:
    """Return the (n,) labels for the (n,) probabilities P(ηᵢ = +1). A probability of exactly 1/2 gives +1."""
    return threshold_in_place(np.array(proba, dtype=float), 0.5)


def threshold_in_place(scores: FloatArray, threshold: float = 0.0) -> IntArray:
    """Convert scores to labels without allocating memory.

    Parameters
    ----------
    scores : (n,) array of float64
        Overwritten by the labels.
    threshold : float, default 0
        The label is +1 where the score is at least `threshold`, and −1 elsewhere.

    Returns
    -------
    (n,) array of int64
        A view of the memory of `scores`.
    """
    _overwrite_with_labels(scores, threshold)
    return scores.view(np.int64)


@kernel
def _overwrite_with_labels(scores: FloatArray, threshold: float) -> None:
    for i in range(len(scores)):
        label = np.int64(1 if scores[i] >= threshold else -1)
        scores[i] = label.view(np.float64)


def hamming_loss(labels: ArrayLike, eta: ArrayLike, *, up_to_sign: bool = True) -> float:
    """Return the fraction of labels that differ from the true states.

    Parameters
    ----------
    labels, eta : (n,) arrays of −1 and +1
        The estimated and the true states.
    up_to_sign : bool, default True
        Minimize over the two global signs of `labels` (the clustering loss). False gives the classification loss.

    Returns
    -------
    float

    Examples
    --------
    >>> gb.hamming_loss([-1, -1, 1, 1], [1, 1, 1, -1])
    0.25
    """
    error_count = count_label_errors(labels, eta)
    n = np.size(eta)
    return compute_clustering_loss(error_count, n) if up_to_sign else error_count / n


def compute_clustering_loss(error_count: Any, n: Any) -> Any:
    """Return min(error_count, n − error_count) / n, for scalars or for arrays that broadcast."""
    return (n - abs(n - 2 * error_count)) / (2 * n)


def compute_expected_error(proba: FloatArray) -> float:
    """Return the posterior expected error rate of `threshold_labels`, the mean of min(p, 1 − p) over (n,) `proba`."""
    return float(np.minimum(proba, 1 - proba).mean())


def count_label_errors(labels: ArrayLike, eta: ArrayLike) -> int:
    """Validate the (n,) `labels` and true states `eta`, and return the number of indices at which they differ."""
    if np.ma.is_masked(labels):
        raise ValueError("labels must be −1 or +1, but some are masked")
    labels = np.asarray(labels)
    eta = np.asarray(eta)
    if eta.ndim != 1 or labels.shape != eta.shape or not eta.size:
        raise ValueError(f"labels have shape {labels.shape} and the states {eta.shape}; both must be (n,), with n ≥ 1")
    if labels.dtype.kind not in "iuf" or eta.dtype.kind not in "iuf":
        raise ValueError(f"labels and states must be the numbers −1 and +1; got dtypes {labels.dtype} and {eta.dtype}")
    if not labels.dtype == eta.dtype == np.int64:
        labels = labels.astype(float)
        eta = eta.astype(float)
    error_count, invalid_count = count_mismatches(labels, eta)
    if invalid_count:
        _check_signs("labels", labels)
        _check_signs("states", eta)
    return error_count


def _check_signs(name: str, values: FloatArray) -> None:
    invalid_values = values[np.abs(values) != 1]
    if invalid_values.size:
        raise ValueError(f"{name} must be −1 or +1; got {invalid_values[0]}")


@kernel
def count_mismatches(labels: IntArray, eta: IntArray) -> tuple[int, int]:
    """Return the number of indices at which two (n,) arrays differ, and the number at which either is not ±1."""
    error_count = 0
    invalid_count = 0
    for i in range(len(eta)):
        error_count += labels[i] != eta[i]
        invalid_count += (abs(labels[i]) != 1) | (abs(eta[i]) != 1)
    return error_count, invalid_count


class Dwells(NamedTuple):
    """The maximal runs of equal labels within traces. Each field has one element per run."""

    start: IntArray  # index of the first observation
    length: IntArray  # in observations
    label: IntArray
    is_complete: BoolArray  # False if the start or the end of its trace censors it


def find_flip_indices(labels: IntArray, trace_offsets: IntArray) -> IntArray:
    """Return the indices i at which ``labels[i] != labels[i - 1]``. The start of a trace is not a flip.

    Parameters
    ----------
    labels : (n,) array
    trace_offsets : (trace_count + 1,) array of int
        Index of the first observation of each trace, followed by n.
    """
    is_flip = labels[1:] != labels[:-1]
    is_flip[trace_offsets[1:-1] - 1] = False
    return np.flatnonzero(is_flip) + 1


def compute_dwells(labels: IntArray, trace_offsets: IntArray) -> Dwells:
    """Return the run-length encoding of `labels`. The parameters are those of `find_flip_indices`."""
    edges = np.union1d(find_flip_indices(labels, trace_offsets), trace_offsets)
    is_flip = ~np.isin(edges, trace_offsets)
    starts = edges[:-1]
    return Dwells(starts, np.diff(edges), labels[starts], is_flip[:-1] & is_flip[1:])
