"""Running cleanup code when a study is terminated by a signal.

Ctrl-C raises KeyboardInterrupt, so the ``finally`` blocks that save finished result rows and kill the workers get to
run. By default SIGTERM and SIGHUP end Python at once, without running them.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class _TerminationRequested(BaseException):
    """Raised by the signal handler. Like KeyboardInterrupt, it is not caught by ``except Exception``."""


@contextlib.contextmanager
def defer_termination_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the ``with`` block before they terminate the process.

    A signal that the program ignores or handles itself is left alone. The default handlers are restored on exit.
    """
    deferred_signals = _find_signals_to_defer()
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # a second signal must not interrupt the cleanup
            raise _TerminationRequested

    for signal_number in deferred_signals:
        signal.signal(signal_number, handle_signal)
    try:
        yield
    finally:
        for signal_number in deferred_signals:
            signal.signal(signal_number, signal.SIG_DFL)
        if received_signals:
            signal.raise_signal(received_signals[0])


def _find_signals_to_defer() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread may set handlers
        return []
    available_signals = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    return [number for number in available_signals if signal.getsignal(number) == signal.SIG_DFL]
