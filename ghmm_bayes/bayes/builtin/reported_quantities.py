"""What a result reports about the built-in model: the sampled and derived quantities, and the fixed components."""

import numpy as np

from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.draws import ParameterArrays
from ghmm_bayes.bayes.model_draws import build_model_for_draw
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import STATE_SIGNS


def compute_reported_quantities(parameters: ParameterArrays, initial_model: Model) -> ParameterArrays:
    """Return the variables of a posterior or prior group.

    Parameters
    ----------
    parameters : dict of (draw_count, ...) arrays
        As `BuiltInModel.convert_to_parameters` returns them.
    initial_model : Model
        Supplies the parameters that are not sampled.

    Returns
    -------
    dict of (draw_count, ...) arrays
        The `parameters` and, where they are defined, "snr" and the (draw_count, 2, d) "levels" and "state_sigma".
    """
    quantities = dict(parameters)
    if "theta" in parameters and "snr" not in parameters:
        draw_indices = range(len(parameters["theta"]))
        quantities["snr"] = np.array([build_model_for_draw(initial_model, parameters, i).snr for i in draw_indices])
    if "theta" in parameters and "center" in parameters:
        locations = parameters["center"][:, None] + STATE_SIGNS[:, None] * parameters["theta"][:, None]
        if "ar" in parameters and initial_model.jumps != "sharp":
            first_step = 1 - parameters["ar"].sum(axis=1)
            locations /= first_step.reshape(len(first_step), 1, -1)
        quantities["levels"] = initial_model.to_units(locations)
    if "scale_ratio" in parameters:
        state_factors = parameters["scale_ratio"][:, None, None] ** (STATE_SIGNS[:, None] / 2)
        quantities["state_sigma"] = parameters["sigma"][:, None] * state_factors
    return quantities


def describe_fixed_components(initial_model: Model, structure: GraphStructure, excluded_count: int) -> str:
    """Return a sentence that lists what is not sampled. `excluded_count` outliers were treated as missing."""
    if structure.is_standard:
        return "The centre is 0 and the noise is N(0, I)."
    noise = initial_model.noise_structure
    is_fixed = {
        "white noise": not noise.is_autoregressive,
        f"the order {len(initial_model.ar)} of the autoregression": noise.has_lags,
        "the time scales of the drift": noise.has_drift,
        "the sinusoidal interference": noise.has_hum,
        "the gain of each trace": noise.has_gains,
        "the power transform": noise.has_power_transform,
        "the correlations of the channels": structure.correlations == "fixed",
        "independent channels": structure.correlations == "none" and initial_model.d > 1,
        "the distribution of the outliers": noise.has_outliers,
        f"the {excluded_count} outlier(s), which are treated as missing": excluded_count > 0,
    }
    components = [description for description in is_fixed if is_fixed[description]]
    return f"Held fixed, as fitted: {'; '.join(components)}."
