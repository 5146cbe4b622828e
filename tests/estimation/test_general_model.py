"""The default fit: its accuracy, its invariances, and its robustness to spikes and nuisance channels.

The *general fit* is ``fit(X)``, which selects a noise model. The *standard fit* is ``fit(X, standard=True)``, which
assumes the state means ±θ and N(0, I) noise.
"""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import simulate_ar_noise, simulate_clear_signal

COV = np.array([[2, 0.9, 0], [0.9, 1, -0.3], [0, -0.3, 4]])


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(gb.Model(0.7, (0.01, 0.03), center=5, cov=0.8), id="one channel"),
        pytest.param(gb.Model([-0.2, 0.8, 0.3], (0.02, 0.005), center=[1, -4, 100], cov=COV), id="correlated channels"),
        pytest.param(
            gb.Model([0.1, 0.6, 0], (0.01, 0.02), center=3, cov=COV, ar=[0.6, -0.2], jumps="filtered"),
            id="shared lags",
        ),
        pytest.param(
            gb.Model([0.1, 0.6, 0], (0.01, 0.02), center=3, cov=COV, ar=[[0.6, 0.3, 0.9]], jumps="filtered"),
            id="lags per channel",
        ),
    ],
)
def test_general_fit_recovers_parameters_within_standard_errors(model):
    lengths = [500] * 40
    X, _ = model.simulate(20_000, seed=0, lengths=lengths)
    X[::397, 0] = np.nan

    fit = gb.fit(X, lengths=lengths)

    assert fit.converged
    assert fit.model.ar.shape == model.ar.shape
    assert fit.log_likelihood > gb.log_likelihood(X, model, lengths=lengths)
    np.testing.assert_array_equal(fit.proba, gb.smooth_proba(X, fit.model, lengths=lengths))
    parameter_table = fit.estimates.drop(["flips in the labels", "flips in the signal"])
    true_values = [*model.levels.ravel(), model.snr, *model.chain]
    assert (np.abs(parameter_table.estimate - true_values) < 4 * parameter_table.se).all()
    assert all(check.passed for check in fit.checks)


@pytest.mark.parametrize(
    ("n", "d", "delta"),
    [
        pytest.param(4000, 1, 0.01, id="one channel"),
        pytest.param(4000, 20, 0.01, id="20 channels"),
        pytest.param(400, 20, 0.1, id="20 channels, short"),
    ],
)
def test_general_fit_is_nearly_as_accurate_as_standard_fit(n, d, delta, assert_ratio_at_most, compute_expected_loss):
    model = gb.Model(np.full(d, np.sqrt(25 * delta / d)), delta)
    rng = np.random.default_rng(0)
    general_losses = []
    standard_losses = []
    for _ in range(30):
        X, _ = model.simulate(n, rng)
        general_losses.append(compute_expected_loss(gb.fit(X).labels, X, model))
        standard_losses.append(compute_expected_loss(gb.fit(X, standard=True).labels, X, model))
    assert_ratio_at_most(general_losses, standard_losses, 1.1)


def test_general_fit_labels_sharp_jumps_in_correlated_noise():
    _, eta = gb.Model(1, 0.003).simulate(200_000, seed=0)
    X = eta + simulate_ar_noise(len(eta), correlation=0.5, seed=1)

    fit = gb.fit(X)

    assert gb.hamming_loss(fit.labels, eta) <= 0.008
    assert fit.flips == pytest.approx(np.count_nonzero(np.diff(eta)), rel=0.2)
    white_noise_checks = {check.name: check for check in gb.fit(X, ar_order=0).checks}
    assert not white_noise_checks["correlation"].passed


@pytest.mark.parametrize("d", [1, 3, 40])
def test_general_fit_labels_are_invariant_to_units_and_offset(d):
    X, _ = gb.Model(np.full(d, 0.6 / np.sqrt(d)), 0.01).simulate(5000, seed=0)
    labels = gb.fit(X).labels
    for transformed in (X * 1e-12, X + 1e6, X * np.geomspace(1e-6, 1e9, d)):
        np.testing.assert_array_equal(gb.fit(transformed).labels, labels)
    np.testing.assert_array_equal(gb.fit(-X).labels, -labels)


def test_general_fit_labels_noise_free_signal():
    _, eta = gb.Model(1, 0.02).simulate(1000, seed=0)
    np.testing.assert_array_equal(gb.fit(eta).labels, eta)


@pytest.mark.parametrize("spike_height", [8, 1000, 1e100])
@pytest.mark.parametrize(
    "spike_indices",
    [
        pytest.param([0, 4000, 9000, 15_000, 19_999], id="isolated"),
        pytest.param([700, 701, 702, 703, 704], id="consecutive"),
    ],
)
def test_general_fit_does_not_take_spikes_for_a_state(spike_height, spike_indices):
    X, _ = gb.Model(0.5, 0.005).simulate(20_000, seed=0)
    labels_without_spikes = gb.fit(X).labels
    X[spike_indices] += spike_height
    is_changed = gb.fit(X).labels != labels_without_spikes
    assert np.delete(is_changed, spike_indices).mean() < 0.002


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(gb.Model(15, (2e-5, 0.03)), id="few visits to a distant level"),
        pytest.param(gb.Model(3, (0.001, 0.2)), id="many brief visits"),
    ],
)
def test_general_fit_does_not_take_rare_state_for_outliers(model):
    X, eta = model.simulate(200_000, seed=0)
    fit = gb.fit(X)
    assert not fit.outliers.size
    assert (fit.labels != eta).sum() < 0.05 * (eta > 0).sum()


@pytest.mark.parametrize("level", [6, 10, 50])
def test_general_fit_estimates_level_of_brief_rare_state(level):
    is_event = np.arange(50_000) % 5000 // 4 == 100  # 10 runs of 4 observations
    X = np.random.default_rng(0).normal(size=50_000) + level * is_event
    fit = gb.fit(X)
    assert not fit.outliers.size
    assert fit.model.levels[1, 0] == pytest.approx(level, abs=4 / np.sqrt(40))


@pytest.mark.parametrize(
    ("nuisance", "max_loss"),
    [
        pytest.param("autocorrelated channel", 0.008, id="autocorrelated channel"),
        pytest.param("random walk channel", 0.008, id="random walk channel"),
        pytest.param("counts", 0.07, id="counts"),
        pytest.param("unequal noise", 0.02, id="unequal noise"),
        pytest.param("many spikes", 0.008, id="many spikes"),
        pytest.param("run of spikes", 0.008, id="run of spikes"),
    ],
)
def test_general_fit_labels_are_robust_to_nuisance(nuisance, max_loss):
    n = 20_000
    rng = np.random.default_rng(0)
    X, eta = gb.Model(1, (0.005, 0.01)).simulate(n, rng)
    recordings = {
        "autocorrelated channel": np.c_[X, simulate_ar_noise(n, correlation=0.9, seed=1)],
        "random walk channel": np.c_[X, rng.normal(size=n).cumsum()],
        "counts": rng.poisson(np.where(eta > 0, 0.5, 0.1)),
        "unequal noise": eta + np.where(eta > 0, 1.2, 0.2) * rng.normal(size=n),
        "many spikes": np.where(rng.random((n, 1)) < 0.005, -999, X),
        "run of spikes": np.where(np.arange(n)[:, None] // 12 == 50, 1000, X),
    }
    assert gb.hamming_loss(gb.fit(recordings[nuisance]).labels, eta) < max_loss


def test_general_fit_does_not_take_binary_channel_for_the_labels():
    X, eta = simulate_clear_signal()
    binary_channel = np.random.default_rng(1).random(len(X)) < 0.45 + 0.35 * eta
    assert gb.hamming_loss(gb.fit(np.c_[binary_channel, X]).labels, eta) < 0.01


def simulate_bursts(theta):
    """Return observations whose states flip fast during rare bursts, those states, and the ±1 indicator of a burst."""
    rng = np.random.default_rng(0)
    _, burst_indicator = gb.Model(1, (3e-4, 3e-3)).simulate(50_000, rng)
    _, fast_states = gb.Model(1, 0.3).simulate(50_000, rng)
    eta = np.minimum(burst_indicator, fast_states)
    return theta * eta + rng.normal(size=len(eta)), eta, burst_indicator


def test_general_fit_resolves_fast_flips_in_bursts_at_high_snr():
    X, eta, _ = simulate_bursts(theta=2.5)
    fit = gb.fit(X)
    assert fit.trusted
    assert fit.flips == pytest.approx(np.count_nonzero(np.diff(eta)), rel=0.1)
    assert gb.hamming_loss(fit.labels, eta) < 0.002


def test_general_fit_labels_whole_bursts_at_lower_snr_and_reports_their_sublevels():
    X, _, burst_indicator = simulate_bursts(theta=1.5)
    fit = gb.fit(X)
    assert gb.hamming_loss(fit.labels, burst_indicator) < 0.005
    assert not fit.trusted
    assert "State +1 itself switches between two levels" in fit.verdict
