"""Time `gb.compare` against the loop of NumPy and hmmlearn calls in numpy_study.py.

Usage: python comparisons/speed/run.py study precision

`timing.summarize_speedups` defines the columns of both tables.

study.csv
    The time for a fixed number of replicates of both window rules and both Bayes rules, on one core, after a check that
    the estimated risks agree. One further row compares `gb.compare` on two cores with itself on one core.
precision.csv
    The time on one core until the ratios of both barrier rules to the Bayes risk have a relative standard error of
    0.1%, in every cell of the default grid. The time of `gb.compare` is measured. The time of the loop is extrapolated:
    the number of replicates that the variance of its counted losses requires, times the measured time per replicate.
"""

import itertools
from functools import partial

import numpy as np
from numpy_study import build_barrier_steps, estimate_window_risks
from timing import OURS, pin_to_one_core, summarize_speedups, time_call, time_interleaved

import ghmm_bayes as gb

NUMPY_LOOP = "NumPy loop"

WINDOW_STUDY_CASES = [  # n, d, number of replicates
    (1000, 1, 3000),
    (10_000, 1, 1000),
    (10_000, 2, 1000),
    (10_000, 10, 500),
    (100_000, 1, 100),
]
WINDOW_STUDY_SNR_VALUES = [0.25, 1]
WINDOW_STUDY_DELTA = 0.01
MAX_RISK_DISAGREEMENT = 5  # between the two implementations, in standard errors of the difference
TWO_CORE_DIMENSION = 2  # selects the case that is also timed on two cores
TWO_CORE_REPLICATE_FACTOR = 30

# The default grid of `gb.compare`.
GRID_N = 10_000
GRID_SNR_VALUES = [0.05, 0.15, 0.5, 1.5, 4]
GRID_DELTA_VALUES = [0.002, 0.01]

TARGET_PRECISION = 0.001  # the standard error of a ratio, divided by the ratio
PRECISION_ROUND_COUNT = 5
PILOT_REPLICATE_COUNT = 5000  # of the pilot study that estimates the variance of the counted losses
PILOT_SEED = 99


def measure_fixed_size_studies():
    """Return the rows of study.csv."""
    table_rows = []
    for n, d, replicate_count in WINDOW_STUDY_CASES:
        job = f"study, n = {n:,}, d = {d}"
        table_rows += summarize_speedups(job, _time_against_numpy_loop(n, d, replicate_count))
        if d == TWO_CORE_DIMENSION:
            round_seconds = _time_two_cores_against_one(n, d, TWO_CORE_REPLICATE_FACTOR * replicate_count)
            table_rows += summarize_speedups(f"{job}, two cores", round_seconds)
    return table_rows


def _run_window_study(n, d, replicate_count, process_count=1):
    """Run `gb.compare` and return its summary, so that computing the summary is part of the measured time."""
    results = gb.compare(
        n=n,
        d=d,
        snr=WINDOW_STUDY_SNR_VALUES,
        delta=WINDOW_STUDY_DELTA,
        methods=["online_window", "offline_window"],
        replicates=replicate_count,
        jobs=process_count,
        progress=False,
    )
    return results.summary


def _time_against_numpy_loop(n, d, replicate_count):
    run_compare = partial(_run_window_study, n, d, replicate_count)
    run_numpy_loop = partial(estimate_window_risks, n, d, WINDOW_STUDY_SNR_VALUES, WINDOW_STUDY_DELTA, replicate_count)

    loop_risks = run_numpy_loop()
    summary = run_compare()
    difference_se = np.sqrt(2) * summary.counted_risk_se  # the two implementations simulate independent data
    assert (abs(loop_risks - summary.risk) < MAX_RISK_DISAGREEMENT * difference_se).all()

    with pin_to_one_core():
        return time_interleaved({OURS: run_compare, NUMPY_LOOP: run_numpy_loop}, round_count=3)


def _time_two_cores_against_one(n, d, replicate_count):
    functions = {
        OURS: partial(_run_window_study, n, d, replicate_count, process_count=2),
        "one core": partial(_run_window_study, n, d, replicate_count, process_count=1),
    }
    return time_interleaved(functions, round_count=3)


@pin_to_one_core()
def measure_time_to_precision():
    """Return the rows of precision.csv."""
    pilot_results = _run_barrier_study(replicates=PILOT_REPLICATE_COUNT, seed=PILOT_SEED)
    required_counts = _estimate_required_replicates(pilot_results.replicates)

    round_seconds = {OURS: [], NUMPY_LOOP: []}
    for seed in range(PRECISION_ROUND_COUNT):
        seconds, summary = time_call(_run_to_precision, seed)
        barrier_rows = summary[summary.method != summary.reference]
        assert (barrier_rows.ratio_se <= TARGET_PRECISION * barrier_rows.ratio).all()
        round_seconds[OURS].append(seconds)
        round_seconds[NUMPY_LOOP].append(_extrapolate_loop_seconds(required_counts))
    return summarize_speedups(f"barrier ratios to {TARGET_PRECISION:.1%}", round_seconds)


def _run_barrier_study(**options):
    return gb.compare(methods=["online_barrier", "offline_barrier"], jobs=1, progress=False, **options)


def _run_to_precision(seed):
    return _run_barrier_study(precision=TARGET_PRECISION, replicates=10**6, seed=seed).summary


def _estimate_required_replicates(result_rows):
    """Return the replicates that counted losses need for `TARGET_PRECISION`, keyed by (snr, delta, setting).

    The setting is "online" or "offline". Let a and b be the losses of a barrier rule and of its Bayes reference. By the
    delta method, mean(a)/mean(b) over R replicates has the squared relative error Var(a/E[a] - b/E[b])/R.
    """
    required_counts = {}
    for (snr, delta), cell_rows in result_rows.groupby(["snr", "delta"]):
        losses = cell_rows.pivot(index="replicate", columns="method", values="loss")
        relative_losses = losses / losses.mean()
        for setting in ("online", "offline"):
            differences = relative_losses[f"{setting}_barrier"] - relative_losses[f"bayes_{setting}"]
            required_counts[snr, delta, setting] = differences.var() / TARGET_PRECISION**2
    return required_counts


def _extrapolate_loop_seconds(required_counts):
    """Return the time of a loop that shares its replicates between the rules, and stops each rule at its own count."""
    total_seconds = 0
    for snr, delta in itertools.product(GRID_SNR_VALUES, GRID_DELTA_VALUES):
        online_count = required_counts[snr, delta, "online"]
        offline_count = required_counts[snr, delta, "offline"]
        step_counts = {"simulate": max(online_count, offline_count), "online": online_count, "offline": offline_count}
        round_seconds = time_interleaved(build_barrier_steps(GRID_N, snr, delta), round_count=3)
        for step, step_count in step_counts.items():
            total_seconds += step_count * np.median(round_seconds[step])
    return total_seconds
