import numpy as np

from ghmm_bayes.estimation.em.squarem import run_squarem


def test_squarem_reports_no_convergence_at_cycle_limit():
    def run_slow_step(parameters):
        log_likelihood = -(abs(parameters[0]) ** 0.5)
        return log_likelihood, parameters - 0.01

    assert not run_squarem(run_slow_step, np.array([1e6]), max_cycles=3).converged
