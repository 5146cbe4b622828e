"""The *initial model*: a point estimate that selects the noise model, scales the priors and initializes the chains."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.user_priors import UserPriors
from ghmm_bayes.estimation.api import fit_null_model, fit_observations
from ghmm_bayes.estimation.projected_fit import project_fit
from ghmm_bayes.estimation.result import Fit
from ghmm_bayes.inference.linear.projection import find_complete_lag_mask
from ghmm_bayes.metrics import find_flip_indices
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import IntArray

_PRIORS_IN_DATA_UNITS = ("theta", "center", "scale")
_FEW_EVENTS_THRESHOLD = 15
_MIN_RETAINED_FRACTION = 0.998  # of the observations, for a conditional likelihood to replace the exact one


class SimplifiedFit(NamedTuple):
    """The data and the initial model as the graph takes them, with the structure of that graph."""

    observations: Observations
    model: Model
    structure: GraphStructure


class InitialFit(NamedTuple):
    """A point estimate, with the data that it describes."""

    recorded: Observations  # a float64 copy of the model's channels, in the units of the data
    model: Model  # the initial model
    excluded_indices: IntArray  # outliers that `model` does not describe, which are treated as missing
    is_standard: bool
    has_two_states: bool
    has_few_events: bool = False
    warning: str = ""  # for `diagnose` to report

    def simplify(self) -> SimplifiedFit:
        """Return observations and a model with the same posterior, if possible with the far faster `is_linear`.

        The transforms `Model.power`, `lattice`, `gains` and `hum` are applied to the data. An autoregression on the
        observations (``jumps="filtered"``) is replaced by the likelihood that conditions on the first lags, if that
        omits a negligible fraction of the observations.
        """
        observations = Observations(np.ascontiguousarray(self.recorded.values), self.recorded.trace_offsets)
        observations = observations.mark_missing(self.excluded_indices)
        model = self.model
        if not model.is_linear:
            observations, model = _remove_transforms(observations, model)
        structure = GraphStructure.from_model(
            model,
            is_standard=self.is_standard,
            has_two_states=self.has_two_states,
            trace_count=len(observations.lengths),
        )
        return SimplifiedFit(observations, model, structure)


def _remove_transforms(observations: Observations, model: Model) -> tuple[Observations, Model]:
    projected_fit = project_fit(observations, model)
    transformed = projected_fit.observations
    conditional_model = projected_fit.model.replace_unchecked(jumps=None)
    if model.noise_structure.jumps != "sharp" and conditional_model.is_linear:
        retained_count = find_complete_lag_mask(transformed, len(model.ar)).sum()
        if retained_count >= _MIN_RETAINED_FRACTION * transformed.observed.sum():
            return transformed, conditional_model
    return transformed, projected_fit.model


def fit_initial_model(
    X: ArrayLike,
    *,
    standard: bool,
    noise: str | None,
    ar_order: int | None,
    lengths: ArrayLike | None,
    two_states: bool,
    priors: UserPriors | None,
) -> InitialFit:
    """Validate `X`, and fit the initial model. The arguments are those of `sample_posterior`."""
    observations = Observations.from_array(X, lengths)
    if two_states:
        initial_fit = _fit_two_states(observations, standard, noise, ar_order, priors, has_lengths=lengths is not None)
    else:
        initial_fit = _fit_one_state(observations, standard, noise, ar_order)
    model = initial_fit.model
    _check_means_prior(priors, model)
    values = np.array(observations.select_model_channels(model).values, dtype=float)
    return initial_fit._replace(
        recorded=Observations(values, observations.trace_offsets), model=model.replace_unchecked(columns=None)
    )


def _fit_two_states(
    observations: Observations,
    standard: bool,
    noise: str | None,
    ar_order: int | None,
    priors: UserPriors | None,
    *,
    has_lengths: bool,
) -> InitialFit:
    """Run `fit`. If it selects a transform of the data that conflicts with the units of `priors`, refit without one."""
    fit = fit_observations(observations, standard=standard, noise=noise, ar_order=ar_order, has_lengths=has_lengths)
    has_prior_in_data_units = any(name in _PRIORS_IN_DATA_UNITS for name in priors or ())
    if noise is None and has_prior_in_data_units and _needs_refit_in_data_units(fit.model):
        fit = fit_observations(
            observations, standard=False, noise="gaussian", ar_order=ar_order, has_lengths=has_lengths
        )
    return InitialFit(
        recorded=observations,
        model=fit.model,
        excluded_indices=fit.outliers if fit.model.is_linear else np.empty(0, np.int64),
        is_standard=standard,
        has_two_states=True,
        has_few_events=_has_few_events(fit, observations),
        warning=_build_warning(fit),
    )


def _has_few_events(fit: Fit, observations: Observations) -> bool:
    """Return whether a probability of the Markov chain rests on few events, so that its posterior is skewed.

    The events are the flips to each state and, with several traces, the starts in each state.
    """
    trace_offsets = observations.trace_offsets
    new_states = fit.labels[find_flip_indices(fit.labels, trace_offsets)]
    if fit.standard:  # flips in both directions inform the same δ
        return len(new_states) < 2 * _FEW_EVENTS_THRESHOLD
    initial_states = fit.labels[trace_offsets[:-1]]
    event_arrays = [new_states, initial_states] if len(initial_states) > 1 else [new_states]
    return any((states == state).sum() < _FEW_EVENTS_THRESHOLD for states in event_arrays for state in (-1, 1))


def _build_warning(fit: Fit) -> str:
    """Return why a posterior that is conditional on the noise model of `fit` may mislead, or an empty string."""
    if not fit.trusted:
        return f"The initial fit: {fit.verdict}"
    if fit.has_competing_noise_model:
        return (
            f"The posterior assumes {fit.model.jumps} jumps, but the data do not reject the other type, under which "
            "snr differs. Its interval of snr is too narrow. Use that of fit, or specify the type with noise=."
        )
    return ""


def _needs_refit_in_data_units(model: Model) -> bool:
    """Return whether `model` has no θ in the units of the data, and Gaussian noise can replace its noise model."""
    structure = model.noise_structure
    if structure.is_discrete:
        return not model.emission.is_saturated  # Gaussian noise can approximate counts, but not binary values
    return structure.has_power_transform or structure.has_gains


def _fit_one_state(observations: Observations, standard: bool, noise: str | None, ar_order: int | None) -> InitialFit:
    """Fit the null model. With `standard` it has white Gaussian noise, whose mean and scale are still estimated."""
    if standard:
        noise = None
        ar_order = 0
    model, excluded_indices = fit_null_model(observations, noise, ar_order)
    return InitialFit(observations, model, excluded_indices, is_standard=False, has_two_states=False)


def _check_means_prior(priors: UserPriors | None, model: Model) -> None:
    if priors and "means" in priors and model.lattice != (0, 1):
        origin, step = model.lattice
        raise ValueError(
            f"a prior on means requires X to be integer counts, or zeros and ones, but its values are {origin:g} plus "
            f"multiples of {step:g}; rescale X"
        )
