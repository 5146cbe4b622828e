"""Projection on the linear discriminant, and a fit reduced to what its diagnostics need."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ghmm_bayes.estimation.em.cross_products import compute_conditional_means, get_lag_input_mask
from ghmm_bayes.inference.backward_pass import draw_path
from ghmm_bayes.inference.initial_state_filters import run_filter_mixture
from ghmm_bayes.inference.kim_filter import FilterResult, smooth_backward
from ghmm_bayes.inference.linear.projection import compute_innovations, project_observations
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.utils.validation import FloatArray, IntArray, Seed


@dataclass(frozen=True, eq=False)
class ProjectedFit:
    """Transformed observations with their model, which give the same posterior of the states as the original.

    Attributes
    ----------
    observations : Observations
        If `Model.is_linear`, a single channel with centre 0 and noise variance 1. Otherwise all d channels.
    model : Model
        It describes `observations`, so it has no `power`, `lattice`, `gains` or `hum`.
    """

    observations: Observations
    model: Model

    @cached_property
    def filter_result(self) -> FilterResult:
        """The output of the forward filter."""
        return run_filter_mixture(self.observations, self.model).merge()

    def compute_smoothed_proba(self) -> FloatArray:
        """Return the (n,) probabilities P(ηᵢ = +1 | X), from `filter_result`."""
        result = self.filter_result
        return smooth_backward(result.proba, result.backward_proba, self.observations.trace_offsets)

    def iterate_paths(self, seed: Seed) -> Iterator[IntArray]:
        """Yield an endless sequence of independent (n,) paths of −1 and +1, drawn from p(η | X)."""
        rng = np.random.default_rng(seed)
        result = self.filter_result
        while True:
            yield draw_path(result.proba, result.backward_proba, self.observations.trace_offsets, rng)

    def compute_residuals(self, path: IntArray, seed: Seed = 0) -> FloatArray:
        """Return the quantile residuals along the discriminant, given a path of the states.

        If the model holds and the path is a posterior draw, they are independent and N(0, 1).

        Parameters
        ----------
        path : (n,) array of −1 and +1
        seed : int or numpy.random.Generator, default 0
            Randomizes the residuals of a discrete family.

        Returns
        -------
        (n,) array
            NaN for an outlier, and for an observation that has no term in the likelihood.
        """
        is_lag_input = get_lag_input_mask(self.observations, self.model, self.filter_result)
        means, noise_scales = compute_conditional_means(self.observations, self.model, path, is_lag_input)
        is_inlier = self.filter_result.is_inlier
        residuals = np.full(len(path), np.nan)
        residuals[is_inlier] = self.model.emission.compute_quantile_residuals(
            self.observations.values[is_inlier],
            means[is_inlier],
            noise_scales[is_inlier],
            self.model.direction,
            np.random.default_rng(seed),
        )
        return residuals


def project_fit(observations: Observations, model: Model) -> ProjectedFit:
    """Return the `ProjectedFit` of `observations`, which are in the units of the data and have the model's channels."""
    if not model.is_linear:
        transformed_model = model.replace_unchecked(power=1.0, lattice=(0.0, 1.0), gains=None, hum=None)
        return ProjectedFit(transform_observations(observations, model), transformed_model)

    if model.ar.ndim == 2:
        # With coefficients for each channel, the projection would follow no autoregression. So the lags go first.
        values = compute_innovations(observations, model.ar)
        center = model.center
        projected_ar = np.empty(0)
    else:
        values = observations.values
        center = model.middle
        projected_ar = model.ar
    projected_theta = math.sqrt(model.snr)
    noise_sd = 2 * projected_theta if projected_theta else model.noise_root.flat[0]  # along the direction
    direction = model.weights if projected_theta else np.eye(1, model.d)[0]
    projected_values = np.empty(len(observations))
    project_observations(values, center, direction / noise_sd, projected_values)
    projected_model = Model(projected_theta, model.delta, ar=projected_ar, start=model.start)
    return build_single_channel_fit(projected_values, projected_model, observations.trace_offsets)


def build_single_channel_fit(values: FloatArray, model: Model, trace_offsets: IntArray) -> ProjectedFit:
    """Return the `ProjectedFit` of the (n,) `values`, in which NaN is missing, and their single-channel `model`."""
    return ProjectedFit(Observations(values[:, None], trace_offsets, ~np.isnan(values)), model)


def project_on_discriminant(values: FloatArray, model: Model, *, keep_units: bool = False) -> FloatArray:
    """Combine the channels into the single one that separates the states of `model` best.

    Parameters
    ----------
    values : (m, d) or (d,) array
        On the transformed scale.
    model : Model
    keep_units : bool, default False
        If True, scale the weights ``model.direction`` so that the largest has magnitude 1. A single channel is then
        unchanged up to its sign.

    Returns
    -------
    (m,) array, or float
    """
    weights = model.direction
    if keep_units:
        weights = weights / np.abs(weights).max()
    return values @ weights
