"""The result type of the fitting routines, from which `fit` builds a `Fit`."""

from typing import Literal, NamedTuple

import numpy as np

from ghmm_bayes.estimation.projected_fit import ProjectedFit
from ghmm_bayes.model import Model
from ghmm_bayes.utils.validation import IntArray

type Evidence = Literal["clear", "weak", "none"]  # of two states; see `Fit.evidence`


class ModelEstimate(NamedTuple):
    """A fitted model in the units of the data, before its states are oriented.

    Attributes
    ----------
    model : Model
    converged : bool
    evidence : {"clear", "weak", "none"}
    corrected_projection : ProjectedFit, optional
        The bias-corrected projection, if `tap` computed one. The labels then come from it instead of from `model`.
    excluded_indices : (m,) array of int
        Outliers that the fit treated as missing, and that `model` does not describe.
    has_selected_lags : bool
        Whether the lags and the type of jumps were selected from the data, instead of fixed by the arguments of `fit`.
    """

    model: Model
    converged: bool
    evidence: Evidence
    corrected_projection: ProjectedFit | None = None
    excluded_indices: IntArray = np.empty(0, np.int64)
    has_selected_lags: bool = False
