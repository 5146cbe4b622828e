import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.model.simulation import draw_white_noise
from tests.example_models import COV


def test_simulate_matches_flip_rates_and_innovation_moments():
    model = gb.Model([1, -2], (0.02, 0.1), center=[5, 6], cov=COV, ar=[0.5, -0.2])
    n = 200_000
    X, eta = model.simulate(n, seed=0)
    for state, flip_proba in [(-1, 0.02), (1, 0.1)]:
        is_flip = (eta[1:] != state)[eta[:-1] == state]
        assert abs(is_flip.mean() - flip_proba) < 4 * np.sqrt(flip_proba / is_flip.size)
    innovations = X[2:] - 0.5 * X[1:-1] + 0.2 * X[:-2] - [5, 6] - np.outer(eta[2:], [1, -2])
    assert np.abs(innovations.mean(axis=0)).max() < 4 * np.sqrt(2 / n)
    assert np.abs(np.cov(innovations.T) - COV).max() < 4 * np.sqrt(8 / n)


@pytest.mark.parametrize(("start", "expected_proba"), [(None, 0.25), (0.9, 0.9)], ids=["stationary", "explicit"])
def test_simulate_draws_initial_state_for_each_trace(start, expected_proba):
    trace_count = 4000
    model = gb.Model(1, (1e-20, 3e-20), start=start)
    _, eta = model.simulate(2 * trace_count, seed=0, lengths=[2] * trace_count)
    initial_states = eta[::2]
    np.testing.assert_array_equal(eta[1::2], initial_states)
    standard_error = np.sqrt(expected_proba * (1 - expected_proba) / trace_count)
    assert abs((initial_states > 0).mean() - expected_proba) < 4 * standard_error


@pytest.mark.parametrize("bit_generator_name", ["PCG64", "SFC64", "MT19937", "Philox"])
def test_draw_white_noise_is_bit_identical_to_numpy(bit_generator_name):
    bit_generator = getattr(np.random, bit_generator_name)
    rng = np.random.Generator(bit_generator(1))
    reference_rng = np.random.Generator(bit_generator(1))
    for shape in [(500_000, 3), (7, 1), (3000, 1)]:  # the first reaches the ziggurat's tail hundreds of times
        np.testing.assert_array_equal(draw_white_noise(rng, *shape), reference_rng.standard_normal(shape))
