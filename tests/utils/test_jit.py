import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ghmm_bayes as gb

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the user's cache directory depends on the platform")

# Prints a kernel's result, and the number of its cache hits.
CALL_KERNEL = """
import numpy as np
from ghmm_bayes.metrics import count_mismatches
labels, eta = np.array([[1, 1], [1, -1]], "{dtype}")
print(count_mismatches(labels, eta)[0], len(count_mismatches.stats.cache_hits))
"""
CALL_INT64_KERNEL = CALL_KERNEL.format(dtype="int64")
COMPILED = ["1", "0"]
LOADED_FROM_CACHE = ["1", "1"]


@pytest.fixture
def start_python(tmp_path):
    """Return a function that starts Python on a copy of the package with an empty cache."""
    shutil.copytree(Path(gb.__file__).parent, tmp_path / "ghmm_bayes", ignore=shutil.ignore_patterns("__pycache__"))
    variables = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}

    def start_process(code):
        command = [sys.executable, "-c", code]
        return subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, text=True)

    return start_process


def read_output(process):
    stdout, _ = process.communicate()
    return stdout.split()


@linux_only
@pytest.mark.parametrize(
    ("unwritable_directories", "expected_output"),
    [
        pytest.param([], LOADED_FROM_CACHE, id="package_writable"),
        pytest.param(["ghmm_bayes/__pycache__"], LOADED_FROM_CACHE, id="user_cache_writable"),
        pytest.param(["ghmm_bayes/__pycache__", "cache"], COMPILED, id="nothing_writable"),
    ],
)
def test_kernel_cache_is_reused_if_any_directory_is_writable(
    start_python, unwritable_directories, expected_output, tmp_path
):
    for directory in unwritable_directories:
        (tmp_path / directory).touch()  # a file of that name blocks the directory, even for root
    assert read_output(start_python(CALL_INT64_KERNEL)) == COMPILED
    assert read_output(start_python(CALL_INT64_KERNEL)) == expected_output


@linux_only
def test_kernel_cache_of_read_only_package_is_invalidated_by_edit_to_other_file(start_python, tmp_path):
    (tmp_path / "ghmm_bayes/inference/__pycache__").touch()
    code = "from ghmm_bayes.inference.marginal_likelihood import clip_flip_probability as clip; print(clip(0.0))"
    assert read_output(start_python(code)) == ["1e-20"]
    constant_file = tmp_path / "ghmm_bayes/model/validation.py"
    constant_file.write_text(constant_file.read_text(encoding="utf-8").replace("1e-20", "1e-19"), encoding="utf-8")
    assert read_output(start_python(code)) == ["1e-19"]
    assert list(tmp_path.glob("cache/**/*clip_flip_probability*"))


@linux_only
def test_kernel_runs_when_cache_write_fails(start_python, tmp_path):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))"
    assert read_output(start_python(limit_file_size + CALL_INT64_KERNEL)) == COMPILED
    assert not list(tmp_path.rglob("*.nbc"))


@linux_only
def test_kernel_cache_replaces_truncated_file(start_python, tmp_path):
    read_output(start_python(CALL_INT64_KERNEL))
    [cache_file] = tmp_path.rglob("*.nbc")
    cache_file.write_bytes(cache_file.read_bytes()[:500])
    assert read_output(start_python(CALL_INT64_KERNEL)) == COMPILED
    assert read_output(start_python(CALL_INT64_KERNEL)) == LOADED_FROM_CACHE


# Each rename waits until all three processes reach one, so each reads the cache before any other modifies it.
SYNCHRONIZE_RENAMES = """
import glob, os, time
def replace(*paths, original=os.replace):
    open(f"{os.getpid()}.ready", "w").close()
    deadline = time.monotonic() + 60
    while len(glob.glob("*.ready")) < 3 and time.monotonic() < deadline:
        time.sleep(0.1)
    original(*paths)
os.replace = replace
"""


def test_kernel_cache_keeps_signatures_saved_concurrently(start_python):
    scripts = [CALL_KERNEL.format(dtype=dtype) for dtype in ("int8", "int64", "float64")]
    processes = [start_python(SYNCHRONIZE_RENAMES + script) for script in scripts]
    assert [read_output(process) for process in processes] == [COMPILED] * 3
    assert [read_output(start_python(script)) for script in scripts] == [LOADED_FROM_CACHE] * 3


CALL_ALL_KERNELS = """
import pickle, sys
import numpy as np
import ghmm_bayes as gb

outputs = []
for noise in ({}, {"ar": [0.5]}, {"tails": 4, "ar": [0.4, 0.2], "jumps": "sharp"}, {"family": "poisson", "center": 2}):
    model = gb.Model([0.5, 1], (0.02, 0.05), **noise)
    X, _ = model.simulate(150 if noise else 1600, 0)
    X[70] = np.nan
    functions = [gb.filter_proba, gb.smooth_proba, gb.viterbi, gb.log_likelihood]
    if "jumps" not in noise:
        functions += [gb.online_window, gb.offline_window, gb.offline_barrier]
    outputs += [function(X, model) for function in functions]
    outputs += [X, gb.smooth_proba(X, model, lag=5), gb.sample_paths(X, model, 2, 0), gb.Stream(model).update(X)]
X, _ = gb.Model(1, 0.05).simulate(200, 0)
outputs += [gb.fit(X, standard=True).proba, gb.fit(X).proba, gb.exact_risk(gb.LinearRule([0.5]), snr=1, delta=0.1)]
study = gb.compare(n=40, snr=1, delta=0.05, replicates=2, methods=["sign", "online_barrier"], metrics=["delay"], jobs=1)
outputs.append(study.replicates.expected_loss.to_numpy())
sys.stdout.buffer.write(pickle.dumps(outputs))
"""


def call_all_kernels(disable_jit):
    environment = os.environ | {"NUMBA_DISABLE_JIT": str(int(disable_jit))}
    return pickle.loads(subprocess.check_output([sys.executable, "-c", CALL_ALL_KERNELS], env=environment))


def test_kernels_give_same_results_with_jit_disabled():
    compiled_outputs = call_all_kernels(disable_jit=False)
    interpreted_outputs = call_all_kernels(disable_jit=True)
    for compiled, interpreted in zip(compiled_outputs, interpreted_outputs, strict=True):
        np.testing.assert_allclose(compiled, interpreted, rtol=1e-6, atol=1e-9)


SAMPLE_WITH_FILE_SIZE_LIMIT = """
import resource
import ghmm_bayes as gb
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
X, _ = gb.Model(1, 0.05).simulate(1000, 0)
idata = gb.sample_posterior(X, standard=True, draws=200, seed=0)
print(float(idata.posterior.theta.mean()))
"""


@linux_only
def test_sample_posterior_runs_when_cache_write_fails(tmp_path):
    environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}", "PYTHONDONTWRITEBYTECODE": "1"}
    theta = float(subprocess.check_output([sys.executable, "-c", SAMPLE_WITH_FILE_SIZE_LIMIT], env=environment))
    assert theta == pytest.approx(1, abs=4 / np.sqrt(1000))
