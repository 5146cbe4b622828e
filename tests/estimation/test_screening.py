"""Detection of redundant columns, and of a transposed X."""

import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import simulate_clear_signal


def test_fit_ignores_proportional_column():
    X, _ = gb.Model(1, 0.02).simulate(1000, seed=0)
    np.testing.assert_array_equal(gb.fit(np.hstack([X, 2 * X])).labels, gb.fit(X).labels)


def test_fit_ignores_date_index_and_affine_columns():
    _, eta = simulate_clear_signal()
    n = len(eta)
    signal = 1.5 * eta + np.random.default_rng(1).standard_t(3, n)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2020-01-01", periods=n),
            "index": np.arange(n),
            "signal": signal,
            "copy": 7 - 2 * signal,
        }
    )

    fit = gb.fit(table)

    np.testing.assert_array_equal(fit.proba, gb.fit(signal).proba)
    np.testing.assert_array_equal(gb.smooth_proba(table, fit.model), fit.proba)


def test_fit_rejects_wide_array_of_traces():
    X, _ = simulate_clear_signal()
    with pytest.raises(ValueError, match="lengths="):
        gb.fit(X.reshape(10, 300))


def test_fit_verdict_reports_tall_array_of_traces():
    X, _ = simulate_clear_signal()
    shuffled_traces = np.random.default_rng(0).permutation(X.reshape(150, 20))
    assert "lengths=" in gb.fit(shuffled_traces).verdict
