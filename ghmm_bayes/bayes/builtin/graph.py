"""The PyMC graph of the built-in model. Its data are shared variables, so one compiled graph serves many data sets."""

import threading
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import Function
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.hyperparameters import Hyperparameters
from ghmm_bayes.bayes.builtin.likelihood_data import LikelihoodData
from ghmm_bayes.bayes.builtin.likelihoods import build_log_likelihood
from ghmm_bayes.bayes.builtin.parameters import Parameters
from ghmm_bayes.bayes.builtin.units import ArrayOrTensor, Units
from ghmm_bayes.bayes.builtin.user_priors import (
    PER_CHANNEL_PARAMETERS,
    UserPriors,
    are_priors_symmetric,
    check_user_priors,
)
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.nutpie_adapter import CompiledModel

_MAX_CACHED_GRAPHS = 16


class GraphData(NamedTuple):
    """All data of a `ModelGraph`: arrays, or the shared variables that represent them."""

    hyperparameters: Hyperparameters = Hyperparameters()
    units: Units = Units()
    likelihood: LikelihoodData = LikelihoodData()

    def to_dict(self) -> dict[str, ArrayOrTensor]:
        """Return the fields of the three records by name."""
        return {**self.hyperparameters._asdict(), **self.units._asdict(), **self.likelihood._asdict()}


class ModelGraph:
    """The PyMC model for one graph structure and one set of priors. Threads may share an instance.

    Parameters
    ----------
    structure : GraphStructure
    user_priors : mapping
        The result of `check_user_priors`. Unless one of them has a channel axis, the graph serves any d.
    """

    def __init__(self, structure: GraphStructure, user_priors: UserPriors) -> None:
        self.structure = structure
        self.user_priors = user_priors
        self._shared_data = GraphData(*(_create_shared_variables(placeholders) for placeholders in GraphData()))
        self._shared_data_lock = threading.Lock()
        hyperparameters, units, likelihood_data = self._shared_data
        # The default priors keep every parameter in range, so only a user's priors need the checks.
        with pm.Model(model=None, check_bounds=bool(user_priors)) as self._pymc_model:
            self.parameters = Parameters(structure, user_priors, hyperparameters, units)
            pm.Potential("X", build_log_likelihood(structure, self.parameters.for_likelihood, likelihood_data))
        self._free_variables = [self._pymc_model[name] for name in self.parameters.shapes]
        self.compiled_model = CompiledModel(self._pymc_model, self._shared_data.to_dict(), self.parameters.shapes)

    @cached_property
    def is_symmetric(self) -> bool:
        """Whether the posterior is invariant to exchanging the two states."""
        noise = self.structure.noise
        if not self.structure.has_two_states:
            return False
        is_linearized = noise.is_autoregressive and not noise.is_linear  # at the initial model, with its sign of θ
        if noise.has_unequal_scales or noise.has_outliers or is_linearized:
            return False
        return are_priors_symmetric(self.user_priors)

    def sample_prior(self, data: GraphData, draw_count: int, rng: np.random.Generator) -> ParameterArrays:
        """Return (draw_count, ...) draws of each free variable from its prior."""
        with self._shared_data_lock:
            self._set_prior_data(data)
            all_draws = pm.draw(self._free_variables, draw_count, random_seed=rng, mode="FAST_COMPILE")
        if draw_count == 1:  # PyMC then omits the axis of the draws
            all_draws = [draws[None] for draws in all_draws]
        return dict(zip(self.parameters.shapes, all_draws, strict=True))

    def compute_reported_parameters(self, data: GraphData, variables: ParameterArrays) -> ParameterArrays:
        """Return the (draw_count, ...) `Parameters.reported`, at (draw_count, ...) draws of the free `variables`."""
        values = self._evaluate(self._reported_function, data, variables)
        return dict(zip(self.parameters.reported, values, strict=True))

    def compute_log_priors(self, data: GraphData, variables: ParameterArrays) -> ParameterArrays:
        """Return the (draw_count,) `Parameters.log_priors`, at (draw_count, ...) draws of the free `variables`."""
        values = self._evaluate(self._log_prior_function, data, variables)
        return dict(zip(self.parameters.log_priors, values, strict=True))

    @cached_property
    def _reported_function(self) -> Function:
        return self._compile_for_draws(list(self.parameters.reported.values()))

    @cached_property
    def _log_prior_function(self) -> Function:
        return self._compile_for_draws(list(self.parameters.log_priors.values()))

    def _compile_for_draws(self, outputs: list[TensorVariable]) -> Function:
        """Return a function from all draws of the free variables to all draws of `outputs`."""
        inputs = {variable: pt.tensor(shape=(None, *variable.type.shape)) for variable in self._free_variables}
        batched_outputs = vectorize_graph(outputs, inputs)
        return pytensor.function(list(inputs.values()), batched_outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    def _evaluate(self, function: Function, data: GraphData, variables: ParameterArrays) -> list[Any]:
        with self._shared_data_lock:
            self._set_prior_data(data)
            return function(*(variables[name] for name in self.parameters.shapes))

    def _set_prior_data(self, data: GraphData) -> None:
        """Set the shared variables that the parameters depend on. The caller holds the lock."""
        shared_variables = (*self._shared_data.hyperparameters, *self._shared_data.units)
        for shared_variable, array in zip(shared_variables, (*data.hyperparameters, *data.units), strict=True):
            shared_variable.set_value(array)


def _create_shared_variables(placeholders: Any) -> Any:
    """Return a NamedTuple of the type of `placeholders`, with a shared variable for each of its arrays."""
    variables = {name: pytensor.shared(array, name=name) for name, array in placeholders._asdict().items()}
    return type(placeholders)(**variables)


def get_model_graph(structure: GraphStructure, user_priors: UserPriors | None, d: int) -> ModelGraph:
    """Return the graph for `d` channels. Calls with the same `structure` and the same prior objects share one."""
    prior_items = tuple(sorted((user_priors or {}).items()))
    depends_on_d = any(name in PER_CHANNEL_PARAMETERS for name, _ in prior_items)
    return _get_cached_graph(structure, prior_items, d if depends_on_d else 1)


@lru_cache(maxsize=_MAX_CACHED_GRAPHS)
def _get_cached_graph(
    structure: GraphStructure, prior_items: tuple[tuple[str, TensorVariable], ...], d: int
) -> ModelGraph:
    return ModelGraph(structure, check_user_priors(dict(prior_items), structure, d))
