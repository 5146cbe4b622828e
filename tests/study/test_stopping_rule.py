import pytest

from tests.study.helpers import assert_equal_except_seconds, get_method_summary, run_study

PRECISION = 0.01
MAX_REPLICATES = 3000
GRID = {"n": 2000, "snr": [0.5, 4], "delta": 0.01, "methods": ["online_barrier", "offline_window", "hmmlearn"]}


@pytest.fixture(scope="module")
def results():
    return run_study(**GRID, precision=PRECISION, replicates=MAX_REPLICATES)


@pytest.mark.usefixtures("skip_report_files")
def test_stopping_rule_is_independent_of_jobs_and_cached_rows(results, tmp_path):
    run_study(**GRID, replicates=77, out=tmp_path)

    resumed_results = run_study(**GRID, precision=PRECISION, replicates=MAX_REPLICATES, out=tmp_path, jobs=2)

    assert_equal_except_seconds(results.replicates, resumed_results.replicates)


def test_stopping_rule_stops_each_method_and_cell_at_requested_precision(results):
    summary = results.summary.set_index("method").loc[["online_barrier", "offline_window"]]

    assert (summary.ratio_se <= PRECISION * summary.ratio).all()
    assert (summary.differing >= 50).all()
    assert summary.replicates.nunique() == 4


def test_stopping_rule_runs_method_equal_to_its_reference_to_limit(results):
    summary = get_method_summary(results, "hmmlearn")

    assert summary.replicates.tolist() == [MAX_REPLICATES, MAX_REPLICATES]
    assert summary.ratio_se.isna().all()
    assert (summary.ratio_high > 1).all()


def test_unreached_precision_is_reported():
    results = run_study(n=500, snr=1, delta=0.02, methods=["sign"], precision=1e-4, replicates=99)

    assert "reached the replicate limit before the requested precision" in repr(results)
