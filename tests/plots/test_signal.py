"""Tests of the figures of one recording."""

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.plots import lepski, trace
from ghmm_bayes.plots.signal import draw_recording_figure


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_trace_draws_every_observation_of_short_recording():
    X = np.array([[0.0, 0.9], [0.0, -1.1], [0.0, 1.2]])
    ax = trace(X, [0.8, 0.1, 0.9], channel=1, first_row=10)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[10, 0.9], [11, -1.1], [12, 1.2]])
    assert ax.get_legend() is None


def test_trace_bins_long_recording():
    X = np.arange(3000.0)
    ax = trace(X, np.full(3000, 0.5), lengths=[1000, 2000], truth=np.ones(3000))
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), X.reshape(1500, 2).mean(axis=1))
    assert get_legend_labels(ax) == ["bin range", "bin mean", "trace start", "true state"]


def test_trace_omits_unknown_true_states():
    [strip] = trace([0.9, -1.1, 1.2], [0.8, 0.1, 0.9], truth=[1, -1, 0]).child_axes
    np.testing.assert_array_equal(strip.lines[0].get_ydata(), [1, 0, np.nan])


def test_trace_keeps_strip_label_inside_figure():
    ax = trace([0.9, -1.1, 1.2], [0.8, 0.1, 0.9], truth=[1, -1, 1])
    ax.figure.draw_without_rendering()
    [strip] = ax.child_axes
    assert strip.xaxis.label.get_window_extent().y0 >= 0


def test_trace_rejects_proba_of_wrong_shape():
    with pytest.raises(ValueError, match=r"proba must have shape \(3,\)"):
        trace([0.9, -1.1, 1.2], [0.8, 0.1])


def test_recording_figure_shows_best_channel_with_close_up():
    X, eta = gb.Model([0.3, 1.5], 0.02).simulate(2000, seed=0)
    figure = draw_recording_figure(X, gb.fit(X, standard=True), ("weak", "strong"), np.array([0, 2000]), eta)
    overview_ax, close_up_ax = figure.axes
    assert overview_ax.get_ylabel() == "strong"
    assert overview_ax.get_xlim() == (1, 2000)
    assert close_up_ax.get_title(loc="left") == "Close-up (blue: fitted levels)"


def test_lepski_marks_estimate_and_true_value():
    X, _ = gb.Model([0.6, 0.8], 0.01).simulate(2000, seed=0)
    estimated_snr = gb.estimate_norm(X) ** 2
    heights_by_label = {line.get_label(): line.get_ydata() for line in lepski(X, snr=1).lines}
    assert heights_by_label[f"Lepski's estimate, {estimated_snr:.3g}"][0] == estimated_snr
    assert heights_by_label["true value, 1"][0] == 1
