"""Figures of exact risks: curves against the signal-to-noise ratio, and heat maps of the ratio to the Bayes risk."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import LogNorm
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike

from ghmm_bayes import theory
from ghmm_bayes.plots.style import (
    BLUE,
    GREY,
    INDIGO,
    OLIVE,
    TEAL,
    assign_method_styles,
    escape_mathtext,
    get_or_create_axes,
)
from ghmm_bayes.theory.methods import (
    WINDOW_METHODS,
    build_unique_names,
    check_method,
    get_method_name,
    get_reference_method,
)
from ghmm_bayes.theory.validation import MIN_SNR, check_supported_delta, check_supported_snr
from ghmm_bayes.utils.validation import FloatArray, check_choice, check_scalar

type _BoundFunction = Callable[..., theory.Bound]


class _CurveSet(NamedTuple):
    """What `risk_curves` draws for one setting."""

    methods: tuple[str, ...]
    upper_bound: _BoundFunction
    lower_bound: _BoundFunction


_CURVES_BY_SETTING = {
    "online": _CurveSet(
        ("bayes_online", "online_barrier", "online_window", "sign"),
        theory.online_upper_bound,
        theory.online_lower_bound,
    ),
    "offline": _CurveSet(
        ("bayes_offline", "offline_barrier", "offline_window", "offline_window_ungated", "centered_window"),
        theory.offline_upper_bound,
        theory.offline_lower_bound,
    ),
}
_SNR_LABEL = r"signal-to-noise ratio $s = \|\theta\|^2$"
_MIN_STRONG_MIXING_DELTA = 0.1
_LONG_DASHES = (0, (8, 3))
_SPARSE_DOTS = (0, (1, 3))

# The grid of `risk_curves`. The other three constants are counts of its points.
_SNR_POINT_COUNT = 401
_SMOOTH_CURVE_STRIDE = 8  # only the window rules need every point, because their risks are discontinuous
_MARKER_SPACING = 32
_MARKER_OFFSET = 8  # from one curve to the next, so that the markers of coinciding curves do not overlap


def risk_curves(setting: str, delta: float, ax: Axes | None = None, *, rules: Any = ()) -> Axes:
    """Plot exact risks against the signal-to-noise ratio, with the Kaddouri–Ndaoud bounds and their regimes.

    A bound that holds only up to a constant is drawn as a band, for constants from 1/10 to 10.

    Parameters
    ----------
    setting : {"online", "offline"}
        Selects the Bayes risk, the built-in rules and the bounds.
    delta : float
        The flip probability. If it is at least 0.1, the strong-mixing bounds are also drawn.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new figure. The legend is drawn to the right of the axes.
    rules : LinearRule, RecursiveRule or a list of them, optional
        User-defined rules to add to the figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    check_choice("setting", setting, _CURVES_BY_SETTING)
    delta = float(check_supported_delta(delta))
    curves = _CURVES_BY_SETTING[setting]
    custom_rules = rules if isinstance(rules, list | tuple) else [rules]
    for rule in custom_rules:
        check_method(rule)
    snr = np.geomspace(max(delta / 10, MIN_SNR), 10 + 4 * np.log(1 / delta), _SNR_POINT_COUNT)

    ax = get_or_create_axes(ax, size=(9, 4.6))
    _draw_risks(ax, [*curves.methods, *custom_rules], snr, delta)
    _draw_bound(ax, curves.upper_bound, snr, delta, "upper bound", BLUE, "-.")
    _draw_bound(ax, curves.lower_bound, snr, delta, "lower bound", OLIVE, ":")
    if delta >= _MIN_STRONG_MIXING_DELTA:
        _draw_bound(ax, theory.strong_mixing_upper_bound, snr, delta, "strong-mixing upper bound", TEAL, _LONG_DASHES)
        _draw_bound(ax, theory.strong_mixing_lower_bound, snr, delta, "strong-mixing lower bound", INDIGO, _SPARSE_DOTS)
    _draw_boundary_ticks(ax, setting, snr, delta)

    ax.set(xlim=(snr[0], snr[-1]), ylim=(delta**2 / 1000, 4), xlabel=_SNR_LABEL, ylabel=r"risk as $n \to \infty$")
    ax.set_title(rf"{setting.capitalize()} risk, $\delta$ = {delta:g}")
    ax.legend(loc="center left", bbox_to_anchor=(1.01, 0.5), frameon=False, fontsize="small", handlelength=3)
    return ax


def _draw_risks(ax: Axes, methods: list[Any], snr: FloatArray, delta: float) -> None:
    styles = assign_method_styles(build_unique_names(methods))
    for index, (name, method) in enumerate(zip(styles, methods, strict=True)):
        stride = 1 if method in WINDOW_METHODS else _SMOOTH_CURVE_STRIDE
        risks = theory.exact_risk(method, snr=snr[::stride], delta=delta)
        markevery = (_MARKER_OFFSET * index // stride, _MARKER_SPACING // stride)
        ax.loglog(snr[::stride], risks, label=escape_mathtext(name), markevery=markevery, markersize=5, **styles[name])


def _draw_bound(
    ax: Axes, compute_bound: _BoundFunction, snr: FloatArray, delta: float, label: str, color: str, linestyle: Any
) -> None:
    """Draw a bound as a line, or as a band if it holds only up to a constant, with a gap between its regimes."""
    bound = compute_bound(snr=snr, delta=delta)
    regime_starts = np.flatnonzero(bound.regime[1:] != bound.regime[:-1]) + 1
    snr_with_gaps = np.insert(snr, regime_starts, np.nan)
    values = np.insert(bound.value, regime_starts, np.nan)
    if bound.up_to_constant:
        label = f"{label}, up to a constant\n(band: constants from 1/10 to 10)"
        ax.fill_between(snr_with_gaps, values / 10, values * 10, label=label, color=color, alpha=0.15, linewidth=0)
    else:
        ax.loglog(snr_with_gaps, values, label=label, color=color, linestyle=linestyle)


def _draw_boundary_ticks(ax: Axes, setting: str, snr: FloatArray, delta: float) -> None:
    """Mark each regime boundary within the range of `snr` by a vertical line, and label it on the top axis."""
    labels = []
    positions = []
    for label, boundary in _compute_regime_boundaries(setting, np.asarray(delta)).items():
        if boundary > snr[0]:
            labels.append(label)
            positions.append(float(boundary))
            ax.axvline(float(boundary), color=GREY, linewidth=0.7, zorder=0)
    log_label_width = np.log(snr[-1] / snr[0]) / 12
    has_overlapping_labels = (np.diff(np.log(sorted(positions))) < log_label_width).any()
    top_axis = ax.secondary_xaxis("top")
    top_axis.set_xticks(positions, labels, rotation=90 if has_overlapping_labels else 0)
    top_axis.minorticks_off()


def _compute_regime_boundaries(setting: str, delta: FloatArray) -> dict[str, FloatArray]:
    """Return the values of `snr` at which a bound or the offline window rule changes its formula, keyed by label."""
    boundaries = {r"$2\delta$": 2 * delta, r"$\log(1/\delta)$": np.log(1 / delta)}
    if setting == "offline":
        boundaries["1"] = np.ones_like(delta)
    return boundaries


def ratio_map(
    method: Any,
    ax: Axes | None = None,
    *,
    snr: ArrayLike | None = None,
    delta: ArrayLike | None = None,
    largest: float = 100,
) -> Axes:
    """Plot a heat map, over `snr` and `delta`, of the exact risk of a method divided by the Bayes risk.

    The denominator is the online Bayes risk for an online method, and otherwise the offline Bayes risk.

    Parameters
    ----------
    method : str, LinearRule or RecursiveRule
        As in `exact_risk`.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new figure.
    snr, delta : array-like, optional
        The grid, with at least two positive values of each. The defaults span 1e-3 to 100, and 1e-8 to 1/2.
    largest : float, default 100
        The ratio at the top of the colour scale. It does not depend on the method, so that maps can be compared.

    Returns
    -------
    matplotlib.axes.Axes
    """
    snr = np.unique(check_supported_snr(np.geomspace(1e-3, 100, 61) if snr is None else snr))
    delta = np.unique(check_supported_delta(np.geomspace(1e-8, 0.5, 32) if delta is None else delta))
    for name, grid in [("snr", snr), ("delta", delta)]:
        if len(grid) < 2 or grid[0] == 0:
            raise ValueError(f"{name} must have at least two distinct values, all positive; got {grid}")
    largest = check_scalar("largest", largest, 1, np.inf)
    risks = theory.exact_risk(method, snr=snr, delta=delta[:, None])
    reference = get_reference_method(method)
    ratios = risks / theory.exact_risk(reference, snr=snr, delta=delta[:, None])

    ax = get_or_create_axes(ax)
    snr_edges = _compute_cell_edges(snr)
    delta_edges = _compute_cell_edges(delta)
    mesh = ax.pcolormesh(snr_edges, delta_edges, ratios, norm=LogNorm(1, largest), cmap="viridis")
    _draw_colorbar(ax, mesh, largest, label=f"risk / risk of {reference}")
    _draw_boundary_curves(ax, reference.removeprefix("bayes_"), delta)
    ax.set(xscale="log", yscale="log", xlim=snr_edges[[0, -1]], ylim=delta_edges[[0, -1]])
    ax.set(xlabel=_SNR_LABEL, ylabel=r"flip probability $\delta$", title=escape_mathtext(get_method_name(method)))
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=3, frameon=False, fontsize="small")
    return ax


def _compute_cell_edges(centers: FloatArray) -> FloatArray:
    """Return the geometric means of adjacent `centers`, between the first and the last centre."""
    return np.concatenate([centers[:1], np.sqrt(centers[1:] * centers[:-1]), centers[-1:]])


def _draw_colorbar(ax: Axes, mesh: QuadMesh, max_ratio: float, label: str) -> None:
    decade_count = int(np.log10(max_ratio)) + 1
    ticks = np.outer(10.0 ** np.arange(decade_count), [1, 2, 5]).ravel()
    colorbar = ax.figure.colorbar(mesh, ax=ax, extend="max", ticks=ticks, format="%g", label=label)
    colorbar.minorticks_off()


def _draw_boundary_curves(ax: Axes, setting: str, delta: FloatArray) -> None:
    """Draw the regime boundaries in the (snr, delta) plane, over the range of the ascending `delta`."""
    dense_delta = np.geomspace(delta[0], delta[-1], 100)
    boundaries = _compute_regime_boundaries(setting, dense_delta)
    outline = withStroke(linewidth=2.4, foreground="black")
    for (label, boundary), linestyle in zip(boundaries.items(), ("-", "--", ":"), strict=False):
        ax.plot(
            boundary,
            dense_delta,
            color="white",
            linestyle=linestyle,
            linewidth=1.1,
            path_effects=[outline],
            label=f"$s$ = {label}",
        )
