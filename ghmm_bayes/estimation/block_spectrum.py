"""The spectrum of the block means, for blocks of k = 1, 2, 4, … observations with N(0, I) noise.

Averaging k observations keeps a slowly switching signal and divides the noise variance by k. If the ℓ block means are
the columns of X̃, the top eigenvector of X̃X̃ᵀ/ℓ estimates the direction of θ, and its eigenvalue about ‖θ‖² + 1/k.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincc

from ghmm_bayes.model import Model
from ghmm_bayes.utils.jit import kernel
from ghmm_bayes.utils.validation import FloatArray

_SIGNIFICANCE_LEVEL = 0.01  # of the test against pure noise, over all block sizes together

# The Tracy–Widom distribution is close to a shifted gamma distribution (Chiani 2014).
_TRACY_WIDOM_SHAPE = 46.446
_TRACY_WIDOM_SCALE = 0.186054
_TRACY_WIDOM_SHIFT = 9.84801


@dataclass(frozen=True)
class BlockSpectrum:
    """The extreme eigenvalues of X̃X̃ᵀ/ℓ at one block size, and its top eigenvector.

    Attributes
    ----------
    k : int
        Number of observations in a block.
    block_count : int
        ℓ.
    max_eigenvalue, min_eigenvalue : float
    direction : (d,) array
        The top eigenvector. It has unit norm, and its entry of largest magnitude is positive.
    """

    k: int
    block_count: int
    max_eigenvalue: float
    min_eigenvalue: float
    direction: FloatArray

    @property
    def aspect_ratio(self) -> float:
        """γ = d/ℓ."""
        return self.direction.size / self.block_count

    @property
    def spike(self) -> float:
        """The signal-to-noise ratio h of a block mean, corrected for the upward bias of `max_eigenvalue`.

        In the spiked covariance model, k·max_eigenvalue = (1 + h)(1 + γ/h). Below the edge (1 + √γ)² of the noise's
        spectrum there is no solution, and the result is 0.
        """
        aspect_ratio = self.aspect_ratio
        excess = self.k * self.max_eigenvalue - 1 - aspect_ratio
        if excess > 2 * math.sqrt(aspect_ratio):
            return excess * (1 + math.sqrt(1 - 4 * aspect_ratio / excess / excess)) / 2
        return 0.0

    @property
    def attenuated_theta(self) -> FloatArray:
        """(d,) estimate of θ, which is not corrected for the flips inside blocks; see `compute_block_attenuation`."""
        return self.direction * math.sqrt(self.spike / self.k)

    @property
    def initial_delta(self) -> float:
        """A starting value of δ for this time scale: one flip in four blocks."""
        return 0.25 / self.k

    @property
    def initial_model(self) -> Model:
        """The standard model with `attenuated_theta` and `initial_delta`."""
        return Model(self.attenuated_theta, self.initial_delta)

    @property
    def direction_error(self) -> float:
        """The squared sine between `direction` and θ that the spiked covariance model predicts: γ(1 + 1/h)/(h + γ)."""
        spike = self.spike
        if not spike:
            return 1.0
        return self.aspect_ratio * (1 + 1 / spike) / (spike + self.aspect_ratio)

    @property
    def p_value(self) -> float:
        """The probability that pure N(0, I) noise gives at least this `max_eigenvalue`."""
        d = self.direction.size
        wishart_eigenvalue = self.k * self.max_eigenvalue * self.block_count
        if min(d, self.block_count) == 1:  # the only nonzero eigenvalue has a χ² distribution
            return float(gammaincc(d * self.block_count / 2, wishart_eigenvalue / 2))
        # The centring and scaling of Ma (2012).
        root_count = math.sqrt(self.block_count - 0.5)
        root_d = math.sqrt(d - 0.5)
        location = (root_count + root_d) ** 2
        scale = (root_count + root_d) * (1 / root_count + 1 / root_d) ** (1 / 3)
        statistic = (wishart_eigenvalue - location) / scale
        return float(gammaincc(_TRACY_WIDOM_SHAPE, max(statistic + _TRACY_WIDOM_SHIFT, 0) / _TRACY_WIDOM_SCALE))


def iterate_block_means(values: NDArray[Any]) -> Iterator[tuple[int, FloatArray]]:
    """Yield k = 1, 2, 4, … with the (n // k, d) means of the complete blocks of the non-missing (n, d) `values`."""
    k = 1
    block_means = np.asarray(values, dtype=float)
    while len(block_means):
        yield k, block_means
        k *= 2
        block_means = _average_pairs(np.ascontiguousarray(block_means))


@kernel
def _average_pairs(values: FloatArray) -> FloatArray:
    means = np.empty((len(values) // 2, values.shape[1]))
    for i in range(len(means)):
        for j in range(values.shape[1]):
            means[i, j] = (values[2 * i, j] + values[2 * i + 1, j]) / 2
    return means


def is_power_of_four(k: int) -> bool:
    """Return whether the block size `k`, a power of two, is among 1, 4, 16, …, the sizes from which EM starts."""
    return k.bit_length() % 2 == 1


def compute_spectrum(k: int, block_means: FloatArray) -> BlockSpectrum:
    """Return the spectrum of the (ℓ, d) means of blocks of `k` observations, from the smaller Gram matrix."""
    block_count, d = block_means.shape
    if d <= block_count:
        eigenvalues, eigenvectors = np.linalg.eigh(block_means.T @ block_means / block_count)
        direction = eigenvectors[:, -1]
        min_eigenvalue = float(eigenvalues[0])
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(block_means @ block_means.T / block_count)
        direction = eigenvectors[:, -1] @ block_means
        min_eigenvalue = 0.0
    norm = math.sqrt(direction @ direction) or 1.0
    largest_entry = direction[np.abs(direction).argmax()]
    direction = direction / math.copysign(norm, largest_entry)
    return BlockSpectrum(k, block_count, float(eigenvalues[-1]), min_eigenvalue, direction)


def compute_spectra(values: NDArray[Any]) -> list[BlockSpectrum]:
    """Return the spectra of the non-missing (n, d) `values` at k = 1, 2, 4, …, up to n."""
    return [compute_spectrum(k, block_means) for k, block_means in iterate_block_means(values)]


def select_significant_spectra(spectra: list[BlockSpectrum]) -> list[BlockSpectrum]:
    """Return the `spectra` that reject pure noise after a Bonferroni correction, the most accurate direction first."""
    corrected_level = _SIGNIFICANCE_LEVEL / len(spectra)
    significant_spectra = [spectrum for spectrum in spectra if spectrum.p_value < corrected_level and spectrum.spike]
    return sorted(significant_spectra, key=lambda spectrum: spectrum.direction_error)


def select_best_spectrum(spectra: list[BlockSpectrum]) -> BlockSpectrum:
    """Return the first of `select_significant_spectra` or, if none is significant, the one of smallest p-value."""
    significant_spectra = select_significant_spectra(spectra)
    if significant_spectra:
        return significant_spectra[0]
    return min(spectra, key=lambda spectrum: spectrum.p_value)


def compute_block_attenuation(k: int, delta: float) -> float:
    """Return the factor by which flips inside a block of `k` observations reduce ‖θ‖².

    It is E[η̄²] = (k + 2·Σⱼ (k − j)(1 − 2δ)ʲ)/k², where η̄ is the mean state in the block and j runs from 1 to k − 1.
    """
    if k * delta < 1e-4:  # the closed form would lose its precision by cancellation
        return 1 - 2 * delta * (k - 1 / k) / 3
    decay_rate = 2 * delta
    correlation = 1 - decay_rate
    return ((1 + correlation) / decay_rate - 2 * correlation * (1 - correlation**k) / (k * decay_rate**2)) / k


def estimate_initial_theta(values: NDArray[Any]) -> FloatArray:
    """Return a nonzero (d,) starting value of θ from the non-missing (n, d) `values`, even if they look like noise."""
    spectrum = select_best_spectrum(compute_spectra(values))
    squared_norm = spectrum.spike / spectrum.k or spectrum.max_eigenvalue
    return spectrum.direction * math.sqrt(squared_norm)
