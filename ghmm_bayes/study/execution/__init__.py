"""Scheduling and running the tasks of a study.

A task is a set of methods to run on some replicates of one cell. It passes through these modules in order:

- `scheduler` splits the missing result rows into tasks, and decides which of them need a worker process;
- `pools` assigns a task to an idle worker, on this machine or on a Dask cluster;
- `worker` sends it to a subprocess, and turns a crash or timeout there into a failure row;
- `worker_main` is the main loop of that subprocess;
- `task_runner` simulates the replicates and calls the methods, and `scorer` computes the losses and metrics.

`messages` defines the records that they exchange. `signals` lets a terminated study save its results first.
"""
