"""`TwoStateHMM`: the two-state hidden Markov model as a PyMC distribution."""

import os
import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.ops import MarginalLikelihood, SingleChannelTwoStateRV, TwoStateRV
from ghmm_bayes.utils.validation import check_array, compute_observed_mask, compute_trace_offsets

_AMBIGUOUS_DELTA_WARNING = (
    "delta has two values and there are two traces; the values are read as (up, down). Pass (delta[0], delta[1]) to "
    "confirm that, or (delta, delta) for one value per trace."
)


class TwoStateHMM(pm.distributions.Continuous):
    """A two-state hidden Markov model as a PyMC distribution, with the states η ∈ {−1, +1} marginalized out.

    Pass either `states`, or `theta` for Xᵢ = center + θηᵢ + N(0, diag(σ²)) noise. The variable has shape (n,) or
    (n, d). Each parameter may have one value, one per observation or, with `lengths`, one per trace. The likelihood is
    invariant to exchanging the states, so use a prior that identifies them, to prevent label switching.

    Parameters
    ----------
    theta, center, sigma : tensor-like
        For an (n, d) variable, a vector has one value per channel, and values per observation or trace need two axes.
    delta : tensor-like, or a pair (up, down) of them
        The probability of a flip between observations i − 1 and i. A vector of two values is read as the pair, and so
        are the columns of a matrix.
    states : pair of unnamed distributions, optional
        The emission distributions of states −1 and +1, as for ``pm.Mixture``. Their parameters broadcast to the
        variable's shape.
    start : scalar or (trace_count,) tensor-like, optional
        P(η₁ = +1). By default each trace is stationary under the `delta` of its first observation.
    lengths : list of int, optional
        Number of observations in each trace, if the variable stacks several.
    observed : (n,) or (n, d) array, optional
        An observation with a NaN or masked cell is missing, and is marginalized out. Without `observed`, pass `shape`
        or `dims`.

    Examples
    --------
    >>> with pm.Model():
    ...     low_rate = pm.Exponential("low_rate", 0.1)
    ...     increase = pm.Exponential("increase", 0.1)
    ...     states = pm.Poisson.dist(low_rate), pm.Poisson.dist(low_rate + increase)
    ...     _ = gb.TwoStateHMM("X", states=states, delta=pm.Beta("delta", 1, 20), observed=[3, 2, 9, 11])
    """

    rv_type = TwoStateRV

    def __new__(cls, name: str, *arguments: Any, observed: Any = None, dims: Any = None, **options: Any) -> Any:
        if observed is not None and not isinstance(observed, Variable):
            observed = _convert_observed_to_constant(observed, options.get("states"))
        if options.get("shape") is None and (dims is not None or observed is not None):
            options["shape"] = _infer_shape(dims, observed)
        return super().__new__(cls, name, *arguments, observed=observed, dims=dims, **options)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        theta: Any = None,
        delta: Any = None,
        *,
        states: Any = None,
        center: Any = None,
        sigma: Any = None,
        start: Any = None,
        lengths: Any = None,
        shape: Any = None,
        **options: Any,
    ) -> TensorVariable:
        """Create the random variable without registering it in a model.

        Parameters
        ----------
        theta, delta, states, center, sigma, start, lengths
            As for the class.
        shape : int, (n,) or (n, d)

        Returns
        -------
        TensorVariable
        """
        shape = _check_shape(shape)
        has_gaussian_parameters = any(parameter is not None for parameter in (theta, center, sigma))
        if delta is None:
            raise ValueError("TwoStateHMM requires delta")
        if states is None and theta is None:
            raise ValueError("TwoStateHMM requires either states or theta")
        if states is not None and has_gaussian_parameters:
            raise ValueError("states cannot be combined with theta, center or sigma")

        layout = _VariableLayout(shape, lengths)
        if states is None:
            theta = layout.align_emission_parameter("theta", theta)
            center = layout.align_emission_parameter("center", 0.0 if center is None else center)
            sigma = layout.align_emission_parameter("sigma", 1.0 if sigma is None else sigma)
            states = pm.Normal.dist(center - theta, sigma), pm.Normal.dist(center + theta, sigma)
        if not isinstance(states, list | tuple) or len(states) != 2:
            raise ValueError("states must be a pair of distributions; for more states, use hmmlearn")
        flip_proba = layout.build_flip_proba(delta)
        if start is None:
            start_proba = layout.build_stationary_proba(flip_proba)
        else:
            start_proba = pt.atleast_1d(_convert_to_float_tensor(start))
        negative_state, positive_state = (layout.resize_state(state) for state in states)

        distribution = _SingleChannelHMM if len(shape) == 1 else _MultichannelHMM
        return distribution.dist([negative_state, positive_state, flip_proba, start_proba, layout.lengths], **options)

    # PyMC registers the next two functions for `rv_type`, and calls them with the parameters of `TwoStateRV`.

    def logp(
        value: TensorVariable,
        negative_state: TensorVariable,
        positive_state: TensorVariable,
        flip_proba: TensorVariable,
        start_proba: TensorVariable,
        lengths: TensorVariable,
    ) -> TensorVariable:
        log_emissions = build_log_emissions(value, negative_state, positive_state)
        log_likelihood = MarginalLikelihood()(log_emissions[None], flip_proba, start_proba, lengths)[0]
        conditions = flip_proba >= 0, flip_proba <= 1, start_proba >= 0, start_proba <= 1
        return check_parameters(log_likelihood, *conditions, msg="0 <= delta, start <= 1")

    def support_point(
        rv: TensorVariable, size: TensorVariable, negative_state: TensorVariable, *other_parameters: TensorVariable
    ) -> TensorVariable:
        return support_point(negative_state).astype("float64")


class _MultichannelHMM(pm.Distribution):
    rv_op = TwoStateRV()


class _SingleChannelHMM(pm.Distribution):
    rv_op = SingleChannelTwoStateRV()


def build_log_emissions(
    value: TensorVariable, negative_state: TensorVariable, positive_state: TensorVariable
) -> TensorVariable:
    """Return the (2, n) log-densities of the observations in states −1 and +1, with 0 for a missing observation.

    `value` and the two states' distributions all have shape (n,), or all (n, d).
    """
    if value.ndim == 1:
        is_missing = pt.isnan(value)
        is_missing_cell = is_missing
    else:
        is_missing = pt.isnan(value).any(axis=1)
        is_missing_cell = is_missing[:, None]
    # A NaN would propagate to the gradient even from the unselected branch of a switch, so it is replaced by the first
    # non-missing observation.
    filled_value = pt.switch(is_missing_cell, value[pt.argmin(is_missing)], value)
    log_emissions = []
    for state in (negative_state, positive_state):
        log_densities = pm.logp(state, filled_value.astype(state.dtype))
        if log_densities.ndim > 1:  # independent channels
            log_densities = log_densities.sum(axis=1)
        log_emissions.append(pt.switch(is_missing, 0.0, log_densities))
    return pt.stack(log_emissions)


def _convert_observed_to_constant(observed: ArrayLike, states: Any) -> TensorVariable:
    """Validate `observed`, and return it as a tensor. PyMC would impute the NaNs of an array."""
    values = check_array(observed).astype(float)
    non_missing_values = values[compute_observed_mask(values)]
    has_integer_state = any(getattr(state, "dtype", "").startswith("int") for state in states or ())
    if has_integer_state:
        fractional_values = non_missing_values[non_missing_values % 1 != 0]
        if fractional_values.size:
            raise ValueError(f"states are integer-valued distributions, but observed contains {fractional_values[0]:g}")
    return pt.constant(values.reshape(-1) if np.ndim(observed) == 1 else values)


def _infer_shape(dims: Any, observed: TensorVariable | None) -> list[Any]:
    """Return the variable's shape. A dimension of the model takes precedence, so that ``set_dim`` can resize it."""
    dim_lengths = pm.modelcontext(None).dim_lengths
    if observed is None:
        return [dim_lengths[dim] for dim in np.atleast_1d(dims)]
    dims = [None] * observed.ndim if dims is None else np.atleast_1d(dims)
    shape = []
    for dim, static_size, symbolic_size in zip(dims, observed.type.shape, observed.shape, strict=True):
        shape.append(dim_lengths.get(dim, static_size or symbolic_size))
    return shape


def _check_shape(shape: Any) -> tuple[Any, ...]:
    """Return `shape` as a tuple of one or two sizes, which may be symbolic."""
    if shape is None:
        raise ValueError("TwoStateHMM requires the number of observations: pass observed, shape or dims")
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if len(shape) > 2:
        raise ValueError(
            f"shape must be (n,) or (n, d), but it has {len(shape)} axes; stack the traces and pass lengths="
        )
    return shape


class _VariableLayout:
    """The shape and the traces of a variable, which determine how the shape of each parameter is interpreted."""

    def __init__(self, shape: tuple[Any, ...], lengths: Any) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.n = _evaluate_size(shape[0])
        if lengths is None:
            lengths = [shape[0]]
        elif not isinstance(lengths, Variable):
            compute_trace_offsets(lengths, self.n)  # validates them
        self.lengths = pt.as_tensor(lengths).astype("int64")

    @property
    def trace_count(self) -> int:
        return _get_axis_size(self.lengths, 0)

    def align_first_axis(self, name: str, parameter: TensorVariable) -> TensorVariable:
        """Return `parameter` with a first axis of size 1 or n. Values per trace are repeated for each observation."""
        size = _get_axis_size(parameter, 0)
        if size == 1:
            return pt.specify_broadcastable(parameter, 0)
        if size == self.n:
            return parameter
        if size == self.trace_count:
            return parameter[pt.repeat(pt.arange(size), self.lengths)]
        raise ValueError(
            f"{name} must have one value, one per observation ({self.n}) or one per trace ({self.trace_count}); "
            f"got {size}"
        )

    def align_emission_parameter(self, name: str, value: Any) -> TensorVariable:
        """Return `theta`, `center` or `sigma` in a shape that broadcasts to the variable's."""
        parameter = _convert_to_float_tensor(value)
        if parameter.ndim > self.ndim:
            raise ValueError(f"{name} has {parameter.ndim} axes, but the variable has {self.ndim}")
        if parameter.ndim == 0:
            return parameter

        last_axis_size = _get_axis_size(parameter, -1)
        if self.ndim == 1:
            if last_axis_size not in (1, self.n, self.trace_count):
                raise ValueError(
                    f"the variable has 1 column but {name} has {last_axis_size} values, which is neither one per "
                    f"observation ({self.n}) nor one per trace ({self.trace_count})"
                )
            return self.align_first_axis(name, parameter)

        d = _evaluate_size(self.shape[1])
        if last_axis_size == 1:
            parameter = pt.specify_broadcastable(parameter, -1)
        elif d == 1 and parameter.ndim == 1 and last_axis_size == self.n:
            return parameter[:, None]
        elif last_axis_size != d:
            raise ValueError(
                f"the variable has {d} column(s) but {name} has {last_axis_size}; values per observation must have "
                "shape (n, 1) or (n, d)"
            )
        return self.align_first_axis(name, parameter) if parameter.ndim == 2 else parameter

    def build_flip_proba(self, delta: Any) -> TensorVariable:
        """Return the (2, 1) or (2, n) probabilities P(−1 → +1) and P(+1 → −1)."""
        up, down = self._split_delta(delta)
        if max(up.ndim, down.ndim) > 1:
            raise ValueError("delta must be a number or a pair (up, down): overall, per observation or per trace")
        up = self.align_first_axis("delta", pt.atleast_1d(up))
        down = self.align_first_axis("delta", pt.atleast_1d(down))
        return pt.stack(pt.broadcast_arrays(up, down))

    def _split_delta(self, delta: Any) -> tuple[TensorVariable, TensorVariable]:
        """Return (up, down), which are the same tensor unless `delta` is a pair or has a last axis of size 2."""
        if isinstance(delta, list | tuple) and len(delta) == 2:
            return _convert_to_float_tensor(delta[0]), _convert_to_float_tensor(delta[1])
        delta = _convert_to_float_tensor(delta)
        if delta.ndim == 0 or _get_axis_size(delta, -1) != 2:
            return delta, delta
        if delta.ndim == 1 and self.trace_count == 2:
            library_directories = (os.path.dirname(__file__), os.path.dirname(pm.__file__))
            warnings.warn(_AMBIGUOUS_DELTA_WARNING, skip_file_prefixes=library_directories)
        return delta[..., 0], delta[..., 1]

    def build_stationary_proba(self, flip_proba: TensorVariable) -> TensorVariable:
        """Return the (1,) or (trace_count,) stationary P(η = +1) under the flip probabilities where a trace starts."""
        if flip_proba.type.shape[1] != 1:
            first_indices = pt.cumsum(self.lengths) - self.lengths
            flip_proba = flip_proba[:, first_indices]
        return flip_proba[0] / (flip_proba[0] + flip_proba[1])

    def resize_state(self, state: Any) -> TensorVariable:
        """Validate the emission distribution of a state, and return it with the variable's shape."""
        op = state.owner.op if isinstance(state, Variable) and state.owner else None
        support_ndim = getattr(op, "ndim_supp", None)  # only the Op of a distribution has this attribute
        if support_ndim is None or state.name is not None:
            raise ValueError(f"each of states must be an unnamed distribution, such as pm.Poisson.dist(3); got {state}")
        if state.ndim > self.ndim or support_ndim >= self.ndim:
            raise ValueError(f"a distribution in states has too many axes for a variable with {self.ndim}")
        if state.ndim == self.ndim and _get_axis_size(state, 0) not in (1, self.n):
            raise ValueError(
                f"a distribution in states has parameters for {_get_axis_size(state, 0)} observations, but there are "
                f"{self.n}; index parameters per trace by the trace of each observation"
            )
        return change_dist_size(state, self.shape[: self.ndim - support_ndim])


def _get_axis_size(tensor: TensorVariable, axis: int) -> int:
    """Return the static size of an axis or, if it has none, its current size."""
    return tensor.type.shape[axis] or _evaluate_size(tensor.shape[axis])


def _evaluate_size(size: int | TensorVariable) -> int:
    return int(size.eval(mode="FAST_COMPILE") if isinstance(size, Variable) else size)


def _convert_to_float_tensor(value: Any) -> TensorVariable:
    """Convert a number, an array, a tensor or a list that contains tensors to a float64 tensor."""
    if isinstance(value, Variable):
        return value.astype("float64")
    if isinstance(value, list | tuple) and any(isinstance(element, Variable) for element in value):
        return pt.stack([_convert_to_float_tensor(element) for element in value])
    return pt.constant(np.asarray(value, dtype=float))
