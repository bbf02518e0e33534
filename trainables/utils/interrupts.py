"""Running cleanup code on SIGTERM and SIGHUP, as Python does on Ctrl-C."""

import contextlib
import logging
import signal
import sys
import threading
from collections.abc import Iterator

logger = logging.getLogger("sweepyard")


@contextlib.contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Raise `KeyboardInterrupt` in the block on a SIGTERM or SIGHUP that would terminate the process.

    If the exception leaves the block, the signal is logged and then terminates the process, as the caller expects.
    A signal that is ignored, as under nohup, or that already has a handler is not changed. Only the main thread can
    set handlers, so this has no effect in other threads.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    termination_signals = (signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    handled_signals = [number for number in termination_signals if signal.getsignal(number) is signal.SIG_DFL]
    received_signals = []

    def raise_interrupt(number: int, frame: object) -> None:
        received_signals.append(signal.Signals(number))
        # `timeout` and a closing terminal each send two signals. The second must not abort the cleanup.
        if not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt

    try:
        for number in handled_signals:
            signal.signal(number, raise_interrupt)
        yield
    except KeyboardInterrupt:
        if received_signals:
            logger.warning("Interrupted by %s.", received_signals[0].name)
            signal.signal(received_signals[0], signal.SIG_DFL)
            signal.raise_signal(received_signals[0])
        raise
    finally:
        for number in handled_signals:
            signal.signal(number, signal.SIG_DFL)
