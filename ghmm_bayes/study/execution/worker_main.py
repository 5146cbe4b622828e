"""The main loop of a worker process. `worker.Worker` starts it, and `messages` describes the protocol.

Tasks arrive on the process's original standard input, and results leave on its original standard output. Both are moved
to private file descriptors first, so that user code that prints or reads input cannot corrupt the messages.

A worker never outlives its parent. If the parent dies, even by SIGKILL, the input pipe closes, and a background thread
kills the worker and any processes that user code has started.
"""

import contextlib
import os
import pickle
import queue
import random
import sys
import threading
from typing import IO, Any

import numpy as np
import psutil

from ghmm_bayes.study.execution.messages import CallResult, Step, TaskReport, receive_messages, send_message
from ghmm_bayes.study.execution.task_runner import TaskRunner
from ghmm_bayes.study.user_code.fingerprint import get_versions
from ghmm_bayes.study.user_code.unpickling import ImportHook, MissingDependency

_STDIN_FD = 0
_STDOUT_FD = 1
_STDERR_FD = 2


def main() -> None:
    """Run the tasks that arrive on standard input, until it closes."""
    input_pipe, output_pipe = _detach_standard_streams()
    parent = _ParentConnection(input_pipe, output_pipe)
    import_hook = ImportHook(on_library_import=parent.restart_timeout)
    sys.meta_path.insert(0, import_hook)
    threading.Thread(target=parent.receive_until_closed, daemon=True).start()

    pending_setup = None  # the first task brings one; if it fails, so do the tasks that are queued behind it
    for task, new_setup in iter(parent.inbox.get, None):
        pending_setup = new_setup or pending_setup
        try:
            if pending_setup:
                _check_versions(pending_setup.versions)
                runner = TaskRunner(pickle.loads(pending_setup.pickled_design), on_step=parent.start_step)
                import_hook.user_module_names = pending_setup.user_module_names
                sys.argv[:] = pending_setup.argv
                pending_setup = None
            for result in runner.run_task(task):
                parent.send(result)
            parent.send(TaskReport([]))
        except (MissingDependency, ValueError, MemoryError) as error:
            parent.send(TaskReport([], error))


def kill_process_tree(pid: int) -> None:
    """Kill the descendants of process `pid`, and then the process itself. Those that have exited are ignored."""
    with contextlib.suppress(psutil.Error):
        root_process = psutil.Process(pid)
        for process in [*root_process.children(recursive=True), root_process]:
            with contextlib.suppress(psutil.Error):
                process.kill()


class _ParentConnection:
    """The worker's ends of the two pipes. If either one breaks, the worker kills itself."""

    def __init__(self, input_pipe: IO[bytes], output_pipe: IO[bytes]) -> None:
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._input_pipe = input_pipe
        self._output_pipe = output_pipe
        self._latest_step: Step | None = None

    def receive_until_closed(self) -> None:
        receive_messages(self._input_pipe, self.inbox)
        kill_process_tree(os.getpid())

    def send(self, message: Step | CallResult | TaskReport) -> None:
        try:
            send_message(self._output_pipe, message)
        except OSError:  # the parent has exited
            kill_process_tree(os.getpid())

    def start_step(self, step: Step) -> None:
        """Tell the parent which code runs next, and seed the global random generators to make it reproducible."""
        if step.global_seed is not None:
            np.random.seed(step.global_seed)  # noqa: NPY002
            random.seed(step.global_seed)
        self._latest_step = step
        self.send(step)

    def restart_timeout(self) -> None:
        """Announce the latest step again, so that a call does not time out on the first imports of a new worker."""
        step = self._latest_step
        if step and step.timeout and threading.current_thread() is threading.main_thread():
            self.send(step)


def _detach_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Return private copies of stdin and stdout. Afterwards stdin is the null device, and stdout writes to stderr."""
    input_pipe = os.fdopen(os.dup(_STDIN_FD), "rb")
    output_pipe = os.fdopen(os.dup(_STDOUT_FD), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN_FD)
    os.dup2(_STDERR_FD, _STDOUT_FD)
    sys.stdout = sys.stderr

    # The parent detects a crash when the output pipe closes, so a child that user code forks must not hold it open.
    # In such a child, the null device replaces the pipe.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: os.dup2(_STDIN_FD, output_pipe.fileno()))
    return input_pipe, output_pipe


def _check_versions(parent_versions: dict[str, str]) -> None:
    mismatches = [
        f"{name} {version} instead of {parent_versions.get(name)}"
        for name, version in get_versions().items()
        if version != parent_versions.get(name)
    ]
    if mismatches:
        raise ValueError(
            f"a worker has {', '.join(mismatches)}; install the same versions on every machine, and restart Python"
        )
