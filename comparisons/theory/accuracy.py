"""Measure the numerical error, memory use and run time of the exact risks, as quoted in the manual.

Usage: python comparisons/theory/accuracy.py
"""

import functools
import itertools
import timeit
import tracemalloc

import numpy as np
from hmmlearn.hmm import GaussianHMM

from ghmm_bayes.theory import METHODS, exact_risk
from ghmm_bayes.theory.bayes_risk import compute_bayes_risk
from ghmm_bayes.theory.window_risk import (
    compute_error_by_fourier_series,
    compute_error_by_recursion,
    compute_window_error,
)

# Each value is a grid of snr and a grid of delta.
GRIDS = {
    "snr 1e-4 to 100, delta from 1e-12": (np.geomspace(1e-4, 100, 25), np.geomspace(1e-12, 0.5, 17)),
    "the whole supported range": (np.geomspace(1e-6, 1000, 10), np.geomspace(1e-15, 0.5, 9)),
}
TEST_WINDOWS = [
    {"segment_length": 64, "segment_count": 2, "includes_current": True},
    {"segment_length": 1000, "segment_count": 1, "includes_current": False},
]
TIMED_DELTAS = [1e-12, 1e-6, 1e-3, 0.1]
TIMING_REPEAT_COUNT = 5


def measure_refinement_change(snr: float, delta: float) -> float:
    """Return the larger relative change of the two Bayes risks when the grid is refined by a factor of 1.5."""
    changes = []
    for online in (True, False):
        risk = compute_bayes_risk(snr, delta, online=online)
        refined_risk = compute_bayes_risk(snr, delta, online=online, refinement=1.5)
        changes.append(abs(risk / refined_risk - 1))
    return max(changes)


def measure_window_discrepancy(snr: float, delta: float) -> float:
    """Return the largest relative difference between the Fourier series and the recursion over `TEST_WINDOWS`."""
    differences = []
    for window in TEST_WINDOWS:
        fourier_error = compute_error_by_fourier_series(snr, delta, **window)
        recursion_error = compute_error_by_recursion(snr, delta, **window)
        differences.append(abs(fourier_error / recursion_error - 1))
    return max(differences)


def measure_peak_memory(snr: float, delta: float) -> float:
    """Return the peak allocation, in MiB, while computing the exact risk of each built-in method."""
    tracemalloc.start()
    for method in METHODS:
        exact_risk(method, snr=snr, delta=delta)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 2**20


def time_slowest_risk(method: str, snr_grid: np.ndarray) -> float:
    """Return the longest time, in milliseconds, of one uncached exact risk over `snr_grid` and `TIMED_DELTAS`."""
    durations = []
    for snr, delta in itertools.product(snr_grid, TIMED_DELTAS):
        compute_risk = functools.partial(exact_risk, method, snr=snr, delta=delta)
        timings = timeit.repeat(
            compute_risk, setup=compute_window_error.cache_clear, number=1, repeat=TIMING_REPEAT_COUNT
        )
        durations.append(min(timings))
    return 1e3 * max(durations)


def time_hmmlearn_smoother() -> float:
    """Return the time, in milliseconds, that hmmlearn takes to smooth a million observations."""
    hmm = GaussianHMM(2, implementation="scaling")
    hmm.startprob_ = np.full(2, 0.5)
    hmm.transmat_ = np.array([[0.99, 0.01], [0.01, 0.99]])
    hmm.means_ = np.array([[-1.0], [1.0]])
    hmm.covars_ = np.ones((2, 1))
    X = np.random.default_rng(0).normal(size=(10**6, 1))
    return 1e3 * min(timeit.repeat(lambda: hmm.predict_proba(X), number=1, repeat=TIMING_REPEAT_COUNT))


def main() -> None:
    measurements = {
        "relative change of a Bayes risk under grid refinement": measure_refinement_change,
        "relative difference between the two window algorithms": measure_window_discrepancy,
        "peak memory in MiB": measure_peak_memory,
    }
    for grid_name, (snr_grid, delta_grid) in GRIDS.items():
        for description, measure in measurements.items():
            maximum = max(measure(snr, delta) for snr, delta in itertools.product(snr_grid, delta_grid))
            print(f"{grid_name}: largest {description}: {maximum:.2g}")

    for method, snr_grid in [
        ("bayes_online", np.geomspace(0.01, 4, 8)),
        ("bayes_offline", np.geomspace(0.01, 4, 8)),
        ("online_window", np.logspace(-4, 2, 7)),
    ]:
        milliseconds = time_slowest_risk(method, snr_grid)
        print(f"{method}, snr {snr_grid[0]:g} to {snr_grid[-1]:g}: at most {milliseconds:.2g} ms")
    print(f"hmmlearn, smoothing a million observations: {time_hmmlearn_smoother():.0f} ms")


if __name__ == "__main__":
    main()
