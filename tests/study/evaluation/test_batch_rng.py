import numpy as np
import pytest

from ghmm_bayes.study.design.scenario import Cell, Scenario
from ghmm_bayes.study.evaluation.simulation import simulate_batch, simulate_replicate


@pytest.mark.parametrize(
    "scenario",
    [
        pytest.param(Scenario(n=30_000, d=1, snr=0.3, delta=0.05, flip_ratio=3), id="many flips"),
        pytest.param(Scenario(n=7, d=1, snr=0, delta=1e-20), id="no signal or flips"),
    ],
)
def test_batched_simulation_is_bit_identical_to_numpy_generator(scenario):
    batch = simulate_batch(Cell(scenario), seed=3, replicate_indices=[0, 11])
    replicate = simulate_replicate(Cell(scenario), seed=3, replicate_index=11)

    np.testing.assert_array_equal(batch.states[1], replicate.eta)
    np.testing.assert_array_equal(batch.reference_X[scenario.n :], replicate.X[:, 0] * replicate.true_model.theta)
