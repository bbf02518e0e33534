"""Storage operations on any `StoragePath`. Only `_get_storage` selects an implementation."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sweepyard.spaces.errors import InputError

from .base import FileInfo, Lock, LockHolder, LogAppender, Storage, StoragePath
from .local import LocalStorage
from .s3 import S3Storage
from .s3_path import S3_SCHEME, S3Path

_LOCAL_STORAGE: Storage[Path] = LocalStorage()
_S3_STORAGE: Storage[S3Path] = S3Storage()


def _get_storage(path: StoragePath) -> Storage[Any]:
    return _S3_STORAGE if isinstance(path, S3Path) else _LOCAL_STORAGE


def parse_path(location: str | os.PathLike[str] | StoragePath) -> StoragePath:
    """Return `location` as an absolute local path or a path in a bucket.

    Raises:
        InputError: If it is a URL other than `s3://bucket/path`. The message omits it, since it may hold credentials.
    """
    if isinstance(location, S3Path):
        return location
    text = os.fspath(location)
    if "://" not in text:
        return Path(text).expanduser().resolve()
    key = "/".join(filter(None, text[len(S3_SCHEME) :].split("/")))
    if not text.lower().startswith(S3_SCHEME) or not key or {"@", "?"} & set(key):
        raise InputError(
            "home must be a directory or s3://bucket/path; set a bucket's endpoint and credentials in AWS_* variables"
        )
    return S3Path(key)


def is_remote(path: StoragePath) -> bool:
    """Return whether `path` is in object storage, so that its files must be downloaded for use."""
    return _get_storage(path).is_remote


def list_files(directory: StoragePath) -> list[FileInfo]:
    """Return all files below `directory`, sorted by name; none if it does not exist."""
    return sorted(_get_storage(directory).list_files(directory), key=lambda file: file.name)


def list_children(directory: StoragePath) -> list[str]:
    """Return the sorted names of the files and directories in `directory`; none if it does not exist."""
    return sorted(_get_storage(directory).list_children(directory))


def is_accessible_file(path: StoragePath) -> bool:
    """Return whether `path` is a file. An invalid or forbidden local path is not; an unreachable bucket raises."""
    return _get_storage(path).is_accessible_file(path)


def is_occupied(directory: StoragePath, marker_name: str) -> bool:
    """Return whether `publish_directory` with `marker_name` would collide with what exists at `directory`."""
    return _get_storage(directory).is_occupied(directory, marker_name)


def conflicts_with_directory(path: StoragePath) -> bool:
    """Return whether something exists at `path` that prevents its use as a directory."""
    return _get_storage(path).conflicts_with_directory(path)


def get_free_bytes(directory: StoragePath) -> float:
    """Return the space that is available below the existing `directory`; infinite in object storage."""
    return _get_storage(directory).get_free_bytes(directory)


def get_local_mirror(path: StoragePath) -> Path:
    """Return the local path for files that belong to `path` but must be on a disk. A local path is its own mirror."""
    return _get_storage(path).get_local_mirror(path)


def fetch_to_local(path: StoragePath) -> Path:
    """Return the local mirror of the file or directory `path`, after downloading its new and changed files."""
    return _get_storage(path).fetch_to_local(path)


def read_line_blocks(path: StoragePath, offset: int, block_bytes: int) -> Iterator[bytes]:
    """Yield the content of a file in blocks of complete lines. A last line without a newline is omitted.

    Args:
        path: The file.
        offset: The position of the first byte, at the start of a line.
        block_bytes: The approximate size of a block. An object in a bucket is always one block.
    """
    return _get_storage(path).read_line_blocks(path, offset, block_bytes)


def write_file(path: StoragePath, content: bytes | Path) -> None:
    """Atomically store `content`, which is bytes or a local file to copy, at `path`."""
    _get_storage(path).write_file(path, content)


def remove_path(path: StoragePath) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    _get_storage(path).remove_path(path)


def publish_directory(
    source: Path, target: StoragePath, *, marker_name: str, check_target: Callable[[], None], hold_lock: LockHolder
) -> None:
    """Make the files of `source` appear at `target`, so that a reader who sees the marker file sees all of them.

    Args:
        source: A staging directory beside the local mirror of `target`. It may be moved.
        target: The new directory.
        marker_name: The file in `source` whose presence marks the directory as complete.
        check_target: Called immediately before the first write; raises if `target` is occupied.
        hold_lock: Excludes other writers of `target`, in storage that has no atomic rename.
    """
    _get_storage(target).publish_directory(source, target, marker_name, check_target, hold_lock)


def create_lock(path: StoragePath) -> Lock:
    """Return the lock that is stored at `path`, without acquiring it."""
    return _get_storage(path).create_lock(path)


def create_log_appender(directory: StoragePath, segment_names: Iterator[str]) -> LogAppender:
    """Return an appender that creates its segments in `directory`, under the unused `segment_names` in turn."""
    return _get_storage(directory).create_log_appender(directory / name for name in segment_names)
