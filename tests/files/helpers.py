"""Sample data for the tests of the readers."""

import numpy as np

# A noisy two-state signal, rounded so that it survives a round trip through text.
N = 200
INDEX = np.arange(N)
STATES = INDEX // 25 % 2  # 0 or 1
LABELS = 2 * STATES - 1
SIGNAL = (STATES + np.random.default_rng(0).normal(0, 0.3, N)).round(4)

# Four observations at two per second, in three layouts.
SHORT_SIGNAL = [1.5, -0.25, 2.0, 0.75]
ROWS_TEXT = "0.0,1.5\n0.5,-0.25\n1.0,2\n1.5,0.75\n"
TABLE_TEXT = "t (s),x\n" + ROWS_TEXT
SINGLE_COLUMN_TEXT = "1.5\n-0.25\n2\n0.75\n"


def assert_rate(recording, expected_rate, relative_tolerance):
    """Assert that `recording` has approximately `expected_rate`, or no rate if that is None."""
    if expected_rate is None:
        assert recording.rate is None
    else:
        assert recording.rate is not None
        np.testing.assert_allclose(recording.rate, expected_rate, rtol=relative_tolerance)


def join_notes(recording):
    return " ".join(recording.notes)
