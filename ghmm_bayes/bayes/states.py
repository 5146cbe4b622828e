"""The posterior of the states and of the flips. Draws are processed one at a time, so no draws × n array is stored."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ghmm_bayes.bayes.draws import Draws
from ghmm_bayes.bayes.user_draws import load_draws
from ghmm_bayes.inference.backward_pass import draw_path
from ghmm_bayes.metrics import find_flip_indices, threshold_labels
from ghmm_bayes.utils.formatting import DisplayMixin
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed

_MAX_DISPLAYED_FLIPS = 20


def posterior_proba(
    idata: xr.DataTree, *, draws: int | None = None, model: Any = None, name: str | None = None
) -> FloatArray:
    """Return the state probabilities P(ηᵢ = +1 | X), averaged over the posterior draws of the parameters.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample_posterior`, or of ``pm.sample`` on a custom model.
    draws : int, optional
        Use only this many evenly spaced draws. By default all are used.
    model : pymc.Model, optional
        The custom model; by default, the one in context. If entire chains differ by label switching, they are first
        given the same labelling.
    name : str, optional
        The name of the `TwoStateHMM` variable, if `model` has several.

    Returns
    -------
    (n,) array
    """
    return _average_smoothed_proba(load_draws(idata, model, name), draws)


def _average_smoothed_proba(draws: Draws, max_draw_count: int | None) -> FloatArray:
    proba_sum = np.zeros(len(draws.observations))
    draw_count = 0
    for draw in draws.iterate_draws(max_draw_count):
        proba_sum += draw.compute_smoothed_proba()
        draw_count += 1
    return proba_sum / draw_count


@dataclass(frozen=True, eq=False, repr=False)
class Flips(DisplayMixin):
    """The posterior of the number and the times of the flips, as `posterior_flips` returns it.

    Attributes
    ----------
    counts : array of int
        The number of flips in each sampled path.
    times : pandas.DataFrame
        One row for each flip of the labels, which are the thresholded `posterior_proba`. `row` is the index of the
        first observation after the flip, and `to` is the new state. `probability` is the posterior probability of a
        flip to that state between the two neighbouring flips. `low` and `high` are a 95% interval for its index.
    """

    counts: IntArray
    times: pd.DataFrame

    def build_sections(self) -> list[str | pd.DataFrame]:
        lower, median, upper = np.quantile(self.counts, [0.025, 0.5, 0.975], method="inverted_cdf")
        summary = f"About {median} flips (95% interval {lower} to {upper}); the labels have {len(self.times)}."
        if self.times.empty:
            return [summary]
        return [summary, self.times.head(_MAX_DISPLAYED_FLIPS)]


def posterior_flips(
    idata: xr.DataTree, *, draws: int = 400, seed: Seed = 0, model: Any = None, name: str | None = None
) -> Flips:
    """Sample state paths from the posterior, and compute intervals for the number of flips and for their times.

    Parameters
    ----------
    idata, model, name
        As in `posterior_proba`.
    draws : int, default 400
        Number of evenly spaced posterior draws. One path is sampled for each.
    seed : int or numpy.random.Generator, default 0

    Returns
    -------
    Flips
    """
    posterior_draws = load_draws(idata, model, name)
    rng = np.random.default_rng(seed)
    trace_offsets = posterior_draws.observations.trace_offsets
    labels = threshold_labels(_average_smoothed_proba(posterior_draws, draws))
    flip_indices = find_flip_indices(labels, trace_offsets)
    new_states = labels[flip_indices]

    # A sampled flip can match a flip of the labels only between the neighbouring flips or trace boundaries.
    dwell_edges = np.union1d(flip_indices, trace_offsets)
    edge_positions = np.searchsorted(dwell_edges, flip_indices)
    previous_edges = dwell_edges[edge_positions - 1]
    next_edges = dwell_edges[edge_positions + 1]

    flip_counts = []
    matched_indices = []
    for draw in posterior_draws.iterate_draws(draws):
        path = draw_path(*draw.build_backward_chain(), rng)
        path_flip_indices = find_flip_indices(path, trace_offsets)
        flip_counts.append(len(path_flip_indices))
        nearest_indices = np.empty(len(flip_indices))
        for state in (-1, 1):
            candidates = path_flip_indices[path[path_flip_indices] == state]
            nearest_indices[new_states == state] = _find_nearest(candidates, flip_indices[new_states == state])
        is_match = (previous_edges < nearest_indices) & (nearest_indices < next_edges)
        matched_indices.append(np.where(is_match, nearest_indices, np.nan))

    matches = pd.DataFrame(matched_indices)  # one row per path, and one column per flip of the labels
    times = pd.DataFrame(
        {
            "row": flip_indices,
            "to": new_states,
            "probability": matches.notna().mean(),
            "low": matches.quantile(0.025, interpolation="lower"),
            "high": matches.quantile(0.975, interpolation="higher"),
        }
    )
    return Flips(np.array(flip_counts), times.astype({"low": "Int64", "high": "Int64"}))


def _find_nearest(candidates: IntArray, targets: IntArray) -> FloatArray:
    """Return the nearest of the sorted `candidates` to each of `targets`, or infinity if there is no candidate."""
    padded_candidates = np.append(candidates, np.inf)
    midpoints = (padded_candidates[:-1] + padded_candidates[1:]) / 2
    return padded_candidates[np.searchsorted(midpoints, targets)]
