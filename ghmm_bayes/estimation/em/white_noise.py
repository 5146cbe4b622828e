"""The EM step for white Gaussian noise that is the same in both states.

It gives the same update as the general step of `steps`. It needs only the linear smoother and a few sums, so it is far
faster.
"""

import numpy as np

from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.em.transitions import update_chain
from ghmm_bayes.inference.linear.sufficient_statistics import run_e_step
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import WeightedMoments

_NO_VALUES = np.empty(0)


def run_white_noise_step(data: TrainingData, model: Model) -> tuple[float, Model]:
    """Return the log-likelihood of `model`, whose `cov` is a (d, d) matrix, and the model after one EM step.

    With mᵢ = E[ηᵢ | X] and v = Σ mᵢ(Xᵢ − X̄), the M-step is

        θ = v / (n·(1 − m̄²)),    center = X̄ − θ·m̄,    cov = (scatter − θvᵀ) / n,

    after which the correlations of cov are shrunk.
    """
    n = data.n
    values = data.observations.values
    precision = np.linalg.inv(model.cov)
    weights = 2 * precision @ model.theta
    statistics = run_e_step(values, data.trace_offsets, model.center, weights, model.chain, data.mean)

    # Σ (Xᵢ − center − ηᵢθ)ᵀ cov⁻¹ (Xᵢ − center − ηᵢθ) without its cross term, which `log_evidence` accounts for.
    mean_offset = data.mean - model.center
    constant_terms = mean_offset @ precision @ mean_offset + model.theta @ precision @ model.theta
    quadratic_form = (precision * data.scatter).sum() + n * constant_terms
    log_constant = model.emission.compute_log_constant(values)
    log_likelihood = statistics.log_evidence - quadratic_form / 2 + n * log_constant + data.log_jacobian

    state_sum = statistics.state_sum
    theta = statistics.state_weighted_sum / max(n - state_sum**2 / n, 1e-9)
    center = data.mean - theta * state_sum / n
    residual_scatter = data.scatter - np.outer(theta, statistics.state_weighted_sum)
    state_counts = np.array([n - state_sum, n + state_sum]) / 2
    # With equal scales and no tails, the M-step of the emission reads only the total scatter, the counts and the floor.
    moments = WeightedMoments(
        state_counts=state_counts,
        weighted_counts=state_counts,
        scatter=np.array([residual_scatter, 0 * residual_scatter]),
        means=_NO_VALUES,
        min_variances=data.min_scatter_variances,
    )
    emission = model.emission.run_m_step(
        moments, has_unequal_scales=False, squared_distances=_NO_VALUES, responsibilities=_NO_VALUES
    )
    next_model = model.replace_unchecked(center=center, theta=theta, cov=emission.cov)
    return log_likelihood, update_chain(next_model, statistics.transition_counts, data.trace_offsets)
