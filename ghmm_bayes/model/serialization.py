"""Conversion of a model's parameters to JSON values and to text."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from ghmm_bayes.model.nuisance import Hum, Outliers

if TYPE_CHECKING:
    from ghmm_bayes.model.hmm import Model


def get_non_default_parameters(model: "Model") -> dict[str, Any]:
    """Return the keyword arguments of `Model` that differ from their defaults, in the order of its fields."""
    # These fields are arrays or have no default, so they cannot be compared with the dataclass default.
    is_non_default = {
        "theta": True,
        "delta": True,
        "center": model.center.any(),
        "cov": (model.cov != 1).any(),
        "ar": model.ar.size > 0,
        "drift": model.drift.size > 0,
        "gains": model.gains is not None,
    }
    parameters = {}
    for field in fields(model):
        value = getattr(model, field.name)
        if field.name not in is_non_default:
            is_non_default[field.name] = value != field.default
        if is_non_default[field.name]:
            parameters[field.name] = value
    return parameters


def to_json_value(parameter: Any) -> Any:
    """Convert the value of one parameter to built-in numbers, strings, lists and dicts."""
    if isinstance(parameter, Hum | Outliers):
        return {name: array.tolist() for name, array in parameter.to_dict().items()}
    return np.asarray(parameter).tolist()


def format_arguments(parameters: dict[str, Any]) -> str:
    """Format `parameters` as keyword arguments, to six significant digits and with long arrays abbreviated."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in parameters.items())


def _format_value(value: Any) -> str:
    if isinstance(value, Hum | Outliers):
        return f"dict({format_arguments(value.to_dict())})"
    if isinstance(value, str):
        return repr(value)
    return np.array2string(np.asarray(value), separator=", ", threshold=12, formatter={"all": "{:.6g}".format})
