"""Validated data. Each public function builds one `Observations`, and internal functions do not validate it again.

A *trace* is one independent sequence of observations.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ghmm_bayes.model.hmm import Model
from ghmm_bayes.model.nuisance import expand_gains
from ghmm_bayes.utils.validation import (
    BoolArray,
    FloatArray,
    IntArray,
    check_array,
    check_channel_count,
    compute_observed_mask,
    compute_trace_offsets,
)

_LATTICE_TOLERANCE = 1e-4  # in lattice steps


class Observations:
    """One or more traces, stacked in time. Treat an instance and its arrays as immutable.

    Parameters
    ----------
    values : (n, d) array
        An observation that contains a NaN is missing. It may be the caller's own array, of any dtype that
        `check_array` returns.
    trace_offsets : (trace_count + 1,) array of int
        Trace t is ``values[trace_offsets[t]:trace_offsets[t + 1]]``.
    observed : (n,) array of bool, optional
        The mask of non-missing observations, if it is already known.
    log_jacobian : float or (n,) array, default 0
        If `values` are a transform of the recorded data, the term that converts their log-density to that of the data.
    """

    def __init__(
        self,
        values: NDArray[Any],
        trace_offsets: IntArray,
        observed: BoolArray | None = None,
        log_jacobian: float | FloatArray = 0.0,
    ) -> None:
        self.values = values
        self.trace_offsets = trace_offsets
        self.log_jacobian = log_jacobian
        if observed is not None:
            self.observed = observed

    @classmethod
    def from_array(cls, X: ArrayLike, lengths: ArrayLike | None = None) -> Observations:
        """Validate the arguments `X` and `lengths` of a public function that takes no model."""
        values = check_array(X)
        return cls(values, compute_trace_offsets(lengths, len(values)))

    def __len__(self) -> int:
        """Return n, the number of observations, including the missing ones."""
        return len(self.values)

    @property
    def d(self) -> int:
        """Number of channels."""
        return self.values.shape[1]

    @property
    def lengths(self) -> IntArray:
        """(trace_count,) number of observations in each trace."""
        return np.diff(self.trace_offsets)

    @cached_property
    def observed(self) -> BoolArray:
        """(n,) mask of the non-missing observations. Its first use raises ValueError if a value is infinite.

        It is computed lazily, because the linear smoother finds missing and infinite values without this extra pass.
        """
        return compute_observed_mask(self.values)

    def check_finite(self) -> None:
        """Raise ValueError if a value is infinite. The array is scanned at most once."""
        _ = self.observed

    def select_observed(self) -> NDArray[Any]:
        """Return the (observed_count, d) non-missing observations, without a copy if none is missing."""
        if not self.observed.any():
            raise ValueError("every observation in X is missing: each contains a NaN or masked cell")
        return self.values if self.observed.all() else self.values[self.observed]

    def select_model_channels(self, model: Model) -> Observations:
        """Return the channels that `model` describes: `model.columns` of a wider array, and otherwise all."""
        selected = self
        if model.columns and self.d > max(model.d, model.columns[-1]):
            selected = Observations(self.values[:, model.columns], self.trace_offsets)
        check_channel_count(selected.values, model.d)
        return selected

    def mark_missing(self, indices: IntArray) -> Observations:
        """Return these observations with NaN at the (m,) `indices`. The values are copied unless m is 0."""
        if not len(indices):
            return self
        is_marked = np.zeros(len(self), bool)
        is_marked[indices] = True
        values = np.where(is_marked[:, None], np.nan, self.values)
        return Observations(values, self.trace_offsets, self.observed & ~is_marked, self.log_jacobian)

    def replace_values(self, values: NDArray[Any]) -> Observations:
        """Return observations with new (n, d) `values`, and the same traces, mask and `log_jacobian`."""
        return Observations(values, self.trace_offsets, self.observed, self.log_jacobian)


def check_observations(X: ArrayLike, model: Model, lengths: ArrayLike | None = None) -> Observations:
    """Validate the arguments of a public function that takes a model, and return the channels that it describes."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a ghmm_bayes.Model (for a fit, its .model); got {type(model).__name__}")
    return Observations.from_array(X, lengths).select_model_channels(model)


def transform_observations(observations: Observations, model: Model, start_index: int = 0) -> Observations:
    """Map recorded values to the *transformed scale*, on which the emission distribution of `model` applies.

    In order: divide by `gains`, convert to `lattice` steps or raise to `power`, and subtract `hum`.

    Parameters
    ----------
    observations : Observations
        In the units of the data.
    model : Model
    start_index : int, default 0
        Time index of the first observation of each trace, which sets the phase of `hum`. A stream passes its position.

    Returns
    -------
    Observations
        A new C-ordered float64 array, in which every channel of a missing observation is NaN, with its `log_jacobian`.

    Raises
    ------
    ValueError
        If a value lies outside the support of the model.
    """
    structure = model.noise_structure
    trace_offsets = observations.trace_offsets
    values = np.array(observations.values, dtype=float, order="C")
    values[~observations.observed] = np.nan
    log_jacobian: float | FloatArray = 0.0
    if model.gains is not None:
        gains = expand_gains(model.gains, trace_offsets)
        values = values / gains
        log_jacobian = -model.d * np.log(gains[:, 0])
    if structure.is_discrete:
        origin, step = model.lattice
        step_counts = (values - origin) / step
        nearest_integers = step_counts.round()
        values = np.where(np.abs(step_counts - nearest_integers) < _LATTICE_TOLERANCE, nearest_integers, step_counts)
        requirement = f"family={model.family!r} requires {model.emission.support}"
        _check_support(observations, model.emission.is_outside_support(values), requirement)
    elif structure.has_power_transform:
        _check_support(observations, values <= 0, f"power={model.power:g} requires positive values")
        log_values = np.log(values)
        log_derivatives = np.log(model.power or 1) + (model.power - 1) * log_values
        log_jacobian = log_jacobian + log_derivatives.sum(axis=1)
        values = values**model.power if model.power else log_values
    if model.hum:
        values -= model.hum.evaluate(trace_offsets, start_index)
    return Observations(values, trace_offsets, observations.observed, log_jacobian)


def _check_support(observations: Observations, is_invalid: BoolArray, requirement: str) -> None:
    if is_invalid.any():
        index, channel = np.argwhere(is_invalid)[0]
        raise ValueError(f"X[{index}] contains {observations.values[index, channel]:g}, but {requirement}")
