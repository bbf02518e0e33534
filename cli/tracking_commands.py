"""The handlers of `ui` and `sync`."""

import os
import sys

from sweepyard import search
from sweepyard.search import eventlog
from sweepyard.search.tracking.mlflow_ui import build_ui_command

from .terminal import print_status, suggest_command


def serve_mlflow_ui(port: int | None) -> None:
    """Print the URL of the MLflow UI. For a local store, replace this process with the MLflow server."""
    url, command, environment = build_ui_command(eventlog.resolve_storage_root(), port)
    print(url, flush=True)
    if command:
        print_status("Starting MLflow; the server responds in a few seconds. Ctrl-C stops it.")
        print_status("On a first visit, switch from 'GenAI' to 'Model training' at the top left to see the runs.")
        os.execve(sys.executable, command, environment)


def sync_sweep(name: str) -> None:
    """Sync the event log of the sweep `name` to MLflow."""
    search.sync(name)
    print_status(f"Synced {name} to MLflow.")
    suggest_command("ui")
