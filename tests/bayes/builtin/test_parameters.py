"""The default priors of the built-in model."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.bayes.builtin.direction import declare_direction
from ghmm_bayes.bayes.builtin.graph_structure import GraphStructure
from ghmm_bayes.bayes.builtin.model import BuiltInModel
from ghmm_bayes.bayes.model_draws import build_model_for_draw

MIN_P_VALUE = 1e-4
DRAW_COUNT = 1000
LOG_SNR_PRIOR = stats.logistic(0, 1.5)


def build_bayesian_model(initial_model, is_standard, priors=None):
    structure = GraphStructure.from_model(initial_model, is_standard=is_standard, has_two_states=True, trace_count=1)
    return BuiltInModel(structure, priors, initial_model, n=1000)


@pytest.mark.parametrize(
    ("initial_model", "is_standard"),
    [
        pytest.param(gb.Model(np.ones(200), 0.1), True, id="standard"),
        pytest.param(gb.Model([5, 0, 0], 0.1, cov=4 * np.eye(3) + 9), False, id="correlated channels"),
    ],
)
@pytest.mark.parametrize("has_user_prior", [False, True], ids=["default", "user's prior on snr"])
def test_prior_has_given_snr_and_uniform_direction_under_sampled_covariance(initial_model, is_standard, has_user_prior):
    priors = {"snr": pm.LogNormal.dist(-2, 0.5)} if has_user_prior else None
    draws = build_bayesian_model(initial_model, is_standard, priors).sample_prior(DRAW_COUNT, np.random.default_rng(0))
    models = [build_model_for_draw(initial_model, draws, index) for index in range(DRAW_COUNT)]
    whitened_theta = np.array([model.whiten(model.theta) for model in models])
    snr = (whitened_theta**2).sum(axis=1)
    np.testing.assert_allclose(draws["snr"], snr, rtol=1e-6)

    expected_log_snr = stats.norm(-2, 0.5) if has_user_prior else LOG_SNR_PRIOR
    assert stats.kstest(np.log(snr), expected_log_snr.cdf).pvalue > MIN_P_VALUE
    squared_cosines = whitened_theta[:, 0] ** 2 / snr
    assert stats.kstest(squared_cosines, stats.beta(0.5, (initial_model.d - 1) / 2).cdf).pvalue > MIN_P_VALUE


def test_log_prior_of_theta_is_its_density_given_covariance():
    initial_model = gb.Model([5, 0], 0.1, cov=[[9, 4], [4, 5]])
    bayesian_model = build_bayesian_model(initial_model, is_standard=False)
    variables = bayesian_model.graph.sample_prior(bayesian_model.data, 5, np.random.default_rng(0))
    draws = bayesian_model.convert_to_parameters(variables)
    for index, log_prior in enumerate(bayesian_model.compute_log_priors(variables)["theta"]):
        model = build_model_for_draw(initial_model, draws, index)
        # In two dimensions, the ellipse θᵀ cov⁻¹ θ ≤ s has the area π·s·√det(cov).
        area = np.pi * model.snr * np.sqrt(np.linalg.det(model.cov))
        assert log_prior == pytest.approx(LOG_SNR_PRIOR.logpdf(np.log(model.snr)) - np.log(area))


def test_direction_density_is_normalized_and_matches_its_draws():
    with pm.Model():
        whitening = pt.constant(np.array([[2.0, 0.0], [1.0, 1.5]]))
        vector = declare_direction("direction", whitening, pt.constant(np.array([0.6, 0.8])))
    value = vector.type()
    points = pt.dmatrix()
    log_densities = pytensor.graph.vectorize_graph(pm.logp(vector, value), {value: points})
    axis = np.arange(-9.95, 10, 0.1)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    weights = np.exp(log_densities.eval({points: grid}, mode="FAST_COMPILE")) * 0.1**2
    assert weights.sum() == pytest.approx(1, abs=1e-6)

    products = pm.draw(vector, DRAW_COUNT, random_seed=0, mode="FAST_COMPILE").prod(axis=1)
    assert abs(products.mean() - weights @ grid.prod(axis=1)) < 4 * stats.sem(products)
