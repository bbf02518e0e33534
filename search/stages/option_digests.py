"""The digests that stand for files, directories and secrets in a stage's cache key."""

import hashlib
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from sweepyard.spaces import InputError
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.checksums import hash_file

MAX_DIRECTORY_FILES = 2_000_000
_IGNORED_NAMES = {"__pycache__", ".git", ".DS_Store"}


def compute_path_digest(path: Path, exclude: StoragePath) -> str | None:
    """Return a digest of a file, or of the names and contents of the files below a directory.

    Args:
        path: The value of a `File` option.
        exclude: The home of sweeps, which changes while a sweep runs and may lie below `path`.

    Returns:
        None if `path` is not the absolute path of a file or directory.
    """
    try:
        if not path.is_absolute() or not (path.is_file() or path.is_dir()):
            return None
        if path.is_file():
            return hash_file(path)[:16]
        files: list[Path] = []
        for file in _walk_files(path, exclude):
            files.append(file)
            if len(files) > MAX_DIRECTORY_FILES:
                raise InputError(f"{path} has more than the limit of {MAX_DIRECTORY_FILES:,} files")
        digest = hashlib.sha256(b"directory")
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(files), 1024):
                batch = files[start : start + 1024]
                for file, checksum in zip(batch, pool.map(hash_file, batch), strict=True):
                    digest.update(json.dumps([file.relative_to(path).as_posix(), checksum]).encode())
        return digest.hexdigest()[:16]
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}") from None


@cache
def compute_secret_digest(value: str) -> str:
    """Return a digest of `value` that is expensive to invert by guessing."""
    return hashlib.scrypt(value.encode(), salt=b"sweepyard cache key", n=2**14, r=8, p=1, dklen=8).hex()


def _walk_files(root: Path, exclude: StoragePath) -> Iterator[Path]:
    """Yield the files below `root` in a fixed order, following symbolic links unless they form a cycle."""
    pending: list[tuple[Path, frozenset[StoragePath]]] = [(root, frozenset({exclude}))]
    while pending:
        directory, ancestors = pending.pop()
        if (real_path := directory.resolve()) in ancestors:
            continue
        with os.scandir(directory) as iterator:
            children = sorted(iterator, key=lambda child: child.name)
        for child in children:
            if child.name in _IGNORED_NAMES:
                continue
            if child.is_dir():
                pending.append((Path(child), ancestors | {real_path}))
            elif child.is_file():
                yield Path(child)
