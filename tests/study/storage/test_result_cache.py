"""A study reuses the stored result rows that are still valid, and no others."""

import json
from dataclasses import replace

import numpy as np
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.storage.parquet import read_result_file, write_result_file
from tests.study.helpers import run_study


def run_short_study(**options):
    return run_study(**{"n": 200, "snr": 1, "delta": 0.05, **options})


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.usefixtures("skip_report_files")
def test_result_cache_computes_only_missing_rows(tmp_path):
    log_path = tmp_path / "calls.log"

    def log_call(X, variant=0):
        with log_path.open("a") as log_file:
            log_file.write(".")
        return np.ones(len(X))

    def count_new_calls(variants, **options):
        log_path.write_text("")
        run_short_study(methods=[{"method": log_call, "sweep": {"variant": variants}}, "sign"], out=tmp_path, **options)
        return len(log_path.read_text())

    assert count_new_calls([1], replicates=3, metrics=["delay"]) == 3
    assert count_new_calls([1], replicates=5, metrics=["delay"]) == 2  # two more replicates
    assert count_new_calls([1], replicates=2) == 0  # fewer replicates and metrics
    assert count_new_calls([1, 2], replicates=2) == 2  # one more method
    assert count_new_calls([2], replicates=2, snr=None, cells=[{"snr": 2}, {"snr": 1}]) == 2  # one more cell
    assert count_new_calls([1], replicates=2, metrics=["false_flips"]) == 2  # a new metric needs the unstored labels


@pytest.mark.usefixtures("skip_report_files")
def test_result_cache_retries_failed_rows_on_same_data(tmp_path, monkeypatch):
    def label_with_library(X):
        import not_yet_installed

        return not_yet_installed.sign(X[:, 0])

    options = {"replicates": 3, "methods": [label_with_library]}
    assert run_short_study(**options, out=tmp_path).summary.failures[1] == 3

    install_directory = tmp_path / "site-packages"
    install_directory.mkdir()
    (install_directory / "not_yet_installed.py").write_text("from numpy import sign")
    monkeypatch.syspath_prepend(install_directory)
    retried_results = run_short_study(**options, out=tmp_path)

    assert not retried_results.summary.failures.any()
    assert retried_results.replicates.loss.equals(run_short_study(**options).replicates.loss)


@pytest.mark.usefixtures("skip_report_files")
def test_result_cache_ignores_rows_of_changed_method_or_seed(tmp_path):
    def build_method(threshold):
        return gb.method(lambda X: np.where(X[:, 0] > threshold, 1, -1), name="rule")

    def assert_recomputed(expected_warning, **options):
        with pytest.warns(UserWarning, match=expected_warning):
            results = run_short_study(replicates=4, **options, out=tmp_path)
        assert results.replicates.loss.equals(run_short_study(replicates=4, **options).replicates.loss)

    original_results = run_short_study(replicates=3, methods=[build_method(0)], out=tmp_path)

    assert_recomputed("rule has changed", methods=[build_method(1)])
    assert_recomputed("another seed", methods=[build_method(0)], seed=1)

    # The original rows are still stored: even their run times are equal.
    reverted_results = run_short_study(replicates=3, methods=[build_method(0)], out=tmp_path)
    assert reverted_results.replicates.equals(original_results.replicates)


@pytest.mark.usefixtures("skip_report_files")
def test_result_cache_ignores_rows_of_changed_generator_or_metric(tmp_path):
    def compute_rows(noise_scale, metric_value, out=None):
        def add_noise(model, n, rng):
            X, eta = model.simulate(n, rng)
            return X + noise_scale * rng.normal(size=X.shape), eta

        metrics = [lambda labels, eta: metric_value]
        results = run_short_study(replicates=3, methods=["sign"], generator=add_noise, metrics=metrics, out=out)
        return results.replicates.drop(columns="seconds")

    def assert_recomputed(expected_warning, **options):
        with pytest.warns(UserWarning, match=expected_warning):
            rows = compute_rows(**options, out=tmp_path)
        assert rows.equals(compute_rows(**options))

    compute_rows(noise_scale=0, metric_value=1, out=tmp_path)

    assert_recomputed("generator add_noise has changed", noise_scale=2, metric_value=1)
    assert_recomputed("metric <lambda> has changed", noise_scale=2, metric_value=5)


def test_different_study_archives_previous_output_files_once(tmp_path):
    first_results = run_short_study(replicates=2, methods=["sign"], out=tmp_path)
    first_files = read_files(tmp_path)

    for _ in range(2):
        run_short_study(replicates=2, methods=["viterbi"], out=tmp_path)

    [archive_directory] = (tmp_path / "earlier").iterdir()
    assert read_files(archive_directory) == first_files
    assert gb.load_results(archive_directory).replicates.equals(first_results.replicates)
    assert "viterbi" in (tmp_path / "summary.csv").read_text()


@pytest.fixture
def stored_study(tmp_path, skip_report_files):
    """Run a study in `tmp_path`, and return its results and the path of one file of its result rows."""
    results = run_short_study(replicates=2, methods=["sign"], out=tmp_path)
    return results, next((tmp_path / "rows").iterdir())


def test_result_file_records_library_versions(stored_study):
    results, result_path = stored_study
    _, metadata = read_result_file(result_path)
    assert json.dumps(metadata.versions) == json.dumps(results.design["versions"])


def test_result_cache_rejects_file_of_newer_format(stored_study, tmp_path):
    _, result_path = stored_study
    rows, metadata = read_result_file(result_path)
    write_result_file(result_path, rows, replace(metadata, format_version=99))
    with pytest.raises(ValueError, match="upgrade"):
        run_short_study(methods=["sign"], out=tmp_path)


def test_result_cache_names_truncated_file(stored_study, tmp_path):
    _, result_path = stored_study
    result_path.write_bytes(result_path.read_bytes()[:100])
    with pytest.raises(ValueError, match=result_path.name):
        run_short_study(methods=["sign"], out=tmp_path)
