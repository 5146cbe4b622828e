"""Models that several test modules share. The keys are the ids of parametrized cases."""

import numpy as np
import pytest

import ghmm_bayes as gb

COV = np.array([[2, 0.6], [0.6, 1]])
DELTA = (0.1, 0.3)
HUM = {"frequencies": [0.13], "cos": [2], "sin": [-1]}
OUTLIERS = {"share": [0.05, 0.2], "mean": 9, "sd": 3}

WHITE_GAUSSIAN_MODELS = {
    "standard": gb.Model([0.3, 0.4], 0.01),
    "full_covariance": gb.Model([1, -0.5], (0.02, 0.2), center=[3, 1e6], cov=COV, start=0.9),
    "alternating": gb.Model([0.5, 0.2], (0.7, 0.9), cov=[0.5, 3]),
    "certain_start": gb.Model([0.5, 0.2], (0.3, 0.1), start=0),
    "eleven_channels": gb.Model(np.linspace(-0.3, 0.2, 11), 0.05, center=1e6),
}
LINEAR_MODELS = WHITE_GAUSSIAN_MODELS | {
    "shared_ar": gb.Model([1, 0.5], (0.1, 0.3), center=1, ar=[0.5, -0.2]),
    "per_channel_ar": gb.Model([1, 0.5], 0.2, ar=[[0.5, -0.4]]),
}
INDEPENDENT_NOISE_MODELS = {
    "student_unequal": gb.Model([1, 0.5], DELTA, cov=COV, tails=3, scale_ratio=2),
    "poisson_lattice": gb.Model(1, DELTA, center=2, family="poisson", lattice=(0, 0.1)),
    "negative_binomial": gb.Model(1, DELTA, center=2, family="poisson", tails=3),
    "bernoulli": gb.Model(0.2, DELTA, center=0.5, family="bernoulli"),
    "lognormal_gains": gb.Model(0.7, DELTA, power=0, gains=[3]),
    "hum": gb.Model(1, DELTA, hum=HUM, start=0.9),
    "outliers": gb.Model(1, DELTA, outliers=OUTLIERS),
}
AUTOREGRESSIVE_MODELS = {
    "sharp_ar1": gb.Model(1, 0.02, ar=[0.9], jumps="sharp", cov=0.2),
    "filtered_student": gb.Model(
        [0.5, 0.2], 0.02, ar=[[0.5, 0.1], [0.2, 0]], jumps="filtered", cov=COV, center=3, tails=4
    ),
    "drift_hum_outliers": gb.Model(1, 0.01, ar=[0.2], drift=[0, 0.3, 0.45], jumps="sharp", hum=HUM, outliers=OUTLIERS),
    "poisson_drift": gb.Model(1, 0.01, center=2, drift=[0, 0.5], family="poisson"),
}
NONLINEAR_MODELS = INDEPENDENT_NOISE_MODELS | AUTOREGRESSIVE_MODELS


def parametrize_models(models):
    """Parametrize the argument `model` over a dict of models."""
    return pytest.mark.parametrize("model", models.values(), ids=models.keys())
