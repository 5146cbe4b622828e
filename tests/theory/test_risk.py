"""Tests of `exact_risk` for the built-in methods: reference values, simulation and argument validation."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.metrics import threshold_labels
from ghmm_bayes.theory import METHODS, exact_risk

INVALID_VALUES = {
    "snr": [-1, 1e-7, 1001, np.nan, np.inf, [1, -1], "1", None, 1j],
    "delta": [0, 1e-16, 0.51, np.nan],
    "k": [0, 2.5, 10**8 + 1, True],
}


@pytest.mark.parametrize(
    "method", ["bayes_online", "bayes_offline", "sign", "online_window", "offline_window", "offline_window_ungated"]
)
def test_exact_risk_matches_reference_values(reference_risks, method):
    risks = exact_risk(method, snr=reference_risks.snr, delta=reference_risks.delta)
    np.testing.assert_allclose(risks, reference_risks[method], rtol=1e-9)


@pytest.mark.parametrize(
    ("snr", "delta", "custom_width"),
    [
        pytest.param(0.03, 0.004, 150, id="weak_signal"),
        pytest.param(0.6, 0.03, 6, id="moderate_signal"),
        pytest.param(3, 0.15, 3, id="strong_signal"),
    ],
)
def test_exact_risk_matches_simulated_error_rate(snr, delta, custom_width):
    model = gb.Model(theta=[snr**0.5], delta=delta)
    X, eta = model.simulate(1_000_000, seed=0)
    cases = [
        ("sign", None, np.sign(X[:, 0])),
        ("bayes_online", None, threshold_labels(gb.filter_proba(X, model))),
        ("bayes_offline", None, threshold_labels(gb.smooth_proba(X, model))),
    ]
    for k in (None, custom_width):
        cases += [
            ("online_window", k, gb.online_window(X, model, k=k)),
            ("offline_window", k, gb.offline_window(X, model, k=k)),
            ("offline_window_ungated", k, gb.offline_window(X, model, k=k, gate=False)),
            ("centered_window", k, gb.centered_window(X, model, k=k)),
        ]
    for method, k, labels in cases:
        # Batches much longer than a dwell are nearly independent. The first and the last have edge effects.
        batch_error_rates = (labels != eta).reshape(200, -1).mean(axis=1)[1:-1]
        standard_error = batch_error_rates.std(ddof=1) / len(batch_error_rates) ** 0.5
        risk = exact_risk(method, snr=snr, delta=delta, k=k)
        assert abs(batch_error_rates.mean() - risk) < 4.5 * standard_error, (method, k)


@pytest.mark.parametrize("method", METHODS)
def test_exact_risk_is_one_half_at_zero_snr(method):
    assert exact_risk(method, snr=0, delta=0.01) == 0.5


def test_exact_risk_broadcasts_arguments():
    risks = exact_risk("online_window", snr=[[0.5], [2]], delta=0.01, k=[1, 4, 200])
    assert risks.shape == (2, 3)
    scalar_risk = exact_risk("online_window", snr=2, delta=0.01, k=4)
    assert type(scalar_risk) is float
    assert risks[1, 1] == scalar_risk
    assert exact_risk("sign", snr=[], delta=0.1).shape == (0,)


def test_exact_risk_uses_bounded_memory_at_limits_of_supported_range():
    tracemalloc.start()
    try:
        exact_risk("bayes_offline", snr=[1e-6, 1000], delta=1e-15)
        exact_risk("centered_window", snr=1000, delta=1e-15, k=10**8)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 512 * 2**20


def test_exact_risk_of_builtin_methods_does_not_import_numba():
    script = (
        "import sys, ghmm_bayes as gb\n"
        "for method in gb.theory.METHODS:\n"
        "    gb.exact_risk(method, snr=1, delta=0.1)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [pytest.param(name, value, id=f"{name}={value!r}") for name, values in INVALID_VALUES.items() for value in values],
)
def test_exact_risk_rejects_unsupported_argument(name, value):
    arguments = {"snr": 1, "delta": 0.1, name: value}
    with pytest.raises(ValueError, match=f"^{name} must be"):
        exact_risk("online_window", **arguments)


def test_exact_risk_suggests_closest_method_name():
    with pytest.raises(ValueError, match="did you mean 'centered_window'"):
        exact_risk("centred_window", snr=1, delta=0.1)


def test_exact_risk_rejects_function_as_method():
    with pytest.raises(ValueError, match="method must be the name of a built-in method"):
        exact_risk(lambda X, model: X, snr=1, delta=0.01)


def test_exact_risk_rejects_width_for_method_without_window():
    with pytest.raises(ValueError, match="k applies only to window rules"):
        exact_risk("bayes_online", snr=1, delta=0.1, k=3)
