"""Simulation-based calibration."""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes.simulated_model import SimulatedModel


def test_calibrate_passes_correct_model():
    calibration = gb.calibrate(100, datasets=60)
    assert calibration.uniform.all()
    assert len(gb.plots.calibration(calibration).lines) == 2


def test_calibrate_detects_misspecified_likelihood():
    def simulate_rescaled(model, n, rng):
        X, _ = model.simulate(n, rng)
        return 1.2 * X

    assert not gb.calibrate(100, datasets=40, simulate=simulate_rescaled).uniform["snr"]


def test_calibration_band_has_nominal_level():
    uniform_ranks = np.random.default_rng(1).integers(100, size=(500, 4000))
    rejection_rate = 1 - gb.Calibration(pd.DataFrame(uniform_ranks)).uniform.mean()
    standard_error = np.sqrt(0.01 / 4000 + 0.01 / 10_000)  # the band itself comes from 10,000 simulations
    assert rejection_rate == pytest.approx(0.01, abs=4 * standard_error)


def build_direction_model(X):
    """Return a model in which the sign of θ is not identified."""
    d = X.shape[1]
    with pm.Model() as model:
        snr = pm.Deterministic("snr", pt.exp(pm.Logistic("log_snr", 0, 0.5)))
        direction = pm.CustomDist(
            "direction",
            logp=lambda value: -(value**2) / 2,
            random=lambda rng, size: rng.normal(size=size),
            support_point=lambda rv, size: pt.ones(size),
            shape=(d,),
        )
        theta = pm.Deterministic("theta", direction * pt.sqrt(snr / pt.sum(direction**2)))
        delta = pm.Deterministic("delta", pt.exp(pm.Uniform("log_delta", -5, -1)))
        gb.TwoStateHMM("X", theta, delta, observed=X)
    return model


def build_ordered_model():
    with pm.Model() as model:
        means = pm.Normal("means", 0, 2, shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        up = pm.Uniform("up", 0.01, 0.2)
        down = pm.Uniform("down", 0, up)  # its transform depends on another variable
        states = pm.Normal.dist(means[0], pm.Data("sd", 1.0)), pm.Normal.dist(means[1], 1)
        gb.TwoStateHMM("X", states=states, delta=(up, down), observed=np.zeros(60))
    return model


def test_calibrate_passes_custom_model_without_modifying_or_recompiling_it(monkeypatch):
    X = np.zeros((100, 2))
    X[::3] = np.nan
    model = build_direction_model(X)
    generator_states = [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]
    compiled_models = []
    compile_model = nutpie.compile_pymc_model

    def record_compilation(model, **options):
        compiled_models.append(model)
        return compile_model(model, **options)

    monkeypatch.setattr(nutpie, "compile_pymc_model", record_compilation)
    calibration = gb.calibrate(model=model, datasets=40)

    assert calibration.uniform.to_dict() == {"delta": True, "snr": True, "log_likelihood(X)": True}
    [compiled_model] = compiled_models
    assert compiled_model is not model
    np.testing.assert_array_equal(model.rvs_to_values[model["X"]].eval(mode="FAST_COMPILE"), X)
    assert generator_states == [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]


def test_calibrate_detects_misspecified_custom_model():
    def simulate_rescaled(parameters, n, rng):
        theta = parameters["direction"] / np.linalg.norm(parameters["direction"]) * np.exp(parameters["log_snr"] / 2)
        X, _ = gb.Model(theta, np.exp(parameters["log_delta"])).simulate(n, rng)
        return 1.3 * X

    model = build_direction_model(np.zeros((100, 2)))
    assert not gb.calibrate(model=model, var_names="snr", datasets=20, simulate=simulate_rescaled).uniform["snr"]


def test_calibrate_ranks_each_element_under_ordered_prior():
    calibration = gb.calibrate(model=build_ordered_model(), var_names=["means", "down", "up"], datasets=40)
    assert calibration.uniform.to_dict() == dict.fromkeys(["means[0]", "means[1]", "down", "up"], True)


def test_calibrate_keeps_missing_observations(monkeypatch):
    X = np.zeros((10, 2))
    X[3, 0] = np.nan
    datasets = []

    def record_data(self, data, options):
        datasets.append(data["X"])
        return {name: np.broadcast_to(value, (990, *value.shape)) for name, value in self.simulate_prior()[0].items()}

    monkeypatch.setattr(SimulatedModel, "sample_posterior", record_data)
    gb.calibrate(model=build_direction_model(X), datasets=2)
    assert [np.flatnonzero(np.isnan(values).any(axis=1)).tolist() for values in datasets] == [[3], [3]]
    assert (datasets[0][0] != datasets[1][0]).all()


def test_default_calibration_quantities_are_invariant_to_label_switching():
    with pm.Model() as model:
        means = pm.Normal("means", shape=2)
        states = pm.Normal.dist(means[0]), pm.Normal.dist(means[1])
        gb.TwoStateHMM("X", states=states, delta=pm.Uniform("delta", shape=2), observed=np.zeros(30))
    simulated_model = SimulatedModel(model, None, np.random.default_rng(0))
    parameters, data = simulated_model.simulate_prior()
    true_model = gb.Model(
        np.diff(parameters["means"]) / 2, tuple(parameters["delta"]), center=parameters["means"].mean()
    )
    expected = {
        "mean_delta(X)": parameters["delta"].mean(),
        "state_distance(X)": np.ptp(parameters["means"]),
        "log_likelihood(X)": gb.log_likelihood(data["X"], true_model),
    }
    for step in (1, -1):
        quantities = simulated_model.compute_quantities({name: parameters[name][::step] for name in parameters}, data)
        assert quantities == pytest.approx(expected)


@pytest.mark.parametrize(
    ("add_variable", "options", "message"),
    [
        pytest.param(lambda: pm.Potential("penalty", pt.constant(0.0)), {}, "Potential 'penalty'", id="potential"),
        pytest.param(lambda: pm.Flat("offset"), {}, "priors that can be sampled", id="improper prior"),
        pytest.param(lambda: pm.Poisson("count", 1), {}, "discrete variable 'count'", id="discrete"),
        pytest.param(lambda: None, {"n": 10}, "cannot be combined with model", id="n"),
        pytest.param(lambda: None, {"var_names": ["level"]}, "level", id="unknown variable"),
        pytest.param(lambda: None, {"simulate": lambda *_: np.zeros(3)}, r"shape \(60,\)", id="simulated shape"),
    ],
)
def test_calibrate_rejects_invalid_input(add_variable, options, message):
    with build_ordered_model() as model:
        add_variable()
    with pytest.raises(ValueError, match=message):
        gb.calibrate(model=model, **options)
