"""The goodness-of-fit checks, and their effect on the verdict."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import simulate_ar_noise, simulate_clear_signal


def simulate_departure(departure):
    """Return one channel that violates the model of white Gaussian noise and geometric dwells in one respect."""
    n = 20_000
    rng = np.random.default_rng(0)
    _, eta = gb.Model(1, 0.01).simulate(n, rng)
    noise = rng.normal(size=n)
    match departure:
        case "unequal variances":
            return 2 * eta + noise * (1 + 0.3 * eta)
        case "heavy tails":
            return 2 * eta + rng.standard_t(4, n) / 2
        case "third level":
            _, substates = gb.Model(1, 0.01).simulate(n, rng)
            return 3 * (eta + (eta > 0) * substates * 0.6) + noise
        case "regular dwells":
            dwell_lengths = rng.integers(40, 60, n // 50)
            regular_states = np.repeat(np.resize([-1, 1], len(dwell_lengths)), dwell_lengths)
            return 2 * regular_states[: n // 2] + noise[: n // 2]
        case "ramp":
            return 3 * eta + (noise + np.linspace(0, 3, n))
        case "sharp jumps":
            return 3 * eta + simulate_ar_noise(n, correlation=0.9, seed=1)
    raise ValueError(f"unknown departure {departure!r}")


def get_failure_messages(fit):
    """Return the sentence of each failed check, by the name of the check."""
    return {check.name: check.sentence for check in fit.checks if not check.passed}


@pytest.mark.parametrize(
    ("departure", "ar_order", "check_name"),
    [
        pytest.param("unequal variances", 0, "variances", id="unequal variances"),
        pytest.param("heavy tails", 0, "tails", id="heavy tails"),
        pytest.param("third level", 0, "tails", id="third level"),
        pytest.param("regular dwells", 0, "dwells", id="regular dwells"),
        pytest.param("ramp", 0, "drift", id="ramp"),
        pytest.param("sharp jumps", 1, "jumps", id="sharp jumps"),
    ],
)
def test_check_detects_departure_and_is_reported_in_notes(departure, ar_order, check_name):
    fit = gb.fit(simulate_departure(departure), ar_order=ar_order)
    failure_messages = get_failure_messages(fit)
    assert check_name in failure_messages
    assert failure_messages[check_name] in fit.notes


def test_checks_rarely_fail_under_true_model():
    model = gb.Model(0.4, 0.02)
    rng = np.random.default_rng(0)
    failed_fit_count = 0
    for _ in range(300):
        X, _ = model.simulate(3000, rng)
        if get_failure_messages(gb.fit(X, standard=True)):
            failed_fit_count += 1
    assert failed_fit_count <= 6


@pytest.mark.parametrize("third_level", ["between the states", "above the states", "dropouts"])
def test_levels_check_makes_third_level_untrusted(third_level):
    X, eta = simulate_clear_signal()
    _, substates = gb.Model(1, 0.01).simulate(len(X), seed=1)
    if third_level == "between the states":
        X = 2 * X + np.where((eta < 0) & (substates > 0), 3, 0)
    elif third_level == "above the states":
        X = X + np.where((eta > 0) & (substates > 0), 9, 0)
    else:
        X = X + 20
        X[300:330] = 0
        X[800:830] = 0

    fit = gb.fit(X)

    assert not fit.trusted
    assert "hmmlearn" in " ".join(fit.notes)


def test_flips_check_makes_standard_fit_to_unequal_flip_probabilities_untrusted():
    X, _ = gb.Model(0.6, (0.004, 0.03)).simulate(8000, seed=1)
    fit = gb.fit(X, standard=True)
    assert not fit.trusted
    assert "flip probabilities are unequal" in fit.verdict


def test_edges_check_makes_faint_jumps_under_drift_untrusted():
    X, _ = gb.Model(1, 0.004, drift=[0, 0.4, 0.599], cov=4).simulate(40_000, seed=0)
    fit = gb.fit(X)
    assert not fit.trusted
    assert "edges" in get_failure_messages(fit)
