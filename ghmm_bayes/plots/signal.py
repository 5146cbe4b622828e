"""Figures of one recording: its trace with the state probabilities, its fit, and the intervals of Lepski's method."""

import textwrap

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ghmm_bayes.estimation.result import Fit
from ghmm_bayes.estimation.spectral import estimate_norm, norm_intervals
from ghmm_bayes.metrics import find_flip_indices
from ghmm_bayes.model.nuisance import expand_gains
from ghmm_bayes.plots.style import BLACK, BLUE, GREY, ORANGE, RED, create_figure, escape_mathtext, get_or_create_axes
from ghmm_bayes.utils.validation import FloatArray, IntArray, check_array, compute_trace_offsets

_MAX_BIN_COUNT = 1500  # about one bin per pixel
_CLOSE_UP_DWELL_COUNT = 8  # the width of the close-up, in mean dwells
_MIN_CLOSE_UP_WIDTH = 200  # in observations
_MAX_VISIBLE_CYCLE_COUNT = 30  # of sinusoidal interference in one panel; more cycles would hide the signal
_BOTTOM_MARGIN = 0.12  # inches


def trace(
    X: ArrayLike,
    proba: ArrayLike,
    ax: Axes | None = None,
    *,
    channel: int = 0,
    lengths: ArrayLike | None = None,
    truth: ArrayLike | None = None,
    first_row: int = 0,
    label: str = "signal",
) -> Axes:
    """Plot one channel of a recording, with the state probability P(η = +1) in a strip below it.

    More than 1500 observations are grouped into 1500 bins, and the range and the mean of each bin are drawn.

    Parameters
    ----------
    X : (n, d) or (n,) array-like
        The observations.
    proba : (n,) array-like
        P(ηᵢ = +1), for example from `smooth_proba`.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new figure.
    channel : int, default 0
        The column of `X` to draw.
    lengths : sequence of int, optional
        The lengths of the traces that are stacked in `X`. Vertical lines separate the traces.
    truth : (n,) array-like of −1 and +1, optional
        The true states, which are drawn in the strip. A state of 0 is unknown.
    first_row : int, default 0
        The x-coordinate of the first observation, for when `X` is a slice of a recording.
    label : str, default "signal"
        The label of the y-axis.

    Returns
    -------
    matplotlib.axes.Axes
        The axes of the channel. The strip is its child axes.
    """
    values = check_array(X)[:, channel]
    n = len(values)
    if np.shape(proba) != (n,):
        raise ValueError(f"proba must have shape ({n},), one value per observation in X; got {np.shape(proba)}")
    trace_offsets = compute_trace_offsets(lengths, n)

    indices = np.arange(n)
    table = pd.DataFrame({"position": indices + first_row, "value": values, "proba": np.asarray(proba)})
    if truth is not None:
        table["truth"] = np.where(np.equal(truth, 0), np.nan, np.greater(truth, 0))  # on the scale of `proba`
    bins = table.groupby(indices * _MAX_BIN_COUNT // n)
    bin_means = bins.mean()

    if ax is None:
        _, [ax] = _create_trace_figure(panel_count=1, width=10, height=3.6)
    legend_handles: list[Artist] = []
    [mean_line] = ax.plot(bin_means.position, bin_means.value, color=BLACK, linewidth=0.6, label="bin mean")
    if n > _MAX_BIN_COUNT:
        range_band = ax.fill_between(
            bin_means.position, bins.value.min(), bins.value.max(), color=GREY, alpha=0.35, lw=0, label="bin range"
        )
        legend_handles += [range_band, mean_line]
    if len(trace_offsets) > 2:
        boundaries = trace_offsets[1:-1] + first_row - 0.5
        boundary_lines = ax.vlines(
            boundaries, 0, 1, transform=ax.get_xaxis_transform(), color=RED, linewidth=0.6, label="trace start"
        )
        legend_handles.append(boundary_lines)
    ax.set_xlim(first_row, first_row + max(n - 1, 1))
    ax.set_ylabel(escape_mathtext(textwrap.fill(label, 30, max_lines=2, placeholder="…")))

    strip = _draw_probability_strip(ax, bin_means)
    legend_handles += strip.lines  # the true states, if there are any
    if legend_handles:
        ax.legend(
            handles=legend_handles,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=4,
            frameon=False,
            fontsize=9,
            borderpad=0,
        )
    return ax


def _create_trace_figure(panel_count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """Create a figure of `width` × `height` inches, with one column of axes for `trace`."""
    figure, axes = create_figure(panel_count, size=(width, height), squeeze=False)
    # The constrained layout underestimates the space for the probability strip, and would clip its label.
    margin = _BOTTOM_MARGIN / height
    figure.set_layout_engine("constrained", rect=(0, margin, 1, 1 - margin))
    return figure, list(axes.flat)


def _draw_probability_strip(ax: Axes, bin_means: pd.DataFrame) -> Axes:
    """Draw the columns ``proba`` and, if it is present, ``truth`` on new axes below `ax`, and return those axes."""
    ax.tick_params(labelbottom=False)
    strip = ax.inset_axes((0, -0.34, 1, 0.28), sharex=ax)
    strip.fill_between(bin_means.position, bin_means.proba, color=BLUE, alpha=0.6, lw=0, step="mid", label="P(+1)")
    if "truth" in bin_means:
        strip.step(bin_means.position, bin_means.truth, color=ORANGE, linewidth=1, where="mid", label="true state")
    strip.set(xlabel="observation", ylabel="P(+1)", ylim=(-0.08, 1.08), yticks=[0, 1])
    return strip


def draw_recording_figure(
    X: FloatArray, fit: Fit, channel_names: tuple[str, ...], trace_offsets: IntArray, truth: IntArray | None
) -> Figure:
    """Draw the most informative channel of a fitted recording, with the verdict of the fit as the title.

    A long recording also gets a second panel, with a close-up of a few flips.

    Parameters
    ----------
    X : (n, d) array
    fit : Fit
        The result of fitting `X`.
    channel_names : (d,) tuple of str
    trace_offsets : (trace_count + 1,) array of int
    truth : (n,) array of int, or None
        The true states, with 0 where they are unknown. Their global sign is aligned with the fitted labels.
    """
    model = fit.model
    fitted_channels = model.columns or range(model.d)
    channel = fitted_channels[model.best_channel]
    values = X[:, channel].astype(float)
    values[fit.outliers] = np.nan
    levels = _compute_fitted_levels(fit, trace_offsets)
    if truth is not None and (truth * fit.labels).sum() < 0:
        truth = -truth

    panels = _select_panels(fit, trace_offsets)
    figure, axes = _create_trace_figure(len(panels), width=11, height=3.8 * len(panels))
    for ax, (title, (start, stop)) in zip(axes, panels.items(), strict=True):
        visible_offsets = np.unique(trace_offsets.clip(start, stop))
        trace(
            values[start:stop],
            fit.proba[start:stop],
            ax,
            lengths=np.diff(visible_offsets),
            truth=None if truth is None else truth[start:stop],
            first_row=start + 1,
            label=channel_names[channel],
        )
        levels_description = _draw_fitted_levels(ax, fit, levels, start, stop)
        ax.set_title(f"{title} (blue: {levels_description})", loc="left", fontsize=11)

    verdict = textwrap.fill(textwrap.shorten(fit.verdict, 380, placeholder=" …"), 130)
    figure.suptitle(verdict, x=0.01, ha="left", fontsize=11, color=BLACK if fit.trusted else RED)
    return figure


def _select_panels(fit: Fit, trace_offsets: IntArray) -> dict[str, tuple[int, int]]:
    """Return the (start, stop) indices of the observations in each panel, keyed by the panel's title."""
    n = len(fit.labels)
    overview_title = "Whole recording, without outliers" if fit.outliers.size else "Whole recording"
    panels = {overview_title: (0, n)}
    flip_indices = find_flip_indices(fit.labels, trace_offsets)
    flip_count = len(flip_indices)
    if n > _MAX_BIN_COUNT and flip_count > 0:
        width = int(np.clip(_CLOSE_UP_DWELL_COUNT * n / flip_count, _MIN_CLOSE_UP_WIDTH, n / 4))
        middle_flip_index = flip_indices[flip_count // 2]
        start = int(np.clip(middle_flip_index - width // 2, 0, n - width))
        panels["Close-up"] = (start, start + width)
    return panels


def _compute_fitted_levels(fit: Fit, trace_offsets: IntArray) -> FloatArray:
    """Return the (2, n) levels of the two states in the best channel, including the fitted baseline and gains."""
    model = fit.model
    channel = model.best_channel
    baseline = np.zeros(len(fit.labels)) if fit.baseline is None else fit.baseline[:, channel]
    levels = model.to_units(model.locations[:, channel, None] + baseline)
    if model.gains is None:
        return levels
    return levels * expand_gains(model.gains, trace_offsets).T


def _draw_fitted_levels(ax: Axes, fit: Fit, levels: FloatArray, start: int, stop: int) -> str:
    """Draw the bin means of ``levels[:, start:stop]``, and return a description of the lines."""
    components = [name for name in ("drift", "hum", "gains") if name in fit.noise.split("+")]
    edge_count = 2 * _MAX_BIN_COUNT
    hum = fit.model.hum
    if hum is not None and hum.frequencies.min() * (stop - start) > _MAX_VISIBLE_CYCLE_COUNT:
        # Average the interference out, with bins that are longer than its period.
        edge_count = _MAX_VISIBLE_CYCLE_COUNT + 1
        components = [name for name in components if name != "hum"]

    bin_edges = np.unique(np.linspace(start, stop, edge_count).astype(int))
    bin_means = np.add.reduceat(levels[:, :stop], bin_edges[:-1], axis=1) / np.diff(bin_edges)
    bin_centers = (bin_edges[:-1] + bin_edges[1:] + 1) / 2  # the x-axis counts observations from 1
    ax.plot(bin_centers, bin_means.T, color=BLUE, linestyle="--" if fit.baseline is None else "-", linewidth=0.8)
    if not components:
        return "fitted levels"
    return f"fitted levels with {' and '.join(components)}"


def lepski(X: ArrayLike, ax: Axes | None = None, *, snr: float | None = None) -> Axes:
    """Plot the estimate of ‖θ‖² and its interval at each block size, and the value that Lepski's method selects.

    Parameters
    ----------
    X : (n, d) or (n,) array-like
        The observations, as in `estimate_norm`.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new figure.
    snr : float, optional
        The true value of ‖θ‖², which is drawn as a dashed line.

    Returns
    -------
    matplotlib.axes.Axes
    """
    all_intervals = norm_intervals(X)
    estimated_snr = estimate_norm(X) ** 2

    ax = get_or_create_axes(ax)
    for intervals, marker, color, label in [
        (all_intervals[all_intervals.intersected], "o", BLUE, "intersected"),
        (all_intervals[~all_intervals.intersected], "x", GREY, "not intersected"),
    ]:
        half_widths = intervals.high - intervals.estimate
        ax.errorbar(intervals.k, intervals.estimate, half_widths, fmt=marker, color=color, capsize=3, label=label)
    ax.axhline(estimated_snr, color=RED, label=f"Lepski's estimate, {estimated_snr:.3g}")
    max_snr = estimated_snr
    if snr is not None:
        ax.axhline(snr, color=BLACK, linestyle="--", label=f"true value, {snr:.3g}")
        max_snr = max(estimated_snr, snr)
    ax.set(xscale="log", xlabel="block size k, in observations", ylabel="estimate of ‖θ‖²")
    ax.set_ylim(0, 2.5 * max_snr if max_snr > 0 else None)
    ax.legend()
    return ax
