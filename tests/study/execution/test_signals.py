"""A study that is stopped by a signal saves what it can and leaves no process running."""

import signal

import psutil
import pytest

from tests.study.execution.helpers import count_stored_rows, read_stderr_until_exit, start_compare_command, wait_until

METHODS_SOURCE_TEMPLATE = """
import time
import numpy as np

def return_at_once(X):
    return np.ones(len(X))

def hang(X):
    open({marker_path!r}, "w").close()
    time.sleep(600)
"""
STUDY_TOML = """
n = 500
snr = 1
delta = 0.1
methods = ["user_methods:return_at_once", "user_methods:hang"]
"""


@pytest.mark.parametrize("stop_signal", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda value: value.name)
def test_stop_signal_keeps_finished_rows_and_leaves_no_worker(stop_signal, tmp_path):
    marker_path = tmp_path / "method_is_hanging"
    (tmp_path / "user_methods.py").write_text(METHODS_SOURCE_TEMPLATE.format(marker_path=str(marker_path)))
    study_path = tmp_path / "study.toml"
    study_path.write_text(STUDY_TOML)

    with start_compare_command(study_path, tmp_path, "--jobs", "1") as process:
        wait_until(marker_path.exists, process)
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop_signal)
        assert "Traceback" not in read_stderr_until_exit(process)

    assert workers
    _, remaining_workers = psutil.wait_procs(workers, timeout=2)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in remaining_workers)
    if stop_signal != signal.SIGKILL:
        # The 100 rows of the reference method, and the one finished call of the interrupted task.
        assert count_stored_rows(tmp_path) == 101
