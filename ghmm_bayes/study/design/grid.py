"""Validation of the settings that define a study's cells, and their expansion into cells.

A grid maps each setting to its list of values, and stands for their Cartesian product. `generator_defaults` maps each
keyword parameter of the custom generator to its default; it is empty if the study uses the built-in data.
"""

import inspect
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ghmm_bayes.model import MIN_DELTA
from ghmm_bayes.study.design.scenario import OPTIONAL_AXIS_DEFAULTS, Cell, build_cell
from ghmm_bayes.utils.validation import check_choice, check_integer, check_scalar

type Grid = dict[str, list[Any]]

DEFAULT_AXES = {
    "n": 10_000,
    "d": 2,
    "snr": [0.05, 0.15, 0.5, 1.5, 4],
    "delta": [0.002, 0.01],
    **OPTIONAL_AXIS_DEFAULTS,
}
# These shape the built-in noise. A custom generator replaces that noise, so it may reuse their names.
NOISE_AXES = ("tails", "correlation")

# The arguments (lower, upper, brackets, description) of `check_scalar` for each real-valued axis.
_FACTOR_RANGE = (1e-6, 1e6, "[]", "a factor")
_AXIS_RANGES = {
    "snr": (0, 1e12, "[]", "a number"),
    "delta": (MIN_DELTA, 1, "[)", "a probability"),
    "tails": (2, math.inf, "(]", "degrees of freedom"),
    "correlation": (-1, 1, "()", "a number"),
    "flip_ratio": _FACTOR_RANGE,
    "told_snr_factor": _FACTOR_RANGE,
    "told_delta_factor": _FACTOR_RANGE,
    "told_angle": (0, 180, "[]", "degrees"),
}


@dataclass(frozen=True)
class CellLayout:
    """The cells of a study before expansion: a base grid, and optionally a list of overrides of it."""

    base_grid: Grid  # every setting, with defaults filled in
    cell_specs: list[Grid] | None  # the `cells` argument of `compare`
    generator_defaults: dict[str, Any]

    @property
    def grids(self) -> list[Grid]:
        """The complete grids whose union is the set of cells."""
        return [{**self.base_grid, **cell_spec} for cell_spec in self.cell_specs or [{}]]

    @property
    def shared_grid(self) -> Grid:
        """The part of `base_grid` that at least one cell uses."""
        return {name: values for name, values in self.base_grid.items() if not _is_overridden(name, self.cell_specs)}

    def count_cells(self) -> int:
        """Return the number of cells, including duplicates, without building them."""
        return sum(math.prod(len(values) for values in grid.values()) for grid in self.grids)

    def build_cells(self, generator_name: str) -> list[Cell]:
        """Return the distinct, validated cells. `generator_name` is empty if the study uses the built-in data."""
        cells = []
        for grid in self.grids:
            _check_required_parameters(grid, self.generator_defaults)
            for values in itertools.product(*grid.values()):
                cell = build_cell(dict(zip(grid, values, strict=True)), self.generator_defaults)
                _check_cell(cell, has_generator=bool(generator_name))
                cell.settings["generator"] = generator_name
                cells.append(cell)
        return list(dict.fromkeys(cells))


def parse_cell_layout(axes: Mapping[str, Any], cells: Any, generator_defaults: dict[str, Any]) -> CellLayout:
    """Validate the settings that define the cells, and fill in their defaults.

    Parameters
    ----------
    axes : mapping
        The value or list of values of each setting that the user gave for the whole study.
    cells : list of mappings, or None
        The ``cells`` argument of `compare`.
    generator_defaults : dict
    """
    user_grid = _parse_grid(axes, generator_defaults)
    cell_specs = None
    if cells is not None:
        cell_specs = [_parse_cell_spec(cell, generator_defaults) for cell in convert_to_list("cells", cells)]
    for name in user_grid:
        if _is_overridden(name, cell_specs):
            raise ValueError(f"{name} is given for the whole study, but every element of cells overrides it")

    base_grid = _parse_grid(DEFAULT_AXES, generator_defaults={})
    # A parameter of the generator becomes a column of the results if it is set anywhere, or replaces a noise axis.
    column_names = set(user_grid).union(NOISE_AXES, *(cell_specs or []))
    for name, default in generator_defaults.items():
        if name in column_names:
            base_grid[name] = [default]
    base_grid.update(user_grid)
    return CellLayout(base_grid, cell_specs, generator_defaults)


def convert_to_list(name: str, value: Any) -> list[Any]:
    """Return the scalar or iterable `value` of the parameter `name` as a non-empty list, without NumPy scalars."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    elements = list(value) if is_sequence else [value]
    if not elements:
        raise ValueError(f"{name} must not be empty")
    return [element.item() if isinstance(element, np.generic) else element for element in elements]


def _is_overridden(name: str, cell_specs: list[Grid] | None) -> bool:
    return cell_specs is not None and all(name in cell_spec for cell_spec in cell_specs)


def _parse_cell_spec(cell: Any, generator_defaults: dict[str, Any]) -> Grid:
    if not isinstance(cell, Mapping):
        raise ValueError(f"each element of cells must be a dict of settings, such as dict(n=100, snr=1); got {cell!r}")
    for name in cell:
        check_choice("key of a cell:", name, {**DEFAULT_AXES, **generator_defaults})
    return _parse_grid(cell, generator_defaults)


def _parse_grid(axes: Mapping[str, Any], generator_defaults: dict[str, Any]) -> Grid:
    """Return the distinct, validated values of each setting."""
    grid = {}
    for name, values in axes.items():
        checked_values = [_check_value(name, value, generator_defaults) for value in convert_to_list(name, values)]
        grid[name] = list(dict.fromkeys(checked_values))
    return grid


def _check_value(name: str, value: Any, generator_defaults: dict[str, Any]) -> Any:
    if name in generator_defaults:
        is_nan = isinstance(value, float) and math.isnan(value)
        if is_nan or not isinstance(value, int | float | str | None):
            raise ValueError(f"{name} must be a number, a string or a boolean; got {value!r}")
        return value
    if name in ("n", "d"):
        return check_integer(name, value)
    return check_scalar(name, value, *_AXIS_RANGES[name])


def _check_required_parameters(grid: Grid, generator_defaults: dict[str, Any]) -> None:
    for name, default in generator_defaults.items():
        first_value = grid[name][0] if name in grid else default
        if first_value is inspect.Parameter.empty:
            raise ValueError(f"the generator's parameter {name!r} has no default, so every cell must set it")


def _check_cell(cell: Cell, has_generator: bool) -> None:
    """Raise ValueError if settings that are each valid are invalid in combination."""
    scenario = cell.scenario
    delta_factor = cell.misspecification.delta_factor
    up, down = scenario.flip_probabilities
    for probability in (up, down, up * delta_factor, down * delta_factor):
        if not MIN_DELTA <= probability < 1:
            raise ValueError(
                f"delta = {scenario.delta}, flip_ratio = {scenario.flip_ratio} and told_delta_factor = {delta_factor} "
                f"give the flip probability {probability:g}, which is out of range [{MIN_DELTA:g}, 1)"
            )
    if scenario.d == 1 and cell.misspecification.angle:
        raise ValueError(f"told_angle = {cell.misspecification.angle} requires d of at least 2; got d = 1")
    if has_generator and not scenario.has_white_gaussian_noise:
        raise ValueError("tails and correlation apply to the built-in noise, so they cannot be used with a generator")
