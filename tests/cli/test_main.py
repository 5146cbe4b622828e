"""Behaviour that all commands share: error reporting, output encodings, and effects on the calling process."""

import io
import os
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest

from ghmm_bayes.cli import main
from tests.cli.helpers import write_recording

CONSTANT_SIGNAL_TEXT = "3.5\n" * 50


@pytest.mark.parametrize(
    ("command_line", "content", "message"),
    [
        pytest.param("cluster labels.csv --out .", "1\n2\n1.5\n" * 9, "would be overwritten", id="output-is-input"),
        # The fit would reject this signal too, so the case shows that the directory is checked first.
        pytest.param("cluster labels.csv --out labels.csv/a", CONSTANT_SIGNAL_TEXT, "cannot write in", id="unwritable"),
        pytest.param(
            "cluster labels.csv --sep , --decimal , --skip 1 --encoding ascii",
            "a\nµ\n",
            "cannot be read as text",
            id="wrong-encoding",
        ),
        pytest.param("cluster labels.csv", CONSTANT_SIGNAL_TEXT, "constant", id="constant-signal"),
        pytest.param("cluster labels.csv", "x\n1.5\n", "has 1 row", id="one-row"),
        pytest.param("cluster labels.csv", "Some words.\nAnd a few more of them.\n", "number", id="prose"),
        pytest.param("cluster absent.csv", "", "absent.csv", id="missing-file"),
        pytest.param("compare labels.csv", "snr = [1", "TOML", id="invalid-toml"),
        pytest.param("compare labels.csv", "srn = 1", "did you mean 'snr'", id="misspelled-key"),
        pytest.param("compare --methods pymcc", "", "did you mean 'pymc'", id="misspelled-method"),
        pytest.param("compare --out labels.csv", "", "labels.csv", id="output-is-file"),
        pytest.param("compare --set n=abc", "", "--set 'n=abc' is not TOML", id="invalid-set"),
        pytest.param("compare --set out='labels.csv'", "", "--set accepts only", id="option-in-set"),
        pytest.param("risk --snr 1 --delta 0.9", "", "delta must be", id="invalid-delta"),
        pytest.param("risk --target 0.9 --delta 0.1", "", "risk must be", id="invalid-target"),
        pytest.param("risk --snr , --delta 0.1", "", "at least one number", id="empty-list"),
    ],
)
def test_main_reports_invalid_input_and_leaves_file_unchanged(command_line, content, message, capsys):
    path = Path("labels.csv")
    path.write_text(content, encoding="utf-8")
    assert main(command_line.split()) == 2
    assert message in capsys.readouterr().err
    assert path.read_text(encoding="utf-8") == content


@pytest.fixture(params=["cp1252", "ascii"])
def run_with_legacy_encoding(request, monkeypatch):
    """Return a function that runs `main` with the streams that PYTHONIOENCODING gives for a non-Unicode encoding.

    It returns the exit status, and the text of standard output followed by standard error.
    """
    encoding = request.param

    def run_main(command_line):
        stdout = io.TextIOWrapper(io.BytesIO(), encoding, errors="strict", write_through=True)
        stderr = io.TextIOWrapper(io.BytesIO(), encoding, errors="backslashreplace", write_through=True)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stdout)
            patch.setattr(sys, "stderr", stderr)
            status = main(command_line.split())
        assert stdout.encoding == encoding
        assert stdout.errors == "strict"
        return status, (stdout.buffer.getvalue() + stderr.buffer.getvalue()).decode(encoding)

    return run_main


@pytest.mark.parametrize("option", ["--snr 1", "--target 0.1"])
def test_risk_prints_in_legacy_encoding(run_with_legacy_encoding, option):
    status, output = run_with_legacy_encoding(f"risk {option} --delta 0.1 --methods sign")
    assert status == 0
    assert "classification risks" in output


def test_compare_prints_non_ascii_path_in_legacy_encoding(run_with_legacy_encoding):
    status, output = run_with_legacy_encoding("compare --snr 1 --delta 0.1 --n 100 --methods sign --jobs 1 --out 東京")
    assert status == 0
    assert r"\u6771\u4eac" in output
    assert Path("東京/report.html").exists()


def test_cluster_prints_non_ascii_names_in_legacy_encoding(run_with_legacy_encoding):
    write_recording("Müller-ток.csv", n=500, signal_name="ток (µA)")
    status, output = run_with_legacy_encoding("cluster Müller-ток.csv --columns ток --out 東京")
    assert status == 0
    assert r"The signal is \u0442\u043e\u043a" in output
    assert "level -1" in output
    assert set(pd.read_csv("東京/labels.csv").source) == {"Müller-ток.csv"}


def test_error_prints_non_ascii_path_in_legacy_encoding(run_with_legacy_encoding):
    status, output = run_with_legacy_encoding("cluster θ東.csv")
    assert status == 2
    assert r"theta\u6771.csv does not exist" in output


@pytest.mark.parametrize("initial_backend", [None, "svg"])
@pytest.mark.parametrize("uses_argv", [True, False], ids=["as-command", "as-function"])
def test_main_restores_environment_and_warning_handler(monkeypatch, capsys, initial_backend, uses_argv):
    backends_during_command = []

    def record_backend_and_warn(**options):
        backends_during_command.append(os.environ.get("MPLBACKEND"))
        warnings.simplefilter("always")
        warnings.warn("a test warning", stacklevel=1)

    arguments = "risk --snr 1 --delta 0.1".split()
    monkeypatch.setattr("ghmm_bayes.cli.risk.run_command", record_backend_and_warn)
    monkeypatch.setattr(sys, "argv", ["ghmm-bayes", *arguments])
    monkeypatch.delenv("MPLBACKEND", raising=False)
    if initial_backend:
        monkeypatch.setenv("MPLBACKEND", initial_backend)
    initial_filters = list(warnings.filters)
    initial_handler = warnings.showwarning

    assert main(None if uses_argv else arguments) == 0

    assert backends_during_command == ["Agg" if uses_argv else initial_backend]
    assert capsys.readouterr().err == "note: a test warning\n"
    assert os.environ.get("MPLBACKEND") == initial_backend
    assert warnings.filters == initial_filters
    assert warnings.showwarning is initial_handler
