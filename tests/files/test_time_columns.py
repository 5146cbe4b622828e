"""Recognition of time and index columns, and the sampling rate that they give."""

import numpy as np
import pandas as pd
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, SIGNAL, N, assert_rate, join_notes

DAILY_RATE = 1 / 86_400  # per second
HOURLY_RATE = 1 / 3600


def build_dates(start, frequency="D", **options):
    return pd.date_range(start, periods=N, freq=frequency, **options)


def assert_signal_and_rate(recording, expected_rate, expected_unit):
    np.testing.assert_array_equal(recording.X[:, 0], SIGNAL)
    assert_rate(recording, expected_rate, relative_tolerance=0.005)
    assert recording.rate_unit == expected_unit


@pytest.mark.parametrize(
    ("name", "times", "expected_rate", "expected_unit"),
    [
        pytest.param("time_ms", 5000 + 2 * INDEX, 500, "s", id="milliseconds"),
        pytest.param("Time [µs]", 10 * INDEX, 1e5, "s", id="microseconds"),
        pytest.param("t/min", INDEX, 1 / 60, "s", id="minutes"),
        pytest.param("Zeit (s)", INDEX / 4, 4, "s", id="unknown-name-with-unit"),
        pytest.param("time", INDEX / 4, 4, "unit of time", id="no-unit"),
        pytest.param("time (10 ms)", INDEX, 1, "unit of time (10 ms)", id="scaled-unit"),
        pytest.param("time", 100 * INDEX, 0.01, "unit of time", id="resembles-hhmm"),
        pytest.param("t (s)", (INDEX / 30).round(2), 30, "s", id="rounded"),
        pytest.param("t (s)", (INDEX * 0.0015).round(3), 1 / 0.0015, "s", id="coarsely-rounded"),
        pytest.param("t (s)", INDEX // 4, 4, "s", id="repeated-times"),
        pytest.param("t (s)", INDEX + np.random.default_rng(1).uniform(-0.3, 0.3, N), 1, "s", id="jitter"),
        pytest.param("date", build_dates("2024").strftime("%Y%m%d"), DAILY_RATE, "s", id="yyyymmdd"),
        pytest.param("time", build_dates("2024-01-01 09:30", "5min").strftime("%H%M"), 1 / 300, "s", id="hhmm"),
    ],
)
def test_numeric_time_column_gives_rate(write_csv, name, times, expected_rate, expected_unit):
    recording = read_recording(write_csv({"x": SIGNAL, name: times}))
    assert_signal_and_rate(recording, expected_rate, expected_unit)


@pytest.mark.parametrize(
    ("dates", "expected_rate"),
    [
        pytest.param(build_dates("2024-03-31 01:59", "500ms", tz="Europe/Paris"), 2, id="daylight-saving"),
        pytest.param([f"10:{index // 60:02}:{index % 60:02}" for index in INDEX], 1, id="time-of-day"),
        pytest.param(build_dates("2024-01-01").strftime("%d/%m/%Y"), DAILY_RATE, id="day-first"),
        pytest.param(build_dates("1998-12-01").strftime("%m/%d/%y"), DAILY_RATE, id="month-first"),
        pytest.param(build_dates("2024-02-01 11:59", "s").strftime("%m/%d/%Y %I:%M:%S %p"), 1, id="am-pm"),
        pytest.param(build_dates("2024-02-12", "h").strftime("%d.%m.%Y %H:%M"), HOURLY_RATE, id="dotted"),
        pytest.param(build_dates("2024-02-12").strftime("%d-%b-%Y"), DAILY_RATE, id="month-name"),
        pytest.param(build_dates("2024-01-01", "h").strftime("%d/%m/%Y %H:%M"), HOURLY_RATE, id="both-orders-valid"),
        pytest.param(build_dates("2024-01-01 23:59", "s").strftime("%H:%M:%S"), 1, id="past-midnight"),
        pytest.param(build_dates("1951", "28D"), DAILY_RATE / 28, id="four-weeks"),
    ],
)
def test_date_column_gives_rate_per_second(write_csv, dates, expected_rate):
    recording = read_recording(write_csv({"x": SIGNAL, "when": dates}))
    assert_signal_and_rate(recording, expected_rate, "s")


@pytest.mark.parametrize(
    ("dates", "expected_rate"),
    [
        pytest.param(build_dates("1951", "QS"), 4, id="quarter-starts"),
        pytest.param(build_dates("1951", "ME"), 12, id="month-ends"),
        pytest.param(build_dates("1951", "QS").strftime("%m/%d/%Y"), 4, id="month-first"),
        pytest.param(pd.period_range("1951", periods=N, freq="Q").astype(str), 4, id="pandas-quarters"),
        pytest.param([f"{1951 + index // 12}m{index % 12 + 1}" for index in INDEX], 12, id="stata-months"),
    ],
)
def test_monthly_date_column_gives_rate_per_year(write_csv, dates, expected_rate):
    recording = read_recording(write_csv({"x": SIGNAL, "when": dates}))
    assert_signal_and_rate(recording, expected_rate, "year")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("frame", INDEX, id="index"),
        pytest.param("distance", np.cumsum(SIGNAL**2), id="increasing-quantity"),
        pytest.param("t (s)", np.cumsum(np.where(INDEX < 100, 1, 2)), id="interval-doubles"),
        pytest.param("t (s)", np.cumsum(np.where(INDEX < 100, 1, 1.2)), id="interval-changes-slightly"),
        pytest.param("t (s)", np.cumsum(np.random.default_rng(2).exponential(size=N)), id="random-intervals"),
    ],
)
def test_index_or_irregular_column_gives_no_rate_and_is_not_signal(write_csv, name, values):
    recording = read_recording(write_csv({"x": SIGNAL, name: values}))
    assert_signal_and_rate(recording, None, None)


def test_ambiguous_dates_give_no_rate(write_csv):
    dates = [f"0{day}/02/2024" for day in range(1, 10)]
    recording = read_recording(write_csv({"day": dates, "x": SIGNAL[:9]}))
    assert recording.rate is None
    assert len(recording.X) == 9
    assert "are invalid or ambiguous" in join_notes(recording)


@pytest.mark.parametrize(
    ("time", "expected_length"),
    [
        pytest.param(None, N + 9, id="detected"),
        pytest.param("Zeit", N + 5, id="selected"),
        pytest.param("none", N, id="disabled"),
    ],
)
def test_time_option_selects_column_that_determines_gaps(write_csv, time, expected_length):
    frames = np.where(INDEX > 50, INDEX + 9, INDEX)
    times = np.where(INDEX > 50, INDEX + 5, INDEX) / 2
    path = write_csv({"": INDEX, "frame": frames, "Zeit": times, "x": SIGNAL})
    assert len(read_recording(path, time=time).X) == expected_length
