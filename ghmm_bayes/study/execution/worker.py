"""The parent's handle on a worker process, which turns a crash or timeout into a failure row.

A segmentation fault or an infinite loop in a method cannot be handled inside the process that runs it. The worker
therefore announces each step before it starts (see `messages`). If its pipe then closes, or the step's timeout expires,
the handle records the failure in that step's result, and starts a new process for the next task.

The process is a new interpreter that runs `worker_main`. It is not forked, because threads and compiled libraries do
not survive a fork.
"""

import contextlib
import math
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from ghmm_bayes.study.evaluation.method_output import build_failure_outcome
from ghmm_bayes.study.execution import worker_main
from ghmm_bayes.study.execution.messages import (
    CallResult,
    Step,
    Task,
    TaskReport,
    WorkerSetup,
    receive_messages,
    send_message,
)

# The command-line arguments of a worker are its module search path.
_BOOTSTRAP_CODE = f"import sys; sys.path[:] = sys.argv[1:]; from {worker_main.__name__} import main; main()"

# A study runs one worker per core, so each is limited to one thread. Plots in user code must not open windows.
_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "BLIS_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "MPLBACKEND": "Agg",
}

_EXIT_TIMEOUT_SECONDS = 5  # for a process to exit after its pipe has closed

# In effect whenever no step has been announced. It has no result, so a crash during it stops the study.
_DEFAULT_STEP = Step("a worker")


class Worker:
    """Runs tasks one at a time in a subprocess, which it starts or restarts on demand.

    Parameters
    ----------
    sys_path : list of str
        The module search path of the subprocess, which imports only libraries from it.
    """

    def __init__(self, sys_path: list[str]) -> None:
        self._sys_path = sys_path
        self._process: Any = None
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._setup_id: str | None = None  # of the setup that the current process has received
        self._is_closed = False
        self._start_lock = threading.Lock()  # `close` is called from another thread, and must not race with a start

    def run_task(self, task: Task, setup: WorkerSetup) -> TaskReport:
        """Run `task` and block until it ends. A call that crashes or times out gets a failure row and ends the task."""
        with self._start_lock:
            if self._is_closed:
                return TaskReport([])
            if self._process is None or self._process.poll() is not None:
                self._start_process()

        new_setup = None if setup.setup_id == self._setup_id else setup
        with contextlib.suppress(OSError, ValueError):  # if the process has died, the inbox will show it
            send_message(self._process.stdin, (task, new_setup))
        self._setup_id = setup.setup_id
        return self._receive_report()

    def close(self) -> None:
        """Kill the process permanently. A running task reports the calls that it had finished."""
        with self._start_lock:
            self._is_closed = True
            self._kill_process()

    def _receive_report(self) -> TaskReport:
        """Read the messages of the current task until it finishes, crashes or times out."""
        results: list[CallResult] = []
        step = _DEFAULT_STEP
        step_start_time = time.monotonic()
        while True:
            try:
                message = self._inbox.get(timeout=step.timeout)
            except queue.Empty:
                self._kill_process()
                error_message = f"TimeoutError: {step.description} took longer than {step.timeout:g} s"
                break
            if message is None:  # the pipe has closed
                error_message = f"{step.description} crashed with {_describe_exit_status(self._wait_for_exit())}"
                break
            if isinstance(message, TaskReport):
                return TaskReport(results, message.error)
            if isinstance(message, Step):
                step = message
            else:
                results.append(message)
                step = _DEFAULT_STEP
            step_start_time = time.monotonic()

        if self._is_closed:  # `close` killed the process, so the step is not at fault
            return TaskReport(results)
        if step.partial_result is None:
            return TaskReport(results, OSError(f"{error_message}; finished result rows are kept"))
        results.append(_record_failure(step.partial_result, error_message, time.monotonic() - step_start_time))
        return TaskReport(results)

    def _start_process(self) -> None:
        self._kill_process()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP_CODE, *self._sys_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **_WORKER_ENVIRONMENT},
            start_new_session=True,  # so that only the parent receives Ctrl-C
        )
        self._setup_id = None
        # A pipe cannot be read portably with a timeout, so a thread copies its messages to a queue.
        self._inbox = queue.SimpleQueue()
        threading.Thread(target=receive_messages, args=(self._process.stdout, self._inbox), daemon=True).start()

    def _kill_process(self) -> None:
        if self._process is None:
            return
        if self._process.poll() is None:
            worker_main.kill_process_tree(self._process.pid)
        self._process.wait()
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _wait_for_exit(self) -> int:
        """Return the process's return code, killing it if it does not exit soon."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        self._kill_process()
        return self._process.returncode


def _describe_exit_status(return_code: int) -> str:
    if return_code >= 0:
        return f"exit status {return_code}"
    signal_name = signal.Signals(-return_code).name
    return "SIGKILL (possibly out of memory)" if signal_name == "SIGKILL" else signal_name


def _record_failure(partial_result: CallResult, error_message: str, elapsed_seconds: float) -> CallResult:
    """Return `partial_result` with the error of a step that crashed or timed out."""
    has_method_finished = not math.isnan(partial_result.seconds)
    if has_method_finished:  # a metric or the causality check failed, so the losses remain valid
        return partial_result._replace(outcome=partial_result.outcome._replace(error=error_message))
    return partial_result._replace(seconds=elapsed_seconds, outcome=build_failure_outcome(error_message))
