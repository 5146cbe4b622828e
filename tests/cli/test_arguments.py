"""Parsing of the command line."""

import os
import subprocess
import sys

import pytest

from ghmm_bayes.cli import main

PRINT_HELP_SCRIPT = """
import sys
from ghmm_bayes.cli import main

try:
    main(["compare", "-h"])
finally:
    assert "numpy" not in sys.modules
"""


def test_help_does_not_import_numpy():
    output = subprocess.check_output([sys.executable, "-c", PRINT_HELP_SCRIPT], text=True)
    assert "--scheduler" in output


@pytest.mark.parametrize("command_line", ["--help", "compare --help", "risk --help", "cluster --help"])
def test_help_is_ascii(command_line, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(command_line.split())
    assert exit_info.value.code == 0
    output = capsys.readouterr().out
    assert "usage:" in output
    assert output.isascii()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_module_entry_point_prints_help_in_legacy_encoding(encoding):
    environment = {**os.environ, "PYTHONIOENCODING": encoding}
    output = subprocess.check_output([sys.executable, "-m", "ghmm_bayes", "cluster", "--help"], env=environment)
    assert b"--columns" in output


@pytest.mark.parametrize(
    ("value", "message"),
    [
        pytest.param("0,01", "decimal point", id="decimal-comma"),
        pytest.param("0.1,x", "expected a list of numbers", id="not-a-number"),
    ],
)
def test_number_list_rejects_invalid_value(value, message, capsys):
    with pytest.raises(SystemExit):
        main(["risk", "--snr", "1", "--delta", value])
    assert message in capsys.readouterr().err
