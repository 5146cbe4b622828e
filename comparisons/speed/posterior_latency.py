"""Measure the fixed costs of sampling a posterior in a new process: imports, loading of kernels and compilation.

Usage: python comparisons/speed/run.py waiting

Writes waiting.csv, which compares three jobs with a baseline each:

- A whole script that simulates 10,000 observations and calls `sample_posterior`, with ``standard=True`` and with the
  defaults. The baseline is a script that only imports PyMC, nutpie and ArviZ.
- Building and compiling a hierarchical PyMC model of 100 traces. The baseline is the same model of 4 traces.

A warm-up run fills the caches on disk. Each of the three timed rounds then uses a new number of channels or traces, so
that it cannot reuse code that was compiled for one array shape. ``seconds`` is the median time of the job. ``ratio``,
``ratio_min`` and ``ratio_max`` are the median and the range of the job's time divided by the baseline's time.
"""

import numpy as np
from timing import run_python, summarize_ratios, time_call

ROUND_COUNT = 3
TRACE_COUNT = 100
BASELINE_TRACE_COUNT = 4
WARM_UP_TRACE_COUNT = 3

IMPORT_SCRIPT = "import pymc, nutpie, arviz"

SAMPLING_SCRIPT_TEMPLATE = """
import numpy as np
import ghmm_bayes as gb

X, _ = gb.Model(np.full({d}, (0.5 / {d}) ** 0.5), 0.01).simulate(10_000, seed=0)
gb.sample_posterior(X, standard={standard}, seed=0)
"""

COMPILATION_SCRIPT_TEMPLATE = """
import time
import numpy as np, nutpie, pymc as pm
import ghmm_bayes as gb

lengths = [100] * {trace_count}
X, _ = gb.Model(1, 0.02).simulate(sum(lengths), seed=0)
start_time = time.perf_counter()
with pm.Model() as model:
    theta = pm.LogNormal("theta", pm.Normal("mean_log_theta"), 0.5, shape=len(lengths))
    delta = pm.Beta("delta", 1, 20, shape=len(lengths))
    gb.TwoStateHMM("X", theta=theta, delta=delta, lengths=lengths, observed=X[:, 0])
nutpie.compile_pymc_model(model)
print(time.perf_counter() - start_time)
"""


def measure_posterior_latency():
    """Return the rows of waiting.csv."""
    return [
        _compare_sampling_with_imports("script with standard=True, relative to the imports", standard=True),
        _compare_sampling_with_imports("script with the defaults, relative to the imports", standard=False),
        _compare_compilation_times(f"compiling {TRACE_COUNT} traces, relative to {BASELINE_TRACE_COUNT} traces"),
    ]


def _compare_sampling_with_imports(job, standard):
    _time_script(SAMPLING_SCRIPT_TEMPLATE.format(d=1, standard=standard))  # warm-up
    job_seconds = []
    baseline_seconds = []
    for d in range(2, 2 + ROUND_COUNT):
        job_seconds.append(_time_script(SAMPLING_SCRIPT_TEMPLATE.format(d=d, standard=standard)))
        baseline_seconds.append(_time_script(IMPORT_SCRIPT))
    return _summarize_rounds(job, job_seconds, baseline_seconds)


def _compare_compilation_times(job):
    _time_compilation(WARM_UP_TRACE_COUNT)
    job_seconds = []
    baseline_seconds = []
    for round_index in range(ROUND_COUNT):
        job_seconds.append(_time_compilation(TRACE_COUNT + round_index))
        baseline_seconds.append(_time_compilation(BASELINE_TRACE_COUNT + round_index))
    return _summarize_rounds(job, job_seconds, baseline_seconds)


def _time_script(script):
    """Return the seconds from the start of a new process that runs `script` to its exit."""
    return time_call(run_python, ["-c", script]).seconds


def _time_compilation(trace_count):
    """Return the seconds that a new process reports for building and compiling the hierarchical model."""
    script = COMPILATION_SCRIPT_TEMPLATE.format(trace_count=trace_count)
    return float(run_python(["-c", script]))


def _summarize_rounds(job, job_seconds, baseline_seconds):
    ratios = np.divide(job_seconds, baseline_seconds)
    return {"job": job, "seconds": np.median(job_seconds), **summarize_ratios(ratios)}
