"""Both likelihoods of the built-in model, against the package's filter."""

import numpy as np
import pytensor
import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage
from ghmm_bayes.bayes.builtin.initial_fit import InitialFit
from ghmm_bayes.bayes.builtin.initialization import build_initial_region, move_inside_support
from ghmm_bayes.bayes.model_draws import build_model_for_draw
from ghmm_bayes.bayes.pymc_model import build_model_for_fit
from ghmm_bayes.model.observations import Observations

COV = [[2, 0.6], [0.6, 1]]
OUTLIERS = {"share": 0.02, "mean": 30, "sd": 5}
LENGTHS = [200, 100]
EXACT_MODELS = {
    "white": gb.Model(1, 0.02, center=7, cov=3),
    "independent channels": gb.Model([1, 0.5], 0.02, center=[7, 0], cov=[2, 0.1]),
    "sampled correlations": gb.Model([1, 0.5, 0], 0.02, cov=np.eye(3) + 1),
    "fixed correlations": gb.Model(np.full(33, 0.3), 0.02, cov=np.eye(33) + 0.5, ar=[0.3]),
    "two lags": gb.Model(1, 0.02, center=2, cov=3, ar=[0.5, 0.2]),
    "lags by channel": gb.Model([1, 0.5], 0.02, center=[2, 1], cov=COV, ar=[[0.5, -0.2], [0.1, 0.3]]),
    "student": gb.Model(1, 0.02, cov=3, tails=4, scale_ratio=2, outliers=OUTLIERS),
    "multivariate student": gb.Model([1, 0.5], 0.02, cov=COV, tails=4, scale_ratio=2, outliers=OUTLIERS),
    "poisson": gb.Model([1, 2], 0.02, center=4, family="poisson"),
    "negative binomial": gb.Model(1, 0.02, center=4, family="poisson", tails=3),
    "bernoulli": gb.Model(0.2, 0.02, center=0.4, family="bernoulli"),
}
LINEARIZED_MODELS = {
    "filtered": gb.Model([1, 0.5], 0.02, center=3, cov=COV, ar=[[0.5, -0.2]], jumps="filtered", tails=5),
    "sharp": gb.Model(3, 0.02, center=7, cov=3, ar=[0.5, 0.2], jumps="sharp", outliers=OUTLIERS),
    "drift": gb.Model(3, 0.02, center=7, cov=3, ar=[0.3], drift=[0, 0.4], jumps="filtered"),
    "counts with a lag": gb.Model(2, 0.02, center=5, ar=[0.4], jumps="filtered", family="poisson"),
}


def compute_log_likelihoods(initial_model, use_potential):
    """Return the graph's and the filter's log-likelihoods at four points within about a posterior sd of the model."""
    X, _ = initial_model.simulate(sum(LENGTHS), seed=0, lengths=LENGTHS)
    X[50] = np.nan
    initial_fit = InitialFit(Observations.from_array(X, LENGTHS), initial_model, np.empty(0, int), False, True)
    simplified_fit = initial_fit.simplify()
    pymc_model = build_model_for_fit(simplified_fit, {}, use_potential=use_potential)

    likelihood = (
        pymc_model["X"]
        if use_potential
        else gb.TwoStateHMM.logp(
            pymc_model.rvs_to_values[pymc_model["X"]], *pymc_model["X"].owner.op.dist_params(pymc_model["X"].owner)
        )
    )
    names = [name for name in storage.MODEL_PARAMETERS if name in pymc_model.named_vars]
    outputs = [likelihood, *(pymc_model[name] for name in names)]
    evaluate = pytensor.function(pymc_model.free_RVs, outputs, mode="FAST_COMPILE", on_unused_input="ignore")

    structure = simplified_fit.structure
    start_model = move_inside_support(initial_model, structure, len(X), len(LENGTHS))
    region = build_initial_region(start_model, structure, len(X), [variable.name for variable in pymc_model.free_RVs])
    rng = np.random.default_rng(0)
    log_likelihoods = []
    for _ in range(4):
        variables = [
            midpoint + (region.half_widths[name] + 0.01) * rng.uniform(-1, 1, midpoint.shape)
            for name, midpoint in region.midpoint.items()
        ]
        graph_value, *parameters = evaluate(*variables)
        single_draw = {name: np.asarray(value)[None] for name, value in zip(names, parameters, strict=True)}
        model = build_model_for_draw(initial_model, single_draw, 0)
        log_likelihoods.append((graph_value, gb.log_likelihood(X, model, lengths=LENGTHS)))
    return np.transpose(log_likelihoods)


@pytest.mark.parametrize("name", EXACT_MODELS)
def test_log_likelihood_graph_matches_filter_up_to_constant(name):
    graph_values, expected_values = compute_log_likelihoods(EXACT_MODELS[name], use_potential=True)
    assert np.ptp(expected_values) > 0.1
    assert np.ptp(graph_values - expected_values) < 1e-7


@pytest.mark.parametrize("name", LINEARIZED_MODELS)
def test_linearized_log_likelihood_is_close_to_filter_within_posterior(name):
    graph_values, expected_values = compute_log_likelihoods(LINEARIZED_MODELS[name], use_potential=True)
    assert np.ptp(expected_values) > 0.5
    assert np.ptp(graph_values - expected_values) < 0.1  # so importance weights would vary by under 10%


@pytest.mark.parametrize("name", EXACT_MODELS)
def test_observed_variable_of_pymc_model_matches_filter(name):
    graph_values, expected_values = compute_log_likelihoods(EXACT_MODELS[name], use_potential=False)
    np.testing.assert_allclose(graph_values, expected_values, rtol=1e-9)
