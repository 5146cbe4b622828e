"""Online labelling with an unknown model: ``Stream(standard=True)``, and `adaptive_online_window` where it applies."""

import pickle

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.estimation.helpers import build_isotropic_model


def label_with_stream(X):
    return gb.Stream(standard=True).update(X)


ADAPTIVE_ONLINE_RULES = [label_with_stream, gb.adaptive_online_window]


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(build_isotropic_model(d=5, snr=0.25, delta=0.002), id="weak signal"),
        pytest.param(build_isotropic_model(d=1, snr=1, delta=0.01), id="one channel"),
        pytest.param(build_isotropic_model(d=5, snr=4, delta=0.002), id="strong signal"),
    ],
)
def test_online_em_is_nearly_as_accurate_as_oracle_filter(model, assert_ratio_at_most):
    n = 20_000
    rng = np.random.default_rng(0)
    losses = np.empty((80, n))  # the posterior expected loss of each label, in each replicate
    oracle_losses = np.empty((80, n))
    for replicate in range(80):
        X, _ = model.simulate(n, rng)
        expected_states = 2 * gb.filter_proba(X, model) - 1
        labels = label_with_stream(X)
        aligned_labels = labels * np.sign(labels @ expected_states)  # one sign for the whole trace
        losses[replicate] = (1 - aligned_labels * expected_states) / 2
        oracle_losses[replicate] = (1 - np.abs(expected_states)) / 2
    assert_ratio_at_most(losses.mean(axis=1), oracle_losses.mean(axis=1), 1.10)
    assert_ratio_at_most(losses[:, n // 2 :].mean(axis=1), oracle_losses[:, n // 2 :].mean(axis=1), 1.03)


@pytest.mark.parametrize("snr", [0, 0.5])
@pytest.mark.parametrize("rule", ["filter", "barrier"])
def test_online_em_is_independent_of_chunking_and_has_bounded_memory(rule, snr):
    rng = np.random.default_rng(0)
    X, _ = gb.Model([np.sqrt(snr), 0], 0.01).simulate(40_000, rng)
    X[rng.random(len(X)) < 0.05] = np.nan
    X[:3] = np.nan
    chunks = np.split(X, np.sort([1, 2, 2, 3, *rng.integers(len(X), size=200)]))
    unchunked_stream = gb.Stream(rule=rule, standard=True)
    chunked_stream = gb.Stream(rule=rule, standard=True)

    expected_labels = unchunked_stream.update(X)
    labels = np.concatenate([chunked_stream.update(chunk) for chunk in chunks])

    np.testing.assert_array_equal(labels, expected_labels)
    assert chunked_stream.model == unchunked_stream.model
    bytes_per_observation = (2 + 1) * 8  # two channels, and a count or a label
    assert len(pickle.dumps(chunked_stream)) < 5000 * bytes_per_observation


def test_online_em_detects_signal_too_weak_for_one_buffer():
    model = gb.Model(np.full(5, 0.01), 2e-5)
    X, _ = model.simulate(2_000_000, seed=0)
    labels = label_with_stream(X)
    oracle_labels = np.sign(gb.filter_proba(X, model) - 0.5)
    assert gb.hamming_loss(labels[1_000_000:], oracle_labels[1_000_000:]) < 0.05


@pytest.mark.parametrize("rule", ADAPTIVE_ONLINE_RULES)
def test_adaptive_online_labels_do_not_depend_on_later_observations(rule):
    X, _ = gb.Model([0.5, -0.5], 0.01).simulate(6000, seed=0)
    labels = rule(X)
    for prefix_length in (1, 2, 17, 500, 4097):
        with_other_future = np.concatenate([X[:prefix_length], 3 - X[prefix_length:]])
        np.testing.assert_array_equal(rule(with_other_future)[:prefix_length], labels[:prefix_length])


@pytest.mark.parametrize("rule", ADAPTIVE_ONLINE_RULES)
def test_adaptive_online_labels_have_no_label_switching(rule):
    model = gb.Model([0.5, -0.5], 0.01)  # the sign of an estimate depends on which channel seems stronger
    rng = np.random.default_rng(0)
    for _ in range(10):
        X, eta = model.simulate(20_000, rng)
        segment_correlations = (rule(X) * eta).reshape(20, -1).mean(axis=1)
        assert (segment_correlations * segment_correlations[-1] > 0.3).all()
