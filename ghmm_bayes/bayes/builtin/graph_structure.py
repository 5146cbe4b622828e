"""What determines the PyTensor graph of the built-in model, and so which data sets can share a compiled graph."""

from typing import Literal, NamedTuple

from ghmm_bayes.bayes.builtin.coefficients import has_channel_coefficients
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import EMISSION_FAMILIES
from ghmm_bayes.model.noise_structure import NoiseStructure

MAX_SAMPLED_CORRELATION_CHANNELS = 32  # d channels have d(d − 1)/2 correlations, and each draw stores them all

# The correlations of the channels' noise: absent, fixed at the point estimate of `initial_fit`, or sampled.
type Correlations = Literal["none", "fixed", "sampled"]


class GraphStructure(NamedTuple):
    """The cache key of a compiled graph. The numbers of observations, channels and lags are not part of it."""

    noise: NoiseStructure = NoiseStructure()  # only the components that change the graph
    is_standard: bool = False
    has_two_states: bool = True
    correlations: Correlations = "none"
    has_channel_coefficients: bool = False  # whether each channel has its own autoregressive coefficients
    has_free_start: bool = False  # whether the initial state distribution is sampled, instead of stationary

    @classmethod
    def from_model(cls, model: Model, *, is_standard: bool, has_two_states: bool, trace_count: int) -> GraphStructure:
        """Return the structure of the graph for the noise of `model`."""
        if is_standard:
            return cls(is_standard=True)
        noise = model.noise_structure
        if not model.is_linear:  # the log-likelihood ratios are not linear in the observations
            # Transforms of the data, such as `Model.power`, are applied beforehand. Every kind of autoregression
            # (`Model.ar`, `drift` and `jumps`) reaches the graph as the same arrays, so one kind represents them all.
            noise = NoiseStructure(
                family=noise.family,
                has_tails=noise.has_tails,
                has_unequal_scales=noise.has_unequal_scales,
                has_outliers=noise.has_outliers,
                has_lags=noise.is_autoregressive,
                jumps="filtered" if noise.is_autoregressive else None,
            )
        return cls(
            noise=noise,
            has_two_states=has_two_states,
            correlations=_classify_correlations(model),
            has_channel_coefficients=has_channel_coefficients(model),
            has_free_start=has_two_states and trace_count > 1,
        )

    @property
    def max_mean(self) -> float:
        """Upper limit of the state means of the emission family."""
        return EMISSION_FAMILIES[self.noise.family].max_mean

    @property
    def state_count(self) -> int:
        """2, or 1 for the null model."""
        return 2 if self.has_two_states else 1

    @property
    def has_quadratic_snr(self) -> bool:
        """Whether `Model.snr` is θᵀ cov⁻¹ θ, as it is for Gaussian noise of the same scale in both states."""
        return not (self.noise.is_discrete or self.noise.has_tails or self.noise.has_unequal_scales)


def _classify_correlations(model: Model) -> Correlations:
    if model.d == 1 or model.cov.ndim == 1:
        return "none"
    return "sampled" if model.d <= MAX_SAMPLED_CORRELATION_CHANNELS else "fixed"
