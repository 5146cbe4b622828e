"""A crash or timeout in a worker process is confined to the call that caused it."""

import ctypes
import os
import time

import numpy as np
import pytest

import ghmm_bayes as gb

REPLICATE_COUNT = 8
FAULTS = ["segfault", "hang", "exit", "none"]


def label_or_fail(X, fault, parent_pid):
    """Return the signs of X, but first trigger `fault` on the replicates whose first observation is large."""
    assert os.getpid() != parent_pid
    if X[0, 0] > 1.2:
        if fault == "segfault":
            ctypes.string_at(0)
        if fault == "exit":
            os._exit(3)
        while fault == "hang":
            time.sleep(1)
    return np.sign(X[:, 0])


@pytest.fixture(params=["one_job", "two_jobs", "dask"])
def pool_options(request, start_dask_cluster):
    """Yield the arguments of `compare` that select each kind of worker pool."""
    if request.param == "dask":
        with start_dask_cluster(worker_count=1) as (address, _):
            yield {"scheduler": address}
    else:
        yield {"jobs": 1 if request.param == "one_job" else 2}


def test_worker_crash_or_timeout_fails_only_affected_replicate(pool_options):
    rows = gb.compare(
        n=300,
        d=1,
        snr=1,
        delta=0.05,
        replicates=REPLICATE_COUNT,
        methods=[{"method": label_or_fail, "parent_pid": os.getpid(), "sweep": {"fault": FAULTS}}],
        metrics=[lambda labels, eta: 1],
        timeout=2,
        progress=False,
        **pool_options,
    ).replicates

    method_count = len(FAULTS) + 1  # with the reference method
    assert len(rows) == REPLICATE_COUNT * method_count
    failures_by_method = rows[rows.status == "failed"].groupby("method", sort=False)
    distinct_replicate_sets = set(failures_by_method.replicate.agg(tuple))
    assert len(distinct_replicate_sets) == 1
    assert 0 < failures_by_method.size().max() < REPLICATE_COUNT
    assert list(failures_by_method.error.first()) == [
        "the method crashed with SIGSEGV",
        "TimeoutError: the method took longer than 2 s",
        "the method crashed with exit status 3",
    ]
