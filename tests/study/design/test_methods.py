"""The declaration of methods, and the choice of their reference methods."""

from functools import partial

import pytest

import ghmm_bayes as gb
from tests.study.helpers import constant, get_method_summary, run_small_study, run_study


def test_partial_of_method_keeps_its_declaration():
    @gb.method(online=True, oracle=True)
    def window(X, model, rng, k=1):
        return gb.online_window(X, model, k)

    summary = run_small_study(methods=[partial(window, k=4), {"method": "online_window", "k": 4}]).summary

    assert summary.method.tolist() == ["bayes_online", "window(k=4)", "online_window(k=4)"]
    assert summary.ratio[1] == summary.ratio[2]


def test_reference_with_uncertain_sign_is_not_beaten_by_constant_labels():
    few_flips_cell = {"n": 1000, "snr": 0.002, "delta": 0.001}
    weak_signal_cell = {"n": 200, "snr": 0.0005, "delta": 0.05}

    results = run_study(cells=[few_flips_cell, weak_signal_cell], methods=[constant], replicates=1000)

    summary = get_method_summary(results, "constant")
    assert summary.reference.tolist() == ["clusterer_online", "clusterer_online"]
    assert not summary.reference_is_bayes.any()
    assert (summary.ratio - 3 * summary.ratio_se.fillna(0) > 0.97).all()
    assert get_method_summary(results, "bayes_online").ratio_low.gt(1.05).tolist() == [True, True]


def test_reference_is_clusterer_for_nearly_alternating_chain():
    summary = run_study(n=500, snr=1, delta=0.9999, methods=["online_barrier"]).summary

    assert (summary.reference == "clusterer_online").all()


@pytest.mark.parametrize(
    "noise_settings",
    [
        pytest.param({"tails": 3}, id="heavy tails"),
        pytest.param({"correlation": 0.8}, id="correlation"),
        pytest.param({"tails": 4, "correlation": 0.5, "n": 150}, id="both, short sequences"),
    ],
)
def test_reference_uses_true_noise_model(noise_settings):
    settings = {"n": 2000, "d": 2, "snr": 0.5, "delta": 0.02, **noise_settings}

    results = run_study(**settings, methods=["bayes_offline", "hmmlearn"], replicates=150)

    # The expected loss is unbiased for the counted loss only if it comes from the true posterior.
    rows = results.replicates.query("method == 'bayes_offline'")
    differences = rows.loss - rows.expected_loss
    assert abs(differences.mean()) < 4 * differences.sem()
    assert get_method_summary(results, "hmmlearn").ratio_low[0] > 1.1  # it assumes white Gaussian noise


def test_misspecification_affects_oracles_but_not_references():
    results = run_small_study(methods=["online_window"], told_delta_factor=[1, 0.01], tails=[float("inf"), 3])

    summary = results.summary.set_index(["method", "tails", "told_delta_factor"])
    assert summary.risk["bayes_online", 3, 1] == summary.risk["bayes_online", 3, 0.01]
    assert summary.risk["online_window", 3, 1] < summary.risk["online_window", 3, 0.01]
    assert summary.exact_risk.notna().sum() == 2  # the two methods in the one cell with the standard model
    assert summary.reference_is_bayes.all()
