"""The data of a study's replicates, from the built-in noise or from a custom generator.

In every function, `seed` is the study's seed. Together with the cell's scenario and the index of the replicate it
determines the data, so every method and every worker obtains the same replicate.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ghmm_bayes.model import Model
from ghmm_bayes.model.simulation import draw_white_noise
from ghmm_bayes.study.design.scenario import NO_MISSPECIFICATION, Cell, Misspecification, Scenario
from ghmm_bayes.study.evaluation.batch_rng import simulate_projections
from ghmm_bayes.study.storage.schema import GENERATOR_SEED_LABEL
from ghmm_bayes.utils.jit import JIT_ENABLED
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_array, compute_observed_mask


class Replicate(NamedTuple):
    """One simulated data set."""

    X: FloatArray  # (n, d)
    eta: IntArray  # (n,) true states
    true_model: Model  # passed to the reference methods
    assumed_model: Model  # passed to the other oracle methods; it may be misspecified


class ReplicateBatch(NamedTuple):
    """Several replicates of a cell, reduced to the data that the built-in oracle methods need.

    Those are the projections ⟨Xᵢ, θ⟩, whose model does not depend on the direction of θ. All replicates therefore share
    one model, whose snr is free of rounding error, and can be concatenated as the traces of one call.

    Attributes
    ----------
    states : (replicate_count, n) array of −1 and +1
    reference_X : (replicate_count * n,) or (replicate_count * n, d) array
        The projections on the true θ. With heavy tails or correlation those are not sufficient, so it has all channels.
    true_model : Model
        The model of `reference_X`.
    oracle_X : (replicate_count * n,) array
        The projections on the assumed θ.
    assumed_model : Model
        The model that the oracle methods assume for `oracle_X`.
    """

    states: IntArray
    reference_X: FloatArray
    true_model: Model
    oracle_X: FloatArray
    assumed_model: Model


def simulate_replicate(cell: Cell, seed: int, replicate_index: int) -> Replicate:
    """Return one replicate of `cell` with the built-in noise. The direction of θ is uniformly random."""
    scenario = cell.scenario
    rng = scenario.build_data_rng(seed, replicate_index)
    # The component along θ is drawn first, so that `simulate_batch` can reproduce it without drawing the others.
    X, eta = _build_single_channel_model(scenario).simulate(scenario.n, rng)
    direction, rotation_target = _draw_directions(scenario.d, rng)
    if scenario.d > 1:
        component_along_theta = X[:, 0]
        X = draw_white_noise(rng, scenario.n, scenario.d)
        X += np.outer(component_along_theta - X @ direction, direction)

    true_model = _build_white_noise_model(scenario, direction)
    assumed_model = _misspecify_model(true_model, cell.misspecification, rotation_target)
    if not scenario.has_white_gaussian_noise:
        signal = np.outer(eta, true_model.theta)
        X = signal + _transform_noise(X - signal, scenario, rng)
        true_model = _add_noise_parameters(true_model, scenario)
    return Replicate(X, eta, true_model, assumed_model)


def generate_replicate(generator: Callable[..., Any], cell: Cell, seed: int, replicate_index: int) -> Replicate:
    """Return one replicate from a custom `generator`, which receives the model of `cell` with a random direction."""
    scenario = cell.scenario
    direction, rotation_target = _draw_directions(scenario.d, scenario.build_data_rng(seed, replicate_index))
    model = _build_white_noise_model(scenario, direction)
    rng = np.random.default_rng(scenario.compute_seed(GENERATOR_SEED_LABEL, seed, replicate_index))
    model_copy = replace(model)  # the generator might modify its arrays
    output = generator(model_copy, scenario.n, rng, **dict(scenario.generator_options))
    X, eta, true_model = _check_generator_output(output, model, scenario.n)
    return Replicate(X, eta, true_model, _misspecify_model(true_model, cell.misspecification, rotation_target))


def needs_all_channels(cell: Cell) -> bool:
    """Return whether `simulate_batch` must draw all of X for `cell`, and not only its component along θ."""
    return not cell.scenario.has_white_gaussian_noise or bool(cell.misspecification.angle)


def simulate_batch(cell: Cell, seed: int, replicate_indices: list[int]) -> ReplicateBatch:
    """Return the data that `simulate` gives for each index in `replicate_indices`, as one batch."""
    scenario = cell.scenario
    misspecification = cell.misspecification
    single_channel_model = _build_single_channel_model(scenario)
    if needs_all_channels(cell) or not JIT_ENABLED:  # `simulate_projections` works only as compiled code
        states, reference_X, oracle_X = _simulate_and_project(cell, seed, replicate_indices)
    else:
        seeds = scenario.compute_data_seeds(seed, replicate_indices)
        projections, states = simulate_projections(
            seeds, math.sqrt(scenario.snr), single_channel_model.chain, scenario.n
        )
        reference_X = projections.ravel()
        oracle_X = reference_X
        if misspecification != NO_MISSPECIFICATION:
            oracle_X = math.sqrt(misspecification.snr_factor) * reference_X

    if scenario.has_white_gaussian_noise:
        true_model = _build_projection_model(scenario.snr, single_channel_model.delta)
    else:
        first_axis = np.eye(1, scenario.d)[0]
        true_model = _add_noise_parameters(_build_white_noise_model(scenario, first_axis), scenario)
    assumed_delta = np.multiply(single_channel_model.delta, misspecification.delta_factor)
    assumed_model = _build_projection_model(scenario.snr * misspecification.snr_factor, assumed_delta)
    return ReplicateBatch(states, reference_X, true_model, oracle_X, assumed_model)


def _simulate_and_project(
    cell: Cell, seed: int, replicate_indices: list[int]
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Return `states`, `reference_X` and `oracle_X` of a batch by simulating each replicate in full."""
    shape = (len(replicate_indices), cell.scenario.n)
    states = np.empty(shape, np.int64)
    oracle_X = np.empty(shape)
    reference_parts = []
    for index, replicate_index in enumerate(replicate_indices):
        X, eta, true_model, assumed_model = simulate_replicate(cell, seed, replicate_index)
        states[index] = eta
        oracle_X[index] = X @ assumed_model.theta
        if cell.scenario.has_white_gaussian_noise:
            reference_parts.append(X @ true_model.theta)
        else:
            reference_parts.append(_reflect_onto_first_axis(X, true_model.theta))
    return states, np.concatenate(reference_parts), oracle_X.ravel()


def _reflect_onto_first_axis(X: FloatArray, theta: FloatArray) -> FloatArray:
    """Apply the Householder reflection that maps θ to the first axis. The distribution of the noise is invariant."""
    normal = theta - np.linalg.norm(theta) * np.eye(1, len(theta))[0]
    squared_length = normal @ normal or 1.0  # 0 if θ already lies on that axis
    return X - 2 * np.outer(X @ normal, normal) / squared_length


def _draw_directions(d: int, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
    """Return a uniformly random unit vector for θ, and an independent vector towards which θ can be rotated."""
    direction, rotation_target = rng.standard_normal((2, d)) if d > 1 else np.ones((2, 1))
    return direction / math.sqrt(direction @ direction), rotation_target


def _build_white_noise_model(scenario: Scenario, direction: FloatArray) -> Model:
    up, down = scenario.flip_probabilities
    return Model(math.sqrt(scenario.snr) * direction, up if up == down else (up, down))


@functools.lru_cache(maxsize=8)
def _build_single_channel_model(scenario: Scenario) -> Model:
    return _build_white_noise_model(scenario, np.ones(1))


def _build_projection_model(snr: float, delta: Any) -> Model:
    """Return the model of ⟨Xᵢ, θ⟩, which has mean ±snr and variance snr. A model's variance must be positive."""
    return Model(snr, delta, cov=snr or 1)


def _misspecify_model(true_model: Model, misspecification: Misspecification, rotation_target: FloatArray) -> Model:
    """Return `true_model` with θ rotated towards `rotation_target`, and with its snr and δ rescaled."""
    if misspecification == NO_MISSPECIFICATION:
        return true_model
    theta = true_model.theta
    angle = math.radians(misspecification.angle)
    if angle and theta.any():
        orthogonal = rotation_target - (rotation_target @ theta) / (theta @ theta) * theta
        length_ratio = math.sqrt(theta @ theta / (orthogonal @ orthogonal))
        theta = math.cos(angle) * theta + math.sin(angle) * length_ratio * orthogonal
    delta: Any = np.multiply(true_model.delta, misspecification.delta_factor)
    return replace(true_model, theta=math.sqrt(misspecification.snr_factor) * theta, delta=delta)


def _transform_noise(noise: FloatArray, scenario: Scenario, rng: np.random.Generator) -> FloatArray:
    """Convert (n, d) white Gaussian `noise`, which is overwritten, to AR(1) noise with Student innovations.

    The variance remains 1.
    """
    from scipy.signal import lfilter

    if scenario.tails < math.inf:
        noise *= np.sqrt((scenario.tails - 2) / rng.chisquare(scenario.tails, (scenario.n, 1)))
    noise[1:] *= math.sqrt(1 - scenario.correlation**2)
    return lfilter([1], [1, -scenario.correlation], noise, axis=0)


def _add_noise_parameters(model: Model, scenario: Scenario) -> Model:
    """Return the white-noise `model` with the noise that `_transform_noise` produces."""
    squared_innovation_scale = (1 - scenario.correlation**2) * (1 - 2 / scenario.tails)
    ar = [scenario.correlation] if scenario.correlation else None
    jumps = "sharp" if ar else None
    return Model(model.theta, model.delta, cov=squared_innovation_scale, tails=scenario.tails, ar=ar, jumps=jumps)


def _check_generator_output(output: Any, default_model: Model, n: int) -> tuple[FloatArray, IntArray, Model]:
    """Return validated copies of X and eta, and the model that the generator returned or else `default_model`."""
    if not isinstance(output, tuple | list):
        raise ValueError(f"a generator must return (X, eta) or (X, eta, model); got {type(output).__name__}")
    if len(output) not in (2, 3):
        raise ValueError(f"a generator must return (X, eta) or (X, eta, model); got {len(output)} values")
    model = output[2] if len(output) == 3 else default_model
    if not isinstance(model, Model):
        raise ValueError(f"the third value from a generator must be a Model; got {type(model).__name__}")

    X = np.array(check_array(output[0], model.d), dtype=float, order="C")
    compute_observed_mask(X)  # called only to reject infinities
    eta = np.asarray(output[1])
    if len(X) != n or eta.shape != (n,):
        raise ValueError(f"X and eta must have shapes {(n, model.d)} and {(n,)}; got {X.shape} and {eta.shape}")
    if eta.dtype.kind not in "iuf" or (np.abs(eta) != 1).any():
        raise ValueError(f"eta must contain only the numbers -1 and +1; got {np.array2string(eta, threshold=6)}")
    return X, eta.astype(np.int64), model
