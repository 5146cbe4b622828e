"""Pools of worker processes, on this machine or on a Dask cluster.

Both pools have the same structure. A thread takes a task, passes it to an idle `Worker`, and blocks until the worker's
subprocess has finished. The threads belong to a ``ThreadPoolExecutor`` or to the cluster's Dask workers. Methods never
run in those threads, so a crash or timeout ends only a subprocess, which is cheap to replace.
"""

import contextlib
import sys
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ghmm_bayes.study.execution.messages import Task, TaskReport, WorkerSetup
from ghmm_bayes.study.execution.worker import Worker

_CONNECTION_TIMEOUT_SECONDS = 10
_EMPTY_CLUSTER_TIMEOUT_SECONDS = 60


class _WorkerGroup:
    """The workers that one pool has in this process. It grows to one worker for each concurrent thread."""

    def __init__(self, sys_path: list[str]) -> None:
        self._sys_path = sys_path
        self._workers: list[Worker] = []
        self._idle_workers: list[Worker] = []
        self._is_closed = False

    def run_task(self, task: Task, setup: WorkerSetup) -> TaskReport:
        try:
            worker = self._idle_workers.pop()  # atomic, so the threads need no lock
        except IndexError:
            worker = Worker(self._sys_path)
            self._workers.append(worker)
        if self._is_closed:  # a task that starts after `close` must not leave a process running
            worker.close()
        try:
            return worker.run_task(task, setup)
        finally:
            self._idle_workers.append(worker)

    def close(self) -> None:
        self._is_closed = True
        while self._workers:
            self._workers.pop().close()
        self._idle_workers.clear()


class LocalPool:
    """Worker processes on this machine.

    Parameters
    ----------
    worker_count : int
        The maximum number of processes. Each starts when a task first needs it.
    sys_path : list of str
        The module search path of the processes.
    """

    def __init__(self, worker_count: int, sys_path: list[str]) -> None:
        self.worker_count = worker_count
        self._workers = _WorkerGroup(sys_path)
        self._executor = ThreadPoolExecutor(worker_count)

    def submit(self, task: Task, setup: WorkerSetup) -> Future[TaskReport]:
        """Queue `task` for the next idle worker."""
        return self._executor.submit(self._workers.run_task, task, setup)

    def poll_workers(self) -> None:
        """Do nothing: unlike a cluster, a local pool has a fixed size and cannot lose its workers."""

    def close(self) -> None:
        """Cancel the queued tasks and kill the workers. A running task reports the calls that it had finished."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        self._workers.close()
        self._executor.shutdown()


class DaskPool:
    """Worker processes on a Dask cluster, one for each of its threads.

    Parameters
    ----------
    address : str
        The address of the Dask scheduler.
    """

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ValueError(f"scheduler={address!r} requires Dask; install ghmm-bayes[dask]") from None
        self.worker_count = 1
        self._pool_id = uuid.uuid4().hex
        self._client = Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
        self._executor = self._client.get_executor(pure=False)
        self._setup_id: str | None = None
        self._setup_future: Any = None
        self._last_nonempty_time = time.monotonic()
        self.poll_workers()

    def submit(self, task: Task, setup: WorkerSetup) -> Future[TaskReport]:
        """Queue `task` on the cluster. Each `setup` is uploaded once, and later tasks refer to it by its future."""
        if setup.setup_id != self._setup_id:
            self._setup_future = self._client.submit(WorkerSetup, *setup, pure=False)
            self._setup_id = setup.setup_id
        return self._executor.submit(_run_task_on_dask_worker, self._pool_id, task, self._setup_future)

    def poll_workers(self) -> None:
        """Update `worker_count`, and raise OSError if the cluster has had no worker for too long."""
        thread_count = sum(self._client.nthreads().values())
        if thread_count:
            self.worker_count = thread_count
            self._last_nonempty_time = time.monotonic()
        elif time.monotonic() - self._last_nonempty_time > _EMPTY_CLUSTER_TIMEOUT_SECONDS:
            raise OSError(
                f"the Dask cluster has had no worker for {_EMPTY_CLUSTER_TIMEOUT_SECONDS} s; "
                "finished result rows are kept"
            )

    def close(self) -> None:
        """Kill this pool's processes throughout the cluster, and disconnect."""
        with contextlib.suppress(Exception):  # the cluster may have shut down
            self._client.run(_close_group_on_dask_worker, self._pool_id, on_error="ignore")
        self._client.close()


# The rest of this module runs inside Dask workers. The arguments of a Dask task cannot hold live processes, so a task
# carries the id of its pool, and finds the processes in this registry.
_WORKER_GROUPS: dict[str, _WorkerGroup] = {}


def _get_worker_group(pool_id: str) -> _WorkerGroup:
    return _WORKER_GROUPS.setdefault(pool_id, _WorkerGroup(sys.path))


def _run_task_on_dask_worker(pool_id: str, task: Task, setup: WorkerSetup) -> TaskReport:
    return _get_worker_group(pool_id).run_task(task, setup)


def _close_group_on_dask_worker(pool_id: str) -> None:
    _get_worker_group(pool_id).close()  # it stays registered, so that a late task finds it closed
