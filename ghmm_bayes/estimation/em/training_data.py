"""`TrainingData`: a recording after a fixed transform, with the summary statistics that EM reuses.

A *trace* is one of several independent sequences that share a model. The *lattice* is the offset and the step that map
recorded values to integer counts. *Hum* is sinusoidal interference, such as that from the mains.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ghmm_bayes.estimation.noise_spec import GAUSSIAN_FAMILY
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import EMISSION_FAMILIES, Lattice
from ghmm_bayes.model.nuisance import Hum, expand_gains
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray

MIN_RELATIVE_VARIANCE = 1e-12  # of the noise, relative to the squared spread of its channel
_THINNED_VALUE_COUNT = 20_000
_THINNED_OBSERVATION_COUNT = 2000
_SUBSAMPLE_SEGMENT_COUNT = 6


@dataclass(frozen=True, eq=False)
class Transform:
    """The parameters of `Model` that map recorded values to the transformed scale. The defaults are the identity."""

    power: float = 1.0
    lattice: Lattice = (0.0, 1.0)
    gains: FloatArray | None = None
    hum: Hum | None = None

    def count_parameters(self) -> int:
        """Return the number of free parameters, for BIC."""
        count = 0
        if self.power != 1:
            count += 1
        if self.gains is not None:
            count += len(self.gains) - 1  # their geometric mean is 1
        if self.hum is not None:
            count += self.hum.frequencies.size + 2 * self.hum.cos.size
        return count


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Observations on the transformed scale. EM holds their `transform` fixed, so its models do not include it.

    Attributes
    ----------
    observations : Observations
        Of dtype float64, after `transform`.
    family : str
        The emission family of the models that are fitted to these data.
    transform : Transform
    log_jacobian : float
        The term that converts a log-likelihood of `observations` to a log-density of the recorded values. It makes the
        fits to different transforms of one recording comparable.
    resolution : float or (d,) array
        Quantization step of each channel on the transformed scale, or 0.
    """

    observations: Observations
    family: str = GAUSSIAN_FAMILY
    transform: Transform = field(default_factory=Transform)
    log_jacobian: float = 0.0
    resolution: FloatArray | float = 0.0

    @classmethod
    def from_channel(cls, values: FloatArray, trace_offsets: IntArray, resolution: float = 0.0) -> TrainingData:
        """Return continuous data with one channel, from the (n,) `values`, in which NaN is missing."""
        observations = Observations(np.ascontiguousarray(values[:, None]), trace_offsets, ~np.isnan(values))
        return cls(observations, resolution=resolution)

    @property
    def trace_offsets(self) -> IntArray:
        """(trace_count + 1,) offsets of the traces."""
        return self.observations.trace_offsets

    @property
    def is_discrete(self) -> bool:
        """Whether `family` is discrete."""
        return EMISSION_FAMILIES[self.family].is_discrete

    @cached_property
    def observed_values(self) -> FloatArray:
        """(n, d) non-missing observations."""
        values = self.observations.values
        observed = self.observations.observed
        return values if observed.all() else values[observed]

    @property
    def n(self) -> int:
        """Number of non-missing observations. ``len(observations)`` includes the missing ones."""
        return len(self.observed_values)

    @property
    def d(self) -> int:
        """Number of channels."""
        return self.observations.d

    @property
    def bic_penalty(self) -> float:
        """The penalty of BIC for one parameter, in units of log-likelihood: log(n)/2."""
        return math.log(self.n) / 2

    @cached_property
    def mean(self) -> FloatArray:
        """(d,) mean of each channel."""
        return self.observed_values.mean(axis=0)

    @cached_property
    def scatter(self) -> FloatArray:
        """(d, d) scatter matrix Σ (Xᵢ − mean)(Xᵢ − mean)ᵀ."""
        centered = self.observed_values - self.mean
        return centered.T @ centered

    @cached_property
    def spread(self) -> FloatArray:
        """(d,) interquartile range of each channel, or its standard deviation if that range is 0."""
        lower, upper = np.quantile(thin_observations(self.observed_values), [0.25, 0.75], axis=0)
        return np.where(upper > lower, upper - lower, np.sqrt(self.scatter.diagonal() / self.n))

    @cached_property
    def min_variances(self) -> FloatArray:
        """(d,) floor of the noise variance. With an sd below half the resolution, a state collapses on one value."""
        return np.maximum(np.square(self.resolution) / 4, MIN_RELATIVE_VARIANCE * self.spread**2)

    @cached_property
    def min_scatter_variances(self) -> FloatArray:
        """(d,) floor of a variance that is computed from `scatter`, whose rounding error a huge spike inflates."""
        return np.maximum(self.min_variances, MIN_RELATIVE_VARIANCE * self.scatter.diagonal() / self.n)

    def build_null_model(self) -> Model:
        """Return the model with one state and white noise that has the mean and covariance of these data."""
        cov = np.eye(self.d) if self.is_discrete else self.scatter / self.n + np.diag(self.min_variances)
        return Model(np.zeros(self.d), (0.5, 0.5)).replace_unchecked(center=self.mean, cov=cov, family=self.family)

    def restore_hum(self) -> FloatArray:
        """Return the values of `observations` as they were before any hum was subtracted."""
        if self.transform.hum is None:
            return self.observations.values
        return self.observations.values + self.transform.hum.evaluate(self.trace_offsets)

    def subtract_hum(self, hum: Hum) -> TrainingData:
        """Return these data with `hum` subtracted, in place of any earlier estimate of it."""
        observations = self.observations.replace_values(self.restore_hum() - hum.evaluate(self.trace_offsets))
        return replace(self, observations=observations, transform=replace(self.transform, hum=hum))

    def divide_by_gains(self, gains: FloatArray) -> TrainingData:
        """Return these data, which must be untransformed, with each trace divided by its (trace_count,) `gains`."""
        observation_gains = expand_gains(gains, self.trace_offsets)
        log_jacobian = -self.d * float(np.log(observation_gains[self.observations.observed]).sum())
        observations = self.observations.replace_values(self.observations.values / observation_gains)
        return TrainingData(observations, self.family, Transform(gains=gains), log_jacobian, self.resolution)

    def select_segments(self, total_length: int) -> TrainingData:
        """Return about `total_length` observations, in evenly spaced segments that each become a trace.

        The result has no `transform` or `log_jacobian`, so its likelihoods compare only with one another.
        """
        segment_length = total_length // _SUBSAMPLE_SEGMENT_COUNT
        last_start = len(self.observations) - segment_length
        segment_starts = np.linspace(0, last_start, _SUBSAMPLE_SEGMENT_COUNT).astype(int)
        indices = (segment_starts[:, None] + np.arange(segment_length)).ravel()
        is_trace_start = np.isin(indices, self.trace_offsets)
        is_trace_start[::segment_length] = True
        trace_offsets = np.append(np.flatnonzero(is_trace_start), len(indices))
        segments = Observations(self.observations.values[indices], trace_offsets, self.observations.observed[indices])
        return TrainingData(segments, self.family, resolution=self.resolution)


def thin_observations(values: FloatArray) -> FloatArray:
    """Return a view of evenly spaced observations of the (n,) or (n, d) `values`, few enough to sort quickly."""
    stride = 1 + min(values.size // _THINNED_VALUE_COUNT, len(values) // _THINNED_OBSERVATION_COUNT)
    return values[::stride]
