"""Delimited text as a whole: encodings, line endings, separators, transposed tables and size limits."""

import csv

import numpy as np
import pandas as pd
import pytest

from ghmm_bayes.files.recording import read_recording
from tests.files.helpers import INDEX, ROWS_TEXT, SHORT_SIGNAL, SIGNAL, SINGLE_COLUMN_TEXT, TABLE_TEXT, join_notes

TWO_INTEGER_COLUMNS_TEXT = "22,21\n25,19\n18,30\n"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(TABLE_TEXT, id="comma"),
        pytest.param(TABLE_TEXT.rstrip(), id="no-final-newline"),
        pytest.param("\ufeff" + TABLE_TEXT, id="byte-order-mark"),
        pytest.param(TABLE_TEXT.replace("\n", "\r\n"), id="crlf"),
        pytest.param(TABLE_TEXT.replace("\n", "\r"), id="cr"),
        pytest.param(TABLE_TEXT.replace(",", "\t"), id="tab"),
        pytest.param(TABLE_TEXT.replace(",", " , "), id="padded-comma"),
        pytest.param(TABLE_TEXT.replace(",", ";").replace(".", ","), id="semicolon-decimal-comma"),
        pytest.param(TABLE_TEXT.replace(",", " ").replace(".", ","), id="space-decimal-comma"),
        pytest.param("  " + TABLE_TEXT.replace(",", "    ").replace("\n", " \n  "), id="aligned-with-spaces"),
        pytest.param(TABLE_TEXT.replace("\n", ",\n"), id="trailing-separator"),
        pytest.param("t (s),x\n" + ROWS_TEXT.replace("\n", ",\n"), id="trailing-separator-in-rows"),
        pytest.param(TABLE_TEXT.replace("1.0,2", "1.0,2,"), id="trailing-separator-in-one-row"),
        pytest.param('"t (s)","x"\n"0,0","1,5"\n"0,5","-0,25"\n"1,0","2"\n"1,5","0,75"\n', id="quoted-decimal-comma"),
        pytest.param("%" + TABLE_TEXT, id="header-in-comment"),
        pytest.param("# patch 3, cell 2\n# " + TABLE_TEXT.replace("x\n", "x\n# 4\n"), id="header-between-comments"),
        pytest.param('A "title, 2024\nOperator,Ann\nGain,10\n\n' + TABLE_TEXT, id="titles"),
        pytest.param("Export,\n,\n" + TABLE_TEXT + ",\n\n\n", id="spreadsheet-padding"),
        pytest.param("t,x\ns,pA\n" + ROWS_TEXT, id="unit-row"),
        pytest.param("t,x\n[s],\n" + ROWS_TEXT, id="partial-unit-row"),
        pytest.param("t,x\n(s),(pA)\n" + ROWS_TEXT, id="bracketed-unit-row"),
        pytest.param(TABLE_TEXT.replace("1.0,2", "\n# paused\n1.0,2"), id="comment-between-rows"),
        pytest.param(TABLE_TEXT.replace("1.0,2", ",\n1.0,2"), id="blank-row-between-rows"),
        pytest.param('"t (s)" "x"\n"1" 0 1.5\n"2" 0.5 -0.25\n"3" 1 2\n"4" 1.5 0.75\n', id="r-row-names"),
        pytest.param(",t (s),x\n7,0,1.5\n3,0.5,-0.25\n9,1,2\n1,1.5,0.75\n", id="pandas-index"),
    ],
)
def test_read_text_gives_same_recording_for_every_dialect(read_from_text, text):
    recording = read_from_text(text)
    assert recording.X[:, 0].tolist() == SHORT_SIGNAL
    assert recording.columns[0] in ("x", "x (pA)")
    assert recording.rate == 2
    assert recording.rate_unit == "s"


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SINGLE_COLUMN_TEXT, id="single-column"),
        pytest.param(SINGLE_COLUMN_TEXT + "\n\n", id="trailing-blank-lines"),
        pytest.param(SINGLE_COLUMN_TEXT.replace("\n", "\r\r\n") + "\x1a", id="doubled-cr-and-dos-end-of-file"),
        pytest.param("FRET E\n" + SINGLE_COLUMN_TEXT, id="name-with-space"),
        pytest.param("x\n" + SINGLE_COLUMN_TEXT.replace(".", ","), id="decimal-comma"),
        pytest.param(SINGLE_COLUMN_TEXT.replace(".", ","), id="decimal-comma-without-header"),
        pytest.param(ROWS_TEXT, id="unnamed-time"),
        pytest.param("Export,\n" + ROWS_TEXT, id="padded-title"),
        pytest.param("Gain,10\nt,1\n" + ROWS_TEXT, id="numeric-name"),
        pytest.param(",0\n0,1.5\n1,-0.25\n2,2\n3,0.75\n", id="default-pandas-header"),
        pytest.param("x\na,1.5\nb,-0.25\nc,2\nd,0.75\n", id="row-names"),
        pytest.param("quarter,x\n1954q3,1.5\n1954q4,-0.25\n1955q1,2\n1955q2,0.75\n", id="quarters"),
        pytest.param("day;x\n01.02.2024;1,5\n02.02.2024;-0,25\n03.02.2024;2\n04.02.2024;0,75\n", id="dotted-dates"),
    ],
)
def test_read_text_finds_only_signal_column(read_from_text, text):
    assert read_from_text(text).X[:, 0].tolist() == SHORT_SIGNAL


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("title", ["", "Durée — “20 °C”\r\n"], ids=["no-title", "non-ascii-title"])
def test_read_text_detects_encoding(read_from_text, encoding, title):
    text = title + TABLE_TEXT.replace("x", "I (µA)")
    recording = read_from_text(text.encode(encoding))
    assert recording.columns == ("I (µA)",)
    assert recording.X[:, 0].tolist() == SHORT_SIGNAL


def test_read_text_decompresses_gzip(write_csv):
    path = write_csv({"t": INDEX, "x": SIGNAL}, "a.csv.gz")
    np.testing.assert_array_equal(read_recording(path).X[:, 0], SIGNAL)


def test_read_text_splits_at_comma_after_row_counter(read_from_text):
    recording = read_from_text("1,52\n2,17\n3,60\n")
    assert recording.X[:, 0].tolist() == [52, 17, 60]
    assert "not signal: column 1" in join_notes(recording)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        pytest.param(TWO_INTEGER_COLUMNS_TEXT, {"columns": ["1", "2"]}, [[22, 21], [25, 19], [18, 30]], id="numbers"),
        pytest.param(TWO_INTEGER_COLUMNS_TEXT, {"columns": ["1-2"]}, [[22, 21], [25, 19], [18, 30]], id="range"),
        pytest.param(
            "a,b\n" + TWO_INTEGER_COLUMNS_TEXT, {"columns": ["a", "b"]}, [[22, 21], [25, 19], [18, 30]], id="names"
        ),
        pytest.param(TWO_INTEGER_COLUMNS_TEXT, {"sep": ",", "columns": ["1"]}, [[22], [25], [18]], id="sep-comma"),
        pytest.param(TWO_INTEGER_COLUMNS_TEXT, {"decimal": ","}, [[22.21], [25.19], [18.3]], id="decimal-comma"),
        pytest.param("t:x\n0:1.5\n1:0.5\n", {"sep": ":"}, [[1.5], [0.5]], id="sep-colon"),
        pytest.param("3\n1000\nx\n1.5\n0.5\n2\n", {"skip": 2}, [[1.5], [0.5], [2]], id="skip"),
        pytest.param(
            "ток\n1.5\n0.5\n".encode("koi8-r"),
            {"encoding": "koi8-r", "columns": ["ток"]},
            [[1.5], [0.5]],
            id="encoding",
        ),
    ],
)
def test_read_text_resolves_ambiguity_with_options(read_from_text, text, options, expected):
    assert read_from_text(text, **options).X.tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("", "is empty", id="empty"),
        pytest.param("t,x\n", "no table of numbers", id="header-only"),
        pytest.param("Dear Ann,\nhere is the trace that you asked for.\n", "no table of numbers", id="prose"),
        pytest.param(
            "It was written in 2019 by us\nand then changed 3 times over the years\nwith care.\n",
            "no table of numbers",
            id="prose-with-numbers",
        ),
        pytest.param("x\n1.5\n", "1 row", id="one-value"),
        pytest.param("t,x,y\n0,1.5,2\n", "1 row", id="one-row"),
        pytest.param(TABLE_TEXT.encode("utf-16-le"), "not UTF-8", id="utf-16-without-byte-order-mark"),
        pytest.param("3,5\n7,2\n4,8\n", "line 1: '3,5' is ambiguous", id="decimal-comma-or-separator"),
        pytest.param("x\n1,234.5\n987.5\n2,345.5\n", "line 2: '1,234.5' is ambiguous", id="thousands-or-separator"),
    ],
)
def test_read_text_rejects_invalid_file(read_from_text, text, message):
    with pytest.raises(ValueError, match=f"trace.csv.*{message}"):
        read_from_text(text)


R_STYLE_ROW = pd.DataFrame([SIGNAL], index=["1"], columns=[f"V{index + 1}" for index in INDEX])


@pytest.mark.parametrize(
    "save_table",
    [
        pytest.param(lambda path: np.savetxt(path, SIGNAL[None]), id="numpy"),
        pytest.param(
            lambda path: np.savetxt(path, SIGNAL[None], delimiter=",", header="one trace"), id="numpy-comment"
        ),
        pytest.param(lambda path: np.savetxt(path, [INDEX / 4, SIGNAL], delimiter="\t"), id="numpy-with-time"),
        pytest.param(lambda path: pd.DataFrame({"x": SIGNAL}).T.to_csv(path), id="pandas-named"),
        pytest.param(lambda path: pd.DataFrame(SIGNAL).T.to_csv(path), id="pandas-unnamed"),
        pytest.param(
            lambda path: pd.DataFrame(SIGNAL).T.to_csv(path, index=False, sep=";", decimal=","), id="pandas-semicolon"
        ),
        pytest.param(
            lambda path: pd.DataFrame({"t": INDEX / 4, "x": SIGNAL}).T.to_csv(path, header=False), id="pandas-with-time"
        ),
        pytest.param(lambda path: R_STYLE_ROW.to_csv(path, quoting=csv.QUOTE_NONNUMERIC), id="r-write-csv"),
        pytest.param(lambda path: R_STYLE_ROW.to_csv(path, sep=" ", index_label=False), id="r-write-table"),
    ],
)
def test_read_text_transposes_signal_saved_as_row(tmp_path, save_table):
    path = tmp_path / "a.txt"
    save_table(path)
    np.testing.assert_array_equal(read_recording(path).X, SIGNAL[:, None])


def test_read_text_rejects_too_many_columns(read_from_text):
    with pytest.raises(ValueError, match="20,002 columns; the limit is 20,000"):
        read_from_text(("1.5," * 20_001 + "2\n") * 10)


def test_read_text_limits_decompressed_size(write_csv, monkeypatch):
    monkeypatch.setattr("ghmm_bayes.files.text_reader.MAX_TEXT_BYTES", 10_000)
    with pytest.raises(ValueError, match="over 10,000 bytes"):
        read_recording(write_csv({"x": np.zeros(10_000)}, "a.csv.gz"))


def test_read_text_rejects_truncated_gzip(tmp_path):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(b"\x1f\x8b\x08\0\0")
    with pytest.raises(ValueError, match="a.csv.gz cannot be read as text"):
        read_recording(path)
