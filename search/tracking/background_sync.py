"""Starting the process that syncs a sweep to MLflow. As a separate process, MLflow can never stall the driver."""

import contextlib
import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator

from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath

from .mlflow_store import get_client_environment

SYNC_TIMEOUT_SECONDS = 90
"""How long a sweep that has ended waits for the final sync."""

logger = logging.getLogger("sweepyard")


@contextlib.contextmanager
def sync_in_background(sweep_directory: StoragePath) -> Iterator[Callable[[], None]]:
    """Sync a sweep periodically within the block, and once more at its end.

    Yields:
        A function that starts the final sync early, once no more events will be written.
    """
    process = _start_sync_process(sweep_directory, follow=True)

    def request_final_sync() -> None:
        assert process.stdin
        with contextlib.suppress(OSError):
            os.write(process.stdin.fileno(), b"\n")

    try:
        yield request_final_sync
    finally:
        try:
            message = process.communicate(timeout=SYNC_TIMEOUT_SECONDS)[0].strip()
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
            message = f"timed out after {SYNC_TIMEOUT_SECONDS} s"
        _log_outcome(sweep_directory, process.returncode, message)


def sync_once(sweep_directory: StoragePath, *, required: bool) -> None:
    """Sync a sweep and wait for it. A failure raises `ConnectionError` if `required`, and is logged otherwise."""
    process = _start_sync_process(sweep_directory, follow=False)
    message = process.communicate()[0].strip()
    if process.returncode and required:
        raise ConnectionError(_describe_failure(sweep_directory, process.returncode, message))
    _log_outcome(sweep_directory, process.returncode, message)


def _start_sync_process(sweep_directory: StoragePath, *, follow: bool) -> "subprocess.Popen[str]":
    # To draw the report, Matplotlib would otherwise scan the system's fonts and write to the user's home directory.
    config_directory = storage.get_local_mirror(sweep_directory.parent) / ".matplotlib"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"{__package__}.sync_process", str(sweep_directory)],
        env=get_client_environment() | {"MPLCONFIGDIR": str(config_directory), "MPL_IGNORE_SYSTEM_FONTS": "1"},
        stdin=subprocess.PIPE if follow else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=follow,  # It outlives a killed driver, in order to mark the interrupted runs.
    )


def _describe_failure(sweep_directory: StoragePath, exit_code: int, message: str) -> str:
    return f"failed to sync sweep {sweep_directory.name!r} to MLflow (exit code {exit_code}): {message}"


def _log_outcome(sweep_directory: StoragePath, exit_code: int, message: str) -> None:
    if exit_code:
        failure = _describe_failure(sweep_directory, exit_code, message)
        logger.warning(
            "%s. The results are saved; retry with: sweepyard sync %s", failure, shlex.quote(sweep_directory.name)
        )
    elif message:
        logger.warning("%s", message)
