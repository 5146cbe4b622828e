"""Widening of the intervals of the snr and the flip probabilities, for the selection of the noise model.

`standard_errors` assumes that the selected noise model is true. Two other models may explain the data as well:

- If `Fit.evidence` is "weak", one state with correlated noise. It has snr = 0 and unidentified flip probabilities.
- The *competitor*: two states with the other type of jumps. A *sharp* jump reaches the new level at once, and a
  *filtered* jump approaches it through the noise's autoregressive filter. The snr describes the first observation after
  a flip, so for the same state means it differs between the types by the factor (1 − Σ ar)².

Each interval becomes the smallest one that contains the intervals of all the models that the data do not reject.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ghmm_bayes.estimation.diagnostics.standard_errors import compute_parameter_limits
from ghmm_bayes.estimation.em.algorithm import evaluate_model, run_em
from ghmm_bayes.estimation.em.candidate import Candidate
from ghmm_bayes.estimation.em.regression import replace_locations
from ghmm_bayes.estimation.em.training_data import TrainingData
from ghmm_bayes.estimation.projected_fit import ProjectedFit, project_fit
from ghmm_bayes.estimation.selection.structural_em import COARSE_TOLERANCE
from ghmm_bayes.model import Model
from ghmm_bayes.model.observations import Observations
from ghmm_bayes.utils.validation import FloatArray

if TYPE_CHECKING:
    import pandas as pd

_QUANTITIES = ["snr", "up", "down"]
_MAX_LOG_LIKELIHOOD_DEFICIT = math.log(20)  # a competitor is rejected by a likelihood ratio above 20
_MAX_COMPETITOR_CYCLES = 3
_MAX_SNR_LIMIT_RATIO = 1e6  # of the upper limit to the estimate; above it the likelihood is flat in log snr


class AlternativeIntervals(NamedTuple):
    """The intervals under the models that were neither selected nor rejected."""

    limits: FloatArray  # (3, 2) lower and upper limits of snr, up and down
    message: str  # for the printed report


def compute_weak_evidence_intervals(projected_fit: ProjectedFit) -> AlternativeIntervals:
    """Return the intervals of a fit with weak evidence of two states.

    The upper limit of the snr is that of sharp jumps, which give the same state means a higher snr than filtered jumps
    or independent noise do.
    """
    competitor = _fit_competitor(_build_candidate(projected_fit), "sharp")
    (_, max_snr), *_ = _compute_limits(competitor)
    message = (
        "The intervals of snr, up and down are widened, because one state with correlated noise is not rejected: "
        "snr may be 0, and up and down are then not identified."
    )
    return AlternativeIntervals(np.array([[0, max_snr], [0, 1], [0, 1]]), message)


def compute_competitor_intervals(observations: Observations, model: Model) -> AlternativeIntervals | None:
    """Return the intervals under the other type of jumps, or None if the data reject it.

    Parameters
    ----------
    observations : Observations
        Of dtype float64, in the units of the data.
    model : Model
        The selected model. It has lags, and its `jumps` is "sharp" or "filtered".
    """
    other_jumps = "filtered" if model.jumps == "sharp" else "sharp"
    selected = _build_candidate(project_fit(observations, model))
    competitor = _fit_competitor(selected, other_jumps)
    selected = evaluate_model(selected.data, selected.model)
    log_likelihood_deficit = selected.unregularized_log_likelihood - competitor.unregularized_log_likelihood
    if not log_likelihood_deficit < _MAX_LOG_LIKELIHOOD_DEFICIT:
        return None
    message = (
        f"The intervals of snr, up and down are widened, because the data do not reject {other_jumps} jumps, "
        f"which give snr = {competitor.model.snr:.3g}."
    )
    return AlternativeIntervals(_compute_limits(competitor), message)


def widen_intervals(estimates: "pd.DataFrame", alternative: AlternativeIntervals) -> "pd.DataFrame":
    """Return a copy of the table `estimates` whose intervals of snr, up and down contain those of `alternative`."""
    lower_limits, upper_limits = alternative.limits.T
    indices = [estimates.index.get_loc(name) for name in _QUANTITIES]
    low = estimates["low"].to_numpy(copy=True)
    high = estimates["high"].to_numpy(copy=True)
    low[indices] = np.fmin(low[indices], lower_limits)
    high[indices] = np.fmax(high[indices], upper_limits)
    return estimates.assign(low=low, high=high)


def _build_candidate(projected_fit: ProjectedFit) -> Candidate:
    """Return `projected_fit` in the form that EM requires, with a (d, d) `cov`."""
    model = projected_fit.model
    if model.cov.ndim < 2:
        model = model.replace_unchecked(cov=model.cov * np.eye(model.d))
    return Candidate(TrainingData(projected_fit.observations, model.family), model)


def _fit_competitor(selected: Candidate, jumps: str) -> Candidate:
    """Run EM with this type of `jumps` and at least one lag, from the state means and the noise of `selected`."""
    model = selected.model
    ar = model.ar if len(model.ar) else np.zeros(1)
    initial_model = replace_locations(model.replace_unchecked(ar=ar, jumps=jumps), *model.locations)
    return run_em(selected.data, initial_model, _MAX_COMPETITOR_CYCLES, COARSE_TOLERANCE)


def _compute_limits(competitor: Candidate) -> FloatArray:
    """Return the (3, 2) limits of snr, up and down, if the noise model of `competitor` is true."""
    projected_fit = ProjectedFit(competitor.data.observations, competitor.model)
    limits = compute_parameter_limits(projected_fit)
    if limits[0, 1] > _MAX_SNR_LIMIT_RATIO * competitor.model.snr:
        limits[0] = (0, math.inf)
    return limits
