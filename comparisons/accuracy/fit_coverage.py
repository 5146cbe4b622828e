"""Measure how often the 95% intervals of `Fit.estimates` cover the true snr and flip probabilities.

Usage: python comparisons/accuracy/fit_coverage.py [SCENARIO ...]

Each data set has its own random setting. n is log-uniform from 500 to 10,000, d is log-uniform from 1 to n/5, and δ is
log-uniform from 10/n to 0.2. The snr is log-uniform from the limit max(10δ, 4√(2δd/n)) to 20. `SCENARIOS` lists the
departures from this design.

Writes fit_coverage.csv in this directory, and keeps the rows of the scenarios that are not run. Each scenario has a row
for all its data sets, and the large ones also have a row for each quartile of d/n. If some fits have weak evidence,
another row excludes them.

    reported       data sets with evidence of two states; the others have no intervals
    snr, up, down  fraction of the reported intervals that contain the true value
    *_low          one-sided 95% lower confidence bound of that fraction (Clopper–Pearson)
"""

import math
import sys
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import ghmm_bayes as gb

OUTPUT_PATH = Path(__file__).with_suffix(".csv")
MAX_DELTA = 0.2
MAX_SNR = 20
TRACE_LENGTH = 40
MIN_QUARTILE_DATASETS = 400  # of a scenario that is split into quartiles
QUARTILE_NAMES = [f"quartile {number}" for number in range(1, 5)]
QUANTITIES = ["snr", "up", "down"]


@dataclass(frozen=True)
class Scenario:
    """A distribution of settings, and the fit that is applied to them."""

    dataset_count: int
    standard: bool = False
    is_d_uniform: bool = False  # instead of log-uniform
    is_below_limit: bool = False  # the snr is then log-uniform from a quarter of its limit to the limit
    min_n: int = 500
    max_n: int = 10_000
    max_d: int = 2000
    noise: dict = field(default_factory=dict)  # arguments of `gb.Model`
    start: float | None = None  # if given, the data are traces of `TRACE_LENGTH` observations
    model: gb.Model | None = None  # a fixed model with n = 1000, instead of a random setting


SCENARIOS = {
    "standard": Scenario(2000, standard=True),
    "standard, uniform d": Scenario(1400, standard=True, is_d_uniform=True, max_n=2500),
    "standard, uniform d, large n": Scenario(80, standard=True, is_d_uniform=True, min_n=2500),
    "standard, below limit": Scenario(500, standard=True, is_below_limit=True, max_n=2500),
    "general": Scenario(400),
    "general, uniform d": Scenario(100, is_d_uniform=True, max_n=2500),
    "general, below limit": Scenario(100, is_below_limit=True, max_n=2500),
    "common start": Scenario(200, start=1.0, max_n=2500),
    "start 0.7": Scenario(100, start=0.7, max_n=2500),
    "filtered, fixed": Scenario(300, model=gb.Model(1.5, 0.01, ar=[0.7])),
    "filtered": Scenario(80, max_n=2500, noise={"ar": [0.7]}),
    "sharp": Scenario(200, max_n=2500, max_d=4, noise={"ar": [0.7], "jumps": "sharp"}),
    "drift": Scenario(200, max_n=2500, max_d=4, noise={"drift": [0, 0.7]}),
}


def draw_log_uniform(low, high, rng):
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def draw_setting(scenario, rng):
    """Return a model and a number of observations."""
    if scenario.model:
        return scenario.model, 1000
    n = round(draw_log_uniform(scenario.min_n, scenario.max_n, rng))
    if scenario.start is not None:
        n = TRACE_LENGTH * math.ceil(n / TRACE_LENGTH)
    max_d = min(n // 5, scenario.max_d)
    d = int(rng.uniform(1, max_d + 1) if scenario.is_d_uniform else draw_log_uniform(1, max_d + 1, rng))
    delta = draw_log_uniform(10 / n, MAX_DELTA, rng)
    snr_limit = max(10 * delta, 4 * math.sqrt(2 * delta * d / n))
    snr_range = (snr_limit / 4, snr_limit) if scenario.is_below_limit else (snr_limit, MAX_SNR)
    snr = draw_log_uniform(*snr_range, rng)
    direction = rng.normal(size=d)
    theta = direction * math.sqrt(snr) / np.linalg.norm(direction)
    return gb.Model(theta, delta, start=scenario.start, **scenario.noise), n


def evaluate_dataset(scenario, rng):
    """Fit one data set, and return whether each interval covers. Without intervals those entries are NaN."""
    model, n = draw_setting(scenario, rng)
    lengths = None if scenario.start is None else [TRACE_LENGTH] * (n // TRACE_LENGTH)
    X, _ = model.simulate(n, rng, lengths=lengths)
    fit = gb.fit(X, standard=scenario.standard, lengths=lengths)
    result_row = {"aspect_ratio": model.d / n, "evidence": fit.evidence} | dict.fromkeys(QUANTITIES, math.nan)
    if fit.evidence != "none":
        for name in QUANTITIES:  # up equals down, so the orientation of the states does not matter
            interval = fit.estimates.loc[name]
            result_row[name] = float(interval.low <= getattr(model, name) <= interval.high)
    return result_row


def summarize_coverage(datasets):
    reported = datasets.dropna()
    summary = {"max_aspect_ratio": datasets.aspect_ratio.max(), "datasets": len(datasets), "reported": len(reported)}
    for name in QUANTITIES:
        test = stats.binomtest(int(reported[name].sum()), len(reported), alternative="greater")
        summary[name] = test.statistic
        summary[f"{name}_low"] = test.proportion_ci().low
    return summary


def tabulate_scenario(name):
    scenario = SCENARIOS[name]
    rngs = np.random.default_rng(list(name.encode())).spawn(scenario.dataset_count)
    datasets = pd.DataFrame([evaluate_dataset(scenario, rng) for rng in rngs])
    groups = {"all": datasets}
    if (datasets.evidence == "weak").any():
        groups["clear evidence"] = datasets[datasets.evidence == "clear"]
    if len(datasets) >= MIN_QUARTILE_DATASETS:
        groups |= dict(list(datasets.groupby(pd.qcut(datasets.aspect_ratio, 4, labels=QUARTILE_NAMES))))
    return pd.DataFrame([{"scenario": name, "subset": key, **summarize_coverage(rows)} for key, rows in groups.items()])


def main():
    names = sys.argv[1:] or list(SCENARIOS)
    if any(name not in SCENARIOS for name in names):
        sys.exit(f"{__doc__}\nScenarios: {list(SCENARIOS)}")
    tables = dict(list(pd.read_csv(OUTPUT_PATH).groupby("scenario"))) if OUTPUT_PATH.exists() else {}
    for name in names:
        tables[name] = tabulate_scenario(name)
        print(tables[name].to_string(index=False, float_format="%.3f"), flush=True)
        table = pd.concat([tables[scenario_name] for scenario_name in SCENARIOS if scenario_name in tables])
        table.to_csv(OUTPUT_PATH, index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
