"""`read_recording`: validation of its arguments, stacking of several files, and public recordings."""

import numpy as np
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, LABELS, SIGNAL, STATES, assert_rate


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"rate": 0}, "--rate must be", id="rate"),
        pytest.param({"sep": "ab"}, "--sep must be .*; got 'ab'", id="sep"),
        pytest.param({"decimal": "x"}, "--decimal must be .*; got 'x'", id="decimal"),
        pytest.param({"skip": -1}, "--skip must be", id="skip"),
        pytest.param({"encoding": "utf-9"}, "unknown encoding", id="encoding"),
    ],
)
def test_read_recording_rejects_invalid_option(write_csv, options, message):
    with pytest.raises(ValueError, match=message):
        read_recording(write_csv({"t": INDEX, "x": SIGNAL}), **options)


def test_read_recording_rejects_missing_file(tmp_path):
    with pytest.raises(OSError, match="a.csv does not exist"):
        read_recording(tmp_path / "a.csv")


def test_read_recording_rejects_directory(tmp_path):
    with pytest.raises(OSError, match="is a directory"):
        read_recording(tmp_path)


def test_read_recording_rejects_repeated_file(write_csv):
    path = write_csv({"a": SIGNAL, "b": -SIGNAL})
    with pytest.raises(ValueError, match="more than once"):
        read_recording([path, path], columns=["a"])


def test_read_recording_stacks_short_files_that_have_one_state(write_csv):
    paths = []
    for indices in np.split(INDEX, 40):
        columns = {"t (s)": np.arange(5) / 5, "x": SIGNAL[indices], "s": STATES[indices]}
        paths.append(write_csv(columns, f"{indices[0]}/a.csv"))

    recording = read_recording(paths, truth="s")

    np.testing.assert_array_equal(recording.X[:, 0], SIGNAL)
    np.testing.assert_array_equal(recording.truth, LABELS)
    assert recording.lengths == (5,) * 40
    assert len(set(recording.sources)) == 40
    assert recording.rate == pytest.approx(5)
    assert len(recording.notes) < 8


def test_read_recording_matches_swapped_columns_by_name_but_not_by_number(write_csv):
    paths = [write_csv({"a": SIGNAL, "b": -SIGNAL}, "1.csv"), write_csv({"b": -SIGNAL, "a": SIGNAL}, "2.csv")]
    np.testing.assert_array_equal(read_recording(paths, columns=["a"]).X[:, 0], np.tile(SIGNAL, 2))
    with pytest.raises(ValueError, match="a in .*1.csv but b in"):
        read_recording(paths, columns=["1"])


@pytest.fixture
def paths_with_different_rates(write_csv):
    return [write_csv({"t (s)": INDEX / rate, "x": SIGNAL}, f"{rate}.csv") for rate in (10, 20)]


def test_read_recording_gives_no_rate_if_files_disagree(paths_with_different_rates):
    recording = read_recording(paths_with_different_rates)
    assert recording.rate is None
    assert "10 observations per s" in recording.notes[-1]


def test_read_recording_gives_no_rate_if_one_file_has_none(write_csv):
    paths = [write_csv({"t (s)": INDEX / 10, "x": SIGNAL}, "timed.csv"), write_csv({"x": SIGNAL}, "untimed.csv")]
    assert read_recording(paths).rate is None


def test_read_recording_prefers_rate_option_and_notes_conflict(paths_with_different_rates):
    recording = read_recording(paths_with_different_rates, rate=10)
    assert recording.rate == 10
    assert recording.rate_unit == "s"
    assert "20.csv has 20 observations per s" in recording.notes[-1]


@pytest.mark.parametrize(
    ("pattern", "options", "row_count", "first_value", "rate", "rate_unit"),
    [
        pytest.param("fedfunds/*.csv", {"columns": ["fedfunds"]}, 226, 1.03, None, None, id="fedfunds"),
        pytest.param("ion_channel/*.csv", {"truth": "3"}, 100_000, -2.51709, 1e4, "unit of column 1", id="ion-channel"),
        pytest.param("quantum_dot/*.dat", {}, 80_000, -0.1177368, 7_812_630, "unit of time", id="quantum-dot-text"),
        pytest.param("quantum_dot/*.npz", {}, 781_264, -0.1177368, 7_812_630, "s", id="quantum-dot-npz"),
        pytest.param("fret/trace_*", {"columns": ["FRET E"]}, 11_191, 0.738, 5, "s", id="fret"),
        pytest.param("classics/gnp.csv", {"truth": "nber"}, 135, 2.59316421, 4, "year", id="gnp"),
        pytest.param("classics/beaver2.csv", {"columns": ["temp"]}, 100, 36.58, 1 / 600, "s", id="beaver"),
        pytest.param("running/*.csv", {"truth": "Stage=1,2,3,4"}, 376, 30.88072, 0.2, "s", id="running"),
    ],
)
def test_read_recording_reads_public_recording(
    shared_directory, pattern, options, row_count, first_value, rate, rate_unit
):
    paths = sorted((shared_directory / "data").glob(pattern))
    recording = read_recording(paths, **options)
    assert recording.X[recording.rows].shape == (row_count, 1)
    assert recording.X[0, 0] == pytest.approx(first_value)
    assert_rate(recording, rate, relative_tolerance=0.002)
    assert recording.rate_unit == rate_unit
