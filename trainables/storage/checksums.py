"""Verifying checkpoint files and stage outputs. Only headers are parsed, so torch is not needed."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, NamedTuple

from sweepyard.spaces.errors import InputError

from .base import StoragePath
from .operations import fetch_to_local, list_files

CHECKPOINT_FORMAT = 2
METADATA_KEY = "sweepyard"
CHECKSUM_PLACEHOLDER = "0" * 64
"""A checkpoint's checksum is the SHA-256 of the file with this text in the position of the checksum."""

_LENGTH_BYTES = 8
_CHUNK_BYTES = 2**22
_MIN_CACHED_BYTES = 2**24


class DamagedFileError(InputError):
    """A stored file is missing, truncated or does not match its checksum."""


class _Header(NamedTuple):
    raw: bytes
    tensors: dict[str, Any]
    metadata: dict[str, Any]


def insert_checksum(content: bytes) -> tuple[bytes, memoryview]:
    """Return the header of the serialized checkpoint `content` with its checksum filled in, and the remainder."""
    header_end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    checksum = hashlib.sha256(content).hexdigest()
    header = content[:header_end].replace(CHECKSUM_PLACEHOLDER.encode(), checksum.encode(), 1)
    return header, memoryview(content)[header_end:]


def verify_checkpoint(location: StoragePath) -> dict[str, Any]:
    """Return the metadata of the checkpoint at `location`. Format 1 has no checksum, so only its size is verified.

    Raises:
        DamagedFileError: If the file is missing or damaged.
    """
    if not location.is_file():
        raise DamagedFileError(f"the checkpoint {location} is missing")
    with fetch_to_local(location).open("rb") as file:
        header = _read_header(file, location)
        metadata = header.metadata
        if metadata.get("format") != 1 or "sha256" in metadata:
            checksum = str(metadata.get("sha256"))
            digest = hashlib.sha256(header.raw.replace(checksum.encode(), CHECKSUM_PLACEHOLDER.encode(), 1))
            if hashlib.file_digest(file, lambda: digest).hexdigest() != checksum:
                raise DamagedFileError(f"the checkpoint {location} is damaged: it does not match its checksum")
    if metadata["format"] > CHECKPOINT_FORMAT:
        raise InputError(f"{location} has checkpoint format {metadata['format']}; upgrade sweepyard to open it")
    return metadata


def compute_file_checksums(directory: Path) -> dict[str, str]:
    """Return the SHA-256 of each file below `directory`, by relative path."""
    files = list_files(directory)
    return {file.name: hash_file(directory / file.name) for file in files if not file.name.endswith(".partial")}


def verify_files(directory: StoragePath, checksums: Mapping[str, str]) -> None:
    """Raise `DamagedFileError` unless each file in `checksums` is intact below `directory`."""
    if not checksums:
        return
    local_directory = fetch_to_local(directory)
    for name, checksum in checksums.items():
        if not (local_directory / name).is_file():
            raise DamagedFileError(f"the file {directory / name} is missing")
        if hash_file(local_directory / name) != checksum:
            raise DamagedFileError(f"the file {directory / name} is damaged: it does not match its checksum")


def compute_output_digest(location: StoragePath) -> str:
    """Return a digest of what later stages receive from a checkpoint: its `model` part and the stage's files."""
    with fetch_to_local(location).open("rb") as file:
        header = _read_header(file, location)
        structure = [header.metadata["parts"].get("model"), header.metadata["about"].get("files", {})]
        digest = hashlib.sha256(json.dumps(structure, sort_keys=True).encode())
        for name in sorted(name for name in header.tensors if name.startswith("model/")):
            start, end = header.tensors[name]["data_offsets"]
            file.seek(len(header.raw) + start)
            for offset in range(start, end, _CHUNK_BYTES):
                digest.update(file.read(min(_CHUNK_BYTES, end - offset)))
    return digest.hexdigest()[:16]


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file. A large file is read again only if its inode has changed."""
    status = path.stat()
    if status.st_size < _MIN_CACHED_BYTES:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    return _hash_large_file(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=1024)
def _hash_large_file(path: Path, inode_state: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_header(file: IO[bytes], location: StoragePath) -> _Header:
    file_size = file.seek(0, 2)
    file.seek(0)
    prefix = file.read(_LENGTH_BYTES)
    raw = prefix + file.read(min(int.from_bytes(prefix, "little"), file_size))
    try:
        tensors = json.loads(raw[_LENGTH_BYTES:].decode())
        metadata = dict(json.loads(tensors.pop("__metadata__")[METADATA_KEY]))
        expected_size = len(raw) + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DamagedFileError(f"the checkpoint {location} is damaged: its header is invalid") from None
    if file_size != expected_size:
        raise DamagedFileError(f"the checkpoint {location} is damaged: {file_size:,} bytes, expected {expected_size:,}")
    return _Header(raw, tensors, metadata)
