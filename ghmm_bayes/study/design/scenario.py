"""The cells of a study: the distribution of their data, their random seeds, and the misspecification of oracles."""

import functools
import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

from ghmm_bayes.study.storage.schema import DATA_KEY_TEMPLATE, SETTING_DEFAULTS

# Below either threshold the global sign of the labels is uncertain. For δ > 1/2, read 1 − δ in place of δ.
MIN_EXPECTED_FLIPS = 10  # for nδ
MIN_TOTAL_SIGNAL = 5  # for n·snr / (1 − δ)⁴

# The grid axes that depart from the standard model, with the values at which they do not.
OPTIONAL_AXIS_DEFAULTS = {name: default for name, default in SETTING_DEFAULTS.items() if name != "generator"}

_SFC64_SEED_WORDS = 3  # of 64 bits


@dataclass(frozen=True)
class Scenario:
    """The distribution of a replicate's data. The defaults give the standard model.

    Attributes
    ----------
    n, d : int
        Numbers of observations and channels.
    snr : float
        ‖θ‖², with noise of unit variance.
    delta : float
        Long-run number of flips per observation.
    tails : float
        Degrees of freedom of Student noise. Infinity gives Gaussian noise.
    correlation : float
        Lag-1 autocorrelation of AR(1) noise.
    flip_ratio : float
        The probability of a flip from −1 to +1, divided by that of a flip from +1 to −1.
    generator_options : tuple of (name, value)
        The keyword arguments of a custom generator that differ from its defaults, sorted by name.
    """

    n: int
    d: int
    snr: float
    delta: float
    tails: float = math.inf
    correlation: float = 0.0
    flip_ratio: float = 1.0
    generator_options: tuple[tuple[str, Any], ...] = ()

    @property
    def flip_probabilities(self) -> tuple[float, float]:
        """The probabilities of a flip from −1 to +1, and from +1 to −1."""
        up = self.delta * (1 + self.flip_ratio) / 2
        return up, up / self.flip_ratio

    @property
    def has_white_gaussian_noise(self) -> bool:
        """Whether the built-in noise is that of the standard model."""
        return self.tails == math.inf and not self.correlation

    @property
    def is_sign_uncertain(self) -> bool:
        """Whether flips are so few, or the signal so weak, that `rules.clustering` beats the filter and smoother."""
        # The exponent is fitted to the boundary at which the filter overtakes `clusterer_online` in simulations.
        total_signal = self.n * self.snr / max(self.delta, 1 - self.delta) ** 4
        return has_few_flips(self.n, self.delta) or total_signal < MIN_TOTAL_SIGNAL

    @functools.cached_property
    def seed_key(self) -> str:
        """The text that identifies this scenario in seeds and digests.

        To preserve existing seeds, a new axis must be appended only where it differs from its default.
        """
        axis_values = [self.n, self.d, self.snr, self.delta, self.tails, self.correlation, self.flip_ratio]
        key_items: list[Any] = [float(value) for value in axis_values]
        for name, value in self.generator_options:
            key_items.append((name, float(value) if isinstance(value, int) else value))
        return str(key_items)

    def build_data_rng(self, seed: int, replicate_index: int) -> np.random.Generator:
        """Return the random generator for the built-in data of one replicate, in a study with this `seed`."""
        seed_sequence: Any = self._build_seed_sequence(seed, replicate_index)
        return np.random.Generator(np.random.SFC64(seed_sequence))

    def compute_data_seeds(self, seed: int, replicate_indices: list[int]) -> NDArray[np.uint64]:
        """Return the (replicate_count, 3) words with which `build_data_rng` seeds SFC64 for each replicate."""
        byte_count = 8 * _SFC64_SEED_WORDS
        digests = [self._build_seed_sequence(seed, index).compute_digest(byte_count) for index in replicate_indices]
        return np.frombuffer(b"".join(digests), "<u8").reshape(-1, _SFC64_SEED_WORDS)

    def compute_seed(self, label: str, seed: int, replicate_index: int) -> NDArray[np.uint32]:
        """Return the seed for one consumer of random numbers on one replicate.

        Parameters
        ----------
        label : str
            The consumer: the name of a method, or one of the seed labels in `storage/schema.py`.
        seed : int
            The study's seed.
        replicate_index : int

        Returns
        -------
        (4,) array of uint32
            A seed for `numpy.random.default_rng`. That generator supports ``spawn``, unlike `build_data_rng`'s.
        """
        return self._build_seed_sequence(seed, replicate_index, label).generate_state(4)

    def _build_seed_sequence(self, seed: int, replicate_index: int, label: str = "") -> _HashSeedSequence:
        return _HashSeedSequence(f"{self.seed_key} {seed} {replicate_index} {label}")


@dataclass(frozen=True)
class Misspecification:
    """How the model that oracle methods assume differs from the true one. References always use the true model."""

    snr_factor: float = 1.0  # assumed over true
    delta_factor: float = 1.0  # assumed over true
    angle: float = 0.0  # between the assumed and the true θ, in degrees


NO_MISSPECIFICATION = Misspecification()


@dataclass(frozen=True)
class Cell:
    """One combination of a study's settings. `settings` has its value for each setting column of the results."""

    scenario: Scenario
    misspecification: Misspecification = NO_MISSPECIFICATION
    settings: dict[str, Any] = field(default_factory=dict, compare=False)

    def format_settings(self) -> str:
        """Return "name = value, ..." for the settings that are not at their defaults, for use in messages."""
        items = [f"{name} = {value}" for name, value in self.settings.items() if value != SETTING_DEFAULTS.get(name)]
        return ", ".join(items)

    def format_data_key(self, seed: int, generator_fingerprint: str) -> str:
        """Return the text that identifies this cell's data and assumed model, given the study's seed and generator."""
        return DATA_KEY_TEMPLATE.format(
            scenario_key=self.scenario.seed_key,
            snr_factor=self.misspecification.snr_factor,
            delta_factor=self.misspecification.delta_factor,
            angle=self.misspecification.angle,
            seed=seed,
            generator_fingerprint=generator_fingerprint,
        )


def has_few_flips(n: int, delta: float) -> bool:
    """Return whether n observations with flip probability `delta` have few expected flips, or few non-flips.

    The two cases are equivalent, because negating every other observation turns δ into 1 − δ.
    """
    return round(n * min(delta, 1 - delta), 9) < MIN_EXPECTED_FLIPS


def build_cell(settings: dict[str, Any], generator_defaults: dict[str, Any]) -> Cell:
    """Return the cell with the given settings.

    Parameters
    ----------
    settings : dict
        One value for each setting.
    generator_defaults : dict
        The default of each keyword parameter of the custom generator. A setting with such a name goes to the
        generator, even if it is ``tails`` or ``correlation``.
    """
    model_settings = dict(OPTIONAL_AXIS_DEFAULTS)
    generator_options = []
    for name, value in settings.items():
        if name not in generator_defaults:
            model_settings[name] = value
        elif value != generator_defaults[name]:
            generator_options.append((name, value))
    scenario = Scenario(
        n=model_settings["n"],
        d=model_settings["d"],
        snr=model_settings["snr"],
        delta=model_settings["delta"],
        tails=model_settings["tails"],
        correlation=model_settings["correlation"],
        flip_ratio=model_settings["flip_ratio"],
        generator_options=tuple(sorted(generator_options)),
    )
    misspecification = Misspecification(
        snr_factor=model_settings["told_snr_factor"],
        delta_factor=model_settings["told_delta_factor"],
        angle=model_settings["told_angle"],
    )
    return Cell(scenario, misspecification, settings)


class _HashSeedSequence(ISeedSequence):
    """Derives seeds from the SHAKE-256 hash of a text, which needs none of the mixing of NumPy's SeedSequence."""

    def __init__(self, text: str) -> None:
        self.encoded_text = text.encode()

    def compute_digest(self, byte_count: int) -> bytes:
        return hashlib.shake_256(self.encoded_text).digest(byte_count)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        word_dtype = np.dtype(dtype).newbyteorder("<")
        digest = self.compute_digest(n_words * word_dtype.itemsize)
        return np.frombuffer(digest, word_dtype).astype(dtype)
