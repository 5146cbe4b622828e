import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from tests.example_models import INDEPENDENT_NOISE_MODELS

MODEL = gb.Model([0.3, 0.4], 0.01)


@pytest.mark.parametrize(
    ("X", "lengths", "message"),
    [
        pytest.param([], None, "empty", id="empty"),
        pytest.param(np.ones((4, 3)), None, "3 column", id="channel_count"),
        pytest.param([[1, 2], [3]], None, "rectangular", id="ragged"),
        pytest.param([["a", "b"]], None, "real numbers", id="text"),
        pytest.param([[1, 2], [np.inf, 0]], None, r"X\[1\] is infinite", id="infinite"),
        pytest.param([[np.inf, -np.inf]], None, "infinite", id="infinities_that_cancel"),
        pytest.param(np.ones((4, 2), complex), None, "real numbers", id="complex"),
        pytest.param(np.ones((4, 2)), [1, 2], "sum to 3", id="lengths_sum"),
        pytest.param(np.ones((4, 2)), [4, 0], "positive", id="empty_trace"),
    ],
)
@pytest.mark.parametrize("function_name", ["smooth_proba", "online_window", "log_likelihood"])
def test_public_functions_reject_invalid_data(function_name, X, lengths, message):
    with pytest.raises(ValueError, match=message):
        getattr(gb, function_name)(X, MODEL, lengths=lengths)


@pytest.mark.parametrize(
    ("model_name", "X", "lengths", "message"),
    [
        pytest.param("negative_binomial", [1, 2.5], None, r"X\[1\] contains 2.5, but .* counts", id="fractional_count"),
        pytest.param("lognormal_gains", [1, -1], None, "positive values", id="negative_lognormal"),
        pytest.param("lognormal_gains", [1, 1], [1, 1], "gains has values for 1 traces", id="gain_count"),
    ],
)
def test_transform_observations_rejects_data_outside_model(model_name, X, lengths, message):
    with pytest.raises(ValueError, match=message):
        gb.smooth_proba(X, INDEPENDENT_NOISE_MODELS[model_name], lengths=lengths)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(np.asarray, id="int64"),
        pytest.param(np.ndarray.tolist, id="list"),
        pytest.param(pd.DataFrame, id="data_frame"),
        pytest.param(lambda X: pd.DataFrame(X, dtype="Int64"), id="nullable_data_frame"),
        pytest.param(lambda X: X.astype("f4"), id="float32"),
        pytest.param(lambda X: X.astype(">i2"), id="big_endian_int16"),
    ],
)
def test_container_and_dtype_do_not_change_result(convert):
    X = np.random.default_rng(0).integers(-3, 4, (50, 2))
    np.testing.assert_array_equal(gb.smooth_proba(convert(X), MODEL), gb.smooth_proba(X.astype(float), MODEL))


def test_one_dimensional_array_is_one_channel():
    X = np.random.default_rng(0).integers(-3, 4, (50, 1))
    model = gb.Model(1, 0.1)
    np.testing.assert_array_equal(gb.smooth_proba(X[:, 0], model), gb.smooth_proba(X, model))


@pytest.mark.parametrize(
    "apply_mask",
    [
        pytest.param(np.ma.array, id="masked_array"),
        pytest.param(lambda X, mask: np.where(mask, np.nan, X), id="nan"),
        pytest.param(lambda X, mask: pd.DataFrame(X).astype("Float64").mask(mask), id="pandas_na"),
    ],
)
def test_masked_cell_makes_observation_missing(apply_mask):
    X, _ = MODEL.simulate(30, seed=0)
    mask = np.zeros(X.shape, bool)
    mask[7, 1] = True
    uninformative_X = X.copy()
    uninformative_X[7] = 0  # a log-likelihood ratio of 0
    expected = gb.smooth_proba(uninformative_X, MODEL)
    np.testing.assert_array_equal(gb.smooth_proba(apply_mask(X, mask=mask), MODEL), expected)
