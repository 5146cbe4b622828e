import mpmath as mp
import numpy as np
import pytest

from ghmm_bayes.inference.likelihood_ratios import compute_log_ratios
from ghmm_bayes.inference.linear.forward_backward import (
    OUTPUT_PROBA,
    OUTPUT_STATES_AND_COUNTS,
    TILE_SIZE,
    run_forward_backward,
)
from ghmm_bayes.model.observations import Observations
from tests.example_models import LINEAR_MODELS, parametrize_models
from tests.inference.enumeration import enumerate_linear_model, normalize_log_weights

FLIP_PROBABILITIES = [1e-20, 0.01, 1 - 2.0**-53]


@parametrize_models(LINEAR_MODELS)
def test_transition_counts_match_path_enumeration(model):
    X, _ = model.simulate(10, seed=1)
    X[5] = np.nan
    paths, log_joint = enumerate_linear_model(X, model)
    weights = normalize_log_weights(log_joint)

    def count_transitions(source, target):
        return weights @ ((paths[:, :-1] == source) & (paths[:, 1:] == target)).sum(axis=1)

    observations = Observations.from_array(X)
    log_ratios = compute_log_ratios(observations, model)
    _, counts = run_forward_backward(log_ratios, observations.trace_offsets, model.chain, OUTPUT_STATES_AND_COUNTS)
    expected = [[count_transitions(state, -state), count_transitions(state, state)] for state in (-1, 1)]
    np.testing.assert_allclose(counts[:2], expected, atol=1e-12)


@mp.workdps(40)
def run_high_precision_smoother(log_ratios, up, down):
    """Return the smoothed probabilities, the expected flips (up, down) and the scaled log-likelihood.

    Each pair is ordered (+1, −1), and the initial distribution is uniform.
    """
    up = mp.mpf(up)
    down = mp.mpf(down)
    likelihoods = np.array([(mp.exp(min(ratio, 0)), mp.exp(-max(ratio, 0))) for ratio in log_ratios])
    predicted = [(mp.mpf(0.5), mp.mpf(0.5))]
    for likelihood in likelihoods[:-1]:
        positive, negative = likelihood * predicted[-1]
        predicted.append((positive * (1 - down) + negative * up, positive * down + negative * (1 - up)))
    reversed_backward = [(1, 1)]
    for likelihood in likelihoods[:0:-1]:
        positive, negative = likelihood * reversed_backward[-1]
        reversed_backward.append((positive * (1 - down) + negative * down, positive * up + negative * (1 - up)))
    forward = likelihoods * predicted
    backward = np.array(reversed_backward[::-1])
    total = (forward[0] * backward[0]).sum()
    proba = forward[:, 0] * backward[:, 0] / total
    successors = (likelihoods * backward)[1:]
    up_count = (forward[:-1, 1] * successors[:, 0]).sum() * up / total
    down_count = (forward[:-1, 0] * successors[:, 1]).sum() * down / total
    return proba.astype(float), [float(up_count), float(down_count)], float(mp.log(total))


@pytest.mark.parametrize("n", [1, 63, 64, 65, TILE_SIZE, TILE_SIZE + 70])
@pytest.mark.parametrize("up", FLIP_PROBABILITIES)
@pytest.mark.parametrize("down", FLIP_PROBABILITIES)
def test_forward_backward_keeps_relative_accuracy_at_range_limits(n, up, down):
    rng = np.random.default_rng(n)
    trace_offsets = np.array([0, n])
    chain = (up, down, 0.5)
    alternating_ratios = np.resize([400.0, -400.0], n)
    for log_ratios in [rng.normal(size=n), rng.uniform(-600, 600, n), alternating_ratios, np.full(n, -400.0)]:
        expected_proba, expected_flips, expected_log_likelihood = run_high_precision_smoother(log_ratios, up, down)

        proba = log_ratios.copy()
        log_likelihood, _ = run_forward_backward(proba, trace_offsets, chain, OUTPUT_PROBA)
        assert log_likelihood == pytest.approx(expected_log_likelihood, rel=1e-13, abs=1e-12)
        np.testing.assert_allclose(proba, expected_proba, rtol=1e-12, atol=1e-200)
        assert proba.max() <= 1

        states = log_ratios.copy()
        log_likelihood, counts = run_forward_backward(states, trace_offsets, chain, OUTPUT_STATES_AND_COUNTS)
        assert log_likelihood == pytest.approx(expected_log_likelihood, rel=1e-13, abs=1e-12)
        np.testing.assert_allclose(states, 2 * expected_proba - 1, atol=1e-13)
        assert abs(states).max() <= 1
        np.testing.assert_allclose(counts[:2, 0], expected_flips, rtol=1e-12, atol=1e-150)
