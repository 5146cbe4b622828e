"""Selection of the signal columns by name or number."""

import numpy as np
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, SIGNAL, STATES


@pytest.fixture
def multichannel_path(write_csv):
    return write_csv({"t": INDEX, "I (pA)": SIGNAL, "T": -SIGNAL, "state": STATES})


def test_default_signal_lists_candidates_if_ambiguous(multichannel_path):
    with pytest.raises(ValueError, match=r"2 'I \(pA\)', 3 'T', 4 'state'.*--columns"):
        read_recording(multichannel_path)


def test_find_columns_prefers_exact_name_then_ignores_case_and_unit(multichannel_path):
    recording = read_recording(multichannel_path, columns=["T", "i"])
    np.testing.assert_array_equal(recording.X, np.c_[-SIGNAL, SIGNAL])


def test_find_columns_accepts_range(multichannel_path):
    recording = read_recording(multichannel_path, columns=["2-3"])
    np.testing.assert_array_equal(recording.X, np.c_[SIGNAL, -SIGNAL])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"columns": ["0"]}, "no column '0'", id="number-zero"),
        pytest.param({"columns": ["1"]}, "'column 1' or 'column 3'", id="both-name-and-number"),
        pytest.param({"columns": ["x", "X"]}, "each column once", id="repeated-signal"),
        pytest.param({"columns": ["x"], "truth": "x"}, "each column once", id="signal-as-truth"),
        pytest.param({"columns": ["x"], "truth": "3-4"}, "--truth must select one column", id="two-truth-columns"),
    ],
)
def test_invalid_selection_is_rejected(write_csv, options, message):
    path = write_csv({"t": INDEX, "x": SIGNAL, "1": -SIGNAL, "stage": INDEX % 3})
    with pytest.raises(ValueError, match=message):
        read_recording(path, **options)
