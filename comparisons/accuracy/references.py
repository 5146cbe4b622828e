"""Search for a method whose risk is below that of its reference, in cells with few flips or a weak signal.

Usage: python comparisons/accuracy/references.py

A study divides each method's risk by that of a reference, which should be the best rule in that cell. The reference is
a clusterer if nδ < 10 or n·snr/(1 - δ)⁴ < 5, and otherwise the filter or the smoother. The ratios are smooth in these
two quantities except where the reference changes, so the grid has cells directly on both sides of each threshold.

Writes references.csv in this directory, with the three lowest ratios of each method. The methods are built-in rules
for a known model, and constant labels. A ratio below 1 means that the method is better than its reference.
"""

import itertools
from pathlib import Path

import numpy as np

import ghmm_bayes as gb

OUTPUT_DIRECTORY = Path(__file__).parent
LENGTHS = [100, 1000]  # n
EXPECTED_FLIP_COUNTS = [1, 2, 4, 9.9, 10, 15, 30]  # nδ
TOTAL_SIGNALS = [0.1, 1, 3, 4.99, 5.01, 10, 30, 300]  # n·snr/(1 - δ)⁴
PRECISION = 0.005
MAX_REPLICATE_COUNT = 1500
REPORTED_CELLS_PER_METHOD = 3


def predict_constant_labels(X):
    return np.ones(len(X))


METHODS = [
    "bayes_online",
    "clusterer_online",
    "online_barrier",
    "online_window",
    "bayes_offline",
    "clusterer_offline",
    "offline_barrier",
    "viterbi",
    "centered_window",
    {"method": predict_constant_labels, "online": True, "name": "constant, online=True"},
    {"method": predict_constant_labels, "online": False, "name": "constant, online=False"},
]


def build_cells():
    cells = []
    for n, expected_flip_count, total_signal in itertools.product(LENGTHS, EXPECTED_FLIP_COUNTS, TOTAL_SIGNALS):
        delta = expected_flip_count / n
        snr = total_signal * (1 - delta) ** 4 / n
        cells.append({"n": n, "delta": delta, "snr": snr})
    return cells


def tabulate_lowest_ratios():
    results = gb.compare(cells=build_cells(), d=1, methods=METHODS, precision=PRECISION, replicates=MAX_REPLICATE_COUNT)
    summary = results.summary
    comparisons = summary[summary.method != summary.reference]
    lowest_ratios = comparisons.sort_values("ratio").groupby("method").head(REPORTED_CELLS_PER_METHOD)
    return lowest_ratios[["method", "reference", "n", "snr", "delta", "ratio", "ratio_se"]]


def main():
    table = tabulate_lowest_ratios()
    table.to_csv(OUTPUT_DIRECTORY / "references.csv", index=False, float_format="%.5g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
