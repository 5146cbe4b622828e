"""The parameters of the built-in model, and their priors. docs/reference/posterior.md has the table of defaults.

A user's prior is on a parameter itself, in the units of the data. A default prior is on *variables* that NUTS samples
well, from which the graph computes the parameter.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from ghmm_bayes.bayes.builtin import direction
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.hyperparameters import Hyperparameters
from ghmm_bayes.bayes.builtin.likelihoods import LikelihoodParameters
from ghmm_bayes.bayes.builtin.units import ArrayOrTensor, Units
from ghmm_bayes.bayes.builtin.user_priors import UserPriors, describe_user_prior

# The default prior of log snr is logistic with this scale. docs/explanation/accuracy.md has the study that chose it.
LOG_SNR_SCALE = 1.5


class _Vector(NamedTuple):
    """A (d,) parameter in whitened units and in data units, which the module `units` defines."""

    whitened: TensorVariable
    in_data_units: TensorVariable


class Parameters:
    """The parameters of one graph. The constructor declares their free variables in the PyMC model in context.

    Parameters
    ----------
    structure : GraphStructure
    user_priors : mapping
        The result of `check_user_priors`.
    hyperparameters : Hyperparameters
    units : Units
        The fields of `hyperparameters` and `units` are tensors.

    Attributes
    ----------
    for_likelihood : LikelihoodParameters
    reported : dict of tensors
        The parameters by their names in a posterior, in the units of the data.
    noise_root : tensor
        The (d, d) lower Cholesky factor of the noise covariance, or the (d,) noise sd if there are no correlations.
    log_priors : dict of scalar tensors
        The log prior density of each parameter, as a function of the free variables.
    descriptions : dict of str
        Each prior in words. A field in braces is one of `hyperparameters`, or ``min_delta``.
    shapes : dict of tuples
        The shape of each free variable, in the order of declaration.
    """

    def __init__(
        self, structure: GraphStructure, user_priors: UserPriors, hyperparameters: Hyperparameters, units: Units
    ) -> None:
        self._structure = structure
        self._user_priors = user_priors
        self._hyperparameters = hyperparameters
        self._units = units
        self._d = _get_axis_size(units.origin, 0)
        self.reported: dict[str, TensorVariable] = {}
        self.log_priors: dict[str, TensorVariable] = {}
        self.descriptions: dict[str, str] = {}
        self.shapes: dict[str, tuple[Any, ...]] = {}
        self.noise_root = units.noise_sd

        coefficients = self._declare_coefficients()
        # 1 − Σ coefficients converts the midpoint of the state means to the intercept of the autoregression.
        intercept_factor = 1 - coefficients.sum(axis=0)
        first_step = 1 - coefficients[: hyperparameters.filtered_lag_count].sum(axis=0)  # `Model.first_step`
        if not structure.noise.is_autoregressive:
            intercept_factor = first_step = 1.0
        whitening = self._declare_covariance()
        if structure.noise.is_discrete:
            intercept, theta = self._declare_means(intercept_factor, first_step)
        else:
            theta = self._declare_theta(whitening)
            intercept = self._declare_intercept(intercept_factor, first_step)

        works_in_data_units = structure.correlations == "sampled"
        self.for_likelihood = LikelihoodParameters(
            theta=theta.in_data_units if works_in_data_units else theta.whitened,
            intercept=intercept.in_data_units if works_in_data_units else intercept.whitened,
            whitening=whitening @ units.inverse_noise_root if works_in_data_units else whitening,
            coefficients=coefficients,
            chain=self._declare_chain(),
            scale_ratio=self._declare_scale_ratio(),
            tails=self._declare_tails(),
        )

    # Declaration of one free variable

    def _declare(self, name: str, distribution: Any, *arguments: Any, shape: tuple[Any, ...] = ()) -> TensorVariable:
        self.shapes[name] = shape
        return distribution(name, *arguments, shape=shape)

    def _declare_user_prior(self, name: str) -> TensorVariable:
        prior = self._user_priors[name]
        self.descriptions[name] = describe_user_prior(prior).replace("{", "{{").replace("}", "}}")
        variable = pm.modelcontext(None).register_rv(prior, name)
        self.shapes[name] = variable.type.shape
        self.log_priors[name] = _compute_log_prior(variable)
        return variable

    def _declare_directly(
        self, name: str, description: str, distribution: Any, *arguments: Any, shape: tuple[Any, ...] = ()
    ) -> TensorVariable:
        """Declare a parameter that is its own free variable, with the user's prior or else the given one."""
        if name in self._user_priors:
            return self._declare_user_prior(name)
        variable = self._declare(name, distribution, *arguments, shape=shape)
        self._record_prior(name, description, _compute_log_prior(variable))
        return variable

    def _record_prior(self, name: str, description: str, log_prior: TensorVariable) -> None:
        self.descriptions[name] = description
        self.log_priors[name] = log_prior

    # The state means

    def _declare_theta(self, whitening: TensorVariable) -> _Vector:
        """Declare θ, given the `whitening` that `_declare_covariance` returns."""
        structure = self._structure
        if not structure.has_two_states:
            return _Vector(pt.zeros(self._d), pt.zeros(self._d))
        snr_factor = self._declare_snr_factor()
        if "theta" in self._user_priors:
            theta = self._convert_from_data_units(self._declare_user_prior("theta"))
        else:
            theta = self._convert_from_whitened_units(self._declare_isotropic_theta(whitening, snr_factor))
        self.reported["theta"] = theta.in_data_units
        if structure.has_quadratic_snr:
            self.reported["snr"] = snr_factor * self._compute_squared_norm(whitening, theta.whitened)
        return theta

    def _declare_snr_factor(self) -> ArrayOrTensor:
        """Return the factor that carries the estimation error of fixed correlations into θᵀ cov⁻¹ θ."""
        if self._structure.correlations != "fixed":
            return 1.0
        standardized_error = self._declare("correlation_error", pm.Normal, 0, 1)
        log_snr_error = self._hyperparameters.log_snr_error
        self.descriptions["correlation"] = (
            "fixed, with an error of Normal({log_snr_error[0]:.3g}, {log_snr_error[1]:.3g}) in log snr"
        )
        return pt.exp(log_snr_error[0] + log_snr_error[1] * standardized_error)

    def _declare_isotropic_theta(self, whitening: TensorVariable, snr_factor: ArrayOrTensor) -> TensorVariable:
        """Return the whitened θ, under a prior on its size s = θᵀ cov⁻¹ θ and a uniform prior on its direction.

        Independent priors on the d elements would instead imply that s is of the order d.
        """
        self.shapes["direction"] = (self._d,)
        vector = direction.declare_direction(
            "direction",
            None if self._structure.is_standard else whitening,
            self._hyperparameters.initial_direction,
        )
        vector_snr = snr_factor * self._compute_squared_norm(whitening, vector)
        if "snr" in self._user_priors:
            snr = self._declare_user_prior("snr")
            self.descriptions["theta"] = "uniform direction"
            return vector * pt.sqrt(snr / vector_snr)

        # The free variable is log ‖θ‖² under the initial covariance. Unlike log s, it is nearly independent of the
        # sampled covariance in the posterior, however strong the signal.
        squared_length = (vector**2).sum()
        log_offset = 0.0 if self._structure.is_standard else pt.log(vector_snr / squared_length)
        name = "log_snr" if self._structure.is_standard else "log_squared_norm"
        log_squared_norm = self._declare(name, pm.Logistic, -log_offset, LOG_SNR_SCALE)

        log_snr = log_squared_norm + log_offset
        log_jacobian = (
            direction.compute_log_sphere_area(self._d) + self._d / 2 * (log_snr - pt.log(snr_factor)) - math.log(2)
        )
        log_jacobian += self._units.log_noise_scale - direction.compute_log_determinant(whitening)
        description = f"uniform direction, and log snr ~ Logistic(0, {LOG_SNR_SCALE:g})"
        self._record_prior("theta", description, _compute_log_prior(log_squared_norm) - log_jacobian)
        return vector * pt.sqrt(pt.exp(log_squared_norm) / squared_length)

    def _compute_squared_norm(self, whitening: TensorVariable, vector: TensorVariable) -> TensorVariable:
        """Return vectorᵀ cov⁻¹ vector, for a `vector` in whitened units and the sampled covariance."""
        if not self._structure.is_standard:
            vector = direction.apply_whitening(whitening, vector)
        return (vector**2).sum()

    def _declare_intercept(self, intercept_factor: ArrayOrTensor, first_step: ArrayOrTensor) -> _Vector:
        """Declare the centre, and return the intercept of the autoregression of X − origin.

        Near a unit root the data determine the intercept, but not the centre. So the default prior is on the former.
        """
        origin = self._units.origin
        if self._structure.is_standard:
            return _Vector(pt.zeros(self._d), pt.zeros(self._d))
        if "center" in self._user_priors:
            center = self._declare_user_prior("center")
            intercept = self._convert_from_data_units((center / first_step - origin) * intercept_factor)
        else:
            variable = self._declare("intercept", pm.Normal, 0, self._hyperparameters.center_sd, shape=(self._d,))
            intercept = self._convert_from_whitened_units(variable)
            center = (origin + intercept.in_data_units / intercept_factor) * first_step
            center_derivatives = pt.ones(self._d) * first_step / intercept_factor
            log_jacobian = self._units.log_noise_scale + pt.log(abs(center_derivatives)).sum()
            description = "Normal(0, {center_sd:.3g}) for the whitened intercept, relative to that of fit"
            self._record_prior("center", description, _compute_log_prior(variable) - log_jacobian)
        self.reported["center"] = center
        return intercept

    def _declare_means(self, intercept_factor: ArrayOrTensor, first_step: ArrayOrTensor) -> tuple[_Vector, _Vector]:
        """Declare the long-run means of a discrete family in each state, and return the intercept and θ."""
        shape = (self._structure.state_count, self._d)
        if self._structure.max_mean == 1:
            means = self._declare_directly("means", "Beta(1, 1)", pm.Beta, 1, 1, shape=shape)
        else:
            rate = 1 / (2 * self._hyperparameters.typical_mean)
            description = "exponential, with twice the midpoint of the levels of fit as its mean"
            means = self._declare_directly("means", description, pm.Exponential, rate, shape=shape)
        middle = (means[-1] + means[0]) / 2
        theta = (means[-1] - means[0]) / 2 * first_step  # 0 in the null model
        self.reported["center"] = middle * first_step
        if self._structure.has_two_states:
            self.reported["theta"] = theta
        intercept = middle * intercept_factor
        return _Vector(intercept, intercept), _Vector(theta, theta)

    def _convert_from_data_units(self, vector: TensorVariable) -> _Vector:
        return _Vector(self._units.whiten(vector, self._structure), vector)

    def _convert_from_whitened_units(self, vector: TensorVariable) -> _Vector:
        return _Vector(vector, self._units.unwhiten(vector, self._structure))

    # The Markov chain

    def _declare_chain(self) -> TensorVariable:
        """Return the (3,) vector [up, down, P(η₁ = +1)]."""
        structure = self._structure
        if not structure.has_two_states:
            return pt.full(3, 0.5, dtype="float64")
        delta = self._declare_user_prior("delta") if "delta" in self._user_priors else self._declare_default_delta()
        self.reported["delta"] = delta
        if structure.is_standard:
            return pt.stack([delta, delta, 0.5])
        up = delta[0]
        down = delta[1]
        if not structure.has_free_start:
            return pt.stack([up, down, up / (up + down)])
        self.reported["start"] = self._declare_directly("start", "Beta(1, 1)", pm.Beta, 1, 1)
        return pt.stack([up, down, self.reported["start"]])

    def _declare_default_delta(self) -> TensorVariable:
        max_delta = 0.5 if self._structure.is_standard else 1.0
        shape = () if self._structure.is_standard else (2,)
        min_log_delta = self._hyperparameters.min_log_delta
        log_delta = self._declare("log_delta", pm.Uniform, min_log_delta, math.log(max_delta), shape=shape)
        description = f"log-uniform on [{{min_delta:.3g}}, {max_delta:g}]"
        self._record_prior("delta", description, _compute_log_prior(log_delta) - log_delta.sum())
        return pt.exp(log_delta)

    # The noise

    def _declare_covariance(self) -> TensorVariable:
        """Declare the noise covariance, and return the matrix A that maps noise in whitened units to N(0, I).

        A = diag(1/scale)·(I + B), for a strictly lower triangular B (Pourahmadi 1999). Unless the correlations are
        sampled, B is 0 and the result is the (d,) diagonal of A.
        """
        structure = self._structure
        if structure.is_standard or structure.noise.is_discrete:
            return pt.ones(self._d)
        scale = self._declare_directly("scale", "LogNormal(0, 1)", pm.LogNormal, 0, 1, shape=(self._d,))
        if structure.correlations == "none":
            self.noise_root = self._units.noise_sd * scale
            self.reported["sigma"] = self.noise_root
            return 1 / scale
        if structure.correlations == "fixed":
            self.noise_root = self._units.noise_root * scale
            self.reported["sigma"] = pt.sqrt(self._units.noise_root**2 @ scale**2)
            return 1 / scale

        channel_pairs = self._hyperparameters.channel_pairs
        pair_indices = (channel_pairs[0], channel_pairs[1])
        shape = (_get_axis_size(channel_pairs, 1),)
        regressions = self._declare("regressions", pm.Normal, 0, self._hyperparameters.correlation_sd, shape=shape)
        description = "Normal(0, {correlation_sd:.3g}) for the regression of a whitened channel on each earlier one"
        self._record_prior("correlation", description, _compute_log_prior(regressions))
        whitening = pt.set_subtensor(pt.eye(self._d)[pair_indices], regressions) / scale[:, None]

        self.noise_root = self._units.noise_root @ pt.linalg.inv(whitening)
        cov = self.noise_root @ self.noise_root.T
        sigma = pt.sqrt((self.noise_root**2).sum(axis=1))
        self.reported["sigma"] = sigma
        self.reported["correlation"] = (cov / sigma / sigma[:, None])[pair_indices]
        return whitening

    def _declare_coefficients(self) -> TensorVariable:
        """Return the (K, 1) or (K, d) autoregressive coefficients.

        The free variables are their distance from a unit root, 1 − Σ coefficients > 0, and all but the first of them.
        A softplus transform keeps the distance positive. Unlike a logarithm it is linear away from 0, and so does not
        make the linear posterior correlations of the coefficients nonlinear.
        """
        structure = self._structure
        if not structure.noise.is_autoregressive:
            return pt.zeros((0, 1))
        initial_coefficients = self._hyperparameters.initial_coefficients
        later_count = _get_axis_size(initial_coefficients, 0) - 1
        channel_shape = (self._d,) if structure.has_channel_coefficients else ()
        later_means = initial_coefficients[1:] if structure.has_channel_coefficients else initial_coefficients[1:, 0]

        unit = self._hyperparameters.root_distance_unit
        distribution = partial(pm.HalfNormal, default_transform=pm.distributions.transforms.log_exp_m1)
        distance_sd = self._hyperparameters.root_distance_sd / unit
        distance = self._declare("root_distance", distribution, distance_sd, shape=channel_shape)
        total = 1 - unit * distance
        log_prior = _compute_log_prior(distance) - distance.size * pt.log(unit)
        if isinstance(later_count, int) and later_count == 0:  # ArviZ cannot summarize an empty variable
            coefficients = total[None]
        else:
            later = self._declare("later_coefficients", pm.Normal, later_means, 1, shape=(later_count, *channel_shape))
            log_prior += _compute_log_prior(later)
            coefficients = pt.concatenate([(total - later.sum(axis=0))[None], later])
        description = (
            "HalfNormal({root_distance_sd:.3g}) for 1 minus the sum of the coefficients, and "
            "Normal(estimate of fit, 1) for each but the first"
        )
        self._record_prior("ar", description, log_prior)
        self.reported["ar"] = coefficients[: self._hyperparameters.lag_count]
        self.reported["drift"] = coefficients[self._hyperparameters.lag_count :]
        return coefficients if structure.has_channel_coefficients else coefficients[:, None]

    def _declare_scale_ratio(self) -> TensorVariable:
        if not self._structure.noise.has_unequal_scales:
            return pt.constant(1.0, dtype="float64")
        self.reported["scale_ratio"] = self._declare_directly("scale_ratio", "LogNormal(0, 2)", pm.LogNormal, 0, 2)
        return self.reported["scale_ratio"]

    def _declare_tails(self) -> TensorVariable | None:
        if not self._structure.noise.has_tails:
            return None
        # The prior of Juárez and Steel (2010).
        self.reported["tails"] = self._declare_directly("tails", "Gamma(2, 0.1)", pm.Gamma, 2, 0.1)
        return self.reported["tails"]


def _compute_log_prior(variable: TensorVariable) -> TensorVariable:
    """Return the scalar log-density of a free `variable` at its own value, given the values of its parents."""
    return pm.logp(variable, variable, warn_rvs=False).sum()


def _get_axis_size(tensor: TensorVariable, axis: int) -> Any:
    """Return the size of an axis: an int for a constant `tensor`, and a scalar tensor for a shared one."""
    static_size = tensor.type.shape[axis]
    return tensor.shape[axis] if static_size is None else static_size
