"""Registering an export as an MLflow model. MLflow runs in a child process, which runs this module."""

import subprocess
import sys
from pathlib import Path

from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.redaction import redact_credentials

from .mlflow_store import get_artifact_root, get_client_environment, get_tracking_uri, relocate_store

_LOADER_MODULE = "sweepyard.search.registering"
"""Registered models store this path, so it cannot change."""


def register_model(storage_root: StoragePath, export_directory: Path, model_name: str) -> str:
    """Add a version to the MLflow model `model_name`, and return its URI. Raises `ConnectionError` on failure."""
    command = [sys.executable, "-P", "-m", __name__, str(storage_root), str(export_directory), model_name]
    process = subprocess.run(command, env=get_client_environment(), capture_output=True, text=True)
    last_line = process.stdout.strip().rpartition("\n")[2]
    if process.returncode:
        raise ConnectionError(f"{export_directory} is written, but MLflow did not register it: {last_line}")
    return last_line


def _log_model(storage_root: StoragePath, export_directory: str, model_name: str) -> str:
    import mlflow

    from .mlflow_relocation import MODELS_EXPERIMENT

    tracking_uri = get_tracking_uri(storage_root)
    mlflow.set_tracking_uri(tracking_uri)
    if mlflow.get_experiment_by_name(MODELS_EXPERIMENT) is None:
        mlflow.create_experiment(MODELS_EXPERIMENT, get_artifact_root(storage_root))
    mlflow.set_registry_uri(tracking_uri)
    relocate_store(storage_root, mlflow.set_experiment(MODELS_EXPERIMENT).experiment_id)
    with mlflow.start_run(run_name=model_name):
        model_info = mlflow.pyfunc.log_model(
            name="model",
            loader_module=_LOADER_MODULE,
            data_path=export_directory,
            pip_requirements=["sweepyard"],
            registered_model_name=model_name,
        )
    return f"models:/{model_name}/{model_info.registered_model_version}"


if __name__ == "__main__":
    try:
        print(_log_model(storage.parse_path(sys.argv[1]), sys.argv[2], sys.argv[3]))
    except Exception as error:
        print(redact_credentials(" ".join(str(error).split()))[:500])
        sys.exit(1)
