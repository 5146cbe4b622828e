"""`TwoStateHMM`: its density, gradient and random draws, and posteriors of models that use it."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hmmlearn.hmm import PoissonHMM
from pytensor.gradient import NullTypeGradError
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit

import ghmm_bayes as gb
from tests.bayes.helpers import PYMC_SAMPLE_OPTIONS

PYTENSOR_MODES = ["FAST_COMPILE", "NUMBA"]


# The density and its gradient


def assert_matches_reference(log_density, parameters, point, compute_reference, mode):
    """Assert that the tensor `log_density` and its gradient in `parameters` match `compute_reference` at `point`."""
    function = pytensor.function([parameters], [log_density, pt.grad(log_density, parameters)], mode=mode)
    value, gradient = function(point)
    assert value == pytest.approx(compute_reference(point), abs=1e-9)
    forward_differences = approx_fprime(point, compute_reference, 1e-6)
    backward_differences = approx_fprime(point, compute_reference, -1e-6)
    np.testing.assert_allclose(gradient, (forward_differences + backward_differences) / 2, atol=1e-5)


@pytest.mark.parametrize("mode", PYTENSOR_MODES)
@pytest.mark.parametrize(
    ("d", "is_stationary"), [pytest.param(2, True, id="stationary"), pytest.param(9, False, id="given start")]
)
def test_gaussian_logp_and_gradient_match_log_likelihood(d, is_stationary, mode):
    rng = np.random.default_rng(0)
    lengths = [1, 70, 29]
    X = rng.normal(size=(100, d))
    X[[3, 71], 0] = np.nan
    point = np.concatenate([rng.normal(size=2 * d) / 2, rng.uniform(0.5, 2, d), [0.03, 0.2, 0.7]])

    def unpack_parameters(vector):
        return {
            "center": vector[:d],
            "theta": vector[d : 2 * d],
            "sigma": vector[2 * d : 3 * d],
            "delta": (vector[3 * d], vector[3 * d + 1]),
            "start": None if is_stationary else vector[3 * d + 2],
        }

    def compute_reference(vector):
        arguments = unpack_parameters(vector)
        sigma = arguments.pop("sigma")
        return gb.log_likelihood(X, gb.Model(**arguments, cov=sigma**2), lengths=lengths)

    parameters = pt.dvector(shape=point.shape)
    distribution = gb.TwoStateHMM.dist(**unpack_parameters(parameters), lengths=lengths, shape=X.shape)
    assert_matches_reference(pm.logp(distribution, X), parameters, point, compute_reference, mode)


def run_reference_forward_algorithm(log_emissions, up, down, lengths):
    """Return log p(X) by matrix products, from (2, n) `log_emissions` and (n,) flip probabilities.

    Each trace starts in the stationary distribution for the flip probabilities of its first observation.
    """
    log_likelihood = 0.0
    first_indices = set(np.cumsum([0, *lengths]))
    for i, emission_densities in enumerate(np.exp(log_emissions.T)):
        if i in first_indices:
            state_proba = np.array([down[i], up[i]]) / (up[i] + down[i])
        else:
            state_proba = state_proba @ [[1 - up[i], up[i]], [down[i], 1 - down[i]]]
        predictive_density = state_proba @ emission_densities
        log_likelihood += np.log(predictive_density)
        state_proba = state_proba * emission_densities / predictive_density
    return log_likelihood


@pytest.mark.parametrize("mode", PYTENSOR_MODES)
def test_logp_and_gradient_with_covariates_match_forward_algorithm(mode):
    lengths = [1, 40, 19]
    response, covariate = np.random.default_rng(0).normal(size=(2, 60))
    response[[0, 30]] = np.nan
    point = np.array([0.5, 1, 2, -2, 1.5, 0.1])

    def compute_reference(vector):
        slope, mean, sd, up_intercept, up_slope, down = vector
        log_emissions = [stats.t.logpdf(response, 4, slope * covariate), stats.norm.logpdf(response, mean, sd)]
        up = expit(up_intercept + up_slope * covariate)
        return run_reference_forward_algorithm(np.nan_to_num(log_emissions), up, np.full(60, down), lengths)

    parameters = pt.dvector(shape=point.shape)
    slope, mean, sd, up_intercept, up_slope, down = parameters
    states = pm.StudentT.dist(np.float64(4), mu=slope * covariate), pm.Normal.dist(mean, sd)
    up = pt.sigmoid(up_intercept + up_slope * covariate)
    distribution = gb.TwoStateHMM.dist(states=states, delta=(up, down), lengths=lengths, shape=60)
    assert_matches_reference(pm.logp(distribution, response), parameters, point, compute_reference, mode)


def test_logp_accepts_parameters_per_trace_and_per_observation():
    X = np.random.default_rng(0).normal(size=30)
    center = np.linspace(0, 1, 30)
    thetas = np.array([1, 2, 0.5])
    deltas = np.array([0.1, 0.2, 0.3])
    distribution = gb.TwoStateHMM.dist(thetas, deltas, center=center, lengths=[10, 15, 5], shape=30)

    expected = 0.0
    for trace, theta, delta in zip(np.split(X - center, [10, 25]), thetas, deltas, strict=True):
        expected += gb.log_likelihood(trace, gb.Model(theta, delta))
    assert pm.logp(distribution, X).eval(mode="FAST_COMPILE") == pytest.approx(expected)


def test_logp_has_gradient_in_observations():
    values = np.array([0.5, -1, 2])
    X = pt.dvector()
    log_density = pm.logp(gb.TwoStateHMM.dist(1, 0.1, shape=3), X)
    gradient = pt.grad(log_density, X).eval({X: values}, mode="FAST_COMPILE")
    expected_states = 2 * gb.smooth_proba(values, gb.Model(1, 0.1)) - 1
    np.testing.assert_allclose(gradient, expected_states - values)


def test_logp_has_no_second_derivative():
    theta = pt.dscalar()
    gradient = pt.grad(pm.logp(gb.TwoStateHMM.dist(theta, 0.1, shape=3), pt.dvector()), theta)
    with pytest.raises(NullTypeGradError):
        pt.grad(gradient, theta)


def test_logp_follows_set_data_with_another_length():
    new_values = np.arange(14.0).reshape(7, 2)
    with pm.Model() as model:
        gb.TwoStateHMM("X", pm.Flat("theta", shape=2), 0.1, observed=pm.Data("values", np.zeros((5, 2))))
        pm.set_data({"values": new_values})
    log_density = model.compile_logp(mode="FAST_COMPILE")({"theta": [1.0, 2.0]})
    assert log_density == pytest.approx(gb.log_likelihood(new_values, gb.Model([1, 2], 0.1)))


# Random draws


def test_draws_follow_parameters():
    distribution = gb.TwoStateHMM.dist([1, 0], (0.1, 0.3), center=[0, 5], sigma=[1e-3, 2], start=1, shape=(500, 2))
    X = pm.draw(distribution, 40, random_seed=0, mode="FAST_COMPILE")
    is_positive = X[..., 0] > 0  # the first channel is almost noiseless
    assert is_positive[:, 0].all()
    up_frequency = is_positive[:, 1:][~is_positive[:, :-1]].mean()
    assert up_frequency == pytest.approx(0.1, abs=4 * np.sqrt(0.09 / 15_000))
    second_channel = X[..., 1]
    assert (second_channel.mean(), second_channel.std()) == pytest.approx((5, 2), abs=4 * 2 / np.sqrt(20_000))


@pytest.mark.filterwarnings("error:Numba will use object mode")
def test_numba_draws_avoid_object_mode_and_match_python():
    states = pm.Poisson.dist([1, 2]), pm.Poisson.dist([50, 60])
    distribution = gb.TwoStateHMM.dist(states=states, delta=0.2, lengths=[30, 20], shape=(50, 2))
    python_draws = pm.draw(distribution, 3, random_seed=0, mode="FAST_COMPILE")
    numba_draws = pm.draw(distribution, 3, random_seed=0, mode="NUMBA")
    np.testing.assert_array_equal(numba_draws, python_draws)


@pytest.mark.parametrize("mode", PYTENSOR_MODES)
def test_draw_rejects_batch_dimension(mode):
    with pytest.raises(ValueError, match="no batch dimensions"):
        pm.draw(gb.TwoStateHMM.dist(1, 0.1, shape=5, size=3), mode=mode)


@pytest.mark.parametrize("mode", PYTENSOR_MODES)
def test_draw_rejects_symbolic_lengths_with_wrong_sum(mode):
    lengths = pytensor.shared(np.array([2, 9]))
    with pytest.raises(ValueError, match="lengths do not sum"):
        pm.draw(gb.TwoStateHMM.dist(1, 0.1, lengths=lengths, shape=5), mode=mode)


def test_draw_follows_set_dim():
    with pm.Model(coords={"time": range(5)}) as model:
        variable = gb.TwoStateHMM("X", 1, 0.1, observed=np.zeros(5), dims="time")
        model.set_dim("time", 8, coord_values=range(8))
    assert pm.draw(variable, mode="FAST_COMPILE").shape == (8,)


# Validation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param({"observed": np.zeros((5, 3))}, "3 column", id="too many channels"),
        pytest.param({"observed": np.zeros(5)}, "1 column", id="too few channels"),
        pytest.param({"observed": np.full((5, 2), np.inf)}, "infinite", id="infinite values"),
        pytest.param({"observed": np.zeros((5, 2)), "lengths": [2, 2]}, "sum to 4", id="wrong lengths"),
        pytest.param({"shape": (3, 5, 2)}, "stack the traces", id="three axes"),
        pytest.param({}, "number of observations", id="no shape"),
    ],
)
def test_two_state_hmm_rejects_invalid_data(options, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        gb.TwoStateHMM("X", theta=[1, 2], delta=0.1, **options)


def test_two_state_hmm_warns_about_two_deltas_for_two_traces():
    with pm.Model(), pytest.warns(UserWarning, match=r"read as \(up, down\)") as records:
        gb.TwoStateHMM("X", 1, np.array([0.1, 0.2]), lengths=[2, 3], observed=np.zeros(5))
    assert records[0].filename == __file__


# Posteriors of custom models


def test_posterior_matches_stan_on_posteriordb_example(shared_directory):
    y = pd.read_csv(shared_directory / "data/posteriordb/y_with_truth.csv").y
    stan_table = pd.read_csv(shared_directory / "data/posteriordb/reference_draws.csv")
    with pm.Model():
        mu = pm.Normal("mu", [3, 10], 1, transform=pm.distributions.transforms.ordered, initval=[3, 10])
        delta = pm.Uniform("delta", 0, 1, shape=2)
        gb.TwoStateHMM("y", theta=(mu[1] - mu[0]) / 2, center=mu.mean(), delta=delta, start=0.5, observed=y)
        posterior = pm.sample(2000, tune=500, chains=4, nuts_sampler="nutpie", **PYMC_SAMPLE_OPTIONS).posterior

    def assert_means_agree(first_draws, second_draws):
        standard_error = np.hypot(az.mcse(first_draws), az.mcse(second_draws))
        assert abs(first_draws.mean() - second_draws.mean()) < 4 * standard_error

    element_by_stan_column = {
        "mu[1]": ("mu", 0),
        "mu[2]": ("mu", 1),
        "theta1[2]": ("delta", 0),
        "theta2[1]": ("delta", 1),
    }
    for column, (name, index) in element_by_stan_column.items():
        draws = posterior[name].values[..., index]
        stan_draws = stan_table[column].to_numpy().reshape(10, -1)  # ten chains
        assert_means_agree(draws, stan_draws)
        assert_means_agree((draws - draws.mean()) ** 2, (stan_draws - stan_draws.mean()) ** 2)


def test_hierarchical_model_works_with_pymc_nuts_and_predictive_sampling():
    first_X, _ = gb.Model(0.8, 0.03).simulate(400, seed=0)
    second_X, _ = gb.Model(1.2, 0.03).simulate(400, seed=1)
    first_X[10] = np.nan
    with pm.Model(coords={"time": range(400)}) as model:
        theta = pm.LogNormal("theta", pm.Normal("mean_log_theta", 0, 1), 0.5, shape=2)
        delta = pm.Beta("delta", 1, 10)
        gb.TwoStateHMM("X0", theta[0], delta, observed=first_X[:, 0], dims="time")
        gb.TwoStateHMM("X1", theta[1], delta, observed=second_X[:, 0], dims="time")
        idata = pm.sample(
            200, tune=200, chains=2, nuts_sampler="pymc", compute_convergence_checks=False, **PYMC_SAMPLE_OPTIONS
        )
        prior_replicates = pm.sample_prior_predictive(20, random_seed=0).prior_predictive
        replicates = pm.sample_posterior_predictive(idata, progressbar=False, random_seed=0).posterior_predictive

    assert set(idata.posterior.data_vars) == {"mean_log_theta", "theta", "delta"}  # the NaN is not imputed
    assert idata.posterior.theta.values.mean(axis=(0, 1)) == pytest.approx([0.8, 1.2], abs=4 / np.sqrt(400))
    assert prior_replicates.X0.dims == replicates.X0.dims == ("chain", "draw", "time")
    assert replicates.X1.values.var() == pytest.approx(1 + 1.2**2, abs=0.5)

    proba = gb.posterior_proba(idata, model=model, name="X1")
    assert np.abs(proba - gb.smooth_proba(second_X, gb.Model(1.2, 0.03))).mean() < 0.01
    with pytest.raises(ValueError, match="name="):
        gb.posterior_proba(idata, model=model)
    with pytest.raises(ValueError, match="model="):
        gb.posterior_proba(idata)


def test_poisson_posterior_matches_grid_integration_of_hmmlearn_likelihood(shared_directory):
    counts = pd.read_csv(shared_directory / "data/classics/earthquakes.csv")["count"].to_numpy()
    with pm.Model() as model:
        low_rate = pm.Uniform("low_rate", 10, 19)
        high_rate = pm.Uniform("high_rate", 19, 35)
        states = pm.Poisson.dist(low_rate), pm.Poisson.dist(high_rate)
        gb.TwoStateHMM("X", states=states, delta=(0.07, 0.12), observed=counts)
        idata = pm.sample(500, tune=300, chains=2, nuts_sampler="nutpie", **PYMC_SAMPLE_OPTIONS)
        idata = gb.add_log_likelihood(idata, predictive=True)

    reference_hmm = PoissonHMM(2)
    reference_hmm.startprob_ = np.array([12, 7]) / 19
    reference_hmm.transmat_ = np.array([[0.93, 0.07], [0.12, 0.88]])

    def compute_reference_log_likelihood(*rates):
        reference_hmm.lambdas_ = np.reshape(rates, (2, 1))
        return reference_hmm.score(counts[:, None])

    names = ("low_rate", "high_rate")
    grids = np.meshgrid(np.arange(10.1, 19, 0.2), np.arange(19.2, 35, 0.4))
    log_likelihoods = np.vectorize(compute_reference_log_likelihood)(*grids)
    weights = np.exp(log_likelihoods - log_likelihoods.max())
    for name, grid in zip(names, grids, strict=True):
        draws = idata.posterior[name].values
        assert abs(draws.mean() - np.average(grid, weights=weights)) < 4 * az.mcse(draws)

    first_draw = [float(idata.posterior[name][0, 0]) for name in names]
    assert float(idata.log_likelihood.X[0, 0].sum()) == pytest.approx(compute_reference_log_likelihood(*first_draw))
    assert float(idata.log_prior.high_rate[0, 0]) == pytest.approx(-np.log(35 - 19))
    assert idata.posterior_predictive.X.shape == (2, 500, 107)
    assert gb.predictive_check(idata, model=model, draws=50).p_values["balance"] > 0.01
