"""Storage in an S3-compatible bucket. pyarrow is imported on first use, since local sweeps do not need it."""

import contextlib
import hashlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, override

from .atomic import write_atomically
from .base import FileInfo, Lock, LockHolder, LogAppender, Storage
from .local import LocalStorage
from .locks import LeaseLock
from .s3_path import S3Path

if TYPE_CHECKING:
    from pyarrow import fs

MAX_SEGMENT_BYTES = 2**15
"""A log segment that has reached this size takes one more line, and the next segment is started."""

_TRANSFER_CHUNK_BYTES = 2**23


class S3Storage(Storage[S3Path]):
    is_remote = True

    @override
    def list_files(self, directory: S3Path) -> list[FileInfo]:
        prefix_length = len(directory.key) + 1
        return [
            FileInfo(S3Path(entry.path), entry.path[prefix_length:], entry.size, entry.mtime_ns / 1e9)
            for entry in _list_entries(directory, recursive=True)
            if entry.is_file
        ]

    @override
    def list_children(self, directory: S3Path) -> list[str]:
        return [entry.base_name for entry in _list_entries(directory, recursive=False)]

    @override
    def is_accessible_file(self, path: S3Path) -> bool:
        return path.is_file()

    @override
    def is_occupied(self, directory: S3Path, marker_name: str) -> bool:
        return (directory / marker_name).is_file()

    @override
    def conflicts_with_directory(self, path: S3Path) -> bool:
        return False  # Any key can also be a prefix.

    @override
    def get_free_bytes(self, directory: S3Path) -> float:
        return math.inf

    @override
    def get_local_mirror(self, path: S3Path) -> Path:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        endpoint_digest = hashlib.sha256(os.environ.get("AWS_ENDPOINT_URL", "").encode()).hexdigest()[:8]
        return cache_directory / "sweepyard" / "buckets" / endpoint_digest / path.key

    @override
    def fetch_to_local(self, path: S3Path) -> Path:
        entry = path.filesystem.get_file_info(path.key)
        if entry.is_file:
            self._download_if_changed(path, entry.size, entry.mtime_ns / 1e9)
        else:
            for file in self.list_files(path):
                self._download_if_changed(path / file.name, file.size, file.modified_time)
        return self.get_local_mirror(path)

    @override
    def read_line_blocks(self, path: S3Path, offset: int, block_bytes: int) -> Iterator[bytes]:
        content = path.read_bytes()
        yield content[offset : content.rfind(b"\n") + 1]

    @override
    def write_file(self, path: S3Path, content: bytes | Path) -> None:
        if isinstance(content, bytes):
            with path.filesystem.open_output_stream(path.key, compression=None) as stream:
                stream.write(content)
        else:
            from pyarrow.fs import copy_files

            copy_files(str(content), path.key, destination_filesystem=path.filesystem, chunk_size=_TRANSFER_CHUNK_BYTES)

    @override
    def remove_path(self, path: S3Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                path.filesystem.delete_file(path.key)
            elif self.list_children(path):
                path.filesystem.delete_dir(path.key)

    @override
    def publish_directory(
        self, source: Path, target: S3Path, marker_name: str, check_target: Callable[[], None], hold_lock: LockHolder
    ) -> None:
        names = [file.name for file in LocalStorage().list_files(source) if file.name != marker_name]
        with hold_lock():
            check_target()
            for name in [*names, marker_name]:
                self.write_file(target / name, source / name)

    @override
    def create_lock(self, path: S3Path) -> Lock:
        return LeaseLock(self, path)

    @override
    def create_log_appender(self, segment_paths: Iterator[S3Path]) -> LogAppender:
        return ObjectAppender(self, segment_paths)

    def _download_if_changed(self, path: S3Path, size: int, modified_time: float) -> None:
        from pyarrow.fs import copy_files

        local_path = self.get_local_mirror(path)
        if local_path.is_file():
            status = local_path.stat()
            if status.st_size == size and int(status.st_mtime) == int(modified_time):
                return
        with write_atomically(local_path) as temporary_path:
            copy_files(
                path.key, str(temporary_path), source_filesystem=path.filesystem, chunk_size=_TRANSFER_CHUNK_BYTES
            )
            os.utime(temporary_path, (modified_time, modified_time))


class ObjectAppender:
    """Rewrites the current segment for each line, since S3 cannot append to an object."""

    def __init__(self, storage: S3Storage, segment_paths: Iterator[S3Path]) -> None:
        self._storage = storage
        self._segment_paths = segment_paths
        self._open_segment: tuple[S3Path, bytes] | None = None

    def append_line(self, line: bytes) -> None:
        path, content = self._open_segment or (next(self._segment_paths), b"")
        self.close()  # A write that raises may still have been stored, so it must not be overwritten.
        self._storage.write_file(path, content + line)
        if len(content) < MAX_SEGMENT_BYTES:
            self._open_segment = path, content + line

    def close(self) -> None:
        self._open_segment = None


def _list_entries(directory: S3Path, *, recursive: bool) -> "list[fs.FileInfo]":
    from pyarrow.fs import FileSelector

    return directory.filesystem.get_file_info(FileSelector(directory.key, allow_not_found=True, recursive=recursive))
