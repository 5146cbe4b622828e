"""Draws of the built-in model. Each draw is a `Model`, so the package's own inference routines apply to it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from ghmm_bayes.bayes.builtin.coefficients import replace_sampled_coefficients
from ghmm_bayes.bayes.draws import Draw, Draws, ParameterArrays, PathSample
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_fit
from ghmm_bayes.inference import posterior
from ghmm_bayes.inference.backward_pass import BackwardChain
from ghmm_bayes.inference.initial_state_filters import FilterMixture, run_filter_mixture
from ghmm_bayes.inference.linear.projection import compute_innovations, find_complete_lag_mask
from ghmm_bayes.model import MAX_DELTA, MIN_DELTA, Model
from ghmm_bayes.model.autoregression import is_stationary, stabilize_coefficients
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.model.simulation import apply_measurement_effects, draw_white_noise, scale_innovations, simulate_model
from ghmm_bayes.utils.validation import FloatArray, IntArray


class ModelDraws(Draws):
    """Draws of the built-in model.

    Parameters
    ----------
    observations : Observations
    initial_model : Model
        Supplies the parameters that are not sampled.
    parameters : dict of (draw_count, ...) arrays
        The sampled parameters, as `build_model_for_draw` takes them.
    """

    def __init__(self, observations: Observations, initial_model: Model, parameters: ParameterArrays) -> None:
        self.observations = observations
        self.initial_model = initial_model
        self.parameters = parameters
        self.draw_count = len(next(iter(parameters.values())))

    def get_draw(self, index: int) -> ModelDraw:
        return ModelDraw(self.observations, build_model_for_draw(self.initial_model, self.parameters, index))

    def find_likelihood_indices(self) -> IntArray:
        # Only if `is_linear` does the likelihood condition on the observations that start a trace or follow a gap.
        lag_count = len(self.initial_model.ar) if self.initial_model.is_linear else 0
        return np.flatnonzero(find_complete_lag_mask(self.observations, lag_count))

    def round_to_support(self, values: FloatArray) -> FloatArray:
        if not self.initial_model.noise_structure.is_discrete:
            return values
        # A recorded 0.3 differs from the predicted 3 · 0.1 in its last bit.
        origin, step = self.initial_model.lattice
        return self.initial_model.to_units(np.round((values - origin) / step))


def build_model_for_draw(initial_model: Model, parameters: ParameterArrays, index: int) -> Model:
    """Return `initial_model` with its sampled parameters replaced by those of one draw.

    Parameters
    ----------
    initial_model : Model
    parameters : dict of (draw_count, ...) arrays
        Keyed by their names in a posterior. Derived quantities among them are ignored.
    index : int
    """
    draw = {name: draws[index] for name, draws in parameters.items()}
    changes: dict[str, Any] = {name: draw[name] for name in ("theta", "center") if name in draw}
    changes |= {name: float(draw[name]) for name in ("start", "scale_ratio", "tails") if name in draw}
    if "delta" in draw:
        delta = np.clip(draw["delta"], MIN_DELTA, MAX_DELTA)
        changes["delta"] = tuple(delta.tolist()) if delta.ndim else float(delta)
    if "sigma" in draw:
        changes["cov"] = _build_covariance(initial_model, draw["sigma"], draw.get("correlation"))
    model = initial_model.replace_unchecked(**changes)
    coefficient_blocks = [draw[name] for name in ("ar", "drift") if name in draw]
    if coefficient_blocks:
        return _make_stationary(replace_sampled_coefficients(model, np.concatenate(coefficient_blocks)))
    return model


def _build_covariance(initial_model: Model, sigma: FloatArray, correlations: FloatArray | None) -> FloatArray:
    """Return the covariance of a draw, from its (d,) noise sd and any (d(d − 1)/2,) sampled `correlations`."""
    if initial_model.cov.ndim == 1:
        return sigma**2
    if correlations is not None:
        lower_triangle = np.eye(len(sigma)) / 2
        lower_triangle[np.tril_indices(len(sigma), -1)] = correlations
        return (lower_triangle + lower_triangle.T) * np.outer(sigma, sigma)
    # The draw rescales each whitened channel: cov = root·diag(scale²)·rootᵀ, whose diagonal is sigma².
    root = initial_model.noise_root
    squared_scales = solve_triangular(root**2, sigma**2, lower=True)
    return root * squared_scales @ root.T


def _make_stationary(model: Model) -> Model:
    """Return `model` with a stationary autoregression. The prior excludes only a unit root at frequency 0."""
    lag_count = len(model.ar)
    if is_stationary(model.coefficients, lag_count):
        return model
    coefficients = stabilize_coefficients(model.coefficients, lag_count).T
    if model.ar.ndim == 1:
        coefficients = coefficients[:, 0]
    return model.replace_unchecked(ar=coefficients[:lag_count].copy(), drift=coefficients[lag_count:].copy())


@dataclass(frozen=True)
class ModelDraw(Draw):
    """One draw of the built-in model."""

    observations: Observations
    model: Model

    @cached_property
    def _filter_mixture(self) -> FilterMixture:
        return run_filter_mixture(transform_observations(self.observations, self.model), self.model)

    @cached_property
    def _projected_fit(self) -> ProjectedFit:
        return project_fit(self.observations, self.model)

    def build_backward_chain(self) -> BackwardChain:
        if not self.model.theta.any():
            raise ValueError("idata is the posterior of the null model (two_states=False), which has no flips")
        return posterior.build_backward_chain(self.observations, self.model)

    def compute_smoothed_proba(self) -> FloatArray:
        return posterior.compute_smoothed_proba(self.observations, self.model)

    def compute_pointwise_log_likelihood(self) -> FloatArray:
        return self._filter_mixture.log_densities

    def sample_one_step_ahead(self, rng: np.random.Generator) -> FloatArray:
        model = self.model
        n = len(self.observations)
        filters = self._filter_mixture.filters
        components = self._sample_mixture_components(rng)
        previous_state_indices = self._sample_previous_states(components, rng)
        eta = self._sample_transitions(previous_state_indices, rng)

        means = model.middle + np.outer(eta, model.theta)
        if not model.is_linear:
            lag_contributions = np.array([component.lag_contributions for component in filters])
            means += lag_contributions[components, np.arange(n), previous_state_indices]
        elif model.noise_structure.has_lags:
            # An observation minus its innovation is the contribution of its lags.
            innovations = compute_innovations(self.observations, model.ar)
            means += model.center - model.middle + self.observations.values - innovations

        white_noise = draw_white_noise(rng, n, model.d)
        noise = filters[0].noise_scales * scale_innovations(white_noise, model, eta, rng)
        values = model.emission.draw_observations(means, noise, model.compiled_emission, rng)
        return apply_measurement_effects(values, model, eta, self.observations.trace_offsets, rng)

    def _sample_mixture_components(self, rng: np.random.Generator) -> IntArray:
        """Draw for each observation the index of a component of the filter mixture, given the earlier observations."""
        mixture = self._filter_mixture
        _, _, start_proba = self.model.chain
        last_component_proba = np.roll(mixture.weights[-1], 1)
        last_component_proba[self._first_indices] = start_proba
        is_last_component = rng.random(len(self.observations)) < last_component_proba
        return np.where(is_last_component, len(mixture.filters) - 1, 0)

    def _sample_previous_states(self, components: IntArray, rng: np.random.Generator) -> IntArray:
        """Draw ηᵢ₋₁ given X₁…Xᵢ₋₁, as 0 for −1 and 1 for +1. At the start of a trace, draw the initial state."""
        n = len(self.observations)
        filters = self._filter_mixture.filters
        filtered_proba = np.array([component.proba for component in filters])
        positive_proba = np.roll(filtered_proba, 1, axis=1)[components, np.arange(n)]
        if len(filters) == 1:
            _, _, start_proba = self.model.chain
            positive_proba[self._first_indices] = start_proba
        else:  # each of the two components conditions on one initial state
            positive_proba[self._first_indices] = components[self._first_indices]
        return np.where(rng.random(n) < positive_proba, 1, 0)

    def _sample_transitions(self, previous_state_indices: IntArray, rng: np.random.Generator) -> IntArray:
        """Draw each ηᵢ, as −1 or +1, given ηᵢ₋₁. No transition precedes the first observation of a trace."""
        was_positive = previous_state_indices == 1
        is_flip = rng.random(len(was_positive)) < np.where(was_positive, self.model.down, self.model.up)
        is_flip[self._first_indices] = False
        return np.where(was_positive != is_flip, 1, -1)

    @property
    def _first_indices(self) -> IntArray:
        """(trace_count,) index of the first observation of each trace."""
        return self.observations.trace_offsets[:-1]

    def simulate_replicate(self, rng: np.random.Generator) -> FloatArray:
        """Return a new (n, d) data set, with the same trace lengths and no missing observation."""
        values, _ = simulate_model(self.model, self.observations.trace_offsets, rng)
        return values

    def sample_path(self, rng: np.random.Generator, *, use_replicate: bool) -> PathSample:
        projected_fit = self._projected_fit
        if use_replicate:
            projected_model = projected_fit.model
            trace_offsets = self.observations.trace_offsets
            values, _ = simulate_model(projected_model, trace_offsets, rng)
            values[~projected_fit.observations.observed] = np.nan
            replicate = transform_observations(Observations(values, trace_offsets), projected_model)
            projected_fit = ProjectedFit(replicate, projected_model)
        path = next(projected_fit.iterate_paths(rng))
        residuals = projected_fit.compute_residuals(path, rng)
        return PathSample(path, residuals, np.where(path > 0, self.model.down, self.model.up))
