"""The stored form of a sweep: `sweep.json`, which is written once, and `events/*.jsonl`, which are append-only."""

from .directory import (
    InitialFiles,
    StorageRoot,
    SweepLocator,
    check_name_available,
    create_sweep_directory,
    find_sweep_directory,
    get_input_file,
    has_active_driver,
    is_name_taken,
    list_segments,
    list_sweep_directories,
    resolve_storage_root,
)
from .reader import EventLogReader, read_audits, read_blocks, read_sweep
from .writer import EventLogWriter

__all__ = [
    "EventLogReader",
    "EventLogWriter",
    "InitialFiles",
    "StorageRoot",
    "SweepLocator",
    "check_name_available",
    "create_sweep_directory",
    "find_sweep_directory",
    "get_input_file",
    "has_active_driver",
    "is_name_taken",
    "list_segments",
    "list_sweep_directories",
    "read_audits",
    "read_blocks",
    "read_sweep",
    "resolve_storage_root",
]
