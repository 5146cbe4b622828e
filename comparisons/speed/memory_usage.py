"""Measure the peak memory and the run time of the calls that take the largest inputs.

Usage: python comparisons/speed/run.py memory

Each job runs once in a new process at a tenth of its size, and once at its full size. Its setup code creates the data.
For the long sequences it also loads the kernels, so that the later growth of the resident memory is due to the job
alone. For the high-dimensional fits and the studies, loading them is part of the measurement.

Writes memory.csv. ``size`` is the number of observations, unless the job's label defines it. ``peak_GiB`` is the peak
resident memory of the process, including the data and the libraries. ``added_bytes_per_unit`` is that peak minus the
resident memory after the setup, divided by ``size``.
"""

import tempfile
from typing import NamedTuple

from timing import run_python


class Job(NamedTuple):
    """A measured call. `setup_code` and `measured_code` are inserted into `SCRIPT_TEMPLATE`."""

    label: str
    setup_code: str
    measured_code: str
    full_size: int


SCRIPT_TEMPLATE = r"""
import re, time
import numpy as np, psutil
import ghmm_bayes as gb

size = {size}
model = gb.Model(1, 0.01)
{setup_code}
initial_bytes = psutil.Process().memory_info().rss
start_time = time.perf_counter()
{measured_code}
# VmHWM is the peak resident memory of this process, in KiB. getrusage would report the peak of the parent process.
with open("/proc/self/status") as status_file:
    peak_bytes = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status_file.read())[1])
print(time.perf_counter() - start_time, initial_bytes, peak_bytes)
"""

MEMORY_MAPPED_SETUP = """
X = np.lib.format.open_memmap("observations.npy", "w+", float, (size, 1))
for start in range(0, size, 10**6):
    X[start : start + 10**6] = model.simulate(10**6, seed=start)[0]
gb.smooth_proba(X[:9], model)
"""
LONG_SEQUENCE_SETUP = """
X, eta = model.simulate(size, seed=0)
gb.fit(X[:9999])
gb.fit(X[:9999], standard=True)
"""
HIGH_DIMENSION_SETUP = """
model = gb.Model(np.full(size, (20 / size) ** 0.5), 0.01)
X = model.simulate(2000, seed=0)[0]
"""
STUDY_SETUP = "gb.compare  # accessing the name imports its modules"

# The study has two cells, so it has `size` replicates in total.
STUDY_TEMPLATE = """
gb.compare(
    n=100, d=1, snr=[0.5, 1], delta={delta}, methods=["sign", "viterbi"], replicates=size // 2,
    out="results", jobs=1, progress=False,
)
"""

JOBS = [
    Job("smooth_proba, memory-mapped", MEMORY_MAPPED_SETUP, "gb.smooth_proba(X, model)", 10**8),
    Job("fit(standard=True)", LONG_SEQUENCE_SETUP, "gb.fit(X, standard=True)", 10**7),
    Job("fit", LONG_SEQUENCE_SETUP, "gb.fit(X)", 10**7),
    Job("fit(standard=True), n = 2000; size is d", HIGH_DIMENSION_SETUP, "gb.fit(X, standard=True)", 20_000),
    Job("fit, n = 2000; size is d", HIGH_DIMENSION_SETUP, "gb.fit(X)", 20_000),
    Job("compare, stored and summarised; size is replicates", STUDY_SETUP, STUDY_TEMPLATE.format(delta=0.2), 250_000),
    Job("compare with few flips; size is replicates", STUDY_SETUP, STUDY_TEMPLATE.format(delta=0.05), 100_000),
]


def measure_memory_usage():
    """Return the rows of memory.csv."""
    return [_measure_job(job, size) for job in JOBS for size in (job.full_size // 10, job.full_size)]


def _measure_job(job, size):
    script = SCRIPT_TEMPLATE.format(size=size, setup_code=job.setup_code, measured_code=job.measured_code)
    with tempfile.TemporaryDirectory() as working_directory:
        output = run_python(["-c", script], working_directory)
    seconds, initial_bytes, peak_bytes = (float(number) for number in output.split())
    return {
        "job": job.label,
        "size": size,
        "seconds": seconds,
        "added_bytes_per_unit": (peak_bytes - initial_bytes) / size,
        "peak_GiB": peak_bytes / 2**30,
    }
