"""Running a task: simulating its replicates, calling its methods on them, and scoring the labels.

There are two paths. In general each method is called once per replicate. A built-in rule that knows the model needs
only the projections ⟨Xᵢ, θ⟩, so it is batched: one call labels many replicates, concatenated as separate traces. That
avoids the overhead of a call per replicate, and is possible only if the design has no user generator or user metric.

The same code runs in a worker process and in the user's process.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.design.methods import Method
from ghmm_bayes.study.design.scenario import Cell, Scenario
from ghmm_bayes.study.evaluation import simulation
from ghmm_bayes.study.evaluation.causality import CAUSALITY_CHECK_REPLICATES, check_causality
from ghmm_bayes.study.evaluation.method_output import (
    Prediction,
    build_failure_outcome,
    extract_prediction,
    format_exception,
    parse_method_output,
)
from ghmm_bayes.study.execution.messages import CallResult, Step, Task
from ghmm_bayes.study.execution.scorer import Scorer
from ghmm_bayes.study.storage.schema import GENERATOR_SEED_LABEL
from ghmm_bayes.study.user_code.unpickling import PickledFunction
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MAX_OBSERVATIONS_PER_BATCH = 250_000
_MALLOC_THRESHOLD_BYTES = 32_000_000  # just under glibc's limit of 32 MiB

_warmed_up_method_names: set[str] = set()  # the built-in methods that `_warm_up_method` has run in this process


class _UnscoredCall(NamedTuple):
    """A result that has its run time and outcome, with the prediction to score, which is None if the call failed."""

    result: CallResult
    prediction: Prediction | None


class TaskRunner:
    """Runs the tasks of one design in the current process.

    Parameters
    ----------
    design : Design
    on_step : callable, optional
        Called with a `Step` before any code that may crash or hang. A worker forwards the step to its parent.
    """

    def __init__(self, design: Design, on_step: Callable[[Step], None] = lambda step: None) -> None:
        self._design = design
        self._on_step = on_step
        self._reproducible_cell_indices: set[int] = set()  # where the user's generator has passed its check

    def run_task(self, task: Task) -> Iterator[CallResult]:
        """Yield a scored result for each method of `task`: one per replicate, or one in all if it is batched."""
        _raise_malloc_threshold()
        first_method = self._design.methods[task.method_indices[0]]
        if self._design.can_batch(first_method):
            yield from self._run_in_batches(task)
        else:
            for replicate_index in task.replicate_indices:
                yield from self._run_replicate(task, replicate_index)

    def _run_replicate(self, task: Task, replicate_index: int) -> Iterator[CallResult]:
        replicate = self._simulate_replicate(task.cell_index, replicate_index)
        scorer = Scorer(
            self._design,
            self._on_step,
            task.cell_index,
            [replicate_index],
            states=replicate.eta[None],
            X=replicate.X,
            true_model=replicate.true_model,
        )
        for method_index in task.method_indices:
            method = self._design.methods[method_index]
            empty_result = scorer.create_empty_result(method_index)
            self._load_method(method, replicate.true_model.d, empty_result)
            result, prediction = self._call_method("the method", empty_result, replicate)
            if prediction is not None:
                labels, proba = prediction
                result = scorer.score_labels(result, labels[None], None if proba is None else proba[None])
                if method.online and not method.supports_batching and replicate_index < CAUSALITY_CHECK_REPLICATES:
                    result = self._run_causality_check(result, prediction, replicate)
            yield result

    def _call_method(self, step_description: str, result: CallResult, replicate: simulation.Replicate) -> _UnscoredCall:
        """Call the method to which `result` belongs. An exception or invalid output gives a failed outcome."""
        method = self._design.methods[result.method_index]
        X = replicate.X
        model = replicate.true_model if method.is_reference else replicate.assumed_model
        if not method.builtin_name:  # user code may modify its arguments
            X = X.copy()
            model = replace(model)

        scenario = self._design.cells[result.cell_index].scenario
        seed = scenario.compute_seed(method.name, self._design.seed, result.replicate_indices[0])
        options = {"rng": np.random.default_rng(seed)} if method.takes_rng else {}
        timeout = None if method.supports_batching else self._design.timeout
        self._on_step(Step(step_description, result, timeout, global_seed=int(seed[0])))

        prediction: Prediction | None
        start_time = time.perf_counter()
        try:
            output = method(*method.arguments(X, model), **options)
            seconds = time.perf_counter() - start_time
            prediction, outcome = parse_method_output(output, replicate.eta, replicate.true_model)
        except (Exception, SystemExit) as error:
            seconds = time.perf_counter() - start_time
            prediction = None
            outcome = build_failure_outcome(format_exception(error))
        return _UnscoredCall(result._replace(seconds=seconds, outcome=outcome), prediction)

    def _run_causality_check(
        self, result: CallResult, prediction: Prediction, replicate: simulation.Replicate
    ) -> CallResult:
        """Return `result` with a record of whether the method's `prediction` depends on later observations."""

        def predict(X: FloatArray) -> Prediction | None:
            return self._call_method("the check that the method is online", result, replicate._replace(X=X)).prediction

        method = self._design.methods[result.method_index]
        is_causal = check_causality(predict, replicate.X, prediction, replicate.true_model, is_sign_fixed=method.oracle)
        return result._replace(outcome=result.outcome._replace(looks_ahead=not is_causal))

    def _run_in_batches(self, task: Task) -> Iterator[CallResult]:
        """Run a task in batches of bounded size, and yield one merged result per method."""
        n = self._design.cells[task.cell_index].scenario.n
        batch_size = max(_MAX_OBSERVATIONS_PER_BATCH // n, 1)
        results_by_batch = []
        for start in range(0, len(task.replicate_indices), batch_size):
            batch_task = task._replace(replicate_indices=task.replicate_indices[start : start + batch_size])
            results_by_batch.append(list(self._run_batch(batch_task)))
        for method_results in zip(*results_by_batch, strict=True):
            yield _merge_batch_results(method_results, task.replicate_indices)

    def _run_batch(self, task: Task) -> Iterator[CallResult]:
        cell = self._design.cells[task.cell_index]
        batch = simulation.simulate_batch(cell, self._design.seed, task.replicate_indices)
        scorer = Scorer(
            self._design,
            self._on_step,
            task.cell_index,
            task.replicate_indices,
            states=batch.states,
            X=batch.reference_X,
            true_model=batch.true_model,
        )
        # The Bayes rules come first, and their probabilities are the posterior that scoring needs. Their own scoring
        # is deferred until all of them have run, so that the scorer does not compute those probabilities again.
        unscored_calls = []
        for method_index in task.method_indices:
            method = self._design.methods[method_index]
            empty_result = scorer.create_empty_result(method_index)
            self._load_method(method, 1, empty_result)
            result, labels, proba = _call_batched_method(method, empty_result, batch)
            unscored_calls.append((result, labels, proba))
            if method.is_reference and proba is not None and scorer.posterior:
                scorer.posterior.store_reference_proba(method.name, proba)
            else:
                yield from (scorer.score_labels(*call) for call in unscored_calls)
                unscored_calls = []
        yield from (scorer.score_labels(*call) for call in unscored_calls)

    def _simulate_replicate(self, cell_index: int, replicate_index: int) -> simulation.Replicate:
        """Return a replicate's data. A user generator is called twice at first in each cell, to check its seeding."""
        cell = self._design.cells[cell_index]
        generator = self._design.generator
        if generator is None:
            return simulation.simulate_replicate(cell, self._design.seed, replicate_index)

        description = f"the generator (replicate {replicate_index} of {cell.format_settings()})"
        seed = cell.scenario.compute_seed(GENERATOR_SEED_LABEL, self._design.seed, replicate_index)

        def call_generator() -> simulation.Replicate:
            self._on_step(Step(description, global_seed=int(seed[0])))
            try:
                return simulation.generate_replicate(generator, cell, self._design.seed, replicate_index)
            except (Exception, SystemExit) as error:
                raise ValueError(f"{description} failed: {format_exception(error)}") from None

        replicate = call_generator()
        if cell_index not in self._reproducible_cell_indices:
            if not _has_same_data(replicate, call_generator()):
                raise ValueError(
                    f"{description} gave other data when called again with the same seed; "
                    "it must draw every random number from its rng argument"
                )
            self._reproducible_cell_indices.add(cell_index)
        return replicate

    def _load_method(self, method: Method, channel_count: int, empty_result: CallResult) -> None:
        """Unpickle or warm up a method, so that imports and compilation count in neither its time nor its timeout."""
        function = method.function
        needs_warm_up = method.builtin_name and (method.supports_batching or self._design.timeout)
        if isinstance(function, PickledFunction) and not function.is_loaded:
            self._on_step(Step("loading the method", empty_result))
            function.load()
        elif needs_warm_up and method.name not in _warmed_up_method_names:
            _warm_up_method(method, channel_count)


def _call_batched_method(
    method: Method, empty_result: CallResult, batch: simulation.ReplicateBatch
) -> tuple[CallResult, IntArray, FloatArray | None]:
    """Return the timed result, and the labels and probabilities with shape (replicate_count, n)."""
    replicate_count, n = batch.states.shape
    X = batch.reference_X if method.is_reference else batch.oracle_X
    model = batch.true_model if method.is_reference else batch.assumed_model

    start_time = time.perf_counter()
    labels, proba = extract_prediction(method(X, model, lengths=np.full(replicate_count, n)))
    seconds_per_replicate = (time.perf_counter() - start_time) / replicate_count

    if proba is not None:
        proba = proba.reshape(replicate_count, n)
    return empty_result._replace(seconds=seconds_per_replicate), labels.reshape(replicate_count, n), proba


def _merge_batch_results(results: tuple[CallResult, ...], replicate_indices: list[int]) -> CallResult:
    """Concatenate one method's results on consecutive batches, which together cover `replicate_indices`."""
    total_seconds = sum(result.seconds * len(result.replicate_indices) for result in results)
    mean_seconds = total_seconds / len(replicate_indices)
    scores = np.concatenate([result.scores for result in results])
    first_result = results[0]
    return CallResult(
        first_result.cell_index,
        first_result.method_index,
        replicate_indices,
        mean_seconds,
        first_result.outcome,
        scores,
    )


def _has_same_data(first: simulation.Replicate, second: simulation.Replicate) -> bool:
    return np.array_equal(first.X, second.X, equal_nan=True) and np.array_equal(first.eta, second.eta)


def _warm_up_method(method: Method, channel_count: int) -> None:
    """Run a built-in method on a small replicate, which triggers its imports and compilation."""
    cell = Cell(Scenario(n=300, d=channel_count, snr=4.0, delta=0.05))
    replicate = simulation.simulate_replicate(cell, 0, 0)
    options = {"rng": np.random.default_rng(0)} if method.takes_rng else {}
    method(*method.arguments(replicate.X, replicate.true_model), **options)
    _warmed_up_method_names.add(method.name)


def _raise_malloc_threshold() -> None:
    """Allocate and free one large block, so that glibc keeps freed arrays for reuse.

    glibc returns large blocks to the operating system, so every new array causes page faults, which can double the run
    time of a study. It stops doing so for sizes up to that of the largest block freed so far, if that is under 32 MiB.
    """
    np.empty(_MALLOC_THRESHOLD_BYTES, np.uint8)
