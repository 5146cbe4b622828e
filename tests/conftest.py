import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import stdtrit
from threadpoolctl import threadpool_limits

import ghmm_bayes as gb

os.environ.setdefault("MPLBACKEND", "Agg")
threadpool_limits(1)  # pytest-xdist already uses every core


@pytest.fixture(scope="session")
def shared_directory():
    """Return the directory of the public recordings, or skip the test if it is absent."""
    directory = Path(__file__).parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("the directory of public recordings, shared/, is not beside this checkout")
    return directory


@pytest.fixture(scope="session")
def reference_risks():
    """Return exact risks from an independent implementation. Nine were confirmed by simulating 4e7 observations."""
    return pd.read_csv(Path(__file__).with_name("reference_risks.csv"))


@pytest.fixture
def assert_ratio_at_most():
    """Return a function that asserts mean(losses) ≤ limit · mean(reference_losses) for paired samples.

    It tests the 99% upper confidence bound, so Monte Carlo noise can make it fail but cannot make it pass.
    """

    def assert_ratio(losses, reference_losses, limit):
        excess = np.asarray(losses) - limit * np.asarray(reference_losses)
        standard_error = excess.std(ddof=1) / np.sqrt(len(excess))
        upper_bound = excess.mean() + stdtrit(len(excess) - 1, 0.99) * standard_error
        assert upper_bound <= 0

    return assert_ratio


@pytest.fixture
def compute_expected_loss():
    """Return a function that gives the posterior expected error rate of labels, minimized over their global sign."""

    def compute_loss(labels, X, model):
        expected_states = 2 * gb.smooth_proba(X, model) - 1
        return (1 - abs(np.mean(labels * expected_states))) / 2

    return compute_loss
