"""`build_pymc_model`. tests/bayes/builtin/test_likelihoods.py checks its likelihood for each noise model."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

import ghmm_bayes as gb
from tests.bayes.helpers import PYMC_SAMPLE_OPTIONS, sample_without_warning

X, _ = gb.Model([0.6, 0.3], 0.03).simulate(500, seed=0)


def test_extended_pymc_model_has_same_posterior_as_sample_posterior():
    model = gb.build_pymc_model(X, standard=True)
    with model:
        pm.Deterministic("mean_dwell", 1 / model["delta"])
        idata = pm.sample(1000, tune=400, chains=2, target_accept=0.95, **PYMC_SAMPLE_OPTIONS)
    expected_idata = sample_without_warning(X, standard=True)
    for name in ("snr", "delta"):
        draws = idata.posterior[name].values
        expected_draws = expected_idata.posterior[name].values
        assert abs(draws.mean() - expected_draws.mean()) < 4 * np.hypot(az.mcse(draws), az.mcse(expected_draws))
    np.testing.assert_allclose(idata.posterior.mean_dwell * idata.posterior.delta, 1)
    labels = gb.compute_posterior_labels(idata, model=model, draws=100)
    assert gb.hamming_loss(labels, gb.compute_posterior_labels(expected_idata)) < 0.02


@pytest.mark.parametrize(
    ("noise", "expected_names", "has_observed_variable"),
    [
        pytest.param("gaussian+white", {"snr", "sigma", "correlation"}, True, id="white"),
        pytest.param("student+filtered", {"ar", "tails"}, True, id="filtered"),
        pytest.param("gaussian+sharp", {"ar", "snr"}, False, id="sharp"),
    ],
)
def test_build_pymc_model_names_parameters_as_posterior_does(noise, expected_names, has_observed_variable):
    true_model = gb.Model([2, 1], 0.02, cov=[[2, 1], [1, 2]], ar=[0.5], tails=5)
    model = gb.build_pymc_model(true_model.simulate(500, seed=0)[0], noise=noise)
    assert {"theta", "center", "delta", "X", *expected_names} <= set(model.named_vars)
    assert bool(model.observed_RVs) == has_observed_variable
    assert np.isfinite(model.compile_logp(mode="FAST_COMPILE")(model.initial_point()))


def test_build_pymc_model_leaves_prior_objects_reusable():
    priors = {"snr": pm.LogNormal.dist(0, 1)}
    for _ in range(2):
        assert "snr" in [variable.name for variable in gb.build_pymc_model(X, standard=True, priors=priors).free_RVs]


def test_pointwise_log_likelihood_of_transformed_data_is_that_of_recorded_data():
    positive_X = np.exp(2 + gb.Model(1, 0.03, cov=0.5).simulate(300, seed=0)[0])
    model = gb.build_pymc_model(positive_X, noise="gaussian+log+white")
    variables = [*model.free_RVs, *model.deterministics]
    values = pm.draw(variables, random_seed=0, mode="FAST_COMPILE")
    draw = {variable.name: value for variable, value in zip(variables, values, strict=True)}
    idata = az.from_dict({"posterior": {name: value[None, None] for name, value in draw.items()}})

    terms = gb.add_log_likelihood(idata, model=model).log_likelihood.X.values
    drawn_model = gb.Model(draw["theta"], draw["delta"], center=draw["center"], cov=draw["sigma"] ** 2, power=0)
    assert terms.sum() == pytest.approx(gb.log_likelihood(positive_X, drawn_model))
