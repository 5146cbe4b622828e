"""``ghmm-bayes cluster``, and the files that it writes."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import arviz as az
import numpy as np
import pandas as pd
import pytest

import ghmm_bayes as gb
from ghmm_bayes.cli import main
from tests.cli.helpers import SAMPLING_RATE, write_recording

FORMAT_2_DIRECTORY = Path(__file__).parents[1] / "released" / "format_2"


class ClusterOutput(NamedTuple):
    report: str
    labels: pd.DataFrame
    dwells: pd.DataFrame
    fit: dict[str, Any]


def run_cluster(*arguments, output_directory=Path("output")):
    """Run the command, assert that it succeeds, and return what it printed and wrote."""
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        status = main(["cluster", *(str(argument) for argument in arguments), "--out", str(output_directory)])
    assert status == 0
    return ClusterOutput(
        report=stdout.getvalue(),
        labels=pd.read_csv(output_directory / "labels.csv"),
        dwells=pd.read_csv(output_directory / "dwells.csv"),
        fit=json.loads((output_directory / "fit.json").read_text(encoding="utf-8")),
    )


class TwoFileRun(NamedTuple):
    X: np.ndarray  # of both files
    first_file_states: np.ndarray
    output: ClusterOutput


@pytest.fixture(scope="module")
def two_file_run(tmp_path_factory):
    """Cluster files of 3000 and 1000 rows. A spreadsheet would evaluate the name of the first as a formula."""
    directory = tmp_path_factory.mktemp("two_files")
    first_X, first_states = write_recording(directory / "=a.csv")
    second_X, _ = write_recording(directory / "b.csv", n=1000, seed=1)
    output = run_cluster(directory / "=a.csv", directory / "b.csv", "--truth", "state", output_directory=directory)
    return TwoFileRun(np.concatenate([first_X, second_X]), first_states, output)


def test_labels_file_has_escaped_source_of_each_row(two_file_run):
    assert two_file_run.output.labels.source.value_counts().to_dict() == {"'=a.csv": 3000, "b.csv": 1000}


def test_labels_file_recovers_true_states(two_file_run):
    first_file_labels = two_file_run.output.labels.label[:3000]
    assert (first_file_labels != two_file_run.first_file_states).mean() < 0.01


def test_dwells_file_is_run_length_encoding_of_labels(two_file_run):
    _, labels, dwells, fit = two_file_run.output
    np.testing.assert_array_equal(np.repeat(dwells.label, dwells.length), labels.label)
    # Each of the two traces has one more dwell than flips, and its first and last dwells are incomplete.
    assert len(dwells) == fit["flips"] + 2
    assert dwells.complete.sum() == len(dwells) - 4


def test_fit_file_has_model_that_reproduces_probabilities(two_file_run):
    model = gb.Model(**two_file_run.output.fit["model"])
    expected = gb.smooth_proba(two_file_run.X, model, lengths=[3000, 1000])
    np.testing.assert_allclose(two_file_run.output.labels.proba, expected)


def test_fit_file_has_levels_in_units_of_data(two_file_run):
    assert two_file_run.output.fit["levels"] == pytest.approx([5e-9, 9e-9], abs=1.5e-10)


def test_transition_rates_give_fitted_flip_probability(two_file_run):
    output = two_file_run.output
    up_rate, down_rate = np.array(output.fit["rates"]) / SAMPLING_RATE
    total_rate = up_rate + down_rate
    up_probability = up_rate / total_rate * -np.expm1(-total_rate)
    assert up_probability == pytest.approx(output.fit["delta"][0])
    assert "rate up, per s" in output.report


def test_transition_rates_have_no_upper_limit_under_weak_evidence(tmp_path):
    X, _ = gb.Model(0, 0.5, ar=[0.7]).simulate(300, seed=0)
    np.savetxt(tmp_path / "noise.csv", X)
    output = run_cluster(tmp_path / "noise.csv", "--rate", 100, output_directory=tmp_path / "output")
    assert output.fit["evidence"] == "weak"
    rates = [row for row in output.fit["estimates"] if row["quantity"].startswith("rate")]
    assert [(row["low"], row["high"]) for row in rates] == [(0, None), (0, None)]  # JSON has no infinity


def test_methods_are_scored_against_truth(two_file_run):
    errors = {row["method"]: row["error"] for row in two_file_run.output.fit["methods"]}
    assert errors["fit"] < errors["online_window"] < 0.05


def collect_keys(value):
    """Return the nested keys of a JSON value, in order, with None in place of each scalar or list of scalars."""
    if isinstance(value, dict):
        return [(key, collect_keys(item)) for key, item in value.items()]
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [collect_keys(item) for item in value]
    return None


def test_output_files_have_keys_and_columns_of_format_2():
    output = run_cluster(FORMAT_2_DIRECTORY / "trace.csv", "--rate", 100)
    released_fit = json.loads((FORMAT_2_DIRECTORY / "fit.json").read_text(encoding="utf-8"))
    assert output.fit["format"] == 2
    assert collect_keys(output.fit) == collect_keys(released_fit)
    for table_key, name_key in [("estimates", "quantity"), ("checks", "name"), ("methods", "method")]:
        assert [row[name_key] for row in output.fit[table_key]] == [row[name_key] for row in released_fit[table_key]]
    assert list(output.labels) == list(pd.read_csv(FORMAT_2_DIRECTORY / "labels.csv"))
    assert list(output.dwells) == ["source", "label", "first_row", "length", "complete", "duration"]


def test_gap_is_fitted_as_missing_observations_but_omitted_from_output():
    X, _ = gb.Model(0.8, 0.01).simulate(4000, seed=0)
    table = pd.DataFrame({"t (s)": np.arange(4000) / 10, "x": X[:, 0]})
    recorded_indices = np.r_[:700, 702:1500, 3000:4000]  # a short gap and a long one
    table.iloc[recorded_indices].to_csv("gaps.csv", index=False)
    table.assign(x=table.x.iloc[recorded_indices]).to_csv("missing_values.csv", index=False)

    _, labels, dwells, fit = run_cluster("gaps.csv")
    reference = run_cluster("missing_values.csv")

    np.testing.assert_array_equal(labels.proba, reference.labels.proba[recorded_indices])
    np.testing.assert_array_equal(np.repeat(dwells.label, dwells.length), labels.label)
    np.testing.assert_array_equal(dwells.first_row, 1 + dwells.length.cumsum() - dwells.length)
    assert dwells.complete.sum() == len(dwells) - 4  # the ends of the trace and of the long gap censor one dwell each
    assert dwells.duration.sum() == pytest.approx(250)
    assert fit["expected_error"] == pytest.approx(np.minimum(labels.proba, 1 - labels.proba).mean())
    assert fit["lengths"] == [len(recorded_indices)]
    assert fit["flips"] == np.count_nonzero(np.diff(labels.label))


def test_posterior_is_saved_and_agrees_with_fit():
    write_recording("a.csv", n=500)
    output = run_cluster("a.csv", "--columns", "2", "--posterior")
    idata = az.from_netcdf("output/posterior.nc")

    assert np.abs(gb.posterior_proba(idata, draws=100) - output.labels.proba).mean() < 0.01
    assert "No problem found" in output.report
    summary = output.fit["posterior"]
    assert list(summary) == "estimates held_fixed r_hat ess_bulk ess_tail divergences bfmi ok verdict".split()
    assert list(summary["estimates"][0]) == ["posterior", "mean", "sd", "low", "high"]


def test_earlier_posterior_is_archived():
    write_recording("a.csv", n=500)
    Path("posterior.nc").write_text("earlier")
    run_cluster("a.csv", "--columns", "2", output_directory=Path())
    assert not Path("posterior.nc").exists()
    assert Path("earlier/001/posterior.nc").read_text() == "earlier"


def test_pure_noise_gives_no_evidence_and_no_posterior(capsys):
    np.save("noise.npy", np.random.default_rng(0).normal(size=2000))
    assert main(["cluster", "noise.npy", "--posterior"]) == 0
    assert "No evidence of two states" in capsys.readouterr().out
    assert (pd.read_csv("ghmm-clusters/labels.csv").proba == 0.5).all()
    assert not Path("ghmm-clusters/posterior.nc").exists()
