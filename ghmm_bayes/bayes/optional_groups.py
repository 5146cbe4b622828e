"""The groups of a result whose size is the number of draws times n, and which are therefore computed on request."""

import os
import warnings
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.draws import Draws
from ghmm_bayes.bayes.model_draws import ModelDraws
from ghmm_bayes.bayes.selections import restore_sample_dims
from ghmm_bayes.bayes.user_draws import UserDraws, load_draws
from ghmm_bayes.inference.backward_pass import draw_path
from ghmm_bayes.metrics import find_flip_indices
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.memory import check_fits_in_memory
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed

_FLOAT_BYTES = 8
_MULTICHANNEL_WARNING = (
    "LOO-PIT requires scalar observations, so ArviZ cannot compute it for several channels. az.loo and az.compare "
    "still work. To check the model, use predictive_check, or sample a single channel."
)


class GroupSelection(NamedTuple):
    """Which optional groups are requested. The fields are arguments of `sample_posterior`."""

    log_likelihood: bool = False
    prior: bool = False
    predictive: bool = False
    paths: bool = False


def add_log_likelihood(
    idata: xr.DataTree, *, model: Any = None, name: str | None = None, predictive: bool = False, seed: Seed = 0
) -> xr.DataTree:
    """Add the groups that ``az.loo``, ``az.compare`` and ``az.psense`` need to the posterior of a custom model.

    PyMC treats a `TwoStateHMM` variable as a single observation. This function computes the pointwise log-likelihood
    log p(Xᵢ | X₁…Xᵢ₋₁) instead, and the log prior.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of ``pm.sample``. It is not modified.
    model, name
        As in `posterior_proba`.
    predictive : bool, default False
        Also add one-step-ahead predictions for LOO-PIT, as `sample_posterior` does.
    seed : int or numpy.random.Generator, default 0
        For the predictions.

    Returns
    -------
    xarray.DataTree
        The groups and attributes of `idata`, with ``log_likelihood`` and ``log_prior`` for the chains and draws of its
        posterior.
    """
    draws = load_draws(idata, model, name)
    if not isinstance(draws, UserDraws):
        raise ValueError("idata is a result of sample_posterior; pass log_likelihood=True to that function instead")
    check_memory(GroupSelection(log_likelihood=True, predictive=predictive), draws.observations, draws.draw_count)

    prediction_rng = np.random.default_rng(seed) if predictive else None
    new_groups = build_one_step_groups(draws, draws.chain_count, draws.variable_name, prediction_rng)
    new_groups[storage.LOG_PRIOR] = storage.build_scalar_group(draws.compute_log_priors(), draws.chain_count)

    result = restore_sample_dims(idata)
    posterior = storage.get_group(result, storage.POSTERIOR)
    for group_name, new_group in new_groups.items():
        # ArviZ aligns the groups by their coordinates, which a selection of chains or draws leaves with gaps.
        group = new_group.assign_coords({dim: posterior[dim] for dim in storage.SAMPLE_DIMS if dim in new_group.dims})
        existing_group = storage.get_group(result, group_name)
        if group_name != storage.LOG_PRIOR:
            group = group.assign(_select_other_variables(existing_group, draws.variable_name))
        result[group_name] = xr.DataTree(group.assign_attrs(existing_group.attrs | group.attrs))
    return result


def _select_other_variables(group: xr.Dataset, variable_name: str) -> dict[Any, xr.DataArray]:
    """Return the variables of `group` other than `variable_name`, except those whose dimensions would clash with it."""
    reserved_dims = {storage.OBSERVATION_DIM, storage.CHANNEL_DIM}
    return {
        name: variable
        for name, variable in group.items()
        if name != variable_name and reserved_dims.isdisjoint(variable.dims)
    }


def check_memory(selection: GroupSelection, observations: Observations, draw_count: int) -> None:
    """Raise ValueError if the groups of `selection` for a total of `draw_count` draws would not fit in memory."""
    bytes_per_observation = 0
    if selection.log_likelihood:
        bytes_per_observation += _FLOAT_BYTES
    if selection.predictive:
        bytes_per_observation += 2 * _FLOAT_BYTES * observations.d  # prior and posterior predictive
    if selection.paths:
        bytes_per_observation += 1
    n = len(observations)
    description = f"an array of {draw_count:,} draws by {n:,} observations"
    check_fits_in_memory(description, draw_count * n * bytes_per_observation, "request fewer draws")


def build_one_step_groups(
    draws: Draws, chain_count: int, variable_name: str, prediction_rng: np.random.Generator | None
) -> storage.Groups:
    """Return the groups that condition each observation on the earlier ones.

    They cover only the observations that have a term in the likelihood.

    Parameters
    ----------
    draws : Draws
    chain_count : int
    variable_name : str
        Name of the variable in each group.
    prediction_rng : numpy.random.Generator or None
        None gives only the pointwise log-likelihood. A generator adds one-step-ahead predictions, and the observed data
        in a matching shape.
    """
    indices = draws.find_likelihood_indices()
    log_likelihoods = np.empty((draws.draw_count, len(indices)))
    prediction_count = 0 if prediction_rng is None else draws.draw_count
    predictions = np.empty((prediction_count, len(indices), draws.observations.d))
    for draw_index, draw in enumerate(draws.iterate_draws()):  # both results use the same run of the filter
        log_likelihoods[draw_index] = draw.compute_pointwise_log_likelihood()[indices]
        if prediction_rng is not None:
            predictions[draw_index] = draw.sample_one_step_ahead(prediction_rng)[indices]

    variable = storage.build_sample_variable(log_likelihoods, chain_count, (storage.OBSERVATION_DIM,))
    groups = {storage.LOG_LIKELIHOOD: storage.build_one_step_group(variable_name, variable, indices)}
    if prediction_rng is not None:
        groups.update(_build_loo_pit_groups(draws, predictions, indices, chain_count, variable_name))
    return groups


def _build_loo_pit_groups(
    draws: Draws, predictions: FloatArray, indices: IntArray, chain_count: int, variable_name: str
) -> storage.Groups:
    """Return the groups of the (draw_count, m, d) `predictions` and of the observations at the (m,) `indices`."""
    # ArviZ randomizes the PIT of a discrete observation over the predictions that are exactly equal to it.
    observed_values = draws.round_to_support(draws.observations.values[indices])
    dims: tuple[str, ...] = (storage.OBSERVATION_DIM, storage.CHANNEL_DIM)
    if draws.observations.d == 1:
        dims = (storage.OBSERVATION_DIM,)
        observed_values = observed_values[:, 0]
        predictions = predictions[:, :, 0]
    else:
        warnings.warn(_MULTICHANNEL_WARNING, skip_file_prefixes=(os.path.dirname(__file__),))
    predicted_variable = storage.build_sample_variable(predictions, chain_count, dims)
    return {
        storage.OBSERVED_DATA: storage.build_one_step_group(variable_name, (dims, observed_values), indices),
        storage.POSTERIOR_PREDICTIVE: storage.build_one_step_group(variable_name, predicted_variable, indices),
    }


def simulate_replicate_group(draws: ModelDraws, chain_count: int, rng: np.random.Generator) -> xr.Dataset:
    """Return a predictive group with a new (n, d) data set for each of `draws`."""
    replicates = np.empty((draws.draw_count, *draws.observations.values.shape))
    for draw_index in range(draws.draw_count):
        replicates[draw_index] = draws.get_draw(draw_index).simulate_replicate(rng)
    return storage.build_replicate_group(replicates, chain_count)


def add_paths(groups: storage.Groups, draws: Draws, chain_count: int, rng: np.random.Generator) -> None:
    """Add to `groups` an (n,) state path for each of `draws`, and add its number of flips to the posterior group."""
    paths = np.empty((draws.draw_count, len(draws.observations)), np.int8)
    flip_counts = np.empty(draws.draw_count, np.int64)
    for draw_index, draw in enumerate(draws.iterate_draws()):
        path = draw_path(*draw.build_backward_chain(), rng)
        paths[draw_index] = path
        flip_counts[draw_index] = len(find_flip_indices(path, draws.observations.trace_offsets))
    path_variable = storage.build_sample_variable(paths, chain_count, (storage.OBSERVATION_DIM,))
    groups[storage.PREDICTIONS] = storage.build_dataset({storage.PATH_VARIABLE: path_variable})
    groups[storage.POSTERIOR][storage.FLIP_COUNT_VARIABLE] = storage.build_sample_variable(flip_counts, chain_count)
