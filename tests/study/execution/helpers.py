"""Running a study in a subprocess, so that a test can interrupt it."""

import contextlib
import os
import signal
import subprocess
import sys
import time

from ghmm_bayes.study.storage.parquet import read_cache_files

TIMEOUT_SECONDS = 200
POLL_INTERVAL_SECONDS = 0.01

# A shell starts a background job with SIGINT ignored, and child processes inherit that. This launcher restores the
# default disposition, and then replaces itself with the command in its arguments.
LAUNCHER_CODE = (
    "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
)


@contextlib.contextmanager
def start_compare_command(study_path, output_directory, *options):
    """Yield the process of ``ghmm_bayes compare``, which leads a new process group. The group is killed on exit."""
    command = [sys.executable, "-m", "ghmm_bayes", "compare", study_path, "--out", output_directory, *options]
    launcher = [sys.executable, "-c", LAUNCHER_CODE]
    process = subprocess.Popen([*launcher, *command], start_new_session=True, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        read_stderr_until_exit(process)


def read_stderr_until_exit(process):
    """Return the standard error of `process`. Its workers share that pipe, so this waits for them to exit too."""
    _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return stderr


def wait_until(condition, process):
    """Poll until `condition()` is true. Fail if `process` exits or the timeout expires first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, read_stderr_until_exit(process)
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} s"
        time.sleep(POLL_INTERVAL_SECONDS)


def count_stored_rows(output_directory):
    return sum(len(rows) for rows, _ in read_cache_files(output_directory))
