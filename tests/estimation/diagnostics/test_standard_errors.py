"""Calibration of the standard errors and intervals in `Fit.estimates`."""

import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb


@pytest.mark.parametrize(
    ("model", "standard"),
    [
        pytest.param(gb.Model([0.7, 0.2], 0.02), True, id="standard"),
        pytest.param(gb.Model([0.7, 0.2], (0.02, 0.04), center=1, ar=[0.5]), False, id="general"),
    ],
)
def test_intervals_have_nominal_coverage(model, standard):
    replicate_count = 100
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(replicate_count):
        X, eta = model.simulate(3000, rng)
        table = gb.fit(X, standard=standard, ar_order=model.ar.size).estimates.drop("flips in the labels")
        true_values = [*model.levels.ravel(), model.snr, model.up, model.down, np.count_nonzero(np.diff(eta))]
        is_covered.append((table.low <= true_values) & (true_values <= table.high))

    coverage = np.mean(is_covered, axis=0)  # of each quantity
    monte_carlo_error = np.sqrt(0.95 * 0.05 / replicate_count)
    assert coverage.min() > 0.95 - 3.5 * monte_carlo_error
    assert coverage.mean() < 0.99


@pytest.mark.parametrize(
    ("model", "noise"),
    [
        pytest.param(gb.Model(1, (0.02, 0.04), tails=3, scale_ratio=2), "student+unequal+white", id="Student"),
        pytest.param(gb.Model(1, (0.02, 0.04), center=1.5, family="poisson"), "poisson+white", id="Poisson"),
        pytest.param(gb.Model(1, (0.02, 0.04), ar=[0.8], jumps="sharp", cov=0.2), "gaussian+sharp", id="sharp jumps"),
    ],
)
def test_standard_errors_give_z_scores_of_unit_variance(model, noise):
    rng = np.random.default_rng(0)
    true_values = [*model.levels.ravel(), model.snr, model.up, model.down]
    z_scores = []
    for _ in range(12):
        X, _ = model.simulate(3000, rng)
        table = gb.fit(X, noise=noise).estimates.iloc[: len(true_values)]
        z_scores.append((table.estimate - true_values) / table.se)

    degrees_of_freedom = 30  # the 60 z-scores are correlated, with an effective sample size above 30
    lower, upper = stats.chi2.ppf([1e-4, 1 - 1e-4], degrees_of_freedom) / degrees_of_freedom
    assert lower < np.mean(np.square(z_scores)) < upper


def test_interval_follows_rule_of_three_without_flips():
    X, _ = gb.Model(1, 1e-12).simulate(1000, seed=0)
    fit = gb.fit(X, standard=True)
    assert fit.converged
    assert fit.flips == 0
    assert fit.estimates.loc["up", ["low", "high"]].tolist() == pytest.approx([0, 3 / 1000])


@pytest.mark.parametrize("d", [1, 4], ids=["one channel", "four channels"])
def test_snr_error_includes_noise_variance_along_theta(d):
    n = 2000
    X, _ = gb.Model(10 * np.eye(d)[0], 0.1, ar=[0.5], jumps="sharp").simulate(n, seed=0)
    snr_row = gb.fit(X, noise="gaussian+sharp").estimates.loc["snr"]
    # At this snr the states and the levels are known, so log snr has the error of the log of a sample variance.
    assert snr_row.se / snr_row.estimate == pytest.approx(np.sqrt(2 / n), rel=0.1)
