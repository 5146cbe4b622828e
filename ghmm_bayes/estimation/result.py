"""`Fit`: the result of `fit`, with its verdict and its printed report."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ghmm_bayes.estimation.diagnostics.baseline import compute_baseline
from ghmm_bayes.estimation.diagnostics.model_checks import Check, run_model_checks, select_label_affecting_failures
from ghmm_bayes.estimation.diagnostics.selection_uncertainty import (
    AlternativeIntervals,
    compute_competitor_intervals,
    compute_weak_evidence_intervals,
    widen_intervals,
)
from ghmm_bayes.estimation.diagnostics.standard_errors import build_estimates_table
from ghmm_bayes.estimation.noise_spec import describe_noise, format_noise_name
from ghmm_bayes.estimation.projected_fit import ProjectedFit
from ghmm_bayes.estimation.screening import TRANSPOSED_MESSAGE
from ghmm_bayes.metrics import compute_expected_error, find_flip_indices
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.formatting import DisplayMixin, format_estimates
from ghmm_bayes.utils.validation import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd

MAX_DISPLAYED_CHANNELS = 8  # with more, a printed report omits the values of the individual channels


@dataclass(frozen=True, eq=False, repr=False)
class Fit(DisplayMixin):
    """A fitted model, the labels that follow from it, and a verdict on whether to trust them.

    Attributes
    ----------
    model : Model
        State +1 has the higher level in the channel that separates the states best. If the levels are practically
        equal, it is the noisier state.
    labels, proba : (n,) arrays
        The smoother's labels, and P(ηᵢ = +1 | X), which is ``smooth_proba(X, model)``. With so many channels that
        maximum likelihood is biased, `proba` is corrected for each observation's influence on the estimate of θ. With
        more than 32 channels, `outliers` count as missing.
    log_likelihood : float
        Of `model`. With more than 32 channels it omits the `outliers`.
    converged : bool
        Whether the iteration converged before its limit.
    evidence : {"clear", "weak", "none"}
        The evidence of two states. It is weak if one state with correlated noise also explains the data, and none if
        one state with independent noise does. With none, the general model has θ = 0, every probability is 1/2 and
        every label is +1. The standard model still gives its best guess, with `proba` shrunk towards 1/2.
    outliers : array of int
        Indices of the observations that are more probably outliers than not.
    standard : bool
        Whether the standard model was assumed.
    """

    model: Model
    labels: IntArray
    proba: FloatArray
    log_likelihood: float
    converged: bool
    evidence: str
    outliers: IntArray
    standard: bool
    _values: NDArray[Any]  # (n, d) the model's channels of X, in the units of the data
    _projected_fit: ProjectedFit
    _is_transposed: bool
    _has_selected_lags: bool
    _reported_indices: IntArray | slice = field(default_factory=lambda: slice(None))

    def reported_on(self, rows: IntArray) -> "Fit":
        """Return a copy whose `flips`, `expected_error` and state shares count only some of the observations.

        Parameters
        ----------
        rows : (m,) array of int
            Increasing indices into X. For a `Recording`, pass its `rows`, which omit the gaps in time.

        Returns
        -------
        Fit
        """
        return replace(self, _reported_indices=rows)

    @property
    def two_states(self) -> bool:
        """Whether the evidence of two states is clear."""
        return self.evidence == "clear"

    @property
    def trusted(self) -> bool:
        """Whether the evidence is clear, the fit converged, and no check that affects the labels failed."""
        return not self._warnings

    @property
    def noise(self) -> str:
        """The noise model, in the syntax of ``fit(noise=...)``."""
        return format_noise_name(self.model)

    @property
    def flips(self) -> int:
        """Number of changes of label within traces."""
        indices = np.arange(len(self.labels))[self._reported_indices]
        trace_offsets = np.searchsorted(indices, self._projected_fit.observations.trace_offsets)
        return len(find_flip_indices(self.labels[indices], trace_offsets))

    @property
    def expected_error(self) -> float:
        """Expected fraction of wrong labels, if the fitted model is true."""
        return compute_expected_error(self.proba[self._reported_indices])

    @cached_property
    def checks(self) -> list[Check]:
        """The goodness-of-fit checks, each with its `name`, whether it `passed`, and a `sentence`."""
        has_gains = self.model.noise_structure.has_gains
        return run_model_checks(self._projected_fit, self.proba, standard=self.standard, has_gains=has_gains)

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """Levels, snr, flip probabilities and flips, each with its `se` and a 95% interval from `low` to `high`.

        The intervals of snr, up and down also cover the competing noise models that the data do not reject, and `notes`
        says when that widens them. Each `se`, and every other interval, assumes the selected noise model.

        If ``model.start`` was estimated, it has a row too. It raises ValueError if `evidence` is "none".
        """
        if self.evidence == "none":
            raise ValueError("the data show no evidence of two states, so there are no levels or flips to estimate")
        table = build_estimates_table(self.model, self._projected_fit, self.proba, self.flips, standard=self.standard)
        if self._alternative_intervals is None:
            return table
        return widen_intervals(table, self._alternative_intervals)

    @cached_property
    def states(self) -> "pd.DataFrame":
        """For each state and channel: its `share` of the observations, its fitted `level`, and a `mean` and `sd`.

        The last two describe the recorded values, weighted by the probability of the state. They include any drift or
        hum, and exclude the outliers.
        """
        import pandas as pd

        is_included = self._projected_fit.observations.observed.copy()
        is_included[self.outliers] = False
        values = self._values[is_included]
        tables = []
        for state, level, state_proba in zip((-1, 1), self.model.levels, (1 - self.proba, self.proba), strict=True):
            weights = state_proba[is_included] + 1e-300  # the sum of the weights must be positive
            mean = np.average(values, axis=0, weights=weights)
            variance = np.average((values - mean) ** 2, axis=0, weights=weights)
            columns = {
                "state": state,
                "channel": self._channel_numbers,
                "share": state_proba[self._reported_indices].mean(),
                "level": level,
                "mean": mean,
                "sd": np.sqrt(variance),
            }
            tables.append(pd.DataFrame(columns))
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def baseline(self) -> FloatArray | None:
        """The (n, d) drift and hum that the model removes, after `power` or `lattice`. None if it has neither."""
        return compute_baseline(self._projected_fit, self.model, self.labels)

    @property
    def verdict(self) -> str:
        """A statement of whether to trust the labels, with the reasons. It opens with "Trusted" or "Not trusted"."""
        if self._warnings:
            return " ".join(["Not trusted.", *self._warnings])
        return (
            f"Trusted: there is clear evidence of two states, and about {self.expected_error:.3%} of labels are wrong."
        )

    @property
    def notes(self) -> list[str]:
        """Messages: the reasons in `verdict`, then a description of the fit, then any other checks that failed."""
        return [*self._warnings, *self._build_details()]

    def build_sections(self) -> "list[str | pd.DataFrame]":
        """Return the paragraphs and tables of the printed report: the verdict, a title, the tables and the notes."""
        model_name = "Standard model" if self.standard else f"General model, with {self.noise} noise,"
        observation_count = len(self.labels[self._reported_indices])
        title = f"{model_name} fitted to {observation_count:,} observations of {self.model.d} channel(s)."
        if self.evidence == "none":
            return [self.verdict, title, *self._build_details()]
        if not self.trusted:
            title += f" If it is true, about {self.expected_error:.3%} of labels are wrong."
        return [self.verdict, title, *self._build_tables(), *self._build_details()]

    @property
    def _channel_numbers(self) -> IntArray:
        """(d,) one-based numbers of the model's channels among the columns of X."""
        return np.add(self.model.columns or range(self.model.d), 1)

    @property
    def has_competing_noise_model(self) -> bool:
        """Whether the data fail to reject another noise model, under which the snr differs.

        :meta private:
        """
        return self._alternative_intervals is not None

    @cached_property
    def _alternative_intervals(self) -> AlternativeIntervals | None:
        """The intervals under the noise models that were neither selected nor rejected, or None if there are none."""
        if not self._has_selected_lags or self.evidence == "none":
            return None
        if self.evidence == "weak":
            return compute_weak_evidence_intervals(self._projected_fit)
        if not self.model.noise_structure.has_lags or self.model.jumps is None:
            return None
        observations = Observations(np.asarray(self._values, float), self._projected_fit.observations.trace_offsets)
        return compute_competitor_intervals(observations, self.model)

    @cached_property
    def _warnings(self) -> list[str]:
        """The reasons not to trust the labels."""
        warnings = []
        if self._is_transposed:
            warnings.append(TRANSPOSED_MESSAGE)
        if self.evidence == "weak":
            warnings.append("Correlated noise would explain the data too, so the evidence of two states is weak.")
        elif self.evidence == "none":
            warnings.append("No evidence of two states: one state with independent noise explains the data.")
        if not self.converged:
            warnings.append("The fit did not converge, so its estimates are provisional.")
        if self.two_states:
            failures = select_label_affecting_failures(self.checks, self._projected_fit, self.labels)
            warnings.extend(check.sentence for check in failures)
        return warnings

    def _build_details(self) -> list[str]:
        """Return the notes that are not among the `_warnings`."""
        details = []
        if not self.standard:
            details.append(describe_noise(self.model))
        if self.evidence == "none":
            details.append("The labels are only a guess." if self.model.theta.any() else "Every probability is 1/2.")
        if self._alternative_intervals is not None:
            details.append(self._alternative_intervals.message)
        if self.model.columns:
            details.append(
                f"Only column(s) {self._channel_numbers.tolist()} are used. The others are copies or a time index."
            )
        if self.outliers.size:
            details.append(
                f"{self.outliers.size:,} observation(s) are classified as outliers, whose values carry no information "
                "on the state."
            )
        if self.evidence != "none":
            failure_messages = [check.sentence for check in self.checks if not check.passed]
            details.extend(message for message in failure_messages if message not in self._warnings)
            if not failure_messages:
                details.append("The model checks found no departure from the model.")
        return details

    def _build_tables(self) -> "list[pd.DataFrame]":
        d = self.model.d
        if d > MAX_DISPLAYED_CHANNELS:
            estimates_without_levels = self.estimates.iloc[2 * d :]
            return [format_estimates(estimates_without_levels.reset_index())]
        states = self.states if d > 1 else self.states.drop(columns="channel")
        return [format_estimates(self.estimates.reset_index()), states]
