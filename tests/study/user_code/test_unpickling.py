"""Imports inside a user function are discovered when they run, however the module is named."""

import importlib
import pickle

import pytest

import ghmm_bayes as gb
from tests.study.user_code.helpers import SMALL_STUDY, build_method_specs, infer_window_widths

pytestmark = pytest.mark.usefixtures("skip_report_files")


def via_computed_name(X, model, variant="a"):
    return gb.online_window(X, model, importlib.import_module(f"plugin_{variant}").WIDTH)


def via_unpickled_class(X, model):
    saved_class = pickle.loads(b"csaved_models\nWindow\n.")  # a pickled reference to saved_models.Window
    return gb.online_window(X, model, saved_class.width)


def via_untaken_branch(X, model, use_gpu=False):
    if use_gpu:
        import gpu_backend

        return gpu_backend.label(X)
    return gb.online_window(X, model, 6)


def test_edit_of_dynamically_imported_module_recomputes_rows(tmp_path, monkeypatch):
    def run_and_infer_widths(width):
        (tmp_path / "plugin_a.py").write_text(f"WIDTH = {width}")
        (tmp_path / "saved_models.py").write_text(f"class Window: width = {width}")
        methods = build_method_specs([via_computed_name, via_unpickled_class])
        return infer_window_widths(gb.compare(**SMALL_STUDY, methods=methods, out="out", jobs=1).replicates)

    monkeypatch.chdir(tmp_path)

    assert run_and_infer_widths(1) == {"via_computed_name": 1, "via_unpickled_class": 1}
    with pytest.warns(UserWarning, match="has changed"):
        assert run_and_infer_widths(6) == {"via_computed_name": 6, "via_unpickled_class": 6}


def test_import_in_untaken_branch_is_not_executed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpu_backend.py").write_text("open('backend_was_imported', 'w').close()")

    results = gb.compare(**SMALL_STUDY, methods=build_method_specs([via_untaken_branch]), jobs=1)

    assert infer_window_widths(results.replicates) == {"via_untaken_branch": 6}
    assert not (tmp_path / "backend_was_imported").exists()
