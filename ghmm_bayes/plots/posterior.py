"""Figures of a posterior: MCMC diagnostics, the comparison with the prior, predictive checks and calibration."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ghmm_bayes.bayes.selections import restore_sample_dims
from ghmm_bayes.bayes.storage import extract_element_draws, get_group
from ghmm_bayes.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, create_figure, get_or_create_axes
from ghmm_bayes.utils.validation import FloatArray

if TYPE_CHECKING:
    from ghmm_bayes.bayes.calibration import Calibration
    from ghmm_bayes.bayes.predictive import PredictiveCheck

_COLORS = (BLUE, ORANGE, GREEN, PINK)
_LINESTYLES = ("-", "--", "-.", ":")
_DEFAULT_NAMES = ("snr", "delta")
_MAX_DEFAULT_ELEMENT_COUNT = 8
_MAX_FIGURE_WIDTH = 20  # inches
_RANK_BIN_COUNT = 10
_DENSITY_BIN_COUNT = 30
_DENSITY_QUANTILE_RANGE = (0.002, 0.998)

# The labels of the x-axis and the y-axis, for each predictive check that has a panel.
_AXIS_LABELS_BY_CHECK = {
    "autocorrelation": ("lag", "autocorrelation of the residuals"),
    "dwell times": ("dwell length / mean dwell length", "fraction of dwells that are longer"),
    "residuals": ("Gaussian quantile", "residual quantile − Gaussian quantile"),
}


def chains(idata: xr.DataTree, names: tuple[str, ...] | None = None, ax: Any = None) -> Any:
    """Plot the MCMC trace and the rank histogram of each chain.

    The ranks are taken among the draws of all chains, so the histograms are flat if the chains have mixed.

    Parameters
    ----------
    idata : xarray.DataTree
        A result of `sample_posterior`, or of ``pm.sample`` on a custom model.
    names : tuple of str, optional
        The variables to draw. Each element of a vector variable gets its own row of axes. The default is ``snr`` and
        ``delta`` if both exist, and otherwise the first 8 elements of the variables, in order of increasing size.
    ax : (element_count, 2) array of matplotlib.axes.Axes, optional
        The default is the axes of a new figure.

    Returns
    -------
    (element_count, 2) array of matplotlib.axes.Axes
    """
    [draws_by_name] = _select_element_draws(idata, ["posterior"], names)
    axes = _get_or_create_grid(ax, len(draws_by_name), 2, panel_size=(5, 2.2))
    for (trace_ax, rank_ax), (name, draws) in zip(axes, draws_by_name.items(), strict=True):
        _draw_chains(trace_ax, rank_ax, name, draws)
    axes[0, 1].legend(ncols=4, fontsize=8, loc="lower center", frameon=False, columnspacing=1)
    return axes


def _select_element_draws(
    idata: xr.DataTree, group_names: list[str], names: tuple[str, ...] | None
) -> list[dict[str, FloatArray]]:
    """Return, for each group, the (chain_count, draw_count) draws of each element of `names` or of their default."""
    idata = restore_sample_dims(idata)
    max_element_count = None
    if names is None:
        posterior = get_group(idata, "posterior")
        shared_names = [str(name) for name in posterior if all(name in idata[group] for group in group_names)]
        if not shared_names:
            raise ValueError("the prior and the posterior group of idata have no variable in common")
        max_element_count = _MAX_DEFAULT_ELEMENT_COUNT
        names = _DEFAULT_NAMES
        if not set(names).issubset(shared_names):
            names = tuple(sorted(shared_names, key=lambda name: posterior[name].size)[:max_element_count])
    draws_by_group = [extract_element_draws(idata, group_name, names) for group_name in group_names]
    return [dict(islice(draws.items(), max_element_count)) for draws in draws_by_group]


def _draw_chains(trace_ax: Axes, rank_ax: Axes, name: str, draws: FloatArray) -> None:
    """Draw the (chain_count, draw_count) `draws` of one scalar variable."""
    from scipy.stats import rankdata  # slow to import, and this module is imported with every other figure

    normalized_ranks = rankdata(draws).reshape(draws.shape) / draws.size
    for chain in range(len(draws)):
        color = _COLORS[chain % len(_COLORS)]
        linestyle = _LINESTYLES[chain % len(_LINESTYLES)]
        label = f"chain {chain}"
        trace_ax.plot(draws[chain], color=color, linewidth=0.4, alpha=0.7, label=label)
        densities, bin_edges = np.histogram(normalized_ranks[chain], _RANK_BIN_COUNT, range=(0, 1), density=True)
        rank_ax.stairs(densities, bin_edges, baseline=None, color=color, linestyle=linestyle, label=label)
    rank_ax.axhline(1, color=BLACK, linewidth=0.6)
    _, autoscaled_top = rank_ax.get_ylim()
    trace_ax.set(xlabel="draw", ylabel=name)
    rank_ax.set(xlabel=f"rank of {name}", ylabel="density", ylim=(0, max(2, autoscaled_top)))


def prior_posterior(idata: xr.DataTree, names: tuple[str, ...] | None = None, ax: Any = None) -> Any:
    """Plot histograms of the prior and the posterior draws, on a logarithmic axis if all draws are positive.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of `sample_posterior` with ``prior=True``. For a custom model, add the prior group with
        ``idata["prior"] = pm.sample_prior_predictive(model=model)["prior"]``.
    names : tuple of str, optional
        The variables to draw. Each element of a vector variable gets its own axes. The default is as in `chains`.
    ax : (element_count,) array of matplotlib.axes.Axes, optional
        The default is the axes of a new figure.

    Returns
    -------
    (element_count,) array of matplotlib.axes.Axes
    """
    if not get_group(idata, "prior"):
        raise ValueError(
            "idata has no prior group; pass prior=True to sample_posterior or, for a custom model, set "
            "idata['prior'] = pm.sample_prior_predictive(model=model)['prior']"
        )
    prior_draws, posterior_draws = _select_element_draws(idata, ["prior", "posterior"], names)
    panel_width = min(4.5, _MAX_FIGURE_WIDTH / len(prior_draws))
    [axes] = _get_or_create_grid(ax, 1, len(prior_draws), panel_size=(panel_width, 3.2))
    for panel, name in zip(axes, prior_draws, strict=True):
        is_log_scale = bool(prior_draws[name].min() > 0 and posterior_draws[name].min() > 0)
        _draw_histogram(panel, prior_draws[name], is_log_scale, color=GREY, label="prior")
        _draw_histogram(panel, posterior_draws[name], is_log_scale, color=BLUE, label="posterior")
        panel.set_xscale("log" if is_log_scale else "linear")
        panel.set(xlabel=name, ylabel="density / maximum density", ylim=(0, 1.2))
    axes[0].legend(ncols=2, loc="upper left", frameon=False, handlelength=1, handletextpad=0.4, columnspacing=0.8)
    return axes


def _draw_histogram(ax: Axes, draws: FloatArray, is_log_scale: bool, color: str, label: str) -> None:
    """Draw a histogram of `draws` without their extreme tails, scaled to a maximum of 1."""
    values = np.log10(draws.ravel()) if is_log_scale else draws.ravel()
    lower, upper = np.quantile(values, _DENSITY_QUANTILE_RANGE)
    counts, bin_edges = np.histogram(values, _DENSITY_BIN_COUNT, range=(lower, upper))
    if is_log_scale:
        bin_edges = 10**bin_edges
    ax.stairs(counts / counts.max(), bin_edges, fill=True, alpha=0.6, color=color, label=label)


def predictive(check: "PredictiveCheck", ax: Any = None) -> Any:
    """Plot statistics of the data against their 95% posterior predictive bands.

    The three panels show the autocorrelation of the residuals, the survival function of the dwell times, and the
    quantiles of the residuals. Their titles give the posterior predictive p-values.

    Parameters
    ----------
    check : PredictiveCheck
        The result of `predictive_check`.
    ax : (3,) array of matplotlib.axes.Axes, optional
        The default is the axes of a new figure.

    Returns
    -------
    (3,) array of matplotlib.axes.Axes
    """
    [axes] = _get_or_create_grid(ax, 1, len(_AXIS_LABELS_BY_CHECK), panel_size=(3.8, 3.6))
    for panel, (name, (xlabel, ylabel)) in zip(axes, _AXIS_LABELS_BY_CHECK.items(), strict=True):
        curve = check.curves[check.curves["check"] == name]
        trend = curve.x if name == "residuals" else 0  # a detrended Q-Q plot
        panel.fill_between(
            curve.x, curve.low - trend, curve.high - trend, color=BLUE, alpha=0.3, lw=0, label="95% predictive band"
        )
        panel.plot(curve.x, curve.observed - trend, color=BLACK, marker=".", label="data")
        panel.set(xlabel=xlabel, ylabel=ylabel, title=f"{name}: p = {check.p_values[name]:.2f}")

    autocorrelation_ax, dwell_ax, _ = axes
    autocorrelation_ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    # The check of the balance between the two states' dwell times is a single number, so it has no panel.
    dwell_ax.set_title(f"{dwell_ax.get_title()}; balance: p = {check.p_values['balance']:.2f}")
    dwell_ax.legend()
    return axes


def calibration(result: "Calibration", ax: Axes | None = None) -> Axes:
    """Plot the ECDF of the ranks from simulation-based calibration, minus the uniform distribution function.

    For a calibrated posterior, each curve stays within the band with probability 0.99.

    Parameters
    ----------
    result : Calibration
        The result of `calibrate`.
    ax : matplotlib.axes.Axes, optional
        The default is the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ecdf = result.ecdf
    uniform_cdf = (ecdf.index.to_numpy() + 1) / len(ecdf)
    lower, upper = result.band - uniform_cdf

    ax = get_or_create_axes(ax)
    ax.fill_between(uniform_cdf, lower, upper, color=GREY, alpha=0.3, linewidth=0, label="simultaneous 99% band")
    for index, name in enumerate(ecdf.columns):
        color = _COLORS[index % len(_COLORS)]
        linestyle = _LINESTYLES[(index + index // len(_COLORS)) % len(_LINESTYLES)]
        ax.plot(uniform_cdf, ecdf[name] - uniform_cdf, color=color, linestyle=linestyle, label=name)
    ax.set(xlabel="normalized rank of the true value among the draws", ylabel="ECDF − uniform CDF")
    ax.margins(y=0.2)
    ax.legend(ncols=3, loc="upper center", fontsize=9, frameon=False, columnspacing=1)
    return ax


def _get_or_create_grid(ax: Any, row_count: int, column_count: int, panel_size: tuple[float, float]) -> Any:
    """Return `ax`, or if it is None the axes of a new figure, as a (row_count, column_count) array."""
    if ax is None:
        panel_width, panel_height = panel_size
        _, ax = create_figure(row_count, column_count, size=(panel_width * column_count, panel_height * row_count))
    if np.size(ax) != row_count * column_count:
        raise ValueError(f"ax must contain {row_count} x {column_count} axes for this figure; got {np.size(ax)}")
    return np.reshape(ax, (row_count, column_count))
