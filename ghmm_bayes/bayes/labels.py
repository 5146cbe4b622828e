"""`compute_posterior_labels`: the Bayes action for the clustering loss under the posterior of the parameters.

The objective E|⟨h, η⟩| is unchanged if the paths η of any draw of the parameters are negated. Each draw therefore gets
the sign, per trace, that aligns it with the other draws. The mean of the aligned paths is then computed by the
smoother, and sampled paths estimate only the correction for those whose agreement ⟨h, η⟩ is still negative.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ghmm_bayes.bayes.draws import Draws
from ghmm_bayes.bayes.user_draws import load_draws
from ghmm_bayes.inference.path_sampling import RunLengthPaths, draw_run_length_paths
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.rules import clustering
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed

_MAX_PATH_COUNT = 2000  # in each of two samples: one for the local search, and one to select among its results
_MAX_PATH_DRAW_COUNT = 250  # draws of the parameters from which each sample of paths is drawn


def compute_posterior_labels(
    idata: xr.DataTree, *, draws: int | None = None, seed: Seed = 0, model: Any = None, name: str | None = None
) -> IntArray:
    """Return the labels that minimize the posterior expected clustering loss.

    They maximize ``E[|⟨h, η⟩| given X]`` over labels h, as `clusterer_offline` does for known parameters. With few
    flips or a weak signal they have a lower risk than the thresholded `posterior_proba`; otherwise the two agree. The
    loss ignores the sign of each trace, so that sign is chosen to agree with `posterior_proba`.

    Parameters
    ----------
    idata, draws, model, name
        As in `posterior_proba`.
    seed : int or numpy.random.Generator, default 0
        For the posterior paths.

    Returns
    -------
    (n,) array of −1 and +1
    """
    aligned_draws = _AlignedDraws(load_draws(idata, model, name), draws)
    rng = np.random.default_rng(seed)
    trace_slices = [slice(start, end) for start, end in pairwise(aligned_draws.trace_offsets)]
    labels = threshold_labels(aligned_draws.proba)

    screening_paths = aligned_draws.sample_paths(clustering.SCREENING_PATH_COUNT, list(range(len(trace_slices))), rng)
    ambiguous_traces = [
        trace
        for trace, paths in screening_paths.items()
        if not clustering.is_agreement_positive(labels[trace_slices[trace]], paths)
    ]
    if not ambiguous_traces:
        return _orient_labels(labels, aligned_draws.proba, aligned_draws.trace_offsets)

    dwell_count = sum(len(screening_paths[trace].dwell_starts) for trace in ambiguous_traces)
    path_count = clustering.compute_affordable_path_count(2 * dwell_count, _MAX_PATH_COUNT)
    search_paths = aligned_draws.sample_paths(path_count, ambiguous_traces, rng)
    validation_paths = aligned_draws.sample_paths(path_count, ambiguous_traces, rng)
    for trace in ambiguous_traces:
        trace_slice = trace_slices[trace]
        labels[trace_slice] = _select_labels(
            labels[trace_slice],
            aligned_draws.aligned_proba[trace_slice],
            screening_paths[trace],
            search_paths[trace],
            validation_paths[trace],
        )
    return _orient_labels(labels, aligned_draws.proba, aligned_draws.trace_offsets)


def _select_labels(
    thresholded_labels: IntArray,
    aligned_proba: FloatArray,
    screening_paths: RunLengthPaths,
    search_paths: RunLengthPaths,
    validation_paths: RunLengthPaths,
) -> IntArray:
    """Return the labels of one trace that have the highest objective on `validation_paths`.

    With many flips and a weak signal, the local search overfits `search_paths`. Its results therefore compete with the
    thresholded and the constant labels on independent paths.
    """
    local_maxima = clustering.find_local_maxima(aligned_proba, screening_paths, search_paths)
    candidates = [thresholded_labels, threshold_labels(aligned_proba), np.ones_like(thresholded_labels)]
    candidates.extend(labels for _, labels in local_maxima)
    expected_states = 2 * aligned_proba - 1
    return max(
        candidates, key=lambda labels: clustering.estimate_objective(labels, expected_states, validation_paths)[0]
    )


def _orient_labels(labels: IntArray, proba: FloatArray, trace_offsets: IntArray) -> IntArray:
    """Negate the (n,) `labels` of each trace in which their expected agreement under `proba` is negative."""
    signs = _compute_agreement_signs(labels, 2 * proba - 1, trace_offsets)
    return labels * np.repeat(signs, np.diff(trace_offsets))


def _compute_agreement_signs(first: NDArray[Any], second: FloatArray, trace_offsets: IntArray) -> NDArray[np.int8]:
    """Return the (trace_count,) signs of the inner products of two (n,) arrays within each trace, with +1 for 0."""
    return np.where(np.add.reduceat(first * second, trace_offsets[:-1]) < 0, -1, 1).astype(np.int8)


class _AlignedDraws:
    """At most `max_draw_count` of `draws`, each with the signs that align its E[η] with the sum of the earlier ones.

    Attributes
    ----------
    proba, aligned_proba : (n,) arrays
        The mean of P(ηᵢ = +1 | X) over the draws, before and after the alignment.
    trace_offsets : (trace_count + 1,) array of int
    """

    def __init__(self, draws: Draws, max_draw_count: int | None) -> None:
        self._draws = draws
        self._draw_indices = draws.select_indices(max_draw_count)
        self._signs = []  # a (trace_count,) array for each draw
        self.trace_offsets = draws.observations.trace_offsets
        state_sum = np.zeros(len(draws.observations))
        aligned_state_sum = np.zeros(len(draws.observations))
        for draw in draws.iterate_draws(max_draw_count):
            expected_states = 2 * draw.compute_smoothed_proba() - 1
            signs = _compute_agreement_signs(expected_states, aligned_state_sum, self.trace_offsets)
            state_sum += expected_states
            aligned_state_sum += expected_states * np.repeat(signs, draws.observations.lengths)
            self._signs.append(signs)
        self.proba = (1 + state_sum / len(self._signs)) / 2
        self.aligned_proba = (1 + aligned_state_sum / len(self._signs)) / 2

    def sample_paths(self, path_count: int, traces: list[int], rng: np.random.Generator) -> dict[int, RunLengthPaths]:
        """Return about `path_count` aligned paths, and at least that many, for each trace index in `traces`."""
        draw_count = min(path_count, _MAX_PATH_DRAW_COUNT, len(self._draw_indices))
        paths_per_draw = -(-path_count // draw_count)
        batches: dict[int, list[RunLengthPaths]] = {trace: [] for trace in traces}
        for position in rng.choice(len(self._draw_indices), draw_count, replace=False):
            draw = self._draws.get_draw(self._draw_indices[position])
            trace_chains = list(draw.build_backward_chain().iterate_traces())
            for trace in traces:
                paths = draw_run_length_paths(trace_chains[trace], paths_per_draw, rng)
                batches[trace].append(paths._replace(final_states=self._signs[position][trace] * paths.final_states))
        return {trace: _concatenate_paths(trace_batches) for trace, trace_batches in batches.items()}


def _concatenate_paths(batches: list[RunLengthPaths]) -> RunLengthPaths:
    final_states, dwell_starts, path_offsets = zip(*batches, strict=True)
    dwell_counts = np.diff(path_offsets).ravel()  # all batches have the same number of paths
    return RunLengthPaths(
        np.concatenate(final_states), np.concatenate(dwell_starts), np.append(0, dwell_counts.cumsum())
    )
