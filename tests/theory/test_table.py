"""Tests of `risk_table`."""

import pytest

from ghmm_bayes.theory import METHODS, best_width, exact_risk, risk_table


@pytest.fixture(scope="module")
def table():
    return risk_table([0.25, 1], [0.01, 0.1, 0.3]).set_index(["snr", "delta", "method"])


def test_risk_table_has_one_row_per_combination(table):
    assert len(table) == 2 * 3 * len(METHODS)
    assert table.index.is_unique


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        pytest.param("online_window", "bayes_online", id="online"),
        pytest.param("centered_window", "bayes_offline", id="offline"),
    ],
)
def test_risk_table_matches_exact_risk_and_best_width(table, method, reference):
    parameters = {"snr": 0.25, "delta": 0.01}
    table_row = table.loc[0.25, 0.01, method]
    assert table_row.k == 21
    assert table_row.best_k == best_width(method, **parameters)
    assert table_row.reference == reference
    assert table_row.ratio == exact_risk(method, **parameters) / exact_risk(reference, **parameters)
    assert table_row.best_risk == exact_risk(method, **parameters, k=table_row.best_k)


def test_risk_table_has_missing_widths_for_method_without_window():
    table = risk_table(1, 0.1, "sign")
    assert table.method.tolist() == ["sign"]
    assert table[["k", "best_k", "best_risk"]].isna().all(axis=None)


def test_risk_table_suggests_closest_method_name():
    with pytest.raises(ValueError, match="did you mean 'bayes_online'"):
        risk_table(1, 0.1, ["bayes-online"])
