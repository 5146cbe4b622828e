import dataclasses
import json

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.example_models import NONLINEAR_MODELS, parametrize_models


def test_model_copies_its_arguments_and_compares_by_value():
    theta = np.array([0.3, 0.4])
    model = gb.Model(theta, 0.01)
    theta[0] = 9
    expected = gb.Model([0.3, 0.4], 0.01)
    assert model == expected
    assert hash(model) == hash(expected)


def test_model_is_immutable():
    model = gb.Model([0.3, 0.4], 0.01)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.delta = 0.2
    with pytest.raises(ValueError, match="read-only"):
        model.theta[0] = 1


@parametrize_models(NONLINEAR_MODELS)
def test_as_dict_round_trips_through_json(model):
    text = json.dumps(model.as_dict(), allow_nan=False)
    assert gb.Model(**json.loads(text)) == model


def test_as_dict_uses_stored_keys_for_hum_and_outliers():
    parameters = NONLINEAR_MODELS["drift_hum_outliers"].as_dict()
    assert list(parameters["hum"]) == ["frequencies", "cos", "sin"]
    assert list(parameters["outliers"]) == ["share", "mean", "sd"]


@parametrize_models(NONLINEAR_MODELS)
def test_swapped_model_gives_complementary_probabilities(model):
    X, _ = model.simulate(200, seed=0)
    np.testing.assert_allclose(gb.smooth_proba(X, model.swapped()), 1 - gb.smooth_proba(X, model), atol=1e-9)
