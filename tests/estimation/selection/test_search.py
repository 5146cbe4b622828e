"""Model selection: the selected noise, and the grading of the evidence of two states."""

import numpy as np
import pytest

import ghmm_bayes as gb
from comparisons.recordings.simulators import KINDS, NULL_SIMULATORS, simulate_recording
from tests.estimation.helpers import simulate_ar_noise

# For kinds of simulated recording, the terms that `Fit.noise` must contain.
EXPECTED_NOISE_TERMS = {
    "filter, 20% missing": {"filtered"},
    "sharp jumps, AR 0.9": {"sharp"},
    "sharp jumps, 1/f": {"sharp", "drift"},
    "ramp": {"drift"},
    "wandering baseline": {"drift"},
    "hum": {"hum"},
    "unequal noise": {"unequal"},
    "volatility only": {"unequal"},
    "Student noise": {"student"},
    "4% read -999": {"outliers"},
    "skewed, positive": {"log"},
    "counts": {"poisson"},
    "zeros and ones": {"bernoulli"},
    "brief strong events": {"gaussian"},
    "surge at each start": {"unequal"},
    "uneven brightness": {"gains"},
    "short traces": {"sharp"},
}


@pytest.mark.parametrize("kind", EXPECTED_NOISE_TERMS)
def test_search_selects_true_noise_and_labels_accurately(kind):
    spec, max_mean_loss = KINDS[kind]
    X, eta, lengths = simulate_recording(spec, np.random.default_rng(0))

    fit = gb.fit(X, lengths=lengths)

    assert fit.two_states
    assert EXPECTED_NOISE_TERMS[kind] <= set(fit.noise.split("+"))
    assert gb.hamming_loss(fit.labels, eta) <= 2 * max_mean_loss + 1e-4  # one replicate may exceed the mean
    np.testing.assert_allclose(gb.smooth_proba(X, fit.model, lengths=lengths), fit.proba, atol=1e-9)


@pytest.mark.parametrize("kind", ["1/f", "sine", "random walk under white", "AR 0.5, 55% missing"])
def test_search_gives_weak_evidence_and_labels_for_correlated_noise(kind):
    X = NULL_SIMULATORS[kind](np.random.default_rng(0))
    fit = gb.fit(X)
    assert fit.evidence == "weak"
    assert not fit.two_states
    assert not fit.trusted
    assert fit.flips > 0
    assert repr(fit).startswith("Not trusted. Correlated noise would explain the data too")


def test_search_gives_no_evidence_for_independent_noise():
    fit = gb.fit(np.random.default_rng(0).standard_t(3, 3000))
    assert fit.evidence == "none"
    assert fit.noise == "student+white"
    assert fit.model.theta[0] == 0
    assert not fit.trusted
    assert (fit.proba == 0.5).all()


def test_search_evidence_is_not_strengthened_by_fixing_the_noise():
    random_walk = np.random.default_rng(0).normal(size=3000).cumsum()
    selected_noise = gb.fit(random_walk).noise
    assert gb.fit(random_walk, noise=selected_noise).evidence == "weak"


@pytest.mark.parametrize(
    ("d", "correlation"),
    [
        pytest.param(1, 0, id="white"),
        pytest.param(1, 0.9, id="AR 0.9"),
        pytest.param(4, 0.5, id="AR 0.5, 4 channels"),
        pytest.param(40, 0.5, id="AR 0.5, 40 channels"),
    ],
)
def test_search_rarely_finds_two_states_in_gaussian_noise(d, correlation):
    mixing_matrix = np.eye(d) + 0.3
    fits = [gb.fit(simulate_ar_noise((400, d), correlation, seed) @ mixing_matrix) for seed in range(30)]
    assert sum(fit.two_states for fit in fits) <= 2


@pytest.mark.parametrize(
    "draw_noise",
    [
        pytest.param(lambda rng, n: rng.poisson(20, n), id="Poisson(20)"),
        pytest.param(lambda rng, n: rng.poisson(3, n), id="Poisson(3)"),
        pytest.param(lambda rng, n: rng.uniform(0, 1, n), id="uniform"),
        pytest.param(lambda rng, n: rng.exponential(1, n), id="exponential"),
    ],
)
def test_search_rarely_finds_two_states_in_non_gaussian_noise(draw_noise):
    rng = np.random.default_rng(0)
    fits = [gb.fit(draw_noise(rng, 3000)) for _ in range(10)]
    assert sum(fit.two_states for fit in fits) <= 1
