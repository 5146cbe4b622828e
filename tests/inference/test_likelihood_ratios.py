import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.inference.likelihood_ratios import compute_log_ratios
from ghmm_bayes.model.observations import Observations
from tests.example_models import AUTOREGRESSIVE_MODELS, DELTA, INDEPENDENT_NOISE_MODELS, parametrize_models

SNR_MODELS = {
    name: INDEPENDENT_NOISE_MODELS[name]
    for name in ("student_unequal", "poisson_lattice", "negative_binomial", "bernoulli")
}
SNR_MODELS["student_without_mean"] = gb.Model(1, DELTA, tails=0.8)
SNR_MODELS["gaussian_unequal"] = gb.Model([1, 0], DELTA, scale_ratio=2)


@parametrize_models(SNR_MODELS)
def test_mean_log_ratios_differ_by_four_times_snr(model):
    X, eta = model.simulate(400_000, seed=0)
    log_ratios = compute_log_ratios(Observations.from_array(X), model)
    negative_ratios = log_ratios[eta == -1]
    positive_ratios = log_ratios[eta == 1]
    estimated_snr = (positive_ratios.mean() - negative_ratios.mean()) / 4
    standard_error = np.hypot(stats.sem(negative_ratios), stats.sem(positive_ratios)) / 4
    assert abs(estimated_snr - model.snr) < 4 * standard_error


def test_rule_rejects_model_with_sharp_jumps():
    with pytest.raises(ValueError, match=r"^online_window requires .* jumps='sharp' with ar=\[0.9\]"):
        gb.online_window(np.zeros(9), AUTOREGRESSIVE_MODELS["sharp_ar1"])


def test_stream_rejects_barrier_rule_for_model_with_drift():
    with pytest.raises(ValueError, match="barrier.* undefined for a model with drift"):
        gb.Stream(AUTOREGRESSIVE_MODELS["drift_hum_outliers"], "barrier")
