"""Tests of the figures of a posterior, on synthetic draws. The tests in tests/bayes also plot sampled posteriors."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from ghmm_bayes.plots import chains, prior_posterior


@pytest.fixture(scope="module")
def idata():
    rng = np.random.default_rng(0)
    groups = {}
    for group, scale in [("prior", 1.0), ("posterior", 0.1)]:
        groups[group] = xr.Dataset(
            {
                "snr": (("chain", "draw"), rng.lognormal(0, scale, (3, 100))),
                "theta": (("chain", "draw", "channel"), rng.normal(0, scale, (3, 100, 2))),
            }
        )
    return xr.DataTree.from_dict(groups)


def test_chains_draws_each_chain_of_each_element(idata):
    axes = chains(idata, ("snr", "theta"))
    assert [trace_ax.get_ylabel() for trace_ax in axes[:, 0]] == ["snr", "theta[0]", "theta[1]"]
    np.testing.assert_array_equal([line.get_ydata() for line in axes[0, 0].lines], idata["posterior"]["snr"])


def test_chains_rejects_wrong_number_of_axes(idata):
    with pytest.raises(ValueError, match="ax must contain 1 x 2 axes for this figure; got 3"):
        chains(idata, ("snr",), Figure().subplots(3))


def test_prior_posterior_uses_log_scale_for_positive_variables(idata):
    axes = prior_posterior(idata, ("snr", "theta"))
    assert [ax.get_xscale() for ax in axes] == ["log", "linear", "linear"]


def test_posterior_figures_default_to_smallest_variables_of_custom_model():
    rng = np.random.default_rng(0)
    variables = {
        "weights": (("chain", "draw", "index"), rng.normal(size=(2, 50, 100))),
        "level": (("chain", "draw"), rng.normal(size=(2, 50))),
    }
    idata = xr.DataTree.from_dict({"prior": xr.Dataset(variables), "posterior": xr.Dataset(variables)})
    expected = ["level", *(f"weights[{index}]" for index in range(7))]
    assert [ax.get_ylabel() for ax in chains(idata)[:, 0]] == expected
    assert [ax.get_xlabel() for ax in prior_posterior(idata)] == expected
