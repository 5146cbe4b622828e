"""An interrupted study ends with the same results as an uninterrupted one."""

import os
import signal
import time

import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from tests.study.execution.helpers import count_stored_rows, read_stderr_until_exit, start_compare_command, wait_until

SLOW_METHOD_SOURCE = """
import time
import ghmm_bayes as gb

@gb.method(online=True, oracle=True)
def slow(X, model, rng):
    time.sleep(0.03)
    return gb.online_window(X + rng.normal(size=X.shape), model)
"""
STUDY_TOML = """
n = 300
snr = [0.5, 2]
delta = 0.02
replicates = 150
methods = ["sign", "slow_method:slow"]
"""


@pytest.fixture(scope="module")
def study_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "slow_method.py").write_text(SLOW_METHOD_SOURCE)
    (directory / "study.toml").write_text(STUDY_TOML)
    return directory / "study.toml"


@pytest.fixture(scope="module")
def expected_losses(study_path):
    """Return the loss in each result row of an uninterrupted run."""
    return gb.compare(study_path, jobs=1, progress=False).replicates.loss


def wait_for_new_result_file(output_directory, process):
    def count_result_files():
        return len(list(output_directory.glob("rows/[!.]*")))  # a file is hidden until it is complete

    initial_count = count_result_files()
    wait_until(lambda: count_result_files() > initial_count, process)


def test_killed_study_resumes_without_losing_or_repeating_rows(study_path, expected_losses, tmp_path):
    rng = np.random.default_rng(0)
    for stop_signal in (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        with start_compare_command(study_path, tmp_path, "--jobs", "1") as process:
            wait_for_new_result_file(tmp_path, process)
            time.sleep(rng.uniform(0, 0.5))
            os.killpg(process.pid, stop_signal)
            assert "Traceback" not in read_stderr_until_exit(process)
    assert 0 < count_stored_rows(tmp_path) < len(expected_losses)

    resumed_results = gb.compare(study_path, out=tmp_path, jobs=2, progress=False)

    pd.testing.assert_series_equal(resumed_results.replicates.loss, expected_losses)
    assert count_stored_rows(tmp_path) == len(expected_losses)


def test_dask_study_survives_killed_dask_worker(study_path, expected_losses, tmp_path, start_dask_cluster):
    with (
        start_dask_cluster(worker_count=2) as (address, dask_workers),
        start_compare_command(study_path, tmp_path, "--scheduler", address) as process,
    ):
        wait_for_new_result_file(tmp_path, process)
        wait_for_new_result_file(tmp_path, process)
        dask_workers[0].kill()
        assert count_stored_rows(tmp_path) < len(expected_losses)
        stderr = read_stderr_until_exit(process)
        assert process.returncode == 0, stderr

    pd.testing.assert_series_equal(gb.load_results(tmp_path).replicates.loss, expected_losses)
