"""The log-likelihood of a model whose log-likelihood ratios are linear in X."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ghmm_bayes.inference.linear.forward_backward import OUTPUT_NONE, run_forward_backward
from ghmm_bayes.inference.linear.projection import (
    TILE_LENGTH,
    compute_innovations,
    compute_linear_log_ratios,
    get_contiguous_channel,
    is_observation_major,
    subtract_in_order,
)
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.jit import reduction_kernel
from ghmm_bayes.utils.validation import FloatArray


def compute_linear_log_likelihood(observations: Observations, model: Model) -> float:
    """Return log p(X) for a linear `model`.

    The forward algorithm scales each observation's two emission densities by the larger one, so log p(X) is its result
    plus Σᵢ max over η of log p(Xᵢ | η).
    """
    innovations = compute_innovations(observations, model.ar)
    log_ratios = compute_linear_log_ratios(innovations, model)
    log_scale = _sum_max_log_densities(innovations, log_ratios, model)
    scaled_log_likelihood, _ = run_forward_backward(log_ratios, observations.trace_offsets, model.chain, OUTPUT_NONE)
    return log_scale + scaled_log_likelihood


def _sum_max_log_densities(innovations: NDArray[Any], log_ratios: FloatArray, model: Model) -> float:
    """Return Σᵢ log N(innovationᵢ; center + sign(λᵢ)·θ, cov) over the non-missing innovations."""
    log_constant = -model.log_noise_scale - model.d * np.log(2 * np.pi) / 2
    if model.cov.ndim == 1:
        return _sum_diagonal_log_densities(
            innovations, log_ratios, model.center, model.theta, 1 / model.noise_root, log_constant
        )
    whitened = model.whiten(innovations - model.center)
    return _sum_diagonal_log_densities(
        whitened, log_ratios, np.zeros(model.d), model.whiten(model.theta), np.ones(model.d), log_constant
    )


@reduction_kernel
def _sum_diagonal_log_densities(
    values: NDArray[Any],
    log_ratios: FloatArray,
    center: FloatArray,
    theta: FloatArray,
    inverse_scales: FloatArray,
    log_constant: float,
) -> float:
    total = 0.0
    work_space = np.empty(TILE_LENGTH)
    for start in range(0, len(values), TILE_LENGTH):
        tile = values[start : start + TILE_LENGTH]
        tile_ratios = log_ratios[start : start + TILE_LENGTH]
        squared_distances = work_space[: len(tile_ratios)]
        squared_distances[:] = 0
        if is_observation_major(values, 8):
            for i in range(len(tile_ratios)):
                state_sign = 1.0 if tile_ratios[i] >= 0 else -1.0
                squared_distance = 0.0
                for j in range(len(theta)):
                    residual = subtract_in_order(subtract_in_order(tile[i, j], center[j]), state_sign * theta[j])
                    squared_distance += (residual * inverse_scales[j]) ** 2
                squared_distances[i] = squared_distance
        else:
            for j in range(len(theta)):
                channel = get_contiguous_channel(tile, j)
                channel_center = center[j]
                channel_theta = theta[j]
                inverse_scale = inverse_scales[j]
                for i in range(len(tile_ratios)):
                    centered_value = subtract_in_order(channel[i], channel_center)
                    signal = channel_theta if tile_ratios[i] >= 0 else -channel_theta
                    squared_distances[i] += (subtract_in_order(centered_value, signal) * inverse_scale) ** 2
        log_densities = squared_distances  # overwritten in place
        for i in range(len(tile_ratios)):
            log_densities[i] = log_constant - squared_distances[i] / 2
            total += 0.0 if np.isnan(log_densities[i]) else log_densities[i]
    return total
