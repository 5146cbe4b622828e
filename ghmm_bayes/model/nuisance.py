"""Nuisance components of a recording: sinusoidal interference, per-trace gains and outliers.

A *trace* is one independent sequence of observations.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ghmm_bayes.utils.validation import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Hum:
    """Sinusoidal interference, such as mains hum.

    At time index t of a trace it adds Σₗ cos[l]·cos(2π·frequencies[l]·t) + sin[l]·sin(2π·frequencies[l]·t).

    Attributes
    ----------
    frequencies : (frequency_count,) array
        In cycles per observation.
    cos, sin : (1 or trace_count, frequency_count, d) arrays
        Amplitudes, which give each trace its own phase. A first axis of length 1 applies to every trace.
    """

    frequencies: FloatArray
    cos: FloatArray
    sin: FloatArray

    def to_dict(self) -> dict[str, FloatArray]:
        """Return the dict that ``Model(hum=...)`` takes. Its keys are stored in ``fit.json`` and in posteriors."""
        return {"frequencies": self.frequencies, "cos": self.cos, "sin": self.sin}

    def evaluate(self, trace_offsets: IntArray, start_index: int = 0) -> FloatArray:
        """Return the (n, d) interference for the traces at `trace_offsets`, each starting at time `start_index`."""
        trace_count = len(trace_offsets) - 1
        if len(self.cos) not in (1, trace_count):
            raise ValueError(
                f"hum has amplitudes for {len(self.cos)} traces, but X has {trace_count}; pass matching lengths="
            )
        time_indices = start_index + np.arange(np.diff(trace_offsets).max())
        basis = build_sinusoid_basis(self.frequencies, time_indices)
        amplitudes = np.concatenate([self.cos, self.sin], axis=1)
        segments = []
        for trace, (start, end) in enumerate(pairwise(trace_offsets)):
            trace_amplitudes = amplitudes[trace if len(amplitudes) > 1 else 0]
            segments.append(basis[: end - start] @ trace_amplitudes)
        return np.concatenate(segments)


def build_sinusoid_basis(frequencies: FloatArray, time_indices: IntArray) -> FloatArray:
    """Return the (m, 2·f) design matrix of f `frequencies` at m `time_indices`: the cosines, then the sines."""
    phases = 2 * np.pi * np.outer(time_indices, frequencies)
    return np.hstack([np.cos(phases), np.sin(phases)])


def expand_gains(gains: FloatArray, trace_offsets: IntArray) -> FloatArray:
    """Return the (n, 1) gain of each observation, from the (trace_count,) `gains` of the traces at `trace_offsets`."""
    trace_count = len(trace_offsets) - 1
    if len(gains) != trace_count:
        raise ValueError(f"gains has values for {len(gains)} traces, but X has {trace_count}; pass matching lengths=")
    return np.repeat(gains, np.diff(trace_offsets))[:, None]


@dataclass(frozen=True, eq=False)
class Outliers:
    """A contamination model: an observation is replaced at random by a draw from N(mean, diag(sd²)).

    Attributes
    ----------
    share : (2,) array
        Probability of replacement in state −1 and in state +1.
    mean, sd : (d,) arrays
    """

    share: FloatArray
    mean: FloatArray
    sd: FloatArray

    def to_dict(self) -> dict[str, FloatArray]:
        """Return the dict that ``Model(outliers=...)`` takes. Its keys are stored in ``fit.json`` and in posteriors."""
        return {"share": self.share, "mean": self.mean, "sd": self.sd}

    def compute_log_densities(self, values: FloatArray) -> FloatArray:
        """Return the (n,) log-densities of the (n, d) `values` under the outlier distribution."""
        with np.errstate(over="ignore"):
            squared_distances = (((values - self.mean) / self.sd) ** 2).sum(axis=1)
        return -np.log(self.sd * np.sqrt(2 * np.pi)).sum() - squared_distances / 2
