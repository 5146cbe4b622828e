"""Posterior predictive checks of the residuals and the dwell times."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from ghmm_bayes.bayes.draws import PathSample
from ghmm_bayes.bayes.user_draws import load_draws
from ghmm_bayes.estimation.diagnostics.model_checks import compute_autocorrelation
from ghmm_bayes.metrics import compute_dwells
from ghmm_bayes.utils.formatting import DisplayMixin
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed, check_integer

type Curves = dict[str, FloatArray]  # by the name of a check: the points of its curve, or its values at those points

_SIGNIFICANCE_LEVEL = 0.01
_MIN_DRAW_COUNT = 10
_MAX_LAG = 20
_MIN_REPLICATE_SD = 1e-9  # prevents a division by 0 where a curve is the same for all replicates


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(DisplayMixin):
    """Test statistics of the data and of posterior predictive replicates, as `predictive_check` returns them.

    Attributes
    ----------
    curves : pandas.DataFrame
        For each `check` and point `x`: the `observed` value, and the replicates' `median` and 95% interval from `low`
        to `high`. The checks are:

        - "autocorrelation": that of the residuals, at lag x.
        - "dwell times": the fraction of dwells that are longer than x times the mean dwell time of their state.
        - "residuals": their quantile at the probability whose standard normal quantile is x.
        - "balance": the log-ratio of the mean dwell times in +1 and in −1, each relative to its expected value.
    p_values : pandas.Series
        For each check, the fraction of draws in which the replicate's curve deviates at least as much as the data's.
        The deviation is the largest standardized distance from the replicates' median.
    """

    curves: pd.DataFrame
    p_values: pd.Series

    def build_sections(self) -> list[str | pd.DataFrame]:
        failed_checks = self.p_values.index[self.p_values < _SIGNIFICANCE_LEVEL]
        if failed_checks.empty:
            summary = (
                f"None of these {len(self.p_values)} checks detects a misfit at the {_SIGNIFICANCE_LEVEL:.0%} level. "
                "The model may still be wrong in ways that they do not test."
            )
        else:
            summary = f"The model does not reproduce: {', '.join(failed_checks)}."
        return [summary, self.p_values.reset_index()]


def predictive_check(
    idata: xr.DataTree, *, draws: int = 200, seed: Seed = 0, model: Any = None, name: str | None = None
) -> PredictiveCheck:
    """Compare the residuals and the dwell times of the data with those of replicates from the posterior predictive.

    For each draw of the parameters, one state path is sampled given the data, and one given a replicate of the whole
    data set. The statistics are computed from those paths. With several channels, the residuals are projected on the
    direction that separates the states.

    Parameters
    ----------
    idata, model, name
        As in `posterior_proba`.
    draws : int, default 200
        Number of evenly spaced posterior draws, at least 10.
    seed : int or numpy.random.Generator, default 0

    Returns
    -------
    PredictiveCheck
        `ghmm_bayes.plots.predictive` plots it.
    """
    posterior_draws = load_draws(idata, model, name)
    rng = np.random.default_rng(seed)
    trace_offsets = posterior_draws.observations.trace_offsets
    grids = _build_grids(len(posterior_draws.observations))
    observed_curves = []
    replicated_curves = []
    for draw in posterior_draws.iterate_draws(check_integer("draws", draws, _MIN_DRAW_COUNT)):
        observed_curves.append(_compute_curves(draw.sample_path(rng, use_replicate=False), trace_offsets, grids))
        replicated_curves.append(_compute_curves(draw.sample_path(rng, use_replicate=True), trace_offsets, grids))

    tables = []
    p_values = {}
    for check, grid in grids.items():
        observed = np.array([curves[check] for curves in observed_curves])  # (draw_count, len(grid))
        replicated = np.array([curves[check] for curves in replicated_curves])
        lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975], axis=0)
        p_values[check] = _compute_p_value(observed, replicated, median)
        columns = {
            "check": check,
            "x": grid,
            "observed": np.median(observed, axis=0),
            "low": lower,
            "median": median,
            "high": upper,
        }
        tables.append(pd.DataFrame(columns))
    p_value_series = pd.Series(p_values, name="p_value").rename_axis("check")
    return PredictiveCheck(pd.concat(tables, ignore_index=True), p_value_series)


def _build_grids(n: int) -> Curves:
    """Return the points at which each check's curve is evaluated, for `n` observations."""
    return {
        "autocorrelation": np.arange(1.0, min(_MAX_LAG, n - 1) + 1),
        "dwell times": np.linspace(0.25, 3, 12),
        "residuals": np.linspace(-3, 3, 13),
        "balance": np.zeros(1),  # a single statistic
    }


def _compute_curves(sample: PathSample, trace_offsets: IntArray, grids: Curves) -> Curves:
    """Return the values of each check's curve, as `PredictiveCheck` defines them."""
    dwells = compute_dwells(sample.path, trace_offsets)
    # The sum of the exit probabilities over a dwell is its length in units of the mean dwell time of its state.
    relative_lengths = np.add.reduceat(sample.exit_proba, dwells.start)
    mean_relative_lengths = {}
    for state in (-1, 1):
        state_lengths = relative_lengths[dwells.label == state]
        mean_relative_lengths[state] = (state_lengths.sum() + 1) / (len(state_lengths) + 1)  # with one pseudo-dwell
    return {
        "autocorrelation": compute_autocorrelation(sample.residuals, len(grids["autocorrelation"])),
        "dwell times": (relative_lengths[:, None] > grids["dwell times"]).mean(axis=0),
        "residuals": np.nanquantile(sample.residuals, ndtr(grids["residuals"])),
        "balance": np.log([mean_relative_lengths[1] / mean_relative_lengths[-1]]),
    }


def _compute_p_value(observed: FloatArray, replicated: FloatArray, median: FloatArray) -> float:
    """Return the posterior predictive p-value of (draw_count, m) curves. `median` is that of `replicated`."""
    replicate_sds = replicated.std(axis=0).clip(_MIN_REPLICATE_SD)
    observed_deviations = np.abs((observed - median) / replicate_sds).max(axis=1)
    replicated_deviations = np.abs((replicated - median) / replicate_sds).max(axis=1)
    return float(np.mean(replicated_deviations >= observed_deviations))
