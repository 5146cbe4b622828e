"""`sample_posterior`: fit a point estimate, sample the built-in model from it, and assemble the result."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from ghmm_bayes.bayes import optional_groups, storage
from ghmm_bayes.bayes.builtin.initial_fit import InitialFit, fit_initial_model
from ghmm_bayes.bayes.builtin.model import BuiltInModel
from ghmm_bayes.bayes.builtin.reported_quantities import compute_reported_quantities, describe_fixed_components
from ghmm_bayes.bayes.builtin.user_priors import UserPriors
from ghmm_bayes.bayes.diagnostics import diagnose
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.label_switching import relabel_draws
from ghmm_bayes.bayes.model_draws import ModelDraws
from ghmm_bayes.bayes.nutpie_adapter import SamplerOptions, SamplerOutput
from ghmm_bayes.bayes.optional_groups import GroupSelection
from ghmm_bayes.estimation.noise_spec import format_noise_name
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import Seed, check_integer, check_scalar

# With few flips the posterior of δ is skewed, and needs the shorter steps of a higher acceptance rate.
_DEFAULT_TARGET_ACCEPT = 0.8
_FEW_EVENTS_TARGET_ACCEPT = 0.95
_SEED_LIMIT = 2**63  # netCDF stores smaller integers


class PosteriorWarning(UserWarning):
    """Issued by `sample_posterior` when `diagnose` reports a problem."""


def sample_posterior(
    X: ArrayLike,
    *,
    standard: bool = False,
    noise: str | None = None,
    ar_order: int | None = None,
    lengths: ArrayLike | None = None,
    two_states: bool = True,
    priors: Mapping[str, Any] | None = None,
    draws: int = 1000,
    tune: int = 400,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
    seed: Seed = None,
    log_likelihood: bool = False,
    prior: bool = False,
    predictive: bool = False,
    paths: bool = False,
    progress: bool = False,
) -> xr.DataTree:
    """Sample the posterior of the parameters with PyMC and nutpie, with the states marginalized out.

    The chains start near the estimate of `fit`. Label switching between θ and −θ is undone, and the states are oriented
    as in `fit`, unless `priors` identify them.

    Parameters
    ----------
    X, standard, noise, ar_order, lengths
        As in `fit`, which selects the noise model. The general model samples the means, the noise covariance, the
        autoregression, `tails`, both flip probabilities and, with several traces, the initial state distribution.
    two_states : bool, default True
        False samples the null model, with a single state, for ``az.compare``. Its noise model is selected anew, unless
        `noise` specifies it.
    priors : dict, optional
        Distributions such as ``pm.Beta.dist(1, 50)`` for "delta", and for either "snr" or "theta". With a prior on
        "snr", the direction of θ is uniform. The general model also takes "center", "scale", a factor on each
        channel's noise sd in `fit`, and "start", "scale_ratio" and "tails" if it has them. Counts take "means".
        Priors are in the units of the data, so with one on θ, the centre or the scale, the data are not transformed.
    draws : int, default 1000
        Number of draws per chain, after tuning.
    tune : int, default 400
        Number of tuning steps per chain.
    chains : int, default 4
    cores : int, optional
        Number of chains that run in parallel. By default it is the number of CPU cores.
    target_accept : float, optional
        Target acceptance rate of NUTS. By default 0.8, or 0.95 if `fit` finds fewer than 15 flips to a state
        or, with several traces, fewer than 15 starts in one.
    seed : int or numpy.random.Generator, optional
    log_likelihood : bool, default False
        Add the pointwise log-likelihood log p(Xᵢ | X₁…Xᵢ₋₁) and the log prior, for ``az.loo``, ``az.compare`` and
        ``az.psense``. This option, `predictive` and `paths` need memory in proportion to chains × draws × n.
    prior : bool, default False
        Add draws of the parameters from the prior.
    predictive : bool, default False
        Add the prior, prior predictive and posterior predictive groups. With `log_likelihood`, the last holds
        one-step-ahead predictions, as LOO-PIT requires; docs/reference/posterior.md gives its shape.
    paths : bool, default False
        Add a state path for each draw as ``predictions.eta``, and its number of flips as ``posterior.flips``.
    progress : bool, default False
        Show nutpie's progress bar.

    Returns
    -------
    xarray.DataTree
        Its posterior group has ``theta``, ``delta`` and ``snr``, and in the general model ``center``, ``sigma`` and
        ``levels``. The group's attributes include the ``verdict`` of `diagnose`, the ``priors``, a ``seed`` that
        reproduces the draws, and ``held_fixed``, which lists what was not sampled.

    Warns
    -----
    PosteriorWarning
        If `diagnose` reports a problem.
    """
    draws = check_integer("draws", draws, minimum=4)
    tune = check_integer("tune", tune)
    chains = check_integer("chains", chains)
    if target_accept is not None:
        target_accept = check_scalar("target_accept", target_accept, 0, 1)
    if paths and not two_states:
        raise ValueError("paths=True requires two_states=True, because the null model has no state paths")
    selection = GroupSelection(log_likelihood=log_likelihood, prior=prior, predictive=predictive, paths=paths)
    initial_fit = fit_initial_model(
        X, standard=standard, noise=noise, ar_order=ar_order, lengths=lengths, two_states=two_states, priors=priors
    )
    optional_groups.check_memory(selection, initial_fit.recorded, draws * chains)

    if target_accept is None:
        target_accept = _FEW_EVENTS_TARGET_ACCEPT if initial_fit.has_few_events else _DEFAULT_TARGET_ACCEPT
    integer_seed = _convert_to_integer_seed(seed)
    rng = np.random.default_rng(integer_seed)
    options = SamplerOptions(draws, tune, chains, cores, target_accept, int(rng.integers(_SEED_LIMIT)), progress)
    run = _run_sampler(initial_fit, priors, options)

    groups = _build_required_groups(run, initial_fit, integer_seed)
    diagnosis = diagnose(xr.DataTree.from_dict(groups))
    groups[storage.POSTERIOR].attrs.update(diagnosis.as_attributes())
    if not diagnosis.ok:
        warnings.warn(diagnosis.verdict, PosteriorWarning, stacklevel=2)
    if any(selection):
        _add_optional_groups(groups, selection, run, rng)
    return xr.DataTree.from_dict(groups)


def _convert_to_integer_seed(seed: Seed) -> int:
    """Return `seed` if a posterior can store it, and otherwise an integer that is drawn with it."""
    if isinstance(seed, int | np.integer) and seed < _SEED_LIMIT:
        return check_integer("seed", seed, minimum=0)
    return int(np.random.default_rng(seed).integers(_SEED_LIMIT))


class _SamplerRun(NamedTuple):
    """A finished run of the sampler."""

    model: BuiltInModel
    initial_model: Model  # in the units of the data, unlike that of `model`
    options: SamplerOptions
    output: SamplerOutput
    parameters: ParameterArrays  # the draws in the units of `Model`, with label switching undone


def _run_sampler(initial_fit: InitialFit, priors: UserPriors | None, options: SamplerOptions) -> _SamplerRun:
    """Build the model for the noise of `initial_fit`, sample it, and undo label switching."""
    observations, simplified_model, structure = initial_fit.simplify()
    model = BuiltInModel(structure, priors, simplified_model, len(observations))
    initial_model = initial_fit.model
    if model.do_priors_favor_swapped_states(observations):
        initial_model = initial_model.swapped()
        simplified_model = simplified_model.swapped()
        model = BuiltInModel(structure, priors, simplified_model, len(observations))

    output = model.sample_posterior(observations, options)
    parameters = model.convert_to_parameters(output.variables)
    if model.graph.is_symmetric:
        parameters = relabel_draws(parameters, simplified_model)
    return _SamplerRun(model, initial_model, options, output, parameters)


def _build_required_groups(run: _SamplerRun, initial_fit: InitialFit, seed: int) -> storage.Groups:
    """Return the groups that every result has."""
    initial_model = run.initial_model
    excluded_indices = initial_fit.excluded_indices
    chain_count = run.options.chains
    posterior = storage.build_parameter_group(compute_reported_quantities(run.parameters, initial_model), chain_count)
    posterior.attrs = storage.build_run_attributes(
        tuning_steps=run.options.tune,
        target_accept=run.options.target_accept,
        seed=seed,
        prior_descriptions=run.model.describe_priors(),
        noise_name=format_noise_name(initial_model),
        fixed_components=describe_fixed_components(initial_model, run.model.structure, len(excluded_indices)),
        fit_warning=initial_fit.warning,
    )
    return {
        storage.POSTERIOR: posterior,
        storage.SAMPLE_STATS: storage.build_scalar_group(run.output.statistics, chain_count),
        storage.OBSERVED_DATA: storage.build_observed_group(initial_fit.recorded.values),
        storage.CONSTANT_DATA: storage.build_constant_group(initial_fit.recorded, initial_model, excluded_indices),
    }


def _add_optional_groups(
    groups: storage.Groups, selection: GroupSelection, run: _SamplerRun, rng: np.random.Generator
) -> None:
    """Add the groups of `selection` to `groups`."""
    chain_count = run.options.chains
    posterior_draws = storage.read_model_draws(xr.DataTree.from_dict(groups))
    if selection.prior or selection.predictive:
        prior_parameters = run.model.sample_prior(run.options.draws, rng)
        prior_quantities = compute_reported_quantities(prior_parameters, run.initial_model)
        groups[storage.PRIOR] = storage.build_parameter_group(prior_quantities, chain_count=1)
    if selection.predictive:
        prior_parameters = storage.flatten_draws(groups[storage.PRIOR], storage.MODEL_PARAMETERS)
        prior_draws = ModelDraws(posterior_draws.observations, posterior_draws.initial_model, prior_parameters)
        groups[storage.PRIOR_PREDICTIVE] = optional_groups.simulate_replicate_group(prior_draws, 1, rng)
    if selection.log_likelihood:
        prediction_rng = rng if selection.predictive else None
        groups.update(
            optional_groups.build_one_step_groups(
                posterior_draws, chain_count, storage.OBSERVED_VARIABLE, prediction_rng
            )
        )
        log_priors = run.model.compute_log_priors(run.output.variables)
        groups[storage.LOG_PRIOR] = storage.build_scalar_group(log_priors, chain_count)
    elif selection.predictive:
        groups[storage.POSTERIOR_PREDICTIVE] = optional_groups.simulate_replicate_group(
            posterior_draws, chain_count, rng
        )
    if selection.paths:
        optional_groups.add_paths(groups, posterior_draws, chain_count, rng)
