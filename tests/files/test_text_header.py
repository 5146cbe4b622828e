"""Headers, titles and row names in delimited text."""

import numpy as np
import pytest

from tests.files.helpers import ROWS_TEXT, SINGLE_COLUMN_TEXT, join_notes


@pytest.mark.parametrize(
    ("text", "note"),
    [
        pytest.param("Title,\nt,V\n0,1.5\n1,0.5\n", "The signal is V.", id="padded-title"),
        pytest.param("Run 5\nx\n1.5\n0.5\n", "title: line 1 ('Run 5')", id="title-with-number"),
    ],
)
def test_header_is_found_below_title(read_from_text, text, note):
    recording = read_from_text(text)
    assert recording.X[:, 0].tolist() == [1.5, 0.5]
    assert note in join_notes(recording)


def test_header_truncates_long_name(read_from_text):
    recording = read_from_text("(" * 40_000 + "\n" + SINGLE_COLUMN_TEXT, columns=["1"])
    assert recording.columns == ("(" * 200,)


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("time,x\n0,1.5,0\n1,0.5,1\n2,2.5,0\n", id="first-column-is-time"),
        pytest.param("n,x\n1,1,5\n2,0,25\n3,2,5\n", id="unquoted-decimal-comma"),
    ],
)
def test_short_header_is_not_shifted_without_row_names(read_from_text, text):
    with pytest.raises(ValueError, match="no column 'x'"):
        read_from_text(text, columns=["x"])


def test_row_names_are_detected_when_last_column_ends_early(read_from_text):
    complete_rows = [f"r{index},{index % 3},{index % 7 + 0.5}" for index in range(100)]
    incomplete_rows = [f"r{index},{index % 3}," for index in range(100, 200)]
    recording = read_from_text("\n".join(["a,b", *complete_rows, *incomplete_rows]), columns=["b"])
    np.testing.assert_array_equal(recording.X[[1, 99, 100], 0], [1.5, 1.5, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(ROWS_TEXT.replace("0.0,", "oops,"), "line 1: 'oops,1.5' is neither", id="invalid-first-time"),
        pytest.param("s,x\nrest,oops\nrest,1.5\nrun,0.5\n", "line 2: 'rest,oops' is neither", id="invalid-first-value"),
        pytest.param("x\nabout 1.25\n" + SINGLE_COLUMN_TEXT, "line 2: 'about 1.25' is neither", id="annotated-value"),
        pytest.param("#DIV/0!\n" + SINGLE_COLUMN_TEXT, "line 1: '#DIV/0!'", id="formula-error"),
        pytest.param("1.25 pA\n" + SINGLE_COLUMN_TEXT, "line 1", id="value-with-unit"),
        pytest.param("0\n1.5\n0.5\n2.5\n", "line 1: '0' is ambiguous", id="column-number-or-value"),
    ],
)
def test_ambiguous_first_row_is_rejected(read_from_text, text, message):
    with pytest.raises(ValueError, match=f"trace.csv.*{message}"):
        read_from_text(text)
