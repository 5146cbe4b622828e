"""The adapter silences hmmlearn's log only during its own calls."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from hmmlearn.base import ConvergenceMonitor

from ghmm_bayes.estimation.hmmlearn_adapter import fit_hmmlearn_labels, run_hmmlearn_em, suppress_hmmlearn_warnings
from tests.estimation.helpers import simulate_clear_signal


def report_decreasing_likelihood():
    """Make hmmlearn log its warning that EM is not converging."""
    monitor = ConvergenceMonitor(tol=1e-2, n_iter=10, verbose=False)
    monitor.report(-1.0)
    monitor.report(-2.0)


def test_import_leaves_hmmlearn_logger_unchanged():
    code = (
        "import logging, ghmm_bayes.estimation.hmmlearn_adapter;"
        "assert logging.getLogger('hmmlearn.base').getEffectiveLevel() == logging.WARNING;"
        "assert not logging.getLogger('hmmlearn.base').filters"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "run_em",
    [
        pytest.param(lambda X: run_hmmlearn_em(X, np.ones(1)), id="run_hmmlearn_em"),
        pytest.param(fit_hmmlearn_labels, id="fit_hmmlearn_labels"),
    ],
)
def test_adapter_suppresses_warnings_only_during_its_call(run_em, monkeypatch, caplog):
    X, _ = simulate_clear_signal()
    original_report = ConvergenceMonitor.report
    reported_log_likelihoods = []

    def warn_and_report(monitor, log_likelihood):
        logging.getLogger("hmmlearn.base").warning("a warning during EM")
        reported_log_likelihoods.append(log_likelihood)
        original_report(monitor, log_likelihood)

    with monkeypatch.context() as patch:
        patch.setattr(ConvergenceMonitor, "report", warn_and_report)
        run_em(X[:, None])
    assert reported_log_likelihoods
    assert not caplog.records

    report_decreasing_likelihood()
    assert "not converging" in caplog.text


def test_suppression_ends_after_exception(caplog):
    with pytest.raises(RuntimeError), suppress_hmmlearn_warnings():
        report_decreasing_likelihood()
        raise RuntimeError
    assert not caplog.records

    report_decreasing_likelihood()
    assert "not converging" in caplog.text
