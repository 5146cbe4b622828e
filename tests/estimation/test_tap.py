"""Fits with many channels, which solve the Thouless–Anderson–Palmer (TAP) equations."""

import tracemalloc

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import compute_oracle_labels, draw_standard_model


@pytest.mark.parametrize(
    ("standard", "max_risk_ratio"),
    [
        pytest.param(True, 1.3, id="standard"),
        pytest.param(False, 1.35, id="general"),  # its ratio is about 1.27
    ],
)
def test_tap_fit_has_risk_near_oracle_and_unbiased_snr(
    standard, max_risk_ratio, assert_ratio_at_most, compute_expected_loss
):
    snr = 0.5
    rng = np.random.default_rng(0)
    losses = []
    oracle_losses = []
    snr_estimates = []
    for _ in range(60):
        model = draw_standard_model(d=200, snr=snr, delta=0.01, rng=rng)
        X, _ = model.simulate(2000, rng)
        fit = gb.fit(X, standard=standard)
        losses.append(compute_expected_loss(fit.labels, X, model))
        oracle_losses.append(compute_expected_loss(compute_oracle_labels(X, model), X, model))
        snr_estimates.append(fit.model.snr)
    assert_ratio_at_most(losses, oracle_losses, max_risk_ratio)
    assert np.mean(snr_estimates) == pytest.approx(snr, rel=0.08)  # maximum likelihood would add d/n, which is 20%


@pytest.mark.parametrize("standard", [pytest.param(True, id="standard"), pytest.param(False, id="general")])
def test_tap_fit_allocates_no_d_by_d_matrix(standard):
    d = 6000
    model = draw_standard_model(d, snr=30, delta=0.05, rng=np.random.default_rng(0))
    X, eta = model.simulate(200, seed=0)
    gb.fit(X[:, :600], standard=standard)  # compiles the kernels before the measurement

    tracemalloc.start()
    fit = gb.fit(X, standard=standard)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    matrix_bytes = d * d * 8
    assert peak_bytes < matrix_bytes / 4
    assert gb.hamming_loss(fit.labels, eta) < 0.02
