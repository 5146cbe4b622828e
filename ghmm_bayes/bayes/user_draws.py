"""Draws of a `TwoStateHMM` variable in a user's PyMC model, and `load_draws`, which accepts either kind of model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.distributions.distribution import support_point
from pytensor.compile import Function, SharedVariable
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.distribution import build_log_emissions
from ghmm_bayes.bayes.draws import Draw, Draws, ParameterArrays, PathSample
from ghmm_bayes.bayes.label_switching import project_on_principal_axis
from ghmm_bayes.bayes.ops import TwoStateRV
from ghmm_bayes.bayes.selections import restore_sample_dims
from ghmm_bayes.inference.backward_pass import BackwardChain, draw_path
from ghmm_bayes.inference.kim_filter import smooth_backward
from ghmm_bayes.inference.marginal_likelihood import draw_prior_path, run_forward_filter
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import (
    BoolArray,
    FloatArray,
    IntArray,
    check_array,
    check_choice,
    compute_trace_offsets,
)

# If a variable X holds transformed data, the model's data X_log_jacobian convert its log-densities to the raw data.
LOG_JACOBIAN_SUFFIX = "_log_jacobian"
# Label switching is detected on a subsample of this size.
_RELABELLING_DRAWS_PER_CHAIN = 25
_MAX_RELABELLING_OBSERVATIONS = 2000
_MIN_DIVISOR = 1e-300


def load_draws(idata: xr.DataTree, model: pm.Model | None, name: str | None) -> Draws:
    """Return the posterior draws in `idata`, with their data. The arguments are those of `posterior_proba`."""
    idata = restore_sample_dims(idata)
    if model is None and storage.is_builtin_posterior(idata):
        return storage.read_model_draws(idata)
    if model is None:
        model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise ValueError("idata is not a result of sample_posterior; for a custom PyMC model, pass it as model=")
    variables = {rv.name: rv for rv in model.observed_RVs if isinstance(rv.owner.op, TwoStateRV)}
    if not variables:
        raise ValueError(
            "model has no observed TwoStateHMM variable. Under drift or sharp jumps, build_pymc_model uses a Potential "
            "instead; use sample_posterior for such data, or pass noise='filtered'"
        )
    if name is None:
        if len(variables) != 1:
            raise ValueError(f"model has {len(variables)} observed TwoStateHMM variables; choose one with name=")
        (name,) = variables
    check_choice("variable", name, variables)
    return UserDraws(model, variables[name], storage.get_group(idata, storage.POSTERIOR))


class FilterInputs(NamedTuple):
    """The first arguments of `run_forward_filter`."""

    log_emissions: FloatArray  # (1, 2, n)
    flip_proba: FloatArray  # (2, 1 or n)
    start_proba: FloatArray  # (1 or trace_count,)


class UserDraws(Draws):
    """Draws of a custom model. They are evaluated by PyTensor functions of the model's free variables.

    Parameters
    ----------
    model : pymc.Model
    variable : TensorVariable
        An observed `TwoStateHMM` variable of `model`.
    posterior : xarray.Dataset
        Draws of all free variables of `model`.
    """

    def __init__(self, model: pm.Model, variable: TensorVariable, posterior: xr.Dataset) -> None:
        self.variable_name = variable.name
        self._has_channel_axis = variable.ndim == 2
        self._free_variables = model.free_RVs
        for free_variable in self._free_variables:
            if free_variable.name not in posterior:
                raise ValueError(f"the posterior has no draws of {free_variable.name!r}, a free variable of model")
        self._free_draws = storage.flatten_draws(posterior, [rv.name for rv in self._free_variables])
        self.chain_count = posterior.sizes["chain"]
        self.draws_per_chain = posterior.sizes["draw"]
        self.draw_count = self.chain_count * self.draws_per_chain

        *self._states, flip_proba, start_proba, lengths = variable.owner.op.dist_params(variable.owner)
        values = check_array(model.rvs_to_values[variable].eval(mode="FAST_COMPILE")).astype(float)
        self.observations = Observations(values, compute_trace_offsets(lengths.eval(mode="FAST_COMPILE"), len(values)))

        log_jacobian = model.named_vars.get(variable.name + LOG_JACOBIAN_SUFFIX)
        self.log_jacobian = 0.0 if log_jacobian is None else log_jacobian.eval(mode="FAST_COMPILE")

        value_input = variable.type()
        log_emissions = build_log_emissions(value_input, *self._states)
        self._filter_input_function = self._compile([log_emissions, flip_proba, start_proba], value_input)
        self._location_function = self._compile([support_point(state).astype("float64") for state in self._states])

    def get_draw(self, index: int) -> UserDraw:
        return UserDraw(self, index)

    def _compile(self, outputs: list[TensorVariable], *other_inputs: TensorVariable) -> Function:
        """Return a function from `other_inputs`, followed by the free variables, to `outputs`."""
        inputs = [*other_inputs, *self._free_variables]
        return pytensor.function(inputs, outputs, on_unused_input="ignore", mode="FAST_COMPILE")

    def _get_free_values(self, index: int) -> list[FloatArray]:
        return [np.asarray(draws[index]) for draws in self._free_draws.values()]

    def compute_filter_inputs(self, index: int, values: FloatArray) -> FilterInputs:
        """Evaluate the emission densities of the (n, d) `values`, and the Markov chain, at the draw `index`."""
        if not self._has_channel_axis:
            values = values[:, 0]
        log_emissions, flip_proba, start_proba = self._filter_input_function(values, *self._get_free_values(index))
        return FilterInputs(np.array(log_emissions[None]), np.array(flip_proba), np.array(start_proba))

    def compute_state_locations(self, index: int) -> FloatArray:
        """Return the (2, n, d) support points, usually the means, of both states' distributions at the draw `index`."""
        locations = self._location_function(*self._get_free_values(index))
        return np.reshape(locations, (2, *self.observations.values.shape))

    def sample_emissions(self, index: int, rng: np.random.Generator) -> FloatArray:
        """Return (2, n, d) values from both states' distributions at the draw `index`."""
        function, shared_generators = self._emission_sampler
        for shared_generator in shared_generators:
            shared_generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        emissions = function(*self._get_free_values(index))
        return np.reshape(emissions, (2, *self.observations.values.shape)).astype(float)

    @cached_property
    def _emission_sampler(self) -> tuple[Function, list[SharedVariable]]:
        """A function that samples both states' distributions, and the shared variables that hold its generators."""
        function = self._compile(self._states)
        shared_generators = [
            shared for shared in function.get_shared() if isinstance(shared.get_value(borrow=True), np.random.Generator)
        ]
        return function, shared_generators

    def compute_log_priors(self) -> ParameterArrays:
        """Return the (draw_count,) log prior densities of each free variable, given its parents.

        ``pm.stats.compute_log_prior`` cannot replace this method: it raises NotImplementedError for a model with an
        ``initval``, which the usual remedy for label switching, an ordered prior on the means, requires.
        """
        value_inputs = [rv.type() for rv in self._free_variables]
        log_densities = [
            pm.logp(rv, value, warn_rvs=False).sum()
            for rv, value in zip(self._free_variables, value_inputs, strict=True)
        ]
        function = self._compile(log_densities, *value_inputs)
        log_priors = np.empty((len(self._free_variables), self.draw_count))
        for index in range(self.draw_count):
            free_values = self._get_free_values(index)
            log_priors[:, index] = function(*free_values, *free_values)  # as the values, and as their parents
        return dict(zip(self._free_draws, log_priors, strict=True))

    @cached_property
    def is_label_switched(self) -> BoolArray:
        """(chain_count,) mask of the chains whose states must be exchanged to give all chains the same labelling.

        Chains are relabelled only if at least one stays in each labelling. A chain that moves between the labellings
        weights them by their posterior probabilities, which need not be equal in a custom model.
        """
        likelihood_indices = self.find_likelihood_indices()
        observation_indices = likelihood_indices[:: 1 + len(likelihood_indices) // _MAX_RELABELLING_OBSERVATIONS]
        within_chain_indices = np.linspace(0, self.draws_per_chain - 1, _RELABELLING_DRAWS_PER_CHAIN).astype(int)
        chain_offsets = self.draws_per_chain * np.arange(self.chain_count)
        draw_indices = (chain_offsets[:, None] + within_chain_indices).ravel()

        expected_states = np.empty((len(draw_indices), len(observation_indices)))  # E[ηᵢ | X] under each draw
        for position, draw_index in enumerate(draw_indices):
            proba = smooth_backward(*self.get_draw(draw_index).unrelabelled_backward_chain)
            expected_states[position] = 2 * proba[observation_indices] - 1
        signs = np.where(project_on_principal_axis(expected_states) > 0, 1, -1)
        is_positive = signs.reshape(self.chain_count, -1) > 0
        has_positive_chain = is_positive.all(axis=1).any()
        has_negative_chain = (~is_positive).all(axis=1).any()
        if not (has_positive_chain and has_negative_chain):
            return np.zeros(self.chain_count, bool)

        is_mostly_negative = is_positive.mean(axis=1) < 0.5
        aligned_states = signs @ expected_states
        if _is_positive_state_higher(aligned_states, self.observations.values[observation_indices]):
            return is_mostly_negative
        return ~is_mostly_negative


def _is_positive_state_higher(expected_states: FloatArray, values: FloatArray) -> bool:
    """Return whether state +1 has the higher level or the larger spread, by whichever separates the states best.

    `expected_states` has shape (m,) and any positive scale, and `values` has shape (m, d).
    """
    deviations = values - values.mean(axis=0)
    absolute_deviations = np.abs(deviations)
    features = np.hstack([deviations, absolute_deviations - absolute_deviations.mean(axis=0)])
    scores = expected_states @ features / np.linalg.norm(features, axis=0).clip(_MIN_DIVISOR)
    return bool(scores[np.abs(scores).argmax()] > 0)


@dataclass(frozen=True)
class UserDraw(Draw):
    """The draw at `index` of a custom model's `draws`."""

    draws: UserDraws
    index: int

    @cached_property
    def _filter_inputs(self) -> FilterInputs:
        return self.draws.compute_filter_inputs(self.index, self.draws.observations.values)

    @cached_property
    def _filter_outputs(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        return run_forward_filter(*self._filter_inputs, self.draws.observations.trace_offsets)

    @property
    def unrelabelled_backward_chain(self) -> BackwardChain:
        """The posterior of the state path, without the correction for label switching."""
        filtered_proba, backward_proba, _ = self._filter_outputs
        return BackwardChain(filtered_proba, backward_proba, self.draws.observations.trace_offsets)

    def build_backward_chain(self) -> BackwardChain:
        chain = self.unrelabelled_backward_chain
        if not self.draws.is_label_switched[self.index // self.draws.draws_per_chain]:
            return chain
        return BackwardChain(1 - chain.filtered_proba, 1 - chain.backward_proba[:, ::-1], chain.trace_offsets)

    def compute_smoothed_proba(self) -> FloatArray:
        return smooth_backward(*self.build_backward_chain())

    def compute_pointwise_log_likelihood(self) -> FloatArray:
        _, _, log_densities = self._filter_outputs
        return log_densities + self.draws.log_jacobian

    def sample_one_step_ahead(self, rng: np.random.Generator) -> FloatArray:
        filtered_proba, _, _ = self._filter_outputs
        up, down = self._filter_inputs.flip_proba
        previous_proba = np.roll(filtered_proba, 1)
        predicted_proba = previous_proba * (1 - down) + (1 - previous_proba) * up
        predicted_proba[self.draws.observations.trace_offsets[:-1]] = self._filter_inputs.start_proba
        negative_emissions, positive_emissions = self.draws.sample_emissions(self.index, rng)
        is_positive = rng.random(len(predicted_proba)) < predicted_proba
        return np.where(is_positive[:, None], positive_emissions, negative_emissions)

    def sample_path(self, rng: np.random.Generator, *, use_replicate: bool) -> PathSample:
        values = self.draws.observations.values
        trace_offsets = self.draws.observations.trace_offsets
        n = len(values)
        _, flip_proba, start_proba = self._filter_inputs
        filtered_proba, backward_proba, _ = self._filter_outputs
        emissions = self.draws.sample_emissions(self.index, rng)
        if use_replicate:
            eta = draw_prior_path(flip_proba, start_proba, trace_offsets, rng.random(n))
            values = np.where(np.isnan(values), np.nan, emissions[(eta + 1) // 2, np.arange(n)])
            filter_inputs = self.draws.compute_filter_inputs(self.index, values)
            filtered_proba, backward_proba, _ = run_forward_filter(*filter_inputs, trace_offsets)
        path = draw_path(filtered_proba, backward_proba, trace_offsets, rng)
        state_indices = (path + 1) // 2
        exit_proba = np.broadcast_to(flip_proba, (2, n))[state_indices, np.arange(n)]
        return PathSample(path, self._compute_residuals(values, state_indices, rng), exit_proba)

    def _compute_residuals(self, values: FloatArray, state_indices: IntArray, rng: np.random.Generator) -> FloatArray:
        """Return the (n,) deviations from the states' locations, along the difference between the two locations.

        They are divided by each state's standard deviation, which is estimated by simulation.
        """
        locations = self.draws.compute_state_locations(self.index)
        simulated_deviations = self.draws.sample_emissions(self.index, rng) - locations
        state_sds = np.nanstd(simulated_deviations, axis=1).clip(_MIN_DIVISOR)  # (2, d)
        location_difference = np.nanmean(locations[1] - locations[0], axis=0)
        direction = location_difference / state_sds.mean(axis=0) + 1e-12  # nonzero even if the locations are equal
        standardized = (values - locations[state_indices, np.arange(len(values))]) / state_sds[state_indices]
        return standardized @ direction / np.linalg.norm(direction)
