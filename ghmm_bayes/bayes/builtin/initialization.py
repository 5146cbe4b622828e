"""Where the chains start: near the estimate of `initial_fit`, dispersed by about the width of the posterior.

The dispersion makes R-hat informative. With much more of it, a chain would start in a random direction of θ, and with a
weak signal in many channels it would not converge to the true one.
"""

import math

import numpy as np

from ghmm_bayes.bayes.builtin.coefficients import get_sampled_coefficients
from ghmm_bayes.bayes.builtin.direction import compute_typical_length
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.hyperparameters import compute_root_distance_unit
from ghmm_bayes.bayes.nutpie_adapter import InitialRegion
from ghmm_bayes.model import Model

# Limits of the values at which the chains start.
_MIN_FLIP_COUNT = 0.5
_MAX_DELTA = 0.9
_MAX_STANDARD_DELTA = 0.3
_MAX_TAILS = 100
_UNIDENTIFIED_DELTA = 0.1  # if the estimate of θ is 0, the data say nothing about δ

_HALF_WIDTH = math.sqrt(3)  # of a uniform distribution with the standard deviation 1
_LOG_DELTA_HALF_WIDTH = 0.4


def move_inside_support(model: Model, structure: GraphStructure, n: int, trace_count: int) -> Model:
    """Return the initial `model` for `n` observations, moved from any boundary of the default priors' support."""
    if model.theta.any():
        max_delta = _MAX_STANDARD_DELTA if structure.is_standard else _MAX_DELTA
        up, down = np.clip([model.up, model.down], _MIN_FLIP_COUNT / max(n, 2), max_delta)
    else:
        up = down = _UNIDENTIFIED_DELTA
    _, _, start = model.chain
    return model.replace_unchecked(
        delta=(up, down),
        start=(start * trace_count + 1) / (trace_count + 2),
        tails=min(model.tails, _MAX_TAILS) if structure.noise.has_tails else math.inf,
    )


def build_initial_region(model: Model, structure: GraphStructure, n: int, variable_names: list[str]) -> InitialRegion:
    """Return the box of the free variables of `Parameters` around `model`, a result of `move_inside_support`."""
    d = model.d
    relative_width = 1 / math.sqrt(n + 4)
    whitened_width = _HALF_WIDTH / math.sqrt(n)  # a mean has the standard error 1/√n in whitened units
    data_width = whitened_width * np.sqrt(model.variances)

    whitened_theta = model.whiten(model.theta) if model.theta.any() else np.eye(1, d)[0] / math.sqrt(n)
    squared_norm = whitened_theta @ whitened_theta
    log_squared_norm_width = min(2 * whitened_width / math.sqrt(squared_norm), 0.5)
    direction_length = compute_typical_length(d)
    direction = direction_length * whitened_theta / math.sqrt(squared_norm)
    direction_width = direction_length * whitened_width / math.sqrt(squared_norm + _HALF_WIDTH**2 * d / n)

    delta = np.array(model.up if structure.is_standard else [model.up, model.down])
    _, _, start = model.chain
    means = model.locations[: structure.state_count]
    coefficients = get_sampled_coefficients(model)

    midpoints_and_half_widths = {
        "theta": (model.theta, data_width),
        "direction": (direction, direction_width),
        "snr": (squared_norm, squared_norm * log_squared_norm_width),
        "log_snr": (math.log(squared_norm), log_squared_norm_width),
        "log_squared_norm": (math.log(squared_norm), log_squared_norm_width),
        "center": (model.center, data_width),
        "intercept": (np.zeros(d), whitened_width),
        "means": (means, relative_width * means),
        "delta": (delta, _LOG_DELTA_HALF_WIDTH * delta),
        "log_delta": (np.log(delta), _LOG_DELTA_HALF_WIDTH),
        "start": (start, start * (1 - start) / 2),
        "scale": (np.ones(d), relative_width),
        "correlation_error": (0, _HALF_WIDTH),
        "scale_ratio": (model.scale_ratio, relative_width * model.scale_ratio),
        "tails": (model.tails, relative_width * model.tails),
        # These can be strongly correlated in the posterior, so independent perturbations would give a low density.
        "regressions": (np.zeros(d * (d - 1) // 2 if "regressions" in variable_names else 0), 0),
        "root_distance": ((1 - coefficients.sum(axis=0)) / compute_root_distance_unit(n), 0),
        "later_coefficients": (coefficients[1:], 0),
    }
    midpoint = {name: np.asarray(midpoints_and_half_widths[name][0], float) for name in variable_names}
    half_widths = {name: np.asarray(midpoints_and_half_widths[name][1], float) for name in variable_names}
    return InitialRegion(midpoint, half_widths)
