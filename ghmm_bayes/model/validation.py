"""Validation of the arguments of `Model`. Each `check_` function returns its argument in the form that is stored."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.model.autoregression import is_stationary
from ghmm_bayes.model.nuisance import Hum, Outliers
from ghmm_bayes.model.serialization import get_non_default_parameters
from ghmm_bayes.utils.validation import FloatArray, check_finite_array

if TYPE_CHECKING:
    from ghmm_bayes.model.hmm import Model

MIN_DELTA = 1e-20
MAX_DELTA = 1 - 2.0**-53  # the largest float below 1
type Chain = tuple[float, float, float]  # (up, down, start): P(−1 → +1), P(+1 → −1) and P(η₁ = +1)

_SYMMETRY_TOLERANCE = 1e-7  # of a correlation matrix
_MIN_CORRELATION_EIGENVALUE = 1e-14
_MEAN_TOLERANCE = 1e-12  # rounding in center ± theta
_CONTINUOUS_ONLY_PARAMETERS = frozenset({"cov", "scale_ratio", "power", "gains", "hum", "outliers"})


@lru_cache(maxsize=8)
def get_constant_vector(value: float, d: int) -> FloatArray:
    """Return a (d,) array filled with `value`. Models share it, so it is backed by immutable bytes."""
    return np.frombuffer(np.full(d, float(value)).tobytes())


def check_theta(theta: ArrayLike) -> FloatArray:
    """Return θ with shape (d,)."""
    values = np.atleast_1d(check_finite_array("theta", theta))
    if values.ndim != 1 or values.size == 0:
        raise ValueError(f"theta must be a number or a non-empty vector; got shape {values.shape}")
    return values


def check_delta(delta: ArrayLike) -> float | tuple[float, float]:
    """Return δ as a float, or as the pair (up, down)."""
    if type(delta) is float and MIN_DELTA <= delta < 1:  # the common case needs no array
        return delta
    values = check_finite_array("delta", delta)
    if values.shape not in ((), (2,)):
        raise ValueError(f"delta must be one number or a pair (up, down); got shape {values.shape}")
    if values.min() < MIN_DELTA or values.max() >= 1:
        raise ValueError(f"delta must lie in [{MIN_DELTA:g}, 1); got {values.tolist()}")
    if values.ndim == 0:
        return float(values)
    return float(values[0]), float(values[1])


def check_per_channel(name: str, value: ArrayLike, d: int) -> FloatArray:
    """Return the parameter `name` with shape (d,). A scalar is repeated for each channel."""
    values = check_finite_array(name, value)
    if values.shape not in ((), (d,)):
        raise ValueError(f"{name} has shape {values.shape} but theta has {d} channel(s)")
    return values if values.ndim else check_finite_array(name, np.full(d, values))


def check_covariance(cov: ArrayLike, d: int) -> FloatArray:
    """Return `cov` as (d,) variances, or as a (d, d) positive definite matrix."""
    values = check_finite_array("cov", cov)
    is_matrix = values.shape == (d, d)
    variances = np.diag(values) if is_matrix else check_per_channel("cov", values, d)
    if variances.min() <= 0:
        raise ValueError(f"cov must be positive definite, but it contains the variance {variances.min():g}")
    if not is_matrix:
        return variances
    standard_deviations = np.sqrt(variances)
    correlation = values / np.outer(standard_deviations, standard_deviations)
    is_symmetric = np.abs(correlation - correlation.T).max() <= _SYMMETRY_TOLERANCE
    if not is_symmetric or np.linalg.eigvalsh(correlation)[0] < _MIN_CORRELATION_EIGENVALUE:
        raise ValueError("cov must be symmetric and positive definite")
    return values


def check_coefficients(name: str, value: ArrayLike, d: int) -> FloatArray:
    """Return `ar` or `drift`, as `name` says, with shape (p,) or (p, d)."""
    values = np.atleast_1d(check_finite_array(name, value))
    if values.shape[1:] not in ((), (d,)):
        raise ValueError(f"{name} must have shape (p,) or (p, {d}), for p coefficients; got {values.shape}")
    return values


def check_lattice(lattice: ArrayLike) -> tuple[float, float]:
    """Return `lattice` as the pair (zero, step)."""
    if type(lattice) is tuple and lattice == (0, 1):  # the default needs no array
        return 0.0, 1.0
    values = check_finite_array("lattice", lattice)
    if values.shape != (2,) or values[1] <= 0:
        raise ValueError(f"lattice must be a pair (zero, step) with a positive step; got {lattice!r}")
    return float(values[0]), float(values[1])


def check_columns(columns: ArrayLike, d: int) -> tuple[int, ...]:
    """Return `columns` as a tuple of d increasing indices."""
    values = np.asarray(columns)
    if values.shape != (d,) or values.dtype.kind not in "iu" or values[0] < 0 or (np.diff(values) <= 0).any():
        raise ValueError(f"columns must be {d} increasing zero-based column indices; got {columns!r}")
    return tuple(values.tolist())


def check_gains(gains: ArrayLike) -> FloatArray:
    """Return `gains` with shape (trace_count,)."""
    values = check_finite_array("gains", gains)
    if values.ndim != 1 or not values.size or values.min() <= 0:
        raise ValueError(f"gains must be a list of positive numbers, one per trace; got {gains!r}")
    return values


def check_hum(hum: Hum | Mapping[str, Any], d: int) -> Hum:
    """Return `hum` as a `Hum` whose amplitudes have shape (1 or trace_count, frequency_count, d)."""
    fields = _check_keys("hum", hum.to_dict() if isinstance(hum, Hum) else hum, ("frequencies", "cos", "sin"))
    frequencies = np.atleast_1d(check_finite_array("hum['frequencies']", fields["frequencies"]))
    cos = check_finite_array("hum['cos']", fields["cos"])
    sin = check_finite_array("hum['sin']", fields["sin"])
    is_empty = not frequencies.size or not cos.size
    if is_empty or frequencies.ndim > 1 or cos.shape != sin.shape or cos.size % (frequencies.size * d):
        raise ValueError(
            f"hum needs a cos and a sin amplitude for each of {frequencies.size} frequencies and {d} channel(s); "
            f"got shapes {cos.shape} and {sin.shape}"
        )
    shape = (-1, len(frequencies), d)
    return Hum(frequencies, cos.reshape(shape), sin.reshape(shape))


def check_outliers(outliers: Outliers | Mapping[str, Any], d: int) -> Outliers:
    """Return `outliers` as an `Outliers` with a `share` for each state, and a `mean` and `sd` for each channel."""
    mapping = outliers.to_dict() if isinstance(outliers, Outliers) else outliers
    fields = _check_keys("outliers", mapping, ("share", "mean", "sd"))
    mean = check_per_channel("outliers['mean']", fields["mean"], d)
    sd = check_per_channel("outliers['sd']", fields["sd"], d)
    if sd.min() <= 0:
        raise ValueError(f"outliers['sd'] must be positive; got {sd.min():g}")
    fraction = check_finite_array("outliers['share']", fields["share"])
    if fraction.shape not in ((), (2,)) or fraction.min() <= 0 or fraction.max() >= 1:
        raise ValueError(f"outliers['share'] must be a number in (0, 1), or one per state; got {fraction.tolist()}")
    return Outliers(fraction * np.ones(2), mean, sd)


def _check_keys(name: str, value: Any, expected_keys: tuple[str, ...]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping) or set(value) != set(expected_keys):
        raise ValueError(f"{name} must be a dict with the keys {', '.join(expected_keys)}")
    return value


def check_consistency(model: "Model") -> None:
    """Raise ValueError if the parameters of `model`, each valid alone, contradict one another."""
    structure = model.noise_structure
    if structure.is_autoregressive and not is_stationary(model.coefficients, len(model.ar)):
        drift_clause = f" with drift = {model.drift.tolist()}" if structure.has_drift else ""
        raise ValueError(f"ar = {model.ar.tolist()}{drift_clause} is not stationary, so the state levels are undefined")
    if structure.is_discrete:
        _check_discrete_parameters(model)
    else:
        _check_continuous_parameters(model)


def _check_continuous_parameters(model: "Model") -> None:
    if model.lattice != (0, 1):
        raise ValueError(f"lattice applies only to discrete families; got family={model.family!r}")
    with np.errstate(over="ignore"):
        if not np.isfinite(model.theta @ model.weights):
            raise ValueError("theta is too large for cov: the signal-to-noise ratio overflows")


def _check_discrete_parameters(model: "Model") -> None:
    emission = model.emission
    unsupported = set(_CONTINUOUS_ONLY_PARAMETERS)
    if emission.tails_description is None:
        unsupported.add("tails")
    conflicts = unsupported & get_non_default_parameters(model).keys()
    if conflicts:
        raise ValueError(f"the {model.family} family takes no {min(conflicts)}")
    means = model.locations
    if means.min() < -_MEAN_TOLERANCE or means.max() > emission.max_mean + _MEAN_TOLERANCE:
        raise ValueError(f"the means of {emission.support} cannot be {means.T.tolist()}; they are center ± theta")
