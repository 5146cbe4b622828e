"""The losses of labels in a simulation: the counted loss, and its Rao–Blackwellised version, the expected loss.

Let h be the fraction of labels that differ from the true states. The *counted loss* is the clustering loss
min(h, 1 − h) = h − max(2h − 1, 0).

The *expected loss* replaces the first h by its posterior expectation E[h | X]. For any method it has the same mean as
the counted loss, and a much smaller variance. The *expected online loss* conditions each label's error on the
observations up to that label only. That lowers the variance further, but is unbiased only for an online method.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ghmm_bayes.inference.path_sampling import RunLengthPaths, compute_agreements, draw_run_length_paths
from ghmm_bayes.inference.posterior import build_backward_chain, compute_filtered_proba, compute_smoothed_proba
from ghmm_bayes.metrics import compute_clustering_loss, count_mismatches
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.jit import reduction_kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

_POSTERIOR_PATH_COUNT = 100


class TruePosterior:
    """The posterior of the states under the true model, for a batch of replicates. It is computed lazily.

    Parameters
    ----------
    X : (replicate_count * n,) or (replicate_count * n, d) array
        The replicates, concatenated.
    model : Model
    replicate_count : int
    compute_path_seed : callable or None
        Maps the index of a replicate within the batch to a seed for drawing posterior paths. Pass None if the global
        sign is nearly certain, in which case paths would not reduce the variance.
    """

    def __init__(
        self, X: FloatArray, model: Model, replicate_count: int, compute_path_seed: Callable[[int], Any] | None
    ) -> None:
        n = len(X) // replicate_count
        self._shape = (replicate_count, n)
        self._observations = Observations(X.reshape(len(X), -1), trace_offsets=n * np.arange(replicate_count + 1))
        self._model = model
        self._compute_path_seed = compute_path_seed

    @functools.cached_property
    def filtered_proba(self) -> FloatArray:
        """The (replicate_count, n) probabilities P(ηᵢ = +1 | X₁, …, Xᵢ)."""
        return compute_filtered_proba(self._observations, self._model).reshape(self._shape)

    @functools.cached_property
    def smoothed_proba(self) -> FloatArray:
        """The (replicate_count, n) probabilities P(ηᵢ = +1 | X)."""
        return compute_smoothed_proba(self._observations, self._model).reshape(self._shape)

    @functools.cached_property
    def paths(self) -> list[RunLengthPaths]:
        """Draws from the posterior of each replicate, or an empty list without `compute_path_seed`."""
        if self._compute_path_seed is None:
            return []
        paths = []
        for index, chain in enumerate(build_backward_chain(self._observations, self._model).iterate_traces()):
            rng = np.random.default_rng(self._compute_path_seed(index))
            paths.append(draw_run_length_paths(chain, _POSTERIOR_PATH_COUNT, rng))
        return paths

    def store_reference_proba(self, reference_name: str, proba: FloatArray) -> None:
        """Store the (replicate_count, n) `proba` of "bayes_online" or "bayes_offline", to avoid computing it again."""
        if reference_name == "bayes_online":
            self.filtered_proba = proba
        elif reference_name == "bayes_offline":
            self.smoothed_proba = proba


def compute_losses(
    labels: IntArray, states: IntArray, posterior: TruePosterior | None, is_causal: bool
) -> dict[str, FloatArray]:
    """Return the losses of each replicate in a batch.

    Parameters
    ----------
    labels, states : (replicate_count, n) arrays of −1 and +1
        The estimated and the true states.
    posterior : TruePosterior or None
        Without it there are no expected losses.
    is_causal : bool
        Whether no label, nor the global sign of the labels, depends on later observations.

    Returns
    -------
    dict of (replicate_count,) arrays
        The losses that are defined, by their names in `SCORE_COLUMNS`.
    """
    n = labels.shape[1]
    error_counts = _count_lagged_mismatches(labels, states, 0)
    losses = {"loss": compute_clustering_loss(error_counts, n), "classification_loss": error_counts / n}
    if posterior is None:
        return losses
    losses["expected_loss"] = _compute_expected_loss(labels, error_counts, posterior)
    if is_causal and not posterior.paths:  # this loss allows no choice of sign, so the sign must be nearly certain
        expected_counts = _sum_error_probabilities(labels, posterior.filtered_proba)
        losses["expected_online_loss"] = (expected_counts - np.maximum(2 * error_counts - n, 0)) / n
    return losses


def count_flips(states: IntArray) -> FloatArray:
    """Return the (replicate_count,) numbers of flips in the (replicate_count, n) array `states`."""
    return _count_lagged_mismatches(states, states, 1)


def _compute_expected_loss(labels: IntArray, error_counts: FloatArray, posterior: TruePosterior) -> FloatArray:
    """Return E[h | X] − max(2h − 1, 0) for each replicate."""
    n = labels.shape[1]
    # The clustering loss is invariant to the global sign. The sign with E[h | X] ≤ 1/2 depends only on X, so choosing
    # it adds no bias, and it makes the second term zero in most replicates.
    expected_counts = _sum_error_probabilities(labels, posterior.smoothed_proba)
    signs = np.where(2 * expected_counts <= n, 1, -1)
    if (signs < 0).any():
        expected_counts = _sum_error_probabilities(signs[:, None] * labels, posterior.smoothed_proba)

    # n·(2h − 1) equals −⟨labels, η⟩. Where posterior paths were drawn, the second term is averaged over them.
    corrections = np.maximum(signs * (2 * error_counts - n), 0)
    for index, paths in enumerate(posterior.paths):
        agreements = compute_agreements(labels[index], paths)
        corrections[index] = np.maximum(-signs[index] * agreements, 0).mean()
    return (expected_counts - corrections) / n


@reduction_kernel
def _count_lagged_mismatches(first: IntArray, second: IntArray, lag: int) -> FloatArray:
    """Return, for each replicate r, the number of i with ``first[r, i + lag] != second[r, i]``."""
    counts = np.empty(len(first))
    for replicate_index in range(len(first)):
        counts[replicate_index] = count_mismatches(
            first[replicate_index][lag:], second[replicate_index][: second.shape[1] - lag]
        )[0]
    return counts


@reduction_kernel
def _sum_error_probabilities(labels: IntArray, proba: FloatArray) -> FloatArray:
    """Return the expected number of wrong labels in each replicate, if state i is +1 with probability `proba`."""
    sums = np.empty(len(labels))
    for replicate_index in range(len(labels)):
        replicate_labels = labels[replicate_index]
        replicate_proba = proba[replicate_index]
        total = 0.0
        for i in range(len(replicate_labels)):
            total += 1 - replicate_proba[i] if replicate_labels[i] > 0 else replicate_proba[i]
        sums[replicate_index] = total
    return sums
