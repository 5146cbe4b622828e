"""Simulation of states and observations from a model."""

from typing import TYPE_CHECKING

import numpy as np

from ghmm_bayes.model.autoregression import Predictor, update_lag_vector
from ghmm_bayes.model.emissions import CompiledEmission, draw_count
from ghmm_bayes.model.nuisance import expand_gains
from ghmm_bayes.model.validation import Chain, get_constant_vector
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray, IntArray

if TYPE_CHECKING:
    from ghmm_bayes.model.hmm import Model

# numba draws the same normal variates as NumPy three times as fast, but passing it the generator costs about as much
# as 2000 variates.
_MIN_COMPILED_VARIATE_COUNT = 3000


def simulate_model(model: "Model", trace_offsets: IntArray, rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
    """Return the (n, d) observations and the (n,) states of independent traces at `trace_offsets`."""
    n = int(trace_offsets[-1])
    white_noise = draw_white_noise(rng, n, model.d)
    eta = _simulate_states(model, trace_offsets, rng)
    X = scale_innovations(white_noise, model, eta, rng)
    structure = model.noise_structure
    if structure.is_white_gaussian:
        _add_signal(X, eta, model.center, model.theta)
        return X, eta
    initial_lags = _draw_initial_lags(model, len(trace_offsets) - 1, rng)
    with rng.bit_generator.lock:
        _run_autoregression(
            X, eta, trace_offsets, model.predictor, initial_lags, model.compiled_emission, structure.is_discrete, rng
        )
    return apply_measurement_effects(X, model, eta, trace_offsets, rng), eta


def _simulate_states(model: "Model", trace_offsets: IntArray, rng: np.random.Generator) -> IntArray:
    n = int(trace_offsets[-1])
    eta = np.empty(n, np.int64)
    # Two variates per trace and one per flip, with a margin. If that is too few, their number doubles.
    exponentials = rng.standard_exponential(2 * len(trace_offsets) + int(1.2 * n * model.flip_rate) + 20)
    while not draw_states(exponentials, model.chain, trace_offsets, eta):
        exponentials = np.append(exponentials, rng.standard_exponential(len(exponentials)))
    return eta


def _draw_initial_lags(model: "Model", trace_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw the noise's (trace_count, d, K) lag vectors (see `autoregression`) from their stationary distribution."""
    eigenvalues, eigenvectors = np.linalg.eigh(model.predictor.stationary_covariance)
    covariance_roots = eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None]
    shocks = model.unwhiten(rng.standard_normal((trace_count, eigenvalues.shape[1], model.d)))
    return np.einsum("jkl,tlj->tjk", covariance_roots, shocks, order="C")


def scale_innovations(white_noise: FloatArray, model: "Model", eta: IntArray, rng: np.random.Generator) -> FloatArray:
    """Convert N(0, I) noise z to the innovations cov^½·z · scale_ratio^(η/2) · √(ν/χ²_ν) of `model`.

    Parameters
    ----------
    white_noise : (n, d) array
        It may be overwritten.
    model : Model
    eta : (n,) array of −1 and +1
    rng : numpy.random.Generator

    Returns
    -------
    (n, d) array
    """
    has_default_covariance = model.cov is get_constant_vector(1, model.d)
    innovations = white_noise if has_default_covariance else model.unwhiten(white_noise)
    if model.noise_structure.has_unequal_scales:
        innovations *= model.scale_ratio ** (eta[:, None] / 2)
    if model.noise_structure.has_tails:
        innovations *= np.sqrt(model.tails / rng.chisquare(model.tails, (len(eta), 1)))
    return innovations


def apply_measurement_effects(
    values: FloatArray, model: "Model", eta: IntArray, trace_offsets: IntArray, rng: np.random.Generator
) -> FloatArray:
    """Insert outliers, then invert `transform_observations`: add `hum`, undo `power` or `lattice`, apply `gains`.

    Parameters
    ----------
    values : (n, d) array
        On the transformed scale. It may be overwritten.
    model : Model
    eta : (n,) array of −1 and +1
    trace_offsets : (trace_count + 1,) array of int
    rng : numpy.random.Generator

    Returns
    -------
    (n, d) array
        In the units of the data.
    """
    if model.outliers:
        state_indices = (eta + 1) // 2
        is_outlier = rng.random(len(eta)) < model.outliers.share[state_indices]
        values[is_outlier] = rng.normal(model.outliers.mean, model.outliers.sd, (is_outlier.sum(), model.d))
    if model.hum:
        values = values + model.hum.evaluate(trace_offsets)
    X = model.to_units(values)
    if model.gains is not None:
        X = X * expand_gains(model.gains, trace_offsets)
    return X


def draw_white_noise(rng: np.random.Generator, n: int, d: int) -> FloatArray:
    """Return the values of ``rng.standard_normal((n, d))``, faster for a large array."""
    if n * d < _MIN_COMPILED_VARIATE_COUNT:
        return rng.standard_normal((n, d))
    noise = np.empty((n, d))
    with rng.bit_generator.lock:
        _fill_standard_normal(rng, noise.ravel())
    return noise


@kernel
def _fill_standard_normal(rng: np.random.Generator, values: FloatArray) -> None:
    for i in range(len(values)):
        values[i] = rng.standard_normal()


@kernel
def draw_states(exponentials: FloatArray, chain: Chain, trace_offsets: IntArray, eta: IntArray) -> bool:
    """Simulate the Markov chain one dwell at a time.

    Parameters
    ----------
    exponentials : (m,) array
        Standard exponential variates. Each determines an initial state or the geometric length of a dwell.
    chain : (up, down, start)
    trace_offsets : (trace_count + 1,) array of int
    eta : (n,) array of int
        Receives the states.

    Returns
    -------
    bool
        False if `exponentials` ran out before `eta` was filled.
    """
    up, down, start = chain
    negative_exit_rate = -np.log1p(-up)
    positive_exit_rate = -np.log1p(-down)
    used_count = 0
    for trace in range(len(trace_offsets) - 1):
        index = trace_offsets[trace]
        end = trace_offsets[trace + 1]
        state = 0  # not drawn yet
        while index < end:
            if used_count == len(exponentials):
                return False
            variate = exponentials[used_count]
            used_count += 1
            if state == 0:
                state = 1 if variate >= -np.log(start) else -1
                continue
            exit_rate = positive_exit_rate if state > 0 else negative_exit_rate
            # Truncate before the conversion to int, because the quotient can overflow any integer type.
            dwell_length = 1 + int(min(variate / exit_rate, end - index - 1))
            eta[index : index + dwell_length] = state
            index += dwell_length
            state = -state
    return True


@kernel
def _add_signal(X: FloatArray, eta: IntArray, center: FloatArray, theta: FloatArray) -> None:
    """Add center + θηᵢ to each observation, in place."""
    if len(theta) <= 4:  # the overhead of an inner loop over so few channels would dominate
        for j in range(len(theta)):
            channel_center = center[j]
            channel_theta = theta[j]
            for i in range(len(X)):
                X[i, j] += channel_center + channel_theta * eta[i]
        return
    for i in range(len(X)):
        for j in range(len(theta)):
            X[i, j] += center[j] + theta[j] * eta[i]


@kernel
def _run_autoregression(
    X: FloatArray,
    eta: IntArray,
    trace_offsets: IntArray,
    predictor: Predictor,
    initial_lags: FloatArray,
    emission: CompiledEmission,
    is_discrete: bool,
    rng: np.random.Generator,
) -> None:
    """Add the conditional means to the (n, d) innovations `X` in place, or replace them by discrete draws."""
    middle = predictor.middle
    lag_count = predictor.lag_count
    smoothing_rates = predictor.smoothing_rates
    for trace in range(len(trace_offsets) - 1):
        start = trace_offsets[trace]
        state_lags = np.full(initial_lags.shape[2], float(eta[start]))
        value_lags = initial_lags[trace] + np.outer(predictor.half_gap, state_lags)
        for i in range(start, trace_offsets[trace + 1]):
            for j in range(X.shape[1]):
                centered_mean = predictor.step[j] * eta[i]
                for k in range(len(state_lags)):
                    centered_mean += (
                        predictor.value_coefficients[j, k] * value_lags[j, k]
                        - predictor.state_coefficients[j, k] * state_lags[k]
                    )
                if is_discrete:
                    X[i, j] = draw_count(emission, middle[j] + centered_mean, rng)
                    centered_value = X[i, j] - middle[j]
                else:
                    centered_value = centered_mean + X[i, j]
                    X[i, j] = middle[j] + centered_value
                update_lag_vector(value_lags[j], centered_value, lag_count, smoothing_rates)
            update_lag_vector(state_lags, float(eta[i]), lag_count, smoothing_rates)
