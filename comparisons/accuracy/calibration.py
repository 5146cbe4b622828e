"""Run simulation-based calibration of `gb.sample_posterior` under the standard model, and write calibration.png.

Usage: python comparisons/accuracy/calibration.py

The panels have the default priors in 2 and in 50 channels, and a prior on weak signals in 50 channels. The last is a
positive control: its noise has a standard deviation of 1.4, while the likelihood assumes 1.
"""

from dataclasses import replace
from pathlib import Path

import pymc as pm

import ghmm_bayes as gb
from ghmm_bayes.plots.style import create_figure, save_figure

OUTPUT_PATH = Path(__file__).with_suffix(".png")
N = 250
DATASET_COUNT = 300
MISSPECIFIED_NOISE_SD = 1.4


def simulate_misspecified_data(model, n, rng):
    X, _ = replace(model, cov=MISSPECIFIED_NOISE_SD**2).simulate(n, rng)
    return X


def main():
    options_by_title = {
        "default priors, d = 2": {"d": 2},
        "default priors, d = 50": {"d": 50},
        "snr ~ LogNormal(−2, 1), d = 50": {"d": 50, "priors": {"snr": pm.LogNormal.dist(-2, 1)}},
        f"wrong likelihood: noise sd {MISSPECIFIED_NOISE_SD}, d = 2": {"d": 2, "simulate": simulate_misspecified_data},
    }
    figure, axes = create_figure(2, 2, size=(11, 8))
    for ax, (title, options) in zip(axes.flat, options_by_title.items(), strict=True):
        calibration = gb.calibrate(N, datasets=DATASET_COUNT, **options)
        gb.plots.calibration(calibration, ax)
        ax.set_title(title)
        print(title, calibration, sep="\n", flush=True)
    save_figure(figure, OUTPUT_PATH)


if __name__ == "__main__":
    main()
