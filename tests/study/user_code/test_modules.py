"""A study uses an imported user module as it is in memory, and any other as it is on disk."""

import importlib
import logging
import os
import signal
import sys
import warnings

import cloudpickle
import pytest

import ghmm_bayes as gb
from tests.study.user_code.helpers import SMALL_STUDY, build_method_specs, infer_window_widths

STUDY_TOML = """
methods = [{ method = "study_methods:apply_window", oracle = true }, { method = "online_window", sweep.k = [1, 6] }]
"""
STUDY_METHODS_SOURCE = """
import ghmm_bayes as gb

def apply_window(X, model):
    from study_config import WIDTH
    return gb.online_window(X, model, WIDTH)
"""

pytestmark = pytest.mark.usefixtures("skip_report_files")


def run_study_file(directory, width):
    """Write a study file and its modules to `directory`, run it, and return the width that its method used."""
    directory.mkdir(exist_ok=True)
    (directory / "study.toml").write_text(STUDY_TOML)
    (directory / "study_methods.py").write_text(STUDY_METHODS_SOURCE)
    (directory / "study_config.py").write_text(f"WIDTH = {width}")
    results = gb.compare(directory / "study.toml", **SMALL_STUDY, out=directory)
    return infer_window_widths(results.replicates)["apply_window"]


def get_process_state():
    return {
        "sys.path": list(sys.path),
        "sys.meta_path": list(sys.meta_path),
        "sys.dont_write_bytecode": sys.dont_write_bytecode,
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "signal handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "cloudpickle registry": cloudpickle.list_registry_pickle_by_value(),
    }


def test_edit_of_imported_module_takes_effect_only_after_reload(project_directory, tmp_path):
    user_methods = importlib.import_module("user_methods")

    def run_and_infer_widths():
        results = gb.compare(**SMALL_STUDY, methods=build_method_specs(user_methods.METHODS), out=tmp_path, jobs=2)
        return infer_window_widths(results.replicates)

    assert run_and_infer_widths()["via_package_attribute"] == 1

    (project_directory / "config.py").write_text("WIDTH = 6")
    assert run_and_infer_widths()["via_local_import"] == 1

    importlib.reload(user_methods.config)
    with pytest.warns(UserWarning, match="has changed"):
        widths = run_and_infer_widths()
    unaffected_methods = {name for name, width in widths.items() if width != 6}
    assert unaffected_methods == {"via_submodule_import", "via_globals"}  # these two do not read `config`


def test_study_file_imports_current_modules_from_its_directory(tmp_path):
    assert run_study_file(tmp_path / "first", width=6) == 6
    assert run_study_file(tmp_path / "second", width=1) == 1
    with pytest.warns(UserWarning, match="has changed"):
        assert run_study_file(tmp_path / "second", width=6) == 6


def test_study_leaves_process_state_unchanged(tmp_path):
    gb.compare(**SMALL_STUDY, methods=["sign"], jobs=1)  # libraries may add warning filters when first imported
    original_state = get_process_state()

    run_study_file(tmp_path, width=6)

    assert get_process_state() == original_state
    assert "study_methods" not in sys.modules
    assert "study_config" not in sys.modules
