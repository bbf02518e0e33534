"""Connecting to Ray for one sweep: a local instance on loopback behind a token, or an existing cluster."""

import contextlib
import logging
import os
import re
import secrets
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sweepyard.spaces import InputError
from sweepyard.trainables.utils import ray_private_api
from sweepyard.trainables.utils.environment import override_environment
from sweepyard.trainables.utils.redaction import redact_credentials

_CONNECT_TIMEOUT_SECONDS = 10
_OBJECT_STORE_BYTES = 100 * 2**20  # Only short JSON texts pass through it.
_MAX_TEMP_DIRECTORY_BYTES = 39
"""A socket's path has at most 103 bytes on macOS and 107 on Linux, and Ray appends up to 64 to its directory."""
_SHORT_TEMP_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")
_LOOPBACK_ADDRESS = re.compile(r"(\w+://)?(localhost|127\.[\d.]+|\[::1\])(:|$)")

_LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # Despite its name, it applies on Linux too.
_LOCAL_ENVIRONMENT = _LOOPBACK_ENVIRONMENT | {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Without one, Ray would write its own into ~/.ray.
    "PL_DISABLE_FORK": "1",  # Tune's setting for Lightning, which `reuse_prestarted_workers` keeps it from making.
}
_TUNE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # Tune's snapshots are never read.
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # A worker must not run ahead of the event log.
    "TUNE_WARN_THRESHOLD_S": "3600",
    "TUNE_MAX_PENDING_TRIALS_PG": "4096",  # The controller limits the pending trials.
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": str(10**9),
}


def get_join_environment(address: str) -> dict[str, str]:
    """Return the variables for reaching the cluster at `address`. One on loopback needs no route lookup."""
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    return variables | _LOOPBACK_ENVIRONMENT if _LOOPBACK_ADDRESS.match(address) else variables


@contextlib.contextmanager
def open_ray_session(address: str | None = None) -> Iterator[bool]:
    """Connect to Ray within the block, and yield whether it is a local instance that was started for it.

    If the caller is already connected, that cluster is used and left running. Otherwise the cluster at `address` is
    joined, if there is one.
    """
    with (
        override_environment(_TUNE_ENVIRONMENT | (get_join_environment(address) if address else {})),
        ray_private_api.skip_callback_usage_tags(),
        contextlib.ExitStack() as stack,
    ):
        import ray

        if ray.is_initialized():
            yield False
        elif address:
            stack.callback(ray.shutdown)
            _join_cluster(address)
            yield False
        else:
            stack.enter_context(override_environment(_LOCAL_ENVIRONMENT))
            stack.enter_context(ray_private_api.confine_local_node())
            temp_directory = stack.enter_context(_shorten_temp_directory())
            stack.callback(ray.shutdown)
            ray.init(
                address="local",
                include_dashboard=False,
                resources={"TPU": 0},  # Detecting TPUs can query a metadata address.
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
                **ray_private_api.get_temp_directory_argument(temp_directory),
            )
            yield True


def _join_cluster(address: str) -> None:
    import ray

    if "://" in address:
        raise InputError("--address takes auto or the head's HOST:PORT; the dashboard's http:// URL is for --detach")
    try:
        if address != "auto":  # Ray would retry an unreachable address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        cause = redact_credentials(" ".join(str(error).split()))[:300]
        if "auth" in f"{type(error).__name__} {cause}".lower():
            cause = "set RAY_AUTH_TOKEN or ~/.ray/auth_token to the cluster's token, and use the same RAY_AUTH_MODE"
        raise InputError(f"cannot join the Ray cluster at {redact_credentials(address)}: {cause}") from None


@contextlib.contextmanager
def _shorten_temp_directory() -> Iterator[str]:
    """Yield a path to Ray's temporary directory that is short enough for Unix sockets: a symlink, if necessary.

    Ray's files stay under RAY_TMPDIR or TMPDIR, where a batch scheduler deletes them, and trials see TMPDIR unchanged.
    """
    ray_directory = str(Path(ray_private_api.get_temp_directory()).absolute())
    if len(os.fsencode(ray_directory)) <= _MAX_TEMP_DIRECTORY_BYTES:
        yield ray_directory
        return
    link_parent = next((path for path in _SHORT_TEMP_DIRECTORIES if os.access(path, os.W_OK | os.X_OK)), None)
    if link_parent is None:
        raise InputError(
            f"{ray_directory} is too long for Ray's socket paths, and none of {', '.join(_SHORT_TEMP_DIRECTORIES)} is "
            f"writable; set RAY_TMPDIR to a directory of at most {_MAX_TEMP_DIRECTORY_BYTES - len('/ray')} bytes"
        )
    ray_private_api.create_temp_directory(ray_directory)
    with tempfile.TemporaryDirectory(prefix="sweepyard-", dir=link_parent) as link_directory:
        link_path = Path(link_directory, "ray")
        link_path.symlink_to(ray_directory)
        yield str(link_path)
