"""Validation of the arguments of `fit`."""

from collections import Counter

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.estimation.api import fit
from tests.estimation.helpers import build_isotropic_model


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        pytest.param(np.c_[np.arange(50), np.ones(50)], {}, "column 2 of the signal is constant", id="constant column"),
        pytest.param([[1.0, 2.0]], {}, "at least 10 non-missing observations; got 1", id="one observation"),
        pytest.param(np.arange(30), {"ar_order": 20}, "ar_order=20", id="too many lags"),
        pytest.param(np.arange(30), {"ar_order": -1}, "ar_order must be", id="negative ar_order"),
        pytest.param(np.arange(30), {"ar_order": 1, "standard": True}, "white noise", id="standard with lags"),
        pytest.param([np.nan] * 30, {}, "every observation in X is missing", id="all missing"),
        pytest.param([np.inf, *range(30)], {}, "infinite", id="infinite value"),
        pytest.param(["a", "b"], {}, "real numbers", id="strings"),
    ],
)
def test_fit_rejects_invalid_input(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **options)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        pytest.param(gb.Model([1, 0.5], 0.02), {}, id="general"),
        pytest.param(gb.Model(2, 0.02, tails=3), {}, id="general, Student noise"),
        pytest.param(gb.Model(1, 0.02, ar=[0.5]), {"ar_order": 1}, id="general, autoregression"),
        pytest.param(gb.Model([1, 0.5], 0.02), {"standard": True}, id="standard"),
        pytest.param(gb.Model([0, 0], 0.02), {"standard": True}, id="standard, no signal"),
        pytest.param(build_isotropic_model(40, 2, 0.02), {}, id="many channels"),
        pytest.param(build_isotropic_model(40, 2, 0.02), {"standard": True}, id="many channels, standard"),
    ],
)
def test_fit_validates_and_scans_its_input_once(model, options, record_validation_calls):
    X, _ = model.simulate(1000, seed=0)
    X[7] = np.nan
    converted_arrays = record_validation_calls("check_array")
    scanned_arrays = record_validation_calls("compute_observed_mask")

    repr(fit(X, lengths=[400, 600], **options))  # the report also runs the checks and the standard errors

    assert len(converted_arrays) == 1
    scan_counts = Counter(array.ctypes.data for array in scanned_arrays)  # by address, so a view counts as its base
    assert scan_counts[X.ctypes.data] == 1
    assert max(scan_counts.values()) == 1
