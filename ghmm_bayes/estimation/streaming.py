"""`Stream`: label observations as they arrive, under a known model or one that is estimated online."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.estimation.online_em import OnlineEstimator
from ghmm_bayes.inference.initial_state_filters import FilterMixture, create_mixture_state, run_filter_mixture
from ghmm_bayes.inference.likelihood_ratios import check_has_log_ratios, compute_log_ratios
from ghmm_bayes.inference.linear.recursions import convert_odds_to_proba, filter_odds, run_clipped_walk
from ghmm_bayes.metrics import threshold_in_place
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, check_observations, transform_observations
from ghmm_bayes.rules.simple import compute_barrier_limits, resolve_window_width
from ghmm_bayes.rules.window_sums import compute_online_window_scores
from ghmm_bayes.utils.validation import FloatArray, IntArray, IntegerLike, check_array, check_choice

_RULES = ("filter", "window", "barrier")
_MAX_WINDOW_WIDTH = 10**8
_MAX_AMBIGUOUS_LENGTH = 32  # a first vector of at most this length could be one observation, or one channel


class Stream:
    """An online rule that receives one observation or one chunk at a time, in constant memory.

    The labels do not depend on the division into chunks, and equal those of the corresponding batch rule.

    Parameters
    ----------
    model : Model, optional
    rule : {"filter", "window", "barrier"}, default "filter"
        The online Bayes rule, `online_window` or `online_barrier`.
    k : int, optional
        Width of the window, at most 1e8.
    standard : bool, default False
        Instead of taking a `model`, assume the standard model and estimate θ and δ from earlier observations. The
        stream then stores fewer than 5000 observations, and the states keep the signs that the first labels gave them.
        The first chunk sets the number of channels, so it must be 2-D unless it is one number, or more than 32 values
        of one channel. `rule` must be "filter" or "barrier".

    Attributes
    ----------
    model : Model or None
        The given model, or the current estimate.
    seen : int
        Number of observations so far.
    proba : float or None
        The filter's P(η = +1) at the last observation.

    Examples
    --------
    >>> stream = gb.Stream(gb.Model(1, 0.01))
    >>> stream.update([1.2, 0.7, -0.4]).tolist(), stream.update([-1.5, -1.1]).tolist()
    ([1, 1, 1], [-1, -1])
    """

    def __init__(
        self, model: Model | None = None, rule: str = "filter", *, k: IntegerLike | None = None, standard: bool = False
    ) -> None:
        _check_arguments(model, rule, k, standard)
        self.model: Any = model
        self.rule = rule
        self.standard = standard
        self.seen = 0
        self.proba: float | None = None

        # What the rule carries from one chunk to the next: the filter's odds, the window's sums or the clipped sum.
        width = _check_window_width(model, k) if model and rule == "window" else 1
        self._rule_state = np.zeros(width + 1)
        # What the noise model carries: the filter's state, or if `Model.is_linear` the last p observations.
        self._mixture_state = create_mixture_state(model) if model and not model.is_linear else None
        self._lagged_values = np.full((len(model.ar), model.d) if model else (0, 0), np.nan)
        # With `standard`, the estimator and the labelled parts of the batch that it receives next.
        self._estimator: OnlineEstimator | None = None
        self._pending_values: list[FloatArray] = []
        self._pending_labels: list[IntArray] = []

    def __repr__(self) -> str:
        return f"Stream({self.model!r}, rule={self.rule!r}, seen={self.seen})"

    def update(self, rows: ArrayLike) -> IntArray:
        """Label the next observations. If they are invalid, it raises ValueError and leaves the stream unchanged.

        Parameters
        ----------
        rows : (m, d) array
            Also one observation as a (d,) vector or, with one channel, a number or an (m,) vector.

        Returns
        -------
        (m,) array of −1 and +1
        """
        shape = np.shape(rows)
        if shape[:1] == (0,):
            return np.empty(0, np.int64)
        d = self.model.d if self.model else None
        if d is None and len(shape) == 1 and 1 < shape[0] <= _MAX_AMBIGUOUS_LENGTH:
            raise ValueError(
                f"the first chunk has shape {shape}, which could be one observation or one channel; pass a 2-D array"
            )
        is_single_observation = shape in ((), (d,))
        if is_single_observation:
            rows = np.asanyarray(rows).reshape(1, -1)
        if not self.standard:
            return self._label_chunk(check_observations(rows, self.model))
        observations = _build_chunk(np.ascontiguousarray(check_array(rows, d), dtype=float))
        observations.check_finite()  # before any state changes
        return self._label_and_estimate(observations.values)

    def _label_and_estimate(self, values: FloatArray) -> IntArray:
        """Label (m, d) `values` by the current model, which changes at the end of each of the estimator's batches."""
        if self._estimator is None:
            self._estimator = OnlineEstimator(values.shape[1])
            self.model = self._estimator.model
        labels = np.empty(len(values), np.int64)
        start = 0
        while start < len(values):
            count_at_batch_end = self._estimator.observation_count + self._estimator.batch_length
            end = start + count_at_batch_end - self.seen
            labels[start:end] = self._label_chunk(_build_chunk(values[start:end]))
            self._pending_values.append(values[start:end].copy())
            self._pending_labels.append(labels[start:end].copy())
            if self.seen == count_at_batch_end:
                self._estimator.update(np.concatenate(self._pending_values), np.concatenate(self._pending_labels))
                self.model = self._estimator.model
                self._pending_values.clear()
                self._pending_labels.clear()
            start = end
        return labels

    def _label_chunk(self, chunk: Observations) -> IntArray:
        if self.rule == "filter":
            proba = self._compute_filtered_proba(chunk)
            self.proba = float(proba[-1])
            labels = threshold_in_place(proba, 0.5)  # `threshold_labels` without its copy of a long chunk
        else:
            labels = threshold_in_place(self._compute_rule_scores(chunk))
        self.seen += len(labels)
        return labels

    def _compute_filtered_proba(self, chunk: Observations) -> FloatArray:
        if not self.model.is_linear:
            return self._run_general_filter(chunk).proba
        buffer = self._compute_log_ratios(chunk)
        filter_odds(buffer, self.model.chain, self._rule_state)
        convert_odds_to_proba(buffer)
        return buffer

    def _compute_rule_scores(self, chunk: Observations) -> FloatArray:
        """Return the scores of the window or barrier rule, whose signs are the labels."""
        scores = self._compute_log_ratios(chunk)
        if self.rule == "window":
            compute_online_window_scores(scores, self._rule_state, self.seen)
        else:
            lower, upper = compute_barrier_limits(self.model)
            self._rule_state[0] = run_clipped_walk(scores, self._rule_state[0], lower, upper, 1.0, 0.0)
        return scores

    def _compute_log_ratios(self, chunk: Observations) -> FloatArray:
        if not self.model.is_linear:
            return self._run_general_filter(chunk).filters[0].log_ratios
        lag_count = len(self._lagged_values)
        if not lag_count:
            return compute_log_ratios(chunk, self.model)
        extended_values = np.concatenate([self._lagged_values, chunk.values])
        log_ratios = compute_log_ratios(_build_chunk(extended_values), self.model)[lag_count:]
        self._lagged_values = extended_values[-lag_count:].copy()
        return log_ratios

    def _run_general_filter(self, chunk: Observations) -> FilterMixture:
        transformed = transform_observations(chunk, self.model, start_index=self.seen)
        return run_filter_mixture(transformed, self.model, self._mixture_state)


def _build_chunk(values: FloatArray) -> Observations:
    return Observations(values, np.array([0, len(values)]))


def _check_arguments(model: Model | None, rule: str, k: IntegerLike | None, standard: bool) -> None:
    check_choice("rule", rule, _RULES)
    if standard == (model is not None):
        raise ValueError("pass either a model, or standard=True to estimate one from the observations, but not both")
    if k is not None and rule != "window":
        raise ValueError(f"k is the width of rule='window'; got k={k!r} with rule={rule!r}")
    if standard and rule == "window":
        raise ValueError(
            "rule='window' requires a model, not standard=True; adaptive_online_window estimates one from a whole array"
        )
    if model and rule != "filter":
        check_has_log_ratios(model, f"rule={rule!r}")


def _check_window_width(model: Model, k: IntegerLike | None) -> int:
    width = resolve_window_width(model, k)
    if width > _MAX_WINDOW_WIDTH:
        raise ValueError(f"the window width k of a stream must be at most {_MAX_WINDOW_WIDTH:,}; got {width:,}")
    return width
