"""A fingerprint changes with every edit that can affect a function, and with no other."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import ghmm_bayes as gb
from ghmm_bayes.study.storage.parquet import read_result_file
from ghmm_bayes.study.user_code.fingerprint import compute_fingerprint
from tests.study.user_code.helpers import run_script

NOTEBOOK_SOURCE = """
import dataclasses, functools, threading
import numba
import numpy as np

WIDTH = 3
SETTINGS = {"shift": 0.5}
WEIGHTS = np.ones(2000)
LOCK = threading.Lock()
labels = 0  # unused, but `transform` reads an attribute of the same name

@dataclasses.dataclass(slots=True)
class Smoother:
    size: int
    _order = 21

    @staticmethod
    def _get_gain():
        return 22

    def run(self, X):
        return X * 7

class Lazy:
    @functools.cached_property
    def value(self):
        return 23

@numba.njit
def add_offset(X):
    return X + 11

def transform(X, power=2):
    return transform([x**power for x in X if x in {"a", "b"}]).labels

transform.size = 24
smoother = Smoother(25)
vectorized = np.vectorize(lambda x: x + 26)

def rule(X):
    with LOCK:
        smoothed = add_offset(smoother.run(vectorized(X)))
        return np.sin(transform(smoothed)) * WIDTH + SETTINGS["shift"] + WEIGHTS + Lazy().value
"""

STUDY_SCRIPT = """
import dataclasses, enum, typing
import numpy as np
from scipy.stats import norm
import ghmm_bayes as gb
import user_methods

gb.Results.save = lambda *_: None  # skip the figures

T = typing.TypeVar("T")

class State(enum.Enum):
    NEGATIVE = -1

@dataclasses.dataclass
class Threshold(typing.Generic[T]):
    value: float = 0.5
    names: frozenset = frozenset({"a", "b", "c", "d"})  # its order differs between processes

def script_method(X):
    return np.where(norm.cdf(X[:, 0]) > Threshold().value, 1, State.NEGATIVE.value)

module_methods = [{"method": method, "oracle": True} for method in user_methods.METHODS]
methods = [script_method, *module_methods, {"method": "online_window", "sweep": {"k": [1, 6]}}]
results = gb.compare(n=300, d=1, snr=1, delta=0.05, replicates=4, methods=methods, out="out", jobs=1)
results.replicates.to_pickle("rows.pkl")
"""


def compute_rule_fingerprint(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return compute_fingerprint(namespace["rule"])


def replace_once(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


def edit_file(path, old, new):
    path.write_text(replace_once(path.read_text(), old, new))


def run_and_list_computed_methods(directory):
    """Run the script in `directory`, and return the names of the methods for which it stored new result rows."""
    existing_files = set(directory.glob("out/rows/*"))
    run_script(directory)
    method_names = set()
    for path in set(directory.glob("out/rows/*")) - existing_files:
        rows, _ = read_result_file(path)
        method_names.update(rows["method"].to_pylist())
    return method_names


def test_fingerprint_ignores_line_numbers_and_unused_globals():
    edited_source = f"\n# a comment{NOTEBOOK_SOURCE}labels = 1"
    assert compute_rule_fingerprint(edited_source) == compute_rule_fingerprint(NOTEBOOK_SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("WIDTH = 3", "WIDTH = 4", id="global_number"),
        pytest.param("0.5", "0.6", id="dict_value"),
        pytest.param("np.ones", "np.zeros", id="array_contents"),
        pytest.param("X * 7", "X * 8", id="method_body"),
        pytest.param("X + 11", "X - 11", id="numba_function"),
        pytest.param("power=2", "power=3", id="default_argument"),
        pytest.param('"b"', '"c"', id="set_constant"),
        pytest.param("np.sin", "np.cos", id="library_function"),
        pytest.param("21", "99", id="class_attribute"),
        pytest.param("22", "99", id="static_method"),
        pytest.param("23", "99", id="cached_property"),
        pytest.param("24", "99", id="function_attribute"),
        pytest.param("25", "99", id="instance_slot"),
        pytest.param("26", "99", id="vectorized_lambda"),
    ],
)
def test_fingerprint_changes_with_edited_dependency(old, new):
    edited_source = replace_once(NOTEBOOK_SOURCE, old, new)
    assert compute_rule_fingerprint(edited_source) != compute_rule_fingerprint(NOTEBOOK_SOURCE)


def test_rerun_of_script_recomputes_only_methods_affected_by_edit(project_directory):
    package_copy = shutil.copytree(Path(gb.__file__).parent, project_directory / "ghmm_bayes")  # edited at the end
    script_path = project_directory / "script.py"
    script_path.write_text(STUDY_SCRIPT)
    original_methods = run_and_list_computed_methods(project_directory)

    # A function that the study does not use shifts the line numbers.
    edit_file(script_path, "T =", "def added_method(X):\n    return np.sign(X[:, 0])\n\nT =")
    assert run_and_list_computed_methods(project_directory) == set()

    edit_file(script_path, "[script_method,", "[added_method, script_method,")
    assert run_and_list_computed_methods(project_directory) == {"added_method"}

    # These three may depend on all of `user_methods`, and through it on every module that it imports.
    whole_module_methods = {"via_globals", "via_self_import", "via_numba"}
    edit_file(project_directory / "user_package/lazy.py", "1", "6")
    assert run_and_list_computed_methods(project_directory) - whole_module_methods == {"via_submodule_import"}

    edit_file(project_directory / "user_package/filters.py", "config.WIDTH", "6")
    assert "via_package_attribute" in run_and_list_computed_methods(project_directory)
    losses = pd.read_pickle(project_directory / "rows.pkl").pivot(index="replicate", columns="method", values="loss")
    assert list(losses["via_package_attribute"]) == list(losses["via_submodule_import"])  # both now use the width 6

    with (package_copy / "rules/defaults.py").open("a") as package_file:
        package_file.write("ADDED_CONSTANT = 1\n")
    assert run_and_list_computed_methods(project_directory) == original_methods | {"added_method"}
