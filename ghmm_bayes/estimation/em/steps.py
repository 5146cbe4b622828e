"""The E-step and the M-step for any noise model.

In this module n counts all observations, including the missing ones. An axis of length 2 runs over the states −1 and
+1. Where there are two such axes, the previous state comes first.
"""

from typing import NamedTuple

import numpy as np

from ghmm_bayes.estimation.em.cross_products import compute_expected_products, get_lag_input_mask
from ghmm_bayes.estimation.em.regression import LagStructure, Regression
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.em.transitions import update_chain
from ghmm_bayes.inference.backward_pass import count_transitions
from ghmm_bayes.inference.kim_filter import compute_pair_proba, run_kim_filter, smooth_backward
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import WeightedMoments
from ghmm_bayes.model.nuisance import Outliers
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import BoolArray, FloatArray, IntArray

MAX_OUTLIER_FRACTION = 0.25  # a larger fraction of the observations is a state
_OUTLIER_PSEUDO_COUNT = 0.1
_MAX_LOG_DENSITY_RATIO = 300  # prevents overflow


class PathDistribution(NamedTuple):
    """A Markov distribution of the path of the states."""

    proba: FloatArray  # (n,) P(ηᵢ = +1)
    backward_proba: FloatArray  # (n, 2) P(ηᵢ₋₁ = +1 | ηᵢ); at the start of a trace, ηᵢ₋₁ is defined as ηᵢ


def build_degenerate_distribution(is_positive: BoolArray, trace_offsets: IntArray) -> PathDistribution:
    """Return the distribution that gives probability 1 to the path that is +1 where the (n,) `is_positive` holds."""
    proba = is_positive.astype(float)
    previous_proba = np.roll(proba, 1)
    backward_proba = np.column_stack([previous_proba, previous_proba])
    backward_proba[trace_offsets[:-1]] = (0, 1)
    return PathDistribution(proba, backward_proba)


class EStepResult(NamedTuple):
    """The result of `run_general_e_step`."""

    log_likelihood: float  # includes the `log_jacobian` of the data
    states: PathDistribution
    transition_counts: FloatArray  # (3, 2), as `run_forward_backward` defines them
    responsibilities: FloatArray  # (n, 2, 2) P(ηᵢ₋₁, ηᵢ, not an outlier | X); 0 without a term in the likelihood
    outlier_responsibilities: FloatArray  # (n, 2) P(ηᵢ, outlier | X)
    squared_distances: FloatArray  # (n, 2, 2) from the conditional mean; see `compute_log_kernel`
    log_densities: FloatArray  # (n,) log p(Xᵢ | X₁…Xᵢ₋₁)
    is_lag_input: BoolArray  # (n,) see `get_lag_input_mask`

    @property
    def state_counts(self) -> FloatArray:
        """(2,) expected number of observations in each state, without the outliers."""
        return np.einsum("iab->b", self.responsibilities)

    def compute_weights(self, model: Model) -> FloatArray:
        """Return the (n, 2, 2) weights of the M-step: the `responsibilities`, downweighted in the tails of `model`."""
        return self.responsibilities * model.emission.compute_em_weights(self.squared_distances)


def run_general_e_step(data: TrainingData, model: Model, states: PathDistribution | None = None) -> EStepResult:
    """Run Kim's filter and smoother.

    Parameters
    ----------
    data : TrainingData
    model : Model
        On the transformed scale of `data`.
    states : PathDistribution, optional
        Used in place of the posterior of the states, to initialize a model from given states.
    """
    observations = data.observations
    filter_result = run_kim_filter(observations, model)
    if states is None:
        proba = smooth_backward(filter_result.proba, filter_result.backward_proba, data.trace_offsets)
        states = PathDistribution(proba, filter_result.backward_proba)
    responsibilities = compute_pair_proba(states.proba, states.backward_proba)
    transition_counts = count_transitions(responsibilities, data.trace_offsets)

    if model.outliers is None:
        responsibilities[~filter_result.is_inlier] = 0
        outlier_responsibilities = np.zeros((len(observations), 2))
    else:
        responsibilities[~observations.observed] = 0
        outlier_proba = _compute_outlier_proba(observations, model.outliers, filter_result.log_emissions)
        outlier_pair_proba = responsibilities * outlier_proba
        responsibilities = responsibilities - outlier_pair_proba
        outlier_responsibilities = outlier_pair_proba[:, 0] + outlier_pair_proba[:, 1]
    return EStepResult(
        log_likelihood=filter_result.log_densities.sum() + data.log_jacobian,
        states=states,
        transition_counts=transition_counts,
        responsibilities=responsibilities,
        outlier_responsibilities=outlier_responsibilities,
        squared_distances=filter_result.squared_distances,
        log_densities=filter_result.log_densities,
        is_lag_input=get_lag_input_mask(observations, model, filter_result),
    )


def _compute_outlier_proba(observations: Observations, outliers: Outliers, log_emissions: FloatArray) -> FloatArray:
    """Return the (n, 2, 2) P(outlier | Xᵢ, ηᵢ₋₁, ηᵢ) = share·p(Xᵢ | outlier) / p(Xᵢ | ηᵢ₋₁, ηᵢ)."""
    log_densities = np.where(observations.observed, outliers.compute_log_densities(observations.values), -np.inf)
    log_density_ratios = (log_densities[:, None, None] - log_emissions).clip(max=_MAX_LOG_DENSITY_RATIO)
    return (np.exp(log_density_ratios) * outliers.share).clip(max=1)


def build_regression(data: TrainingData, model: Model, e_step: EStepResult) -> Regression:
    """Return the weighted regression of the observations on their states and on all the lags that `model` has."""
    products = compute_expected_products(
        data.observations, model, e_step.states.backward_proba, e_step.is_lag_input, e_step.compute_weights(model)
    )
    return Regression(products, model)


def run_general_m_step(
    data: TrainingData, e_step: EStepResult, regression: Regression, lag_structure: LagStructure
) -> Model:
    """Update the state means and lags, then the emission distribution, the outliers and the Markov chain.

    The result has the coefficients that `lag_structure` lists, and the other noise components of ``regression.model``.
    """
    solution = regression.solve(lag_structure)
    model = regression.build_model(lag_structure, solution)
    structure = model.noise_structure

    state_counts = e_step.state_counts
    weighted_counts = np.einsum("iab->b", e_step.compute_weights(model)) if structure.has_tails else state_counts
    moments = WeightedMoments(state_counts, weighted_counts, solution.scatter, model.locations, data.min_variances)
    emission = model.emission.run_m_step(
        moments, structure.has_unequal_scales, e_step.squared_distances, e_step.responsibilities
    )
    outliers = None
    if structure.has_outliers:
        outliers = estimate_outliers(data, e_step.outlier_responsibilities, e_step.states.proba)
    next_model = model.replace_unchecked(
        cov=emission.cov, tails=emission.tails, scale_ratio=emission.scale_ratio, outliers=outliers
    )
    return update_chain(next_model, e_step.transition_counts, data.trace_offsets)


def estimate_outliers(data: TrainingData, outlier_responsibilities: FloatArray, proba: FloatArray) -> Outliers:
    """Run the M-step of the outlier component.

    Parameters
    ----------
    data : TrainingData
    outlier_responsibilities : (n, 2) array
        P(ηᵢ, outlier | X).
    proba : (n,) array
        P(ηᵢ = +1 | X).
    """
    observed = data.observations.observed
    weights = (outlier_responsibilities[:, 0] + outlier_responsibilities[:, 1])[observed] + 1e-300
    mean = np.average(data.observed_values, axis=0, weights=weights)
    variances = np.average((data.observed_values - mean) ** 2, axis=0, weights=weights)
    # The floor is the same for every model. Otherwise a stuck sensor value would favour the model of least noise.
    sd = np.maximum(np.sqrt(variances), data.spread / 2)

    positive_count = proba @ observed
    state_counts = np.array([data.n - positive_count, positive_count])
    outlier_counts = np.einsum("ib->b", outlier_responsibilities)
    fractions = (outlier_counts + _OUTLIER_PSEUDO_COUNT) / (state_counts + 1)
    return Outliers(fractions.clip(max=MAX_OUTLIER_FRACTION), mean, sd)
