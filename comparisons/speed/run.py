"""Run the speed and memory benchmarks, and write the table of each to BENCHMARK.csv in this directory.

Usage: python comparisons/speed/run.py [BENCHMARK ...]

    BENCHMARK  measures                                                module
    inference  smoothing, decoding and the likelihood, against peers   peer_benchmarks.py
    fit        fit(standard=True), against hmmlearn's EM               peer_benchmarks.py
    posterior  sample_posterior, against NumPyro and PyMC              peer_benchmarks.py
    study      a study of fixed size, against a NumPy loop             study_benchmarks.py
    precision  a study run to a precision, against a NumPy loop        study_benchmarks.py
    sweep      the time per observation of each function, by input     input_sweep.py
    memory     peak memory on large inputs                             memory_usage.py
    startup    the command line, with and without cached kernels       startup_time.py
    waiting    a script that samples a posterior, in a new process     posterior_latency.py
    others     exact risks, files, figures and other public calls      auxiliary_calls.py

The default is all of them, which takes about half an hour. Each module's docstring describes its method and columns.
The benchmarks require Linux, and the first three require the benchmark extra: pip install -e ".[benchmark]"
"""

import os
import sys
from importlib import import_module
from pathlib import Path

OUTPUT_DIRECTORY = Path(__file__).parent

# The libraries read these variables when they are loaded, so this module imports none of them at the top level.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    "JAX_ENABLE_X64": "1",
    "MPLBACKEND": "Agg",
}

# Each value is a module and a function in it, which returns the rows of the table as dictionaries.
BENCHMARKS = {
    "inference": ("peer_benchmarks", "measure_inference"),
    "fit": ("peer_benchmarks", "measure_fit"),
    "posterior": ("peer_benchmarks", "measure_posterior_sampling"),
    "study": ("study_benchmarks", "measure_fixed_size_studies"),
    "precision": ("study_benchmarks", "measure_time_to_precision"),
    "sweep": ("input_sweep", "measure_time_per_observation"),
    "memory": ("memory_usage", "measure_memory_usage"),
    "startup": ("startup_time", "measure_startup_time"),
    "waiting": ("posterior_latency", "measure_posterior_latency"),
    "others": ("auxiliary_calls", "measure_auxiliary_calls"),
}


def run_benchmark(name):
    import pandas as pd

    module_name, function_name = BENCHMARKS[name]
    measure = getattr(import_module(module_name), function_name)
    table = pd.DataFrame(measure())
    table.to_csv(OUTPUT_DIRECTORY / f"{name}.csv", index=False, float_format="%.3g")
    print(f"\n{name}.csv")
    print(table.to_string(index=False, float_format="{:.3g}".format, na_rep=""), flush=True)


def main():
    names = sys.argv[1:] or list(BENCHMARKS)
    if any(name not in BENCHMARKS for name in names):
        sys.exit(__doc__)
    os.environ.update(ENVIRONMENT)
    for name in names:
        run_benchmark(name)


if __name__ == "__main__":
    main()
