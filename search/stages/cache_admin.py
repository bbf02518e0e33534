"""Listing and pruning the stage cache."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.stage_cache import CacheEntry, list_cache_entries

type CacheRow = dict[str, Any]
"""The JSON description of a cache entry."""

_SECONDS_PER_DAY = 86_400


def list_cache(storage_root: StoragePath) -> list[CacheRow]:
    """Return a row for each cache entry in `storage_root`, the most recently used first."""
    sweeps = _read_sweeps(storage_root)
    rows = []
    for entry in list_cache_entries(storage_root):
        with contextlib.suppress(FileNotFoundError):  # Another process has pruned or rewritten it.
            rows.append(_describe_entry(entry, sweeps))
    return sorted(rows, key=lambda row: -row["last_used"])


def prune_cache(
    storage_root: StoragePath,
    key_prefixes: Sequence[str] = (),
    *,
    include_referenced: bool = False,
    older_than_days: float | None = None,
) -> tuple[list[CacheRow], list[CacheRow]]:
    """Remove cache entries; by default those that no sweep references.

    Args:
        storage_root: The directory of the cache and the sweeps.
        key_prefixes: Select only these entries. Each prefix must match exactly one.
        include_referenced: Select referenced entries too.
        older_than_days: Select only entries, referenced or not, that have been unused for this long.

    Returns:
        The removed entries, and the selected ones that were skipped because they are locked or a sweep is using them.
    """
    rows = list_cache(storage_root)
    for prefix in key_prefixes:
        match_count = sum(row["key"].startswith(prefix.lower()) for row in rows)
        if match_count != 1:
            raise InputError(
                f"{match_count} cache entries have a key that starts with {prefix!r}; see 'sweepyard cache'"
            )
    if key_prefixes:
        rows = [row for row in rows if row["key"].startswith(tuple(prefix.lower() for prefix in key_prefixes))]
    elif not include_referenced and older_than_days is None:
        rows = [row for row in rows if not row["sweeps"]]
    if older_than_days is not None:
        rows = [row for row in rows if row["last_used"] < time.time() - older_than_days * _SECONDS_PER_DAY]
    return _remove_idle_entries(storage_root, rows)


def _remove_idle_entries(storage_root: StoragePath, rows: list[CacheRow]) -> tuple[list[CacheRow], list[CacheRow]]:
    removed_rows = []
    skipped_rows = []
    with contextlib.ExitStack() as locks:
        locked_entries = {}
        for row in rows:
            entry = CacheEntry(storage_root, row["key"])
            if entry.lock.acquire():
                locks.callback(entry.lock.release)
                locked_entries[entry.key] = entry
        # A sweep logs its use of an entry while it holds the entry's lock, so the logs are read after locking.
        active_keys = {key for sweep in _read_sweeps(storage_root) if sweep.is_running for key in sweep.stages}
        for row in rows:
            if row["key"] in locked_entries and row["key"] not in active_keys:
                locked_entries[row["key"]].remove_files()
                removed_rows.append(row)
            else:
                skipped_rows.append(row)
    return removed_rows, skipped_rows


def _read_sweeps(storage_root: StoragePath) -> list[SweepState]:
    directories = eventlog.list_sweep_directories(storage_root)
    return [eventlog.read_sweep(directory, summary_only=True) for directory in directories]


def _describe_entry(entry: CacheEntry, sweeps: list[SweepState]) -> CacheRow:
    index = entry.read() or {"identity": {}, "status": Status.RUNNING, "results": []}
    identity = index["identity"]
    status = Status(index["status"])
    files = storage.list_files(entry.directory)
    return {
        "key": entry.key,
        "stage": f"{identity['method']}.{identity['stage']}" if identity else None,
        "status": "partial" if status is Status.RUNNING else status.value,
        "epoch": len(index["results"]),
        "epochs": identity.get("epochs"),
        "data": identity.get("data", [None])[0],
        "seed": identity.get("seed"),
        "options": identity.get("options", {}),
        "seconds": round(sum(result["seconds"] for result in index["results"]), 3),
        "bytes": sum(file.size for file in files),
        "last_used": max((file.modified_time for file in files), default=0),
        "sweeps": [sweep.name for sweep in sweeps if entry.key in sweep.stages],
    }
