"""The layout of a posterior as an xarray `DataTree`: its groups, variables, dimensions and attributes.

Users save the tree as netCDF, so every name in this module is part of the file format that
docs/reference/file-formats.md describes. In these names, "row" means an observation.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ghmm_bayes import __version__
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.model_draws import ModelDraws
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.atomic_write import replace_atomically
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_choice, compute_trace_offsets

if TYPE_CHECKING:
    from ghmm_bayes.bayes.diagnostics import Diagnosis

type Groups = dict[str, xr.Dataset]  # the children of a DataTree, by name

FORMAT_VERSION = 3  # of the groups and attributes that `read_model_draws` relies on

# Groups, named as in ArviZ.
POSTERIOR = "posterior"
SAMPLE_STATS = "sample_stats"
OBSERVED_DATA = "observed_data"
CONSTANT_DATA = "constant_data"
PRIOR = "prior"
PRIOR_PREDICTIVE = "prior_predictive"
POSTERIOR_PREDICTIVE = "posterior_predictive"
LOG_LIKELIHOOD = "log_likelihood"
LOG_PRIOR = "log_prior"
PREDICTIONS = "predictions"

# Dimensions.
SAMPLE_DIMS = ("chain", "draw")
OBSERVATION_DIM = "row"
CHANNEL_DIM = "channel"
_LABELLED_COORDINATES = {"direction": ["up", "down"], "state": [-1, 1]}  # every other dimension is numbered from 0

# Variables.
OBSERVED_VARIABLE = "X"
PATH_VARIABLE = "eta"
FLIP_COUNT_VARIABLE = "flips"
_PARAMETER_DIMS = {  # of the variables in the posterior and the prior, after `SAMPLE_DIMS`
    "theta": (CHANNEL_DIM,),
    "delta": ("direction",),  # none in the standard model, whose δ is a scalar
    "center": (CHANNEL_DIM,),
    "sigma": (CHANNEL_DIM,),
    "correlation": ("channel_pair",),  # in the order (1, 0), (2, 0), (2, 1), …
    "ar": ("lag", CHANNEL_DIM),  # no channel if the channels share the coefficients
    "drift": ("drift_term", CHANNEL_DIM),
    "start": (),
    "scale_ratio": (),
    "tails": (),
    "snr": (),
    "levels": ("state", CHANNEL_DIM),
    "state_sigma": ("state", CHANNEL_DIM),
}
_DERIVED_VARIABLES = ("snr", "levels", "state_sigma")
MODEL_PARAMETERS = tuple(name for name in _PARAMETER_DIMS if name not in _DERIVED_VARIABLES)

# Attributes that are read back.
_FORMAT_ATTRIBUTE = "ghmm_bayes_format"
_INITIAL_MODEL_ATTRIBUTE = "pilot"
FIT_WARNING_ATTRIBUTE = "doubts_of_fit"

# The two values of the attribute "prediction".
_ONE_STEP_AHEAD = "one step ahead"
_WHOLE_REPLICATES = "whole replicates"


# Writing


def save_posterior(idata: xr.DataTree, path: Path) -> None:
    """Write `idata` to `path` as netCDF. The write is atomic, so a failure leaves an existing file intact."""
    with replace_atomically(path) as temporary_path:
        idata.to_netcdf(str(temporary_path), engine="h5netcdf")


def build_dataset(variables: Mapping[str, tuple[tuple[str, ...], ArrayLike]]) -> xr.Dataset:
    """Return a Dataset of `variables`, each a pair (dims, values), with a coordinate on every dimension."""
    dataset = xr.Dataset(variables)
    coordinates = {dim: _LABELLED_COORDINATES.get(str(dim), np.arange(size)) for dim, size in dataset.sizes.items()}
    return dataset.assign_coords(coordinates)


def build_sample_variable(
    draws: NDArray[Any], chain_count: int, dims: tuple[str, ...] = ()
) -> tuple[tuple[str, ...], NDArray[Any]]:
    """Return the pair (dims, values) for (chain_count·draw_count, ...) `draws` whose other axes are named `dims`."""
    return (*SAMPLE_DIMS, *dims), draws.reshape(chain_count, -1, *draws.shape[1:])


def build_scalar_group(draws_by_name: Mapping[str, NDArray[Any]], chain_count: int) -> xr.Dataset:
    """Return a group of scalar variables, such as the sampler's statistics, from (chain_count·draw_count,) arrays."""
    return build_dataset({name: build_sample_variable(draws, chain_count) for name, draws in draws_by_name.items()})


def build_parameter_group(parameters: ParameterArrays, chain_count: int) -> xr.Dataset:
    """Return the posterior or the prior group, from the (chain_count·draw_count, ...) draws of each parameter."""
    variables = {}
    for name, draws in parameters.items():
        dims = _PARAMETER_DIMS[name][: draws.ndim - 1]
        variables[name] = build_sample_variable(draws, chain_count, dims)
    return build_dataset(variables)


def build_observed_group(values: FloatArray) -> xr.Dataset:
    """Return the group of the observed data, from their (n, d) `values`."""
    return build_dataset({OBSERVED_VARIABLE: ((OBSERVATION_DIM, CHANNEL_DIM), values)})


def build_constant_group(observations: Observations, initial_model: Model, excluded_indices: IntArray) -> xr.Dataset:
    """Return the group from which `read_model_draws` restores the data and the parameters that are not sampled.

    Parameters
    ----------
    observations : Observations
        The data as recorded, including the outliers.
    initial_model : Model
        The point estimate that the sampler started from.
    excluded_indices : (m,) array of int
        The outliers, which the likelihood treats as missing.
    """
    variables: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = {
        "rows": (("every_row", CHANNEL_DIM), observations.values),
        "lengths": (("trace",), observations.lengths),
        "cov": ((CHANNEL_DIM, "other_channel")[: initial_model.cov.ndim], initial_model.cov),
        "ar": (("lag", CHANNEL_DIM)[: initial_model.ar.ndim], initial_model.ar),
        "outliers": (("outlier",), excluded_indices),
    }
    group = build_dataset({name: (dims, values) for name, (dims, values) in variables.items() if values.size})
    other_parameters = initial_model.as_dict()
    for name in ("cov", "ar", "columns"):
        other_parameters.pop(name, None)
    return group.assign_attrs({_INITIAL_MODEL_ATTRIBUTE: json.dumps(other_parameters)})


def build_run_attributes(
    *,
    tuning_steps: int,
    target_accept: float,
    seed: int,
    prior_descriptions: Mapping[str, str],
    noise_name: str,
    fixed_components: str,
    fit_warning: str,
) -> dict[str, Any]:
    """Return the attributes of the posterior group that describe the run. `fit_warning` is empty for a trusted fit."""
    return {
        _FORMAT_ATTRIBUTE: FORMAT_VERSION,
        "ghmm_bayes_version": __version__,
        "tuning_steps": tuning_steps,
        "target_accept": target_accept,
        "seed": seed,
        "priors": json.dumps(prior_descriptions),
        "noise": noise_name,
        "held_fixed": fixed_components,
        FIT_WARNING_ATTRIBUTE: fit_warning,
    }


def build_diagnosis_attributes(diagnosis: "Diagnosis") -> dict[str, Any]:
    """Return the attributes of the posterior group that record `diagnosis`."""
    return {
        "r_hat": diagnosis.r_hat,
        "ess_bulk": diagnosis.ess_bulk,
        "ess_tail": diagnosis.ess_tail,
        "divergences": diagnosis.divergences,
        "bfmi": diagnosis.bfmi,
        "ok": int(diagnosis.ok),  # netCDF has no Boolean attributes
        "verdict": diagnosis.verdict,
    }


def build_replicate_group(replicates: FloatArray, chain_count: int) -> xr.Dataset:
    """Return a predictive group of (chain_count·draw_count, n, d) `replicates` of the whole data set."""
    variable = build_sample_variable(replicates, chain_count, (OBSERVATION_DIM, CHANNEL_DIM))
    return build_dataset({OBSERVED_VARIABLE: variable}).assign_attrs(prediction=_WHOLE_REPLICATES)


def build_one_step_group(name: str, variable: tuple[tuple[str, ...], FloatArray], indices: IntArray) -> xr.Dataset:
    """Return a group with one `variable`, a pair (dims, values), that covers the observations at the (m,) `indices`."""
    group = build_dataset({name: variable})
    return group.assign_coords({OBSERVATION_DIM: indices}).assign_attrs(prediction=_ONE_STEP_AHEAD)


# Reading


def get_group(idata: xr.DataTree, name: str) -> xr.Dataset:
    """Return the group `name` as a Dataset, which is empty if `idata` has no such group."""
    if not isinstance(idata, xr.DataTree):
        raise ValueError(f"idata must be a DataTree, as sample_posterior returns; got {type(idata).__name__}")
    return idata.children[name].to_dataset() if name in idata.children else xr.Dataset()


def flatten_draws(group: xr.Dataset, names: Iterable[str]) -> ParameterArrays:
    """Return the (chain_count·draw_count, ...) draws of the variables in `names`, omitting those not in `group`."""
    draws_by_name = {}
    for name in names:
        if name in group:
            draws = group[name].transpose(*SAMPLE_DIMS, ...).values
            draws_by_name[name] = draws.reshape(-1, *draws.shape[2:])
    return draws_by_name


def extract_element_draws(idata: xr.DataTree, group_name: str, names: str | Iterable[str]) -> dict[str, FloatArray]:
    """Return the (chain_count, draw_count) draws of each element of the variables `names`, keyed like "delta[up]"."""
    group = get_group(idata, group_name)
    if not group:
        raise ValueError(f"idata has no {group_name} group; sample_posterior(prior=True) gives prior and posterior")
    if isinstance(names, str):
        names = [names]
    draws_by_element = {}
    for name in names:
        check_choice("variable", name, map(str, group))
        variable = group[name].transpose(..., *SAMPLE_DIMS)
        for index in np.ndindex(variable.shape[:-2]):
            labels = [str(variable[dim].values[i]) for dim, i in zip(variable.dims[:-2], index, strict=True)]
            element_name = f"{name}[{', '.join(labels)}]" if labels else name
            draws_by_element[element_name] = variable.values[index]
    return draws_by_element


def is_builtin_posterior(idata: xr.DataTree) -> bool:
    """Return whether `idata` is a result of `sample_posterior`."""
    return _FORMAT_ATTRIBUTE in get_group(idata, POSTERIOR).attrs


def read_model_draws(idata: xr.DataTree) -> ModelDraws:
    """Return the data and the posterior draws in a result of `sample_posterior`, of this or an earlier format."""
    if not is_builtin_posterior(idata):
        raise ValueError("idata is not a result of sample_posterior")
    posterior = get_group(idata, POSTERIOR)
    constants = get_group(idata, CONSTANT_DATA)
    format_version = posterior.attrs[_FORMAT_ATTRIBUTE]
    if format_version > FORMAT_VERSION:
        raise ValueError(f"idata has format {format_version}, from a later version of ghmm-bayes; upgrade to read it")

    if format_version == 1:  # it stores no point estimate apart from `cov` and `ar`; theta and delta are placeholders
        values = np.array(get_group(idata, OBSERVED_DATA)[OBSERVED_VARIABLE].values)
        model_arguments: dict[str, Any] = {"theta": np.zeros(values.shape[1]), "delta": 0.5}
    else:
        values = np.array(constants["rows"].values)
        model_arguments = json.loads(constants.attrs[_INITIAL_MODEL_ATTRIBUTE])
    for name in ("cov", "ar"):
        if name in constants:
            model_arguments[name] = constants[name].values

    excluded_indices = np.asarray(constants.get("outliers", []), int)
    values[excluded_indices] = np.nan
    observations = Observations(values, compute_trace_offsets(constants["lengths"].values, len(values)))
    return ModelDraws(observations, Model(**model_arguments), flatten_draws(posterior, MODEL_PARAMETERS))
