"""Sweep directories: finding, creating and locking them, and the names of their files."""

import contextlib
import itertools
import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sweepyard.search.state.plan import Plan
from sweepyard.spaces.errors import InputError, create_unknown_name_error
from sweepyard.trainables import storage
from sweepyard.trainables.storage import FileInfo, Lock, LogAppender, StoragePath
from sweepyard.trainables.storage.atomic import write_atomically
from sweepyard.trainables.storage.staging import create_staging_directory, is_staging_name

from .serialization import encode_header

HEADER_FILE = "sweep.json"
_LOCK_FILE = "driver.lock"
_EVENTS_DIRECTORY = "events"

SweepLocator = str | os.PathLike[str] | StoragePath
"""The name of a sweep, or the path of its directory."""
StorageRoot = str | os.PathLike[str] | StoragePath | None
"""The directory that contains the sweeps. None selects the default."""
InitialFiles = Mapping[str, Callable[[Path], object]]
"""For each file that a new sweep starts with, by relative path, a function that writes it."""


def resolve_storage_root(home: StorageRoot = None) -> StoragePath:
    """Return the absolute path of `home`, which defaults to `$SWEEPYARD_HOME` and then to `./sweeps`.

    Raises:
        InputError: If it exists and is not a directory, or is an unsupported URL.
    """
    storage_root = storage.parse_path(home or os.environ.get("SWEEPYARD_HOME") or "sweeps")
    if storage.conflicts_with_directory(storage_root):
        raise InputError(f"the home of sweeps, {storage_root}, is not a directory")
    return storage_root


def list_sweep_directories(storage_root: StoragePath, name_prefix: str = "") -> list[StoragePath]:
    """Return the directories of the sweeps in `storage_root` whose names start with `name_prefix`, sorted by name."""
    prefixes = tuple(_list_unicode_forms(name_prefix))
    names = [
        name
        for name in storage.list_children(storage_root)
        if name.startswith(prefixes) and not name.startswith((".", "_")) and not is_staging_name(name)
    ]
    return [storage_root / name for name in names if (storage_root / name / HEADER_FILE).is_file()]


def find_sweep_directory(name: SweepLocator, home: StorageRoot = None) -> StoragePath:
    """Return the directory of the sweep with the name or path `name`, in either Unicode normalization form.

    Raises:
        InputError: If there is no such sweep.
    """
    storage_root = resolve_storage_root(home)
    locator = str(name)
    parent, separator, last_component = locator.rstrip("/").rpartition("/")
    spellings = [parent + separator + form for form in _list_unicode_forms(last_component)]
    if "://" in locator:
        candidates = [storage.parse_path(spelling) for spelling in spellings]
    else:
        candidates = [*(storage_root / spelling for spelling in spellings), *map(Path, spellings)]
    for directory in candidates:
        if storage.is_accessible_file(directory / HEADER_FILE):
            return storage.parse_path(directory)
    sweep_names = [directory.name for directory in list_sweep_directories(storage_root)]
    raise create_unknown_name_error(f"sweep in {storage_root}:", locator, sweep_names)


def is_name_taken(directory: StoragePath) -> bool:
    """Return whether a new sweep at `directory` would collide with a path in either Unicode normalization form."""
    names = _list_unicode_forms(directory.name)
    return any(storage.is_occupied(directory.parent / name, HEADER_FILE) for name in names)


def check_name_available(directory: StoragePath) -> None:
    """Raise `InputError` if a new sweep at `directory` would collide with an existing path."""
    if is_name_taken(directory):
        raise InputError(f"{directory} exists; continue it with 'sweepyard resume', or choose another name")


def create_sweep_directory(directory: StoragePath, plan: Plan, initial_files: InitialFiles) -> None:
    """Atomically create a sweep at `directory`, with the header for `plan` and `initial_files`.

    Raises:
        InputError: If the name is taken or the directory cannot be written.
    """
    header = encode_header(uuid.uuid4().hex, plan)
    try:
        with create_staging_directory(storage.get_local_mirror(directory)) as staging_directory:
            for name, write_content in initial_files.items():
                with write_atomically(staging_directory / name) as temporary_path:
                    write_content(temporary_path)
            storage.write_file(staging_directory / HEADER_FILE, header)
            storage.publish_directory(
                staging_directory,
                directory,
                marker_name=HEADER_FILE,
                check_target=lambda: check_name_available(directory),
                hold_lock=lambda: hold_driver_lock(directory),
            )
    except OSError as error:
        check_name_available(directory)
        raise InputError(f"cannot create {directory}: {error.strerror or error}") from None


def get_input_file(stage: str) -> str:
    """Return the path, relative to a sweep's directory, of the weights that it imports for `stage`."""
    return f"inputs/{stage}.safetensors"


@contextlib.contextmanager
def hold_driver_lock(directory: StoragePath) -> Iterator[Lock]:
    """Hold and yield the lock that permits writing to the sweep at `directory`.

    Raises:
        InputError: If another process holds it, or the directory cannot be written.
    """
    lock = storage.create_lock(directory / _LOCK_FILE)
    try:
        if not lock.acquire(blocking=True):
            raise InputError(f"{directory.name} is already running; see 'sweepyard status'")
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror or error}") from None
    try:
        yield lock
    finally:
        lock.release()


def has_active_driver(directory: StoragePath) -> bool:
    """Return whether a running process holds the driver lock of the sweep at `directory`."""
    return storage.create_lock(directory / _LOCK_FILE).is_locked()


def list_segments(directory: StoragePath) -> list[FileInfo]:
    """Return the files of the event log of the sweep at `directory`, oldest first."""
    files = storage.list_files(directory / _EVENTS_DIRECTORY)
    return [file for file in files if re.fullmatch(r"\d{6}\.jsonl", file.name)]


def create_event_appender(directory: StoragePath) -> LogAppender:
    """Return an appender whose segments follow the existing ones. The caller must hold the driver lock."""
    last_number = max((int(Path(segment.name).stem) for segment in list_segments(directory)), default=0)
    segment_names = (f"{number:06d}.jsonl" for number in itertools.count(last_number + 1))
    return storage.create_log_appender(directory / _EVENTS_DIRECTORY, segment_names)


def _list_unicode_forms(name: str) -> list[str]:
    """Return `name` itself first, then its distinct NFC and NFD forms."""
    return list(dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]))
