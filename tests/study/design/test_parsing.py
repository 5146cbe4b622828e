"""Validation of the arguments of `compare`. A *cell* is one combination of the settings of the simulation."""

import numpy as np
import pytest

import ghmm_bayes as gb
from tests.study.helpers import run_small_study

INVALID_METHODS = {
    "misspelled name": (["ofline_window"], "did you mean 'offline_window'"),
    "misspelled option": ([{"method": "online_window", "K": 3}], "did you mean 'k'"),
    "option out of range": ([{"method": "online_window", "k": 0}], "k must be"),
    "non-boolean option": ([{"method": "offline_window", "gate": "no"}], "true or false"),
    "undeclared oracle": ([lambda X, model: 1], "oracle=True"),
    "duplicate name": ([lambda X: 1, lambda X: 2], "2 methods are named"),
    "built-in name": ([gb.method(lambda X: 1, name="bayes_online")], "built-in"),
    "missing module": (["no_such_module:rule"], "cannot import"),
    "empty list": ([], "empty"),
    "swept option out of range": ([{"method": "online_window", "sweep": {"k": [2, 0]}}], "k must be"),
    "fixed and swept option": ([{"method": "online_window", "k": 1, "sweep": {"k": [2]}}], "both fixed and swept"),
}
INVALID_SETTINGS = {
    "misspelled key": ({"replicate": 5}, "did you mean 'replicates'"),
    "misspelled metric": ({"metrics": ["dealy"]}, "did you mean 'delay'"),
    "metric signature": ({"metrics": [lambda labels: 1]}, "cannot be called"),
    "metric with column name": ({"metrics": [{"metric": "delay", "name": "risk"}]}, "name of a column"),
    "setting overridden by all cells": ({"cells": [{"n": 100}]}, "every element of cells overrides it"),
    "misspelled cell key": ({"cells": [{"tials": 3}]}, "did you mean 'tails'"),
    "generator signature": ({"generator": lambda model, n: 1}, "cannot be called"),
    "unset generator parameter": ({"generator": lambda model, n, rng, shape: 1}, "no default"),
    "generator with tails": ({"generator": lambda model, n, rng: 1, "tails": 4}, "built-in noise"),
    "zero timeout": ({"timeout": 0}, "timeout must be"),
    "nan snr": ({"snr": np.nan}, "snr must be"),
    "delta of 1": ({"delta": [0.1, 1]}, "delta must be"),
    "flip probability above 1": ({"delta": 0.5, "flip_ratio": 9}, "out of range"),
    "fractional n": ({"n": 10.5}, "n must be"),
    "replicate exceeds memory": ({"n": 10**10, "d": 1000}, "GiB"),
    "result rows exceed memory": ({"replicates": 10**12}, "GiB"),
}


def assert_rejected_before_any_output(options, message, output_directory):
    with pytest.raises(ValueError, match=message):
        run_small_study(**options, out=output_directory)
    assert not output_directory.exists()


@pytest.mark.parametrize(("methods", "message"), INVALID_METHODS.values(), ids=INVALID_METHODS)
def test_build_design_rejects_invalid_methods(methods, message, tmp_path):
    assert_rejected_before_any_output({"methods": methods}, message, tmp_path / "out")


@pytest.mark.parametrize(("settings", "message"), INVALID_SETTINGS.values(), ids=INVALID_SETTINGS)
def test_build_design_rejects_invalid_settings(settings, message, tmp_path):
    assert_rejected_before_any_output({"methods": ["sign"], **settings}, message, tmp_path / "out")


def test_build_design_suggests_no_method_for_dissimilar_name():
    with pytest.raises(ValueError, match=r"'wavelet'\. Valid"):
        gb.compare(methods=["wavelet"])
