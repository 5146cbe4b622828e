"""Emission distributions: the distribution of an observation given its conditional mean.

Everything that differs between families is an attribute or method of `Emission`, or a branch of the two kernels at the
end of this module. Other modules do not test a family's name.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ghmm_bayes.model import student_t
from ghmm_bayes.model.covariance import shrink_covariance
from ghmm_bayes.utils.jit import inline_kernel, kernel, no_alloc_inline_kernel
from ghmm_bayes.utils.validation import BoolArray, FloatArray

STATE_SIGNS = np.array([-1.0, 1.0])  # η at index 0 and 1 of every axis over states
MIN_MEAN = 1e-9  # of a count, and of either outcome of a binary value
_GAUSSIAN_CODE, _POISSON_CODE, _BERNOULLI_CODE = range(3)
_MAX_SCALE_RATIO = 1e4
_MAX_POISSON_MEAN = 200  # counts with a larger mean are practically Gaussian

type Lattice = tuple[float, float]  # (zero, step): the integer k is recorded as zero + step·k


class CompiledEmission(NamedTuple):
    """An `Emission` in the form that kernels take."""

    code: int  # identifies the family
    tails: float
    min_mean: float  # floor of a discrete family's mean
    log_scale_ratio: float
    whitening: FloatArray  # (d, d) inverse of the Cholesky factor of `cov`


class WeightedMoments(NamedTuple):
    """The sufficient statistics of `Emission.run_m_step`. An axis of length 2 runs over the states."""

    state_counts: FloatArray  # (2,) expected numbers of observations
    weighted_counts: FloatArray  # (2,) the same, weighted by `Emission.compute_em_weights`
    scatter: FloatArray  # (2, d, d) weighted sums of the outer products of the residuals
    means: FloatArray  # (2, d)
    min_variances: FloatArray  # (d,) floor that the resolution of the data sets


@dataclass(frozen=True, eq=False)
class Emission:
    """Base class of the emission families. Its defaults suit a discrete family without free parameters.

    Several methods take `squared_distances`, the second result of `compute_log_kernel` for each observation and pair of
    states, with `responsibilities`, the posterior probabilities of those pairs, in the same shape.

    Attributes
    ----------
    cov : (d, d) array
        Scale matrix of a continuous family. A discrete family uses only its size.
    tails : float
        Degrees of freedom of Student's t, or the size of the negative binomial. Infinity means neither.
    scale_ratio : float
        Noise scale in state +1 over that in state −1.
    """

    cov: FloatArray
    tails: float = math.inf
    scale_ratio: float = 1.0

    code: ClassVar[int]
    is_discrete: ClassVar[bool] = True
    support: ClassVar[str]  # for error messages
    max_mean: ClassVar[float] = math.inf
    tails_description: ClassVar[str | None] = None  # a format string for `tails`; None if the family has no `tails`
    is_saturated: ClassVar[bool] = False  # it fits any distribution on its support, so no other family need be tried

    @classmethod
    def find_lattice(cls, values: FloatArray, resolution: FloatArray) -> Lattice | None:
        """Return the lattice that maps all (n, d) non-missing `values` into the support, or None if there is none.

        `resolution` is the (d,) smallest difference between two values of each channel.
        """
        return None

    @classmethod
    def is_candidate(cls, values: FloatArray, lattice: Lattice) -> bool:
        """Return whether model selection should try this family on (n, d) `values` that lie on `lattice`."""
        return True

    def compile(self, min_mean: float) -> CompiledEmission:
        """Return the argument of `compute_log_kernel` and `draw_count`, with `min_mean` as the floor of the mean."""
        whitening = np.linalg.inv(np.linalg.cholesky(self.cov))
        return CompiledEmission(self.code, self.tails, min_mean, math.log(self.scale_ratio), whitening)

    def is_outside_support(self, values: FloatArray) -> BoolArray:
        """Return the (n, d) mask of the `values` that have probability 0. NaN is not among them."""
        return np.zeros(values.shape, bool)

    def compute_log_constant(self, values: FloatArray) -> float | FloatArray:
        """Return the term of the log-density that does not depend on the mean: a scalar, or (n,) for (n, d) values."""
        return 0.0

    def compute_em_weights(self, squared_distances: FloatArray) -> float | FloatArray:
        """Return the weights of the observations in the M-step's regression, which downweight the tails."""
        return 1.0

    def run_m_step(
        self,
        moments: WeightedMoments,
        has_unequal_scales: bool,
        squared_distances: FloatArray,
        responsibilities: FloatArray,
    ) -> Emission:
        """Return the emission distribution with updated `cov`, `tails` and `scale_ratio`."""
        return self

    def compute_tails_z_score(self, squared_distances: FloatArray, responsibilities: FloatArray) -> float:
        """Return the z-score of a test of infinite `tails` against finite."""
        return 0.0

    def count_parameters(self) -> int:
        """Return the number of free parameters, for BIC."""
        return int(self.tails < math.inf)

    def draw_observations(
        self, means: FloatArray, noise: FloatArray, compiled: CompiledEmission, rng: np.random.Generator
    ) -> FloatArray:
        """Draw (n, d) observations with these `means`. A continuous family adds `noise`; a discrete one uses `rng`."""
        with rng.bit_generator.lock:
            return _draw_counts(compiled, means.ravel(), rng).reshape(means.shape)

    def compute_variances(self, means: FloatArray) -> FloatArray:
        """Return the (2, d) squared noise scales of the states with these (2, d) `means`."""
        raise NotImplementedError

    def compute_snr(self, means: FloatArray) -> float:
        """Return (E[λ | +1] − E[λ | −1])/4, for the log-likelihood ratio λ of states with these (2, d) `means`."""
        raise NotImplementedError

    def compute_quantile_residuals(
        self,
        values: FloatArray,
        means: FloatArray,
        noise_scales: FloatArray,
        direction: FloatArray,
        rng: np.random.Generator,
    ) -> FloatArray:
        """Return (n,) quantile residuals along one direction, which are N(0, 1) if the model holds.

        Parameters
        ----------
        values, means, noise_scales : (n, d) arrays
            The observations, their conditional means, and their noise scales relative to `cov`.
        direction : (d,) array
            Weights that combine the channels.
        rng : numpy.random.Generator
            Randomizes the residuals of a discrete family.
        """
        from scipy.special import ndtri

        proba_below, proba_up_to = self.compute_cdf(values, means)
        uniforms = rng.uniform(proba_below, np.maximum(proba_up_to, proba_below))
        channel_residuals = ndtri(uniforms.clip(1e-16, 1 - 1e-16))
        variances = self.compute_variances(means.mean(axis=0).clip(MIN_MEAN, None))
        weights = direction * np.sqrt(variances.clip(MIN_MEAN))
        return channel_residuals @ weights / np.linalg.norm(weights)

    def compute_cdf(self, values: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return P(X < value) and P(X ≤ value) for a discrete family. All four arrays have shape (n, d)."""
        raise NotImplementedError


class GaussianEmission(Emission):
    """Gaussian noise, or Student's t with `tails` degrees of freedom. State η has the scale cov·scale_ratio^η."""

    code = _GAUSSIAN_CODE
    is_discrete = False
    support = "real numbers"
    tails_description = "Student's t with {:.3g} degrees of freedom"

    def compute_log_constant(self, values: FloatArray) -> float:
        tails_term = 0.0 if self.tails == math.inf else student_t.compute_log_normalizer(self.tails, len(self.cov))
        return tails_term - np.linalg.slogdet(2 * np.pi * self.cov)[1] / 2

    def compute_em_weights(self, squared_distances: FloatArray) -> float | FloatArray:
        if self.tails == math.inf:
            return 1.0
        return (self.tails + len(self.cov)) / (self.tails + squared_distances)

    def run_m_step(
        self,
        moments: WeightedMoments,
        has_unequal_scales: bool,
        squared_distances: FloatArray,
        responsibilities: FloatArray,
    ) -> Emission:
        scale_ratio = self._estimate_scale_ratio(moments) if has_unequal_scales else 1.0
        pooled_scatter = moments.scatter[0] * scale_ratio + moments.scatter[1] / scale_ratio
        # Dividing by the sum of the weights instead of by n has the same fixed point, and converges faster
        # (Kent, Tyler and Vardi 1994).
        cov = pooled_scatter / moments.weighted_counts.sum()
        min_variances = moments.min_variances * max(scale_ratio, 1 / scale_ratio)
        np.fill_diagonal(cov, np.maximum(cov.diagonal(), min_variances))
        tails = self.tails
        if tails < math.inf:
            tails = student_t.update_degrees_of_freedom(tails, len(cov), squared_distances, responsibilities)
        return GaussianEmission(shrink_covariance(cov, moments.state_counts.sum()), tails, scale_ratio)

    def _estimate_scale_ratio(self, moments: WeightedMoments) -> float:
        precision = np.linalg.inv(self.cov)
        sums_of_squares = (precision * moments.scatter).sum(axis=(1, 2)) / len(self.cov)
        # One pseudo-observation at the common scale keeps a state from collapsing on a few observations.
        relative_variances = (sums_of_squares + 1) / (moments.weighted_counts + 1)
        min_relative_variance = (moments.min_variances / self.cov.diagonal()).max()
        negative_variance, positive_variance = relative_variances.clip(min_relative_variance)
        scale_ratio = math.sqrt(positive_variance / negative_variance)
        return min(max(scale_ratio, 1 / _MAX_SCALE_RATIO), _MAX_SCALE_RATIO)

    def compute_tails_z_score(self, squared_distances: FloatArray, responsibilities: FloatArray) -> float:
        # Mardia's kurtosis test. Clipping limits the influence of a few outliers.
        d = len(self.cov)
        n = responsibilities.sum()
        clipped_distances = squared_distances.clip(max=4 * d + 40)
        weighted_distances = responsibilities * clipped_distances
        normalization = (d / max(weighted_distances.sum(), 1e-150)) ** 2
        kurtosis = np.vdot(weighted_distances, clipped_distances) * n * normalization
        return (kurtosis - d * (d + 2)) / math.sqrt(8 * d * (d + 2) / n)

    def count_parameters(self) -> int:
        return super().count_parameters() + int(self.scale_ratio != 1) + len(self.cov)

    def draw_observations(
        self, means: FloatArray, noise: FloatArray, compiled: CompiledEmission, rng: np.random.Generator
    ) -> FloatArray:
        return means + noise

    def compute_variances(self, means: FloatArray) -> FloatArray:
        return np.outer(self.scale_ratio**STATE_SIGNS, self.cov.diagonal())

    def compute_snr(self, means: FloatArray) -> float:
        d = len(self.cov)
        ratio = self.scale_ratio
        gap = means[1] - means[0]
        distance = math.sqrt(gap @ np.linalg.solve(self.cov, gap))
        if self.tails < math.inf:
            return student_t.integrate_snr(distance, ratio**STATE_SIGNS, self.tails, d)
        return (distance**2 * (ratio + 1 / ratio) + d * (ratio - 1 / ratio) ** 2) / 8

    def compute_quantile_residuals(
        self,
        values: FloatArray,
        means: FloatArray,
        noise_scales: FloatArray,
        direction: FloatArray,
        rng: np.random.Generator,
    ) -> FloatArray:
        from scipy.special import ndtri, stdtr

        residuals = (values - means) / noise_scales @ direction / math.sqrt(direction @ self.cov @ direction)
        if self.tails == math.inf:
            return residuals
        tail_proba = stdtr(self.tails, -np.abs(residuals))
        return -np.sign(residuals) * ndtri(tail_proba.clip(1e-300))


class PoissonEmission(Emission):
    """Independent counts in each channel. With finite `tails` they are negative binomial, of variance μ + μ²/tails."""

    code = _POISSON_CODE
    support = "counts"
    tails_description = "negative binomial with size {:.3g}"

    @classmethod
    def find_lattice(cls, values: FloatArray, resolution: FloatArray) -> Lattice | None:
        # The step need not be 1: rates are counts divided by the width of a bin.
        for approximate_step in (resolution.min(), 1.0):
            if approximate_step > 0 and values.min() >= 0 and values.max() < 1e6 * approximate_step:
                step = values.max() / max(round(values.max() / approximate_step), 1)
                counts = values / step
                if np.abs(counts - counts.round()).max() < 1e-5:
                    return 0.0, float(step)
        return None

    @classmethod
    def is_candidate(cls, values: FloatArray, lattice: Lattice) -> bool:
        return bool(values.mean() < _MAX_POISSON_MEAN * lattice[1])

    def is_outside_support(self, values: FloatArray) -> BoolArray:
        return (values < 0) | (values % 1 > 0)

    def compute_log_constant(self, values: FloatArray) -> FloatArray:
        from scipy.special import gammaln

        log_terms = -gammaln(values + 1)
        if self.tails < math.inf:
            log_terms += gammaln(values + self.tails) - gammaln(self.tails) - values * math.log(self.tails)
        return log_terms.sum(axis=1)

    def run_m_step(
        self,
        moments: WeightedMoments,
        has_unequal_scales: bool,
        squared_distances: FloatArray,
        responsibilities: FloatArray,
    ) -> Emission:
        if self.tails == math.inf:
            return self
        # The method of moments for 1/tails, with each state weighted by the precision of its excess variance.
        means = moments.means.clip(MIN_MEAN)
        state_counts = moments.state_counts[:, None]
        excess_scatter = np.diagonal(moments.scatter, axis1=1, axis2=2) - state_counts * means
        weights = (means / self.compute_variances(means)) ** 2
        dispersion = (weights * excess_scatter).sum() / (weights * state_counts * means**2).sum()
        return PoissonEmission(self.cov, 1 / max(dispersion, 1 / student_t.MAX_DEGREES_OF_FREEDOM))

    def compute_tails_z_score(self, squared_distances: FloatArray, responsibilities: FloatArray) -> float:
        # The squared distances are Pearson's statistics, whose mean is d for Poisson counts.
        n = responsibilities.sum()
        mean = np.vdot(responsibilities, squared_distances) / n
        variance = max(np.vdot(responsibilities, (squared_distances - mean) ** 2) / n, 2)
        return (mean - len(self.cov)) / math.sqrt(variance / n)

    def compute_variances(self, means: FloatArray) -> FloatArray:
        return means + means**2 / self.tails

    def compute_snr(self, means: FloatArray) -> float:
        natural_parameters = np.log(means.clip(MIN_MEAN)) - np.log1p(means / self.tails)
        return _compute_exponential_family_snr(means, natural_parameters)

    def compute_cdf(self, values: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        from scipy.special import betainc, gammaincc

        upper_limits = np.array([values, values + 1])  # exclusive
        means = means.clip(MIN_MEAN)
        if self.tails == math.inf:
            proba_below, proba_up_to = gammaincc(upper_limits, means)
        else:
            proba_below, proba_up_to = betainc(self.tails, upper_limits, self.tails / (self.tails + means))
        return np.where(values > 0, proba_below, 0), proba_up_to


class BernoulliEmission(Emission):
    """Independent binary values in each channel."""

    code = _BERNOULLI_CODE
    support = "zeros and ones"
    max_mean = 1.0
    is_saturated = True

    @classmethod
    def find_lattice(cls, values: FloatArray, resolution: FloatArray) -> Lattice | None:
        minimum = values.min()
        maximum = values.max()
        if ((values == minimum) | (values == maximum)).all():
            return float(minimum), float(maximum - minimum)
        return None

    def is_outside_support(self, values: FloatArray) -> BoolArray:
        return np.abs(values * (1 - values)) > 0

    def compute_variances(self, means: FloatArray) -> FloatArray:
        return means * (1 - means)

    def compute_snr(self, means: FloatArray) -> float:
        proba = means.clip(MIN_MEAN, 1 - MIN_MEAN)
        return _compute_exponential_family_snr(means, np.log(proba / (1 - proba)))

    def compute_cdf(self, values: FloatArray, means: FloatArray) -> tuple[FloatArray, FloatArray]:
        zero_proba = 1 - means.clip(MIN_MEAN, 1 - MIN_MEAN)
        return zero_proba * values, np.where(values > 0, 1, zero_proba)


# The keys are the values of `Model.family`.
EMISSION_FAMILIES: dict[str, type[Emission]] = {
    "gaussian": GaussianEmission,
    "poisson": PoissonEmission,
    "bernoulli": BernoulliEmission,
}


def _compute_exponential_family_snr(means: FloatArray, natural_parameters: FloatArray) -> float:
    return float((means[1] - means[0]) @ (natural_parameters[1] - natural_parameters[0])) / 4


@no_alloc_inline_kernel
def compute_log_kernel(
    emission: CompiledEmission, values: FloatArray, means: FloatArray, noise_scales: FloatArray, state_sign: float
) -> tuple[float, float]:
    """Evaluate the emission distribution at one observation.

    Parameters
    ----------
    emission : CompiledEmission
    values, means : (d,) arrays
        The observation and its conditional mean.
    noise_scales : (d,) array
        Factors on the noise scale of a continuous family. They exceed 1 where lagged observations are missing.
    state_sign : float
        −1 or +1.

    Returns
    -------
    log_kernel : float
        The log-density minus `Emission.compute_log_constant`.
    squared_distance : float
        The squared Mahalanobis distance from the mean, Pearson's statistic for counts, or 0 for binary values.
    """
    d = len(values)
    log_kernel = 0.0
    squared_distance = 0.0
    if emission.code == _GAUSSIAN_CODE:
        for j in range(d):
            whitened_residual = 0.0
            for k in range(j + 1):
                whitened_residual += emission.whitening[j, k] * ((values[k] - means[k]) / noise_scales[k])
            squared_distance += whitened_residual * whitened_residual
            if noise_scales[j] != 1:
                log_kernel -= np.log(noise_scales[j])
        if emission.log_scale_ratio:
            squared_distance = squared_distance * np.exp(-state_sign * emission.log_scale_ratio)
            log_kernel = log_kernel - state_sign * d * emission.log_scale_ratio / 2
        if emission.tails == np.inf:
            return log_kernel - squared_distance / 2, squared_distance
        return log_kernel - (emission.tails + d) / 2 * np.log1p(squared_distance / emission.tails), squared_distance
    for j in range(d):
        value = values[j]
        mean = max(means[j], emission.min_mean)
        if emission.code == _BERNOULLI_CODE:
            mean = min(mean, 1 - emission.min_mean)
            log_kernel += np.log(mean if value else 1 - mean)
        else:
            squared_distance += (value - mean) ** 2 / mean
            log_kernel += value * np.log(mean) if value else 0.0
            is_poisson = emission.tails == np.inf
            log_kernel -= mean if is_poisson else (value + emission.tails) * np.log1p(mean / emission.tails)
    return log_kernel, squared_distance


@inline_kernel
def draw_count(emission: CompiledEmission, mean: float, rng: np.random.Generator) -> float:
    """Draw one value with this `mean` from a discrete family."""
    mean = max(mean, emission.min_mean)
    if emission.code == _BERNOULLI_CODE:
        return 1.0 if rng.random() < min(mean, 1 - emission.min_mean) else 0.0
    if emission.tails < np.inf:  # the negative binomial is a gamma mixture of Poisson distributions
        mean = rng.gamma(emission.tails, mean / emission.tails)
    return float(rng.poisson(mean))


@kernel
def _draw_counts(emission: CompiledEmission, means: FloatArray, rng: np.random.Generator) -> FloatArray:
    return np.array([draw_count(emission, mean, rng) for mean in means])
