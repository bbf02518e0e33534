"""The implementations of `Lock`: operating-system locks in a file system, and leases in a bucket."""

import contextlib
import hashlib
import os
import socket
import threading
import time
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from .base import FileInfo, Storage
from .s3_path import S3Path

LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 5
_LEASE_POLL_SECONDS = 1
_BLOCKING_TIMEOUT_SECONDS = 1.0
_PROBE_TIMEOUT_SECONDS = 0.2


class LocalLock:
    """A lock on the file `path`, which the operating system releases when its holder exits."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_lock = FileLock(path, thread_local=False)

    def acquire(self, *, blocking: bool = False) -> bool:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._file_lock.acquire(timeout=_BLOCKING_TIMEOUT_SECONDS if blocking else 0.0)
        except Timeout:
            return False
        return True

    def release(self) -> None:
        self._file_lock.release(force=True)

    def check_ownership(self) -> None:
        """Do nothing, since a running process cannot lose this lock."""

    def is_locked(self) -> bool:
        try:
            with FileLock(self._path, timeout=_PROBE_TIMEOUT_SECONDS):
                return False
        except Timeout:
            return True
        except OSError:
            return False  # The directory is read-only.


class LeaseLock:
    """A lock whose holder periodically rewrites a lease object in `directory`.

    A contender writes its lease, lists the directory, and withdraws if it sees another live lease. A listing shows
    every completed write, so of two contenders at least one sees the other. `acquire` measures the age of a lease by
    the server's clock.
    """

    def __init__(self, storage: Storage[S3Path], directory: S3Path) -> None:
        self._storage = storage
        self._directory = directory
        self._lease_path = directory / f"{_compute_host_id()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
        self._renewal_time = 0.0
        self._stop_event = threading.Event()
        self._renewal_thread: threading.Thread | None = None

    def acquire(self, *, blocking: bool = False) -> bool:
        previous_live_leases: set[FileInfo] = set()
        while True:
            self._renew_lease()
            leases = self._storage.list_files(self._directory)
            server_time = next(lease.modified_time for lease in leases if lease.path == self._lease_path)
            other_leases = {lease for lease in leases if lease.path != self._lease_path}
            live_leases = {lease for lease in other_leases if _is_lease_live(lease, server_time)}
            if not live_leases:
                break
            self._storage.remove_path(self._lease_path)
            was_renewed = bool(previous_live_leases) and not live_leases <= previous_live_leases
            if not blocking or was_renewed:
                return False
            previous_live_leases = live_leases
            time.sleep(_LEASE_POLL_SECONDS)
        for lease in other_leases:
            self._storage.remove_path(self._directory / lease.name)
        self._stop_event.clear()
        self._renewal_thread = threading.Thread(target=self._renew_until_stopped, daemon=True)
        self._renewal_thread.start()
        return True

    def release(self) -> None:
        if self._renewal_thread:
            self._stop_event.set()
            self._renewal_thread.join()
            self._renewal_thread = None
            with contextlib.suppress(OSError):  # The lease then expires.
                self._storage.remove_path(self._lease_path)

    def check_ownership(self) -> None:
        if self._is_renewal_overdue():
            raise OSError(f"lost the lock on {self._directory.parent}: its lease could not be renewed in time")

    def is_locked(self) -> bool:
        return any(_is_lease_live(lease, time.time()) for lease in self._storage.list_files(self._directory))

    def _is_renewal_overdue(self) -> bool:
        return time.time() - self._renewal_time > LEASE_SECONDS * (1 - 1 / _RENEWALS_PER_LEASE)

    def _renew_lease(self) -> None:
        start_time = time.time()
        self._storage.write_file(self._lease_path, b"claimed")
        self._renewal_time = start_time

    def _renew_until_stopped(self) -> None:
        while not self._stop_event.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE) and not self._is_renewal_overdue():
            with contextlib.suppress(OSError):
                self._renew_lease()


def _compute_host_id() -> str:
    """Identify the scope of a process ID: the host, its boot and the PID namespace."""
    identifiers = [socket.gethostname(), os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]]
    with contextlib.suppress(OSError):
        identifiers.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return hashlib.sha256(repr(identifiers).encode()).hexdigest()[:12]


def _is_lease_live(lease: FileInfo, current_time: float) -> bool:
    """A lease expires after `LEASE_SECONDS`, or at once if its holder ran on this host and has exited."""
    host_id, _, remainder = lease.name.partition("-")
    if host_id == _compute_host_id():
        process_id = int(remainder.partition("-")[0])
        try:
            os.kill(process_id, 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return current_time - lease.modified_time < LEASE_SECONDS
