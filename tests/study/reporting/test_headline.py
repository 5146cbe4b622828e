from ghmm_bayes.study.design.builtin_methods import BUILTIN_METHODS
from tests.study.helpers import run_study


def test_printed_results_of_default_grid_fit_one_screen():
    results = run_study(d=2, methods=sorted(BUILTIN_METHODS.keys() - {"pymc"}), replicates=10)

    lines = repr(results).splitlines()

    assert lines[0].startswith("Online, oracle θ and δ: online_barrier has 1.0")
    assert len(lines) <= 38
    assert max(len(line) for line in lines) <= 125
