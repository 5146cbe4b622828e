"""The M-step for the levels and the autoregressive coefficients: least squares on the expected cross-products.

The *levels* are the means in the two states η = ±1. With m their midpoint and h half their difference, the residual of
an observation y in each channel is

    e = (y − m − hη) − Σₖ βₖ·(yₖ − m − hηₖ),

where yₖ and ηₖ are lagged values or moving averages of y and η: the entries of the lag vectors that
`model.autoregression` defines. Unless ``jumps="sharp"``, the signal passes through the autoregressive filter too, and
ηₖ of a lagged value is the current state. Each parenthesis is called a *term*; term 0 is the observation itself.

Every quantity here is linear in the design vector v of `cross_products`, and is represented by its coefficients, a
*linear form*. For two forms a and b, the weighted sum of the products of the quantities is aᵀ(Σ weight·vvᵀ)b.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import stabilize_coefficients
from ghmm_bayes.model.emissions import MIN_MEAN
from ghmm_bayes.utils.validation import FloatArray

_GAUSS_NEWTON_STEPS = 3
_RIDGE = 1e-10  # relative to the diagonal of the normal equations
# Floors of a state's noise variance relative to the average, which limit the weight of that state.
_MIN_CONTINUOUS_RELATIVE_VARIANCE = 1e-8
_MIN_DISCRETE_RELATIVE_VARIANCE = 0.1


class LagStructure(NamedTuple):
    """Which autoregressive coefficients are free parameters. The others are 0."""

    order: int = 0  # number of lags
    drift_indices: frozenset[int] = frozenset()  # the moving averages in use, as indices into `Model.drift`
    jumps: str | None = None  # as in `Model`
    is_per_channel: bool = False  # whether each channel has its own coefficients

    @property
    def drift_length(self) -> int:
        """Length of a `Model.drift` that holds all `drift_indices`."""
        return max(self.drift_indices, default=-1) + 1

    def count_parameters(self, d: int) -> int:
        """Return the number of free coefficients for `d` channels."""
        coefficient_count = self.order + len(self.drift_indices)
        return coefficient_count * d if self.is_per_channel else coefficient_count


def get_lag_structure(model: Model) -> LagStructure:
    """Return the structure with all lags of `model`, and those of its drift coefficients that are not 0."""
    drift_indices = frozenset(index for index, coefficients in enumerate(model.drift) if coefficients.any())
    is_per_channel = model.ar.ndim == 2 or model.drift.ndim == 2
    return LagStructure(len(model.ar), drift_indices, model.jumps, is_per_channel)


class LinearForms(NamedTuple):
    """The linear forms from which the terms are built. The last axis runs over the design vector."""

    constant: FloatArray  # the form of 1
    states: FloatArray  # (term_count, ·) of ηₖ
    values: FloatArray  # (d, term_count, ·) of yₖ − model.middle


class RegressionSolution(NamedTuple):
    """The result of `Regression.solve`."""

    middle_shift: FloatArray  # (d,) m − model.middle
    half_gap: FloatArray  # (d,) h
    coefficients: FloatArray  # (d, term_count − 1) β
    scatter: FloatArray  # (2, d, d) Σ weight·eeᵀ in each state


class Regression:
    """The least squares problem of one E-step. It can be solved for any subset of the lags of `model`.

    Parameters
    ----------
    products : (2, m, m) array
        The result of `compute_expected_products`.
    model : Model
        The model for which `products` were computed.

    Attributes
    ----------
    pooled_products : (m, m) array
        The sum of `products` over the states, each divided by its relative noise variance.
    precision : (d, d) array
        The inverse noise covariance, which weights the channels.
    regressor_count : int
        Length of a lag vector.
    """

    def __init__(self, products: FloatArray, model: Model) -> None:
        self.products = products
        self.model = model
        self.regressor_count = model.coefficients.shape[1]
        if model.noise_structure.is_discrete:
            cov = np.diag(model.variances)
            min_relative_variance = _MIN_DISCRETE_RELATIVE_VARIANCE
        else:
            cov = model.emission.cov
            min_relative_variance = _MIN_CONTINUOUS_RELATIVE_VARIANCE
        state_variances = model.emission.compute_variances(model.locations).clip(0)
        relative_variances = (state_variances / model.variances).mean(axis=1).clip(min_relative_variance)
        self.pooled_products = products[0] / relative_variances[0] + products[1] / relative_variances[1]
        self.precision = np.linalg.inv(cov)

    def list_terms(self, lag_structure: LagStructure) -> list[int]:
        """Return the indices of the terms that `lag_structure` uses: 0, then 1 + the indices into the lag vector."""
        first_drift_term = 1 + len(self.model.ar)
        drift_terms = [first_drift_term + index for index in sorted(lag_structure.drift_indices)]
        return [*range(lag_structure.order + 1), *drift_terms]

    def build_linear_forms(self, terms: list[int], jumps: str | None) -> LinearForms:
        """Return the linear forms for these `terms`, under "sharp" `jumps` or otherwise filtered ones."""
        unit_forms = np.eye(len(self.pooled_products))
        term_indices = np.array(terms)
        uses_current_state = (term_indices <= len(self.model.ar)) & (jumps != "sharp")
        state_entries = 1 + np.where(uses_current_state, 0, term_indices)
        channel_offsets = 1 + (self.regressor_count + 1) * np.arange(1, self.model.d + 1)
        value_entries = channel_offsets[:, None] + term_indices
        return LinearForms(unit_forms[0], unit_forms[state_entries], unit_forms[value_entries])

    def solve(self, lag_structure: LagStructure) -> RegressionSolution:
        """Minimize Σ weight·eᵀ cov⁻¹ e over m, h and β by Gauss–Newton, since e is bilinear in (m, h) and β."""
        terms = self.list_terms(lag_structure)
        forms = self.build_linear_forms(terms, lag_structure.jumps)
        has_coefficients = len(terms) > 1
        # Under long-range dependence the likelihood hardly determines m, so it is estimated by the sample mean.
        has_sharp_lags = lag_structure.order > 0 and lag_structure.jumps == "sharp"
        is_middle_free = not (lag_structure.drift_indices or has_sharp_lags)
        parameter_map = self._build_parameter_map(len(terms) - 1, lag_structure.is_per_channel, is_middle_free)

        half_gap = np.array(self.model.predictor.half_gap)
        middle_shift = self._estimate_shift_from_mean(forms, half_gap)
        term_weights = np.tile(np.eye(1, len(terms)), (self.model.d, 1))  # (1, −β) in each channel
        for step in range(_GAUSS_NEWTON_STEPS if has_coefficients else 1):
            term_forms, residual_forms = _build_residual_forms(forms, middle_shift, half_gap, term_weights)
            # The gradients of −e in m and h. In β, they are the terms themselves.
            middle_gradient = np.outer(term_weights.sum(axis=1), forms.constant)
            level_gradients = np.stack([middle_gradient, term_weights @ forms.states], axis=1)
            if step == 0 and has_coefficients:  # update only β first, because those two gradients depend on it
                level_gradients[:] = 0
            gradients = np.concatenate([level_gradients, term_forms[:, 1:]], axis=1)
            update = self._solve_normal_equations(gradients, residual_forms, parameter_map)
            half_gap = half_gap + update[:, 1]
            term_weights[:, 1:] -= update[:, 2:]
            if is_middle_free:
                middle_shift = middle_shift + update[:, 0]
            else:
                middle_shift = self._estimate_shift_from_mean(forms, half_gap)

        _, residual_forms = _build_residual_forms(forms, middle_shift, half_gap, term_weights)
        scatter = residual_forms @ self.products @ residual_forms.T
        return RegressionSolution(middle_shift, half_gap, -term_weights[:, 1:], scatter)

    def build_model(self, lag_structure: LagStructure, solution: RegressionSolution) -> Model:
        """Return `model` with the levels and coefficients of `solution`, shrunk until the noise is stationary."""
        order = lag_structure.order
        drift_coefficients = np.zeros((self.model.d, lag_structure.drift_length))
        drift_coefficients[:, sorted(lag_structure.drift_indices)] = solution.coefficients[:, order:]
        coefficients = stabilize_coefficients(np.hstack([solution.coefficients[:, :order], drift_coefficients]), order)
        ar, drift = np.split(coefficients.T if lag_structure.is_per_channel else coefficients[0], [order])
        model = self.model.replace_unchecked(
            ar=ar if ar.size else np.empty(0), drift=drift if drift.size else np.empty(0), jumps=lag_structure.jumps
        )
        middle = self.model.middle + solution.middle_shift
        return replace_locations(model, middle - solution.half_gap, middle + solution.half_gap)

    def _estimate_shift_from_mean(self, forms: LinearForms, half_gap: FloatArray) -> FloatArray:
        """Return the (d,) weighted mean of y − model.middle − hη."""
        sums = self.pooled_products[0]  # Σ weight·v, because the first entry of v is 1
        weight_sum = sums[0]
        state_sum = sums[1]
        return (forms.values[:, 0] @ sums - half_gap * state_sum) / (weight_sum or 1.0)

    def _build_parameter_map(self, coefficient_count: int, is_per_channel: bool, is_middle_free: bool) -> FloatArray:
        """Return the 0/1 matrix that maps the free parameters to the flattened (m, h, β) of all channels."""
        parameter_ids = np.arange(self.model.d * (coefficient_count + 2)).reshape(-1, coefficient_count + 2)
        if not is_per_channel:
            parameter_ids[:, 2:] = parameter_ids[0, 2:]
        is_free = np.ones(coefficient_count + 2, bool)
        is_free[0] = is_middle_free
        is_free[1] = self.model.theta.any()  # the null model keeps h = 0
        free_ids = np.unique(parameter_ids[:, is_free])
        return (parameter_ids.reshape(-1, 1) == free_ids).astype(float)

    def _solve_normal_equations(
        self, gradients: FloatArray, residual_forms: FloatArray, parameter_map: FloatArray
    ) -> FloatArray:
        """Return the (d, parameter_count) Gauss–Newton update, from the (d, parameter_count, ·) `gradients`."""
        d, parameter_count, vector_length = gradients.shape
        flat_gradients = gradients.reshape(-1, vector_length)
        gradient_products = flat_gradients @ self.pooled_products
        residual_precision = self.precision.repeat(parameter_count, axis=0)
        gradient_precision = residual_precision.repeat(parameter_count, axis=1)
        normal_matrix = parameter_map.T @ (gradient_products @ flat_gradients.T * gradient_precision) @ parameter_map
        right_hand_side = parameter_map.T @ (gradient_products @ residual_forms.T * residual_precision).sum(axis=1)

        # Scale the matrix to a unit diagonal. A parameter whose gradient is 0 gets an infinite scale, and no update.
        diagonal = normal_matrix.diagonal()
        scales = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
        scaled_matrix = normal_matrix / np.outer(scales, scales) + _RIDGE * np.eye(len(scales))
        scaled_update = np.linalg.solve(scaled_matrix, right_hand_side / scales)
        return (parameter_map @ (scaled_update / scales)).reshape(d, parameter_count)


def _build_residual_forms(
    forms: LinearForms, middle_shift: FloatArray, half_gap: FloatArray, term_weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (d, term_count, ·) forms of the terms yₖ − m − hηₖ, and the (d, ·) forms of the residuals e."""
    term_forms = forms.values - middle_shift[:, None, None] * forms.constant - half_gap[:, None, None] * forms.states
    return term_forms, (term_weights[:, :, None] * term_forms).sum(axis=1)


def replace_locations(model: Model, negative_location: FloatArray, positive_location: FloatArray) -> Model:
    """Return `model` with these (d,) `Model.locations`. For a discrete family they are clipped to valid means."""
    if model.noise_structure.is_discrete:
        max_mean = model.emission.max_mean - MIN_MEAN
        negative_location, positive_location = np.clip([negative_location, positive_location], MIN_MEAN, max_mean)
    # `first_step` is 1 − Σ ar, or 1 for sharp jumps. It converts long-run means to intercepts.
    center = (positive_location + negative_location) / 2 * model.first_step
    theta = (positive_location - negative_location) / 2 * model.first_step
    return model.replace_unchecked(center=center, theta=theta)
