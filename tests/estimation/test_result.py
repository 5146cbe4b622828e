"""The descriptive attributes of `Fit`."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import simulate_clear_signal

RAMP = np.linspace(-4, 4, 3000)


@pytest.fixture(scope="module")
def drifting_signal():
    X, eta = simulate_clear_signal()
    return X + RAMP, eta


@pytest.fixture(scope="module")
def drifting_fit(drifting_signal):
    X, _ = drifting_signal
    return gb.fit(X)


def test_baseline_follows_drift(drifting_fit):
    baseline = drifting_fit.baseline[:, 0] + drifting_fit.model.middle
    burn_in = 300
    assert np.abs(baseline - RAMP)[burn_in:].mean() < 0.25


@pytest.mark.parametrize("state", [-1, 1])
def test_states_table_describes_recorded_values(state, drifting_signal, drifting_fit):
    X, eta = drifting_signal
    table_row = drifting_fit.states.set_index("state").loc[state]
    assert table_row["mean"] == pytest.approx(X[eta == state].mean(), abs=0.03)
    assert table_row["sd"] == pytest.approx(X[eta == state].std(), abs=0.03)


def test_notes_and_verdict_are_ascii():
    X, eta = simulate_clear_signal()
    noisier_negative_state = np.where(eta < 0, 2 * X + 1.5, X)
    for fit in (gb.fit(noisier_negative_state), gb.fit(noisier_negative_state, ar_order=0)):
        text = " ".join([fit.verdict, *fit.notes])
        assert "state -1" in text
        assert text.isascii()
