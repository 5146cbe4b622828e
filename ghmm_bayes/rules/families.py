"""User-defined linear and recursive rules. One such object labels data, enters a study, and has an exact risk.

A *trace* is one independent sequence of observations.
"""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.metrics import threshold_in_place
from ghmm_bayes.model import Model
from ghmm_bayes.rules.simple import prepare_log_ratios
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_finite_array

type Weights = ArrayLike | Callable[[float, float], ArrayLike]
type CarryFunction = Callable[[FloatArray], FloatArray]

_DIVERGENT_SCORE = 1e100


class Rule:
    """Base class of rules that label by the sign of a score of the log-likelihood ratios. A score of 0 gives +1."""

    name: str

    @property
    def online(self) -> bool:
        """Whether label i depends only on observations 1 to i."""
        raise NotImplementedError

    def __call__(self, X: ArrayLike, model: Model, *, lengths: ArrayLike | None = None) -> IntArray:
        """Return the (n,) labels. The arguments are as in `online_window`, and δ is ``model.flip_rate``."""
        log_ratios, trace_offsets = prepare_log_ratios(self.name, X, model, lengths)
        trace_scores = [
            self._compute_scores(log_ratios[start:end], model.snr, model.flip_rate)
            for start, end in pairwise(trace_offsets)
        ]
        return threshold_in_place(np.concatenate(trace_scores))

    def _compute_scores(self, log_ratios: FloatArray, snr: float, delta: float) -> FloatArray:
        """Return the (m,) scores of one trace, from its (m,) log-likelihood ratios."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LinearRule(Rule):
    """Label observation i by sign(λᵢ + Σⱼ past[j]·λᵢ₋₁₋ⱼ + Σⱼ future[j]·λᵢ₊₁₊ⱼ), for log-likelihood ratios λ.

    Terms beyond the ends of a trace are omitted. Call the rule as ``rule(X, model)``.

    Parameters
    ----------
    past, future : list of float, or function of (snr, delta) that returns one
        The weights, starting with the nearest observation. Without `future` the rule is online.
    name : str, optional
        The name in studies and figures.

    Examples
    --------
    >>> rule = gb.LinearRule([0.5, 0.25])
    >>> rule([1.0, -0.2, -1.0], gb.Model(1, 0.1)).tolist()
    [1, 1, -1]
    """

    past: Weights
    future: Weights = ()
    _: KW_ONLY
    name: str = ""

    def __post_init__(self) -> None:
        fields = vars(self)  # a frozen dataclass rejects attribute assignment
        for field_name in ("past", "future"):
            if not callable(fields[field_name]):
                fields[field_name] = _check_weights(field_name, fields[field_name])
        if not self.name:
            fields["name"] = (
                f"linear_rule({_describe_weights(self.past)} past, {_describe_weights(self.future)} future)"
            )

    @property
    def online(self) -> bool:
        return not callable(self.future) and not np.any(self.future)

    def weights(self, snr: float, delta: float) -> tuple[FloatArray, FloatArray]:
        """Return `past` and `future` as one-dimensional arrays, evaluated at `snr` and `delta`."""
        past = self.past(snr, delta) if callable(self.past) else self.past
        future = self.future(snr, delta) if callable(self.future) else self.future
        return _check_weights("past", past), _check_weights("future", future)

    def _compute_scores(self, log_ratios: FloatArray, snr: float, delta: float) -> FloatArray:
        n = len(log_ratios)
        past, future = self.weights(snr, delta)
        past = past[: n - 1]
        future = future[: n - 1]
        impulse_response = np.concatenate([future[::-1], [1.0], past])
        return np.convolve(log_ratios, impulse_response)[len(future) : len(future) + n]


@dataclass(frozen=True, eq=False)
class RecursiveRule(Rule):
    """Label observation i by the sign of Lᵢ = λᵢ + carry(Lᵢ₋₁, snr, delta), for log-likelihood ratios λ and L₁ = λ₁.

    Call the rule as ``rule(X, model)``.

    Parameters
    ----------
    carry : function of (L, snr, delta)
        The part of a score that passes to the next observation. The rule is much faster if `carry` accepts an array of
        scores. For an exact risk it must be odd in L, and the recursion must have a stationary distribution, which
        ``carry(L) = L`` does not.
    offline : bool, default False
        Also add the carry of the same recursion, run backwards from the end to observation i + 1.
    name : str, optional
        The name in studies and figures; by default that of `carry`.

    Examples
    --------
    >>> rule = gb.RecursiveRule(lambda L, snr, delta: 0.5 * L)
    >>> rule([1.0, -0.2, -1.0], gb.Model(1, 0.1)).tolist()
    [1, 1, -1]
    """

    carry: Callable[..., Any]
    offline: bool = False
    _: KW_ONLY
    name: str = ""

    def __post_init__(self) -> None:
        if not callable(self.carry):
            raise ValueError(f"carry must be a function of (L, snr, delta); got {self.carry!r}")
        if not self.name:
            suffix = ", offline" if self.offline else ""
            vars(self)["name"] = _get_function_name(self.carry, "recursive_rule") + suffix

    @property
    def online(self) -> bool:
        return not self.offline

    def carry_at(self, snr: float, delta: float) -> CarryFunction:
        """Return `carry` at `snr` and `delta` as a function of an array of scores, which rejects non-finite results."""
        function = self.carry if self._is_vectorized(snr, delta) else np.vectorize(self.carry, otypes=[float])

        def apply_carry(scores: FloatArray) -> FloatArray:
            carries = np.asarray(function(scores.copy(), snr, delta), dtype=float)
            if not np.isfinite(carries).all():
                score = scores[~np.isfinite(carries)][0]
                cause = ", because it lets the score diverge" if abs(score) > _DIVERGENT_SCORE else ""
                raise ValueError(f"the carry of {self.name} is not finite at L = {score:g}{cause}")
            return carries

        return apply_carry

    def _is_vectorized(self, snr: float, delta: float) -> bool:
        try:
            return np.shape(self.carry(np.array([-1.0, 0.5, 2.0]), snr, delta)) == (3,)
        except Exception:  # an error that is unrelated to arrays will be raised again on scalars
            return False

    def _compute_scores(self, log_ratios: FloatArray, snr: float, delta: float) -> FloatArray:
        carry = self.carry_at(snr, delta)
        segment_count = math.isqrt(len(log_ratios)) if self._is_vectorized(snr, delta) else 1
        scores = _run_recursion(log_ratios, carry, segment_count)
        if self.offline and len(log_ratios) > 1:
            backward_scores = _run_recursion(log_ratios[:0:-1], carry, segment_count)
            scores[:-1] += carry(backward_scores)[::-1]
        return scores


def _run_recursion(log_ratios: FloatArray, carry: CarryFunction, segment_count: int) -> FloatArray:
    """Return Lᵢ = λᵢ + carry(Lᵢ₋₁), with few calls of the vectorized `carry`.

    The trace is split into `segment_count` segments that advance in parallel. Each sweep starts a segment from the
    final carry of its predecessor in the previous sweep, until those values reach a fixed point. A contracting `carry`
    needs a few sweeps, and no `carry` needs more than `segment_count`.
    """
    n = len(log_ratios)
    segment_length = math.ceil(n / segment_count)
    padded_ratios = np.pad(log_ratios, (0, segment_length * segment_count - n))
    ratios_by_step = padded_ratios.reshape(segment_count, segment_length).T.copy()
    scores = np.empty(ratios_by_step.shape)
    initial_carries = np.zeros(segment_count)
    while True:
        carries = initial_carries
        for step in range(segment_length):
            scores[step] = ratios_by_step[step] + carries
            carries = carry(scores[step])
        if np.array_equal(initial_carries[1:], carries[:-1]):
            return scores.T.ravel()[:n]
        initial_carries = np.append(0, carries[:-1])


def _check_weights(name: str, weights: Any) -> FloatArray:
    values = check_finite_array(name, weights)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a one-dimensional list of weights; got shape {values.shape}")
    return values


def _describe_weights(weights: Weights) -> str:
    """Return the name of a weight function, or the number of fixed weights."""
    return _get_function_name(weights, "varying") if callable(weights) else str(np.size(weights))


def _get_function_name(function: Any, default: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else default
