"""Figures of a summary.

A figure is a grid of subplots, with one for each panel (see `facets.py`) and group of series. A series is one line: a
method, or the members of a sweep if the swept option is on the x axis.
"""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from ghmm_bayes.plots.style import assign_method_styles, create_figure, escape_mathtext, set_decimal_log_ticks
from ghmm_bayes.study.design.methods import format_name_with_options
from ghmm_bayes.study.reporting import facets
from ghmm_bayes.study.reporting.axes import configure_x_axis, configure_y_axis, set_ratio_limits_and_ticks
from ghmm_bayes.study.reporting.exact_risks import compute_exact_risk
from ghmm_bayes.study.reporting.summary import find_swept_columns
from ghmm_bayes.study.storage.metadata import MethodMetadata, StudyMetadata
from ghmm_bayes.utils.validation import FloatArray

type LegendHandles = dict[str, Artist]  # by legend label

_MAX_SUBPLOTS = 12  # summary.csv and the tables have every cell
_MAX_SERIES_PER_SUBPLOT = 7
_EXACT_CURVE_POINT_COUNT = 40
# On a log axis, error bars are clipped at this fraction of the estimate: one that reached 0 would compress the rest.
_MIN_LOG_BAR_FRACTION = 0.55
_TITLE_WIDTH = 48  # characters
_LEGEND_LABEL_WIDTH = 40

_EXACT_CURVE_LABEL = "exact, for long sequences"
_UPPER_LIMIT_LABEL = "upper limit: too few errors"
_NO_INTERVAL_LABEL = "no interval: too few errors"
_LEGEND_TITLE = "bars: 95% intervals"


def plot_summary(summary: pd.DataFrame, metadata: StudyMetadata, y: str, x: str, ax: Any = None) -> Any:
    """Plot one column of a summary against another.

    Parameters
    ----------
    summary : DataFrame
        From `build_summary`.
    metadata : StudyMetadata
    y : str
        A column that has a standard error.
    x : str
        The column of a setting or a swept option.
    ax : Axes or array of Axes, optional
        One for each panel. By default a new figure is created.

    Returns
    -------
    Axes, or a one-dimensional array of them if there are several subplots
    """
    is_new_figure = ax is None
    series_names = summary.method.map(_name_series(metadata, x))
    is_plotted = summary[y].notna()
    if y == "ratio":
        is_plotted &= summary.method != summary.reference

    groups = {"": list(series_names[is_plotted])}
    if is_new_figure and series_names[is_plotted].nunique() > _MAX_SERIES_PER_SUBPLOT:
        groups = _group_series(series_names[is_plotted], facets.categorize_methods(summary[is_plotted], metadata))
    max_panel_count = max(_MAX_SUBPLOTS // len(groups), 1)
    panels = facets.split_into_panels(summary, x)[:max_panel_count]

    titles = [panel.title for panel in panels]
    if is_new_figure:
        figure_title, titles = _extract_common_title(titles)
        grid = _create_subplots(len(panels), len(groups), figure_title)
    else:
        grid = np.reshape(ax, (-1, 1))
        if len(grid) != len(panels):
            raise ValueError(f"ax must have one axes for each of the study's {len(panels)} panels; got {len(grid)}")

    plotter = _PanelPlotter(metadata.methods_by_name, series_names, assign_method_styles(series_names), x, y)
    for group_axes, (group_title, group_series) in zip(grid.T, groups.items(), strict=True):
        is_in_group = is_plotted & series_names.isin(group_series)
        handles: LegendHandles = {}
        for subplot, panel, title in zip(group_axes, panels, titles, strict=True):
            handles.update(plotter.plot_panel(subplot, panel, panel.rows[is_in_group[panel.rows.index]]))
            subplot.set_title(escape_mathtext(textwrap.fill(title, _TITLE_WIDTH)), fontsize=10)
        if handles:
            _add_legend(group_axes[0], handles, group_title, is_new_figure)
    return grid[0, 0] if grid.size == 1 else grid.ravel()


@dataclass(frozen=True)
class _PanelPlotter:
    """Draws the subplots of one figure."""

    methods: dict[str, MethodMetadata]
    series_names: pd.Series  # of each summary row
    styles: dict[str, dict[str, Any]]  # by series name
    x: str
    y: str

    def plot_panel(self, ax: Axes, panel: facets.Panel, rows: pd.DataFrame) -> LegendHandles:
        """Configure `ax` for `panel`, and draw the series in `rows`, a subset of the panel's rows."""
        position_by_value = configure_x_axis(ax, panel.rows[self.x].dropna(), self.x)
        is_log = configure_y_axis(ax, rows, self.y)
        handles: LegendHandles = {}
        for series_name, series_rows in rows.groupby(self.series_names, sort=False):
            name = str(series_name)
            style = self.styles[name]
            has_exact_curve = not panel.covarying_settings and self._has_exact_curve(series_rows)
            if has_exact_curve:
                self._plot_exact_curve(ax, series_rows, style["color"])
                style = {**style, "linestyle": ""}
            positions = series_rows[self.x].map(position_by_value).to_numpy(float)
            handles.update(self._plot_series(ax, name, series_rows, positions, is_log, style))
            if has_exact_curve:
                handles[_EXACT_CURVE_LABEL] = Line2D([], [], color="grey", linewidth=1)

        if self.y == "ratio":
            set_ratio_limits_and_ticks(ax, rows.ratio)
        elif is_log:
            set_decimal_log_ticks(ax.yaxis)
        return handles

    def _plot_series(
        self, ax: Axes, name: str, rows: pd.DataFrame, positions: FloatArray, is_log: bool, style: dict[str, Any]
    ) -> LegendHandles:
        """Draw the estimates and intervals of one series at the x coordinates `positions`."""
        order = np.argsort(positions)
        rows = rows.iloc[order]
        positions = positions[order]

        estimates = rows[self.y].to_numpy()
        standard_errors = rows[f"{self.y}_se"].to_numpy()
        lower = np.asarray(rows.get(f"{self.y}_low", estimates - 2 * standard_errors))
        upper = np.asarray(rows.get(f"{self.y}_high", estimates + 2 * standard_errors))
        is_upper_limit = np.isnan(standard_errors) & np.isfinite(upper) & (self.y == "risk")
        estimates = np.where(is_upper_limit, np.nan, estimates)
        if is_log:
            estimates = np.where(estimates > 0, estimates, np.nan)
            lower = np.maximum(lower, _MIN_LOG_BAR_FRACTION * estimates)

        if np.isnan(positions).all():  # the method does not sweep the option on the x axis
            return _plot_horizontal_band(ax, name, estimates[0], lower[0], upper[0], style)

        bar_lengths = np.nan_to_num([estimates - lower, upper - estimates]).clip(0)
        container = ax.errorbar(positions, estimates, bar_lengths, markersize=5, linewidth=1.2, elinewidth=0.8, **style)
        handles: LegendHandles = {name: container.lines[0]}
        if is_upper_limit.any():
            arrow_style = {"linestyle": "", "marker": r"$\downarrow$", "color": style["color"], "markersize": 9}
            [handles[_UPPER_LIMIT_LABEL]] = ax.plot(positions[is_upper_limit], upper[is_upper_limit], **arrow_style)
        has_no_interval = np.isnan(upper)
        if self.y == "ratio" and has_no_interval.any():
            [handles[_NO_INTERVAL_LABEL]] = ax.plot(
                positions[has_no_interval], estimates[has_no_interval], "o", color="grey", ms=11, fillstyle="none"
            )
        return handles

    def _has_exact_curve(self, rows: pd.DataFrame) -> bool:
        """Return whether the long-sequence theory gives the series in `rows` as a function of x."""
        if self.x not in ("snr", "delta") or self.y not in ("risk", "ratio") or len(rows) < 2:
            return False
        is_builtin = self.methods[rows.method.iloc[0]].builtin_name is not None
        are_sequences_long = rows.reference.str.startswith("bayes").all()  # else it is from `rules.clustering`
        return bool(is_builtin and are_sequences_long and rows.exact_risk.notna().all())

    def _plot_exact_curve(self, ax: Axes, rows: pd.DataFrame, color: str) -> None:
        first_row = rows.iloc[0]
        simulated_values = rows[self.x]
        grid = np.geomspace(simulated_values.min(), simulated_values.max(), _EXACT_CURVE_POINT_COUNT)
        x_values = np.union1d(grid, simulated_values)
        cells = [{"snr": first_row.snr, "delta": first_row.delta, "n": first_row.n, self.x: x} for x in x_values]
        y_values = np.array([compute_exact_risk(self.methods[first_row.method], **cell) for cell in cells])
        if self.y == "ratio":
            y_values /= [compute_exact_risk(self.methods[first_row.reference], **cell) for cell in cells]
        ax.plot(x_values, y_values, color=color, linewidth=1, zorder=1)


def _plot_horizontal_band(
    ax: Axes, name: str, estimate: float, lower: float, upper: float, style: dict[str, Any]
) -> LegendHandles:
    """Draw an estimate that does not depend on x as a horizontal line, and its interval as a band."""
    if np.isnan(estimate):
        return {}
    bottom, top = np.nan_to_num([lower, upper], nan=estimate)
    ax.axhspan(bottom, top, color=style["color"], alpha=0.15, linewidth=0)
    return {name: ax.axhline(estimate, linewidth=1.2, color=style["color"], linestyle=style["linestyle"])}


def _name_series(metadata: StudyMetadata, x: str) -> dict[str, str]:
    """Map each method's name to its series. Methods that differ only in the swept option `x` share a series."""
    x_option = find_swept_columns(metadata).get(x)
    method_names = metadata.methods_by_name.keys()
    series_by_method = {}
    for method in metadata.methods:
        series_name = method.name
        if x_option in method.sweep:
            other_options = {option: method.options[option] for option in method.sweep if option != x_option}
            series_name = format_name_with_options(method.sweep_name, other_options)
            if series_name in method_names:
                series_name = f"{series_name}, by {x_option}"
        series_by_method[method.name] = series_name
    return series_by_method


def _group_series(series_names: pd.Series, categories: pd.Series) -> dict[str, list[str]]:
    """Group series names by method category, and split large groups evenly. The keys are the groups' titles."""
    groups: dict[str, list[str]] = {}
    for category, names in series_names.groupby(categories, observed=True):
        chunk_count = math.ceil(names.nunique() / _MAX_SERIES_PER_SUBPLOT)
        chunks = np.array_split(np.array(names.unique()), chunk_count)
        for number, chunk in enumerate(chunks, 1):
            title = f"{category} ({number})" if chunk_count > 1 else str(category)
            groups[title] = list(chunk)
    return groups


def _extract_common_title(titles: list[str]) -> tuple[str, list[str]]:
    """Return the "name = value" items that several panel titles share, and the titles without those items."""
    if len(titles) == 1:
        return "", titles
    items_by_panel = [title.split(", ") for title in titles]
    common_items = [item for item in items_by_panel[0] if all(item in items for items in items_by_panel)]
    specific_titles = [", ".join(item for item in items if item not in common_items) for items in items_by_panel]
    return ", ".join(common_items), specific_titles


def _create_subplots(panel_count: int, group_count: int, title: str) -> NDArray[Any]:
    """Create a figure, and return a (panel_count, group_count) array of its axes.

    Several groups are laid out side by side, with legends above them. The panels of a single group are wrapped, with
    the legend on the right. Sizes are in inches.
    """
    if group_count > 1:
        column_count = min(group_count, 4)
        extra_width = 0.0
        extra_height = 1.8
    else:
        column_count = min(panel_count, 3 if panel_count % 2 else 2)
        extra_width = 2.6
        extra_height = 0.6
    subplot_count = panel_count * group_count
    row_count = math.ceil(subplot_count / column_count)
    size = (4.4 * column_count + extra_width, 3.4 * row_count + extra_height)

    figure, grid = create_figure(row_count, column_count, size=size, squeeze=False)
    figure.set_layout_engine("constrained", hspace=0.06)
    figure.suptitle(escape_mathtext(title), fontsize=10, wrap=True)
    for unused_axes in grid.flat[subplot_count:]:
        unused_axes.remove()
    return grid.ravel()[:subplot_count].reshape(panel_count, group_count)


def _add_legend(ax: Any, handles: LegendHandles, group_title: str, is_new_figure: bool) -> None:
    symbol_labels = (_EXACT_CURVE_LABEL, _UPPER_LIMIT_LABEL, _NO_INTERVAL_LABEL)
    labels = sorted(handles, key=lambda label: label in symbol_labels)  # the series come first
    options = {
        "handles": [handles[label] for label in labels],
        "labels": [escape_mathtext(textwrap.fill(label, _LEGEND_LABEL_WIDTH)) for label in labels],
        "fontsize": 9,
        "title_fontsize": 9,
        "handlelength": 3,
    }
    if group_title:
        title = f"{group_title}\n{_LEGEND_TITLE}"
        ax.legend(**options, title=title, loc="lower center", bbox_to_anchor=(0.5, 1.1), frameon=False)
    elif is_new_figure:
        ax.figure.legend(**options, title=_LEGEND_TITLE, loc="outside right center", frameon=False)
    else:
        ax.legend(**options)
