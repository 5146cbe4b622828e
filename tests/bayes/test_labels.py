"""`compute_posterior_labels`, against the enumeration of all paths and against thresholding."""

import tracemalloc

import numpy as np
import pymc as pm
import pytest

import ghmm_bayes as gb
from ghmm_bayes.bayes import storage
from tests.bayes.helpers import build_posterior, sample_without_warning
from tests.inference.enumeration import enumerate_linear_model, enumerate_paths, normalize_log_weights


def compute_labels_and_proba(X, thetas, deltas, lengths=None):
    """Return the labels and the state probabilities for one chain of the given draws of a custom model."""
    idata = build_posterior(theta=(("chain", "draw"), [thetas]), delta=(("chain", "draw"), [deltas]))
    with pm.Model():
        gb.TwoStateHMM("X", pm.Normal("theta"), pm.Uniform("delta"), lengths=lengths, observed=X)
        return gb.compute_posterior_labels(idata), gb.posterior_proba(idata)


def threshold(proba):
    return np.where(proba >= 0.5, 1, -1)


@pytest.mark.parametrize("signs", [[1, 1, 1, 1], [1, -1, 1, -1]], ids=["resolved sign", "unresolved sign"])
def test_posterior_labels_minimize_enumerated_risk(signs):
    n = 9
    rng = np.random.default_rng(0)
    labelings = enumerate_paths(n)
    losses = (1 - np.abs(labelings @ labelings.T) / n) / 2
    excess_risks = []
    for _ in range(15):
        X = rng.normal(size=(n, 1))
        thetas = signs * rng.uniform(0.1, 1, 4)
        deltas = rng.uniform(0.05, 0.4, 4)
        log_joints = [enumerate_linear_model(X, gb.Model(*draw))[1] for draw in zip(thetas, deltas, strict=True)]
        risks = losses @ np.mean([normalize_log_weights(log_joint) for log_joint in log_joints], axis=0)
        labels, proba = compute_labels_and_proba(X, thetas, deltas)
        assert labels @ (2 * proba - 1) >= 0
        indices = [(labelings == candidate).all(axis=1).argmax() for candidate in (labels, threshold(proba))]
        excess_risks.append(risks[indices] - risks.min())
    label_excess, threshold_excess = np.transpose(excess_risks)
    assert label_excess.max() < 0.25 / np.sqrt(2000)  # the largest standard error of a mean loss over 2000 paths
    assert label_excess.mean() < threshold_excess.mean() / 5


def test_posterior_labels_recover_states_where_signs_cancel():
    X, _ = gb.Model(0.5, 0.05).simulate(3000, seed=0)
    labels, proba = compute_labels_and_proba(X, [0.5, -0.5] * 3, [0.05] * 6)
    np.testing.assert_allclose(proba, 0.5)
    assert gb.hamming_loss(labels, threshold(gb.smooth_proba(X, gb.Model(0.5, 0.05)))) == 0


@pytest.mark.parametrize("theta", [0.02, 0.05, 0.5])
def test_posterior_labels_are_no_worse_than_thresholding_with_many_flips(theta):
    model = gb.Model(theta, 0.1)
    X, _ = model.simulate(5000, seed=0)
    labels, proba = compute_labels_and_proba(X, [theta] * 4, [0.1] * 4)
    paths = gb.sample_paths(X, model, 2000, seed=1).astype(float)
    gains = np.abs(paths @ labels) - np.abs(paths @ threshold(proba))
    assert gains.mean() >= -4 * gains.std() / np.sqrt(len(gains))


def test_posterior_labels_treat_each_trace_separately():
    model = gb.Model(0.15, 0.005)
    lengths = [200] * 10
    X, _ = model.simulate(2000, seed=0)
    labels, proba = compute_labels_and_proba(X, [0.15] * 2, [0.005] * 2, lengths)
    expected = gb.clusterer_offline(X, model, lengths=lengths)
    paths = gb.sample_paths(X, model, 2000, lengths=lengths, seed=1).reshape(2000, 10, 200)

    def compute_risk(candidate):
        return (1 - np.abs((paths * candidate.reshape(10, 200)).mean(axis=2))).mean() / 2

    assert compute_risk(labels) == pytest.approx(compute_risk(expected), abs=0.25 / np.sqrt(10 * 1000))
    assert compute_risk(labels) < compute_risk(threshold(proba))
    assert ((labels * (2 * proba - 1)).reshape(10, 200).sum(axis=1) >= 0).all()


def test_posterior_labels_have_lower_risk_than_thresholding_with_few_flips():
    model = gb.Model([np.sqrt(0.002), 0], 0.001)
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(60):
        X, _ = model.simulate(1000, seed=rng)
        idata = sample_without_warning(X, standard=True, draws=100, tune=100, chains=2, cores=1)
        paths = gb.sample_paths(X, model, 200, seed=rng).astype(float)  # given the true parameters
        labels = gb.compute_posterior_labels(idata)
        gains.append(np.mean(np.abs(paths @ labels) - np.abs(paths @ threshold(gb.posterior_proba(idata)))))
    assert np.mean(gains) > 2 * np.std(gains) / np.sqrt(len(gains))


def test_posterior_labels_allocate_no_array_of_draws_by_observations():
    n = 20_000
    X, _ = gb.Model(0.01, 1e-4).simulate(n, seed=0)
    idata = sample_without_warning(X, standard=True, draws=200, chains=2, priors={"delta": pm.Beta.dist(1, 1000)})
    gb.compute_posterior_labels(idata, draws=2)  # compiles
    tracemalloc.start()
    gb.compute_posterior_labels(idata)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 8 * n * storage.read_model_draws(idata).draw_count / 4
