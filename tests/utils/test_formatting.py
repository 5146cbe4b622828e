import os
import subprocess
import sys

import pytest

FIT = "import ghmm_bayes as gb; fit = gb.fit(gb.Model(2, 0.05).simulate(200, 0)[0])"


def run_with_encoding(code, encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)


@pytest.mark.parametrize(
    ("expression", "expected_text"),
    [
        pytest.param("fit, fit.notes, fit.verdict, fit.checks", b"level -1", id="fit"),
        pytest.param("fit.estimates.round(3)", b"level -1", id="estimates"),
        pytest.param("fit.estimates['se'].round(3)", b"level -1", id="column of estimates"),
        pytest.param("gb.compare(n=200, methods=['sign'], progress=False)", b"delta", id="study"),
    ],
)
def test_results_print_to_stream_without_greek_letters(expression, expected_text):
    process = run_with_encoding(f"{FIT}; print({expression})", "cp1252")
    assert process.returncode == 0, process.stderr
    assert expected_text in process.stdout


def test_printing_results_leaves_stdout_error_handler_unchanged():
    process = run_with_encoding(f"{FIT}; print(fit); print('\\u6771')", "cp1252")
    assert b"level -1" in process.stdout
    assert b"UnicodeEncodeError" in process.stderr  # the user's own text is not silently replaced
