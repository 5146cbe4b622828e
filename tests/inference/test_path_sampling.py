import numpy as np

import ghmm_bayes as gb
from ghmm_bayes.inference.path_sampling import draw_run_length_paths, sum_paths
from ghmm_bayes.inference.posterior import build_backward_chain
from ghmm_bayes.model.observations import Observations
from tests.inference.enumeration import enumerate_linear_model, normalize_log_weights

MODEL = gb.Model([0.5, 0.2], (0.3, 0.1))
PATH_COUNT = 20_000


def assert_paths_follow_posterior(paths, X):
    """Apply Pearson's χ² test at the 0.1% level to the frequencies of the 16 paths of length 4."""
    _, log_joint = enumerate_linear_model(X, MODEL)
    counts = np.bincount((paths > 0) @ [8, 4, 2, 1], minlength=16)
    expected_counts = PATH_COUNT * normalize_log_weights(log_joint)
    assert ((counts - expected_counts) ** 2 / expected_counts).sum() < 37.7


def test_sample_paths_draws_from_joint_posterior():
    X, _ = MODEL.simulate(4, seed=0)
    stacked_paths = gb.sample_paths(np.tile(X, (10, 1)), MODEL, PATH_COUNT // 10, seed=0, lengths=[4] * 10)
    assert_paths_follow_posterior(stacked_paths.reshape(-1, 4), X)


def test_draw_run_length_paths_draws_from_joint_posterior():
    X, _ = MODEL.simulate(4, seed=0)
    chain = build_backward_chain(Observations.from_array(X), MODEL)
    encoded_paths = draw_run_length_paths(chain, PATH_COUNT, np.random.default_rng(0))
    paths = np.array([sum_paths(encoded_paths, np.array([index]), 4) for index in range(PATH_COUNT)])
    assert_paths_follow_posterior(paths, X)
