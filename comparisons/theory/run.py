"""Regenerate the tables of exact risks and the figures in this directory, which docs/explanation/findings.md cites.

Usage: python comparisons/theory/run.py
"""

import itertools
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ghmm_bayes import RecursiveRule, theory
from ghmm_bayes.plots import ratio_map, risk_curves
from ghmm_bayes.plots.style import BLUE, RED, create_figure, save_figure
from ghmm_bayes.theory.methods import get_reference_method
from ghmm_bayes.utils.atomic_write import replace_atomically

OUTPUT_DIRECTORY = Path(__file__).parent
RULES = ["sign", "online_window", "online_barrier", "offline_window", "centered_window", "offline_barrier"]
DELTAS = [1e-3, 1e-6, 1e-12]
README_DELTA = 1e-3


def tabulate_ratios() -> pd.DataFrame:
    """Return each rule's ratio to the Bayes risk, at the default window width and at the best width."""
    table = theory.risk_table([0.01, 0.25, 1, 4, 7, 16, 40], [1e-3, 1e-6], [*RULES, "offline_window_ungated"])
    bayes_risks = table.risk / table.ratio
    return table.assign(bayes_risk=bayes_risks, best_ratio=table.best_risk / bayes_risks)


def tabulate_exponential_average() -> pd.DataFrame:
    """Return the best decay of the exponential average, and its ratio to the Bayes risk."""
    families = {
        "online": lambda decay: RecursiveRule(lambda scores, snr, delta: decay * scores),
        "offline": lambda decay: RecursiveRule(lambda scores, snr, delta: decay * scores, offline=True),
    }
    table_rows = []
    for snr, delta in [(0.5, 1e-2), (0.5, 1e-6), (0.05, 1e-3), (0.05, 1e-6)]:
        for setting, family in families.items():
            decay, risk = theory.best_parameter(family, (0, 1), snr=snr, delta=delta)
            bayes_risk = theory.exact_risk(f"bayes_{setting}", snr=snr, delta=delta)
            table_rows.append((snr, delta, setting, decay, risk / bayes_risk))
    return pd.DataFrame(table_rows, columns=["snr", "delta", "kind", "decay", "ratio"])


def compute_ratio_to_bound(
    method: str, compute_bound: Callable[..., theory.Bound], snr: np.ndarray, delta: float
) -> np.ndarray:
    return theory.exact_risk(method, snr=snr, delta=delta) / compute_bound(snr=snr, delta=delta).value


def tabulate_upper_bounds() -> pd.DataFrame:
    """Return the largest ratio of each risk to its upper bound, and the range of snr in which that ratio exceeds 1."""
    upper_bounds = {
        "bayes_online": theory.online_upper_bound,
        "online_window": theory.online_upper_bound,
        "bayes_offline": theory.offline_upper_bound,
        "offline_window": theory.offline_upper_bound,
    }
    table_rows = []
    for delta, method in itertools.product(DELTAS, upper_bounds):
        # The risks of the window rules peak directly above a discontinuity. So the grid is dense where the windows are
        # short, and it contains the discontinuity at log(1/δ).
        weak_snr = np.geomspace(max(delta / 10, 1e-4), 1, 100)
        strong_snr = np.arange(1, 100, 0.05)
        snr = np.unique([*weak_snr, *strong_snr, math.log(1 / delta)])
        ratios = compute_ratio_to_bound(method, upper_bounds[method], snr, delta)
        violating_snr = pd.Series(snr[ratios > 1])  # its minimum and maximum are NaN if it is empty
        table_rows.append((delta, method, ratios.max(), snr[ratios.argmax()], violating_snr.min(), violating_snr.max()))
    return pd.DataFrame(table_rows, columns=["delta", "method", "risk_over_bound", "at_snr", "above_from", "above_to"])


def tabulate_lower_bounds() -> pd.DataFrame:
    """Return the smallest ratio of each Bayes risk to its lower bound, for snr from 1e-4 to a maximum."""
    table_rows = []
    for delta in DELTAS:
        gate_snr = math.log(1 / delta)
        for method, compute_bound, max_snr in [
            ("bayes_online", theory.online_lower_bound, gate_snr / 2),
            ("bayes_online", theory.online_lower_bound, gate_snr),
            ("bayes_offline", theory.offline_lower_bound, 100),
        ]:
            regime_boundaries = [1, max(2 * delta, 1e-4)]
            snr = np.unique([*np.geomspace(1e-4, max_snr, 100), *regime_boundaries])
            ratios = compute_ratio_to_bound(method, compute_bound, snr, delta)
            table_rows.append((delta, method, max_snr, ratios.min(), snr[ratios.argmin()]))
    return pd.DataFrame(table_rows, columns=["delta", "method", "snr_up_to", "risk_over_bound", "at_snr"])


def tabulate_asymptotes() -> pd.DataFrame:
    """Return the ratio of each Bayes risk to its asymptote for δ ≪ s ≪ 1."""
    snr = np.array([1e-1, 1e-2, 1e-3, 1e-4])
    delta = np.array([1e-4, 1e-7, 1e-10, 1e-12])
    offline_risks = theory.exact_risk("bayes_offline", snr=snr, delta=delta)
    online_risks = theory.exact_risk("bayes_online", snr=snr, delta=delta)
    return pd.DataFrame(
        {
            "snr": snr,
            "delta": delta,
            "offline_times_snr_over_delta": offline_risks * snr / delta,
            "offline_over_limit": offline_risks / theory.offline_asymptote(snr=snr, delta=delta).value,
            "online_over_limit": online_risks / theory.online_asymptote(snr=snr, delta=delta).value,
            "online_over_offline": online_risks / offline_risks,
        }
    )


def write_tables() -> None:
    for file_name, tabulate in [
        ("ratios.csv", tabulate_ratios),
        ("exponential_average.csv", tabulate_exponential_average),
        ("upper_bounds.csv", tabulate_upper_bounds),
        ("lower_bounds.csv", tabulate_lower_bounds),
        ("small_signal.csv", tabulate_asymptotes),
    ]:
        table = tabulate()
        with replace_atomically(OUTPUT_DIRECTORY / file_name) as temporary_path:
            table.to_csv(temporary_path, index=False, float_format="%.7g")
        print(file_name)
        print(table.to_string(index=False, float_format="{:.6g}".format), end="\n\n")


def compute_ratio_to_bayes(method: str, snr: np.ndarray | float, delta: float) -> np.ndarray | float:
    risk = theory.exact_risk(method, snr=snr, delta=delta)
    return risk / theory.exact_risk(get_reference_method(method), snr=snr, delta=delta)


def draw_readme_panel(ax: Axes, setting: str) -> None:
    """Draw the ratios to the Bayes risk of the window rule and the barrier rule, with a label beside each curve."""
    snr = np.geomspace(0.01, 10, 601)
    window_ratios = compute_ratio_to_bayes(f"{setting}_window", snr, README_DELTA)
    ax.loglog(snr, window_ratios, color=RED, linewidth=2)
    label_position = (0.25, np.interp(0.25, snr, window_ratios))
    ax.annotate("window rule", label_position, (0, 7), textcoords="offset points", ha="center", color=RED)

    coarse_snr = snr[::10]  # the risk of the barrier rule is smooth, and slower to compute
    barrier_ratios = compute_ratio_to_bayes(f"{setting}_barrier", coarse_snr, README_DELTA)
    ax.loglog(coarse_snr, barrier_ratios, color=BLUE, linewidth=2)
    barrier_label = f"clipped running sum, up to {barrier_ratios.max():.2f}×"
    ax.annotate(barrier_label, (9.5, 1), (0, 7), textcoords="offset points", ha="right", color=BLUE)

    ax.axhline(1, color="black", linewidth=0.8, linestyle="--", zorder=0)
    ax.annotate("Bayes rule (optimal)", (0.0105, 1), (0, -12), textcoords="offset points")

    ax.set(xlabel="signal-to-noise ratio per observation", xlim=(0.01, 10), ylim=(0.68, 20))
    ax.set_xticks([0.01, 0.1, 1, 10], ["0.01", "0.1", "1", "10"])
    ax.set_yticks([1, 2, 5, 10, 20], ["1×", "2×", "5×", "10×", "20×"])
    ax.minorticks_off()
    ax.spines[["top", "right"]].set_visible(False)


def draw_readme_figure() -> Figure:
    figure, (online_ax, offline_ax) = create_figure(1, 2, size=(8.6, 3), sharey=True)
    draw_readme_panel(online_ax, "online")
    draw_readme_panel(offline_ax, "offline")
    online_ax.set(title="Online: from the observations so far", ylabel="error rate relative\nto the Bayes rule")
    offline_ax.set(title="Offline: from all observations")
    # The peak of the offline window rule, at snr = log(1/δ), is above the top of the axes.
    peak_ratio = compute_ratio_to_bayes("offline_window", math.log(1 / README_DELTA), README_DELTA)
    offline_ax.text(6.4, 15, f"jumps to {peak_ratio:.0f}×", color=RED, ha="right")
    figure.suptitle(f"Exact risks, with one flip per {1 / README_DELTA:,.0f} observations on average", fontsize=10)
    return figure


def draw_ratio_maps() -> Figure:
    figure, axes = create_figure(2, 3, size=(15, 8.6))
    for ax, rule in zip(axes.flat, RULES, strict=True):
        ratio_map(rule, ax)
    return figure


def write_figures() -> None:
    save_figure(draw_readme_figure(), OUTPUT_DIRECTORY / "answer.png")
    save_figure(risk_curves("online", 0.2).figure, OUTPUT_DIRECTORY / "online_strong_mixing.png")
    save_figure(risk_curves("online", 1e-4).figure, OUTPUT_DIRECTORY / "online_slow_mixing.png")
    save_figure(risk_curves("offline", 1e-4).figure, OUTPUT_DIRECTORY / "offline_slow_mixing.png")
    save_figure(draw_ratio_maps(), OUTPUT_DIRECTORY / "ratio_maps.png")


def main() -> None:
    write_tables()
    write_figures()


if __name__ == "__main__":
    main()
