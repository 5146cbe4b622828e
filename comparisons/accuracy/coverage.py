"""Measure how often the 95% interval that a study reports for a risk ratio covers the true ratio.

Usage: python comparisons/accuracy/coverage.py

Each setting is simulated once, with so many replicates that the ratio in this pool can stand for the true ratio. Then
1000 studies are resampled from the pool with replacement, and are analysed by the functions that `gb.compare` uses.
This is done for each fixed number of replicates, and for the stopping rule of ``precision=0.1``.

Writes coverage.csv in this directory. ``ratio`` is the ratio in the pool. A study with too few errors reports no
interval or no standard error, so each coverage is conditional on that quantity being reported.

    interval_reported  fraction of the studies that report an interval
    interval_coverage  fraction of those intervals that contain the true ratio
    se_reported        fraction of the studies that report a standard error
    two_se_coverage    fraction of those studies whose ratio is within two standard errors of the true ratio
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ghmm_bayes as gb
from ghmm_bayes.study.evaluation.intervals import CellScale, Losses, compare_losses
from ghmm_bayes.study.stopping_rule import compute_next_replicate_count
from ghmm_bayes.study.storage.schema import LOSS_COLUMNS

OUTPUT_DIRECTORY = Path(__file__).parent
STUDY_COUNT = 1000
PRECISION = 0.1
INITIAL_REPLICATE_COUNT = 32  # of a study that runs to a precision, as in `gb.compare`


class Setting(NamedTuple):
    """A method and a cell with d = 1. `pool_size` and `study_sizes` are numbers of replicates."""

    method: str
    n: int
    snr: float
    delta: float
    pool_size: int
    study_sizes: list[int]

    @property
    def scale(self):
        return CellScale(self.n, self.snr, self.delta)


class LossPool(NamedTuple):
    """The losses of a method and of its reference. Each array has shape (len(LOSS_COLUMNS), pool_size)."""

    method_losses: np.ndarray
    reference_losses: np.ndarray

    def select_replicates(self, indices):
        """Return the `Losses` of the method and of its reference in the replicates with these indices."""
        return Losses(*self.method_losses[:, indices]), Losses(*self.reference_losses[:, indices])


SETTINGS = [
    Setting("offline_window", n=2000, snr=12, delta=0.005, pool_size=400_000, study_sizes=[100, 1000, 3000]),
    Setting("offline_barrier", n=1000, snr=1, delta=0.0003, pool_size=100_000, study_sizes=[20, 100, 400]),
    Setting("offline_barrier", n=10_000, snr=4, delta=0.002, pool_size=60_000, study_sizes=[100, 300, 1000]),
    Setting("offline_barrier", n=10_000, snr=0.15, delta=0.002, pool_size=20_000, study_sizes=[12, 30, 100]),
    Setting("online_barrier", n=200, snr=0.01, delta=0.005, pool_size=20_000, study_sizes=[20, 100]),
    Setting("online_window", n=2000, snr=4, delta=0.005, pool_size=20_000, study_sizes=[12, 100]),
    Setting("fit", n=2000, snr=0.5, delta=0.01, pool_size=10_000, study_sizes=[12, 30, 100]),
]


def simulate_pool(setting):
    results = gb.compare(
        n=setting.n,
        d=1,
        snr=setting.snr,
        delta=setting.delta,
        methods=[setting.method],
        replicates=setting.pool_size,
        progress=False,
    )
    result_rows = results.replicates
    method_rows = result_rows[result_rows.method == setting.method]
    reference_rows = result_rows[result_rows.method == method_rows.reference.iloc[0]]
    return LossPool(method_rows[LOSS_COLUMNS].to_numpy().T, reference_rows[LOSS_COLUMNS].to_numpy().T)


def draw_indices_to_precision(setting, pool, rng):
    """Draw indices of replicates in `pool`, until the stopping rule requires no further replicates."""
    indices = rng.integers(setting.pool_size, size=INITIAL_REPLICATE_COUNT)
    while True:
        required_count = compute_next_replicate_count(*pool.select_replicates(indices), setting.scale, PRECISION)
        if required_count == len(indices):
            return indices
        indices = np.append(indices, rng.integers(setting.pool_size, size=required_count - len(indices)))


def resample_study(setting, pool, study_size, rng):
    """Return the ratio estimated by one resampled study. If `study_size` is None, the study runs to `PRECISION`."""
    if study_size is None:
        indices = draw_indices_to_precision(setting, pool, rng)
    else:
        indices = rng.integers(setting.pool_size, size=study_size)
    expected_flip_count = len(indices) * setting.n * setting.delta
    ratio, se, low, high = compare_losses(*pool.select_replicates(indices), setting.scale, expected_flip_count).ratio
    return {"ratio": ratio, "se": se, "low": low, "high": high, "replicate_count": len(indices)}


def summarize_coverage(studies, true_ratio):
    """Return the coverage columns for a table of studies, in which a quantity that was not reported is NaN."""
    has_interval = studies.high > 0
    has_se = studies.se > 0
    is_in_interval = (studies.low <= true_ratio) & (true_ratio <= studies.high)
    is_within_two_se = abs(studies.ratio - true_ratio) <= 2 * studies.se
    return {
        "median_replicates": studies.replicate_count.median(),
        "interval_reported": has_interval.mean(),
        "interval_coverage": is_in_interval[has_interval].mean(),
        "se_reported": has_se.mean(),
        "two_se_coverage": is_within_two_se[has_se].mean(),
    }


def tabulate_coverage():
    rng = np.random.default_rng(0)
    table_rows = []
    for setting in SETTINGS:
        pool = simulate_pool(setting)
        all_losses = pool.select_replicates(slice(None))
        true_ratio = compare_losses(*all_losses, setting.scale, np.inf).ratio.value
        for study_size in [*setting.study_sizes, None]:
            studies = pd.DataFrame([resample_study(setting, pool, study_size, rng) for _ in range(STUDY_COUNT)])
            table_rows.append(
                {
                    "method": setting.method,
                    "n": setting.n,
                    "snr": setting.snr,
                    "delta": setting.delta,
                    "ratio": true_ratio,
                    "replicates": study_size or f"precision {PRECISION}",
                    **summarize_coverage(studies, true_ratio),
                }
            )
    return pd.DataFrame(table_rows)


def main():
    table = tabulate_coverage()
    table.to_csv(OUTPUT_DIRECTORY / "coverage.csv", index=False, float_format="%.5g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
