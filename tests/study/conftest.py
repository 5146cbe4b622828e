import contextlib
import socket
import subprocess
import sys

import pytest

from ghmm_bayes.study.results import Results

LOOPBACK_HOST = "127.0.0.1"


@pytest.fixture
def skip_report_files(monkeypatch):
    """Make a study store only its result rows. Saving the figures would take most of a small study's time."""
    monkeypatch.setattr(Results, "save", lambda *args, **kwargs: None)


@pytest.fixture
def start_dask_cluster(tmp_path_factory):
    """Return a context manager that runs a local Dask cluster and yields its address and its worker processes.

    Each worker has one thread, and is not restarted if it dies.
    """

    @contextlib.contextmanager
    def start_cluster(worker_count):
        working_directory = tmp_path_factory.mktemp("dask")
        port = find_free_port()
        address = f"tcp://{LOOPBACK_HOST}:{port}"
        scheduler = start_dask_process(["scheduler", "--port", str(port)], working_directory)
        worker_arguments = ["worker", address, "--nthreads", "1", "--no-nanny"]
        workers = [start_dask_process(worker_arguments, working_directory) for _ in range(worker_count)]
        try:
            yield address, workers
        finally:
            for process in [scheduler, *workers]:
                process.kill()
                process.wait()

    return start_cluster


def find_free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK_HOST, 0))
        return probe.getsockname()[1]


def start_dask_process(arguments, working_directory):
    network_arguments = ["--host", LOOPBACK_HOST, "--no-dashboard", "--dashboard-address", f"{LOOPBACK_HOST}:0"]
    command = [sys.executable, "-m", "dask", *arguments, *network_arguments]
    return subprocess.Popen(command, cwd=working_directory, stderr=subprocess.DEVNULL)
