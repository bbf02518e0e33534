"""Reading a user's files, and writing local files so that a crash leaves either the old or the complete new content."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from sweepyard.spaces.errors import InputError

from .staging import (
    create_directories,
    create_staging_directory,
    create_temporary_name,
    move_exclusively,
    roll_back_on_failure,
)


def read_bytes_with_limit(path: Path, max_mebibytes: int) -> bytes:
    """Return the content of `path`. Raises `InputError` if it is unreadable or exceeds `max_mebibytes`."""
    try:
        if path.stat().st_size > max_mebibytes << 20:
            raise InputError(f"{path} is larger than the limit of {max_mebibytes:,} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path, max_mebibytes: int) -> str:
    """Return the content of `path`. Raises `InputError` as `read_bytes_with_limit` does, or if it is not UTF-8."""
    try:
        return read_bytes_with_limit(path, max_mebibytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. If the block succeeds, that file is synced and renamed to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = create_temporary_name(path)
    try:
        yield temporary_path
        fsync_path(temporary_path)
        temporary_path.replace(path)
        fsync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def fsync_path(path: Path) -> None:
    """Block until the content of a file, or the entries of a directory, are on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def stage_output_directory(target: Path) -> Iterator[Path]:
    """Yield a staging directory whose content then moves to `target`, which must be new or empty.

    Nothing is written to `target` if the block raises or is interrupted, or if an output's name has been taken since.
    """
    output_directory = Path(os.path.realpath(target))
    with contextlib.ExitStack() as stack:
        with _convert_write_errors(output_directory):
            if os.path.lexists(output_directory) and (not output_directory.is_dir() or any(output_directory.iterdir())):
                raise InputError(
                    f"{output_directory} exists and is not an empty directory; nothing is overwritten, so choose "
                    "another path"
                )
            staging_directory = stack.enter_context(create_staging_directory(output_directory))
        yield staging_directory
        with _convert_write_errors(output_directory), roll_back_on_failure() as rollback:
            if output_directory.exists():  # It may be a working directory or a mount point, so it is not replaced.
                for path in staging_directory.iterdir():
                    move_exclusively(path, output_directory / path.name, rollback)
            else:
                staging_directory.rename(output_directory)  # Fails instead of replacing any file.


def write_outputs(contents: Mapping[Path, bytes], is_replaceable: Callable[[Path], bool] = lambda path: False) -> None:
    """Write the files of `contents` in order, once all are on disk and pass `check_output_paths`."""
    check_output_paths(contents, is_replaceable)
    with roll_back_on_failure() as rollback:
        temporary_paths = {path: create_temporary_name(path) for path in contents}
        for path, temporary_path in temporary_paths.items():
            with _convert_write_errors(path):
                create_directories(path.parent, rollback)
                rollback.callback(_remove_temporary_file, temporary_path)
                temporary_path.write_bytes(contents[path])
                fsync_path(temporary_path)
        replaceable_paths = check_output_paths(contents, is_replaceable)
        for path, temporary_path in temporary_paths.items():
            with _convert_write_errors(path):
                if path in replaceable_paths:
                    temporary_path.replace(path)
                else:
                    move_exclusively(temporary_path, path, rollback)


def check_output_paths(paths: Iterable[Path], is_replaceable: Callable[[Path], bool]) -> set[Path]:
    """Return the `paths` that exist.

    Raises:
        InputError: If one is a symbolic link, is not a regular file, or fails `is_replaceable`.
    """
    existing_paths = [path for path in paths if os.path.lexists(path)]
    for path in existing_paths:
        with _convert_write_errors(path):
            if path.is_symlink() or not path.is_file() or not is_replaceable(path):
                raise InputError(f"{path} exists and would be overwritten; move or delete it, or choose another path")
    return set(existing_paths)


def _remove_temporary_file(path: Path) -> None:
    with contextlib.suppress(OSError):  # The error that prevented its creation is the one to report.
        path.unlink()


@contextlib.contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise InputError(f"{error.filename} exists; nothing is overwritten, so choose another path") from None
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}") from None
