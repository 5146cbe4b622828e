import pytest

from ghmm_bayes.rules.defaults import compute_window_width


@pytest.mark.parametrize(
    ("snr", "delta", "expected_width"),
    [
        pytest.param(0.25, 0.01, 21, id="moderate_signal"),
        pytest.param(0.01, 0.01, 1, id="snr_below_twice_delta"),
        pytest.param(0, 0.1, 1, id="no_signal"),
        pytest.param(40, 0.01, 1, id="strong_signal"),
    ],
)
def test_compute_window_width_follows_formula(snr, delta, expected_width):
    assert compute_window_width(snr, delta) == expected_width
