"""Run the simulation studies that the TOML files in this directory define, and write their summaries and figures.

Usage: python comparisons/studies/run.py [NAME ...]

NAME is the name of a TOML file without its suffix. The default is all studies. Each writes two files in this directory:

NAME.csv
    The summary of `gb.compare`, without the run times: a row for each cell and method.
NAME.png
    The ratio of each method's risk to that of its reference. For the study "rates", the estimation errors instead.

The study "rates" also writes rates_against_hmmlearn.csv. The result rows and the reports are stored in
ghmm-results/NAME under the working directory, so a second run computes only what is missing.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import ghmm_bayes as gb
from ghmm_bayes.plots.style import create_figure, save_figure

DESIGN_DIRECTORY = Path(__file__).parent
OUTPUT_DIRECTORY = DESIGN_DIRECTORY
RESULTS_DIRECTORY = Path("ghmm-results")

# The functions that provide a method's estimates of θ and of ‖θ‖², for the legends of rates.png.
THETA_ESTIMATORS = {"adaptive_offline_window": "estimate_theta", "fit": "fit"}
NORM_ESTIMATORS = {"adaptive_offline_window": "estimate_norm", "fit": "fit"}


def draw_theta_errors(ax, summary, n, d, delta):
    """Draw the mean error of each estimate of θ, with two standard errors, and the minimax rate."""
    for method, estimator in THETA_ESTIMATORS.items():
        method_rows = summary[summary.method == method]
        style = gb.plots.method_style(method)
        ax.errorbar(method_rows.snr, method_rows.theta_error, 2 * method_rows.theta_error_se, label=estimator, **style)
    snr = np.geomspace(summary.snr.min(), summary.snr.max(), 200)
    minimax_rates = gb.theory.theta_rate(n=n, d=d, snr=snr, delta=delta).value
    ax.plot(snr, minimax_rates, color="black", linestyle=":", label="minimax rate, constant 1")
    ax.set_ylabel("error of θ, up to sign")


def draw_norm_errors(ax, summary, n, d, delta):
    """Draw the mean relative error of each estimate of ‖θ‖², with two standard errors.

    Two lines mark the claim of Kaddouri–Ndaoud: a relative error of at most 1/2, once ‖θ‖² is large relative to d/n
    and δ.
    """
    for method, estimator in NORM_ESTIMATORS.items():
        method_rows = summary[summary.method == method]
        relative_errors = method_rows.norm_error / method_rows.snr
        half_widths = 2 * method_rows.norm_error_se / method_rows.snr
        ax.errorbar(method_rows.snr, relative_errors, half_widths, label=estimator, **gb.plots.method_style(method))
    ax.axhline(0.5, color="black", linestyle=":", label="Kaddouri–Ndaoud bound")
    ax.axvline(25 * max(d / n, delta), color="grey", linewidth=1, label="25·max(d/n, δ)")
    ax.set_ylabel("relative error of ‖θ‖²")


def draw_rates_figure(summary):
    """Return the figure of the study "rates", with a row of panels for each of its two values of d."""
    figure, axes = create_figure(2, 2, size=(11, 7.5), sharex=True)
    for (d, dimension_summary), (theta_ax, norm_ax) in zip(summary.groupby("d"), axes, strict=True):
        n = dimension_summary.n.iloc[0]
        delta = dimension_summary.delta.iloc[0]
        draw_theta_errors(theta_ax, dimension_summary, n, d, delta)
        draw_norm_errors(norm_ax, dimension_summary, n, d, delta)
        for ax in (theta_ax, norm_ax):
            ax.set(xscale="log", yscale="log", title=f"n = {n:,}, d = {d}, δ = {delta}")
    for top_ax, bottom_ax in axes.T:
        top_ax.legend()
        bottom_ax.set_xlabel("signal-to-noise ratio ‖θ‖²")
    return figure


def tabulate_fit_against_hmmlearn(result_rows):
    """Return the risk of `fit` divided by that of hmmlearn's EM in each cell, with its paired standard error.

    The risks are means of the Rao–Blackwellised loss, and the standard error follows from the delta method.
    """
    table_rows = []
    for (d, snr), cell_rows in result_rows.groupby(["d", "snr"]):
        losses = cell_rows.pivot(index="replicate", columns="method", values="expected_loss")
        hmmlearn_risk = losses["hmmlearn_em"].mean()
        ratio = losses["fit"].mean() / hmmlearn_risk
        residuals = losses["fit"] - ratio * losses["hmmlearn_em"]
        table_rows.append((d, snr, ratio, residuals.sem() / hmmlearn_risk))
    return pd.DataFrame(table_rows, columns=["d", "snr", "ratio", "se"])


def run_study(name):
    results = gb.compare(DESIGN_DIRECTORY / f"{name}.toml", out=RESULTS_DIRECTORY / name)
    summary = results.summary.drop(columns="seconds")
    summary.to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False, float_format="%.5g")
    if name == "rates":
        ratios = tabulate_fit_against_hmmlearn(results.replicates)
        ratios.to_csv(OUTPUT_DIRECTORY / "rates_against_hmmlearn.csv", index=False, float_format="%.4g")
        figure = draw_rates_figure(summary)
    else:
        axes = np.ravel(results.plot("ratio"))
        figure = axes[0].figure
    save_figure(figure, OUTPUT_DIRECTORY / f"{name}.png")


def main():
    names = sys.argv[1:] or sorted(path.stem for path in DESIGN_DIRECTORY.glob("*.toml"))
    for name in names:
        run_study(name)


if __name__ == "__main__":
    main()
