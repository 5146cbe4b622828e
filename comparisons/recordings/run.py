"""Measure the accuracy of the default `gb.fit` on the simulated recordings of simulators.py.

Usage: python comparisons/recordings/run.py [kinds] [nulls] [varied]

Each argument writes the CSV file of that name in this directory. The default is all three.

The error rate is the fraction of wrong labels, minimized over the two ways of naming the states. A fit is *confidently
wrong* if it reports itself as trusted while its error rate exceeds three times the rate that it expects, plus 0.01.

kinds.csv
    For each kind of recording: the noise model that the fit selects most often, the mean error rate with its standard
    error, the mean error rate that the fit expects, the fraction of trusted fits, the number of confidently wrong fits,
    and the median seconds per fit. For comparison, hmmlearn fits a mean and a covariance for each state.
nulls.csv
    For each kind of recording without hidden states: how many fits report clear, weak or no evidence of two states.
varied.csv
    For each kind of recording, with randomly perturbed parameters: how many fits are trusted, and how many are
    confidently wrong. In half of the runs the kind is first combined with a second, random kind.
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from simulators import KINDS, NULL_SIMULATORS, combine_specs, perturb_spec, simulate_recording

import ghmm_bayes as gb
from ghmm_bayes.estimation.hmmlearn_adapter import fit_hmmlearn_labels

OUTPUT_DIRECTORY = Path(__file__).parent
SEED = 2027
RUNS_PER_KIND = 12
RUNS_PER_NULL = 30
RUNS_PER_VARIATION = 8  # each kind has two variations: with and without a second kind

# A trusted fit is confidently wrong if its error rate exceeds FACTOR * expected error rate + MARGIN.
CONFIDENTLY_WRONG_FACTOR = 3
CONFIDENTLY_WRONG_MARGIN = 0.01


def run_in_parallel(function, tasks):
    """Return a table with the row ``function(*task, rng)`` for each task. Each task has its own random generator."""
    rngs = np.random.default_rng(SEED).spawn(len(tasks))
    calls = [delayed(function)(*task, rng) for task, rng in zip(tasks, rngs, strict=True)]
    return pd.DataFrame(Parallel(n_jobs=-1)(calls))


def evaluate_default_fit(X, eta, lengths):
    """Fit one recording, and return the measurements of that run as a dictionary."""
    start_time = time.perf_counter()
    fit = gb.fit(X, lengths=lengths)
    seconds = time.perf_counter() - start_time

    error_rate = gb.hamming_loss(fit.labels, eta)
    tolerated_error_rate = CONFIDENTLY_WRONG_FACTOR * fit.expected_error + CONFIDENTLY_WRONG_MARGIN
    return {
        "noise": fit.noise,
        "error_rate": error_rate,
        "expected_error_rate": fit.expected_error,
        "trusted": fit.trusted,
        "confidently_wrong": fit.trusted and error_rate > tolerated_error_rate,
        "seconds": seconds,
    }


def compute_hmmlearn_error_rate(X, eta, lengths):
    """Fit hmmlearn to the standardized observations, and return its error rate.

    hmmlearn does not support missing observations. If there are any, the others are fitted as one trace, and only they
    are scored.
    """
    is_observed = ~np.isnan(X).any(axis=1)
    observed_X = X[is_observed]
    standardized_X = (observed_X - observed_X.mean(axis=0)) / observed_X.std(axis=0)
    labels = fit_hmmlearn_labels(standardized_X, lengths if is_observed.all() else None)
    return gb.hamming_loss(labels, eta[is_observed])


def evaluate_kind(kind, rng):
    X, eta, lengths = simulate_recording(KINDS[kind].spec, rng)
    measurements = evaluate_default_fit(X, eta, lengths)
    return {"kind": kind, **measurements, "hmmlearn_error_rate": compute_hmmlearn_error_rate(X, eta, lengths)}


def tabulate_kinds():
    tasks = [(kind,) for kind in KINDS] * RUNS_PER_KIND
    runs = run_in_parallel(evaluate_kind, tasks)
    table = runs.groupby("kind", sort=False).agg(
        noise=("noise", lambda noise_names: noise_names.mode()[0]),
        error_rate=("error_rate", "mean"),
        error_rate_se=("error_rate", "sem"),
        expected_error_rate=("expected_error_rate", "mean"),
        trusted_fraction=("trusted", "mean"),
        confidently_wrong=("confidently_wrong", "sum"),
        hmmlearn_error_rate=("hmmlearn_error_rate", "mean"),
        hmmlearn_error_rate_se=("hmmlearn_error_rate", "sem"),
        seconds=("seconds", "median"),
    )
    table["max_error_rate"] = [KINDS[kind].max_error_rate for kind in table.index]
    table["runs"] = RUNS_PER_KIND
    return table


def evaluate_null(kind, rng):
    X = NULL_SIMULATORS[kind](rng)
    return {"kind": kind, "evidence": gb.fit(X).evidence}


def tabulate_nulls():
    tasks = [(kind,) for kind in NULL_SIMULATORS] * RUNS_PER_NULL
    runs = run_in_parallel(evaluate_null, tasks)
    counts = pd.crosstab(runs.kind, runs.evidence)
    return counts.reindex(index=list(NULL_SIMULATORS), columns=["clear", "weak", "none"], fill_value=0)


def evaluate_variation(kind, has_second_kind, rng):
    second_kind = str(rng.choice(list(KINDS))) if has_second_kind else "white"  # "white" adds no nuisance
    combined_spec = combine_specs(KINDS[kind].spec, KINDS[second_kind].spec)
    X, eta, lengths = simulate_recording(perturb_spec(combined_spec, rng), rng)
    return {"kind": kind, "second_kind": second_kind, **evaluate_default_fit(X, eta, lengths)}


def tabulate_variations():
    tasks = list(itertools.product(KINDS, [False, True])) * RUNS_PER_VARIATION
    runs = run_in_parallel(evaluate_variation, tasks)
    print("Confidently wrong fits:")
    print(runs[runs.confidently_wrong].to_string())
    return runs.groupby("kind", sort=False).agg(
        runs=("trusted", "size"),
        trusted=("trusted", "sum"),
        confidently_wrong=("confidently_wrong", "sum"),
    )


def main():
    table_functions = {"kinds": tabulate_kinds, "nulls": tabulate_nulls, "varied": tabulate_variations}
    names = sys.argv[1:] or list(table_functions)
    if any(name not in table_functions for name in names):
        sys.exit(__doc__)
    for name in names:
        table = table_functions[name]()
        table.to_csv(OUTPUT_DIRECTORY / f"{name}.csv", float_format="%.4g")
        print(table.to_string(), flush=True)


if __name__ == "__main__":
    main()
