"""The default fit on public recordings, against their annotations or published estimates."""

import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from ghmm_bayes.files.recording import read_recording

# Stata's Markov-switching regression of the federal funds rate.
STATA_LEVELS = (3.70877, 9.556793)
STATA_SD = 2.107562
STATA_DELTA = (0.0179061, 0.0503587)
STATA_LOG_LIKELIHOOD = -508.63592


@pytest.fixture
def fedfunds_table(shared_directory):
    return pd.read_csv(shared_directory / "data/fedfunds/fedfunds_stata.csv")


def test_fit_matches_stata_estimates(fedfunds_table):
    fit = gb.fit(fedfunds_table.fedfunds, ar_order=0)
    assert fit.log_likelihood == pytest.approx(STATA_LOG_LIKELIHOOD, abs=1e-4)
    assert fit.model.levels.ravel() == pytest.approx(STATA_LEVELS, rel=1e-4)
    assert fit.model.noise_root.item() == pytest.approx(STATA_SD, rel=1e-4)
    assert fit.model.delta == pytest.approx(STATA_DELTA, rel=1e-4)


def test_state_probabilities_match_stata(fedfunds_table):
    negative_level, positive_level = STATA_LEVELS
    theta = (positive_level - negative_level) / 2
    center = (positive_level + negative_level) / 2
    model = gb.Model(theta, STATA_DELTA, center=center, cov=STATA_SD**2)
    np.testing.assert_allclose(gb.filter_proba(fedfunds_table.fedfunds, model), fedfunds_table.const_f2, atol=1e-5)
    np.testing.assert_allclose(gb.smooth_proba(fedfunds_table.fedfunds, model), fedfunds_table.const_sm2, atol=1e-5)


@pytest.mark.parametrize(
    ("file_name", "read_options", "max_loss"),
    [
        pytest.param("ion_channel/outfinaltest44.csv", {"truth": "3"}, 0.0012, id="ion channel"),
        pytest.param("running/run_log_stats.csv", {"columns": ["Pace"], "truth": "Stage=1,2,3,4"}, 0.015, id="running"),
    ],
)
def test_fit_labels_match_annotated_states(shared_directory, file_name, read_options, max_loss):
    recording = read_recording(shared_directory / "data" / file_name, **read_options)
    labels = gb.fit(recording.X).labels
    assert gb.hamming_loss(labels[recording.rows], recording.truth[recording.rows]) <= max_loss


def read_fret_states(path, n):
    """Return the true state in the middle of each of `n` frames of 0.2 s, from a file that lists the dwells."""
    dwell_states, _, dwell_start_times, _ = np.loadtxt(path, comments="%").T
    frame_times = 0.2 * (np.arange(n) + 0.5)
    dwell_indices = np.searchsorted(dwell_start_times, frame_times) - 1
    return np.where(dwell_states[dwell_indices] == 2, 1, -1)


def test_fit_recovers_fret_states_and_rates(shared_directory):
    directory = shared_directory / "data/fret"
    trace_numbers = range(1, 13)
    recording = read_recording([directory / f"trace_{number}.txt" for number in trace_numbers], columns=["FRET E"])
    true_states = [
        read_fret_states(directory / f"state_time_{number}.txt", n)
        for number, n in zip(trace_numbers, recording.lengths, strict=True)
    ]

    fit = gb.fit(recording.X, lengths=recording.lengths)

    assert gb.hamming_loss(fit.labels, np.concatenate(true_states), up_to_sign=False) <= 0.007
    assert np.multiply(fit.model.delta, recording.rate) == pytest.approx([0.25, 0.17], rel=0.15)


def test_fit_recovers_quantum_dot_rates(shared_directory):
    sampling_rate = 7_812_630  # per second
    recording = read_recording(shared_directory / "data/quantum_dot/rts_signal_full.npz")
    fit = gb.fit(recording.X)
    assert np.multiply(fit.model.delta, sampling_rate) == pytest.approx([2200, 6800], rel=0.2)


@pytest.mark.parametrize(
    ("dataset", "signal_column", "state_column", "max_loss"),
    [
        pytest.param("gnp", "rgnp", "nber", 0.12, id="gnp"),
        pytest.param("beaver2", "temp", "activ", 0.05, id="beaver2"),
    ],
)
def test_fit_labels_short_classic_series(shared_directory, dataset, signal_column, state_column, max_loss):
    table = pd.read_csv(shared_directory / f"data/classics/{dataset}.csv")
    true_states = 2 * table[state_column] - 1
    assert gb.hamming_loss(gb.fit(table[signal_column]).labels, true_states) <= max_loss


@pytest.mark.parametrize(
    ("dataset", "signal_column", "expected_means"),
    [
        pytest.param("earthquakes", "count", [15.4, 26.0], id="earthquakes"),
        pytest.param("geyser", "waiting", [59.2, 82.5], id="geyser"),
    ],
)
def test_fit_recovers_state_means_of_classic_series(shared_directory, dataset, signal_column, expected_means):
    table = pd.read_csv(shared_directory / f"data/classics/{dataset}.csv")
    fit = gb.fit(table[signal_column])
    assert fit.model.levels.ravel() == pytest.approx(expected_means, rel=0.1)
    assert fit.states["mean"].tolist() == pytest.approx(expected_means, rel=0.1)


def test_fit_labels_match_threshold_on_fridge_power(shared_directory):
    watts = np.loadtxt(shared_directory / "data/classics/fridge.csv")
    is_running = watts > 25
    assert np.mean((gb.fit(watts).labels > 0) != is_running) <= 0.002


def test_interval_of_soap_sales_uses_observed_information(shared_directory):
    fit = gb.fit(np.loadtxt(shared_directory / "data/classics/soap.txt"))
    assert fit.estimates.loc["level +1", ["low", "high"]].tolist() == pytest.approx([9.94, 12.80], abs=0.05)
