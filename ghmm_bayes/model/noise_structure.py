"""Which noise components a model has, as opposed to the values of their parameters."""

import math
from typing import TYPE_CHECKING, NamedTuple

from ghmm_bayes.model.emissions import EMISSION_FAMILIES

if TYPE_CHECKING:
    from ghmm_bayes.model.hmm import Model


class NoiseStructure(NamedTuple):
    """The noise components of a model, available as ``model.noise_structure``.

    It is hashable, and equal for models that differ only in the values or the number of their coefficients. The
    defaults describe white Gaussian noise.
    """

    family: str = "gaussian"  # a key of `EMISSION_FAMILIES`
    has_tails: bool = False  # Student's t noise, or overdispersed counts
    has_unequal_scales: bool = False  # a noise scale for each state
    has_power_transform: bool = False
    has_gains: bool = False  # a scale factor for each trace
    has_outliers: bool = False
    has_hum: bool = False  # sinusoidal interference
    has_lags: bool = False  # autoregressive terms
    has_drift: bool = False  # a drifting baseline, or other long-range dependence
    # "filtered" or "sharp". None without lags, or if the likelihood conditions on the first observations of a trace.
    jumps: str | None = None

    @classmethod
    def from_model(cls, model: "Model") -> NoiseStructure:
        """Return the structure of `model`."""
        has_lags = model.ar.size > 0
        return cls(
            family=model.family,
            has_tails=bool(model.tails < math.inf),
            has_unequal_scales=bool(model.scale_ratio != 1),
            has_power_transform=bool(model.power != 1),
            has_gains=model.gains is not None,
            has_outliers=model.outliers is not None,
            has_hum=model.hum is not None,
            has_lags=has_lags,
            has_drift=model.drift.size > 0,
            jumps=model.jumps if has_lags else None,
        )

    @property
    def is_discrete(self) -> bool:
        """Whether the observations lie on a lattice, so that their variance follows from their mean."""
        return EMISSION_FAMILIES[self.family].is_discrete

    @property
    def is_autoregressive(self) -> bool:
        """Whether an observation depends on earlier ones given the states, through lags or drift."""
        return self.has_lags or self.has_drift

    @property
    def is_white_gaussian(self) -> bool:
        """Whether the noise is independent, Gaussian and the same in both states, with no other component."""
        return self == _WHITE_GAUSSIAN

    @property
    def is_linear(self) -> bool:
        """Whether the log-likelihood ratios are linear in the observations."""
        return self in (_WHITE_GAUSSIAN, _CONDITIONAL_AUTOREGRESSION)

    @property
    def has_log_ratios(self) -> bool:
        """Whether the density of an observation depends on the states only through the current one.

        Only then is a per-observation log-likelihood ratio defined.
        """
        return not self.has_drift and self.jumps != "sharp"


_WHITE_GAUSSIAN = NoiseStructure()
_CONDITIONAL_AUTOREGRESSION = NoiseStructure(has_lags=True)
