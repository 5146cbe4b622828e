"""Models and simulated data that several test modules of `estimation` share."""

import numpy as np
from scipy.signal import lfilter

import ghmm_bayes as gb


def build_isotropic_model(d, snr, delta):
    """Return the standard model whose θ is the same in all d channels."""
    return gb.Model(np.full(d, np.sqrt(snr / d)), delta)


def draw_standard_model(d, snr, delta, rng):
    """Return a standard model whose θ has a uniformly random direction."""
    direction = rng.normal(size=d)
    return gb.Model(direction * np.sqrt(snr) / np.linalg.norm(direction), delta)


def simulate_clear_signal():
    """Return (3000,) observations with the levels ±1.5 in N(0, 1) noise, and their states."""
    X, eta = gb.Model(1.5, 0.01).simulate(3000, seed=0)
    return X[:, 0], eta


def simulate_ar_noise(shape, correlation, seed):
    """Return AR(1) noise along axis 0, of stationary variance 1 and with this `correlation` at lag 1."""
    innovations = np.random.default_rng(seed).normal(size=shape)
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations, axis=0)


def compute_oracle_labels(X, model):
    """Return the labels of the offline Bayes rule, which knows the true `model`."""
    return np.where(gb.smooth_proba(X, model) >= 0.5, 1, -1)
