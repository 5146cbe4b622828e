"""Time each command of the command line from process start to exit, with and without cached kernels.

Usage: python comparisons/speed/run.py startup

Each command runs twice with its own numba and PyTensor cache directories. Writes startup.csv: ``cold_seconds`` is the
first run, which starts with empty caches and compiles, and ``warm_seconds`` is the second run.
"""

import tempfile
from pathlib import Path

import numpy as np
from timing import run_python, simulate_dataset, time_call

DATA_FILE_NAME = "observations.npy"
OBSERVATION_COUNT = 10_000
COMMANDS = [
    "--help",
    "risk --snr 0.25 --delta 0.01",
    f"cluster {DATA_FILE_NAME}",
    f"cluster {DATA_FILE_NAME} --posterior",
    "compare --snr 1 --delta 0.01 --methods online_window,offline_window",
    "compare",
]


def measure_startup_time():
    """Return the rows of startup.csv."""
    observations = simulate_dataset(OBSERVATION_COUNT, d=1).X[:, 0]
    table_rows = []
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as working_directory:
            np.save(Path(working_directory, DATA_FILE_NAME), observations)
            cold_seconds = _time_command(command, working_directory, run_name="cold")
            warm_seconds = _time_command(command, working_directory, run_name="warm")
        table_rows.append({"command": command, "cold_seconds": cold_seconds, "warm_seconds": warm_seconds})
    return table_rows


def _time_command(command, working_directory, run_name):
    arguments = command.split()
    if arguments[0] == "compare":
        # Each run has its own output directory. Otherwise the second run would reuse the results of the first.
        arguments += ["--out", run_name]
    cache_environment = {
        "NUMBA_CACHE_DIR": f"{working_directory}/numba",
        "PYTENSOR_FLAGS": f"base_compiledir={working_directory}/pytensor",
    }
    return time_call(run_python, ["-m", "ghmm_bayes", *arguments], working_directory, cache_environment).seconds
