"""Simulation of a study's data sets (replicates).

`tails` is the degrees of freedom of Student's t noise, and `flip_ratio` is P(−1 → +1) / P(+1 → −1). The ``told_*``
settings misspecify the model that the methods receive, and do not change the data.
"""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from ghmm_bayes.study.design.method_specs import parse_method_spec
from ghmm_bayes.study.design.scenario import Cell, Misspecification, Scenario
from ghmm_bayes.study.evaluation.simulation import simulate_replicate
from tests.study.helpers import get_method_summary, get_method_values, run_small_study


@pytest.fixture(scope="module")
def nonstandard_replicate():
    scenario = Scenario(n=400_000, d=2, snr=1, delta=0.02, tails=10, correlation=0.5, flip_ratio=3)
    return simulate_replicate(Cell(scenario, Misspecification(snr_factor=4, angle=60)), seed=0, replicate_index=0)


def test_simulated_noise_is_white_and_independent_of_states():
    n = 100_000
    X, eta, true_model, _ = simulate_replicate(Cell(Scenario(n=n, d=3, snr=2, delta=0.02)), seed=0, replicate_index=0)

    noise_and_states = np.column_stack([X - np.outer(eta, true_model.theta), eta])

    second_moments = noise_and_states.T @ noise_and_states / n
    np.testing.assert_allclose(second_moments, np.eye(4), atol=4.5 * np.sqrt(2 / n))


def test_simulated_noise_has_requested_tails_and_correlation(nonstandard_replicate):
    X, eta, true_model, _ = nonstandard_replicate
    noise = (X - np.outer(eta, true_model.theta))[:, 0]

    assert noise.var() == pytest.approx(1, abs=0.02)
    assert noise[1:] @ noise[:-1] / len(noise) == pytest.approx(0.5, abs=0.02)
    # Student noise with 10 degrees of freedom has excess kurtosis 1, which the AR(1) filter reduces to 0.6.
    assert (noise**4).mean() == pytest.approx(3 + 0.6, abs=0.2)


def test_simulated_states_have_requested_flip_ratio_and_rate(nonstandard_replicate):
    eta = nonstandard_replicate.eta

    assert np.mean(eta > 0) == pytest.approx(0.75, rel=0.05)
    assert np.mean(eta[1:] != eta[:-1]) == pytest.approx(0.02, rel=0.05)


def test_assumed_model_has_requested_misspecification(nonstandard_replicate):
    _, _, true_model, assumed_model = nonstandard_replicate

    assert assumed_model.snr == pytest.approx(4)
    assert assumed_model.theta @ true_model.theta == pytest.approx(1)  # 2 · 1 · cos 60°


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"d": [1, 7], "snr": [0, 1], "flip_ratio": [1, 3]}, id="white noise"),
        pytest.param(
            {"told_snr_factor": [1, 4], "told_delta_factor": [1, 0.1], "told_angle": [0, 40]}, id="misspecified"
        ),
        pytest.param({"tails": [3, np.inf], "correlation": [0, 0.5], "told_snr_factor": 0.5}, id="nonstandard noise"),
        pytest.param({"n": [1, 90_000], "replicates": 3}, id="extreme lengths"),
    ],
)
def test_batched_methods_score_as_when_called_on_each_replicate(settings):
    batched_methods = [
        *(method for method in BUILTIN_METHODS.values() if method.supports_batching and not method.is_reference),
        *parse_method_spec({"method": "bayes_offline", "sweep": {"lag": [3, 600]}}),
        *parse_method_spec({"method": "offline_window", "gate": False, "sweep": {"k": [2, 600]}}),
    ]
    unbatched_methods = [
        replace(method, builtin_name=None, supports_batching=False, name=f"unbatched {method.name}")
        for method in batched_methods
    ]

    results = run_small_study(**settings, methods=batched_methods + unbatched_methods)

    assert (results.replicates.status == "ok").all()
    for batched, unbatched in zip(batched_methods, unbatched_methods, strict=True):
        for column in ("classification_loss", "flips"):
            np.testing.assert_array_equal(
                get_method_values(results, batched.name, column), get_method_values(results, unbatched.name, column)
            )
        np.testing.assert_allclose(
            get_method_values(results, batched.name, "expected_loss"),
            get_method_values(results, unbatched.name, "expected_loss"),
            rtol=1e-9,
            atol=1e-15,
            equal_nan=False,
        )


def test_generator_may_return_model_and_use_global_random_state():
    def add_offset_and_noise(model, n, rng):
        X, eta = model.simulate(n, rng)
        shifted_X = X + 50 + stats.norm.rvs(scale=0.1, size=X.shape)
        return shifted_X, eta, gb.Model(model.theta, model.delta, center=50)

    serial_results = run_small_study(d=1, generator=add_offset_and_noise, methods=["sign"], jobs=1)
    parallel_results = run_small_study(d=1, generator=add_offset_and_noise, methods=["sign"], jobs=2)

    assert serial_results.replicates.loss.equals(parallel_results.replicates.loss)
    sign_row = get_method_summary(serial_results, "sign").iloc[0]
    exact_risk = stats.norm.cdf(-1 / np.sqrt(1 + 0.1**2))
    assert abs(sign_row.risk - exact_risk) < 4.5 * sign_row.risk_se


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        pytest.param(lambda model, n, rng: model.simulate(n), "gave other data", id="ignores rng"),
        pytest.param(lambda model, n, rng: model.simulate(n - 1, rng), "must have shapes", id="wrong length"),
        pytest.param(lambda model, n, rng: (np.zeros(n), np.zeros(n)), r"-1 and \+1", id="invalid states"),
        pytest.param(lambda model, n, rng: 1 / 0, "replicate 0 of n = 500.*ZeroDivisionError", id="raises"),
    ],
)
def test_invalid_generator_stops_study(generator, message):
    with pytest.raises(ValueError, match=message):
        run_small_study(d=1, generator=generator, methods=["sign"])
