"""The functions that read the posterior of a custom model, on draws that are specified by the test."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import ghmm_bayes as gb
from tests.bayes.helpers import build_posterior

UNEQUAL_DELTA = (0.01, 0.1)
X, _ = gb.Model(-1, UNEQUAL_DELTA).simulate(200, seed=0)


def compute_posterior_proba(delta, theta_draws):
    """Return `posterior_proba` of `X` for a known `delta` and the (chain, draw) values `theta_draws`."""
    with pm.Model():
        gb.TwoStateHMM("X", pm.Normal("theta"), delta, observed=X)
        return gb.posterior_proba(build_posterior(theta=(("chain", "draw"), theta_draws)))


def test_posterior_proba_does_not_relabel_chain_that_visits_both_signs():
    theta_draws = [[-1.0] * 9 + [1.0], [-1.0] * 10]
    negative_theta_proba = gb.smooth_proba(X, gb.Model(-1, UNEQUAL_DELTA))
    positive_theta_proba = gb.smooth_proba(X, gb.Model(1, UNEQUAL_DELTA))
    expected = 0.95 * negative_theta_proba + 0.05 * positive_theta_proba
    np.testing.assert_allclose(compute_posterior_proba(UNEQUAL_DELTA, theta_draws), expected)


def test_posterior_proba_relabels_chains_with_opposite_signs():
    theta_draws = [[-1.0] * 5, [1.0] * 5]
    np.testing.assert_allclose(compute_posterior_proba(0.05, theta_draws), gb.smooth_proba(X, gb.Model(1, 0.05)))


def test_posterior_proba_relabels_chains_with_exchanged_noise_scales():
    true_model = gb.Model(0, 0.04, scale_ratio=9)
    X, _ = true_model.simulate(300, seed=0)
    sd_draws = np.array([[[1 / 3, 3]] * 3, [[3, 1 / 3]] * 3])
    with pm.Model():
        sd = pm.HalfNormal("sd", 3, shape=2)
        gb.TwoStateHMM("X", states=(pm.Normal.dist(0, sd[0]), pm.Normal.dist(0, sd[1])), delta=0.04, observed=X[:, 0])
        proba = gb.posterior_proba(build_posterior(sd=(("chain", "draw", "state"), sd_draws)))
    np.testing.assert_allclose(proba, gb.smooth_proba(X, true_model), atol=1e-9)


def test_add_log_likelihood_gives_log_prior_of_model_with_initval():
    with pm.Model():
        means = pm.Normal("means", [-1, 1], 1, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        gb.TwoStateHMM("X", theta=(means[1] - means[0]) / 2, center=means.mean(), delta=0.05, observed=X)
        idata = gb.add_log_likelihood(build_posterior(means=(("chain", "draw", "state"), [[[-1.0, 2.0]]])))
    assert idata.log_prior.means.item() == pytest.approx(stats.norm.logpdf([0, 1]).sum())


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
@pytest.mark.parametrize(
    "selection",
    [
        pytest.param({"draw": slice(20, None)}, id="later draws"),
        pytest.param({"draw": slice(None, None, 2)}, id="thinned"),
        pytest.param({"chain": [2, 0]}, id="reordered chains"),
        pytest.param({"chain": 1}, id="scalar chain"),
    ],
)
def test_add_log_likelihood_keeps_coordinates_and_attributes_of_selection(selection):
    idata = build_posterior(theta=(("chain", "draw"), np.random.default_rng(0).normal(-1, 0.07, (3, 60))))
    idata.attrs["experiment"] = "first"
    idata["notes/nested"] = xr.Dataset({"dose": 3})
    selected = idata.sel(selection)
    with pm.Model():
        gb.TwoStateHMM("X", pm.Normal("theta"), UNEQUAL_DELTA, observed=X)
        complete = gb.add_log_likelihood(idata)
        result = gb.add_log_likelihood(selected, predictive=True)

    assert "log_likelihood" not in selected
    assert result.attrs == {"experiment": "first"}
    assert result["notes/nested"].dose == 3
    for group in ("log_likelihood", "log_prior"):
        xr.testing.assert_allclose(result[group].to_dataset().squeeze(), complete[group].to_dataset().sel(selection))
    xr.align(result.posterior.theta, result.posterior_predictive.X, join="exact")
    assert np.isfinite(az.psense(result, group="likelihood")["theta"])
