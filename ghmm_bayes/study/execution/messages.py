"""The messages that a study exchanges with its worker processes, as a stream of pickles over pipes.

The parent sends a pair ``(Task, WorkerSetup or None)``. The worker replies with a `Step` before it runs code that may
crash or hang, a `CallResult` after each method call, and a final `TaskReport`. If the worker dies, the parent therefore
already holds every finished result, and the last `Step` identifies the cause.
"""

import contextlib
import pickle
import queue
from typing import IO, Any, NamedTuple

from ghmm_bayes.study.evaluation.method_output import Outcome
from ghmm_bayes.utils.validation import FloatArray


class WorkerSetup(NamedTuple):
    """The description of a study, which a worker receives with its first task.

    Attributes
    ----------
    setup_id : str
        A unique identifier. A setup is sent again only when this changes.
    pickled_design : bytes
        The design, in which each user function is a `PickledFunction`.
    user_module_names : frozenset of str
        The user modules that the parent has imported or could import. A worker must not load them from disk.
    argv : list of str
        The parent's ``sys.argv``, which user code may read.
    versions : dict
        The parent's library versions, which the worker's must equal.
    """

    setup_id: str
    pickled_design: bytes
    user_module_names: frozenset[str]
    argv: list[str]
    versions: dict[str, str]


class Task(NamedTuple):
    """A request to run each of some methods on each of some replicates of one cell.

    The indices refer to ``design.cells`` and ``design.methods``. Either all of the methods are batched, which means
    that one call labels many replicates, or none is.
    """

    cell_index: int
    replicate_indices: list[int]
    method_indices: list[int]


class CallResult(NamedTuple):
    """The result of calling one method on one replicate or one batch. It gives one result row per replicate.

    Attributes
    ----------
    cell_index, method_index : int
        Indices into ``design.cells`` and ``design.methods``.
    replicate_indices : list of int
        The indices of the replicates.
    seconds : float
        The run time per replicate, or NaN if the method has not run yet.
    outcome : Outcome
        The status, estimation errors and diagnostics of the call.
    scores : (replicate_count, score_count) array
        The columns of `SCORES`, followed by one for each metric of the design.
    """

    cell_index: int
    method_index: int
    replicate_indices: list[int]
    seconds: float
    outcome: Outcome
    scores: FloatArray


class Step(NamedTuple):
    """A notice of the code that a worker is about to run, to which a crash or timeout is then attributed.

    Attributes
    ----------
    description : str
        The subject of an error message, such as "the method".
    partial_result : CallResult, optional
        The result in which to record a crash or timeout. Without one, a crash stops the study.
    timeout : float, optional
        Seconds after which the parent kills the worker.
    global_seed : int, optional
        The seed for NumPy's and Python's global random generators during the step.
    """

    description: str
    partial_result: CallResult | None = None
    timeout: float | None = None
    global_seed: int | None = None


class TaskReport(NamedTuple):
    """The finished calls of a task, and the exception that ended it early if the scheduler has to handle one."""

    results: list[CallResult]
    error: BaseException | None = None


def send_message(pipe: IO[bytes], message: Any) -> None:
    """Write the pickle of `message` to `pipe`, and flush it."""
    pipe.write(pickle.dumps(message))
    pipe.flush()


def receive_messages(pipe: IO[bytes], inbox: queue.SimpleQueue[Any]) -> None:
    """Put every message from `pipe` in `inbox`. When the pipe ends or cannot be read, close it and put None."""
    with contextlib.suppress(Exception), pipe:
        while True:
            inbox.put(pickle.load(pipe))
    inbox.put(None)
