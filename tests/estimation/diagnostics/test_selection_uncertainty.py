"""The intervals in `Fit.estimates` when the data do not reject another noise model."""

import numpy as np
import pytest
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.estimation.diagnostics.selection_uncertainty import compute_competitor_intervals
from ghmm_bayes.model.observations import Observations

QUANTITIES = ["snr", "up", "down"]


def count_widening_notes(fit):
    return sum("are widened" in note for note in fit.notes)


@pytest.fixture(scope="module")
def correlated_noise():
    X, _ = gb.Model(0, 0.5, ar=[0.7]).simulate(600, seed=0)
    return X


def test_intervals_cover_faint_sharp_jumps():
    model = gb.Model(1.1, 0.03, ar=[0.7], jumps="sharp")
    true_values = [model.snr, model.up, model.down]
    replicate_count = 20
    rng = np.random.default_rng(0)
    covered_counts = np.zeros(len(QUANTITIES))
    for _ in range(replicate_count):
        X, _ = model.simulate(600, rng)
        table = gb.fit(X).estimates.loc[QUANTITIES]
        covered_counts += ((table.low <= true_values) & (true_values <= table.high)).to_numpy()

    assert covered_counts.min() >= stats.binom.ppf(1e-3, replicate_count, 0.95)


def test_weak_evidence_intervals_include_one_state(correlated_noise):
    fit = gb.fit(correlated_noise)
    table = fit.estimates.loc[QUANTITIES]
    assert fit.evidence == "weak"
    assert table.low.tolist() == [0, 0, 0]
    assert table.high[["up", "down"]].tolist() == [1, 1]
    assert fit.model.snr < table.high["snr"] < np.inf
    assert count_widening_notes(fit) == 1
    assert "are widened" in str(fit)


def test_intervals_assume_fixed_serial_dependence(correlated_noise):
    fit = gb.fit(correlated_noise, noise="white")
    assert fit.estimates.low["snr"] > 0
    assert count_widening_notes(fit) == 0


def test_intervals_ignore_rejected_competitor():
    X, _ = gb.Model(3, 0.03, ar=[0.7], jumps="sharp").simulate(1000, seed=0)
    fit = gb.fit(X)
    assert fit.model.jumps == "sharp"
    assert count_widening_notes(fit) == 0
    assert fit.estimates.high["snr"] < 1.5 * fit.estimates.low["snr"]


def test_competitor_interval_contains_snr_of_true_jump_type():
    model = gb.Model(2, 0.02, ar=[0.7], jumps="sharp")
    X, _ = model.simulate(1500, seed=0)
    filtered_fit = gb.fit(X, noise="gaussian+filtered")
    sharp_limits = gb.fit(X, noise="gaussian+sharp").estimates.loc[QUANTITIES, ["low", "high"]]

    alternative = compute_competitor_intervals(Observations.from_array(X, None), filtered_fit.model)

    assert filtered_fit.estimates.high["snr"] < model.snr / 2
    np.testing.assert_allclose(alternative.limits, sharp_limits, rtol=0.05)
    assert "sharp jumps" in alternative.message
