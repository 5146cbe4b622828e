"""Tests of the figures of exact risks."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import ghmm_bayes as gb
from ghmm_bayes import theory
from ghmm_bayes.plots import ratio_map, risk_curves
from tests.theory.helpers import compute_exponential_carry

EXPONENTIAL_AVERAGE = gb.RecursiveRule(compute_exponential_carry, name="average")


@pytest.mark.parametrize(
    ("setting", "delta", "has_strong_mixing_bounds"),
    [
        pytest.param("online", 0.2, True, id="online_strong_mixing"),
        pytest.param("offline", 0.01, False, id="offline_slow_mixing"),
    ],
)
def test_risk_curves_draws_exact_risks_and_bounds(setting, delta, has_strong_mixing_bounds):
    ax = Figure().subplots()
    assert risk_curves(setting, delta, ax) is ax

    points_by_label = {line.get_label(): line.get_xydata() for line in ax.lines}
    for method in (f"bayes_{setting}", f"{setting}_window"):
        snr, risks = points_by_label[method][::50].T
        np.testing.assert_allclose(risks, theory.exact_risk(method, snr=snr, delta=delta))
    assert ("strong-mixing upper bound" in points_by_label) == has_strong_mixing_bounds

    # The band of the lower bound has one polygon per regime, and extends one decade above and below the bound.
    [band] = [band for band in ax.collections if band.get_label().startswith("lower bound, up to a constant")]
    assert len(band.get_paths()) == 3
    snr, band_edges = np.concatenate([path.vertices for path in band.get_paths()]).T
    lower_bound = getattr(theory, f"{setting}_lower_bound")(snr=snr, delta=delta)
    np.testing.assert_allclose(abs(np.log10(band_edges / lower_bound.value)), 1)


def test_risk_curves_numbers_custom_rules_with_same_name():
    ax = risk_curves("online", 0.05, rules=[EXPONENTIAL_AVERAGE, EXPONENTIAL_AVERAGE])
    assert {"average (1)", "average (2)"} <= {line.get_label() for line in ax.lines}


def test_risk_curves_suggests_closest_setting():
    with pytest.raises(ValueError, match="did you mean 'offline'"):
        risk_curves("ofline", 0.1)


def test_ratio_map_divides_by_risk_of_reference_method():
    ax = Figure().subplots()
    assert ratio_map("centered_window", ax, snr=[4, 0.1, 1], delta=[0.001, 0.1]) is ax
    sorted_grid = {"snr": [0.1, 1, 4], "delta": [[0.001], [0.1]]}
    expected = theory.exact_risk("centered_window", **sorted_grid) / theory.exact_risk("bayes_offline", **sorted_grid)
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)


def test_ratio_map_accepts_custom_rule():
    ax = ratio_map(EXPONENTIAL_AVERAGE, snr=[0.1, 1], delta=[0.01, 0.1])
    assert ax.collections[0].get_array().min() > 1


def test_ratio_map_rejects_grid_with_one_value():
    with pytest.raises(ValueError, match="snr must have at least two"):
        ratio_map("sign", snr=1)
