"""Storage in a local or network file system."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, override

from .atomic import fsync_path, write_atomically
from .base import FileInfo, Lock, LockHolder, LogAppender, Storage
from .locks import LocalLock


class LocalStorage(Storage[Path]):
    is_remote = False

    @override
    def list_files(self, directory: Path) -> list[FileInfo]:
        files = []
        for path in (Path(parent, name) for parent, _, names in os.walk(directory) for name in names):
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                files.append(FileInfo(path, path.relative_to(directory).as_posix(), status.st_size, status.st_mtime))
        return files

    @override
    def list_children(self, directory: Path) -> list[str]:
        return [path.name for path in directory.iterdir()] if directory.is_dir() else []

    @override
    def is_accessible_file(self, path: Path) -> bool:
        return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)

    @override
    def is_occupied(self, directory: Path, marker_name: str) -> bool:
        return os.path.lexists(directory)

    @override
    def conflicts_with_directory(self, path: Path) -> bool:
        return path.exists() and not path.is_dir()

    @override
    def get_free_bytes(self, directory: Path) -> float:
        return shutil.disk_usage(directory).free

    @override
    def get_local_mirror(self, path: Path) -> Path:
        return path

    @override
    def fetch_to_local(self, path: Path) -> Path:
        return path

    @override
    def read_line_blocks(self, path: Path, offset: int, block_bytes: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            file.seek(offset)
            while block := file.read(block_bytes):
                if not block.endswith(b"\n"):
                    block += file.readline()
                if not block.endswith(b"\n"):
                    yield block[: block.rfind(b"\n") + 1]
                    return
                yield block

    @override
    def write_file(self, path: Path, content: bytes | Path) -> None:
        with write_atomically(path) as temporary_path:
            if isinstance(content, bytes):
                temporary_path.write_bytes(content)
            else:
                shutil.copyfile(content, temporary_path)

    @override
    def remove_path(self, path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    @override
    def publish_directory(
        self, source: Path, target: Path, marker_name: str, check_target: Callable[[], None], hold_lock: LockHolder
    ) -> None:
        check_target()
        source.rename(target)
        fsync_path(target.parent)

    @override
    def create_lock(self, path: Path) -> Lock:
        return LocalLock(path)

    @override
    def create_log_appender(self, segment_paths: Iterator[Path]) -> LogAppender:
        return FileAppender(segment_paths)


class FileAppender:
    """Appends to one open file, and takes the next of `segment_paths` only after a failed write."""

    def __init__(self, segment_paths: Iterator[Path]) -> None:
        self._segment_paths = segment_paths
        self._file: IO[bytes] | None = None

    def append_line(self, line: bytes) -> None:
        try:
            if self._file is None:
                path = next(self._segment_paths)
                path.parent.mkdir(exist_ok=True)
                self._file = path.open("xb")
                fsync_path(path.parent)
            self._file.write(line)
            self._file.flush()
            os.fsync(self._file.fileno())
        except OSError:
            self.close()  # No line may follow a partially written one.
            raise

    def close(self) -> None:
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.close()
            self._file = None
