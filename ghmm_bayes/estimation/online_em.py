"""Online estimation of θ and δ in the standard model, in bounded memory.

The standard model is Xᵢ = θηᵢ + N(0, I), where the state ηᵢ = ±1 flips with probability δ at each step.

Observations accumulate in a buffer, and the model is refitted whenever their number has grown by a quarter. When the
buffer is full, there are two cases. If a fit to it rejects the one-state null model, it is reduced to EM's sufficient
statistics and emptied. Otherwise its entries are merged in pairs. That keeps a slowly switching signal and halves the
noise variance, so a weak signal is eventually detected.
"""

import math
from dataclasses import dataclass

import numpy as np

from ghmm_bayes.estimation.standard_model import fit_standard_model
from ghmm_bayes.inference.linear.sufficient_statistics import run_e_step
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray, IntArray

# These two bound the memory.
_BUFFER_CAPACITY = 4096  # in blocks
_MAX_BATCH_LENGTH = 512  # in observations

_MIN_FIT_OBSERVATIONS = 16  # fewer are assumed to share one state


@dataclass(frozen=True)
class _AccumulatedStatistics:
    """EM's sufficient statistics for θ and δ."""

    state_weighted_sum: FloatArray | float = 0.0  # (d,) Σ E[ηᵢ | X]·Xᵢ
    observed_count: float = 0.0
    flip_count: float = 0.0  # expected
    transition_count: float = 0.0

    def __add__(self, other: _AccumulatedStatistics) -> _AccumulatedStatistics:
        return _AccumulatedStatistics(
            self.state_weighted_sum + other.state_weighted_sum,
            self.observed_count + other.observed_count,
            self.flip_count + other.flip_count,
            self.transition_count + other.transition_count,
        )

    def estimate_model(self) -> Model:
        """Run the M-step. A pseudo-count of 0.5 keeps δ positive before the first flip."""
        theta = self.state_weighted_sum / max(self.observed_count, 1)
        delta = (self.flip_count + 0.5) / (self.transition_count + 1)
        return Model(theta, delta)


class OnlineEstimator:
    """Estimates the standard model from batches of observations with `d` channels.

    The estimator sets the length of each batch, so its models do not depend on the chunks in which the data arrive.

    Attributes
    ----------
    model : Model
        The current estimate. Initially θ is 0.
    observation_count : int
        Number of observations so far, including the missing ones.
    """

    def __init__(self, d: int) -> None:
        self.model = Model(np.zeros(d), 0.5)
        self.observation_count = 0
        self._has_two_states = False
        self._count_at_last_fit = 0
        self._label_weighted_sum = np.zeros(d)  # Σ labelᵢ·Xᵢ, which fixes the sign of θ
        self._flushed_statistics = _AccumulatedStatistics()  # of the observations that have left the buffer

        # Each entry of the buffer is the sum of a block of consecutive observations, and their non-missing count.
        self._block_length = 1
        self._block_sums = np.zeros((_BUFFER_CAPACITY, d))
        self._block_counts = np.zeros(_BUFFER_CAPACITY)
        self._buffered_count = 0  # in observations

    @property
    def batch_length(self) -> int:
        """Number of observations that the next call of `update` must receive."""
        free_capacity = self._block_length * _BUFFER_CAPACITY - self._buffered_count
        return min(max(self.observation_count // 4, 1), _MAX_BATCH_LENGTH, free_capacity)

    def update(self, values: FloatArray, labels: IntArray) -> None:
        """Add a batch, and refit `model` if that is due.

        Parameters
        ----------
        values : (batch_length, d) array
            An observation with a NaN is missing.
        labels : (batch_length,) array of −1 and +1
            The labels that were reported for these observations.
        """
        self._append_to_buffer(values, labels)
        if self._buffered_count == self._block_length * _BUFFER_CAPACITY:
            statistics = self._refit()
            if self._has_two_states:
                self._flush_buffer(statistics)
            else:
                self._merge_block_pairs()
        elif self.observation_count >= self._count_at_last_fit + max(self._count_at_last_fit // 4, 1):
            self._refit()

    def _append_to_buffer(self, values: FloatArray, labels: IntArray) -> None:
        observed = ~np.isnan(values).any(axis=1)
        zero_filled = np.where(observed[:, None], values, 0)
        self._label_weighted_sum += labels @ zero_filled
        block_indices = (self._buffered_count + np.arange(len(values))) // self._block_length
        block_starts = np.flatnonzero(np.diff(block_indices, prepend=-1))
        updated_blocks = block_indices[block_starts]
        sums = np.add.reduceat(zero_filled, block_starts) if self._block_length > 1 else zero_filled
        self._block_sums[updated_blocks] += sums
        self._block_counts[updated_blocks] += np.add.reduceat(observed, block_starts, dtype=float)
        self.observation_count += len(values)
        self._buffered_count += len(values)

    def _refit(self) -> _AccumulatedStatistics:
        """Update `model` by one EM step, and return the statistics of all observations so far."""
        self._count_at_last_fit = self.observation_count
        block_count = math.ceil(self._buffered_count / self._block_length)
        counts = self._block_counts[:block_count]
        observed_count = counts.sum()
        if not observed_count:
            return self._flushed_statistics
        with np.errstate(invalid="ignore"):  # an empty block becomes NaN, and the others have unit noise variance
            scaled_sums = self._block_sums[:block_count] / np.sqrt(counts[:, None])
        blocks = Observations(scaled_sums, np.array([0, block_count]))
        theta_scale = math.sqrt(observed_count / np.count_nonzero(counts))  # θ of a block over θ of an observation

        theta, delta = self._estimate_block_parameters(blocks, theta_scale)
        if theta @ self._label_weighted_sum < 0:  # prevents label switching
            theta = -theta
        origin = np.zeros(blocks.d)
        block_statistics = run_e_step(scaled_sums, blocks.trace_offsets, origin, 2 * theta, (delta, delta, 0.5), origin)
        statistics = self._flushed_statistics + _AccumulatedStatistics(
            state_weighted_sum=theta_scale * block_statistics.state_weighted_sum,
            observed_count=observed_count,
            flip_count=block_statistics.transition_counts[:2, 0].sum(),
            transition_count=self._buffered_count - 1,
        )
        self.model = statistics.estimate_model()
        return statistics

    def _estimate_block_parameters(self, blocks: Observations, theta_scale: float) -> tuple[FloatArray, float]:
        """Return θ and δ of the scaled block sums, for the E-step. A full fit also updates `_has_two_states`."""
        if self._flushed_statistics.observed_count:
            return theta_scale * self.model.theta, self.model.up
        if self.observation_count < _MIN_FIT_OBSERVATIONS:
            return np.nanmean(blocks.values, axis=0), 0.5 / (self.observation_count + 1)
        estimate = fit_standard_model(blocks)
        self._has_two_states = estimate.evidence == "clear"
        return estimate.model.theta, estimate.model.up

    def _flush_buffer(self, statistics: _AccumulatedStatistics) -> None:
        self._flushed_statistics = statistics
        self._block_length = 1
        self._block_sums[:] = 0
        self._block_counts[:] = 0
        self._buffered_count = 0

    def _merge_block_pairs(self) -> None:
        for buffer in (self._block_sums, self._block_counts):
            buffer[: _BUFFER_CAPACITY // 2] = buffer[0::2] + buffer[1::2]
            buffer[_BUFFER_CAPACITY // 2 :] = 0
        self._block_length *= 2
