"""Column names, digests and seeds are those of release 0.2.0, which wrote the files in tests/released/format_2."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.design.scenario import Scenario
from ghmm_bayes.study.evaluation.method_output import Outcome
from ghmm_bayes.study.storage import schema
from tests.study.helpers import run_study

RELEASED_DIRECTORY = Path(__file__).parents[2] / "released" / "format_2"
RELEASED_ROWS_PATH = RELEASED_DIRECTORY / "study" / "replicates.parquet"


@pytest.fixture(scope="module")
def rerun_results():
    return gb.compare(RELEASED_DIRECTORY / "study.toml", jobs=1, progress=False)


def test_result_rows_have_released_columns_digests_and_losses(rerun_results):
    released_rows = pd.read_parquet(RELEASED_ROWS_PATH)
    rows = rerun_results.replicates

    assert rows.dtypes.to_dict() == released_rows.dtypes.to_dict()
    assert list(rows) == list(released_rows)
    exact_columns = ["data", "replicate", "method", "reference", "status", "flips"]
    pd.testing.assert_frame_equal(rows[exact_columns], released_rows[exact_columns])
    # In the cells with few flips, the expected loss depends on the seed of the posterior paths.
    oracle_rows = rows.method != "fit"
    pd.testing.assert_frame_equal(
        rows[oracle_rows][schema.LOSS_COLUMNS], released_rows[oracle_rows][schema.LOSS_COLUMNS]
    )


def test_summary_has_released_columns(rerun_results):
    assert list(rerun_results.summary) == list(pd.read_csv(RELEASED_DIRECTORY / "study" / "summary.csv"))


def test_metadata_has_released_keys_and_values(rerun_results):
    def remove_version_dependent_values(design):
        methods = [{**method, "function": None, "fingerprint": None} for method in design["methods"]]
        return {**design, "versions": list(design["versions"]), "methods": methods}

    released_design = json.loads(pq.read_schema(RELEASED_ROWS_PATH).metadata[b"ghmm_bayes"])

    assert remove_version_dependent_values(rerun_results.design) == remove_version_dependent_values(released_design)


def test_outcome_fields_match_stored_columns():
    assert list(Outcome._fields) == list(schema.OUTCOME_DEFAULTS)
    np.testing.assert_equal(list(Outcome()), list(schema.OUTCOME_DEFAULTS.values()))


def test_caveats_have_released_text():
    assert schema.CAVEAT_FEW_ERRORS == "too few errors or replicates"
    assert schema.CAVEAT_FEW_DIFFERENCES == "too few replicates differ from the reference"
    assert schema.CAVEAT_PRECISION_NOT_REACHED == "the replicates ran out before the precision was reached"


def test_data_digest_of_misspecified_cell_hashes_released_text():
    results = run_study(n=10, d=2, snr=1, delta=0.1, told_angle=30, seed=7, methods=["sign"], replicates=1)

    text = "('[10.0, 2.0, 1.0, 0.1, inf, 0.0, 1.0]', Told(snr_factor=1.0, delta_factor=1.0, angle=30.0), 7, '')"
    assert results.replicates.data[0] == hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize(
    ("label", "expected_suffix"),
    [
        pytest.param("my_method", "my_method", id="method"),
        pytest.param(schema.GENERATOR_SEED_LABEL, "", id="generator"),
        pytest.param(schema.POSTERIOR_PATHS_SEED_LABEL, " paths", id="posterior paths"),
        pytest.param(schema.METRIC_SEED_LABEL_TEMPLATE.format(name="my_metric"), " the metric my_metric", id="metric"),
    ],
)
def test_seed_hashes_released_text(label, expected_suffix):
    scenario = Scenario(n=10, d=2, snr=1, delta=0.1, generator_options=(("shape", 3),))

    seed = scenario.compute_seed(label, seed=7, replicate_index=5)

    text = f"[10.0, 2.0, 1.0, 0.1, inf, 0.0, 1.0, ('shape', 3.0)] 7 5 {expected_suffix}"
    assert seed.astype("<u4").tobytes() == hashlib.shake_256(text.encode()).digest(16)
