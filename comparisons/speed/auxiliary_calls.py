"""Time the public calls that input_sweep.py omits: exact risks, files, stored studies, a custom PyMC model and figures.

Usage: python comparisons/speed/run.py others

Each call is timed on one core, at the size in its label and at ten times that size. A call that is labelled "fixed
size" does the same work in both. Writes others.csv, whose values are the median milliseconds of three rounds. The
median discards the first round, which includes imports and compilation.
"""

import io
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
from timing import pin_to_one_core, simulate_dataset, time_call

import ghmm_bayes as gb

ROUND_COUNT = 3
SIZE_FACTORS = {"ms": 1, "ms_at_ten_times": 10}  # keyed by the column of the table


@pin_to_one_core()
def measure_auxiliary_calls():
    """Return the rows of others.csv."""
    milliseconds = defaultdict(lambda: defaultdict(list))  # indexed by label, then by column
    for pass_index, column in enumerate(list(SIZE_FACTORS) * ROUND_COUNT):
        delta = 1 / (1000 + pass_index)  # differs between the passes, because some exact risks are cached
        with tempfile.TemporaryDirectory() as directory_name:
            calls = _build_calls(SIZE_FACTORS[column], delta, Path(directory_name))
            for label, function in calls.items():
                milliseconds[label][column].append(1e3 * time_call(function).seconds)

    table_rows = []
    for label, milliseconds_by_column in milliseconds.items():
        medians = {column: np.median(values) for column, values in milliseconds_by_column.items()}
        table_rows.append({"call": label, **medians})
    return table_rows


def _build_calls(size_factor, delta, directory):
    """Prepare the inputs, and return the calls to time, keyed by their labels in the table."""
    model, X, _ = simulate_dataset(100_000 * size_factor, d=2)
    short_X = X[: 1000 * size_factor]
    proba = gb.smooth_proba(X, model)
    stream = gb.Stream(model)

    csv_path = directory / "observations.csv"
    pd.DataFrame(X, columns=["a", "b"]).to_csv(csv_path, index=False)

    results = gb.compare(n=100, methods=["sign"], replicates=500 * size_factor, jobs=1, progress=False)
    results.save(directory)

    idata = gb.sample_posterior(short_X, standard=True, prior=True, seed=0)
    predictive_check = gb.predictive_check(idata)
    calibration = gb.calibrate(50, datasets=20)

    return {
        **_build_theory_calls(np.geomspace(0.01, 10, 10 * size_factor), delta),
        "read_recording, CSV, n = 1e5": partial(gb.read_recording, [csv_path], columns=["a", "b"]),
        "fit, printed with its checks, n = 1e5": lambda: repr(gb.fit(X)),
        "Stream.update, 1000 single observations": lambda: [stream.update(observation) for observation in short_X],
        "TwoStateHMM's gradient, n = 1e5": _build_gradient_call(X, model.theta),
        "calibrate, 20 data sets": partial(gb.calibrate, 200, 2, datasets=20 * size_factor),
        "load_results and summary, 1e4 result rows": lambda: gb.load_results(directory).summary,
        "Results.save, 1e4 result rows": partial(results.save, directory),
        "plots.trace, n = 1e5": partial(_render_plot, gb.plots.trace, X, proba),
        "plots.lepski, n = 1e5": partial(_render_plot, gb.plots.lepski, X),
        "plots.chains, n = 1000": partial(_render_plot, gb.plots.chains, idata),
        "plots.prior_posterior, n = 1000": partial(_render_plot, gb.plots.prior_posterior, idata),
        "plots.predictive, n = 1000": partial(_render_plot, gb.plots.predictive, predictive_check),
        "plots.risk_curves, fixed size": partial(_render_plot, gb.plots.risk_curves, "offline", delta),
        "plots.ratio_map, fixed size": partial(_render_plot, gb.plots.ratio_map, "offline_window"),
        "plots.calibration, fixed size": partial(_render_plot, gb.plots.calibration, calibration),
    }


def _build_theory_calls(snr, delta):
    """Return the calls of `gb.theory` on the array `snr`, keyed by their labels in the table."""
    theory = gb.theory
    target_risks = snr / 100
    calls = {}
    for method in theory.METHODS:
        calls[f"exact_risk({method}), 10 snr values"] = partial(gb.exact_risk, method, snr=snr, delta=delta)
    return {
        **calls,
        "theory.best_width, 10 snr values": partial(theory.best_width, "offline_window", snr=snr, delta=delta),
        "theory.required_snr, 10 risks": partial(theory.required_snr, "bayes_offline", risk=target_risks, delta=delta),
        "theory.risk_table, 10 snr values": partial(theory.risk_table, snr=snr, delta=delta),
        "theory.online_upper_bound, 10 snr values": partial(theory.online_upper_bound, snr=snr, delta=delta),
    }


def _build_gradient_call(X, theta):
    """Return a call that evaluates the compiled gradient of a custom PyMC model's log-density at `theta`."""
    with pm.Model() as pymc_model:
        gb.TwoStateHMM("X", pm.Normal("theta", shape=2), pm.Beta("delta", 1, 20), observed=X)
    compute_gradient = pymc_model.compile_dlogp(mode="NUMBA")
    point = pymc_model.initial_point()
    point["theta"] = theta
    compute_gradient(point)  # numba compiles at the first call
    return partial(compute_gradient, point)


def _render_plot(plot_function, *arguments):
    """Draw a figure and render it to memory. `plot_function` returns one Axes or an array of them."""
    axes = np.ravel(plot_function(*arguments))
    axes[0].figure.savefig(io.BytesIO())
    plt.close("all")
