"""Reading the copies of a method's code that a sweep has stored, without importing the method.

A user's method is copied into the sweep: the first version to `code.json`, each later one to `code/<version>.json`.
An installed method cannot be copied, so only its version is recorded.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from sweepyard.search.state.plan import Plan
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.loading.source_bundle import SourceBundle, compute_bundle_fingerprint, read_source_bundle
from sweepyard.trainables.storage import StoragePath

FIRST_VERSION_FILE = "code.json"
UNRECORDED_VERSION = "unrecorded"
"""Record formats 1 and 2 do not say which code a trial ran."""


def list_code_files(sweep_directory: StoragePath) -> list[str]:
    """Return the relative paths of a sweep's stored copies, oldest first."""
    later_items = sorted(storage.list_files(sweep_directory / "code"), key=lambda item: item.modified_time)
    names = [FIRST_VERSION_FILE] if (sweep_directory / FIRST_VERSION_FILE).is_file() else []
    return names + [f"code/{item.name}" for item in later_items if item.name.endswith(".json")]


def read_current_code(plan: Plan, sweep_directory: StoragePath) -> SourceBundle:
    """Return the method's files as they are on disk, or the latest stored copy if its main file does not exist."""
    if ":" in plan.method and not Path(plan.method.rpartition(":")[0]).is_file():
        for name in reversed(list_code_files(sweep_directory)):
            return read_stored_bundle(sweep_directory / name)
    return read_source_bundle(plan.method)


def name_versions(sweep: SweepState, versions: Iterable[str | None]) -> list[str]:
    """Return comparable names for the recorded `versions`. No code is run."""
    versions = list(versions)
    first_version = UNRECORDED_VERSION
    if None in versions and (sweep.directory / FIRST_VERSION_FILE).is_file():
        first_version = compute_bundle_fingerprint(read_stored_bundle(sweep.directory / FIRST_VERSION_FILE))
    return [version or first_version for version in versions]


def read_stored_bundle(location: StoragePath) -> SourceBundle:
    try:
        return dict(json.loads(location.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{location} is damaged: {error}") from None
