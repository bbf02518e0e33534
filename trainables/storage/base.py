"""The protocols that each kind of storage implements."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from .s3_path import S3Path

StoragePath = Path | S3Path

type LockHolder = Callable[[], AbstractContextManager[object]]
"""Returns a context manager that holds a lock."""


class FileInfo(NamedTuple):
    path: StoragePath
    name: str
    """The path relative to the listed directory."""
    size: int
    modified_time: float
    """The modification time, in seconds since the epoch."""


class Lock(Protocol):
    """A lock between processes that becomes available when its holder dies."""

    def acquire(self, *, blocking: bool = False) -> bool:
        """Return whether the lock was acquired. With `blocking`, wait long enough to know that its holder is alive."""

    def release(self) -> None:
        """Release the lock, if it is held."""

    def check_ownership(self) -> None:
        """Raise `OSError` if the lock has been lost since it was acquired."""

    def is_locked(self) -> bool:
        """Return whether a running process holds the lock."""


class LogAppender(Protocol):
    """Appends lines to a log that consists of segment files. A failed write ends its segment."""

    def append_line(self, line: bytes) -> None:
        """Make `line`, which ends with a newline, durable."""

    def close(self) -> None:
        """Close the current segment."""


class Storage[P: StoragePath](Protocol):
    """The operations on paths of type `P`. The functions of the same names in `operations` document them."""

    is_remote: bool

    def list_files(self, directory: P) -> list[FileInfo]: ...

    def list_children(self, directory: P) -> list[str]: ...

    def is_accessible_file(self, path: P) -> bool: ...

    def is_occupied(self, directory: P, marker_name: str) -> bool: ...

    def conflicts_with_directory(self, path: P) -> bool: ...

    def get_free_bytes(self, directory: P) -> float: ...

    def get_local_mirror(self, path: P) -> Path: ...

    def fetch_to_local(self, path: P) -> Path: ...

    def read_line_blocks(self, path: P, offset: int, block_bytes: int) -> Iterator[bytes]: ...

    def write_file(self, path: P, content: bytes | Path) -> None: ...

    def remove_path(self, path: P) -> None: ...

    def publish_directory(
        self, source: Path, target: P, marker_name: str, check_target: Callable[[], None], hold_lock: LockHolder
    ) -> None: ...

    def create_lock(self, path: P) -> Lock: ...

    def create_log_appender(self, segment_paths: Iterator[P]) -> LogAppender: ...
