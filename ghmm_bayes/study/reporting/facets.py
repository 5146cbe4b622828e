"""Faceting of a summary: the choice of the setting on the axis, and the split of the cells into panels.

In every function, `summary` is the table from `build_summary`, or a subset of its rows.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ghmm_bayes.study.storage.metadata import StudyMetadata
from ghmm_bayes.study.storage.schema import SETTING_DEFAULTS
from ghmm_bayes.utils.validation import IntArray

# An asymptotic regime holds one of these quantities fixed while several settings vary together.
_REGIME_QUANTITIES = {
    "nδ": lambda cells: cells.n * cells.delta,
    "snr/δ": lambda cells: cells.snr / cells.delta,
    "n·snr": lambda cells: cells.n * cells.snr,
}
_MAX_REGIME_QUANTITIES_IN_TITLE = 2
_MAX_GROUPING_COLUMNS = 3
_METHOD_CATEGORIES = [
    "online, oracle θ and δ",
    "offline, oracle θ and δ",
    "online, unknown θ and δ",
    "offline, unknown θ and δ",
]


class Panel(NamedTuple):
    """The rows of a summary that share one table or subplot. It has one cell for each value on the axis."""

    title: str
    rows: pd.DataFrame
    covarying_settings: list[str]  # the other settings that change along the axis


def get_setting_names(summary: pd.DataFrame) -> list[str]:
    """Return the columns of `summary` that identify a cell, which are those before ``method``."""
    return list(summary.columns[: summary.columns.get_loc("method")])


def select_main_axis(summary: pd.DataFrame) -> str:
    """Return the setting for the columns of tables and the x axis of figures.

    It is n or delta if the other settings follow it in a regime, snr if that has more than two values, and otherwise
    the setting with the most values.
    """
    value_counts = summary[get_setting_names(summary)].nunique()
    for name in ("n", "delta"):
        if value_counts[name] <= 1:
            continue
        panels = split_into_panels(summary, name)
        if len(panels) <= value_counts[name] and all(panel.covarying_settings for panel in panels):
            return name
    if value_counts["snr"] > 2:
        return "snr"
    return max(["snr", *value_counts.index], key=value_counts.get)  # snr wins a tie


def split_into_panels(summary: pd.DataFrame, axis: str) -> list[Panel]:
    """Split `summary` into as few panels as possible, each with one cell for each value of the column `axis`."""
    setting_names = get_setting_names(summary)
    cell_of_row = _compute_group_codes(summary, setting_names)
    cells = summary[setting_names].drop_duplicates().reset_index(drop=True)
    for name, compute_quantity in _REGIME_QUANTITIES.items():
        # Rounding makes quantities equal that differ only by floating-point error.
        cells[name] = compute_quantity(cells).map("{:.9g}".format).astype(float)

    axis_settings = [axis] if axis in setting_names else []  # empty if the axis is a swept option
    other_settings = [name for name in setting_names if name != axis]
    panel_of_cell = _assign_panels(cells, axis_settings, other_settings)
    nondefault_settings = [name for name in other_settings if not (cells[name] == SETTING_DEFAULTS.get(name)).all()]

    panels = []
    for panel_code, panel_cells in cells.groupby(panel_of_cell):
        is_constant = panel_cells.nunique(dropna=False) == 1
        covarying_settings = [name for name in other_settings if not is_constant[name]]
        title_names = [name for name in nondefault_settings if is_constant[name]]
        if covarying_settings:
            constant_quantities = [name for name in _REGIME_QUANTITIES if is_constant[name]]
            title_names += constant_quantities[:_MAX_REGIME_QUANTITIES_IN_TITLE]
        title = ", ".join(_format_setting(name, panel_cells[name].iloc[0]) for name in title_names)
        panels.append(Panel(title, summary[panel_of_cell[cell_of_row] == panel_code], covarying_settings))
    return panels


def get_mode(reference_name: str) -> str:
    """Return "online" or "offline" for the reference method `reference_name`, such as "bayes_online"."""
    return reference_name.rpartition("_")[2]


def categorize_methods(summary: pd.DataFrame, metadata: StudyMetadata) -> pd.Series:
    """Return an ordered categorical that says of each row of `summary` whether its method is online, and an oracle."""
    is_offline = summary.reference.map(get_mode) == "offline"
    is_oracle = summary.method.isin([method.name for method in metadata.methods if method.oracle])
    codes = np.select([is_oracle & ~is_offline, is_oracle, ~is_offline], [0, 1, 2], default=3)
    return pd.Series(pd.Categorical.from_codes(codes, _METHOD_CATEGORIES), index=summary.index)


def format_setting_name(name: str) -> str:
    """Return the display name of the setting `name`."""
    return "δ" if name == "delta" else name


def format_setting_value(name: str, value: Any) -> str:
    """Return the display text for a `value` of the setting `name`."""
    if name == "generator":
        return value or "built-in"
    if name in ("n", "d"):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)


def _format_setting(name: str, value: Any) -> str:
    return f"{format_setting_name(name)} = {format_setting_value(name, value)}"


def _assign_panels(cells: pd.DataFrame, axis_settings: list[str], other_settings: list[str]) -> IntArray:
    """Return the panel index of each cell.

    Cells that agree in `other_settings` share a panel. If that leaves a panel with a single cell, the cells may follow
    a regime, so smaller sets of settings and regime quantities are searched for a grouping with fewer panels.
    """
    best_codes = _compute_group_codes(cells, other_settings)
    if np.bincount(best_codes).min() > 1:
        return best_codes

    # Cells with the same value on the axis need different panels. A full grid attains this bound without a search.
    min_panel_count = np.bincount(_compute_group_codes(cells, axis_settings)).max()
    varying_columns = [name for name in [*other_settings, *_REGIME_QUANTITIES] if cells[name].nunique(dropna=False) > 1]
    for column_count in range(_MAX_GROUPING_COLUMNS + 1):
        for columns in itertools.combinations(varying_columns, column_count):
            if _count_groups(best_codes) == min_panel_count:
                return best_codes
            axis_identifies_cells = _count_groups(_compute_group_codes(cells, [*columns, *axis_settings])) == len(cells)
            if not axis_identifies_cells:
                continue
            codes = _compute_group_codes(cells, list(columns))
            if _count_groups(codes) < _count_groups(best_codes):
                best_codes = codes
    return best_codes


def _compute_group_codes(table: pd.DataFrame, columns: list[str]) -> IntArray:
    """Number the distinct combinations of `columns` from 0 in order of appearance, and return each row's number."""
    if not columns:
        return np.zeros(len(table), np.int64)
    return table.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()


def _count_groups(codes: IntArray) -> int:
    return int(codes.max()) + 1
