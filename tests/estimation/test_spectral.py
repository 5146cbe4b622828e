"""The block estimators, and the adaptive window rules."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import build_isotropic_model


@pytest.mark.parametrize(("n", "d"), [pytest.param(101, 3, id="n > d"), pytest.param(37, 60, id="n < d")])
def test_norm_intervals_are_centred_on_operator_norm(n, d):
    X = 0.7 * np.random.default_rng(0).normal(size=(n, d))  # with a variance below 1, a negative eigenvalue dominates
    X[:, 0] += 0.5
    for interval in gb.norm_intervals(X).itertuples():
        k = interval.k
        block_means = X[: n // k * k].reshape(-1, k, d).mean(axis=1)
        signal_cov = block_means.T @ block_means / len(block_means) - np.eye(d) / k
        assert interval.estimate == pytest.approx(np.linalg.norm(signal_cov, 2))
        assert interval.high - interval.estimate == pytest.approx(5 / 6 / k)


def test_estimate_norm_lies_in_last_nonempty_intersection():
    X, _ = build_isotropic_model(d=2, snr=0.5, delta=0.01).simulate(5000, seed=0)
    intervals = gb.norm_intervals(X)
    intersected = intervals[intervals.intersected]
    with_next_interval = intervals.iloc[: len(intersected) + 1]
    assert intersected.low.max() <= gb.estimate_norm(X) ** 2 <= intersected.high.min()
    assert with_next_interval.low.max() > with_next_interval.high.min()


@pytest.mark.parametrize(
    ("n", "d", "delta"),
    [
        pytest.param(1009, 1, 1e-3, id="few flips"),
        pytest.param(4999, 5, 0.01, id="5 channels"),
        pytest.param(2003, 50, 0.01, id="50 channels"),
        pytest.param(3001, 2, 0.2, id="fast flips"),
    ],
)
def test_estimate_norm_squared_is_within_half_of_snr(n, d, delta):
    model = build_isotropic_model(d, snr=25 * max(d / n, delta, 10 / n), delta=delta)
    rng = np.random.default_rng(0)
    relative_errors = []
    for _ in range(100):
        X, _ = model.simulate(n, rng)
        relative_errors.append(abs(gb.estimate_norm(X) ** 2 / model.snr - 1))
    assert np.mean(np.array(relative_errors) <= 0.5) >= 0.95


def test_estimate_norm_drops_missing_observations():
    X, _ = build_isotropic_model(d=2, snr=1, delta=0.01).simulate(1000, seed=0)
    assert gb.estimate_norm(np.insert(X, [5, 500], np.nan, axis=0)) == gb.estimate_norm(X)


def test_estimate_norm_rejects_only_missing_observations():
    with pytest.raises(ValueError, match="every observation in X is missing"):
        gb.estimate_norm([np.nan, np.nan])


def test_estimates_of_theta_and_delta_are_nearly_unbiased_in_high_dimension():
    snr = 0.3
    delta = 0.005
    model = build_isotropic_model(100, snr, delta)
    rng = np.random.default_rng(0)
    datasets = [model.simulate(4000, rng)[0] for _ in range(20)]
    theta_estimates = np.array([gb.estimate_theta(X) for X in datasets])
    delta_estimates = [gb.estimate_delta(X) for X in datasets]
    assert (theta_estimates**2).sum(axis=1).mean() == pytest.approx(snr, rel=0.1)
    assert np.abs(theta_estimates @ model.theta).mean() > 0.9 * snr
    assert np.median(delta_estimates) == pytest.approx(delta, rel=0.3)


def test_estimators_find_no_signal_in_pure_noise():
    X = np.random.default_rng(0).normal(size=(2000, 3))
    assert not gb.estimate_theta(X).any()
    assert np.isnan(gb.estimate_delta(X))
    assert (gb.adaptive_offline_window(X) == 1).all()


@pytest.mark.parametrize(
    ("adaptive_rule", "oracle_rule", "max_risk_ratio"),
    [
        pytest.param(gb.adaptive_online_window, gb.online_window, 1.2, id="online"),  # it estimates from the past only
        pytest.param(gb.adaptive_offline_window, gb.offline_window, 1.1, id="offline"),
    ],
)
def test_adaptive_window_is_nearly_as_accurate_as_oracle(
    adaptive_rule, oracle_rule, max_risk_ratio, assert_ratio_at_most, compute_expected_loss
):
    model = build_isotropic_model(d=5, snr=0.5, delta=0.005)
    rng = np.random.default_rng(0)
    adaptive_losses = []
    oracle_losses = []
    for _ in range(150):
        X, _ = model.simulate(10_000, rng)
        adaptive_losses.append(compute_expected_loss(adaptive_rule(X), X, model))
        oracle_losses.append(compute_expected_loss(oracle_rule(X, model), X, model))
    assert_ratio_at_most(adaptive_losses, oracle_losses, max_risk_ratio)


@pytest.mark.parametrize(
    "estimator",
    [
        gb.estimate_norm,
        gb.norm_intervals,
        gb.estimate_theta,
        gb.estimate_delta,
        gb.adaptive_online_window,
        gb.adaptive_offline_window,
    ],
)
def test_estimator_validates_and_scans_its_input_once(estimator, record_validation_calls):
    X, _ = build_isotropic_model(d=2, snr=1, delta=0.01).simulate(1000, seed=0)
    converted_arrays = record_validation_calls("check_array")
    scanned_arrays = record_validation_calls("compute_observed_mask")
    estimator(X)
    assert len(converted_arrays) == 1
    assert len(scanned_arrays) == 1
