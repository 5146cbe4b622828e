"""Conversion of text cells to numbers: decimal marks, thousands separators and invalid cells."""

import pytest

from tests.files.helpers import TABLE_TEXT, join_notes


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        pytest.param("t;x\n0;2.987\n1;1.234\n2;876\n", {"decimal": "."}, [2.987, 1.234, 876], id="decimal-point"),
        pytest.param("t;x\n0;2.987\n1;1.234,5\n2;876\n", {"decimal": ","}, [2987, 1234.5, 876], id="thousands-point"),
        pytest.param("t;x\n0;2.987\n1;1.234\n2;0.876\n", {}, [2.987, 1.234, 0.876], id="detected-decimal-point"),
        pytest.param(
            "1,234.5\n987.5\n2,345\n", {"sep": "tab", "decimal": "."}, [1234.5, 987.5, 2345], id="thousands-comma"
        ),
        pytest.param("t;x\n0;4 964,8\n1;1'200\n", {"decimal": ","}, [4964.8, 1200], id="thousands-space-apostrophe"),
        pytest.param("x\n+1.5\n−0.5\n0.000000000000000000123\n", {}, [1.5, -0.5, 1.23e-19], id="signs-and-many-digits"),
    ],
)
def test_parse_numbers_accepts_number_format(read_from_text, text, options, expected):
    assert read_from_text(text, **options).X.tolist() == [[value] for value in expected]


def test_parse_numbers_notes_detected_decimal_comma(read_from_text):
    recording = read_from_text("x\n1,234\n0,500\n2,125\n")
    assert recording.X[:, 0].tolist() == [1.234, 0.5, 2.125]
    assert "decimal commas" in join_notes(recording)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("x\n1,234\n987\n2,345\n1,100\n", "line 2: '1,234' in x is ambiguous", id="comma-single-column"),
        pytest.param("t;x\n0;1,234\n1;5,678\n2;2,345\n", "line 2: '1,234' in x is ambiguous", id="comma-semicolon"),
        pytest.param("t;x\n0;987\n1;1.234\n2;876\n", "line 3: '1.234' in x is ambiguous", id="point-among-integers"),
        pytest.param(
            "t;x\n0;2.987\n1;1.234\n2;1.876\n", "line 2: '2.987' in x is ambiguous.*--decimal", id="point-semicolon"
        ),
        pytest.param("t\tx\n0\t987\n1\t1.234\n2\t876\n", "line 3: '1.234' in x is ambiguous", id="point-tab"),
        pytest.param("t;x\n0;0,5\n1;1.234\n2;0,25\n", "line 3: '1.234' in x is ambiguous", id="point-among-commas"),
    ],
)
def test_parse_numbers_rejects_possible_thousands_separator(read_from_text, text, message):
    with pytest.raises(ValueError, match=f"trace.csv.*{message}"):
        read_from_text(text)


def test_parse_numbers_rejects_point_when_decimal_comma_is_specified(read_from_text):
    with pytest.raises(ValueError, match="line 3: '1.5' in x"):
        read_from_text("t;x\n0;2,5\n1;1.5\n", decimal=",")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(TABLE_TEXT.replace("-0.25", "oops"), "line 3: 'oops' in x", id="text-in-signal"),
        pytest.param(TABLE_TEXT.replace("0.0,1.5", "0.0,oops"), "line 2: 'oops' in x", id="text-in-first-row"),
        pytest.param(TABLE_TEXT.replace("1.0,2", "oops,2"), r"line 4: 'oops' in t \(s\)", id="text-in-time"),
        pytest.param(TABLE_TEXT.replace("-0.25", "-inf"), "line 3: '-inf' in x is infinite", id="infinity"),
    ],
)
def test_invalid_cell_is_rejected_with_line_and_column(read_from_text, text, message):
    with pytest.raises(ValueError, match=f"trace.csv.*{message}"):
        read_from_text(text)


def test_invalid_cell_is_found_in_long_file(read_from_text):
    rows = [f"{index},{index % 7}.5" for index in range(20_000)]
    rows[12_345] = "12345,1.2.3"
    with pytest.raises(ValueError, match="line 12348: '1.2.3'"):
        read_from_text("# title\nt,x\n" + "\n".join(rows))


def test_ambiguous_cell_is_found_in_long_file(read_from_text):
    rows = [f"{index};12" for index in range(5000)]
    rows[2345] = "2345;1.234"
    with pytest.raises(ValueError, match="trace.csv, line 2347: '1.234'"):
        read_from_text("t;x\n" + "\n".join(rows) + "\n")
