"""Time the labelling rules, recursions and estimators across input sizes, parameters and array layouts, on one core.

Usage: python comparisons/speed/run.py sweep

Writes sweep.csv, with a row for each function and a column for each of `INPUT_CASES`. The values are nanoseconds per
observation. The first row is a lower bound for any smoother: one pass over X, and one exp per observation.
The functions of the posterior are timed only on the smaller inputs.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from timing import pin_to_one_core, simulate_dataset, time_call, time_interleaved

import ghmm_bayes as gb


class InputCase(NamedTuple):
    """The parameters of a simulated data set, and a conversion that is applied to X before the timing."""

    n: int
    d: int
    snr: float = 0.5
    delta: float = 0.01
    convert_array: Callable = np.asarray


INPUT_CASES = {
    "n=100": InputCase(n=100, d=1),
    "n=1e4": InputCase(n=10**4, d=1),
    "n=1e6": InputCase(n=10**6, d=1),
    "n=1e7": InputCase(n=10**7, d=1),
    "weak signal": InputCase(n=10**6, d=1, snr=1e-3, delta=1e-5),
    "strong signal": InputCase(n=10**6, d=1, snr=1600),
    "δ=1e-20": InputCase(n=10**6, d=1, delta=1e-20),
    "d=10": InputCase(n=10**5, d=10),
    "Fortran order": InputCase(n=10**5, d=10, convert_array=np.asfortranarray),
    "float32": InputCase(n=10**5, d=10, convert_array=np.float32),
    "d=1000": InputCase(n=10**4, d=1000),
}

KNOWN_MODEL_FUNCTIONS = [  # called with (X, model)
    "online_window",
    "offline_window",
    "centered_window",
    "online_barrier",
    "offline_barrier",
    "filter_proba",
    "smooth_proba",
    "viterbi",
    "log_likelihood",
]
UNKNOWN_MODEL_FUNCTIONS = [  # called with X
    "estimate_norm",
    "norm_intervals",
    "estimate_theta",
    "estimate_delta",
    "adaptive_online_window",
    "adaptive_offline_window",
    "fit",
]
POSTERIOR_FUNCTIONS = ["diagnose", "posterior_proba", "posterior_flips", "predictive_check"]  # called with the draws

MAX_POSTERIOR_N = 100_000
MAX_POSTERIOR_D = 10
SLOW_CALL_SECONDS = 0.3  # a call that takes at least this long is timed only twice


@pin_to_one_core()
def measure_time_per_observation():
    """Return the rows of sweep.csv."""
    table_rows = {}
    # `sample_posterior` warns about the posterior of the smallest data set.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for case_name, case in INPUT_CASES.items():
            for job, function in _build_calls(case).items():
                table_row = table_rows.setdefault(job, {"job (ns per observation)": job})
                table_row[case_name] = 1e9 * _measure_seconds(function) / case.n
    return list(table_rows.values())


def _measure_seconds(function):
    """Return the faster of two calls if `function` is slow, and otherwise the median of three further rounds."""
    first_seconds = time_call(function).seconds  # may include loading or compiling a kernel
    second_seconds = time_call(function).seconds
    seconds = min(first_seconds, second_seconds)
    if seconds >= SLOW_CALL_SECONDS:
        return seconds
    round_seconds = time_interleaved({"function": function}, round_count=3)
    return np.median(round_seconds["function"])


def _build_calls(case):
    """Simulate the data of an `InputCase`, and return the calls to time, keyed by their labels in the table."""
    model, X, eta = simulate_dataset(case.n, case.d, case.snr, case.delta)
    X = case.convert_array(X)

    calls = {
        "lower bound: one pass and one exp": partial(_compute_dot_and_exp, X, eta),
        "simulate": partial(model.simulate, case.n, seed=0),
        "hamming_loss": partial(gb.hamming_loss, eta, eta),
    }
    for name in KNOWN_MODEL_FUNCTIONS:
        calls[name] = partial(getattr(gb, name), X, model)
    for lag in (10, 50_000):
        calls[f"smooth_proba(lag={lag})"] = partial(gb.smooth_proba, X, model, lag=lag)
    calls["Stream.update"] = lambda: gb.Stream(model).update(X)
    for name in UNKNOWN_MODEL_FUNCTIONS:
        calls[name] = partial(getattr(gb, name), X)
    calls["fit(standard=True)"] = partial(gb.fit, X, standard=True)

    if case.n <= MAX_POSTERIOR_N and case.d <= MAX_POSTERIOR_D:
        sample_posterior = partial(gb.sample_posterior, X, standard=True, seed=0, draws=100, tune=150, chains=2)
        calls["sample_posterior, 500 steps"] = sample_posterior
        idata = sample_posterior()
        for name in POSTERIOR_FUNCTIONS:
            calls[name] = partial(getattr(gb, name), idata)
    return calls


def _compute_dot_and_exp(X, eta):
    """Read every value of `X` once in memory order, and compute one vectorized exp per observation."""
    return np.dot(X.ravel("K"), X.ravel("K")), np.exp(eta * 0.5)
