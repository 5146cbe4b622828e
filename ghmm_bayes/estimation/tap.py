"""Bias-corrected estimation with several channels, by the Thouless–Anderson–Palmer (TAP) equations of the model.

Each observation pulls the maximum likelihood estimate of θ towards itself, which inflates ‖θ‖ and reinforces the
observation's own label. Here θ is instead averaged over a Gaussian prior whose scale is estimated, and the Onsager
correction removes an observation's influence on its own log-likelihood ratio, including the part that acts through
other labels.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ghmm_bayes.estimation.em.transitions import estimate_chain, update_chain
from ghmm_bayes.estimation.projected_fit import ProjectedFit, build_single_channel_fit
from ghmm_bayes.inference.linear.projection import project_observations
from ghmm_bayes.inference.linear.sufficient_statistics import accumulate_sums, compute_expected_states
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray

MAX_LIKELIHOOD_CHANNELS = 32  # with more, the TAP iteration starts from a block spectrum instead of from EM
_MAX_ITERATIONS = 500
_RELATIVE_TOLERANCE = 1e-5  # of the log-likelihood ratios
_MIN_LOG_RATIO_SCALE = 1e-3


class TapSolution(NamedTuple):
    """A fixed point of the TAP equations."""

    theta: FloatArray  # (d,) direction of the posterior mean, with the bias-corrected norm √s
    projection: ProjectedFit  # one channel, whose log-likelihood ratios are the corrected ones
    expected_states: FloatArray  # (n,) E[ηᵢ | X], and NaN for a missing observation
    converged: bool

    def build_model(self, noise_model: Model) -> Model:
        """Return `noise_model` with these states. The equations were solved for its centred, whitened innovations."""
        theta = noise_model.unwhiten(self.theta)
        center = noise_model.center - np.nanmean(self.expected_states) * theta
        chain_model = self.projection.model
        return replace(noise_model, theta=theta, center=center, delta=chain_model.delta, start=chain_model.start)


def count_excess_dimensions(d: int) -> int:
    """Return k = max(d − 2, 0). Errors of variance v in the coordinates of θ bias log ‖θ‖² by k·v/‖θ‖²."""
    return max(d - 2, 0)


def solve_tap(observations: Observations, initial_model: Model, *, standard: bool) -> TapSolution:
    """Iterate θ = s·Σ mᵢXᵢ / (k + ns) and λᵢ = 2⟨Xᵢ, θ⟩ − 2ks·mᵢ / (k + s·Σ m²), where mᵢ = E[ηᵢ | λ].

    Here s is the estimate of the snr, and k is `count_excess_dimensions`. With k = 0 the iteration is EM.

    Parameters
    ----------
    observations : Observations
        With N(0, I) noise.
    initial_model : Model
        Gives the initial θ, centre and chain. Its `start` is estimated unless it is None.
    standard : bool
        If True, the centre is 0 and the flip probabilities are equal. If False, the observations must have mean 0;
        the mᵢ are then centred too, and n becomes n·(1 − m̄²).
    """
    values = observations.values
    trace_offsets = observations.trace_offsets
    k = count_excess_dimensions(observations.d)
    origin = np.zeros(observations.d)
    log_ratios = np.empty(len(observations))
    missing_count = project_observations(values, initial_model.center, 2 * initial_model.theta, log_ratios)
    n = len(observations) - missing_count
    observed = np.flatnonzero(~np.isnan(log_ratios)) if missing_count else slice(None)
    model = initial_model  # only its chain is updated

    for _ in range(_MAX_ITERATIONS):
        expected_states = log_ratios.copy()
        _, transition_counts = compute_expected_states(expected_states, trace_offsets, model.chain)
        if standard:
            delta, _, _ = estimate_chain(transition_counts, trace_offsets, is_symmetric=True)
            model = model.replace_unchecked(delta=delta)
        else:
            model = update_chain(model, transition_counts, trace_offsets)

        mean_state = 0.0 if standard else float(expected_states[observed].mean())
        centered_states = expected_states - mean_state
        effective_count = n * (1 - mean_state**2)
        _, weighted_sum, _, _ = accumulate_sums(values, origin, centered_states)
        state_square_sum = float(centered_states[observed] @ centered_states[observed])
        snr = _estimate_snr(float(weighted_sum @ weighted_sum), state_square_sum, effective_count, k)
        theta = weighted_sum * (snr / (k + effective_count * snr) if snr else 0.0)
        onsager_coefficient = 2 * k * snr / (k + snr * state_square_sum) if snr else 0.0

        previous_log_ratios = log_ratios.copy()
        project_observations(values, -mean_state * theta, 2 * theta, log_ratios)
        log_ratios -= onsager_coefficient * centered_states
        max_change = np.abs(log_ratios - previous_log_ratios)[observed].max()
        log_ratio_scale = max(np.abs(log_ratios[observed]).max(), _MIN_LOG_RATIO_SCALE)
        converged = bool(max_change <= _RELATIVE_TOLERANCE * log_ratio_scale)
        if converged:
            break

    theta_norm = float(np.linalg.norm(theta)) or 1.0
    projected_model = Model(theta_norm, (model.up, model.down), start=model.start)
    projection = build_single_channel_fit(log_ratios / (2 * theta_norm), projected_model, trace_offsets)
    return TapSolution(theta * math.sqrt(snr) / theta_norm, projection, expected_states, converged)


def _estimate_snr(squared_norm: float, state_square_sum: float, effective_count: float, k: int) -> float:
    """Return the s at which the free energy is stationary, or 0 if there is no positive one.

    With `squared_norm` S = ‖Σ mᵢXᵢ‖² and `state_square_sum` Q = Σ m², it solves S·(k + sQ) = Q·(k + ns)².
    """
    if squared_norm <= k * state_square_sum or effective_count <= 0:
        return 0.0
    vertex = squared_norm / (2 * effective_count) - k  # of the quadratic in ns
    return (vertex + math.sqrt(vertex**2 + k * (squared_norm / state_square_sum - k))) / effective_count
