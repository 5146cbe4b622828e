"""The rules `clusterer_offline` and `clusterer_online`, which target the error rate up to an exchange of the states."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.example_models import AUTOREGRESSIVE_MODELS
from tests.inference.enumeration import enumerate_linear_model, normalize_log_weights


@pytest.mark.parametrize(
    ("n", "snr", "delta"),
    [
        pytest.param(10, 0.05, 0.1, id="weak_signal"),
        pytest.param(10, 0.5, 0.1, id="moderate_signal"),
        pytest.param(9, 0.01, 0.3, id="frequent_flips"),
        pytest.param(6, 0.1, 0.02, id="rare_flips"),
        pytest.param(7, 0.1, 0.8, id="alternating"),
    ],
)
def test_clusterer_offline_minimizes_posterior_expected_loss(n, snr, delta, assert_ratio_at_most):
    model = gb.Model(np.sqrt(snr), delta)
    rng = np.random.default_rng(0)
    losses = []
    minimum_losses = []
    for _ in range(150):
        X, _ = model.simulate(n, rng)
        paths, log_joint = enumerate_linear_model(X, model)
        signs = paths.astype(float)
        loss_matrix = (1 - abs(signs @ signs.T) / n) / 2  # every labelling against every path
        expected_losses = loss_matrix @ normalize_log_weights(log_joint)
        is_chosen = (paths == gb.clusterer_offline(X, model)).all(axis=1)
        losses.append(expected_losses[is_chosen].item())
        minimum_losses.append(expected_losses.min())
    assert_ratio_at_most(losses, minimum_losses, 1.01)


def test_clusterer_online_is_causal_and_greedy():
    model = gb.Model(0.3, (0.1, 0.05))
    rng = np.random.default_rng(0)
    for _ in range(20):
        X, _ = model.simulate(500, rng)
        labels = gb.clusterer_online(X, model)
        np.testing.assert_array_equal(gb.clusterer_online(X[:137], model), labels[:137])
        for i in range(1, 9):
            paths, log_joint = enumerate_linear_model(X[: i + 1], model)
            agreement_signs = np.sign(paths[:, :i] @ labels[:i])
            greedy_score = (paths[:, i] * agreement_signs) @ np.exp(log_joint)
            assert labels[i] * greedy_score >= 0


def test_clusterer_online_rejects_model_with_drift():
    with pytest.raises(ValueError, match="drift"):
        gb.clusterer_online(np.zeros(9), AUTOREGRESSIVE_MODELS["drift_hum_outliers"])
