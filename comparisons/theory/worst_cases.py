"""Search for the largest ratio of each rule's exact risk to the Bayes risk, and write worst_cases.csv.

Each search evaluates a logarithmic grid of snr and delta, and runs Nelder–Mead from the five points with the largest
ratios. The window rules have finer grids, because their risks jump wherever the window width changes.

Usage: python comparisons/theory/worst_cases.py
"""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from ghmm_bayes.theory import exact_risk
from ghmm_bayes.theory.methods import get_reference_method

OUTPUT_PATH = Path(__file__).with_name("worst_cases.csv")
START_COUNT = 5
MAX_EVALUATION_COUNT = 100  # for each start


class Search(NamedTuple):
    """A method, and the region in which its ratio to the Bayes risk is maximized."""

    method: str
    snr_range: tuple[float, float]
    delta_range: tuple[float, float]
    grid_shape: tuple[int, int]  # the number of values of snr and of delta


SEARCHES = [
    Search("online_barrier", (1e-6, 1e3), (1e-15, 0.5), (28, 20)),
    Search("offline_barrier", (1e-6, 1e3), (1e-15, 0.5), (28, 20)),
    Search("online_window", (1e-3, 1), (1e-12, 0.5), (90, 60)),
    Search("offline_window", (1e-3, 1), (1e-3, 0.5), (60, 40)),
    Search("offline_window", (1e-3, 1), (1e-6, 0.5), (60, 40)),
    Search("offline_window", (1e-3, 1), (1e-12, 0.5), (60, 40)),
    Search("centered_window", (1e-3, 1), (1e-3, 0.5), (60, 40)),
    Search("centered_window", (1e-3, 1), (1e-6, 0.5), (60, 40)),
    Search("centered_window", (1e-3, 1), (1e-12, 0.5), (60, 40)),
]


def find_worst_case(search: Search) -> dict[str, str | float]:
    """Return one table row: the searched region, the largest ratio, and the snr and delta at which it occurs."""
    reference = get_reference_method(search.method)
    bounds = np.array([search.snr_range, search.delta_range])
    log_bounds = np.log(bounds)

    def convert_to_parameters(log_parameters: np.ndarray) -> dict[str, float]:
        snr, delta = np.clip(np.exp(log_parameters), bounds[:, 0], bounds[:, 1])  # exp can round past a bound
        return {"snr": snr, "delta": delta}

    def compute_negative_ratio(log_parameters: np.ndarray) -> float:
        parameters = convert_to_parameters(log_parameters)
        return -exact_risk(search.method, **parameters) / exact_risk(reference, **parameters)

    log_snr_grid = np.linspace(*log_bounds[0], search.grid_shape[0])
    log_delta_grid = np.linspace(*log_bounds[1], search.grid_shape[1])
    starts = sorted(itertools.product(log_snr_grid, log_delta_grid), key=compute_negative_ratio)[:START_COUNT]
    options = {"maxfev": MAX_EVALUATION_COUNT}
    results = [
        minimize(compute_negative_ratio, start, method="Nelder-Mead", bounds=log_bounds, options=options)
        for start in starts
    ]
    best_result = min(results, key=lambda result: result.fun)
    return {
        "method": search.method,
        "snr_from": search.snr_range[0],
        "snr_to": search.snr_range[1],
        "delta_from": search.delta_range[0],
        "delta_to": search.delta_range[1],
        "ratio": -best_result.fun,
        **convert_to_parameters(best_result.x),
    }


def main() -> None:
    table = pd.DataFrame([find_worst_case(search) for search in SEARCHES])
    table.to_csv(OUTPUT_PATH, index=False)
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
