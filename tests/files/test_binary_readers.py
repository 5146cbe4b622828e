"""Workbooks, NumPy files and Parquet files."""

import numpy as np
import pandas as pd
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, LABELS, SIGNAL, STATES, N, assert_rate, join_notes

SIGNAL_WITH_MISSING_VALUE = np.r_[np.nan, SIGNAL[1:]]


@pytest.mark.parametrize("start_row", [0, 3])
@pytest.mark.parametrize("start_column", [0, 2])
def test_read_workbook_finds_sheet_and_table(tmp_path, start_row, start_column):
    path = tmp_path / "a.xlsx"
    times = pd.date_range("2024", periods=N, freq="500ms")
    table = pd.DataFrame({"when": times, "I\n(µA)": SIGNAL_WITH_MISSING_VALUE, "s": STATES > 0})
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"Operator": ["see the log"], "Gain": [10]}).to_excel(writer, sheet_name="Notes")
        table.to_excel(writer, sheet_name="Run 1", index=False, startrow=start_row, startcol=start_column)

    recording = read_recording(path, truth="s")

    np.testing.assert_array_equal(recording.X, SIGNAL_WITH_MISSING_VALUE[:, None])
    np.testing.assert_array_equal(recording.truth, LABELS)
    assert recording.columns == ("I (µA)",)
    assert recording.rate == 2
    assert f"missing value: row {start_row + 2}" in join_notes(recording)


def test_read_workbook_requires_sheet_if_several_have_numbers(tmp_path):
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.Series(SIGNAL, name="x").to_excel(writer, sheet_name="first")
        pd.Series(-SIGNAL, name="x").to_excel(writer, sheet_name="second")
    with pytest.raises(ValueError, match="'first', 'second'. Select one with --sheet"):
        read_recording(path)
    np.testing.assert_array_equal(read_recording(path, sheet="second").X[:, 0], -SIGNAL)


@pytest.mark.parametrize(
    "array",
    [
        pytest.param(SIGNAL, id="vector"),
        pytest.param(SIGNAL[None], id="single-row"),
        pytest.param(np.array([INDEX / 2, SIGNAL]), id="transposed-with-time"),
        pytest.param(SIGNAL.astype(">f8"), id="big-endian"),
        pytest.param(np.c_[INDEX / 2, SIGNAL], id="with-time"),
        pytest.param(np.rec.fromarrays([INDEX, SIGNAL], names="frame,x"), id="structured"),
    ],
)
def test_read_numpy_finds_signal_in_npy(tmp_path, array):
    path = tmp_path / "a.npy"
    np.save(path, array)
    np.testing.assert_array_equal(read_recording(path).X, SIGNAL[:, None])


def test_read_numpy_reads_signal_truth_and_rate_from_npz(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=SIGNAL, s=np.where(STATES, b"on", b"off"), levels=[0, 1], sample_rate_khz=2, cutoff_hz=50)
    recording = read_recording(path, truth="s")
    np.testing.assert_array_equal(recording.X, SIGNAL[:, None])
    np.testing.assert_array_equal(recording.truth, LABELS)
    assert recording.rate == 2000
    assert recording.rate_unit == "s"


def test_read_numpy_requires_columns_if_array_lengths_differ(tmp_path):
    path = tmp_path / "a.npz"
    channels = np.c_[SIGNAL, -SIGNAL]
    np.savez(path, both=channels, short=SIGNAL[:50], fs=3)
    with pytest.raises(ValueError, match="different lengths"):
        read_recording(path)
    recording = read_recording(path, columns=["both"])
    np.testing.assert_array_equal(recording.X, channels)
    assert recording.rate == 3
    assert recording.rate_unit == "time unit of fs"


def test_read_numpy_gives_no_rate_if_stored_rate_contradicts_times(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=SIGNAL, time_s=INDEX, rate_hz=5)
    assert read_recording(path).rate is None


@pytest.mark.parametrize(
    ("array", "message"),
    [
        pytest.param(np.array([{}, {}]), "pickled", id="objects"),
        pytest.param(np.zeros((2, 2, 2)), "shape", id="three-dimensional"),
        pytest.param(SIGNAL + 1j, "complex", id="complex"),
        pytest.param(np.array([1, np.inf, 0]), "row 2: 'inf'", id="infinite"),
        pytest.param(np.zeros((10, 20_002)), "20,002 columns; the limit is 20,000", id="too-many-columns"),
    ],
)
def test_read_numpy_rejects_unsupported_array(tmp_path, array, message):
    path = tmp_path / "a.npy"
    np.save(path, array)
    with pytest.raises(ValueError, match=f"a.npy.*{message}"):
        read_recording(path)


@pytest.mark.parametrize(
    ("index", "expected_rate"),
    [
        pytest.param(None, None, id="default-index"),
        pytest.param(INDEX * 7 % N, None, id="shuffled-index"),
        pytest.param(pd.date_range("2024", periods=N, freq="10ms"), 100, id="datetime-index"),
    ],
)
def test_read_parquet_handles_index_and_extension_dtypes(tmp_path, index, expected_rate):
    path = tmp_path / "a.parquet"
    columns = {
        "x": pd.array([None, *SIGNAL[1:]], "Float64"),
        "s": pd.Categorical(STATES),
        "lists": [[1, 2]] * N,
        "raw": b"\xff",
    }
    pd.DataFrame(columns, index=index).to_parquet(path)
    recording = read_recording(path, truth="s")
    np.testing.assert_array_equal(recording.X[:, 0], SIGNAL_WITH_MISSING_VALUE)
    assert_rate(recording, expected_rate, relative_tolerance=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        pytest.param("a.npz", b"PK\3\4", "corrupt", id="npz"),
        pytest.param("a.xlsx", b"PK\3\4", "workbook", id="xlsx"),
        pytest.param("a.parquet", b"x\n1\n", "Parquet", id="parquet"),
    ],
)
def test_corrupt_file_is_rejected(tmp_path, name, content, message):
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_recording(path)
