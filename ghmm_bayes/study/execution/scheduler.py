"""Splitting the missing result rows of a study into tasks, and running each in this process or in a worker.

User code runs in worker processes, where a crash or timeout fails only one call. Workers take about a second to start,
so tasks with only built-in code run in this process if there is one job, or, by default, during the first second of a
study. A user function that cannot be serialized also runs in this process.

Tasks are generated lazily, because the size of each depends on the run times measured so far. Replicates are seeded
individually, so the results do not depend on how they are split.
"""

import itertools
import math
import pickle
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import NamedTuple

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.methods import Method
from ghmm_bayes.study.design.metrics import Metric
from ghmm_bayes.study.evaluation import simulation
from ghmm_bayes.study.execution.messages import CallResult, Task, TaskReport, WorkerSetup
from ghmm_bayes.study.execution.pools import DaskPool, LocalPool
from ghmm_bayes.study.execution.task_runner import TaskRunner
from ghmm_bayes.study.user_code.fingerprint import get_versions
from ghmm_bayes.study.user_code.modules import find_user_module_names
from ghmm_bayes.study.user_code.serialization import GENERATOR_ID, SerializedDesign, format_function_id
from ghmm_bayes.study.user_code.unpickling import MissingDependency
from ghmm_bayes.utils.memory import get_available_memory
from ghmm_bayes.utils.validation import BoolArray

_TARGET_TASK_SECONDS = 0.1
_MAX_VALUES_PER_TASK = 3_000_000  # simulated values; batched methods process these in about `_TARGET_TASK_SECONDS`
_OVERHEAD_VALUES_PER_REPLICATE = 2000
_OVERHEAD_SECONDS_PER_CALL = 2e-4
_MAX_PENDING_TASKS_PER_WORKER = 2
_WORKER_STARTUP_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.5


class _MethodGroup(NamedTuple):
    """The properties that the methods of one task have in common. They share each replicate's simulated data.

    Groups run in sorted order. Methods that are slow to load come last, so that only workers have to compile them.
    """

    is_slow_to_load: bool
    is_unbatched: bool
    must_run_in_process: bool


class TaskScheduler:
    """Computes the missing result rows of a study.

    Parameters
    ----------
    serialized_design : SerializedDesign
        The design, with its user functions serialized.
    on_results : callable
        Receives each list of finished calls. While the scheduler waits for workers, it is called at least twice a
        second, with an empty list if nothing has finished.
    jobs : int or None
        The number of local worker processes. None means one per core, as far as memory allows.
    dask_address : str or None
        The address of a Dask scheduler whose cluster runs the tasks instead.
    worker_sys_path : list of str
        The module search path of local workers.
    """

    def __init__(
        self,
        serialized_design: SerializedDesign,
        on_results: Callable[[list[CallResult]], None],
        *,
        jobs: int | None,
        dask_address: str | None,
        worker_sys_path: list[str],
    ) -> None:
        self._serialized_design = serialized_design
        self._design = serialized_design.design
        self._on_results = on_results

        worker_count = jobs or _choose_worker_count(self._design)
        self._pool = DaskPool(dask_address) if dask_address else LocalPool(worker_count, worker_sys_path)
        self._worker_setup: WorkerSetup | None = None
        self._pending_futures: list[Future[TaskReport]] = []

        self._in_process_runner = TaskRunner(self._design)
        self._in_process_deadline = -math.inf  # built-in methods run in this process until this monotonic time
        if not dask_address and worker_count == 1:
            self._in_process_deadline = math.inf
        elif not dask_address and jobs is None:
            self._in_process_deadline = time.monotonic() + _WORKER_STARTUP_SECONDS

        self._latest_call_seconds: dict[tuple[int, int], float] = {}  # by (cell index, method index)
        self._missing_dependencies: dict[str, MissingDependency] = {}  # the first of each function, by its id

    def compute_rows(self, is_missing: BoolArray) -> list[MissingDependency]:
        """Compute result rows, and pass them to `on_results`.

        Rows can still be missing afterwards, because a crash or timeout ends its task, and a missing dependency stops
        the submission of tasks. The caller resolves the dependencies, and calls this again with the remaining rows.

        Parameters
        ----------
        is_missing : (cell_count, replicate_count, method_count) array of bool
            The result rows to compute.

        Returns
        -------
        list of MissingDependency
            At most one for each user function.
        """
        with threadpool_limits(1):
            for task in self._generate_tasks(is_missing):
                if self._missing_dependencies:
                    break
                if self._should_run_in_process(task):
                    for result in self._in_process_runner.run_task(task):
                        self._record_results([result])
                else:
                    self._submit_task(task)
        while self._pending_futures:
            self._wait_for_reports()

        missing_dependencies = list(self._missing_dependencies.values())
        self._missing_dependencies.clear()
        if missing_dependencies:
            self._worker_setup = None  # the caller is about to serialize those functions again
        return missing_dependencies

    def close(self) -> None:
        """Kill the workers, and pass the calls that they had finished to `on_results`."""
        self._pool.close()
        for future in self._pending_futures:
            if future.done() and not future.cancelled() and not future.exception():
                self._on_results(future.result().results)

    def _generate_tasks(self, is_missing: BoolArray) -> Iterator[Task]:
        method_groups = [self._classify_method(method) for method in self._design.methods]
        for group in sorted(set(method_groups)):
            is_in_group = np.array([method_group == group for method_group in method_groups])
            for cell_index, is_missing_in_cell in enumerate(is_missing):
                yield from self._generate_cell_tasks(cell_index, is_missing_in_cell & is_in_group)

    def _classify_method(self, method: Method) -> _MethodGroup:
        return _MethodGroup(
            is_slow_to_load=method.is_slow_to_load,
            is_unbatched=not self._design.can_batch(method),
            must_run_in_process=format_function_id(method) in self._serialized_design.in_process_function_ids,
        )

    def _generate_cell_tasks(self, cell_index: int, is_missing: BoolArray) -> Iterator[Task]:
        """Cover a (replicate_count, method_count) mask with tasks of consecutive replicates that need equal methods."""
        differs_from_previous = (is_missing[1:] != is_missing[:-1]).any(axis=1)
        boundaries = [0, *(np.flatnonzero(differs_from_previous) + 1), len(is_missing)]
        for start, stop in itertools.pairwise(boundaries):
            method_indices = np.flatnonzero(is_missing[start]).tolist()
            if not method_indices:
                continue
            while start < stop:
                task_stop = min(start + self._choose_replicate_count(cell_index, method_indices), stop)
                yield Task(cell_index, list(range(start, task_stop)), method_indices)
                start = task_stop

    def _choose_replicate_count(self, cell_index: int, method_indices: list[int]) -> int:
        """Return the number of replicates for which a task takes about `_TARGET_TASK_SECONDS`."""
        cell = self._design.cells[cell_index]
        channel_count = cell.scenario.d if simulation.needs_all_channels(cell) else 1
        values_per_replicate = cell.scenario.n * channel_count + _OVERHEAD_VALUES_PER_REPLICATE
        max_replicate_count = max(_MAX_VALUES_PER_TASK // values_per_replicate, 1)
        if self._design.can_batch(self._design.methods[method_indices[0]]):
            return max_replicate_count

        # A method that has not been timed in this cell counts as infinitely slow, which gives one replicate.
        seconds_per_replicate = sum(
            self._latest_call_seconds.get((cell_index, method_index), math.inf) + _OVERHEAD_SECONDS_PER_CALL
            for method_index in method_indices
        )
        return int(np.clip(_TARGET_TASK_SECONDS / seconds_per_replicate, 1, max_replicate_count))

    def _should_run_in_process(self, task: Task) -> bool:
        design = self._design
        methods = [design.methods[index] for index in task.method_indices]
        methods_and_metrics: list[Method | Metric] = [*methods, *design.metrics]

        function_ids = {GENERATOR_ID, *(format_function_id(function) for function in methods_and_metrics)}
        if function_ids & self._serialized_design.in_process_function_ids:
            return True
        if design.generator or not all(function.builtin_name for function in methods_and_metrics):
            return False
        if design.timeout and not all(method.supports_batching for method in methods):  # only a worker can be stopped
            return False
        if self._in_process_deadline == math.inf:
            return True
        return time.monotonic() < self._in_process_deadline and not methods[0].is_slow_to_load

    def _submit_task(self, task: Task) -> None:
        """Submit a task to the pool, and block while too many are pending."""
        if self._worker_setup is None:
            self._worker_setup = _build_worker_setup(self._serialized_design)
        self._pending_futures.append(self._pool.submit(task, self._worker_setup))
        while len(self._pending_futures) > _MAX_PENDING_TASKS_PER_WORKER * self._pool.worker_count:
            self._wait_for_reports()

    def _wait_for_reports(self) -> None:
        """Wait up to one poll interval for tasks to finish, and process their reports."""
        finished_futures, _ = wait(self._pending_futures, _POLL_INTERVAL_SECONDS, FIRST_COMPLETED)
        if not finished_futures:
            self._pool.poll_workers()
            self._on_results([])
        for future in finished_futures:
            try:
                report = future.result()
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
                raise OSError(f"the worker pool lost a task ({reason}); finished result rows are kept") from error
            self._record_results(report.results)
            self._pending_futures.remove(future)
            if isinstance(report.error, MissingDependency):
                self._missing_dependencies.setdefault(report.error.function_id, report.error)
            elif report.error:
                raise report.error

    def _record_results(self, results: list[CallResult]) -> None:
        for result in results:
            self._latest_call_seconds[result.cell_index, result.method_index] = result.seconds
        self._on_results(results)


def _choose_worker_count(design: Design) -> int:
    """Return the number of cores, reduced if one replicate per core would not fit in memory."""
    max_count_for_memory = get_available_memory() // design.bytes_per_replicate
    return max(min(joblib.cpu_count(), max_count_for_memory), 1)


def _build_worker_setup(serialized_design: SerializedDesign) -> WorkerSetup:
    return WorkerSetup(
        setup_id=uuid.uuid4().hex,
        pickled_design=pickle.dumps(serialized_design.build_worker_design()),
        user_module_names=find_user_module_names(),
        argv=sys.argv,
        versions=get_versions(),
    )
