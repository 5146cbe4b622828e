"""`Model`: the parameters of a two-state hidden Markov model, and the quantities derived from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ghmm_bayes.model import validation
from ghmm_bayes.model.autoregression import Predictor, build_predictor, stack_coefficients
from ghmm_bayes.model.emissions import EMISSION_FAMILIES, MIN_MEAN, STATE_SIGNS, CompiledEmission, Emission
from ghmm_bayes.model.noise_structure import NoiseStructure
from ghmm_bayes.model.nuisance import Hum, Outliers
from ghmm_bayes.model.serialization import format_arguments, get_non_default_parameters, to_json_value
from ghmm_bayes.model.simulation import simulate_model
from ghmm_bayes.model.validation import Chain, get_constant_vector
from ghmm_bayes.utils.validation import (
    FloatArray,
    IntArray,
    IntegerLike,
    Seed,
    check_choice,
    check_integer,
    check_scalar,
    compute_trace_offsets,
)

_NO_COEFFICIENTS = np.frombuffer(b"")  # empty and immutable


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Model:
    """Xᵢ = center + θηᵢ + Σⱼ ar[j]·Xᵢ₋₁₋ⱼ + N(0, cov) noise, where η is a Markov chain on {−1, +1}.

    With only `theta` and a single `delta` this is the *standard model* of Kaddouri and Ndaoud. The parameters after
    `start` describe other noise models; docs/reference/noise-models.md has their equations. A model is immutable;
    `dataclasses.replace` returns a modified copy.

    Parameters
    ----------
    theta : float or (d,) array
        Half the difference of the state means: state +1 has the mean ``center + theta``.
    delta : float or (up, down)
        Flip probability per observation, in [1e-20, 1). `up` is P(−1 → +1).
    center : float or (d,) array, default 0
        Midpoint of the state means.
    cov : float, (d,) or (d, d) array, default 1
        Noise variance, variance of each channel, or covariance matrix.
    ar : (p,) or (p, d) array, optional
        Autoregressive coefficients, shared by the channels or one set per channel.
    start : float, optional
        P(η₁ = +1) in each trace (independent sequence). By default the chain is stationary.
    family : {"gaussian", "poisson", "bernoulli"}, default "gaussian"
        Emission distribution. For counts and binary values, ``center ± theta`` are the means, and `cov` is not used.
    tails : float, default inf
        Degrees of freedom that make Gaussian noise Student's t, or the size that makes counts negative binomial.
    scale_ratio : float, default 1
        Noise scale in state +1 over that in state −1. `cov` is the geometric mean of the two covariances.
    power : float in [0, 1], default 1
        The other parameters describe X raised to this power; 0 means log X.
    gains : (trace_count,) array, optional
        A positive factor on each trace, for example its brightness.
    lattice : (zero, step), default (0, 1)
        A count or binary value k is recorded as zero + step·k.
    jumps : {"filtered", "sharp"}, optional
        How the mean changes when the state flips.
        "filtered": `ar` acts on the observations, as in the equation above. "sharp": it acts only on the noise around
        ``center ± theta``. With either, every non-missing observation enters the likelihood. By default the jumps are
        filtered and, for the noise of the equation above, the likelihood conditions on the first p observations of a
        trace and on the p that follow a missing one. Those are then treated as missing themselves.
    drift : (k,) or (k, d) array, optional
        Coefficients on exponentially weighted moving averages of the noise, with time scales of 4, 16, 64, …
        observations.
    hum : dict, optional
        Sinusoidal interference: ``frequencies`` in cycles per observation, and the amplitudes ``cos`` and ``sin``.
    outliers : dict, optional
        The probability ``share``, overall or per state, that an observation is replaced by a Gaussian draw with this
        ``mean`` and ``sd``.
    columns : (d,) array of int, optional
        Zero-based indices of the columns to use from an X that has more than d.

    Examples
    --------
    >>> X, eta = gb.Model(theta=0.2, delta=0.01, center=0.3, family="poisson").simulate(1000, seed=0)
    """

    theta: FloatArray
    delta: float | tuple[float, float]
    center: FloatArray
    cov: FloatArray
    ar: FloatArray
    start: float | None = None
    family: str = "gaussian"
    tails: float = math.inf
    scale_ratio: float = 1.0
    power: float = 1.0
    gains: FloatArray | None = None
    lattice: tuple[float, float] = (0.0, 1.0)
    jumps: str | None = None
    drift: FloatArray  # type: ignore[misc]
    hum: Hum | None = None
    outliers: Outliers | None = None
    columns: tuple[int, ...] | None = None

    def __init__(
        self,
        theta: ArrayLike,
        delta: ArrayLike,
        *,
        center: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        ar: ArrayLike | None = None,
        start: float | None = None,
        family: str = "gaussian",
        tails: float = math.inf,
        scale_ratio: float = 1.0,
        power: float = 1.0,
        gains: ArrayLike | None = None,
        lattice: ArrayLike = (0.0, 1.0),
        jumps: str | None = None,
        drift: ArrayLike | None = None,
        hum: Hum | Mapping[str, Any] | None = None,
        outliers: Outliers | Mapping[str, Any] | None = None,
        columns: ArrayLike | None = None,
    ) -> None:
        theta = validation.check_theta(theta)
        d = theta.size
        check_choice("family", family, EMISSION_FAMILIES)
        if jumps is not None:
            check_choice("jumps", jumps, ("filtered", "sharp"))
        vars(self).update(  # a frozen dataclass rejects attribute assignment
            theta=theta,
            delta=validation.check_delta(delta),
            center=get_constant_vector(0, d) if center is None else validation.check_per_channel("center", center, d),
            cov=get_constant_vector(1, d) if cov is None else validation.check_covariance(cov, d),
            ar=_NO_COEFFICIENTS if ar is None else validation.check_coefficients("ar", ar, d),
            start=None if start is None else check_scalar("start", start, 0, 1, "[]"),
            family=family,
            tails=check_scalar("tails", tails, 0, math.inf, "(]"),
            scale_ratio=check_scalar("scale_ratio", scale_ratio, 0, math.inf),
            power=check_scalar("power", power, 0, 1, "[]"),
            gains=None if gains is None else validation.check_gains(gains),
            lattice=validation.check_lattice(lattice),
            jumps=jumps,
            drift=_NO_COEFFICIENTS if drift is None else validation.check_coefficients("drift", drift, d),
            hum=None if hum is None else validation.check_hum(hum, d),
            outliers=None if outliers is None else validation.check_outliers(outliers, d),
            columns=None if columns is None else validation.check_columns(columns, d),
        )
        validation.check_consistency(self)

    def replace_unchecked(self, **changes: Any) -> Model:
        """Return a copy with `changes`, like `dataclasses.replace` but without validation, for inner loops.

        :meta private:
        """
        model = object.__new__(Model)
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        vars(model).update(fields, **changes)
        return model

    # The Markov chain

    @property
    def up(self) -> float:
        """P(−1 → +1)."""
        return self.delta[0] if isinstance(self.delta, tuple) else self.delta

    @property
    def down(self) -> float:
        """P(+1 → −1)."""
        return self.delta[1] if isinstance(self.delta, tuple) else self.delta

    @property
    def flip_rate(self) -> float:
        """Stationary number of flips per observation, 2·up·down/(up + down). It is δ if `up` equals `down`."""
        if self.up == self.down:
            return self.up
        return 2 * self.up * self.down / (self.up + self.down)

    @property
    def chain(self) -> Chain:
        """The tuple (up, down, P(η₁ = +1))."""
        up = self.up
        down = self.down
        start = up / (up + down) if self.start is None else self.start
        return up, down, start

    # The state levels

    @property
    def d(self) -> int:
        """Number of channels."""
        return self.theta.size

    @property
    def first_step(self) -> float | FloatArray:
        """Fraction of a jump that appears in its first observation: 1 − Σ ar, or 1 if the jumps are sharp."""
        return 1.0 if self.jumps == "sharp" else 1 - self.ar.sum(axis=0)

    @property
    def middle(self) -> FloatArray:
        """(d,) midpoint of the two `locations`."""
        return self.center / self.first_step

    @property
    def locations(self) -> FloatArray:
        """(2, d) long-run means in states −1 and +1 on the transformed scale, that is, after `power` or `lattice`."""
        return np.stack([self.center - self.theta, self.center + self.theta]) / self.first_step

    @property
    def levels(self) -> FloatArray:
        """(2, d) long-run means in states −1 and +1, in the units of the data. With `power` they are medians."""
        return self.to_units(self.locations)

    def to_units(self, values: FloatArray) -> FloatArray:
        """Convert an array from the transformed scale to the units of the data, by inverting `power` and `lattice`."""
        if self.power == 1:
            origin, step = self.lattice
            return origin + step * values
        if self.power == 0:
            return np.exp(values)
        return np.sign(values) * np.abs(values) ** (1 / self.power)

    # The noise

    @cached_property
    def noise_structure(self) -> NoiseStructure:
        """Which noise components the model has.

        :meta private:
        """
        return NoiseStructure.from_model(self)

    @property
    def has_memory(self) -> bool:
        """Whether the noise is autoregressive, through `ar` or `drift`."""
        return self.noise_structure.is_autoregressive

    @cached_property
    def is_linear(self) -> bool:
        """Whether the log-likelihood ratios are linear in X, as for the equation of this class without `jumps`."""
        return self.noise_structure.is_linear

    @cached_property
    def emission(self) -> Emission:
        """The distribution of an observation given its conditional mean.

        :meta private:
        """
        cov_matrix = self.cov if self.cov.ndim == 2 else np.diag(self.cov)
        return EMISSION_FAMILIES[self.family](cov_matrix, self.tails, self.scale_ratio)

    @cached_property
    def compiled_emission(self) -> CompiledEmission:
        """`emission` in the form that kernels take.

        :meta private:
        """
        min_mean = MIN_MEAN
        if self.noise_structure.is_autoregressive:  # the predicted mean of a count can then be negative
            distance_to_boundary = np.minimum(self.middle, self.emission.max_mean - self.middle).min()
            min_mean = max(0.01 * distance_to_boundary, MIN_MEAN)
        return self.emission.compile(min_mean)

    @property
    def law(self) -> Emission:
        """The emission distribution: that of an observation given its conditional mean."""
        return self.emission

    @property
    def compiled_law(self) -> CompiledEmission:
        """`law` in the form that compiled code takes."""
        return self.compiled_emission

    @property
    def coefficients(self) -> FloatArray:
        """(d, p + k) coefficients of each channel: `ar`, then `drift`."""
        return stack_coefficients(self.ar, self.drift, self.d)

    @cached_property
    def predictor(self) -> Predictor:
        """The coefficients of an observation's conditional mean, given the states and the earlier observations."""
        return build_predictor(
            self.ar,
            self.drift,
            self.middle,
            self.theta / self.first_step,
            has_sharp_jumps=self.jumps == "sharp",
            has_known_initial_lags=self.is_linear or self.noise_structure.is_discrete,
        )

    @property
    def variances(self) -> FloatArray:
        """(d,) noise variances: the diagonal of `cov`, or for a discrete family the average over the two states."""
        if self.noise_structure.is_discrete:
            return self.emission.compute_variances(self.locations).mean(axis=0).clip(MIN_MEAN)
        return np.diag(self.cov) if self.cov.ndim == 2 else self.cov

    @cached_property
    def noise_root(self) -> FloatArray:
        """(d,) noise standard deviations, or the (d, d) lower Cholesky factor if `cov` is a matrix."""
        root = np.linalg.cholesky(self.cov) if self.cov.ndim == 2 else np.sqrt(self.cov)
        return np.asarray(root, dtype=float)

    @cached_property
    def log_noise_scale(self) -> float:
        """Half the log-determinant of `cov`."""
        diagonal = self.noise_root.diagonal() if self.cov.ndim == 2 else self.noise_root
        return float(np.log(diagonal).sum())

    def whiten(self, vectors: FloatArray) -> FloatArray:
        """Map (..., d) `vectors` to the coordinates in which `cov` is the identity."""
        root = self.noise_root
        return vectors @ np.linalg.inv(root).T if root.ndim == 2 else vectors / root

    def unwhiten(self, vectors: FloatArray) -> FloatArray:
        """Apply the inverse of `whiten` to (..., d) `vectors`."""
        root = self.noise_root
        return vectors @ root.T if root.ndim == 2 else vectors * root

    # The separation of the states

    @cached_property
    def snr(self) -> float:
        """Signal-to-noise ratio: ‖θ‖² in the standard model, and θᵀ cov⁻¹ θ in a linear one.

        In general it is (E[λ | +1] − E[λ | −1])/4, for the log-likelihood ratio λ of one observation. It ignores
        `outliers`. Under autoregressive noise it describes the first observation after a flip, and does not predict
        the risk.
        """
        if self.is_linear:
            return float(self.theta @ self.weights / 2)
        return self.emission.compute_snr(self.middle + np.outer(STATE_SIGNS, self.theta))

    @cached_property
    def weights(self) -> FloatArray:
        """(d,) vector 2·cov⁻¹θ. Its inner product with a centred observation is the log-likelihood ratio."""
        return 2 * (np.linalg.solve(self.cov, self.theta) if self.cov.ndim == 2 else self.theta / self.cov)

    @property
    def direction(self) -> FloatArray:
        """(d,) linear discriminant 2·cov⁻¹θ, or the first coordinate vector if θ is 0."""
        if not self.theta.any():
            return np.eye(1, self.d)[0]
        if self.noise_structure.is_discrete:
            return 2 * self.theta / self.variances
        return self.weights

    @property
    def best_channel(self) -> int:
        """Index of the channel with the largest signal-to-noise ratio."""
        return int((self.theta**2 / self.variances).argmax())

    # Conversion and simulation

    def swapped(self) -> Model:
        """Return the model with the labels of the two states exchanged. X has the same distribution under both."""
        return replace(
            self,
            theta=-self.theta,
            delta=self.delta[::-1] if isinstance(self.delta, tuple) else self.delta,
            start=None if self.start is None else 1 - self.start,
            scale_ratio=1 / self.scale_ratio,
            outliers=replace(self.outliers, share=self.outliers.share[::-1]) if self.outliers else None,
        )

    def simulate(
        self, n: IntegerLike, seed: Seed = None, *, lengths: ArrayLike | None = None
    ) -> tuple[FloatArray, IntArray]:
        """Draw observations and their hidden states.

        Parameters
        ----------
        n : int
            Number of observations.
        seed : int or numpy.random.Generator, optional
        lengths : list of int, optional
            Split the n observations into independent traces of these lengths. Each starts at its first state's level.

        Returns
        -------
        X : (n, d) array
        eta : (n,) array of −1 and +1
        """
        trace_offsets = compute_trace_offsets(lengths, check_integer("n", n))
        return simulate_model(self, trace_offsets, np.random.default_rng(seed))

    def as_dict(self) -> dict[str, Any]:
        """Return the parameters as JSON-serializable values. ``Model(**model.as_dict())`` equals `model`."""
        parameters = {"theta": self.theta, "delta": self.delta, "center": self.center, "cov": self.cov, "ar": self.ar}
        parameters.update(get_non_default_parameters(self))
        return {name: to_json_value(value) for name, value in parameters.items()}

    def _compute_equality_key(self) -> str:
        parameters = self.as_dict()
        parameters["delta"] = (self.up, self.down)
        parameters["theta"] = to_json_value(self.theta + 0.0)  # the addition normalizes −0.0
        return repr(parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._compute_equality_key() == other._compute_equality_key()

    def __hash__(self) -> int:
        return hash(self._compute_equality_key())

    def __repr__(self) -> str:
        return f"Model({format_arguments(get_non_default_parameters(self))})"
