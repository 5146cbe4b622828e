"""Finding out which version of a user method a worker ran.

The user methods in these tests call `gb.online_window` with a width of 1 or 6, which each reads from a different kind
of state. The study also runs the built-in method with both widths, so equal losses reveal the width that a method saw.
"""

import subprocess
import sys

SMALL_STUDY = {"n": 300, "d": 1, "snr": 1, "delta": 0.05, "replicates": 4, "progress": False}
WINDOW_WIDTHS = [1, 6]
SCRIPT_TIMEOUT_SECONDS = 600


def build_method_specs(functions):
    """Return the `methods` of a study: `functions` as oracle methods, and the built-in window with each width."""
    user_specs = [{"method": function, "oracle": True} for function in functions]
    return [*user_specs, {"method": "online_window", "sweep": {"k": WINDOW_WIDTHS}}]


def infer_window_widths(rows):
    """Return, by user method, the width of the built-in window with equal losses in `rows`, or None if neither has."""
    losses = rows.pivot(index="replicate", columns="method", values="loss")
    widths_by_losses = {tuple(losses[f"online_window(k={width})"]): width for width in WINDOW_WIDTHS}
    assert len(widths_by_losses) == len(WINDOW_WIDTHS), "the losses do not distinguish the widths"
    user_method_names = [name for name in losses if "online" not in name and "bayes" not in name]
    return {name: widths_by_losses.get(tuple(losses[name])) for name in user_method_names}


def run_script(directory, *arguments, environment=None):
    """Run script.py in `directory` without writing bytecode, assert that it succeeds, and return its standard error."""
    process = subprocess.run(
        [sys.executable, "-B", "script.py", *arguments],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
        timeout=SCRIPT_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stderr
