import os

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.design.metrics import compute_detection_delay, count_false_flips
from tests.study.helpers import run_small_study


def parse_signs(text):
    return np.array([1 if character == "+" else -1 for character in text])


@pytest.mark.parametrize(
    ("label_text", "expected_delay", "expected_false_flips"),
    [
        pytest.param("---+++++---", 0, 0, id="exact"),
        pytest.param("-----++++--", 1.5, 0, id="late"),
        pytest.param("-+++++-----", 0, 0, id="early"),
        pytest.param("-----------", 2.5, 0, id="missed dwell"),
        pytest.param("-+--+-++--+", 0.5, 5, id="noisy"),
    ],
)
def test_delay_and_false_flips_match_known_values(label_text, expected_delay, expected_false_flips):
    labels = parse_signs(label_text)
    eta = parse_signs("---+++++---")

    assert compute_detection_delay(labels, eta) == expected_delay
    assert count_false_flips(labels, eta) == expected_false_flips
    assert np.isnan(compute_detection_delay(labels, np.ones(len(labels), int)))  # no true flip


def test_metrics_are_invariant_to_global_sign_and_batching():
    @gb.method(oracle=True)
    def reversed_smoother(X, model):
        return {"proba": 1 - gb.smooth_proba(X, model)}

    def posterior_variance(labels, eta, proba):
        return np.mean(proba * (1 - proba))

    metrics = ["delay", "false_flips", "brier"]
    batched = run_small_study(d=1, replicates=40, methods=["bayes_offline"], metrics=metrics).summary
    unbatched = run_small_study(
        d=1, replicates=40, methods=[reversed_smoother], metrics=[*metrics, posterior_variance]
    ).summary

    for name in metrics:
        np.testing.assert_allclose(unbatched[name], batched[name][0], equal_nan=False)
    # The Brier score of a true posterior equals its mean variance.
    assert abs(unbatched.brier[0] - unbatched.posterior_variance[0]) < 4.5 * unbatched.brier_se[0]


@pytest.mark.parametrize(
    "metric",
    [
        pytest.param(lambda labels, eta: 1 / 0, id="raises"),
        pytest.param(lambda labels, eta: labels, id="returns array"),
        pytest.param(lambda labels, eta: os.abort(), id="crashes"),
    ],
)
def test_failing_metric_is_reported_and_leaves_risk_unchanged(metric):
    options = {"d": 1, "replicates": 2, "methods": ["bayes_online"]}

    results = run_small_study(**options, metrics=[metric])

    assert results.summary.risk.equals(run_small_study(**options).summary.risk)
    assert "the metric <lambda>" in repr(results)
