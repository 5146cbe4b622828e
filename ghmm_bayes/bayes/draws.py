"""The interface through which state probabilities, predictions and checks are computed from posterior draws.

`model_draws` implements it for the built-in model, and `user_draws` for a `TwoStateHMM` variable in a custom model.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ghmm_bayes.inference.backward_pass import BackwardChain
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_integer

type ParameterArrays = dict[str, FloatArray]  # the value of each parameter, or its draws along a leading axis


class PathSample(NamedTuple):
    """A state path drawn from p(η | X), with the quantities that a predictive check derives from it."""

    path: IntArray  # (n,) −1 and +1
    residuals: FloatArray  # (n,) standardized, along the direction that separates the states; NaN if missing
    exit_proba: FloatArray  # (n,) probability of a flip out of the state at each observation


class Draw(ABC):
    """One draw of the parameters, together with the n observations X."""

    @abstractmethod
    def build_backward_chain(self) -> BackwardChain:
        """Return the posterior of the state path, given these parameters."""

    @abstractmethod
    def compute_smoothed_proba(self) -> FloatArray:
        """Return the (n,) probabilities P(ηᵢ = +1 | X)."""

    @abstractmethod
    def compute_pointwise_log_likelihood(self) -> FloatArray:
        """Return the (n,) log-densities log p(Xᵢ | X₁…Xᵢ₋₁), with 0 for an observation that has no term."""

    @abstractmethod
    def sample_one_step_ahead(self, rng: np.random.Generator) -> FloatArray:
        """Return an (n, d) array whose element i is a draw from p(Xᵢ | X₁…Xᵢ₋₁)."""

    @abstractmethod
    def sample_path(self, rng: np.random.Generator, *, use_replicate: bool) -> PathSample:
        """Draw a path given X or, with `use_replicate`, given new data that have the same missing observations."""


class Draws(ABC):
    """A sample of parameter draws, with the chains concatenated.

    Attributes
    ----------
    observations : Observations
        The data, as float64 and in their own units.
    draw_count : int
        Total over all chains.
    """

    observations: Observations
    draw_count: int

    @abstractmethod
    def get_draw(self, index: int) -> Draw:
        """Return the draw at `index`, which is in [0, draw_count)."""

    def find_likelihood_indices(self) -> IntArray:
        """Return the (m,) indices of the observations that have a term in the likelihood."""
        return np.flatnonzero(self.observations.observed)

    def round_to_support(self, values: FloatArray) -> FloatArray:
        """Return the (m, d) observed `values` so that a discrete one compares equal to a prediction of that value."""
        return values

    def select_indices(self, max_count: int | None = None) -> IntArray:
        """Return the indices of all draws, or of at most `max_count` evenly spaced ones."""
        count = self.draw_count
        if max_count is not None:
            count = min(check_integer("draws", max_count), count)
        return np.linspace(0, self.draw_count - 1, count).round().astype(int)

    def iterate_draws(self, max_count: int | None = None) -> Iterator[Draw]:
        """Iterate over the draws at `select_indices`."""
        return (self.get_draw(index) for index in self.select_indices(max_count))
