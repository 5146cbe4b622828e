"""`build_pymc_model`: the built-in model as an ordinary PyMC model, for users to inspect and extend."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.hyperparameters import Hyperparameters
from ghmm_bayes.bayes.builtin.initial_fit import SimplifiedFit, fit_initial_model
from ghmm_bayes.bayes.builtin.likelihood_data import build_likelihood_data
from ghmm_bayes.bayes.builtin.likelihoods import FAMILY_BUILDERS, build_log_likelihood
from ghmm_bayes.bayes.builtin.parameters import Parameters
from ghmm_bayes.bayes.builtin.units import Units
from ghmm_bayes.bayes.builtin.user_priors import UserPriors, check_user_priors
from ghmm_bayes.bayes.distribution import TwoStateHMM
from ghmm_bayes.bayes.user_draws import LOG_JACOBIAN_SUFFIX
from ghmm_bayes.inference.linear.projection import find_complete_lag_mask
from ghmm_bayes.model import Model
from ghmm_bayes.model.nuisance import Outliers
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray


def build_pymc_model(
    X: ArrayLike,
    *,
    standard: bool = False,
    noise: str | None = None,
    ar_order: int | None = None,
    lengths: ArrayLike | None = None,
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Return the model that `sample_posterior` samples, as a ``pm.Model``.

    Parameters
    ----------
    X, standard, noise, ar_order, lengths, priors
        As in `sample_posterior`.

    Returns
    -------
    pymc.Model
        It has the parameters by their names in a posterior, such as ``theta`` and ``delta``, and the observed
        `TwoStateHMM` variable ``X``. That variable holds the data after any transform that the noise model includes.
        With p lags it conditions on the first p observations of a trace, and on the p that follow a missing one.
        Under drift or sharp jumps an observation depends on earlier states, which `TwoStateHMM` cannot express, and
        ``X`` is a ``pm.Potential``.

    Examples
    --------
    >>> X, _ = gb.Model([1, 0.5], 0.02).simulate(500, seed=0)
    >>> model = gb.build_pymc_model(X, standard=True)
    >>> with model:
    ...     _ = pm.Deterministic("mean_dwell", 1 / model["delta"])
    >>> [variable.name for variable in model.free_RVs]
    ['direction', 'log_snr', 'log_delta']
    """
    initial_fit = fit_initial_model(
        X, standard=standard, noise=noise, ar_order=ar_order, lengths=lengths, two_states=True, priors=priors
    )
    return build_model_for_fit(initial_fit.simplify(), priors or {})


def build_model_for_fit(simplified_fit: SimplifiedFit, priors: UserPriors, *, use_potential: bool = False) -> pm.Model:
    """Return the result of `build_pymc_model`. `use_potential` forces the ``pm.Potential`` of `sample_posterior`."""
    observations, initial_model, structure = simplified_fit
    user_priors = check_user_priors(priors, structure, initial_model.d)
    hyperparameters = Hyperparameters.from_model(initial_model, structure, len(observations))
    units = Units.from_model(initial_model, structure)

    with pm.Model(model=None) as pymc_model:
        parameters = Parameters(
            structure, user_priors, _convert_to_constants(hyperparameters), _convert_to_constants(units)
        )
        is_empty = {"ar": not initial_model.ar.size, "drift": not initial_model.drift.size}
        for name, parameter in parameters.reported.items():
            if name not in pymc_model.named_vars and not is_empty.get(name):
                pm.Deterministic(name, parameter)
        if initial_model.noise_structure.has_log_ratios and not use_potential:
            _declare_observed_variable(observations, initial_model, structure, parameters)
        else:
            data = _convert_to_constants(build_likelihood_data(observations, initial_model, structure, units.origin))
            pm.Potential(storage.OBSERVED_VARIABLE, build_log_likelihood(structure, parameters.for_likelihood, data))
    return pymc_model


def _convert_to_constants[Record: tuple[Any, ...]](record: Record) -> Record:
    """Return the NamedTuple `record` with each of its arrays as a PyTensor constant."""
    return type(record)(*(pt.constant(np.ascontiguousarray(array).reshape(np.shape(array))) for array in record))


def _declare_observed_variable(
    observations: Observations, initial_model: Model, structure: GraphStructure, parameters: Parameters
) -> None:
    """Add the `TwoStateHMM` variable to the model in context. Under an autoregression it conditions on the lags."""
    reported = parameters.reported
    lag_count = len(initial_model.ar)
    has_term = find_complete_lag_mask(observations, lag_count)
    options = {"observed": np.where(has_term[:, None], observations.values, np.nan), "lengths": observations.lengths}
    if structure.is_standard:
        TwoStateHMM(storage.OBSERVED_VARIABLE, theta=reported["theta"], delta=reported["delta"], **options)
        return

    if np.any(observations.log_jacobian):
        pm.Data(storage.OBSERVED_VARIABLE + LOG_JACOBIAN_SUFFIX, np.where(has_term, observations.log_jacobian, 0.0))
    midpoint = reported["center"]
    filled_values = np.where(observations.observed[:, None], observations.values, initial_model.middle)
    for lag in range(lag_count):
        midpoint = midpoint + reported["ar"][lag] * np.roll(filled_values, lag + 1, axis=0)
    states = [_build_state(sign, midpoint, initial_model, structure, parameters) for sign in (-1, 1)]
    delta = (reported["delta"][0], reported["delta"][1])
    TwoStateHMM(storage.OBSERVED_VARIABLE, states=states, delta=delta, start=reported.get("start"), **options)


def _build_state(
    sign: int, midpoint: TensorVariable, initial_model: Model, structure: GraphStructure, parameters: Parameters
) -> TensorVariable:
    """Return the distribution of the observations in the state `sign`, given the (d,) or (n, d) `midpoint`."""
    mean = midpoint + sign * parameters.reported["theta"]
    if structure.noise.is_discrete:
        min_mean = initial_model.compiled_emission.min_mean
        mean = pt.clip(mean, min_mean, structure.max_mean - min_mean)
    root = parameters.noise_root * parameters.for_likelihood.scale_ratio ** (sign / 2)
    state = FAMILY_BUILDERS[structure.noise.family].build_state(mean, root, parameters.for_likelihood.tails)
    if initial_model.outliers is None:
        return state
    share = initial_model.outliers.share[(sign + 1) // 2]
    return pm.Mixture.dist([1 - share, share], [state, _build_outlier_distribution(initial_model.outliers, root.ndim)])


def _build_outlier_distribution(outliers: Outliers, root_ndim: int) -> TensorVariable:
    """Return the distribution of an outlier, which is multivariate if that of an inlier is."""
    root: FloatArray = np.diag(outliers.sd) if root_ndim == 2 else outliers.sd
    return FAMILY_BUILDERS["gaussian"].build_state(pt.constant(outliers.mean), pt.constant(root), None)
