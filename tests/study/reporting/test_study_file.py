"""The study file in a report reproduces the study."""

import tomllib

import numpy as np
import pandas as pd
from scipy import stats

import ghmm_bayes as gb
from ghmm_bayes.cli import main
from tests.study.helpers import assert_equal_except_seconds, get_method_summary, read_report_study_file, run_small_study

CUSTOM_MODULE = """
import numpy as np

def laplace(model, n, rng, scale=1, kind="plain"):
    _, eta = model.simulate(n, rng)
    return np.outer(eta, model.theta) + rng.laplace(scale=scale, size=(n, model.d)), eta

def shifted(X, model, c=0.0):
    return {"proba": 1 / (1 + np.exp(c - 2 * X @ model.theta))}

def positive_fraction(labels, eta):
    return np.mean(labels > 0)
"""
CUSTOM_STUDY = """
generator = "custom_functions:laplace"
cells = [{ n = 400, delta = 0.05, scale = 0.5 }, { n = 4000, delta = 0.005, kind = "other" }]
snr = 1
d = 1
metrics = ["brier", "custom_functions:positive_fraction"]
methods = ["sign", { method = "custom_functions:shifted", online = true, oracle = true, sweep = { c = [0, 1] } }]
timeout = 60
"""


def test_report_study_file_reproduces_builtin_methods(tmp_path):
    methods = [{"method": "online_window", "k": 3}, {"method": "fit", "replicates": 2}]
    results = run_small_study(tails=[np.inf, 5], methods=methods, seed=3, out=tmp_path)
    study_text = read_report_study_file(tmp_path)
    study_path = tmp_path / "study.toml"
    study_path.write_text(study_text, encoding="utf-8-sig", newline="\r\n")  # as a Windows editor may save it

    reproduced_results = gb.compare(study_path, progress=False, jobs=1)

    assert tomllib.loads(study_text)["seed"] == 3
    assert_equal_except_seconds(reproduced_results.summary, results.summary)
    pd.testing.assert_frame_equal(gb.load_results(tmp_path).summary, results.summary)


def test_report_study_file_reproduces_custom_functions_run_from_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom_functions.py").write_text(CUSTOM_MODULE)
    (tmp_path / "study.toml").write_text(CUSTOM_STUDY)

    assert main(["compare", "study.toml", "--set", "replicates=30", "--out", "out"]) == 0

    results = gb.load_results("out")
    assert_custom_study_has_expected_summary(results)
    (tmp_path / "reproduced.toml").write_text(read_report_study_file(tmp_path / "out"))
    reproduced_results = gb.compare("reproduced.toml", progress=False)
    assert_equal_except_seconds(reproduced_results.replicates, results.replicates)


def assert_custom_study_has_expected_summary(results):
    """Assert that the generator, cells, sweep and metrics of `CUSTOM_STUDY` all took effect."""
    sign = get_method_summary(results, "sign")
    unshifted = get_method_summary(results, "shifted(c=0)")
    shifted = get_method_summary(results, "shifted(c=1)")

    assert not results.summary.reference_is_bayes.any()
    assert results.summary.exact_risk.isna().all()
    assert sign.scale.tolist() == [0.5, 1]
    assert sign.kind.tolist() == ["plain", "other"]
    assert (abs(sign.risk - stats.laplace.cdf(-1, scale=[0.5, 1])) < 4.5 * sign.risk_se).all()

    assert unshifted.c.tolist() == [0, 0]
    assert unshifted.risk.tolist() == sign.risk.tolist()

    assert (shifted.positive_fraction < sign.positive_fraction).all()
    assert sign.brier.isna().all()  # sign returns no probabilities
    assert unshifted.brier_se.notna().all()
