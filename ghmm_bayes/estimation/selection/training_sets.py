"""The emission families and transforms that model selection tries on a recording."""

import math

import numpy as np

from ghmm_bayes.estimation.em.training_data import TrainingData, Transform, thin_observations
from ghmm_bayes.estimation.noise_spec import POWERS, NoiseSpec
from ghmm_bayes.model import Model
from ghmm_bayes.model.emissions import EMISSION_FAMILIES, Lattice
from ghmm_bayes.model.observations import Observations, transform_observations
from ghmm_bayes.utils.validation import FloatArray

_INTEGER_LATTICE = (0.0, 1.0)
_MIN_RANGE_RATIO = 2  # a power transform is nearly linear on values that differ by a smaller factor
_MIN_SINGLETON_RUN_FRACTION = 1 / 8


def build_training_sets(observations: Observations, spec: NoiseSpec) -> list[TrainingData]:
    """Return a training set for each emission family and transform that `spec` and the values allow.

    `observations` are float64, in the units of the data. Raises ValueError if `spec` fixes a family or a power whose
    support excludes a value.
    """
    observed_values = observations.select_observed()
    resolution = np.array([_estimate_resolution(channel) for channel in observed_values.T])
    training_sets = []
    for family in _list_families(spec):
        emission_class = EMISSION_FAMILIES[family]
        if not emission_class.is_discrete:
            for power in _list_powers(observed_values, spec):
                training_sets.append(_build_continuous_set(observations, observed_values, family, power, resolution))
            continue
        lattice = emission_class.find_lattice(observed_values, resolution)
        is_candidate = lattice is not None and emission_class.is_candidate(observed_values, lattice)
        if is_candidate or family == spec.family:
            training_sets.append(_build_discrete_set(observations, family, lattice or _INTEGER_LATTICE))
            if emission_class.is_saturated:
                break
    return training_sets


def _list_families(spec: NoiseSpec) -> list[str]:
    """Return the families to try: the saturated ones first, then the other discrete ones, then the continuous ones."""
    if spec.family is not None:
        return [spec.family]
    continuous = [name for name, emission_class in EMISSION_FAMILIES.items() if not emission_class.is_discrete]
    if spec.has_hum:
        return continuous
    discrete = [name for name in EMISSION_FAMILIES if name not in continuous]
    discrete.sort(key=lambda name: not EMISSION_FAMILIES[name].is_saturated)
    return discrete + continuous


def _list_powers(observed_values: FloatArray, spec: NoiseSpec) -> list[float]:
    if spec.power is not None:
        return [spec.power]
    minima = observed_values.min(axis=0)
    if minima.min() > 0 and (observed_values.max(axis=0) > _MIN_RANGE_RATIO * minima).any():
        return [1.0, *POWERS.values()]
    return [1.0]


def _build_discrete_set(observations: Observations, family: str, lattice: Lattice) -> TrainingData:
    transform = Transform(lattice=lattice)
    values = _apply_transform(observations, family, transform).values
    # Dividing each probability by the lattice step gives a density, which is comparable with a continuous family's.
    _, step = lattice
    log_jacobian = -int(observations.observed.sum()) * observations.d * math.log(step)
    return TrainingData(observations.replace_values(values), family, transform, log_jacobian)


def _build_continuous_set(
    observations: Observations, observed_values: FloatArray, family: str, power: float, resolution: FloatArray
) -> TrainingData:
    transform = Transform(power=power)
    transformed = _apply_transform(observations, family, transform)
    log_jacobian = 0.0
    if power != 1:
        log_jacobian = float(np.sum(transformed.log_jacobian, where=observations.observed))
        # Multiply the resolution by the derivative of the transform at the lowest decile, where it is large.
        lowest_decile = np.quantile(thin_observations(observed_values), 0.1, axis=0)
        resolution = resolution * (power or 1) * lowest_decile ** (power - 1)
    return TrainingData(observations.replace_values(transformed.values), family, transform, log_jacobian, resolution)


def _apply_transform(observations: Observations, family: str, transform: Transform) -> Observations:
    model = Model(np.zeros(observations.d), 0.5)
    model = model.replace_unchecked(family=family, power=transform.power, lattice=transform.lattice)
    return transform_observations(observations, model)


def _estimate_resolution(channel: FloatArray) -> float:
    """Return the quantization step of the non-missing (n,) values: the smallest difference between two of them.

    It is 0 if there are only two values and they come in long runs, because those are states without noise.
    """
    differences = np.diff(np.unique(thin_observations(channel)))
    if not len(differences):
        return 0.0
    if len(differences) == 1:
        run_lengths = np.diff(np.flatnonzero(np.diff(channel)))
        if (run_lengths == 1).sum() <= _MIN_SINGLETON_RUN_FRACTION * len(run_lengths):
            return 0.0
    return float(differences.min())
