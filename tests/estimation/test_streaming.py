"""`Stream` under a known model, and the validation of its input. test_online_em.py tests its estimates."""

import pickle

import numpy as np
import pytest

import ghmm_bayes as gb


def label_by_filter(X, model):
    return np.where(gb.filter_proba(X, model) >= 0.5, 1, -1)


BATCH_RULES = {"filter": label_by_filter, "window": gb.online_window, "barrier": gb.online_barrier}


@pytest.mark.parametrize("rule", BATCH_RULES)
@pytest.mark.parametrize(
    "model",
    [
        pytest.param(gb.Model(0.3, 0.01), id="one channel"),
        pytest.param(gb.Model([0.3, 0.1], (0.01, 0.05), ar=[0.3, 0.1], start=0.2), id="autoregression"),
        pytest.param(gb.Model([0.1] * 9, 0.01), id="9 channels"),
    ],
)
def test_stream_labels_equal_batch_labels_for_any_chunking(rule, model):
    n = 3000
    rng = np.random.default_rng(0)
    X, _ = model.simulate(n, rng)
    X = X.round()  # integers give ties, which any difference in rounding would break differently
    X[rng.random(n) < 0.02] = np.nan
    expected_labels = BATCH_RULES[rule](X, model)

    for split_indices in (np.sort(rng.integers(0, n, 400)), [1, 2, 1500], []):
        stream = gb.Stream(model, rule)
        labels = np.concatenate([stream.update(chunk) for chunk in np.split(X, split_indices)])
        np.testing.assert_array_equal(labels, expected_labels)

    stream = gb.Stream(model, rule)
    single_labels = [stream.update(observation.squeeze())[0] for observation in X[:200]]
    assert single_labels == expected_labels[:200].tolist()


@pytest.mark.parametrize("rule", BATCH_RULES)
def test_stream_memory_is_constant(rule):
    model = gb.Model(0.5, 0.01, ar=[0.2])
    X, _ = model.simulate(50_000, seed=0)
    stream = gb.Stream(model, rule)
    stream.update(X[:1000])
    initial_size = len(pickle.dumps(stream))
    stream.update(X[1000:])
    assert len(pickle.dumps(stream)) == initial_size


@pytest.mark.parametrize("rule", BATCH_RULES)
def test_stream_is_unchanged_by_rejected_chunk(rule):
    model = gb.Model(0.5, 0.01, ar=[0.2])
    X, _ = model.simulate(1000, seed=0)
    stream = gb.Stream(model, rule)
    stream.update(X)
    serialized_stream = pickle.dumps(stream)
    with pytest.raises(ValueError, match="infinite"):
        stream.update([0.0, np.inf])
    assert pickle.dumps(stream) == serialized_stream


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        pytest.param([[1, 2], [np.inf, 0]], "infinite", id="infinite value"),
        pytest.param(np.ones((4, 3)), "3 column", id="wrong number of channels"),
    ],
)
def test_standard_stream_is_unchanged_by_rejected_chunk(chunk, message):
    stream = gb.Stream(standard=True)
    stream.update(np.ones((5, 2)))
    with pytest.raises(ValueError, match=message):
        stream.update(chunk)
    assert stream.seen == 5


def test_standard_stream_rejects_ambiguous_first_chunk():
    stream = gb.Stream(standard=True)
    with pytest.raises(ValueError, match="one observation or one channel"):
        stream.update([1, 2])
    stream.update(np.ones((5, 2)))
    assert stream.seen == 5


def test_stream_requires_model_or_standard():
    with pytest.raises(ValueError, match="either a model"):
        gb.Stream()


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"model": gb.Model(1, 0.01, ar=[0.2])}, id="linear model"),
        pytest.param({"model": gb.Model(1, 0.01, tails=4)}, id="Student noise"),
        pytest.param({"standard": True}, id="standard"),
    ],
)
def test_stream_update_validates_its_chunk_once(options, record_validation_calls):
    X, _ = gb.Model(1, 0.01).simulate(1000, seed=0)
    stream = gb.Stream(**options)
    converted_arrays = record_validation_calls("check_array")
    stream.update(X)
    assert len(converted_arrays) == 1
