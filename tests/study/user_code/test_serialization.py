"""A function that uses an object that cannot be pickled runs in the user's process."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.study.user_code.helpers import SMALL_STUDY


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "calls.log"


@pytest.fixture
def unpicklable_method(log_path):
    """Yield a method that writes one character per call to an open file at `log_path`."""
    with log_path.open("w") as log_file:

        def log_call(X):
            log_file.write(".")
            log_file.flush()
            return np.ones(len(X))

        yield log_call


@pytest.mark.usefixtures("skip_report_files")
def test_unpicklable_method_runs_in_process_and_is_never_cached(unpicklable_method, log_path, tmp_path):
    run_count = 2
    for _ in range(run_count):
        with pytest.warns(UserWarning) as caught_warnings:
            results = gb.compare(**SMALL_STUDY, methods=[unpicklable_method], out=tmp_path)
        assert not results.summary.failures.any()
        assert "uses an object of type io.TextIOWrapper" in str(caught_warnings[-1].message)

    assert len(log_path.read_text()) == run_count * SMALL_STUDY["replicates"]


def test_unpicklable_method_is_rejected_with_timeout(unpicklable_method, log_path):
    with pytest.raises(ValueError, match="cannot be sent"):
        gb.compare(**SMALL_STUDY, methods=[unpicklable_method], timeout=5)

    assert log_path.read_text() == ""
