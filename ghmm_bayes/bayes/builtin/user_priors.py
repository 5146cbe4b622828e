"""Validation of the priors that a user passes. Each is on a parameter itself, in the units of the data."""

import inspect
import math
from collections.abc import Callable, Mapping

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.printing import str_for_dist
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.utils.validation import FloatArray, check_choice

type UserPriors = Mapping[str, TensorVariable]  # unnamed PyMC distributions, by the name of their parameter

PER_CHANNEL_PARAMETERS = ("theta", "center", "scale", "means")
_TEST_DRAW_COUNT = 200  # of a user's prior, to check its range and its symmetry

# The effect of exchanging the two states on each parameter that it changes, if the noise is the same in both.
_STATE_EXCHANGES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "theta": np.negative,
    "delta": np.flip,
    "start": lambda start: 1 - start,
    "means": np.flipud,
}


def check_user_priors(priors: UserPriors, structure: GraphStructure, d: int) -> UserPriors:
    """Validate `priors`, and return a copy of each with the shape of its parameter for `d` channels."""
    if "snr" in priors:
        _check_snr_prior(priors, structure)
    if "start" in priors and not structure.has_free_start:
        raise ValueError("a prior on start requires the general two-state model and several traces; pass lengths=")
    shapes = _get_parameter_shapes(structure, d)
    for name, prior in priors.items():
        check_choice("prior", name, shapes)
        if not isinstance(prior, TensorVariable) or prior.name is not None:
            raise ValueError(
                f"the prior on {name} must be an unnamed distribution, such as pm.Normal.dist(0, 1); got {prior}"
            )
        if not prior.dtype.startswith("float"):
            raise ValueError(f"the prior on {name} must be a continuous distribution; its dtype is {prior.dtype}")
    return {name: _check_shape_and_range(name, prior, shapes[name], structure) for name, prior in priors.items()}


def describe_user_prior(prior: TensorVariable) -> str:
    """Return the name of the distribution `prior` with its parameters, such as "Gamma(alpha=2.0, scale=0.5)".

    PyMC's own text omits any parameter that it has converted. The names are those of the distribution's log-density.
    """
    pymc_text = str_for_dist(prior)
    distribution_name = pymc_text.partition("(")[0]
    log_density = getattr(getattr(pm, distribution_name, None), "logp", None)
    if log_density is None or not isinstance(prior.owner.op, RandomVariable):  # for example a truncation or a mixture
        return pymc_text
    names = list(inspect.signature(log_density).parameters)[1:]
    parameters = prior.owner.op.dist_params(prior.owner)
    if len(names) != len(parameters):
        return pymc_text
    values = [np.squeeze(parameter.eval(mode="FAST_COMPILE")).tolist() for parameter in parameters]
    return f"{distribution_name}({', '.join(f'{name}={value}' for name, value in zip(names, values, strict=True))})"


def _check_snr_prior(priors: UserPriors, structure: GraphStructure) -> None:
    if "theta" in priors:
        raise ValueError("priors has both theta and snr, but a prior on theta already determines that of snr")
    if structure.has_two_states and not structure.has_quadratic_snr:
        raise ValueError(
            "a prior on snr requires Gaussian noise of the same scale in both states, and the noise model of these "
            "data is not of that kind; pass noise='gaussian', or put the prior on another parameter"
        )


def _get_parameter_shapes(structure: GraphStructure, d: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of each parameter that can have a user's prior."""
    noise = structure.noise
    is_continuous = not noise.is_discrete
    conditions_and_shapes = {
        "theta": (is_continuous and structure.has_two_states, (d,)),
        "snr": (structure.has_quadratic_snr and structure.has_two_states, ()),
        "delta": (structure.has_two_states, () if structure.is_standard else (2,)),
        "start": (structure.has_free_start, ()),
        "center": (is_continuous and not structure.is_standard, (d,)),
        "scale": (is_continuous and not structure.is_standard, (d,)),
        "means": (noise.is_discrete, (structure.state_count, d)),
        "scale_ratio": (noise.has_unequal_scales, ()),
        "tails": (noise.has_tails, ()),
    }
    return {name: shape for name, (is_sampled, shape) in conditions_and_shapes.items() if is_sampled}


def _check_shape_and_range(
    name: str, prior: TensorVariable, shape: tuple[int, ...], structure: GraphStructure
) -> TensorVariable:
    try:
        batch_ndim = len(shape) - prior.owner.op.ndim_supp
        resized_prior = change_dist_size(prior, shape[:batch_ndim])
        draws = _draw_test_values(resized_prior)
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise ValueError(f"the prior on {name} must be a proper distribution of shape {shape}") from error
    if draws.shape[1:] != shape:
        raise ValueError(f"the prior on {name} must have shape {shape}; got {draws.shape[1:]}")

    lower, upper = _get_parameter_range(name, structure)
    invalid_draws = draws[(draws < lower) | (draws > upper)]
    if invalid_draws.size:
        raise ValueError(
            f"the prior on {name} must have its support in [{lower:g}, {upper:g}]; one draw is {invalid_draws[0]:.3g}"
        )
    return resized_prior


def _get_parameter_range(name: str, structure: GraphStructure) -> tuple[float, float]:
    match name:
        case "theta" | "center":
            return -math.inf, math.inf
        case "delta" | "start":
            return 0, 1
        case "means":
            return 0, structure.max_mean
    return 0, math.inf


def are_priors_symmetric(priors: UserPriors) -> bool:
    """Return whether exchanging the two states leaves the density of each of `priors` unchanged at random points."""
    for name, prior in priors.items():
        if name not in _STATE_EXCHANGES:
            continue
        value = prior.type()
        compute_log_density = pytensor.function([value], pm.logp(prior, value).sum(), mode="FAST_COMPILE")
        for draw in _draw_test_values(prior):
            original = np.asarray(draw)
            exchanged = np.asarray(_STATE_EXCHANGES[name](original))
            if not np.isclose(compute_log_density(original), compute_log_density(exchanged)):
                return False
    return True


def _draw_test_values(prior: TensorVariable) -> FloatArray:
    return pm.draw(prior, _TEST_DRAW_COUNT, random_seed=0, mode="FAST_COMPILE")
