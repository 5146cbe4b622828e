"""Selection of the serial dependence by BIC: the number of lags, the time scales of drift, and the type of jumps."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ghmm_bayes.estimation.em.regression import LagStructure, Regression
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.noise_spec import NoiseSpec
from ghmm_bayes.model import Model
from ghmm_bayes.model.autoregression import compute_time_scales
from ghmm_bayes.utils.validation import FloatArray

_ORDERS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_MAX_TIME_SCALES = 12
_MAX_REGRESSORS = 128  # lags and moving averages per channel, times the number of channels
_MIN_TRIAL_ORDER = 4
_ORDER_GROWTH_FACTOR = 3  # per structural M-step
_MIN_OBSERVATIONS_PER_LAG = 20
_RIDGE = 1e-10  # relative to the diagonal of the normal equations


def add_trial_coefficients(data: TrainingData, model: Model, spec: NoiseSpec) -> Model:
    """Return `model` with zeros appended to `ar` and `drift`, for the coefficients that selection should consider."""
    max_trace_length = int(data.observations.lengths.max())
    max_regressor_count = _MAX_REGRESSORS // data.d
    drift_length = 0
    if spec.has_drift is not False:
        max_time_scale = min(max_trace_length / 2, data.n / 6)
        time_scale_count = int((compute_time_scales(_MAX_TIME_SCALES) <= max_time_scale).sum())
        drift_length = min(max(time_scale_count, 1), max_regressor_count - 2)
    order = spec.fixed_lag_count
    if order is None:
        order = min(
            max(_ORDER_GROWTH_FACTOR * len(model.ar), _MIN_TRIAL_ORDER),
            _ORDERS[-1],
            max(data.n // _MIN_OBSERVATIONS_PER_LAG, 1),
            max_regressor_count - drift_length,
            max_trace_length,
        )
    jumps = None if spec.jumps == "conditional" else model.jumps or "filtered"
    return model.replace_unchecked(
        ar=_pad_with_zeros(model.ar, order), drift=_pad_with_zeros(model.drift, drift_length), jumps=jumps
    )


def _pad_with_zeros(coefficients: FloatArray, min_length: int) -> FloatArray:
    padding_length = max(min_length - len(coefficients), 0)
    return np.concatenate([coefficients, np.zeros((padding_length, *coefficients.shape[1:]))])


def select_lag_structure(regression: Regression, spec: NoiseSpec, n: float, min_variances: FloatArray) -> LagStructure:
    """Return the structure with the best BIC, by greedy local search for each type of jumps. The levels are held fixed.

    Parameters
    ----------
    regression : Regression
        For a model from `add_trial_coefficients`.
    spec : NoiseSpec
    n : float
        Expected number of observations in the regression.
    min_variances : (d,) array
        Floor of the residual variances.
    """
    model = regression.model
    orders = _list_orders(model, spec)
    jump_types = _list_jump_types(model, spec, max_order=orders[-1])
    term_covariances = {jumps: _compute_term_products(regression, jumps) / n for jumps in jump_types}

    @functools.cache
    def compute_negative_bic(structure: LagStructure) -> float:
        terms = regression.list_terms(structure)
        covariances = term_covariances[structure.jumps][terms][:, terms]
        term_weights, residual_cov = _regress_first_term(covariances, regression.precision, structure.is_per_channel)
        # Fitted levels leave a slight negative correlation in their residuals. That is not drift.
        has_only_optional_drift = structure.drift_indices and not structure.order and not spec.has_drift
        if has_only_optional_drift and term_weights[1:].sum() > 0:
            return -math.inf
        if not np.isfinite(residual_cov).all():  # beside a huge spike, the products are only rounding error
            return -math.inf
        np.fill_diagonal(residual_cov, np.maximum(residual_cov.diagonal(), min_variances))
        return -n * np.linalg.slogdet(residual_cov)[1] - structure.count_parameters(model.d) * math.log(n)

    local_optima = []
    for jumps in jump_types:
        current = LagStructure(orders[0], frozenset([0] if spec.has_drift else []), jumps)
        previous = None
        while current != previous:
            previous = current
            current = max([current, *_iterate_neighbors(current, orders, model, spec)], key=compute_negative_bic)
        local_optima.append(current)
    best = max(local_optima, key=compute_negative_bic)

    # Reset the fields that have no effect, so that equivalent structures compare as equal.
    if not best.order:
        best = best._replace(jumps=None)
    if not best.count_parameters(model.d):
        best = best._replace(is_per_channel=False)
    return best


def _list_orders(model: Model, spec: NoiseSpec) -> list[int]:
    if spec.fixed_lag_count is not None:
        return [spec.fixed_lag_count]
    min_order = 1 if spec.jumps in ("filtered", "sharp") else 0
    return [order for order in _ORDERS if min_order <= order <= len(model.ar)]


def _list_jump_types(model: Model, spec: NoiseSpec, max_order: int) -> list[str | None]:
    """Return the values of `Model.jumps` to try."""
    if spec.jumps == "conditional":
        return [None]
    if spec.jumps in ("filtered", "sharp"):
        return [spec.jumps]
    are_types_distinct = model.theta.any() and max_order > 0
    return ["filtered", "sharp"] if are_types_distinct else ["sharp"]


def _iterate_neighbors(
    structure: LagStructure, orders: list[int], model: Model, spec: NoiseSpec
) -> Iterator[LagStructure]:
    """Yield the structures with another order, or with one time scale added or removed, shared and per channel."""
    allows_per_channel = model.d > 1 and not spec.has_shared_lags
    for is_per_channel in (False, True) if allows_per_channel else (False,):
        for order in orders:
            yield LagStructure(order, structure.drift_indices, structure.jumps, is_per_channel)
        for index in range(len(model.drift)):
            drift_indices = structure.drift_indices ^ {index}
            if drift_indices or not spec.has_drift:
                yield LagStructure(structure.order, drift_indices, structure.jumps, is_per_channel)


def _compute_term_products(regression: Regression, jumps: str | None) -> FloatArray:
    """Return the cross-products of all terms yₖ − hηₖ, with the state means partialled out.

    The axes are (term, term, channel, channel). `em.regression` defines the terms.
    """
    d = regression.model.d
    products = regression.pooled_products
    term_count = regression.regressor_count + 1
    forms = regression.build_linear_forms(list(range(term_count)), jumps)
    half_gap = regression.model.predictor.half_gap
    term_forms = (forms.values - half_gap[:, None, None] * forms.states).reshape(-1, len(products))
    # The design vector starts with 1 and η. Under filtered jumps the coefficient of η is free too, because the first
    # step of a jump is not determined by the state means.
    level_entries = slice(1 if jumps == "sharp" else 2)
    level_inverse = np.linalg.pinv(products[level_entries, level_entries])
    explained_products = products[:, level_entries] @ level_inverse @ products[level_entries]
    term_products = term_forms @ (products - explained_products) @ term_forms.T
    return term_products.reshape(d, term_count, d, term_count).transpose(1, 3, 0, 2)


def _regress_first_term(
    covariances: FloatArray, precision: FloatArray, is_per_channel: bool
) -> tuple[FloatArray, FloatArray]:
    """Regress the first term on the others by generalized least squares, from their (term, term, d, d) `covariances`.

    Returns the (term_count, d) weights (1, −β) of the terms in the residual, and its (d, d) covariance.
    """
    regressor_count = len(covariances) - 1
    weighted = covariances * precision
    if not is_per_channel:
        weighted = weighted.sum(axis=(2, 3), keepdims=True)
    term_weights = np.ones((regressor_count + 1, len(precision)))
    if regressor_count:
        normal_matrix = weighted[1:, 1:].transpose(0, 2, 1, 3).reshape(regressor_count * weighted.shape[2], -1)
        normal_matrix.flat[:: len(normal_matrix) + 1] += _RIDGE * normal_matrix.diagonal() + 1e-300
        right_hand_side = weighted[1:, 0].sum(axis=2).ravel()
        term_weights[1:] = -np.linalg.solve(normal_matrix, right_hand_side).reshape(regressor_count, -1)
    return term_weights, np.einsum("ja,kb,jkab->ab", term_weights, term_weights, covariances)
