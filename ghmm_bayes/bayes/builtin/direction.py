"""The prior of θ's direction: uniform on the sphere, in the coordinates in which the noise is white.

A sphere has no unconstrained coordinates, so NUTS samples a vector w, of which only the direction is used. If the
matrix A whitens the noise, then v = A·w has a density proportional to ‖v‖ᵏ·exp(−‖v‖²/2). The choice k = 0 would be the
usual standard normal vector, but once the data determine the direction, its posterior is a cone whose tip causes
divergences. A positive k keeps w away from the tip.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.builtin.units import ArrayOrTensor

_RADIAL_EXPONENT = 20  # k


def compute_typical_length(d: ArrayOrTensor) -> ArrayOrTensor:
    """Return the root mean square of ‖v‖, whose square is χ² with d + k degrees of freedom."""
    return (d + _RADIAL_EXPONENT) ** 0.5


def apply_whitening(whitening: TensorVariable, vector: TensorVariable) -> TensorVariable:
    """Return A·vector. `whitening` is the lower triangular (d, d) matrix A, or its (d,) diagonal if A is diagonal."""
    return whitening @ vector if whitening.ndim == 2 else whitening * vector


def compute_log_determinant(whitening: TensorVariable) -> TensorVariable:
    """Return log det A, for `whitening` as in `apply_whitening`."""
    return pt.log(pt.diagonal(whitening) if whitening.ndim == 2 else whitening).sum()


def compute_log_sphere_area(d: ArrayOrTensor) -> TensorVariable:
    """Return the logarithm of the area of the unit sphere in d dimensions."""
    return np.log(2) + d / 2 * np.log(np.pi) - pt.gammaln(d / 2)


def declare_direction(name: str, whitening: TensorVariable | None, initial_direction: TensorVariable) -> TensorVariable:
    """Add the (d,) free variable w to the PyMC model in context.

    Parameters
    ----------
    name : str
    whitening : tensor or None
        As in `apply_whitening`. None stands for the identity.
    initial_direction : (d,) unit vector
        An estimate of the direction. It affects the sampler's coordinates and its start, but not the density.
    """

    def whiten(vector: TensorVariable, parameters: tuple[TensorVariable, ...]) -> TensorVariable:
        return apply_whitening(parameters[1], vector) if whitening is not None else vector

    def build_random_vector(*arguments: Any) -> TensorVariable:
        *parameters, _ = arguments
        size = parameters[0].shape[0]
        normal_vector = pm.Normal.dist(shape=(size,))
        squared_length = pm.ChiSquared.dist(size + _RADIAL_EXPONENT)
        v = normal_vector * pt.sqrt(squared_length / (normal_vector**2).sum())
        if whitening is None:
            return v
        return pt.linalg.solve_triangular(parameters[1], v, lower=True) if whitening.ndim == 2 else v / parameters[1]

    def compute_log_density(w: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        size = parameters[0].shape[0]
        squared_length = (whiten(w, parameters) ** 2).sum()
        half_degrees = (size + _RADIAL_EXPONENT) / 2
        log_constant = compute_log_sphere_area(size) + (half_degrees - 1) * np.log(2) + pt.gammaln(half_degrees)
        log_density = _RADIAL_EXPONENT / 2 * pt.log(squared_length) - squared_length / 2 - log_constant
        return log_density if whitening is None else log_density + compute_log_determinant(parameters[1])

    def get_support_point(variable: TensorVariable, size: TensorVariable, *parameters: TensorVariable) -> Any:
        return compute_typical_length(parameters[0].shape[0]) * parameters[0]

    parameters = [initial_direction] if whitening is None else [initial_direction, whitening]
    input_signatures = ["(d)" if parameter.ndim == 1 else "(d,d)" for parameter in parameters]
    return pm.CustomDist(
        name,
        *parameters,
        dist=build_random_vector,
        logp=compute_log_density,
        support_point=get_support_point,
        signature=",".join(input_signatures) + "->(d)",
        default_transform=_Reflection(pt.as_tensor(initial_direction)),
    )


class _Reflection(Transform):
    """The Householder reflection that maps a unit vector onto the first axis.

    The posterior of w is long in its own direction and narrow across it. Once that direction is an axis, a diagonal
    mass matrix suits it.
    """

    name = "reflected"
    ndim_supp = 1

    def __init__(self, unit_vector: TensorVariable) -> None:
        normal = pt.inc_subtensor(unit_vector[0], pt.switch(unit_vector[0] < 0, -1.0, 1.0))
        self._unit_normal = normal / pt.sqrt((normal**2).sum())

    def forward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return value - 2 * (value * self._unit_normal).sum() * self._unit_normal

    def backward(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return self.forward(value)  # a reflection is its own inverse

    def log_jac_det(self, value: TensorVariable, *inputs: Any) -> TensorVariable:
        return pt.zeros((), dtype="float64")
