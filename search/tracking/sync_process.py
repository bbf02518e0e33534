"""The process that syncs one sweep to MLflow: until its standard input is readable or closed, and then once more.

A sweep that is complete by then gets its report attached. The process prints a message for the user, and exits with
1 if the final sync fails.
"""

import contextlib
import gc
import importlib.metadata
import os
import select
import sys
import time
from typing import TYPE_CHECKING

from filelock import FileLock

from sweepyard.search import eventlog
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.gc_control import disable_gc
from sweepyard.trainables.utils.redaction import redact_credentials

from .mlflow_store import save_run_links

if TYPE_CHECKING:
    from .mlflow_sync import MlflowSynchronizer

SYNC_INTERVAL_SECONDS = 3
REPORT_ENTRY_POINT_GROUP = "sweepyard.reports"
"""Each entry point is named like its artifact, and returns the text of a report for a `SweepState`."""
_MAX_STARTUP_DELAY_SECONDS = 10


def main(sweep_directory: StoragePath) -> tuple[int, str]:
    """Return the exit code and the message for the user."""
    reader = eventlog.EventLogReader(sweep_directory)
    _wait_for_first_epoch(reader)
    with disable_gc():
        from .mlflow_sync import MlflowSynchronizer
    gc.freeze()

    lock_path = storage.get_local_mirror(sweep_directory.parent) / "mlflow.lock"
    synchronizer = None
    is_final = _wait_for_input(0)
    while True:
        try:
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite needs one writer at a time, which also keeps a run from being created twice.
            with FileLock(lock_path):
                synchronizer = synchronizer or MlflowSynchronizer(sweep_directory.parent)
                if is_final:
                    _run_final_sync(reader, synchronizer)
                    return 0, synchronizer.notice
                synchronizer.update(reader.replay_new_events())
        except Exception as error:
            synchronizer = None  # What it has cached of the store may be wrong now.
            if is_final:
                return 1, redact_credentials(" ".join(str(error).split()))[:500]
        is_final = _wait_for_input(SYNC_INTERVAL_SECONDS)


def _wait_for_input(timeout_seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], timeout_seconds)[0])


def _wait_for_first_epoch(reader: eventlog.EventLogReader) -> None:
    """Importing MLflow takes seconds of CPU time that the starting workers need."""
    deadline = time.monotonic() + _MAX_STARTUP_DELAY_SECONDS
    with contextlib.suppress(Exception):  # The sync loop reports it.
        initial_seconds = reader.replay_new_events().device_seconds
        while time.monotonic() < deadline and reader.replay_new_events().device_seconds == initial_seconds:
            if _wait_for_input(0.2):
                return


def _run_final_sync(reader: eventlog.EventLogReader, synchronizer: "MlflowSynchronizer") -> None:
    sweep = reader.replay_new_events()
    if sweep.is_running and not eventlog.has_active_driver(sweep.directory):
        reader.replay_new_events().mark_interrupted()
    synchronizer.update(reader.replay_new_events())
    save_run_links(sweep.directory, synchronizer.get_run_links())
    _attach_reports(sweep, synchronizer)


@disable_gc()
def _attach_reports(sweep: SweepState, synchronizer: "MlflowSynchronizer") -> None:
    best_row = get_best_trial(sweep) if sweep.is_complete() else None
    if best_row is None:
        return
    for entry_point in importlib.metadata.entry_points(group=REPORT_ENTRY_POINT_GROUP):
        synchronizer.attach_report(best_row.trial, entry_point.name, entry_point.load()(sweep))


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):  # MLflow prints two lines for each run that ends on a server.
        exit_code, message = main(storage.parse_path(sys.argv[1]))
    with contextlib.suppress(BrokenPipeError):
        print(message, flush=True)
    os._exit(exit_code)  # The driver is waiting, and a normal exit would spend time unloading MLflow.
