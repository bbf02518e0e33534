"""Updating the absolute paths in MLflow's database after a home has been moved or copied.

MLflow stores an artifact URI in each experiment, run and model, and has no API to change one, so this uses SQL.
"""

import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from sqlalchemy import Connection, NullPool, create_engine, inspect, text

from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath

MODELS_EXPERIMENT = "sweepyard models: exported from sweeps"
SWEEP_TAG = "sweepyard.sweep"
WEIGHTS_TAG = "sweepyard.weights"
USER_LOCATION_TAG = "sweepyard.user_artifact_location"
"""Marks an experiment that the user created before the sweep. Its artifact location is not the home's."""

_SQL_URI = re.compile(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://")
_ARTIFACT_URI = re.compile(r"(?P<root>file://.*/mlflow-artifacts)(?P<suffix>(/.*)?)")
_WEIGHTS_PATH = re.compile(r"/.*/(?P<suffix>[^/]+/trials/\d+/[^/]+)")
_ARTIFACT_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)
_SELECT_MANAGED_EXPERIMENTS = f"""
    SELECT experiment_id, artifact_location FROM experiments
    WHERE (name = '{MODELS_EXPERIMENT}' OR experiment_id IN (
        SELECT tag.experiment_id FROM experiment_tags tag WHERE tag.key = '{SWEEP_TAG}'
    )) AND experiment_id NOT IN (
        SELECT tag.experiment_id FROM experiment_tags tag WHERE tag.key = '{USER_LOCATION_TAG}'
    )
"""


def update_stored_paths(
    database_uri: str,
    storage_root: StoragePath,
    artifact_directory: Path,
    *,
    is_shared: bool,
    experiment_id: str | None,
) -> None:
    """Point references to an earlier location of `storage_root` at the current one, in one transaction.

    All references change in the home's own database. One that `is_shared` may serve other homes too, so there only
    two kinds change: those of `experiment_id`, which the caller is about to write to, and those whose target exists
    in `artifact_directory`. A tracking server manages its own artifacts, and is left unchanged.
    """
    if not _SQL_URI.match(database_uri):
        return
    with create_engine(database_uri, poolclass=NullPool).begin() as connection:
        if not inspect(connection).has_table("logged_models"):
            return
        _update_artifact_uris(connection, artifact_directory, is_shared, experiment_id)
        # In a shared database, two homes can have sweeps of one name. Each sync updates the tags of its own sweep.
        if not is_shared and not storage.is_remote(storage_root):
            _update_weights_tags(connection, storage_root)


def _update_artifact_uris(
    connection: Connection, artifact_directory: Path, is_shared: bool, experiment_id: str | None
) -> None:
    managed_locations = {str(row[0]): row[1] for row in connection.execute(text(_SELECT_MANAGED_EXPERIMENTS))}
    previous_roots = set() if is_shared else set(managed_locations.values())
    new_root = artifact_directory.as_uri()

    def rebase_uri(uri: str) -> str:
        match = _ARTIFACT_URI.fullmatch(uri)
        return new_root + match["suffix"] if match and unquote(match["root"]) != unquote(new_root) else uri

    def rebase_moved_uri(uri: str) -> str:
        if (new_uri := rebase_uri(uri)) == uri:
            return uri
        suffix = new_uri.removeprefix(new_root)
        # The suffix of a run or a model holds its UUID, so no other home has the same one.
        target_exists = suffix.endswith("/artifacts") and (artifact_directory / unquote(suffix[1:])).exists()
        return new_uri if target_exists or uri.removesuffix(suffix) in previous_roots else uri

    for table, column in _ARTIFACT_COLUMNS:
        _rewrite_column(connection, table, column, rebase_moved_uri)
        if experiment_id and experiment_id in managed_locations and table in ("experiments", "runs"):
            _rewrite_column(connection, table, column, rebase_uri, f"experiment_id = {int(experiment_id)}")


def _update_weights_tags(connection: Connection, storage_root: StoragePath) -> None:
    def rebase_path(path: str) -> str:
        match = _WEIGHTS_PATH.fullmatch(path)
        return str(storage_root / match["suffix"]) if match else path

    _rewrite_column(connection, "tags", "value", rebase_path, f"tags.key = '{WEIGHTS_TAG}'")


def _rewrite_column(
    connection: Connection, table: str, column: str, rewrite_value: Callable[[str], str], condition: str = "1 = 1"
) -> None:
    primary_key = inspect(connection).get_pk_constraint(table)["constrained_columns"]
    key_columns = ", ".join(f"{table}.{name}" for name in primary_key)
    rows = connection.execute(text(f"SELECT {column}, {key_columns} FROM {table} WHERE {condition}"))
    updates = [
        dict(zip(primary_key, key_values, strict=True)) | {"new_value": new_value}
        for value, *key_values in rows
        if value and (new_value := rewrite_value(value)) != value
    ]
    if updates:
        key_condition = " AND ".join(f"{table}.{name} = :{name}" for name in primary_key)
        connection.execute(text(f"UPDATE {table} SET {column} = :new_value WHERE {key_condition}"), updates)
