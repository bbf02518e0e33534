"""The command that serves MLflow's UI on loopback."""

import logging
import os
import socket
import sys

from sweepyard.spaces import InputError
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.redaction import redact_credentials

from .mlflow_store import (
    DEFAULT_UI_PORT,
    MLFLOW_OFFLINE_ENVIRONMENT,
    get_artifact_directory,
    get_default_database_path,
    get_tracking_uri,
    is_http_uri,
    relocate_store,
)

_PORT_COUNT = 100

logger = logging.getLogger("sweepyard")


def build_ui_command(storage_root: StoragePath, port: int | None) -> tuple[str, list[str], dict[str, str]]:
    """Return the URL of the MLflow UI, and the command and environment that serve it.

    The command is empty if a tracking server is in use. Without `port`, the first free one from 5000 is taken.
    """
    tracking_uri = get_tracking_uri(storage_root)
    if is_http_uri(tracking_uri):
        return redact_credentials(tracking_uri), [], {}
    if not os.environ.get("MLFLOW_TRACKING_URI") and not get_default_database_path(storage_root).is_file():
        raise InputError(f"{storage_root} has no mlflow.db yet; run a sweep, or rebuild it with 'sweepyard sync NAME'")
    candidate_ports = [port] if port else range(DEFAULT_UI_PORT, DEFAULT_UI_PORT + _PORT_COUNT)
    free_port = next(filter(_is_port_free, candidate_ports), None)
    if free_port is None:
        raise InputError(f"cannot listen on port {port or DEFAULT_UI_PORT}; choose another with --port")
    try:
        relocate_store(storage_root)
    except Exception as error:  # The runs and metrics of a read-only copy can still be shown.
        cause = redact_credentials(str(error).partition("\n")[0])
        logger.warning("failed to update MLflow's artifact paths to %s: %s", storage_root, cause)
    command = [sys.executable, "-P", "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(free_port)]
    command += ["--workers", "1", "--no-serve-artifacts"]
    command += ["--default-artifact-root", get_artifact_directory(storage_root).as_uri()]
    # The URI is passed in the environment, since other users can read a command line.
    environment = dict(os.environ) | MLFLOW_OFFLINE_ENVIRONMENT | {"MLFLOW_BACKEND_STORE_URI": tracking_uri}
    return f"http://127.0.0.1:{free_port}", command, environment


def _is_port_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError):
        return False
    return True
