"""Simulators of realistic recordings, for run.py in this directory and for the tests of `gb.fit`.

A `RecordingSpec` describes a two-state signal and its nuisances: the departures from the standard model, such as
correlated noise, drift or missing values. `KINDS` lists the named specifications, and `NULL_SIMULATORS` lists
simulators of recordings that have no hidden states.

The published tables depend on the order of the random draws. A nuisance of size zero still makes its draws.
"""

import math
from dataclasses import asdict, dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import ghmm_bayes as gb

SENTINEL_VALUE = -999
SLOW_WAVE_CYCLE_COUNT = 2.3  # over the whole recording
HUM_PERIOD_RANGE = (120, 220)  # in observations
HUM_THIRD_HARMONIC = 0.3  # relative to the amplitude of the fundamental
TRANSIENT_DECAY = 0.6  # per observation
MAX_PERTURBATION_FACTOR = 3
NULL_OBSERVATION_COUNT = 3000


@dataclass(frozen=True)
class RecordingSpec:
    """The parameters of a simulated recording. The defaults give the levels ±1 in white Gaussian noise.

    Attributes
    ----------
    n : int
        Number of observations. It is rounded down to whole traces, but to at least one.
    up, down : float
        Probabilities of a flip from state -1 to +1, and from +1 to -1.
    theta : float
        The mean of state ±1 is ±theta.
    noise_sd : float
        Scale of the noise: the geometric mean over the two states.
    log_sd_ratio : float
        Logarithm of the noise scale in state +1 divided by that in state -1.
    degrees_of_freedom : float
        Degrees of freedom of Student's t noise. Infinity gives Gaussian noise.
    noise_decay_rate : float
        One minus the AR(1) coefficient of the noise. 1 gives independent noise.
    has_pink_noise : bool
        Whether the noise has a 1/f power spectrum.
    ramp_height : float
        Total rise of a linear drift.
    wave_amplitude : float
        Amplitude of a slow sinusoidal drift.
    random_walk_sd : float
        Standard deviation of the steps of a random-walk drift.
    hum_amplitude : float
        Amplitude of sinusoidal interference with a random period.
    transient_amplitude : float
        Height of an exponentially decaying overshoot after each flip to state +1.
    low_pass_weight : float
        Weight of the newest value in an exponential moving average of signal plus noise. 1 means no filter.
    family : {"gaussian", "lognormal", "poisson", "bernoulli"}
        "gaussian" is signal plus noise, and "lognormal" is its exponential. The other two have no additive noise.
    sentinel_probability : float
        Probability that an observation is replaced by `SENTINEL_VALUE`.
    missing_probability : float
        Probability that an observation is replaced by NaN.
    trace_length : int
        Number of observations in each independent trace. 0 gives a single trace.
    log_gain_sd : float
        Standard deviation of the logarithm of each trace's gain. If it is not 0, the recording has two channels, whose
        signals have opposite signs.
    """

    n: int = 20_000
    up: float = 0.003
    down: float = 0.005
    theta: float = 1.0
    noise_sd: float = 1.0
    log_sd_ratio: float = 0.0
    degrees_of_freedom: float = math.inf
    noise_decay_rate: float = 1.0
    has_pink_noise: bool = False
    ramp_height: float = 0.0
    wave_amplitude: float = 0.0
    random_walk_sd: float = 0.0
    hum_amplitude: float = 0.0
    transient_amplitude: float = 0.0
    low_pass_weight: float = 1.0
    family: str = "gaussian"
    sentinel_probability: float = 0.0
    missing_probability: float = 0.0
    trace_length: int = 0
    log_gain_sd: float = 0.0


class RecordingKind(NamedTuple):
    """A specification, and the limit on the mean error rate of the default fit on its recordings."""

    spec: RecordingSpec
    max_error_rate: float


DEFAULT_SPEC = RecordingSpec()

KINDS = {
    "white": RecordingKind(DEFAULT_SPEC, 0.003),
    "low-pass filter": RecordingKind(RecordingSpec(noise_sd=2, low_pass_weight=0.2), 0.0135),
    "filter, 20% missing": RecordingKind(
        RecordingSpec(noise_sd=2, low_pass_weight=0.2, missing_probability=0.2), 0.022
    ),
    "sharp jumps, AR 0.9": RecordingKind(RecordingSpec(noise_decay_rate=0.1), 0.007),
    "sharp jumps, 1/f": RecordingKind(RecordingSpec(noise_sd=0.7, has_pink_noise=True), 0.003),
    "ramp": RecordingKind(RecordingSpec(ramp_height=8), 0.012),
    "slow wave": RecordingKind(RecordingSpec(wave_amplitude=2), 0.012),
    "wandering baseline": RecordingKind(RecordingSpec(random_walk_sd=0.03), 0.012),
    "hum": RecordingKind(RecordingSpec(hum_amplitude=2), 0.004),
    "unequal noise": RecordingKind(RecordingSpec(theta=0.5, noise_sd=0.75**0.5, log_sd_ratio=math.log(3)), 0.005),
    "volatility only": RecordingKind(RecordingSpec(theta=0, log_sd_ratio=math.log(2)), 0.016),
    "Student noise": RecordingKind(RecordingSpec(degrees_of_freedom=2), 0.007),
    "4% read -999": RecordingKind(RecordingSpec(sentinel_probability=0.04), 0.004),
    "skewed, positive": RecordingKind(RecordingSpec(theta=0.7, family="lognormal"), 0.01),
    "counts": RecordingKind(RecordingSpec(family="poisson"), 0.021),
    "zeros and ones": RecordingKind(RecordingSpec(family="bernoulli"), 0.026),
    "brief strong events": RecordingKind(RecordingSpec(theta=6, up=0.0004, down=0.25), 0.00005),
    "surge at each start": RecordingKind(
        RecordingSpec(noise_sd=0.0225, log_sd_ratio=1.9, transient_amplitude=14.5), 0.001
    ),
    "uneven brightness": RecordingKind(
        RecordingSpec(n=15_000, up=0.03, down=0.03, noise_sd=0.28, trace_length=250, log_gain_sd=0.35), 0.005
    ),
    "short traces": RecordingKind(
        RecordingSpec(up=0.02, down=0.02, noise_sd=0.5, noise_decay_rate=0.3, trace_length=40), 0.005
    ),
}


def simulate_recording(spec, rng):
    """Simulate a recording from a `RecordingSpec`, with the random generator `rng`.

    Returns
    -------
    X : (n, d) array
        The observations. d is 2 if the traces have random gains, and otherwise 1.
    eta : (n,) array
        The hidden states, -1 or +1.
    lengths : list of int
        The number of observations in each trace.
    """
    trace_length = spec.trace_length or spec.n
    trace_count = max(spec.n // trace_length, 1)
    lengths = [trace_length] * trace_count
    _, eta = gb.Model(0, (spec.up, spec.down)).simulate(sum(lengths), rng, lengths=lengths)

    channel_signs = (-1, 1) if spec.log_gain_sd else (1,)
    X = np.column_stack([_simulate_channel(spec, sign, eta, rng) for sign in channel_signs])
    if spec.log_gain_sd:
        trace_gains = rng.lognormal(6, spec.log_gain_sd, trace_count)
        X = (2 + X) * trace_gains.repeat(trace_length)[:, None]  # the offset makes both levels positive

    X[rng.random(len(X)) < spec.sentinel_probability] = SENTINEL_VALUE
    X[rng.random(len(X)) < spec.missing_probability] = np.nan
    return X, eta, lengths


def _simulate_channel(spec, sign, eta, rng):
    """Return the (n,) values of one channel, whose level is ``sign * theta * eta``."""
    n = len(eta)
    signal = _simulate_signal(spec, sign, eta, rng)
    if spec.family == "poisson":
        # The rate is log-linear in the signal: 0.1 at -noise_sd, and 0.5 at +noise_sd.
        standardized_signal = (signal / spec.noise_sd).clip(-6, 6)
        rates = 0.05**0.5 * 5 ** (standardized_signal / 2)
        values = rng.poisson(rates).astype(float)
    elif spec.family == "bernoulli":
        # The probability of a one is logistic in the signal: 0.1 at -noise_sd, and 0.4 at +noise_sd.
        standardized_signal = (signal / spec.noise_sd).clip(-20, 20)
        odds_of_zero = 13.5**0.5 * 6 ** -(standardized_signal / 2)
        values = (rng.random(n) * (1 + odds_of_zero) < 1).astype(float)
    else:
        noise_scales = spec.noise_sd * np.exp(spec.log_sd_ratio * eta / 2)
        values = signal + noise_scales * _simulate_noise(spec, n, rng)

    values = lfilter([spec.low_pass_weight], [1, spec.low_pass_weight - 1], values)
    if spec.family == "lognormal":
        return np.exp(values.clip(-50, 50))
    return values


def _simulate_signal(spec, sign, eta, rng):
    """Return the (n,) sum of the state's level, the drifts, the sinusoidal interference and the transients."""
    n = len(eta)
    relative_time = np.linspace(0, 1, n)

    hum_period = rng.uniform(*HUM_PERIOD_RANGE)
    hum_phase = 2 * np.pi * (np.arange(n) / hum_period + rng.random())
    hum = spec.hum_amplitude * (np.sin(hum_phase) + HUM_THIRD_HARMONIC * np.sin(3 * hum_phase))

    ramp = spec.ramp_height * (relative_time - 0.5)
    random_walk = spec.random_walk_sd * rng.normal(size=n).cumsum()
    wave_phase = 2 * np.pi * (SLOW_WAVE_CYCLE_COUNT * relative_time + rng.random())
    wave = spec.wave_amplitude * np.sin(wave_phase)

    is_flip_up = np.diff(eta, prepend=1) > 0
    decaying_impulses = lfilter([1], [1, -TRANSIENT_DECAY], is_flip_up)
    transients = np.where(eta > 0, spec.transient_amplitude * decaying_impulses, 0)

    return sign * spec.theta * eta + ramp + random_walk + wave + hum + transients


def _simulate_noise(spec, n, rng):
    """Return (n,) noise of unit scale: independent draws, optionally shaped to 1/f, and then AR(1)-filtered."""
    is_gaussian = spec.degrees_of_freedom == math.inf
    innovations = rng.normal(size=n) if is_gaussian else rng.standard_t(spec.degrees_of_freedom, n)
    if spec.has_pink_noise:
        frequencies = np.arange(n // 2 + 1).clip(min=1)
        innovations = np.fft.irfft(np.fft.rfft(innovations) / np.sqrt(frequencies), n)
        innovations /= innovations.std()
    ar_coefficient = 1 - spec.noise_decay_rate
    return lfilter([math.sqrt(1 - ar_coefficient**2)], [1, -ar_coefficient], innovations)


def perturb_spec(spec, rng):
    """Return `spec` with its parameters multiplied by independent log-uniform factors between 1/3 and 3.

    This applies to `n`, the flip probabilities, `noise_sd`, and each numeric nuisance parameter that differs from its
    default. `theta` is unchanged.
    """
    changes = {}
    for field in fields(RecordingSpec):
        if field.type not in (int, float) or field.name == "theta":
            continue
        value = getattr(spec, field.name)
        if field.name in ("n", "up", "down", "noise_sd") or value != field.default:
            factor = MAX_PERTURBATION_FACTOR ** rng.uniform(-1, 1)
            changes[field.name] = int(value * factor) if field.type is int else value * factor
    return replace(spec, **changes)


def combine_specs(first_spec, second_spec):
    """Return `first_spec`, overridden by the parameters of `second_spec` that differ from their defaults."""
    defaults = asdict(DEFAULT_SPEC)
    changes = {name: value for name, value in asdict(second_spec).items() if value != defaults[name]}
    return replace(first_spec, **changes)


def _simulate_without_states(rng, **nuisances):
    """Return an (n, 1) recording with theta = 0. `nuisances` are attributes of `RecordingSpec`."""
    X, _, _ = simulate_recording(RecordingSpec(n=NULL_OBSERVATION_COUNT, theta=0, **nuisances), rng)
    return X


def _simulate_sinusoid_in_white_noise(rng):
    sinusoid = np.sin(np.arange(NULL_OBSERVATION_COUNT) / rng.uniform(10, 30))
    return sinusoid[:, None] + _simulate_without_states(rng)


def _simulate_autoregression_in_white_noise(rng):
    autoregression = _simulate_without_states(rng, noise_sd=0.75, noise_decay_rate=0.02)
    return autoregression + _simulate_without_states(rng)


# Each function takes a random generator, and returns observations that have no hidden states.
NULL_SIMULATORS = {
    "white": _simulate_without_states,
    "skewed": lambda rng: rng.exponential(size=NULL_OBSERVATION_COUNT),
    "Student": lambda rng: _simulate_without_states(rng, degrees_of_freedom=3),
    "counts": lambda rng: rng.poisson(2, NULL_OBSERVATION_COUNT),
    "1/f": lambda rng: _simulate_without_states(rng, has_pink_noise=True),
    "sine": _simulate_sinusoid_in_white_noise,
    "AR 0.98 under white": _simulate_autoregression_in_white_noise,
    "random walk under white": lambda rng: _simulate_without_states(rng, random_walk_sd=0.1),
    "AR 0.5, 55% missing": lambda rng: _simulate_without_states(rng, noise_decay_rate=0.5, missing_probability=0.55),
}
