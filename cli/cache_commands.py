"""The handler of `cache`."""

import time
from typing import Any

from rich.table import Table

from sweepyard.analysis.rendering.formatting import format_duration
from sweepyard.search import eventlog
from sweepyard.search.stages.cache_admin import list_cache, prune_cache
from sweepyard.spaces import InputError
from sweepyard.trainables.storage import StoragePath

from .layout import create_table, print_renderables
from .terminal import print_json, print_status


def manage_cache(action: str, keys: list[str], prune_all: bool, older_than_days: float | None, as_json: bool) -> None:
    """List or prune the stage cache. `keys`, `prune_all` and `older_than_days` select the entries to prune."""
    storage_root = eventlog.resolve_storage_root()
    if action == "prune":
        _prune_entries(storage_root, keys, prune_all, older_than_days, as_json)
    elif keys or prune_all or older_than_days is not None:
        raise InputError("keys, --all and --older-than are valid only with 'sweepyard cache prune'")
    else:
        _show_entries(storage_root, as_json)


def _show_entries(storage_root: StoragePath, as_json: bool) -> None:
    entries = list_cache(storage_root)
    if as_json:
        print_json(entries)
    elif entries:
        print_renderables(_render_entry_table(entries))
        print_status("Next, to remove the entries that no sweep references: sweepyard cache prune")
    else:
        print_renderables(f"No cached stages in {storage_root}.")


def _prune_entries(
    storage_root: StoragePath, keys: list[str], prune_all: bool, older_than_days: float | None, as_json: bool
) -> None:
    removed_entries, in_use_entries = prune_cache(
        storage_root, keys, include_referenced=prune_all, older_than_days=older_than_days
    )
    if as_json:
        print_json(removed_entries)
    else:
        noun = "entry" if len(removed_entries) == 1 else "entries"
        size = _format_size(sum(entry["bytes"] for entry in removed_entries))
        print_renderables(f"Removed {len(removed_entries)} {noun}, {size}.")
    if sweep_names := ", ".join(sorted({name for entry in removed_entries for name in entry["sweeps"]})):
        print_status(f"These sweeps used them: {sweep_names}. Before export or restore, run: sweepyard resume NAME")
    for entry in in_use_entries:
        print_status(f"Kept {entry['key'][:8]}: a running sweep uses it.")


def _render_entry_table(entries: list[dict[str, Any]]) -> Table:
    rows = [
        [
            entry["key"][:8],
            entry["stage"] or "-",
            entry["data"] or "-",
            entry["status"],
            f"{entry['epoch']}/{entry['epochs'] or '-'}",
            format_duration(entry["seconds"]),
            _format_size(entry["bytes"]),
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry["last_used"])),
            ", ".join(entry["sweeps"]),
        ]
        for entry in entries
    ]
    headings = ["key", "stage", "data", "status", "epoch", "cost", "size", "last used", "sweeps"]
    return create_table(headings, rows, numeric_headings=["epoch", "cost", "size"])


def _format_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:.1f} MB"
