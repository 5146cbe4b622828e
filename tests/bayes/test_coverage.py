"""The coverage of `sample_posterior`'s intervals at fixed true parameters.

A correct posterior fails each test of a count with a probability below 0.001. For the coverage over a range of
settings, see comparisons/accuracy/posterior_coverage.py.
"""

import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from tests.bayes.helpers import sample_without_warning

SHORT_CHAIN = {"draws": 200, "tune": 150, "chains": 1}
FALSE_FAILURE_PROBA = 1e-3


def build_standard_model(d, snr, delta):
    return gb.Model(np.full(d, np.sqrt(snr / d)), delta)


def contains(draws, true_value, level):
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=(0, 1))
    return (lower <= true_value) & (true_value <= upper)


def assert_nominal_coverage(is_covered, level):
    assert np.sum(is_covered) >= stats.binom.ppf(FALSE_FAILURE_PROBA, np.size(is_covered), level)


def test_posterior_with_100_channels_and_weak_signal_covers_snr_and_matches_risk_of_fit():
    model = build_standard_model(d=100, snr=0.12, delta=0.01)
    is_covered = []
    excess_losses = []
    for seed in range(10):
        X, eta = model.simulate(2000, seed)
        idata = sample_without_warning(X, standard=True, **SHORT_CHAIN)
        is_covered.append(contains(idata.posterior.snr, model.snr, 0.9))
        loss = gb.hamming_loss(gb.compute_posterior_labels(idata), eta)
        excess_losses.append(loss - gb.hamming_loss(gb.fit(X, standard=True).labels, eta))
    assert_nominal_coverage(is_covered, 0.9)
    # An upper confidence bound. The risk of `fit` is 0.085, and that under independent priors on θ's elements is 0.25.
    assert np.mean(excess_losses) + 3 * stats.sem(excess_losses) < 0.04


@pytest.mark.parametrize(
    ("model", "n", "options", "level", "dataset_count"),
    [
        pytest.param(build_standard_model(30, 0.5, 0.02), 500, {"standard": True}, 0.9, 30, id="30 channels"),
        pytest.param(gb.Model(1.5, 0.01, ar=[0.7]), 1000, {}, 0.95, 60, id="autoregression"),
        pytest.param(
            gb.Model(np.full(8, 9), 0.02, cov=np.eye(8) + 1), 500, {"ar_order": 0}, 0.9, 30, id="correlations"
        ),
        pytest.param(
            gb.Model(np.resize([2, -2], 40), 0.02, cov=np.eye(40) + 1),
            400,
            {"ar_order": 0},
            0.9,
            15,
            id="fixed correlations",
        ),
    ],
)
def test_posterior_covers_snr(model, n, options, level, dataset_count):
    is_covered = []
    for seed in range(dataset_count):
        posterior = sample_without_warning(model.simulate(n, seed)[0], **options, **SHORT_CHAIN).posterior
        is_covered.append(contains(posterior.snr, model.snr, level))
    assert_nominal_coverage(is_covered, level)


def test_posterior_covers_noise_sd_of_each_of_many_channels():
    model = gb.Model(np.full(60, 0.3), 0.02, cov=np.linspace(1, 4, 60))
    posterior = sample_without_warning(model.simulate(500, seed=0)[0], ar_order=0, **SHORT_CHAIN).posterior
    assert_nominal_coverage(contains(posterior.sigma, np.sqrt(model.cov), 0.9), 0.9)


def test_posterior_separates_common_initial_state_from_flip_probabilities():
    lengths = [40] * 100
    X, _ = gb.Model(1.5, (1e-12, 0.04), start=1).simulate(4000, seed=0, lengths=lengths)
    posterior = sample_without_warning(X, lengths=lengths, **SHORT_CHAIN).posterior
    # With no flip up in about 2000 observations of state −1, P(up > 0.004) is below exp(−8).
    assert np.quantile(posterior.delta.sel(direction="up"), 0.95) < 0.004
    down = posterior.delta.sel(direction="down").values
    assert abs(down.mean() - 0.04) < 4 * down.std()
    assert posterior.start.mean() > 0.95
