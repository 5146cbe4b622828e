"""A worker runs a user function with the state that it has in the user's process."""

import dataclasses
import functools
import importlib
import os

import pandas as pd
import pytest

import ghmm_bayes as gb
from tests.study.user_code.helpers import SMALL_STUDY, build_method_specs, infer_window_widths, run_script

ANNOTATED_SCRIPT = """
import dataclasses, functools, typing
import numpy as np
import ghmm_bayes as gb

if typing.TYPE_CHECKING:
    from numpy.typing import NDArray

gb.Results.save = lambda *_: None  # skip the figures

type Labels = NDArray[np.int64]
THRESHOLD: NDArray = np.zeros(1)

@dataclasses.dataclass
class Classifier[T]:
    threshold: NDArray

    def __call__(self, X: NDArray) -> Labels:
        return np.where(X[:, 0] >= self.threshold, 1, -1)

class Settings(typing.NamedTuple):
    threshold: NDArray

def decorate(function):
    @functools.wraps(function)
    def call_function(X):
        return function(X)
    return call_function

@decorate
def decorated(X: NDArray) -> NDArray:
    return Classifier(THRESHOLD)(X)

def generic[T](X: NDArray, *, depth: T = 1) -> Labels:
    return generic(X, depth=0) if depth else Classifier(Settings(THRESHOLD).threshold)(X)

def baseline(X: np.ndarray) -> Labels | None:
    return np.where(X[:, 0] >= 0, 1, -1)

def error_rate(labels: NDArray, eta: NDArray) -> float:
    return float(np.mean(labels != eta))

def simulate(model: gb.Model, n: int, rng: UndefinedName) -> NDArray:
    return model.simulate(n, seed=rng)

results = gb.compare(
    n=300, d=1, snr=1, delta=0.05, replicates=4, out="out", jobs=1, progress=False,
    methods=[generic, decorated, Classifier(THRESHOLD), baseline], metrics=[error_rate], generator=simulate,
)
results.replicates.to_pickle("rows.pkl")
"""

STATEFUL_SCRIPT = """
import multiprocessing, os, random, sys
import numpy as np
import ghmm_bayes as gb

gb.Results.save = lambda *_: None  # skip the figures

WIDTH = 6
GENERATORS = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]

class Window:
    def label(self, X, model):
        return gb.online_window(X, model, WIDTH)

@gb.method(oracle=True)
def via_assigned_global(X, model, k):
    global WIDTH
    WIDTH = k
    return Window().label(X, model)

def via_sys_modules(X, model):
    return gb.online_window(X, model, getattr(sys.modules[__name__], "WIDTH", 1))

def via_environment_and_argv(X, model):
    return gb.online_window(X, model, int(os.environ["WIDTH_FACTOR"]) * int(sys.argv[1]))

def via_optional_import(X, model):
    try:
        from optional_config import WIDTH
    except ModuleNotFoundError:
        WIDTH = 1
    return gb.online_window(X, model, WIDTH)

def via_extended_path(X, model):
    sys.path.append("plugins")
    from plugin_config import WIDTH
    return gb.online_window(X, model, WIDTH)

def via_forked_child(X, model):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(via_sys_modules, (X, model))

def randomized(X, model):
    return np.sign(X[:, 0] + GENERATORS[0].normal(size=len(X)) + GENERATORS[1].normal() + GENERATORS[2].gauss())

functions = [
    via_sys_modules, via_environment_and_argv, via_optional_import, via_extended_path, via_forked_child, randomized
]
methods = [{"method": function, "oracle": True} for function in functions]
methods += [{"method": method, "sweep": {"k": [1, 6]}} for method in (via_assigned_global, "online_window")]

def compute_rows(**options):
    results = gb.compare(n=300, d=1, snr=1, delta=0.05, methods=methods, **options)
    return results.replicates.drop(columns=["seconds", "fingerprint"])

compute_rows(replicates=3, jobs=2, out="out")
compute_rows(replicates=7, jobs=2, out="out").to_pickle("resumed_rows.pkl")
compute_rows(replicates=7, jobs=1).to_pickle("uncached_rows.pkl")
"""


@pytest.mark.usefixtures("project_directory")
def test_module_state_in_memory_reaches_local_and_dask_workers(start_dask_cluster):
    user_methods = importlib.import_module("user_methods")
    for module_name in ("config", "user_methods", "user_package.lazy"):
        importlib.import_module(module_name).WIDTH = 6  # the files say 1

    def compute_rows(**pool_options):
        results = gb.compare(**SMALL_STUDY, methods=build_method_specs(user_methods.METHODS), **pool_options)
        return results.replicates.drop(columns="seconds")

    with start_dask_cluster(worker_count=1) as (address, _):
        one_job_rows = compute_rows(jobs=1)
        two_job_rows = compute_rows(jobs=2)
        dask_rows = compute_rows(scheduler=address)

    assert infer_window_widths(one_job_rows) == {method.__name__: 6 for method in user_methods.METHODS}
    pd.testing.assert_frame_equal(two_job_rows, one_job_rows)
    pd.testing.assert_frame_equal(dask_rows, one_job_rows)


def test_pickler_accepts_annotations_with_undefined_names(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(ANNOTATED_SCRIPT)
    assert run_script(tmp_path) == ""
    result_files = set(tmp_path.glob("out/rows/*"))
    assert result_files

    # The fingerprints of annotated functions do not depend on line numbers either, so nothing is recomputed.
    script_path.write_text("# This comment shifts every line.\n" + ANNOTATED_SCRIPT)
    assert run_script(tmp_path) == ""
    assert set(tmp_path.glob("out/rows/*")) == result_files

    error_rates = pd.read_pickle(tmp_path / "rows.pkl").pivot(index="replicate", columns="method", values="error_rate")
    for method_name in ("generic", "decorated", "Classifier"):
        assert list(error_rates[method_name]) == list(error_rates["baseline"])


def test_pickler_preserves_identity_of_library_sentinels():
    @dataclasses.dataclass
    class Options:
        name: str = dataclasses.field(default_factory=str)  # its `default` is the sentinel dataclasses.MISSING

    object_sentinel = functools._initial_missing  # an instance of `object` itself

    def via_sentinels(X, model):
        @dataclasses.dataclass
        class WindowOptions(Options):
            width: int = 6

        is_missing_preserved = dataclasses.fields(Options)[0].default is dataclasses.MISSING
        is_object_preserved = object_sentinel is functools._initial_missing
        width = WindowOptions().width if is_missing_preserved and is_object_preserved else 1
        return gb.online_window(X, model, width)

    results = gb.compare(**SMALL_STUDY, methods=build_method_specs([via_sentinels]))

    assert infer_window_widths(results.replicates) == {"via_sentinels": 6}


def test_script_methods_see_current_globals_environment_and_imports(tmp_path):
    def run_and_infer_widths(environment_factor, argument_factor):
        run_script(tmp_path, argument_factor, environment={**os.environ, "WIDTH_FACTOR": environment_factor})
        resumed_rows = pd.read_pickle(tmp_path / "resumed_rows.pkl")
        pd.testing.assert_frame_equal(resumed_rows, pd.read_pickle(tmp_path / "uncached_rows.pkl"))
        return infer_window_widths(resumed_rows)

    def build_expected_widths(external_width):
        return {
            "via_environment_and_argv": external_width,
            "via_optional_import": external_width,
            "via_extended_path": external_width,
            "via_sys_modules": 6,
            "via_forked_child": 6,
            "via_assigned_global(k=1)": 1,
            "via_assigned_global(k=6)": 6,
            "randomized": None,
        }

    (tmp_path / "script.py").write_text(STATEFUL_SCRIPT)
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins/plugin_config.py").write_text("WIDTH = 1")
    assert run_and_infer_widths("1", "1") == build_expected_widths(external_width=1)

    (tmp_path / "optional_config.py").write_text("WIDTH = 6")
    (tmp_path / "plugins/plugin_config.py").write_text("WIDTH = 6")
    assert run_and_infer_widths("2", "3") == build_expected_widths(external_width=6)
