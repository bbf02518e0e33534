"""Asking a driver to stop: by a signal, or by a file in its sweep directory, which works from any machine."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from sweepyard.search import eventlog
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath

_REQUEST_FILE = "stop"
_STOP_TIMEOUT_SECONDS = 300
_REQUEST_INTERVAL_SECONDS = 0.3
_LOCAL_POLL_SECONDS = 0.5
_REMOTE_POLL_SECONDS = 2


def request_stop(sweep_directory: StoragePath) -> bool:
    """Ask the sweep's driver to stop as it would for Ctrl-C, wait until it has, and return whether there was one."""
    if not eventlog.has_active_driver(sweep_directory):
        return False
    deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
    try:
        while eventlog.has_active_driver(sweep_directory):
            storage.write_file(sweep_directory / _REQUEST_FILE, b"stop\n")
            if time.monotonic() > deadline:
                raise ConnectionError(f"{sweep_directory.name} has not stopped within {_STOP_TIMEOUT_SECONDS} s")
            time.sleep(_REQUEST_INTERVAL_SECONDS)
    except PermissionError as error:
        raise InputError(f"cannot write to {sweep_directory}: {error.strerror}") from None
    finally:
        storage.remove_path(sweep_directory / _REQUEST_FILE)
    return True


@contextlib.contextmanager
def watch_stop_request(sweep_directory: StoragePath, stop_event: threading.Event) -> Iterator[None]:
    """Set `stop_event` if `request_stop` is called for the sweep within the block."""
    request_path = sweep_directory / _REQUEST_FILE
    storage.remove_path(request_path)
    poll_seconds = _REMOTE_POLL_SECONDS if storage.is_remote(sweep_directory) else _LOCAL_POLL_SECONDS
    exit_event = threading.Event()

    def poll_request_file() -> None:
        while not exit_event.wait(poll_seconds):
            with contextlib.suppress(OSError):
                if request_path.is_file():
                    stop_event.set()

    threading.Thread(target=poll_request_file, daemon=True).start()
    try:
        yield
    finally:
        exit_event.set()


@contextlib.contextmanager
def handle_stop_signals(stop_event: threading.Event) -> Iterator[None]:
    """Set `stop_event` on SIGINT, SIGTERM or SIGHUP within the block, so that the driver stops between two events.

    A second signal raises `KeyboardInterrupt` at once, which is as safe as a crash.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle_signal(signal_number: int, frame: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        stop_event.set()

    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # Under nohup it stays ignored.
        signal_numbers.append(signal.SIGHUP)
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signal_numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
