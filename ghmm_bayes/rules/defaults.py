"""Default tuning parameters of the simple rules. This module imports no numba, so exact risks can use it cheaply."""

import math


def compute_window_width(snr: float, delta: float) -> int:
    """Return the Kaddouri–Ndaoud window width k = ⌈(2/s)·log(s/2δ)⌉ for s = `snr`, or 1 if s ≤ 2δ."""
    if not snr > 2 * delta:
        return 1
    return max(1, math.ceil(2 / snr * math.log(snr / (2 * delta))))


def compute_barrier(snr: float, delta: float) -> float:
    """Return the barrier B = log(1 + (1 − 2δ)/δ · 2s/(1 + 2s)) for s = `snr` and δ ≤ 1/2, in log-odds.

    As s grows, B tends to log((1 − δ)/δ), the largest log-odds that the exact filter can predict.
    """
    return math.log1p((1 - 2 * delta) / delta * 2 * snr / (1 + 2 * snr))
