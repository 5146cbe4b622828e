"""Computing the losses and metrics of a method's labels, as the `scores` array of its result."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ghmm_bayes.model import Model
from ghmm_bayes.study.design.design import Design
from ghmm_bayes.study.evaluation.losses import TruePosterior, compute_losses, count_flips
from ghmm_bayes.study.evaluation.method_output import Outcome, format_exception, sanitize_message
from ghmm_bayes.study.execution.messages import CallResult, Step
from ghmm_bayes.study.storage.schema import METRIC_SEED_LABEL_TEMPLATE, POSTERIOR_PATHS_SEED_LABEL, SCORE_COLUMNS
from ghmm_bayes.utils.validation import FloatArray, IntArray

_SCORE_INDICES = {name: index for index, name in enumerate(SCORE_COLUMNS)}


class Scorer:
    """Scores labels on one replicate or one batch. All methods share it, so the true posterior is computed once.

    Parameters
    ----------
    design : Design
    on_step : callable
        Called with a `Step` before each call of a user metric.
    cell_index : int
    replicate_indices : list of int
    states : (replicate_count, n) array of int
        The true states, −1 or +1.
    X : (replicate_count * n, d) or (replicate_count * n,) array
        The observations of the replicates, concatenated.
    true_model : Model
        The model of `X`.

    Attributes
    ----------
    posterior : TruePosterior or None
        The true posterior of the states, if the design scores by the expected loss.
    """

    def __init__(
        self,
        design: Design,
        on_step: Callable[[Step], None],
        cell_index: int,
        replicate_indices: list[int],
        states: IntArray,
        X: FloatArray,
        true_model: Model,
    ) -> None:
        self._design = design
        self._on_step = on_step
        self._cell_index = cell_index
        self._replicate_indices = replicate_indices
        self._states = states
        self._scenario = design.cells[cell_index].scenario

        replicate_count = len(replicate_indices)
        self._initial_scores = np.full((replicate_count, len(SCORE_COLUMNS) + len(design.metrics)), np.nan)
        self._initial_scores[:, _SCORE_INDICES["flips"]] = count_flips(states)

        self.posterior = None
        if design.uses_expected_loss:
            compute_path_seed = self._compute_path_seed if self._scenario.is_sign_uncertain else None
            self.posterior = TruePosterior(X, true_model, replicate_count, compute_path_seed)

    def create_empty_result(self, method_index: int) -> CallResult:
        """Return the result of a method that has not run: its time and scores are NaN, except the number of flips."""
        return CallResult(
            self._cell_index, method_index, self._replicate_indices, math.nan, Outcome(), self._initial_scores
        )

    def score_labels(self, result: CallResult, labels: IntArray, proba: FloatArray | None) -> CallResult:
        """Return a copy of `result` with its losses and metrics filled in.

        Parameters
        ----------
        result : CallResult
            The unscored result of the call that returned `labels`.
        labels : (replicate_count, n) array of int
        proba : (replicate_count, n) array or None
            P(ηᵢ = +1), if the method returned it.
        """
        method = self._design.methods[result.method_index]
        is_online_oracle = method.online and method.oracle
        scores = self._initial_scores.copy()
        for name, values in compute_losses(labels, self._states, self.posterior, is_online_oracle).items():
            scores[:, _SCORE_INDICES[name]] = values
        result = result._replace(scores=scores)

        if self._design.metrics:
            for batch_index, replicate_labels in enumerate(labels):
                replicate_proba = None if proba is None else proba[batch_index]
                result = self._evaluate_metrics(result, batch_index, replicate_labels, replicate_proba)
        return result

    def _evaluate_metrics(
        self, result: CallResult, batch_index: int, labels: IntArray, proba: FloatArray | None
    ) -> CallResult:
        """Write one replicate's metrics into ``result.scores``, and return `result` with the error of any that fail."""
        # Metrics receive the labels with the global sign that minimizes the loss.
        if result.scores[batch_index, _SCORE_INDICES["classification_loss"]] > 0.5:
            labels = -labels
            proba = None if proba is None else 1 - proba

        for column, metric in enumerate(self._design.metrics, start=len(SCORE_COLUMNS)):
            if not metric.builtin_name:
                seed = self._compute_seed(METRIC_SEED_LABEL_TEMPLATE.format(name=metric.name), batch_index)
                self._on_step(Step(f"the metric {metric.name}", result, global_seed=int(seed[0])))
            try:
                result.scores[batch_index, column] = metric(labels, self._states[batch_index], proba)
            except (Exception, SystemExit) as error:
                message = sanitize_message(f"the metric {metric.name} failed: {format_exception(error)}")
                result = result._replace(outcome=result.outcome._replace(error=message))
        return result

    def _compute_path_seed(self, batch_index: int) -> NDArray[np.uint32]:
        return self._compute_seed(POSTERIOR_PATHS_SEED_LABEL, batch_index)

    def _compute_seed(self, label: str, batch_index: int) -> NDArray[np.uint32]:
        return self._scenario.compute_seed(label, self._design.seed, self._replicate_indices[batch_index])
