"""The stage cache: one directory for each distinct upstream stage, shared by all sweeps of a storage root.

Only the holder of an entry's lock writes to it. `entry.json` lists an epoch only once its checkpoint is complete.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from .base import StoragePath
from .checksums import DamagedFileError, compute_output_digest, verify_checkpoint, verify_files
from .layout import delete_other_checkpoints, get_checkpoint_path, get_files_directory
from .operations import create_lock, list_children, list_files, remove_path, write_file

INDEX_FORMAT = 2
_KEY_VERSION = 1
_FINISHED_STATUS = "finished"


def compute_cache_key(identity: Mapping[str, Any]) -> str:
    """Return the key of the stage that `identity` describes in JSON values."""
    return _hash_json([_KEY_VERSION, identity])[:24]


class CacheEntry:
    """The directory, index and lock of the stage with cache key `key`."""

    def __init__(self, storage_root: StoragePath, key: str) -> None:
        self.key = key
        self.directory = _get_cache_directory(storage_root) / key
        self.lock = create_lock(_get_cache_directory(storage_root) / f"{key}.lock")
        self._index_path = self.directory / "entry.json"

    def read(self) -> dict[str, Any] | None:
        """Return the index, or None if the entry is absent or incomplete. Only file sizes are checked."""
        try:
            index = self._read_index()
            return index if index and self._measure_size(len(index["results"])) == index["bytes"] else None
        except (FileNotFoundError, DamagedFileError):
            return None

    def read_verified(self) -> dict[str, Any] | None:
        """Return the index after verifying every checksum, or None if the entry is absent.

        The index has `identity`, `status` and `results`. Since format 2 it also has the `digest` of a finished
        stage's output and the `upstream_digests` of the stages that it was trained on.

        Raises:
            DamagedFileError: If a file of the entry is missing or damaged.
        """
        index = self._read_index()
        if index is None:
            return None
        epoch = len(index["results"])
        metadata = verify_checkpoint(get_checkpoint_path(self.directory, epoch))
        verify_files(get_files_directory(self.directory), metadata["about"].get("files", {}))
        if (size := self._measure_size(epoch)) != index["bytes"]:
            raise DamagedFileError(f"{self.directory} is damaged: {size:,} bytes, expected {index['bytes']:,}")
        return index

    def write(
        self,
        identity: Mapping[str, Any],
        status: str,
        results: list[dict[str, Any]],
        upstream_digests: Mapping[str, str | None],
    ) -> dict[str, Any]:
        """Index the checkpoint of the last of `results`, delete the earlier ones, and return the index."""
        epoch = len(results)
        is_finished = status == _FINISHED_STATUS
        index = {
            "format": INDEX_FORMAT,
            "identity": identity,
            "status": status,
            "bytes": self._measure_size(epoch),
            "results": results,
            "digest": compute_output_digest(get_checkpoint_path(self.directory, epoch)) if is_finished else None,
            "upstream_digests": upstream_digests,
        }
        self.lock.check_ownership()
        write_file(self._index_path, json.dumps(index | {"sha256": _hash_json(index)}).encode())
        delete_other_checkpoints(self.directory, {epoch})
        return index

    def _read_index(self) -> dict[str, Any] | None:
        try:
            index = dict(json.loads(self._index_path.read_bytes()))
            checksum = index.pop("sha256", None)
            if checksum == _hash_json(index):
                return index
            if checksum is None and index["format"] == 1 and {"status", "bytes", "results"} <= index.keys():
                return index
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            pass
        raise DamagedFileError(f"the cache index {self._index_path} is damaged")

    def _measure_size(self, epoch: int) -> int:
        sizes = {file.name: file.size for file in list_files(self.directory) if not file.name.endswith(".partial")}
        if (checkpoint := get_checkpoint_path(self.directory, epoch)).name not in sizes:
            raise FileNotFoundError(f"{checkpoint} is missing")
        files_prefix = f"{get_files_directory(self.directory).name}/"
        return sizes[checkpoint.name] + sum(size for name, size in sizes.items() if name.startswith(files_prefix))

    def mark_used(self) -> None:
        """Set the time of last use, by which the cache is pruned, to now."""
        write_file(self.directory / "used", b"Its time is that of the last use.\n")

    def remove_files(self) -> None:
        """Delete the entry. The index goes first, so that an interruption leaves no index without its files."""
        remove_path(self._index_path)
        remove_path(self.directory)


def list_cache_entries(storage_root: StoragePath) -> list[CacheEntry]:
    """Return all entries in the cache of `storage_root`, including incomplete ones."""
    names = list_children(_get_cache_directory(storage_root))
    return [CacheEntry(storage_root, name) for name in names if re.fullmatch("[0-9a-f]{24}", name)]


def _get_cache_directory(storage_root: StoragePath) -> StoragePath:
    return storage_root / "_cache"


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
