"""Files that earlier releases stored still open in full. Each subdirectory holds the files of one format."""

import json
import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.design import scenario
from ghmm_bayes.study.storage import parquet, schema

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = Path(__file__).with_name("format_2")
for_every_format = pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2], ids=["format_1", "format_2"])


def test_format_1_study_summary_matches_stored_csv():
    summary = gb.load_results(FORMAT_1 / "study").summary
    expected = pd.read_csv(FORMAT_1 / "study/summary.csv")
    # Format 2 changed how the standard error of a ratio is estimated, and added columns.
    columns = ["tails", "snr", "method", "reference", "replicates", "risk", "risk_se", "ratio", "exact_risk", "seconds"]
    pd.testing.assert_frame_equal(summary[columns], expected[columns], check_dtype=False)


def test_format_2_study_summary_matches_stored_csv():
    summary = gb.load_results(FORMAT_2 / "study").summary
    expected = pd.read_csv(FORMAT_2 / "study/summary.csv").fillna({"caveat": ""})
    pd.testing.assert_frame_equal(summary, expected, check_dtype=False, rtol=1e-12)


@for_every_format
def test_load_results_keeps_every_stored_column(directory):
    stored_rows = pd.read_parquet(directory / "study/replicates.parquet")
    replicates = gb.load_results(directory / "study").replicates
    pd.testing.assert_frame_equal(replicates[stored_rows.columns], stored_rows)


@for_every_format
def test_stored_study_survives_save_and_load(directory, tmp_path):
    results = gb.load_results(directory / "study")
    results.save(tmp_path)
    pd.testing.assert_frame_equal(gb.load_results(tmp_path).summary, results.summary)


def rerun_in_copy(directory, tmp_path):
    """Run a stored study again in a copy of its directory. Return the archived and the new result rows."""
    output_directory = shutil.copytree(directory / "study", tmp_path / "study")
    with pytest.warns(UserWarning, match="ghmm-bayes or a library has changed"):
        results = gb.compare(directory / "study.toml", out=output_directory, progress=False, jobs=1)
    for path in (directory / "study").rglob("*.*"):
        subdirectory = "rows" if path.parent.name == "rows" else "earlier/001"
        assert (output_directory / subdirectory / path.name).read_bytes() == path.read_bytes()
    return gb.load_results(output_directory / "earlier/001").replicates, results.replicates


def test_rerun_of_format_1_study_keeps_files_and_simulates_same_data(tmp_path):
    old_rows, new_rows = rerun_in_copy(FORMAT_1, tmp_path)
    # Since format 2, `fit` estimates differently, and the references know about heavy tails.
    is_changed_reference = np.isfinite(old_rows.tails) & (old_rows.method == old_rows.reference)
    old_rows = old_rows[(old_rows.method != "fit") & ~is_changed_reference]
    paired_rows = old_rows.merge(new_rows, on=["snr", "tails", "replicate", "method"])
    assert len(paired_rows) == len(old_rows) > 0
    assert paired_rows.loss_x.equals(paired_rows.loss_y)


def test_rerun_of_format_2_study_keeps_files_and_reproduces_losses(tmp_path):
    old_rows, new_rows = rerun_in_copy(FORMAT_2, tmp_path)
    columns = ["snr", "delta", "replicate", "method", "loss", "expected_loss", "delay"]
    pd.testing.assert_frame_equal(new_rows[columns], old_rows[columns], rtol=1e-9)


def test_setting_absent_from_stored_study_reads_as_default(monkeypatch):
    monkeypatch.setitem(schema.SETTING_DEFAULTS, "hum", 0.0)
    results = gb.load_results(FORMAT_1 / "study")
    assert (results.replicates.hum == 0).all()
    assert "hum" not in results.summary
    assert set(scenario.OPTIONAL_AXIS_DEFAULTS) < set(
        parquet.read_result_file(FORMAT_1 / "study/replicates.parquet")[0].column_names
    )


@for_every_format
def test_stored_fit_rebuilds_its_model(directory):
    record = json.loads((directory / "fit.json").read_text("utf-8"))
    X = pd.read_csv(directory / "trace.csv").iloc[:, -1]
    expected_proba = pd.read_csv(directory / "labels.csv").proba
    np.testing.assert_allclose(gb.smooth_proba(X, gb.Model(**record["model"])), expected_proba, atol=1e-6)


@for_every_format
def test_stored_posterior_gives_stored_probabilities(directory):
    idata = az.from_netcdf(directory / "posterior.nc")
    assert gb.diagnose(idata).r_hat < 1.05
    np.testing.assert_allclose(gb.posterior_proba(idata), np.loadtxt(directory / "posterior_proba.csv"), atol=1e-6)
