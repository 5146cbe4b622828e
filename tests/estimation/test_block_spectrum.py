import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.estimation.block_spectrum import compute_block_attenuation


def test_block_attenuation_matches_simulated_mean_square():
    k = 16
    block_count = 40_000
    delta = 0.05
    _, eta = gb.Model(1, delta).simulate(k * block_count, seed=0, lengths=[k] * block_count)
    squared_means = eta.reshape(block_count, k).mean(axis=1) ** 2
    standard_error = squared_means.std() / np.sqrt(block_count)
    assert compute_block_attenuation(k, delta) == pytest.approx(squared_means.mean(), abs=4 * standard_error)
