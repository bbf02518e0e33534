"""Where MLflow's store is, and the settings of the processes that use it. MLflow itself is not imported."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import quote

from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.redaction import redact_credentials

MLFLOW_OFFLINE_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_ALLOW_MODEL_CODE_EXECUTION": "false",
}
MLFLOW_TIMEOUT_ENVIRONMENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
DEFAULT_UI_PORT = 5000
_RUN_LINKS_FILE = "mlflow.json"


def get_client_environment() -> dict[str, str]:
    """Return the environment of a process that writes to MLflow. The user can override the timeouts."""
    return MLFLOW_TIMEOUT_ENVIRONMENT | dict(os.environ) | MLFLOW_OFFLINE_ENVIRONMENT


def get_tracking_uri(storage_root: StoragePath) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _get_default_database_uri(storage_root)


def get_default_database_path(storage_root: StoragePath) -> Path:
    return storage.get_local_mirror(storage_root) / "mlflow.db"


def get_artifact_directory(storage_root: StoragePath) -> Path:
    return storage.get_local_mirror(storage_root) / "mlflow-artifacts"


def get_artifact_root(storage_root: StoragePath) -> str | None:
    """Return the artifact location of new experiments, or None if a tracking server chooses it."""
    tracking_uri = get_tracking_uri(storage_root)
    is_server = is_http_uri(tracking_uri) or tracking_uri.lower().startswith("databricks")
    return None if is_server else get_artifact_directory(storage_root).as_uri()


def is_http_uri(uri: str) -> bool:
    return uri.lower().startswith(("http://", "https://"))


def relocate_store(storage_root: StoragePath, experiment_id: str | None = None) -> None:
    """Update MLflow's absolute paths if `storage_root` has moved. Call it before reading or writing artifacts."""
    from .mlflow_relocation import update_stored_paths

    tracking_uri = get_tracking_uri(storage_root)
    update_stored_paths(
        tracking_uri,
        storage_root,
        get_artifact_directory(storage_root),
        is_shared=tracking_uri != _get_default_database_uri(storage_root),
        experiment_id=experiment_id,
    )


def save_run_links(sweep_directory: StoragePath, run_paths: dict[int, str]) -> None:
    """Store the URL of each trial's run for reports. Without a server, it is where `sweepyard ui` shows the run."""
    tracking_uri = redact_credentials(get_tracking_uri(sweep_directory.parent))
    server_url = tracking_uri.rstrip("/") if is_http_uri(tracking_uri) else f"http://127.0.0.1:{DEFAULT_UI_PORT}"
    links = {trial_number: f"{server_url}/{path}" for trial_number, path in run_paths.items()}
    with contextlib.suppress(OSError):  # The sweep can be a read-only copy.
        storage.write_file(sweep_directory / _RUN_LINKS_FILE, json.dumps(links).encode())


def read_run_links(sweep_directory: StoragePath) -> dict[int, str]:
    """Return the URLs that `save_run_links` stored, by trial number; none if the file is missing or damaged."""
    try:
        links = json.loads((sweep_directory / _RUN_LINKS_FILE).read_bytes())
        return {int(trial_number): link for trial_number, link in links.items() if is_http_uri(link)}
    except (OSError, ValueError, AttributeError):
        return {}


def _get_default_database_uri(storage_root: StoragePath) -> str:
    return f"sqlite:///{quote(str(get_default_database_path(storage_root)), safe='/ ')}"
