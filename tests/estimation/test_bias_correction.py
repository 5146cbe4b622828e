"""The estimate of the snr, its interval and the labels, on both sides of `MAX_LIKELIHOOD_CHANNELS`."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.estimation.tap import MAX_LIKELIHOOD_CHANNELS
from tests.estimation.helpers import draw_standard_model

STANDARD_AND_GENERAL = [pytest.param(True, id="standard"), pytest.param(False, id="general")]


@pytest.mark.parametrize("d", [MAX_LIKELIHOOD_CHANNELS, MAX_LIKELIHOOD_CHANNELS + 1, 100], ids="d={}".format)
def test_standard_interval_covers_snr(d):
    snr = 0.5
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(300):
        X, _ = draw_standard_model(d, snr, 0.02, rng).simulate(500, rng)
        fit = gb.fit(X, standard=True)
        is_covered.append(fit.two_states and fit.estimates.low["snr"] <= snr <= fit.estimates.high["snr"])
    assert stats.binomtest(sum(is_covered), len(is_covered), 0.95).pvalue > 1e-3


@pytest.mark.parametrize("standard", STANDARD_AND_GENERAL)
def test_fit_is_continuous_in_number_of_channels(standard):
    rng = np.random.default_rng(0)
    snr_differences = []
    error_ratios = []
    label_differences = []
    for _ in range(20):
        X, _ = draw_standard_model(MAX_LIKELIHOOD_CHANNELS, 0.5, 0.02, rng).simulate(500, rng)
        fit = gb.fit(X, standard=standard)
        wider_fit = gb.fit(np.column_stack([X, rng.normal(size=500)]), standard=standard)
        if not (fit.two_states and wider_fit.two_states):
            continue
        snr_differences.append(fit.model.snr - wider_fit.model.snr)
        error_ratios.append(fit.estimates.se["snr"] / wider_fit.estimates.se["snr"])
        label_differences.append(gb.hamming_loss(fit.labels, wider_fit.labels))
    assert len(snr_differences) >= 15
    # The channel of pure noise changes an estimate by about √2/n = 0.003. Maximum likelihood would add d/n = 0.064.
    assert abs(np.median(snr_differences)) < 0.01
    assert np.median(error_ratios) == pytest.approx(1, abs=0.03)
    assert np.median(label_differences) < 0.01


@pytest.mark.parametrize(
    ("options", "noise_parameters"),
    [
        pytest.param({"noise": "student+white"}, {"tails": 4}, id="Student"),
        pytest.param({"ar_order": 1}, {"ar": [0.5]}, id="autoregression"),
    ],
)
def test_general_fit_has_unbiased_snr(options, noise_parameters):
    rng = np.random.default_rng(0)
    log_ratios = []
    for _ in range(20):
        model = replace(draw_standard_model(24, 0.3, 0.01, rng), **noise_parameters)
        X, _ = model.simulate(600, rng)
        fit = gb.fit(X, **options)
        if fit.evidence != "none":
            log_ratios.append(np.log(fit.model.snr / model.snr))
    assert len(log_ratios) >= 15
    assert abs(np.mean(log_ratios)) < 3.5 * stats.sem(log_ratios)
