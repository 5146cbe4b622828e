"""Scales, ticks and labels for the axes of a study's figures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, NullLocator

from ghmm_bayes.plots.style import escape_mathtext
from ghmm_bayes.study.reporting.facets import format_setting_value
from ghmm_bayes.utils.validation import FloatArray

_AXIS_LABELS = {
    "snr": "signal-to-noise ratio ‖θ‖²",
    "delta": "flip probability δ",
    "n": "observations n",
    "d": "channels d",
    "tails": "degrees of freedom of the noise",
    "told_snr_factor": "assumed snr over true snr",
    "told_delta_factor": "assumed δ over true δ",
    "told_angle": "angle between assumed and true θ",
    "risk": "risk (fraction of wrong labels)",
    "ratio": "ratio to the Bayes risk",
    "theta_error": "error of θ, up to sign",
    "norm_error": "error of ‖θ‖²",
    "delay": "detection delay (observations)",
    "brier": "Brier score",
}
_MIN_LOG_AXIS_SPAN = 4  # largest value over smallest
_MAX_LINEAR_AXIS_SPAN = 20  # largest value over smallest positive one, for values that include 0
_MAX_EXPLICIT_TICKS = 8
_MAX_X_LABELS_PER_AXIS = 15  # labels closer than the axis length over this are dropped
_MAX_RATIO_TICKS_PER_AXIS = 12

# A ratio r is drawn at arcsinh((r − 1) / width), which is linear within this width of 1 and logarithmic beyond.
_RATIO_LINEAR_WIDTH = 0.005
_RATIO_TICK_CANDIDATES = [  # in order of preference
    *(1, 2, 1.1, 1.01, 10, 100, 0.9, 0.99, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 0.5),
    *(1.3, 1.03, 4, 30, 300, 0.97, 0.7, 1.005, 1.5, 1.05, 1.02, 1.2, 3, 1.002, 0.995, 1.001),
]


def configure_x_axis(ax: Axes, values: pd.Series, column: str) -> dict[Any, float]:
    """Set the scale, ticks and label of the x axis.

    Parameters
    ----------
    ax : Axes
    values : Series
        The values to be plotted, possibly repeated. They are spaced evenly if no numeric scale suits them.
    column : str
        The setting or swept option that they are values of.

    Returns
    -------
    dict
        The x coordinate of each distinct value.
    """
    distinct_values = values.drop_duplicates().tolist()
    are_numbers = all(isinstance(value, int | float) and not isinstance(value, bool) for value in distinct_values)
    if are_numbers:
        distinct_values.sort()
    is_numeric_axis = are_numbers and _can_use_numeric_scale(distinct_values)
    positions = np.array(distinct_values if is_numeric_axis else range(len(distinct_values)), dtype=float)
    is_log = is_numeric_axis and positions[0] > 0 and positions[-1] >= _MIN_LOG_AXIS_SPAN * positions[0]
    ax.set(xlabel=_format_axis_label(column), xscale="log" if is_log else "linear")

    labels = [_format_tick_label(column, value) for value in distinct_values]
    if distinct_values and not is_numeric_axis:
        _set_x_ticks(ax, positions, labels)
    elif 0 < len(distinct_values) <= _MAX_EXPLICIT_TICKS:
        indices = _select_separated_ticks(np.log(positions) if is_log else positions)
        _set_x_ticks(ax, positions[indices], [labels[index] for index in indices])
    return dict(zip(distinct_values, positions, strict=True))


def configure_y_axis(ax: Axes, rows: pd.DataFrame, column: str) -> bool:
    """Set the scale and label of the y axis for `column` of the summary `rows`. Return whether the scale is "log"."""
    label = _format_axis_label(column)
    if not rows.reference_is_bayes.all():
        label = label.replace("Bayes risk", "reference risk")
    ax.set_ylabel(label)
    ax.grid(alpha=0.25)
    if column == "ratio":
        ax.set_yscale("function", functions=(_transform_ratio, _invert_ratio_transform))
        ax.axhline(1, color="black", linewidth=0.8)
        return False
    is_positive = column == "risk" or (column != "difference" and bool((rows[column] > 0).all()))
    is_log = is_positive and not rows.empty
    ax.set_yscale("log" if is_log else "linear")
    return is_log


def set_ratio_limits_and_ticks(ax: Axes, ratios: pd.Series) -> None:
    """Fit the y axis to the artists already drawn, and add round ticks. `ratios` are the plotted point estimates."""
    bottom = _transform_ratio(min(ax.dataLim.y0, 1))
    top = _transform_ratio(max(ax.dataLim.y1, 1.002))
    if not ratios.empty:  # clip long error bars, which would compress the point estimates
        bottom = max(bottom, _transform_ratio(min(ratios.min(), 1)) - 1.5)
        top = min(top, _transform_ratio(max(ratios.max(), 1.01)) + 2)
    margin = 0.05 * (top - bottom)
    ax.set_ylim(_invert_ratio_transform(bottom - margin), _invert_ratio_transform(top + margin))

    min_spacing = (top - bottom) / _MAX_RATIO_TICKS_PER_AXIS
    ticks: list[float] = []
    for candidate in _RATIO_TICK_CANDIDATES:
        position = _transform_ratio(candidate)
        is_visible = bottom - margin <= position <= top + margin
        if is_visible and all(abs(position - _transform_ratio(tick)) > min_spacing for tick in ticks):
            ticks.append(candidate)
    ticks.sort()
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.yaxis.set_minor_locator(NullLocator())


def _can_use_numeric_scale(sorted_values: list[float]) -> bool:
    """Return whether a linear or logarithmic scale can show the values."""
    if not sorted_values or not np.isfinite(sorted_values).all():
        return False
    if len(sorted_values) > 2 and sorted_values[0] == 0:  # 0 rules out a logarithmic scale
        return sorted_values[-1] <= _MAX_LINEAR_AXIS_SPAN * sorted_values[1]
    return True


def _select_separated_ticks(coordinates: FloatArray) -> list[int]:
    """Return the indices of the sorted `coordinates` whose label would not overlap the next one."""
    is_separated = np.diff(coordinates) > np.ptp(coordinates) / _MAX_X_LABELS_PER_AXIS
    return [*np.flatnonzero(is_separated).tolist(), len(coordinates) - 1]


def _set_x_ticks(ax: Axes, positions: FloatArray, labels: list[str]) -> None:
    ax.set_xticks(positions, labels)
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.tick_params(axis="x", which="minor", length=0)


def _format_tick_label(column: str, value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else format_setting_value(column, value)
    return escape_mathtext(text)


def _format_axis_label(column: str) -> str:
    return _AXIS_LABELS.get(column, escape_mathtext(column.replace("_", " ")))


def _transform_ratio(ratio: Any) -> Any:
    return np.arcsinh((ratio - 1) / _RATIO_LINEAR_WIDTH)


def _invert_ratio_transform(position: Any) -> Any:
    return 1 + _RATIO_LINEAR_WIDTH * np.sinh(position)
