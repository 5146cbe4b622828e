"""The data rows of delimited text: missing values, skipped lines and malformed rows."""

import numpy as np
import pytest
from numpy import nan

from tests.files.helpers import TABLE_TEXT, join_notes


@pytest.mark.parametrize(
    ("text", "expected", "line_numbers"),
    [
        pytest.param("x\n1.5\n\n0.5\n\n", [1.5, nan, 0.5], "3", id="blank-line"),
        pytest.param("x\n\n1.5\n0.5\n", [nan, 1.5, 0.5], "2", id="blank-line-below-header"),
        pytest.param('NA\n1.5\n0.5\n""\n', [nan, 1.5, 0.5, nan], "1, 4", id="first-and-last"),
        pytest.param('x\n""\n""\n1.5\n0.5\n', [nan, nan, 1.5, 0.5], "2, 3", id="quotes-below-header"),
        pytest.param('""\n1.5\n0.5\n', [nan, 1.5, 0.5], "1", id="quotes-without-header"),
        pytest.param("x\n0,5\n#NV\n1,5\n0,2\n0,7\n", [0.5, nan, 1.5, 0.2, 0.7], "3", id="german-excel"),
        pytest.param("x\n1.5\n#N/A\n0.5\n", [1.5, nan, 0.5], "3", id="excel"),
        pytest.param("t\tx\n0\t\n1\t1.5\n2\t NA \n3\t0.5\n", [nan, 1.5, nan, 0.5], "2, 4", id="tab-separated"),
        pytest.param("t,x\n0,1.5\n1,2.5\n,\n3,0.5\n4,1\n", [1.5, 2.5, nan, 0.5, 1], "4", id="separators-in-time-gap"),
        pytest.param("x,y\n1.5,a\n,\n0.5,b\n", [1.5, nan, 0.5], "3", id="separators-without-time"),
    ],
)
def test_missing_value_is_kept_and_noted(read_from_text, text, expected, line_numbers):
    recording = read_from_text(text)
    np.testing.assert_array_equal(recording.X[:, 0], expected)
    assert f"missing value: line {line_numbers}" in join_notes(recording)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        pytest.param("x,y\n1.5,a\n\n0.5,b\n", "Skipped as empty: line 3", id="between-rows"),
        pytest.param("\n1.5\n0.5\n", "before the first row: line 1", id="before-first-row"),
    ],
)
def test_blank_line_is_skipped_and_noted(read_from_text, text, note):
    recording = read_from_text(text)
    assert recording.X[:, 0].tolist() == [1.5, 0.5]
    assert note in join_notes(recording)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("t a b\n0 1.5 2\n1 3\n2 0.5 4\n3 1.5 2\n", "line 3: '1 3' has 2 cell", id="too-few-cells"),
        pytest.param(TABLE_TEXT.replace("1.0,2", "1.0,2,5"), "line 4: .* has 3 cell", id="too-many-cells"),
        pytest.param(TABLE_TEXT.replace("0.0,1.5", "0.0,1,5,7"), "line 2: .* has 4 cell", id="long-first-row"),
        pytest.param(
            "t,x,note\n0,0.5,start\n1,1.5\n2,0.2\n3,1.1\n", "line 2: .* has 3 cell", id="only-first-row-complete"
        ),
        pytest.param(TABLE_TEXT.replace("1.0,2", '1.0,"2'), "line 4: a quoted cell", id="unclosed-quote"),
        pytest.param(
            't,note,x\n0,"a\nb",1.5\n1,c,2.5\n2,c,0.5\n3,c,1.5\n', "line 2: a quoted cell", id="line-break-in-quotes"
        ),
        pytest.param(TABLE_TEXT + TABLE_TEXT, "line 6", id="repeated-header"),
        pytest.param("s,x\na,1.5\nb,0.5\nTotal,2\n", "line 4: .* summary", id="labelled-summary-row"),
        pytest.param(TABLE_TEXT + "\n,0.5\n", "line 7 has no time", id="unlabelled-summary-row"),
    ],
)
def test_malformed_row_is_rejected_with_line_number(read_from_text, text, message):
    with pytest.raises(ValueError, match=f"trace.csv.*{message}"):
        read_from_text(text)
