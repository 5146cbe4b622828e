"""The argument ``fit(noise=...)``."""

import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import simulate_clear_signal


@pytest.mark.parametrize(
    "noise", ["student+white", "gaussian+unequal+sharp", "gaussian+outliers+drift", "gaussian+white+hum"]
)
def test_noise_argument_fixes_the_noise_model(noise):
    X, eta = simulate_clear_signal()
    fit = gb.fit(X, noise=noise)
    assert fit.noise == noise
    assert gb.hamming_loss(fit.labels, eta) < 0.01


@pytest.mark.parametrize(
    ("noise", "message"),
    [
        pytest.param("studnet", "did you mean 'student'", id="misspelled term"),
        pytest.param("poisson", "counts", id="counts for real values"),
        pytest.param("log", "positive", id="log of negative values"),
        pytest.param("sharp+filtered", "both 'filtered' and 'sharp'", id="exclusive terms"),
        pytest.param("poisson+hum", "requires a continuous distribution", id="counts with hum"),
    ],
)
def test_noise_argument_rejects_invalid_value(noise, message):
    X, _ = simulate_clear_signal()
    with pytest.raises(ValueError, match=message):
        gb.fit(X, noise=noise)
