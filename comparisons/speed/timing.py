"""What the benchmarks share: the simulated data, the timers, and the summary of a comparison with peers.

A peer is another implementation of the same computation, such as hmmlearn's. All times are wall-clock times.
"""

import contextlib
import os
import subprocess
import sys
import time
from typing import Any, NamedTuple

import numpy as np
import psutil

import ghmm_bayes as gb

OURS = "ours"  # the key of this package's implementation, in a dictionary that also contains the peers
TARGET_SECONDS_PER_ROUND = 0.02  # a faster function is called repeatedly, so that its round takes about this long


class Dataset(NamedTuple):
    """The true model, the (n, d) observations, and the (n,) hidden states, which are -1 or +1."""

    model: gb.Model
    X: np.ndarray
    eta: np.ndarray


class TimedCall(NamedTuple):
    """The duration and the return value of one call."""

    seconds: float
    result: Any


def simulate_dataset(n, d, snr=0.5, delta=0.01):
    """Return a `Dataset` from the standard model, with seed 0. The d entries of θ are equal, and ‖θ‖² = `snr`."""
    model = gb.Model(np.full(d, np.sqrt(snr / d)), delta)
    X, eta = model.simulate(n, seed=0)
    return Dataset(model, X, eta)


def time_call(function, *arguments, **keywords):
    """Call `function` once with the given arguments, and return a `TimedCall`."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return TimedCall(time.perf_counter() - start_time, result)


def time_interleaved(functions, round_count, min_calls_per_round=1):
    """Time several functions in alternation, so that a temporary load on the machine affects all of them.

    An untimed call of each function loads or compiles its code. A second call determines its calls per round.

    Parameters
    ----------
    functions : dict of str to callable
        Functions without parameters, keyed by name.
    round_count : int
        Number of rounds. Each round times every function.
    min_calls_per_round : int, default 1
        Minimum number of calls of each function in a round.

    Returns
    -------
    dict of str to (round_count,) array
        For each function, the median seconds per call in each round.
    """
    for function in functions.values():
        function()

    call_counts = {}
    for name, function in functions.items():
        call_count = int(TARGET_SECONDS_PER_ROUND / time_call(function).seconds)
        call_counts[name] = max(call_count, min_calls_per_round)

    round_seconds = {name: np.empty(round_count) for name in functions}
    for round_index in range(round_count):
        for name, function in functions.items():
            call_seconds = [time_call(function).seconds for _ in range(call_counts[name])]
            round_seconds[name][round_index] = np.median(call_seconds)
    return round_seconds


def summarize_ratios(ratios):
    """Return the median and the range of a (round_count,) array of ratios, as the columns of a table."""
    return {"ratio": np.median(ratios), "ratio_min": ratios.min(), "ratio_max": ratios.max()}


def summarize_speedups(job, round_seconds):
    """Return one table row for each peer, with the ratio of its time to ours.

    Parameters
    ----------
    job : str
        Description of the timed computation.
    round_seconds : dict of str to (round_count,) array_like
        The seconds in each round, for `OURS` and for each peer.

    Returns
    -------
    list of dict
        ``our_ms`` and ``peer_ms`` are medians over the rounds. The ratio is formed within each round: ``ratio`` is its
        median, and ``ratio_min`` and ``ratio_max`` are its range. A ratio above 1 means that this package is faster.
    """
    our_seconds = round_seconds[OURS]
    table_rows = []
    for peer, peer_seconds in round_seconds.items():
        if peer == OURS:
            continue
        table_rows.append(
            {
                "job": job,
                "peer": peer,
                "our_ms": 1e3 * np.median(our_seconds),
                "peer_ms": 1e3 * np.median(peer_seconds),
                **summarize_ratios(np.divide(peer_seconds, our_seconds)),
            }
        )
    return table_rows


@contextlib.contextmanager
def pin_to_one_core():
    """Restrict all threads of this process to one CPU core. JAX has no setting that does this."""
    original_cores = psutil.Process().cpu_affinity()
    _set_thread_affinity(original_cores[:1])
    try:
        yield
    finally:
        _set_thread_affinity(original_cores)


def _set_thread_affinity(cores):
    for thread in psutil.Process().threads():
        with contextlib.suppress(psutil.NoSuchProcess):  # the thread has exited since it was listed
            psutil.Process(thread.id).cpu_affinity(cores)


def run_python(arguments, working_directory=None, extra_environment=None):
    """Run a new Python process with a list of command-line `arguments`, and return its standard output."""
    environment = dict(os.environ)
    environment.update(extra_environment or {})
    process = subprocess.run(
        [sys.executable, *arguments], cwd=working_directory, env=environment, capture_output=True, text=True, check=True
    )
    return process.stdout
