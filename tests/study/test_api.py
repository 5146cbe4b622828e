"""`compare` as a whole: reproducibility, and the isolation of methods from each other and from the user's process."""

import subprocess
import sys

import numpy as np

import ghmm_bayes as gb
from tests.study.helpers import get_method_values, run_small_study

# The libraries are imported first, because some of them add warning filters of their own at import.
PROCESS_STATE_SCRIPT = """
import logging, os, signal, sys, warnings
import hmmlearn.hmm, matplotlib, matplotlib.pyplot, scipy.signal, sklearn.cluster
from ghmm_bayes import compare

def get_process_state():
    return {
        "rcParams": {key: value for key, value in matplotlib.rcParams.items() if key != "backend"},
        "open figures": matplotlib.pyplot.get_fignums(),
        "root logger": (logging.root.level, list(logging.root.handlers)),
        "hmmlearn logger": (logging.getLogger("hmmlearn").level, list(logging.getLogger("hmmlearn.base").filters)),
        "warning filters": list(warnings.filters),
        "signal handler": signal.getsignal(signal.SIGTERM),
        "sys.path": list(sys.path),
        "environment": dict(os.environ),
    }

before = get_process_state()
methods = ["sign", "hmmlearn", "hmmlearn_em", "kmeans"]
compare(n=200, snr=1, delta=0.1, replicates=2, methods=methods, jobs=1, progress=False, out="results")
changed = [name for name, value in get_process_state().items() if value != before[name]]
assert not changed, changed
"""


def test_compare_losses_depend_on_seed_but_not_on_other_cells_methods_or_replicates():
    def guess(X, rng):
        return rng.choice([-1, 1], len(X))

    baseline_losses = get_method_values(run_small_study(methods=[guess]), "guess")
    larger_study = run_small_study(snr=[0.3, 1.0], replicates=11, methods=["kmeans", guess], told_delta_factor=1)
    reseeded_study = run_small_study(methods=[guess], seed=1)

    second_cell_losses = get_method_values(larger_study, "guess")[11:]
    np.testing.assert_array_equal(second_cell_losses[:8], baseline_losses)
    assert not np.array_equal(get_method_values(reseeded_study, "guess"), baseline_losses)


def test_compare_isolates_methods_that_modify_their_arguments():
    @gb.method(oracle=True)
    def overwrite_arguments(X, model):
        X[:] = 0
        model.weights[:] = 0
        return np.ones(len(X))

    results = run_small_study(methods=[overwrite_arguments, "sign"])
    baseline = run_small_study(methods=["sign"])

    np.testing.assert_array_equal(get_method_values(results, "sign"), get_method_values(baseline, "sign"))
    assert not results.summary.failures.any()


def test_compare_leaves_process_state_unchanged(tmp_path):
    subprocess.run([sys.executable, "-c", PROCESS_STATE_SCRIPT], cwd=tmp_path, check=True)
