"""Sampling of a PyMC model with nutpie, from code that is compiled once per machine.

``nutpie.compile_pymc_model`` compiles in every process, and for every shape of the data. Here the log-density and its
gradient are one numba function of the data and of a *point*, the flat vector of all unconstrained variables. PyTensor
caches that function on disk. This needs private interfaces of nutpie, PyTensor, numba and PyMC, which
docs/architecture.md lists.
"""

import ctypes
import math
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pyarrow as pa
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from nutpie.compiled_pyfunc import from_pyfunc
from pytensor.compile import SharedVariable
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.utils.jit import JIT_ENABLED
from ghmm_bayes.utils.validation import FloatArray

type DataArrays = Mapping[str, NDArray[Any]]  # the value of each shared variable, by name
type LogDensityFunction = Callable[[FloatArray], tuple[float, FloatArray]]  # from a point to the value and the gradient

_POINT_COLUMN = "point"
_STATISTIC_COLUMNS = {  # from ArviZ's name to nutpie's
    "tree_depth": "depth",
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "acceptance_rate": "mean_tree_accept",
    "n_steps": "n_steps",
    "step_size": "step_size",
}


class SamplerOptions(NamedTuple):
    """Keyword arguments of ``nutpie.sample``."""

    draws: int
    tune: int
    chains: int
    cores: int | None
    target_accept: float
    seed: int
    progress_bar: bool
    adaptation: str = "diag"  # of the mass matrix: "diag" or "low_rank"


class InitialRegion(NamedTuple):
    """A box of constrained values of the free variables. Each chain starts at a uniform draw from it."""

    midpoint: ParameterArrays
    half_widths: ParameterArrays


class SamplerOutput(NamedTuple):
    """The draws after tuning. The first axis of each array has size chains·draws, with the chains concatenated."""

    variables: ParameterArrays  # constrained values of the free variables
    statistics: dict[str, NDArray[Any]]  # by ArviZ's names


class CompiledModel:
    """A PyMC model that is compiled at its first use, and then samples any data. Threads may share an instance.

    Parameters
    ----------
    model : pymc.Model
    shared_data : mapping
        The shared variables of `model`, by name. Their own values are not used.
    shapes : mapping
        The shape of each free variable, by name. A size may be a tensor that depends on `shared_data`.
    """

    def __init__(
        self, model: pm.Model, shared_data: Mapping[str, SharedVariable], shapes: Mapping[str, tuple[Any, ...]]
    ) -> None:
        self._model = model
        self._shared_data = shared_data
        self._shapes = shapes
        self._compile_lock = threading.Lock()

    def sample(self, data: DataArrays, initial_region: InitialRegion, options: SamplerOptions) -> SamplerOutput:
        """Run NUTS on `data`. The variables of `initial_region` are in the order of `shapes`."""
        with self._compile_lock:
            unconstrain = self._unconstrain_function
            constrain = self._constrain_function
        point_size = len(unconstrain(data, *initial_region.midpoint.values())[0])
        log_density = self._prepare_log_density(data, point_size)

        def draw_initial_point(seed: int | None) -> FloatArray:
            rng = np.random.default_rng(seed)
            values = []
            for name, midpoint in initial_region.midpoint.items():
                offset = initial_region.half_widths[name] * rng.uniform(-1, 1, midpoint.shape)
                values.append(np.asarray(midpoint + offset))
            with np.errstate(all="ignore"):
                (point,) = unconstrain(data, *values)
            # A value outside the support of its prior has no finite unconstrained value, and gets a random one.
            return np.where(np.isfinite(point), point, rng.uniform(-1, 1, point_size))

        draw_batches, statistic_batches = _run_nutpie(log_density, draw_initial_point, point_size, options)
        points = _read_column(draw_batches, _POINT_COLUMN, options.tune).reshape(-1, point_size)
        variables = dict(zip(self._shapes, constrain(data, points), strict=True))
        statistics = {
            name: _read_column(statistic_batches, column, options.tune) for name, column in _STATISTIC_COLUMNS.items()
        }
        return SamplerOutput(variables, statistics)

    def _prepare_log_density(self, data: DataArrays, point_size: int) -> LogDensityFunction:
        """Return the compiled log-density for `data`, even if PyTensor cannot write to its cache."""
        with self._compile_lock:
            try:
                return self._bind_log_density(data, point_size)
            except OSError:
                vars(self).pop("_log_density_function", None)  # clears the cached property
                with pytensor.config.change_flags(numba__cache=False):
                    return self._bind_log_density(data, point_size)

    def _bind_log_density(self, data: DataArrays, point_size: int) -> LogDensityFunction:
        function = self._log_density_function
        arrays = [np.require(data[name], requirements=["C", "W"]) for name in function.data_names]
        # The numba function is called directly, without PyTensor's argument checks and without a lock.
        evaluate = function.pytensor_function.vm.jit_fn if JIT_ENABLED else lambda point, *_: function(data, point)

        def compute_log_density(point: FloatArray) -> tuple[float, FloatArray]:
            value, gradient = evaluate(point, *arrays)
            return float(value), gradient

        # The first call compiles. In nutpie's threads, an exception or Ctrl-C during compilation would be lost.
        compute_log_density(np.zeros(point_size))
        return compute_log_density

    @cached_property
    def _log_density_function(self) -> _DataFunction:
        """The function from a point to the log-density and its gradient."""
        point = pt.dvector("point")
        replacements = {self._get_value_variable(name): part for name, part in self._split_point(point).items()}
        log_density = pm.pytensorf.rewrite_pregrad(graph_replace(self._model.logp(), replacements))
        outputs = [log_density, pt.grad(log_density, point)]
        with self._model:  # PyMC reads `check_bounds` from the model in context
            function = _DataFunction([point], outputs, self._shared_data, use_numba=JIT_ENABLED)
        if JIT_ENABLED:
            function.pytensor_function.vm.jit_fn.targetoptions["nogil"] = True  # lets the chains run in parallel
        return function

    @cached_property
    def _unconstrain_function(self) -> _DataFunction:
        """The function from the constrained values of the free variables to a point."""
        values = {name: self._model[name].type() for name in self._shapes}
        parts = [self._apply_transform(name, value, is_inverse=False).ravel() for name, value in values.items()]
        return _DataFunction(list(values.values()), [pt.concatenate(parts)], self._shared_data)

    @cached_property
    def _constrain_function(self) -> _DataFunction:
        """The function from (draw_count, point_size) points to the (draw_count, ...) constrained values."""
        point = pt.dvector()
        points = pt.dmatrix()
        values = [self._apply_transform(name, part, is_inverse=True) for name, part in self._split_point(point).items()]
        return _DataFunction([points], vectorize_graph(values, {point: points}), self._shared_data)

    def _get_value_variable(self, name: str) -> TensorVariable:
        """Return the input of the model's log-density that holds the unconstrained value of the variable `name`."""
        return self._model.rvs_to_values[self._model[name]]

    def _split_point(self, point: TensorVariable) -> dict[str, TensorVariable]:
        """Return the unconstrained value of each free variable in `point`."""
        parts = {}
        start = 0
        for name, constrained_shape in self._shapes.items():
            value_type = self._get_value_variable(name).type
            # A static size takes precedence, because a transform can change the shape: a simplex loses one element.
            shape = tuple(static or size for static, size in zip(value_type.shape, constrained_shape, strict=True))
            end = start + math.prod(shape)
            part = point[start:end].reshape(shape) if shape else point[start]
            parts[name] = value_type.filter_variable(part)
            start = end
        return parts

    def _apply_transform(self, name: str, value: TensorVariable, *, is_inverse: bool) -> TensorVariable:
        """Map a constrained `value` of the variable `name` to its unconstrained value, or the inverse."""
        variable = self._model[name]
        transform = self._model.rvs_to_transforms[variable]
        if transform is None:
            return value
        apply = transform.backward if is_inverse else transform.forward
        return apply(value, *variable.owner.inputs)


class _DataFunction:
    """A PyTensor function that takes its shared variables as arguments, so that threads can pass different data."""

    def __init__(
        self,
        inputs: list[TensorVariable],
        outputs: list[TensorVariable],
        shared_data: Mapping[str, SharedVariable],
        *,
        use_numba: bool = False,
    ) -> None:
        graph_variables = set(ancestors(outputs))
        self.data_names = [name for name, variable in shared_data.items() if variable in graph_variables]
        data_inputs = {shared_data[name]: shared_data[name].type(name) for name in self.data_names}
        if data_inputs:
            outputs = graph_replace(outputs, data_inputs)
        all_inputs = [*inputs, *data_inputs.values()]
        if use_numba:
            self.pytensor_function = pm.pytensorf.compile(all_inputs, outputs, mode="NUMBA", on_unused_input="ignore")
        else:
            self.pytensor_function = pytensor.function(
                all_inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore"
            )
        self._call_lock = threading.Lock()  # a PyTensor function keeps its arguments in its own storage

    def __call__(self, data: DataArrays, *arguments: FloatArray) -> list[FloatArray]:
        with self._call_lock:
            return self.pytensor_function(*arguments, *(data[name] for name in self.data_names))


def _run_nutpie(
    log_density: LogDensityFunction,
    draw_initial_point: Callable[[int | None], FloatArray],
    point_size: int,
    options: SamplerOptions,
) -> tuple[list[pa.RecordBatch], list[pa.RecordBatch]]:
    """Return one Arrow batch of draws and one of statistics per chain. nutpie's own conversion of them is slow."""

    def make_log_density() -> LogDensityFunction:
        # nutpie calls this once in the thread of each chain. Unless that thread holds a Python thread state, one is
        # created and destroyed for every gradient, which takes half as long as the gradient. The state is small, and
        # is never released.
        ctypes.pythonapi.PyGILState_Ensure()
        return log_density

    def record_point(point: FloatArray) -> dict[str, FloatArray]:
        return {_POINT_COLUMN: point.copy()}

    nutpie_model = from_pyfunc(
        ndim=point_size,
        make_logp_fn=make_log_density,
        make_expand_fn=lambda *_: record_point,
        expanded_dtypes=[np.dtype(float)],
        expanded_shapes=[(point_size,)],
        expanded_names=[_POINT_COLUMN],
        make_initial_point_fn=draw_initial_point,
    )
    # A blocking call would catch Ctrl-C, and return an incomplete sample without an error.
    sampler = nutpie.sample(nutpie_model, blocking=False, return_raw_trace=True, **options._asdict())
    try:
        return sampler.wait().get_arrow_trace()
    except BaseException:
        sampler.cancel()
        raise


def _read_column(batches: list[pa.RecordBatch], column_name: str, tuning_steps: int) -> NDArray[Any]:
    """Return the values of a column after tuning, flattened, with the chains concatenated."""
    chain_values = []
    for batch in batches:
        column = pa.array(batch.column(column_name))[tuning_steps:]
        if pa.types.is_nested(column.type):
            column = column.flatten()
        chain_values.append(np.asarray(column))
    return np.concatenate(chain_values)
