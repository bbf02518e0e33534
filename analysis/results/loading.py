"""Loading sweeps by name or path, without the per-epoch results that no table shows."""

from collections.abc import Iterable

from sweepyard.search import eventlog
from sweepyard.search.eventlog import StorageRoot, SweepLocator
from sweepyard.search.state.sweep_state import SweepState


def load_sweep(name: SweepLocator, storage_root: StorageRoot = None) -> SweepState:
    """Return the state of the sweep `name`. Raises `InputError` if it is unknown or its event log is damaged."""
    return eventlog.read_sweep(eventlog.find_sweep_directory(name, storage_root), summary_only=True)


def load_sweeps(names: Iterable[SweepLocator], storage_root: StorageRoot = None) -> list[SweepState]:
    """Return the state of each distinct sweep in `names`, in order."""
    directories = dict.fromkeys(eventlog.find_sweep_directory(name, storage_root) for name in names)
    return [eventlog.read_sweep(directory, summary_only=True) for directory in directories]
