"""Detection of sinusoidal interference (hum) as lines in the periodogram of the residuals."""

import math
from itertools import pairwise

import numpy as np

from ghmm_bayes.estimation.em.training_data import TrainingData, thin_observations
from ghmm_bayes.model.nuisance import Hum, build_sinusoid_basis
from ghmm_bayes.utils.validation import FloatArray, IntArray

_MAX_LINES = 12
_MIN_CYCLES = 6  # in the longest trace; a slower wave is drift
_BACKGROUND_BINS = 32  # the median power of this many bins on each side is the background of a line
_SIDE_LOBE_BINS = 6  # a peak this close to a higher one is its side lobe
_MAX_RESIDUAL_IQRS = 5  # a residual farther from the median is a spike


def estimate_hum(data: TrainingData, signal: FloatArray, *, is_required: bool) -> Hum | None:
    """Add any significant spectral lines to the hum of `data`, and estimate the amplitudes of all in each trace.

    Parameters
    ----------
    data : TrainingData
    signal : (len(data.observations), d) array
        The expected contribution of the states, which is subtracted first.
    is_required : bool
        If no line is significant, take the highest peak anyway.

    Returns
    -------
    Hum or None
        None if there are no lines.
    """
    frequencies = [] if data.transform.hum is None else list(data.transform.hum.frequencies)
    residuals = _remove_spikes(data.observations.values - signal)
    new_frequencies = _find_spectral_lines(residuals, data.trace_offsets, is_required)
    frequencies += new_frequencies[: _MAX_LINES - len(frequencies)]
    if not frequencies:
        return None
    return _fit_amplitudes(data, _remove_spikes(data.restore_hum() - signal), np.array(frequencies))


def _fit_amplitudes(data: TrainingData, residuals: FloatArray, frequencies: FloatArray) -> Hum:
    """Regress each trace of `residuals` on the sinusoids. A ridge penalty keeps a short trace solvable."""
    basis = build_sinusoid_basis(frequencies, np.arange(data.observations.lengths.max()))
    trace_amplitudes = []
    for start, end in pairwise(data.trace_offsets):
        observed = data.observations.observed[start:end]
        design_matrix = basis[: end - start][observed]
        normal_matrix = design_matrix.T @ design_matrix + np.eye(design_matrix.shape[1])
        trace_amplitudes.append(np.linalg.solve(normal_matrix, design_matrix.T @ residuals[start:end][observed]))
    cos, sin = np.split(np.array(trace_amplitudes), 2, axis=1)
    return Hum(frequencies, cos, sin)


def _remove_spikes(residuals: FloatArray) -> FloatArray:
    """Return the residuals minus their median, with 0 in place of spikes and of missing values."""
    lower, median, upper = np.nanquantile(thin_observations(residuals), [0.25, 0.5, 0.75], axis=0)
    centered = residuals - median
    max_deviation = np.where(upper > lower, _MAX_RESIDUAL_IQRS * (upper - lower), np.inf)
    return np.where(np.abs(centered) <= max_deviation, centered, 0)


def _find_spectral_lines(residuals: FloatArray, trace_offsets: IntArray, is_required: bool) -> list[float]:
    """Return the frequencies of the significant peaks, in cycles per observation, the most prominent first."""
    max_length = int(np.diff(trace_offsets).max())
    if max_length < 4 * _BACKGROUND_BINS or not residuals.any():
        return []
    standardized = residuals / residuals.std(axis=0).clip(1e-300)
    long_traces = [trace for trace in np.split(standardized, trace_offsets[1:-1]) if len(trace) > max_length / 4]
    tapered_traces = [(trace - trace.mean(axis=0)) * np.hanning(len(trace))[:, None] for trace in long_traces]
    fft_length = 1 << (max_length - 1).bit_length()  # the next power of two
    power = np.zeros(fft_length // 2 + 1)
    for trace in tapered_traces:
        power += (np.abs(np.fft.rfft(trace, fft_length, axis=0)) ** 2).sum(axis=1)

    # The maximum of m exponential variables is about log₂ m times their median. The factor allows for the noise in the
    # estimate of that median.
    min_prominence = 2.5 * math.log(len(power)) / math.log(2)
    peaks = _find_peaks(power, 0 if is_required else min_prominence / 4)
    prominences = _compute_prominences(power, peaks[peaks >= _MIN_CYCLES * fft_length / max_length])
    ranked_peaks = sorted(prominences, key=lambda peak: prominences[peak], reverse=True)[:_MAX_LINES]
    lines = [peak for peak in ranked_peaks if prominences[peak] > min_prominence]
    if is_required and not lines:
        lines = ranked_peaks[:1]
    return [_refine_frequency(tapered_traces, peak / fft_length, 1 / fft_length) for peak in lines]


def _find_peaks(power: FloatArray, min_ratio: float) -> IntArray:
    """Return the bins of the local maxima that exceed `min_ratio` times the median of their block of bins."""
    block_medians = np.median(power[1:].reshape(-1, _BACKGROUND_BINS), axis=1).repeat(_BACKGROUND_BINS)
    interior = power[1:-1]
    is_local_maximum = (interior > power[:-2]) & (interior >= power[2:])
    return 1 + np.flatnonzero(is_local_maximum & (interior > min_ratio * block_medians[:-1]))


def _compute_prominences(power: FloatArray, peaks: IntArray) -> dict[int, float]:
    """Map each of the `peaks` that is not a side lobe to the ratio of its power to its background."""
    prominences = {}
    for peak in peaks:
        half_width = min(peak - 1, _BACKGROUND_BINS)
        main_lobe = power[peak - min(half_width, _SIDE_LOBE_BINS) : peak + _SIDE_LOBE_BINS + 1]
        if power[peak] == main_lobe.max():
            prominences[peak] = power[peak] / np.median(power[peak - half_width : peak + half_width + 1])
    return prominences


def _refine_frequency(tapered_traces: list[FloatArray], frequency: float, bin_width: float) -> float:
    """Move `frequency` to the maximum of its line, by two steps of parabolic interpolation of the log-power."""
    time_indices = np.arange(max(len(trace) for trace in tapered_traces))
    for step in (bin_width / 2, bin_width / 8):
        trial_frequencies = frequency + step * np.arange(-1, 2)
        basis = np.exp(2j * np.pi * np.outer(trial_frequencies, time_indices))
        power = np.zeros(3)
        for trace in tapered_traces:
            power += (np.abs(basis[:, : len(trace)] @ trace) ** 2).sum(axis=1)
        below, current, above = np.log(power)
        curvature = max(2 * current - above - below, 1e-12)
        frequency += step * np.clip((above - below) / (2 * curvature), -2, 2)
    return frequency
