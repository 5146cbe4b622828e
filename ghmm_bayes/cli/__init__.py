"""The ``ghmm-bayes`` command.

Each subcommand is a module of this package with a function ``run_command``, whose parameters are the subcommand's
options. That module is imported only after the arguments are parsed, so ``--help`` loads no numerical library.
"""

import contextlib
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from ghmm_bayes.cli.arguments import build_parser
from ghmm_bayes.utils.formatting import spell_out_symbols

_EXIT_SUCCESS = 0
_EXIT_ERROR = 2  # argparse uses the same status
_EXIT_INTERRUPTED = 130  # 128 + SIGINT


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and report warnings and expected errors on standard error without a traceback.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command line, without the name of the program. By default the process is taken to be the command itself:
        the arguments come from `sys.argv`, and matplotlib uses a non-interactive backend.

    Returns
    -------
    int
        The exit status: 0 on success, 2 after an error, and 130 after a keyboard interrupt.
    """
    options = vars(build_parser().parse_args(arguments))
    command = options.pop("command")
    # matplotlib keeps the backend that it is imported with, so a program that passes `arguments` chooses its own.
    backend_context = _use_noninteractive_backend() if arguments is None else contextlib.nullcontext()
    try:
        with backend_context, warnings.catch_warnings():
            warnings.showwarning = _print_warning
            importlib.import_module(f"ghmm_bayes.cli.{command}").run_command(**options)
    except BrokenPipeError:
        # The reader, such as `head`, has closed the pipe. Without this, Python's final flush would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        _print_to_stderr(f"ghmm-bayes: error: {str(error) or 'out of memory'}")
        return _EXIT_ERROR
    except KeyboardInterrupt:
        advice = " Run the same command to resume." if command == "compare" else ""
        _print_to_stderr(f"\nStopped.{advice}")
        return _EXIT_INTERRUPTED
    return _EXIT_SUCCESS


@contextlib.contextmanager
def _use_noninteractive_backend() -> Iterator[None]:
    """Set MPLBACKEND within the block. Unlike `matplotlib.use`, this does not import matplotlib."""
    previous_backend = os.environ.get("MPLBACKEND")
    os.environ["MPLBACKEND"] = "Agg"
    try:
        yield
    finally:
        if previous_backend is None:
            os.environ.pop("MPLBACKEND", None)
        else:
            os.environ["MPLBACKEND"] = previous_backend


def _print_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Replace `warnings.showwarning`, omitting the category and the source location."""
    _print_to_stderr(f"note: {message}")


def _print_to_stderr(text: str) -> None:
    print(spell_out_symbols(text), file=sys.stderr)
