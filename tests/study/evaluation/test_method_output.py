import sys

import numpy as np
import pytest

from tests.study.helpers import get_method_values, run_small_study


@pytest.mark.parametrize(
    ("invalid_method", "message"),
    [
        pytest.param(lambda X: 1 / 0, "ZeroDivisionError", id="raises"),
        pytest.param(lambda X: np.ones(3), "shape", id="wrong length"),
        pytest.param(lambda X: np.full(len(X), np.nan), "nan", id="nan labels"),
        pytest.param(lambda X: np.zeros(len(X), int), r"1 or \+1", id="zero labels"),
        pytest.param(lambda X: None, "shape", id="returns None"),
        pytest.param(lambda X: {"label": 1}, "did you mean 'labels'", id="misspelled key"),
        pytest.param(lambda X: sys.exit(1), "SystemExit", id="exits"),
    ],
)
def test_method_failure_affects_only_its_own_result_row(invalid_method, message):
    def flaky(X):
        return invalid_method(X) if X[0, 0] > 0 else np.ones(len(X))

    results = run_small_study(replicates=20, methods=[flaky, "sign"])

    rows = results.replicates.query("method == 'flaky'")
    summary = results.summary.set_index("method")
    is_failed = (rows.status == "failed").to_numpy()
    assert 0 < is_failed.sum() < 20
    assert rows.error[is_failed].str.contains(message).all()
    assert summary.failures["flaky"] == is_failed.sum()
    assert summary.failures["sign"] == 0
    paired_reference_losses = get_method_values(results, "bayes_offline", "expected_loss")[~is_failed]
    assert summary.ratio["flaky"] == pytest.approx(rows.expected_loss.sum() / paired_reference_losses.sum())
    assert f"flaky failed on {is_failed.sum()} of 20" in repr(results)


@pytest.mark.parametrize(
    "invalid_method",
    [
        pytest.param(lambda X: {"proba": np.full(len(X), 1.5)}, id="above 1"),
        pytest.param(lambda X: {"proba": np.ones((len(X), 2))}, id="two columns"),
        pytest.param(lambda X: np.full(len(X), 0.3), id="returned as labels"),
    ],
)
def test_error_for_malformed_probabilities_names_proba(invalid_method):
    results = run_small_study(d=1, methods=[invalid_method])

    assert "proba" in get_method_values(results, "<lambda>", "error")[0]
