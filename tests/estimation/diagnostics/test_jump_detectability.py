"""The diagnostics of jumps, for a chain that is not stationary."""

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.estimation.diagnostics.jump_detectability import compute_mean_flip_rate, compute_time_reversed_proba
from ghmm_bayes.estimation.projected_fit import project_fit
from ghmm_bayes.model.observations import Observations

MODEL = gb.Model(0.5, (1e-6, 0.04), start=0.99)


def test_time_reversal_leaves_exact_smoother_unchanged():
    lengths = [40, 1, 25, 60]
    X, _ = MODEL.simulate(sum(lengths), seed=0, lengths=lengths)
    projected_fit = project_fit(Observations.from_array(X, lengths), MODEL)
    expected = gb.smooth_proba(X, MODEL, lengths=lengths)
    np.testing.assert_allclose(compute_time_reversed_proba(projected_fit), expected, atol=1e-8)


def test_mean_flip_rate_matches_powers_of_transition_matrix():
    up, down, start = MODEL.chain
    transition_matrix = np.array([[1 - up, up], [down, 1 - down]])
    state_probas = [[1 - start, start] @ np.linalg.matrix_power(transition_matrix, i) for i in [*range(40), *range(5)]]
    expected = np.mean(state_probas, axis=0) @ [up, down]
    assert compute_mean_flip_rate(MODEL, np.array([0, 40, 45])) == pytest.approx(expected)
