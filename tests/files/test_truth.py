"""Conversion of a column of true states to labels."""

import numpy as np
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, SIGNAL


@pytest.mark.parametrize(
    ("cells", "truth", "expected"),
    [
        pytest.param([2, 10, None, 2], "s", [-1, 1, 0, -1], id="numbers"),
        pytest.param(["open", "closed", "NA", " open "], "s", [1, -1, 0, 1], id="text"),
        pytest.param([True, False, None, True], "s=TRUE", [1, -1, 0, 1], id="booleans"),
        pytest.param(["WU", "1", "1R", "2.0"], "s=1,2", [-1, 1, -1, 1], id="listed-values"),
    ],
)
def test_parse_truth_maps_values_to_labels(write_csv, cells, truth, expected):
    recording = read_recording(write_csv({"x": SIGNAL[:4], "s": cells}), truth=truth)
    assert recording.truth.tolist() == expected
    assert recording.truth.dtype == np.int8
    assert recording.columns == ("x",)


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        pytest.param("stage", '3 distinct.*--truth "stage=', id="three-values"),
        pytest.param("stage=1,7", "does not contain 7", id="unknown-value"),
    ],
)
def test_parse_truth_rejects_undefined_mapping(write_csv, truth, message):
    path = write_csv({"t": INDEX, "x": SIGNAL, "stage": INDEX % 3})
    with pytest.raises(ValueError, match=message):
        read_recording(path, columns=["x"], truth=truth)
