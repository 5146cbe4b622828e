"""Rules for the clustering loss, which for labels h is (1 − |⟨h, η⟩|/n)/2.

Thresholding the filter or the smoother maximizes the expected *agreement* ⟨h, η⟩. With few flips or a weak signal, the
agreement can have either sign, and a rule that maximizes its expected absolute value has a lower risk.
"""

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.inference.backward_pass import BackwardChain
from ghmm_bayes.inference.initial_state_filters import needs_filter_mixture
from ghmm_bayes.inference.kim_filter import smooth_backward
from ghmm_bayes.inference.path_sampling import RunLengthPaths, compute_agreements, draw_run_length_paths, sum_paths
from ghmm_bayes.inference.posterior import build_backward_chain
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import check_observations
from ghmm_bayes.utils.jit import inline_kernel, kernel, reduction_kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed

SCREENING_PATH_COUNT = 32
_MAX_PATH_COUNT = 1000
_MAX_DWELL_COUNT = 2e7  # over all paths, which bounds the memory
_RANDOM_START_COUNT = 4
_MIN_AGREEMENT_Z_SCORE = 10  # above it, a negative agreement is negligible
_CENTRAL_BIN = 32  # index of the histogram bin around an agreement of 0, and the number of bins on each side of it


def clusterer_offline(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None, seed: Seed = 0) -> IntArray:
    """Return the offline Bayes rule for the clustering loss: the labels h that maximize ``E[|⟨h, η⟩| given X]``.

    The expectation is estimated from up to 1000 posterior paths, and maximized by local search from several starts.
    Each trace has its own global sign. The run time is linear in n.

    Parameters
    ----------
    X, model, lengths
        As in `smooth_proba`.
    seed : int or numpy.random.Generator, default 0
        For the posterior paths.

    Returns
    -------
    (n,) array of −1 and +1
    """
    chain = build_backward_chain(check_observations(X, model, lengths), model)
    return np.concatenate([_maximize_absolute_agreement(trace, seed) for trace in chain.iterate_traces()])


def _maximize_absolute_agreement(trace: BackwardChain, seed: Seed) -> IntArray:
    rng = np.random.default_rng(seed)
    proba = smooth_backward(*trace)
    smoother_labels = threshold_labels(proba)
    screening_paths = draw_run_length_paths(trace, SCREENING_PATH_COUNT, rng)
    if is_agreement_positive(smoother_labels, screening_paths):
        return smoother_labels

    path_count = compute_affordable_path_count(len(screening_paths.dwell_starts), _MAX_PATH_COUNT)
    paths = draw_run_length_paths(trace, path_count, rng)
    _, best_labels = max(find_local_maxima(proba, screening_paths, paths), key=lambda maximum: maximum[0])
    return best_labels


def is_agreement_positive(labels: IntArray, screening_paths: RunLengthPaths) -> bool:
    """Return whether ⟨labels, η⟩ is almost surely positive. If so, the thresholded smoother is optimal."""
    agreements = compute_agreements(labels, screening_paths)
    return bool(agreements.mean() > _MIN_AGREEMENT_Z_SCORE * agreements.std() > 0)


def compute_affordable_path_count(screening_dwell_count: int, max_path_count: int) -> int:
    """Return how many paths fit the memory limit, if `SCREENING_PATH_COUNT` have `screening_dwell_count` dwells."""
    path_count = _MAX_DWELL_COUNT * SCREENING_PATH_COUNT / screening_dwell_count
    return int(np.clip(path_count, SCREENING_PATH_COUNT, max_path_count))


def find_local_maxima(
    proba: FloatArray, screening_paths: RunLengthPaths, paths: RunLengthPaths
) -> list[tuple[float, IntArray]]:
    """Return local maxima (objective, labels) of E|⟨h, η⟩| for a trace whose `paths` have the (n,) marginals `proba`.

    The searches start from the thresholded `proba`, from constant labels, and from some of the `screening_paths`.
    """
    n = len(proba)
    initial_labelings = [threshold_labels(proba), np.ones(n, np.int64)]
    for index in range(_RANDOM_START_COUNT):
        initial_labelings.append(sum_paths(screening_paths, np.array([index]), n))
    expected_states = 2 * proba - 1
    return [_find_local_maximum(labels, expected_states, paths) for labels in initial_labelings]


@kernel
def estimate_objective(labels: IntArray, expected_states: FloatArray, paths: RunLengthPaths) -> tuple[float, IntArray]:
    """Return an estimate of E|⟨h, η⟩|, and the indices of the `paths` that have ⟨h, η⟩ < 0.

    h is `labels` with the sign that makes ⟨h, E[η]⟩ nonnegative. E|⟨h, η⟩| = ⟨h, E[η]⟩ − 2·E[min(⟨h, η⟩, 0)], and the
    smoother gives E[η] exactly as `expected_states`, so only the last term uses `paths`.
    """
    expected_agreement = (labels * expected_states).sum()
    agreements = compute_agreements(labels, paths)
    if expected_agreement < 0:
        agreements = -agreements
    negative_indices = np.flatnonzero(agreements < 0)
    return abs(expected_agreement) - 2 / len(agreements) * agreements[negative_indices].sum(), negative_indices


@kernel
def _find_local_maximum(labels: IntArray, expected_states: FloatArray, paths: RunLengthPaths) -> tuple[float, IntArray]:
    """Iterate h ← sign(E[η·sign⟨h, η⟩]), which never decreases E|⟨h, η⟩|. Return that objective and h."""
    best_objective = -np.inf
    best_labels = labels
    path_weight = 2 / len(paths.final_states)
    while True:
        if (labels * expected_states).sum() < 0:
            labels = -labels
        objective, negative_indices = estimate_objective(labels, expected_states, paths)
        if not objective > best_objective:
            return best_objective, best_labels
        best_objective = objective
        best_labels = labels
        labels = np.where(expected_states >= path_weight * sum_paths(paths, negative_indices, len(labels)), 1, -1)


def clusterer_online(X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
    """Return the labels of a greedy online rule for the clustering loss, the best such rule that is known.

    With A the agreement ⟨h, η⟩ of the earlier labels, label i is sign(E[ηᵢ·sign(A) given X₁…Xᵢ]), which maximizes the
    next expected absolute agreement. Being greedy, it is not the Bayes rule. The run time is linear in n.

    Parameters
    ----------
    X, model, lengths
        As in `smooth_proba`. The model must have no drift, and at most one lag if its jumps are sharp.

    Returns
    -------
    (n,) array of −1 and +1
    """
    observations = check_observations(X, model, lengths)
    if needs_filter_mixture(model):
        raise ValueError(
            "clusterer_online does not support a model with drift, or with jumps='sharp' and more than one lag. "
            "Use filter_proba."
        )
    traces = build_backward_chain(observations, model).iterate_traces()
    return np.concatenate([_label_greedily(trace.filtered_proba, trace.backward_proba) for trace in traces])


@kernel
def _label_greedily(filtered_proba: FloatArray, backward_proba: FloatArray) -> IntArray:
    """Filter the pair (state, agreement A so far), and choose each label from it.

    There is one histogram of A given each state η. Its bin j represents A = (j − _CENTRAL_BIN)·bin_width + η·offset. A
    new label therefore changes only `offset`, so mass does not diffuse between bins. `bin_width` doubles as the range
    of A grows.
    """
    if_positive = np.zeros(2 * _CENTRAL_BIN + 1)
    if_negative = np.zeros(2 * _CENTRAL_BIN + 1)
    if_positive[_CENTRAL_BIN] = if_negative[_CENTRAL_BIN] = 1.0
    labels = np.empty(len(backward_proba), np.int64)
    bin_width = 1
    offset = 0
    for i in range(len(labels)):
        backward_if_negative = backward_proba[i, 0]
        backward_if_positive = backward_proba[i, 1]
        for j in range(len(if_positive)):
            from_positive = if_positive[j] + 1e-200  # avoids subnormal numbers, which are slow
            from_negative = if_negative[j] + 1e-200
            if_positive[j] = from_positive * backward_if_positive + from_negative * (1 - backward_if_positive)
            if_negative[j] = from_positive * backward_if_negative + from_negative * (1 - backward_if_negative)
        if i == _CENTRAL_BIN * bin_width:
            if_positive = _merge_bins(if_positive)
            if_negative = _merge_bins(if_negative)
            bin_width *= 2
        proba = filtered_proba[i]
        mean_sign_if_positive = _compute_mean_sign(if_positive, offset / bin_width)
        mean_sign_if_negative = _compute_mean_sign(if_negative, -offset / bin_width)
        score = proba * mean_sign_if_positive - (1 - proba) * mean_sign_if_negative
        if score == 0:  # the filter breaks a tie
            score = proba - 0.5
        labels[i] = 1 if score >= 0 else -1
        offset += labels[i]
        if 2 * abs(offset) > bin_width:
            _shift_bins(if_positive, offset > 0)
            _shift_bins(if_negative, offset < 0)
            offset -= bin_width * np.sign(offset)
    return labels


@reduction_kernel
def _compute_mean_sign(histogram: FloatArray, central_offset: float) -> float:
    """Return E[sign(A)], with A uniform in the central bin, whose midpoint lies `central_offset` bin widths from 0."""
    mass_below = mass_above = 0.0
    for j in range(_CENTRAL_BIN):
        mass_below += histogram[j]
        mass_above += histogram[_CENTRAL_BIN + 1 + j]
    return mass_above - mass_below + 2 * central_offset * histogram[_CENTRAL_BIN]


@inline_kernel
def _shift_bins(histogram: FloatArray, is_upward: bool) -> None:
    """Shift `histogram` by one bin in place. The outermost bin absorbs the mass that would leave the range."""
    bins = histogram[::-1] if is_upward else histogram[::1]  # numba needs the same array layout in both branches
    bins[0] += bins[1]
    for j in range(1, len(bins) - 1):
        bins[j] = bins[j + 1]
    bins[-1] = 0


@kernel
def _merge_bins(histogram: FloatArray) -> FloatArray:
    """Return the histogram with bins of twice the width. Every other old bin is split between two new ones."""
    merged = np.zeros(len(histogram))
    for j in range(len(histogram)):
        merged[(j + _CENTRAL_BIN) // 2] += histogram[j] / 2
        merged[(j + _CENTRAL_BIN + 1) // 2] += histogram[j] / 2
    return merged
