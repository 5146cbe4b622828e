"""Gaps and restarts in the time column."""

import numpy as np
import pandas as pd
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, LABELS, SIGNAL, STATES, N, assert_rate, join_notes


def insert_gap(before_row, length):
    """Return the grid indices of N rows, with `length` grid points skipped before the row `before_row`."""
    return np.where(before_row <= INDEX, INDEX + length, INDEX)


def build_jittered_seconds(grid_indices):
    return {"t (s)": grid_indices / 10 + np.random.default_rng(4).uniform(-2e-4, 2e-4, N)}


def build_timestamps(grid_indices):
    return {"when": pd.Timestamp("2024") + pd.to_timedelta(grid_indices, "min")}


def build_separate_date_and_time(grid_indices):
    timestamps = pd.Timestamp("2024") + pd.to_timedelta(grid_indices, "h")
    return {"a": timestamps.strftime("%Y-%m-%d"), "b": timestamps.strftime("%H:%M:%S")}


@pytest.mark.parametrize(
    "grid_indices",
    [
        pytest.param(insert_gap(before_row=100, length=1), id="one-observation"),
        pytest.param(insert_gap(before_row=100, length=5000), id="long-pause"),
        pytest.param(INDEX + 70 * (INDEX // 20), id="periodic-pauses"),
        pytest.param(INDEX + 2 * (INDEX // 5), id="weekends"),
        pytest.param(np.sort(np.random.default_rng(3).choice(260, N, replace=False)), id="random-dropouts"),
    ],
)
@pytest.mark.parametrize(
    "build_time_columns",
    [
        pytest.param(lambda grid_indices: {"t (s)": grid_indices / 10}, id="seconds"),
        pytest.param(lambda grid_indices: {"frame": grid_indices}, id="frames"),
        pytest.param(build_jittered_seconds, id="jitter"),
        pytest.param(build_timestamps, id="timestamps"),
        pytest.param(build_separate_date_and_time, id="separate-date-and-time"),
    ],
)
def test_gaps_are_filled_with_missing_observations(write_csv, grid_indices, build_time_columns):
    grid_indices = grid_indices - grid_indices[0]
    n = grid_indices[-1] + 1
    expected_signal = np.full((n, 1), np.nan)
    expected_signal[grid_indices, 0] = SIGNAL
    expected_truth = np.zeros(n)
    expected_truth[grid_indices] = LABELS

    path = write_csv({**build_time_columns(grid_indices), "x": SIGNAL, "s": STATES})
    recording = read_recording(path, truth="s")

    np.testing.assert_array_equal(recording.X, expected_signal)
    np.testing.assert_array_equal(recording.truth, expected_truth)
    np.testing.assert_array_equal(recording.rows, grid_indices)
    assert recording.lengths == (n,)


@pytest.mark.parametrize(
    "date_format",
    [
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%b %d, %Y %H:%M",
        "%c",
        "%d/%m/%y %H:%M",
        "%Y.%m.%d %H:%M:%S",
        "%Y%m%d %H:%M",
        "%Y%m%dT%H%M%S",
        "%Y-%m-%d %H:%M:%S UTC",
        "%d.%m.%Y %H:%M:%S,%f",
        "%Y%m%d%H%M",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H",
        "%I:%M:%S %p",
        "%H:%M:%S",
    ],
)
@pytest.mark.parametrize("start", ["2024-05-27 13:00", "1999-12-29"])
def test_gap_is_found_in_every_date_format(write_csv, date_format, start):
    grid_indices = insert_gap(before_row=54, length=3)
    timestamps = pd.Timestamp(start) + pd.to_timedelta(grid_indices, "h")
    recording = read_recording(write_csv({"time": timestamps.strftime(date_format), "x": SIGNAL}))
    np.testing.assert_array_equal(recording.rows, grid_indices)
    assert len(recording.lengths) == 1
    assert recording.rate == pytest.approx(1 / 3600)
    assert recording.rate_unit == "s"


def test_gap_is_found_when_clock_is_coarser_than_sampling_interval(write_csv):
    truncated_seconds = insert_gap(before_row=100, length=400) // 4
    recording = read_recording(write_csv({"t (s)": truncated_seconds, "x": SIGNAL}))
    assert recording.rate == pytest.approx(4, rel=0.02)
    assert len(recording.X) == pytest.approx(600, abs=10)


TIMESTAMPS = pd.date_range("2024-01-30 10:40", periods=N, freq="10s")


@pytest.mark.parametrize(
    ("time_columns", "expected_rate"),
    [
        pytest.param({"date": TIMESTAMPS.date, "elapsed (s)": 600 * INDEX}, 1 / 600, id="constant-date"),
        pytest.param(
            {"hour": TIMESTAMPS.hour, "minute": TIMESTAMPS.minute, "second": TIMESTAMPS.second},
            None,
            id="hour-minute-second",
        ),
        pytest.param({"sec": INDEX // 10, "nanosecond": INDEX % 10 * 10**8}, 10, id="second-nanosecond"),
        pytest.param({"time (s)": (86_000 + 10 * INDEX) % 86_400}, 0.1, id="seconds-past-midnight"),
        pytest.param({"t": pd.to_timedelta(10 * INDEX, "ms")}, 100, id="durations"),
        pytest.param({"t": [f"{index // 120}:{index % 120 / 2:04.1f}" for index in INDEX]}, 2, id="m:ss.f"),
        pytest.param({"t": [f"{index // 60}:{index % 60:02}" for index in INDEX]}, None, id="h:mm-or-m:ss"),
        pytest.param({"date": pd.date_range("2023-11-01", periods=N).strftime("%Y%j")}, 1 / 86_400, id="day-of-year"),
        pytest.param({"date": pd.date_range("2000", periods=N, freq="MS").strftime("%m/%Y")}, 12, id="month-year"),
        pytest.param(
            {"total": np.cumsum(np.random.default_rng(5).choice([1, 2, 3], N, p=[0.8, 0.1, 0.1]))},
            None,
            id="cumulative-count",
        ),
    ],
)
def test_evenly_sampled_file_has_no_gap_or_restart(write_csv, time_columns, expected_rate):
    recording = read_recording(write_csv({**time_columns, "x": SIGNAL}), columns="x")
    assert recording.lengths == (N,)
    assert_rate(recording, expected_rate, relative_tolerance=0.01)


@pytest.mark.parametrize(
    "times",
    [
        pytest.param(INDEX / 10 + np.where(INDEX >= 100, 1e9, 0), id="very-long-gap"),
        pytest.param(INDEX % 100 / 10, id="restart"),
    ],
)
def test_restart_or_very_long_gap_starts_new_trace(write_csv, times):
    recording = read_recording(write_csv({"t": times, "x": SIGNAL}, header=False))
    assert recording.rate == pytest.approx(10)
    assert recording.rate_unit == "unit of column 1"
    assert recording.lengths == (100, 100)
    assert recording.sources == ("trace.csv", "trace.csv")
    assert "in column 1 before line 101" in join_notes(recording)
