"""The quantities in the default priors that depend on the data set."""

import math
from typing import NamedTuple

import numpy as np

from ghmm_bayes.bayes.builtin.coefficients import get_sampled_coefficients
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.units import ArrayOrTensor
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import FloatArray

_MIN_EXPECTED_FLIP_COUNT = 0.1  # the default prior on δ has the lower limit 0.1/n
_CENTER_SD_FACTOR = 2.5  # the default prior sd of the centre, in marginal standard deviations of the data


class Hyperparameters(NamedTuple):
    """The arrays that the default priors read. The defaults are placeholders with the right dtype and axes."""

    min_log_delta: ArrayOrTensor = np.ones(())
    center_sd: ArrayOrTensor = np.ones(())  # in whitened units
    typical_mean: ArrayOrTensor = np.ones(1)  # (d,) midpoint of the estimated state means
    initial_direction: ArrayOrTensor = np.ones(1)  # (d,) unit vector along the initial θ, in whitened units
    correlation_sd: ArrayOrTensor = np.ones(())  # of the regression of a whitened channel on an earlier one
    # (2,) mean and sd of the error in log snr that fixed correlations cause, because they are estimates.
    log_snr_error: ArrayOrTensor = np.ones(2)
    channel_pairs: ArrayOrTensor = np.ones((2, 1), int)  # the later and the earlier channel of each sampled correlation
    initial_coefficients: ArrayOrTensor = np.ones((1, 1))  # (K, 1), or (K, d) if each channel has its own
    root_distance_sd: ArrayOrTensor = np.ones(())  # of 1 − Σ coefficients, their distance from a unit root
    root_distance_unit: ArrayOrTensor = np.ones(())  # the result of `compute_root_distance_unit`
    lag_count: ArrayOrTensor = np.ones((), int)  # the first coefficients are `Model.ar`, and the others `Model.drift`
    filtered_lag_count: ArrayOrTensor = np.ones((), int)  # `lag_count`, or 0 if the jumps are sharp

    @classmethod
    def from_model(cls, model: Model, structure: GraphStructure, n: int) -> Hyperparameters:
        """Return the hyperparameters for `n` observations whose point estimate from `initial_fit` is `model`."""
        whitened_theta = model.whiten(model.theta)
        theta_norm = np.linalg.norm(whitened_theta)
        channel_pairs = np.array(np.tril_indices(model.d if structure.correlations == "sampled" else 0, -1))
        initial_direction = whitened_theta / theta_norm if theta_norm else np.eye(1, model.d)[0]
        mean_square = 0.0 if structure.correlations == "none" else _compute_mean_square_correlation(model)
        coefficients = get_sampled_coefficients(model)
        return cls(
            min_log_delta=np.array(math.log(_MIN_EXPECTED_FLIP_COUNT / n)),
            center_sd=np.array(_CENTER_SD_FACTOR * math.hypot(1, theta_norm)),
            typical_mean=model.middle,
            initial_direction=initial_direction,
            # `fit` shrinks the correlations to about 0 if the channels seem independent, and this prior then keeps them
            # there. The second term is the standard error of the first.
            correlation_sd=np.array(math.sqrt(mean_square + 2 / (n * model.d))),
            log_snr_error=_compute_log_snr_error(mean_square, initial_direction, n),
            channel_pairs=channel_pairs,
            initial_coefficients=coefficients if coefficients.ndim == 2 else coefficients[:, None],
            root_distance_sd=np.array(2 - coefficients.sum(axis=0).min()),
            root_distance_unit=np.array(compute_root_distance_unit(n)),
            lag_count=np.array(len(model.ar)),
            filtered_lag_count=np.array(0 if model.jumps == "sharp" else len(model.ar)),
        )


def compute_root_distance_unit(n: int) -> float:
    """Return the unit in which 1 − Σ coefficients is sampled: about the standard error of a coefficient."""
    return 1 / math.sqrt(n)


def _compute_mean_square_correlation(model: Model) -> float:
    correlation = model.cov / np.sqrt(np.outer(model.variances, model.variances))
    return float((correlation[np.tril_indices(model.d, -1)] ** 2).mean())


def _compute_log_snr_error(mean_square_correlation: float, direction: FloatArray, n: int) -> FloatArray:
    """Return the mean and the sd of log(θᵀ cov⁻¹ θ / θᵀ estimate⁻¹ θ), for θ along the whitened (d,) `direction`.

    If the estimate is the sample covariance of n observations, the ratio is χ²/n with n − d degrees of freedom
    (Hotelling 1931). Shrinkage of the correlations reduces the error in proportion, and the sampled scales of the
    channels already represent a part of its variance.
    """
    sample_weight = mean_square_correlation / (mean_square_correlation + 1 / n)  # 0 if they are shrunk to 0
    degrees_of_freedom = max(n - sample_weight * len(direction), n / 2)  # with fewer, shrinkage bounds the error
    unrepresented_fraction = max(1 - (direction**4).sum(), 0)
    variance = sample_weight * unrepresented_fraction * 2 / degrees_of_freedom
    return np.array([math.log(degrees_of_freedom / n), math.sqrt(variance)])
