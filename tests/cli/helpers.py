"""Input files for the tests of the commands."""

import numpy as np
import pandas as pd

import ghmm_bayes as gb

# Levels of 5 nA and 9 nA, with noise of 1 nA.
MODEL = gb.Model(2e-9, (0.02, 0.05), center=7e-9, cov=1e-18)
SAMPLING_RATE = 500  # per second


def write_recording(path, n=3000, seed=0, signal_name="current"):
    """Simulate `MODEL` with one missing value, write it as a semicolon-separated file, and return X and the states."""
    X, eta = MODEL.simulate(n, seed)
    X[5] = np.nan
    columns = {"time (ms)": 40 + 2 * np.arange(n), signal_name: X[:, 0], "state": np.where(eta > 0, "open", "closed")}
    pd.DataFrame(columns).to_csv(path, sep=";", decimal=",", index=False)
    return X, eta
