"""Measure the accuracy of `gb.fit` and `gb.estimate_norm` on data simulated from the standard model.

Usage: python comparisons/accuracy/estimators.py

Writes four tables in this directory. A risk is the mean fraction of wrong labels, minimized over the two ways of naming
the states. ``se`` is the paired standard error of a ratio of risks.

standard_fit.csv
    ``fit(standard=True)`` against the smoother under the true model: the ratio of their risks, the number of fits whose
    likelihood is below that of the true model, and the median ratio of the estimated δ to the true δ.
general_fit.csv
    The cost of selecting the noise model: the risk of ``fit(standard=False)`` divided by that of the standard fit.
norm.csv
    The fraction of replicates in which the square of `estimate_norm` has a relative error of at most 1/2.
false_alarms.csv
    The number of data sets of white Gaussian noise in which the standard and the general fit report two states.
"""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import ghmm_bayes as gb
from ghmm_bayes.study.design.scenario import Cell, Scenario
from ghmm_bayes.study.evaluation.simulation import simulate_replicate

OUTPUT_DIRECTORY = Path(__file__).parent
SEED = 0

FIT_DIMENSIONS = [1, 5, 20]
FIT_DELTAS = [0.001, 0.01, 0.1]
FIT_REPLICATE_COUNT = 200
STANDARD_FIT_N = 20_000
GENERAL_FIT_FLIP_COUNT = 40  # the expected number of flips nδ, which determines n

NORM_LENGTHS = [1009, 20_011]  # primes, so that no block size divides n
NORM_DIMENSIONS = [1, 20, 200]
NORM_DELTAS = [1e-4, 0.01, 0.2]
NORM_REPLICATE_COUNT = 100

NOISE_SHAPES = [(200, 1), (2000, 1), (20_000, 1), (2000, 5), (2000, 20), (200, 300)]  # n, d
NOISE_DATASET_COUNT = 500


def simulate_standard_data(n, d, snr, delta, replicate_index):
    """Return the observations, the states and the true model of a replicate, as `gb.compare` simulates it."""
    X, eta, true_model, _ = simulate_replicate(Cell(Scenario(n, d, snr, delta)), SEED, replicate_index)
    return X, eta, true_model


def estimate_risk_ratio(losses, reference_losses):
    """Return the ratio of the means of two paired Series, and its standard error by the delta method."""
    ratio = losses.mean() / reference_losses.mean()
    residuals = losses - ratio * reference_losses
    return ratio, residuals.sem() / reference_losses.mean()


def evaluate_standard_fit(X, eta, true_model):
    fit = gb.fit(X, standard=True)
    bayes_labels = np.where(gb.smooth_proba(X, true_model) >= 0.5, 1, -1)
    return {
        "fit_loss": gb.hamming_loss(fit.labels, eta),
        "bayes_loss": gb.hamming_loss(bayes_labels, eta),
        "is_below_true_likelihood": fit.log_likelihood < gb.log_likelihood(X, true_model),
        "estimated_delta": fit.model.up,
    }


def tabulate_standard_fit():
    n = STANDARD_FIT_N
    table_rows = []
    for d, delta, snr_factor in itertools.product(FIT_DIMENSIONS, FIT_DELTAS, [1, 4]):
        snr = snr_factor * max(50 * d / n, 25 * delta)
        replicates = (simulate_standard_data(n, d, snr, delta, index) for index in range(FIT_REPLICATE_COUNT))
        runs = pd.DataFrame([evaluate_standard_fit(X, eta, true_model) for X, eta, true_model in replicates])
        ratio, ratio_se = estimate_risk_ratio(runs.fit_loss, runs.bayes_loss)
        median_delta_ratio = (runs.estimated_delta / delta).median()
        table_rows.append((n, d, snr, delta, ratio, ratio_se, runs.is_below_true_likelihood.sum(), median_delta_ratio))
    count_column = f"below_true_likelihood_of_{FIT_REPLICATE_COUNT}"
    columns = ["n", "d", "snr", "delta", "ratio_to_bayes", "se", count_column, "median_delta_ratio"]
    return pd.DataFrame(table_rows, columns=columns)


def tabulate_general_fit():
    methods = ["fit", {"method": "fit", "standard": False, "name": "general"}]
    table_rows = []
    for d, delta in itertools.product(FIT_DIMENSIONS, FIT_DELTAS):
        n = round(GENERAL_FIT_FLIP_COUNT / delta)
        snr = 25 * delta
        results = gb.compare(
            n=n, d=d, snr=snr, delta=delta, methods=methods, replicates=FIT_REPLICATE_COUNT, jobs=1, progress=False
        )
        losses = results.replicates.pivot(index="replicate", columns="method", values="loss")
        ratio, ratio_se = estimate_risk_ratio(losses["general"], losses["fit"])
        table_rows.append((n, d, snr, delta, ratio, ratio_se))
    return pd.DataFrame(table_rows, columns=["n", "d", "snr", "delta", "ratio_to_standard_fit", "se"])


def tabulate_norm_accuracy():
    table_rows = []
    for n, d, delta in itertools.product(NORM_LENGTHS, NORM_DIMENSIONS, NORM_DELTAS):
        snr = 25 * max(d / n, delta, 10 / n)
        relative_errors = []
        for replicate_index in range(NORM_REPLICATE_COUNT):
            X, _, _ = simulate_standard_data(n, d, snr, delta, replicate_index)
            relative_errors.append(gb.estimate_norm(X) ** 2 / snr - 1)
        table_rows.append((n, d, snr, delta, np.mean(np.abs(relative_errors) <= 0.5)))
    return pd.DataFrame(table_rows, columns=["n", "d", "snr", "delta", "fraction_within_half"])


def tabulate_false_alarms():
    table_rows = []
    for n, d in NOISE_SHAPES:
        datasets = [np.random.default_rng(seed).standard_normal((n, d)) for seed in range(NOISE_DATASET_COUNT)]
        standard_alarm_count = sum(gb.fit(X, standard=True).two_states for X in datasets)
        general_alarm_count = sum(gb.fit(X, standard=False).two_states for X in datasets)
        table_rows.append((n, d, standard_alarm_count, general_alarm_count))
    columns = ["n", "d", f"standard_of_{NOISE_DATASET_COUNT}", f"general_of_{NOISE_DATASET_COUNT}"]
    return pd.DataFrame(table_rows, columns=columns)


def main():
    threadpool_limits(1)
    for file_name, tabulate in [
        ("standard_fit.csv", tabulate_standard_fit),
        ("general_fit.csv", tabulate_general_fit),
        ("norm.csv", tabulate_norm_accuracy),
        ("false_alarms.csv", tabulate_false_alarms),
    ]:
        table = tabulate()
        table.to_csv(OUTPUT_DIRECTORY / file_name, index=False, float_format="%.4g")
        print(file_name)
        print(table.to_string(index=False), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
