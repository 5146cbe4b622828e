"""A copy of a custom PyMC model that simulates data sets from its prior, and samples the posterior of each of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.type import RandomType

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.nutpie_adapter import SamplerOptions
from ghmm_bayes.bayes.ops import TwoStateRV
from ghmm_bayes.utils.validation import check_choice, compute_observed_mask

_MAX_PRIOR_ATTEMPTS = 10_000
_DATA_SUFFIX = "_simulated_data"


class SimulatedModel:
    """A copy of `model` whose observed values are shared variables, so that it is compiled once for all data sets.

    Parameters
    ----------
    model : pymc.Model
        It is not modified.
    var_names : sequence of str or None
        The free or deterministic variables that `compute_quantities` returns. None selects the defaults of `calibrate`.
    rng : numpy.random.Generator
        Seeds `simulate_prior`.

    Attributes
    ----------
    missing_masks : dict of (n,) arrays
        For each observed `TwoStateHMM` variable, which observations are missing in `model`.
    """

    def __init__(self, model: pm.Model, var_names: Sequence[str] | None, rng: np.random.Generator) -> None:
        _check_model(model)
        self._model, deterministics = _copy_model(model)
        hmm_variables = [rv for rv in self._model.observed_RVs if isinstance(rv.owner.op, TwoStateRV)]
        self.missing_masks = {}
        for rv in hmm_variables:
            values = self._model.rvs_to_values[rv].get_value()
            self.missing_masks[rv.name] = ~compute_observed_mask(values.reshape(len(values), -1))
        variables = {rv.name: rv for rv in self._model.free_RVs} | deterministics
        if var_names is None:
            quantities = _build_default_quantities(variables, hmm_variables)
        else:
            for name in var_names:
                check_choice("variable", name, variables)
            quantities = {name: variables[name] for name in var_names}
        self._quantity_names = list(quantities)

        random_variables = self._model.basic_RVs
        self._names = [rv.name for rv in random_variables]
        self._quantity_function = pytensor.function(
            random_variables, list(quantities.values()), on_unused_input="ignore", mode="FAST_COMPILE"
        )
        self._prior_function = pm.pytensorf.compile(
            [],
            [_build_support_indicator(self._model), *random_variables],
            random_seed=int(rng.integers(2**63)),
            mode="FAST_COMPILE",
        )

    def simulate_prior(self) -> tuple[ParameterArrays, ParameterArrays]:
        """Return a draw of the free variables from the prior, and a draw of the observed variables given them."""
        for _ in range(_MAX_PRIOR_ATTEMPTS):
            try:
                is_in_support, *draws = self._prior_function()
            except NotImplementedError as error:
                reason = str(error).splitlines()[0]
                raise ValueError(f"calibrate requires priors that can be sampled: {reason}") from error
            if is_in_support:
                values = {name: np.array(draw) for name, draw in zip(self._names, draws, strict=True)}
                data = {rv.name: values.pop(rv.name) for rv in self._model.observed_RVs}
                return values, data
        raise ValueError(f"none of {_MAX_PRIOR_ATTEMPTS:,} prior draws satisfies the constraints of model's transforms")

    def sample_posterior(self, data: ParameterArrays, options: SamplerOptions) -> ParameterArrays:
        """Return the (chains·draws, ...) posterior draws of the free variables, given the observed values `data`."""
        compiled_model = self._compiled_model.with_data(**{name + _DATA_SUFFIX: data[name] for name in data})
        # A blocking call would catch Ctrl-C, and return an incomplete sample without an error.
        sampler = nutpie.sample(compiled_model, blocking=False, save_warmup=False, **options._asdict())
        try:
            idata = sampler.wait()
        except BaseException:
            sampler.cancel()
            raise
        free_names = [rv.name for rv in self._model.free_RVs]
        return storage.flatten_draws(storage.get_group(idata, storage.POSTERIOR), free_names)

    @cached_property
    def _compiled_model(self) -> Any:
        return nutpie.compile_pymc_model(self._model, freeze_model=False)

    def compute_quantities(self, parameters: ParameterArrays, data: ParameterArrays) -> ParameterArrays:
        """Return the selected quantities for one value of the free variables and one of the observed variables."""
        values = parameters | data
        arguments = [np.asarray(values[rv.name], rv.dtype) for rv in self._model.basic_RVs]
        return dict(zip(self._quantity_names, map(np.array, self._quantity_function(*arguments)), strict=True))


def _check_model(model: pm.Model) -> None:
    if not isinstance(model, pm.Model):
        raise ValueError(f"model must be a pymc.Model; got {type(model).__name__}")
    if not any(isinstance(rv.owner.op, TwoStateRV) for rv in model.observed_RVs):
        raise ValueError("model has no observed TwoStateHMM variable")
    if not model.free_RVs:
        raise ValueError("model has no free variable")
    if model.potentials:
        raise ValueError(f"model has the Potential {model.potentials[0].name!r}, which prior simulation would ignore")
    if model.discrete_value_vars:
        raise ValueError(f"NUTS cannot sample the discrete variable {model.discrete_value_vars[0].name!r} of model")


def _copy_model(model: pm.Model) -> tuple[pm.Model, dict[str, TensorVariable]]:
    """Return a copy of `model` with shared observed values and its own generators, and its deterministics by name.

    ``pm.observe`` and ``model.copy`` raise NotImplementedError for a model with an ``initval``.
    """
    originals = [*model.basic_RVs, *model.deterministics]
    generators = {
        variable: pytensor.shared(np.random.default_rng())
        for variable in ancestors(originals)
        if isinstance(variable.type, RandomType) and variable.owner is None
    }
    copies = dict(zip(originals, clone_replace(originals, generators), strict=True))
    model_copy = pm.Model(check_bounds=model.check_bounds, model=None)
    for rv in model.free_RVs:
        model_copy.register_rv(
            copies[rv],
            rv.name,
            default_transform=None,
            transform=model.rvs_to_transforms[rv],
            initval=model.rvs_to_initial_values[rv],
        )
    for rv in model.observed_RVs:
        values = np.asarray(model.rvs_to_values[rv].eval(mode="FAST_COMPILE"), rv.dtype)
        shared_values = pytensor.shared(values, name=rv.name + _DATA_SUFFIX, shape=values.shape)
        model_copy.register_rv(copies[rv], rv.name, observed=shared_values)
    return model_copy, {variable.name: copies[variable] for variable in model.deterministics}


def _build_support_indicator(model: pm.Model) -> TensorVariable:
    """Return whether every free variable has a finite unconstrained value.

    A transform such as ``ordered`` truncates the prior of the sampler, but PyMC ignores it in forward sampling.
    """
    conditions = [pt.constant(True)]
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        if transform is not None:
            conditions.append(pt.isfinite(transform.forward(rv, *rv.owner.inputs)).all())
    return pt.all(conditions)


def _build_default_quantities(
    variables: dict[str, TensorVariable], hmm_variables: list[TensorVariable]
) -> dict[str, TensorVariable]:
    """Return scalars that do not change if the states are exchanged; `calibrate` defines them."""
    quantities: dict[str, TensorVariable] = {
        name: variables[name] for name in ("delta", "snr") if name in variables and not variables[name].ndim
    }
    has_delta = "delta" in quantities
    has_snr = "snr" in quantities
    for rv in hmm_variables:
        negative_state, positive_state, flip_proba, *_ = rv.owner.op.dist_params(rv.owner)
        if not has_delta:
            quantities[f"mean_delta({rv.name})"] = flip_proba.mean()
        if not has_snr:
            differences = support_point(positive_state) - support_point(negative_state)
            quantities[f"state_distance({rv.name})"] = pt.sqrt(pt.mean(differences**2))
        value = rv.type()
        log_likelihood = pm.logp(rv, value, warn_rvs=False)
        quantities[f"log_likelihood({rv.name})"] = graph_replace(log_likelihood, {value: rv})
    return quantities
