"""The names of the noise models: parsing the argument ``fit(noise=...)``, and formatting `Fit.noise`.

A name consists of terms joined by "+", which docs/reference/noise-models.md defines. A *jump* is the change in the mean
at a change of state. It is "filtered" if it passes through the noise's autoregressive filter, and "sharp" if it is
instantaneous. A *trace* is one of several independent sequences.

This is the only module of `estimation` that refers to an emission family by name.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import EMISSION_FAMILIES
from ghmm_bayes.utils.validation import check_choice, check_integer

GAUSSIAN_FAMILY = "gaussian"
POWERS = {"log": 0.0, "cube_root": 1 / 3}  # the power transforms that a fit can apply


class _Distribution(NamedTuple):
    family: str
    has_tails: bool


_DISTRIBUTIONS = {
    "gaussian": _Distribution(GAUSSIAN_FAMILY, has_tails=False),
    "student": _Distribution(GAUSSIAN_FAMILY, has_tails=True),
    "poisson": _Distribution("poisson", has_tails=False),
    "negative_binomial": _Distribution("poisson", has_tails=True),
    "bernoulli": _Distribution("bernoulli", has_tails=False),
}
_DISTRIBUTION_TERMS = (*_DISTRIBUTIONS, *POWERS, "unequal", "outliers", "gains")
_JUMP_TERMS = ("white", "filtered", "sharp")
_DEPENDENCE_TERMS = (*_JUMP_TERMS, "drift", "hum")
_CONTINUOUS_ONLY_TERMS = (*POWERS, "unequal", "outliers", "gains", "hum")
_MUTUALLY_EXCLUSIVE_TERMS = (tuple(_DISTRIBUTIONS), (*POWERS, "gains"), _JUMP_TERMS, ("white", "drift"))
_SYNONYMS = {"lognormal": "log"}
_STANDARD_NOISE_NAMES = (None, "gaussian", "white", "gaussian+white")


@dataclass(frozen=True, kw_only=True)
class NoiseSpec:
    """Constraints on model selection. A field that is None is selected from the data, and any other value is fixed.

    Attributes
    ----------
    family : {"gaussian", "poisson", "bernoulli"}
    has_tails : bool
        Whether the noise is Student's t instead of Gaussian, or the counts negative binomial instead of Poisson.
    power : float
        Exponent of the power transform of the observations; 0 means the logarithm.
    has_unequal_scales, has_outliers, has_gains, has_drift, has_hum : bool
        Whether the model has a noise scale for each state, an outlier component, a scale factor for each trace, a
        drifting baseline, and sinusoidal interference.
    jumps : {"white", "filtered", "sharp", "conditional"}
        "white" means no lags. "conditional" means filtered jumps, with a likelihood that conditions on the first
        `ar_order` observations of a trace.
    ar_order : int
        Number of lags.
    has_shared_lags : bool
        Whether all channels must have the same autoregressive coefficients.
    is_classical : bool
        Whether two states are tested only against a null model with this same serial dependence.
    is_null_model : bool
        Whether to fit one state instead of two.
    """

    family: str | None = None
    has_tails: bool | None = None
    power: float | None = None
    has_unequal_scales: bool | None = None
    has_outliers: bool | None = None
    has_gains: bool | None = None
    jumps: str | None = None
    ar_order: int | None = None
    has_drift: bool | None = None
    has_hum: bool | None = None
    has_shared_lags: bool = False
    is_classical: bool = False
    is_null_model: bool = False

    @property
    def is_unconstrained(self) -> bool:
        """Whether every noise component is selected from the data."""
        return self == NoiseSpec()

    @property
    def has_fixed_lags(self) -> bool:
        """Whether the type of the jumps or the number of lags is fixed."""
        return self.jumps is not None or self.ar_order is not None

    @property
    def fixed_lag_count(self) -> int | None:
        """The number of lags, or None if it is selected from the data."""
        if self.ar_order is None and self.jumps == "white":
            return 0
        return self.ar_order

    @property
    def allows_linear_model(self) -> bool:
        """Whether Gaussian noise that is white or filtered satisfies the constraints, apart from any outliers."""
        requires_other_component = any(
            (self.has_tails, self.has_unequal_scales, self.has_gains, self.has_drift, self.has_hum)
        )
        return (
            self.family in (None, GAUSSIAN_FAMILY)
            and self.power in (None, 1)
            and self.jumps != "sharp"
            and not requires_other_component
        )

    def fix_independent_noise(self) -> NoiseSpec:
        """Return these constraints on the distribution, with no lags, drift or hum."""
        return replace(self, jumps="white", ar_order=None, has_drift=False, has_hum=False)

    def free_serial_dependence(self) -> NoiseSpec:
        """Return these constraints on the distribution, with lags, drift and hum selected from the data."""
        return replace(self, jumps=None, ar_order=None, has_drift=None, has_hum=None)


def build_classical_spec(ar_order: int | None) -> NoiseSpec:
    """Return the classical model: a Gaussian autoregression with the conditional likelihood. None selects its order."""
    return NoiseSpec(
        family=GAUSSIAN_FAMILY,
        has_tails=False,
        power=1.0,
        has_unequal_scales=False,
        has_outliers=False,
        has_gains=False,
        jumps="white" if ar_order == 0 else "conditional",
        ar_order=ar_order,
        has_drift=False,
        has_hum=False,
        is_classical=True,
    )


def check_standard_noise(noise: str | None, ar_order: int | None) -> None:
    """Raise ValueError if these arguments of `fit` contradict ``standard=True``."""
    if ar_order or noise not in _STANDARD_NOISE_NAMES:
        raise ValueError(
            "standard=True assumes white noise, N(0, I), so it allows no other noise and no lags; "
            f"got noise={noise!r} and ar_order={ar_order!r}"
        )


def parse_noise_spec(noise: str | None, ar_order: int | None) -> NoiseSpec:
    """Validate these arguments of `fit`, and convert them to constraints.

    One term for the distribution fixes the whole distribution: a component that is not named is absent. The same holds
    for the serial dependence.
    """
    if ar_order is not None:
        ar_order = check_integer("ar_order", ar_order, minimum=0)
    if noise is None:
        return NoiseSpec() if ar_order is None else replace(build_classical_spec(ar_order), has_outliers=None)

    terms = _parse_terms(noise)
    spec = _parse_distribution(terms) if terms.intersection(_DISTRIBUTION_TERMS) else NoiseSpec()
    if ar_order is None and not terms.intersection(_DEPENDENCE_TERMS):
        return spec
    jumps = _find_term(terms, _JUMP_TERMS)
    if jumps is None and not ar_order:
        jumps = "white"
    if ar_order is not None and (jumps == "white") != (ar_order == 0):
        raise ValueError(f"noise={noise!r} contradicts ar_order={ar_order}")
    return replace(spec, jumps=jumps, ar_order=ar_order, has_drift="drift" in terms, has_hum="hum" in terms)


def _parse_terms(noise: str) -> set[str]:
    words = re.split(r"[\s,+]+", str(noise).strip().lower())
    terms = {_SYNONYMS.get(word, word) for word in words}
    for term in sorted(terms):
        check_choice("noise", term, (*_DISTRIBUTION_TERMS, *_DEPENDENCE_TERMS))
    for group in _MUTUALLY_EXCLUSIVE_TERMS:
        conflicts = sorted(terms.intersection(group))
        if len(conflicts) > 1:
            raise ValueError(f"noise cannot be both {conflicts[0]!r} and {conflicts[1]!r}; got {noise!r}")
    return terms


def _find_term(terms: set[str], group: tuple[str, ...]) -> str | None:
    """Return the member of a mutually exclusive `group` that is among `terms`, if any."""
    return next((term for term in group if term in terms), None)


def _parse_distribution(terms: set[str]) -> NoiseSpec:
    distribution_term = _find_term(terms, tuple(_DISTRIBUTIONS)) or "gaussian"
    family, has_tails = _DISTRIBUTIONS[distribution_term]
    continuous_only_terms = terms.intersection(_CONTINUOUS_ONLY_TERMS)
    if EMISSION_FAMILIES[family].is_discrete and continuous_only_terms:
        raise ValueError(
            f"noise cannot be both {distribution_term!r} and {min(continuous_only_terms)!r}, "
            "which requires a continuous distribution"
        )
    power_term = _find_term(terms, tuple(POWERS))
    return NoiseSpec(
        family=family,
        has_tails=has_tails,
        power=1.0 if power_term is None else POWERS[power_term],
        has_unequal_scales="unequal" in terms,
        has_outliers="outliers" in terms,
        has_gains="gains" in terms,
    )


def format_noise_name(model: Model) -> str:
    """Return the noise of `model` in the syntax of ``fit(noise=...)``, for example "student+sharp+drift"."""
    structure = model.noise_structure
    distribution = _Distribution(structure.family, structure.has_tails)
    terms = [term for term, candidate in _DISTRIBUTIONS.items() if candidate == distribution]
    terms += [term for term, power in POWERS.items() if power == model.power]
    is_present = {
        "unequal": structure.has_unequal_scales,
        "outliers": structure.has_outliers,
        "gains": structure.has_gains,
        "filtered": structure.has_lags and structure.jumps != "sharp",
        "sharp": structure.jumps == "sharp",
        "white": not structure.is_autoregressive,
        "drift": structure.has_drift,
        "hum": structure.has_hum,
    }
    terms += [term for term in is_present if is_present[term]]
    return "+".join(terms)


def describe_noise(model: Model) -> str:
    """Return one ASCII sentence that describes the noise of `model`."""
    structure = model.noise_structure
    clauses = [_describe_distribution(model)]
    if structure.has_unequal_scales:
        clauses.append(f"{model.scale_ratio:.3g} times as large in state +1 as in state -1")
    if structure.has_lags:
        clauses.append(f"autoregressive of order {len(model.ar)}, with {structure.jumps or 'filtered'} jumps")
    if structure.has_drift:
        clauses.append("around a drifting baseline")
    if model.hum is not None:
        periods = ", ".join(f"{1 / frequency:.5g}" for frequency in model.hum.frequencies)
        clauses.append(f"with sinusoidal interference (hum) at periods of {periods} observations")
    if model.gains is not None:
        clauses.append(f"in traces with gains from {model.gains.min():.3g} to {model.gains.max():.3g}")
    return f"The noise is {'; '.join(clauses)}."


def _describe_distribution(model: Model) -> str:
    structure = model.noise_structure
    description = structure.family.title()
    if structure.has_tails and model.emission.tails_description:
        description = model.emission.tails_description.format(model.tails)
    if structure.has_power_transform:
        transform_name = "log" if model.power == 0 else "cube-root"
        description += f" after a {transform_name} transform, so the levels are medians"
    return description
