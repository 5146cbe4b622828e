import pandas as pd
import pytest

import ghmm_bayes as gb
from tests.study.helpers import run_small_study


@pytest.fixture(scope="module")
def sign_study():
    return run_small_study(d=1, methods=["sign"], metrics=["delay"])


@pytest.fixture(scope="module")
def reseeded_study():
    return run_small_study(d=1, methods=["sign"], seed=1)


def test_join_results_equals_study_of_all_cells_and_methods(sign_study):
    other_method_study = run_small_study(d=1, methods=["online_window"])
    other_cell_study = run_small_study(d=1, snr=2, methods=["sign", "online_window"])
    complete_study = run_small_study(d=1, snr=[1, 2], methods=["sign", "online_window"])

    joined = gb.join_results(sign_study, other_method_study, other_cell_study)

    columns = ["snr", "method", "replicates", "risk", "ratio", "ratio_se"]
    pd.testing.assert_frame_equal(joined.summary[columns], complete_study.summary[columns])
    assert joined.summary.delay.notna().sum() == 2  # sign and its reference method, in the first study only


def test_join_results_rejects_shared_cell_with_different_data(sign_study, reseeded_study):
    with pytest.raises(ValueError, match="names="):
        gb.join_results(sign_study, reseeded_study)


def test_join_results_with_names_can_be_saved_and_loaded(sign_study, reseeded_study, tmp_path):
    joined = gb.join_results(sign_study, reseeded_study, names=["first", "second"])

    joined.save(tmp_path)

    loaded = gb.load_results(tmp_path)
    assert loaded.summary.study.tolist() == ["first", "first", "second", "second"]
    assert loaded.design["joined"] == [sign_study.design, reseeded_study.design]
    assert b"/Type3" not in (tmp_path / "risk.pdf").read_bytes()
