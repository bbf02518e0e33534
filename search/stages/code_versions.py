"""The versions of a method's code that a sweep has used: storing a new one, and loading the pipeline of each."""

import json
from pathlib import Path

from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables import storage
from sweepyard.trainables.loading.source_bundle import compute_bundle_fingerprint

from .code_files import FIRST_VERSION_FILE, list_code_files, read_current_code, read_stored_bundle
from .resolver import StageResolver


class CodeVersions:
    """Loads the `StageResolver` of a sweep for each version of its code, once."""

    def __init__(self, sweep: SweepState) -> None:
        self._sweep = sweep
        self._resolvers: dict[str | None, StageResolver] = {}

    def load_resolver(self, version: str | None) -> StageResolver:
        """Return the pipeline under a recorded `version`. None stands for the first version."""
        directory = self._sweep.directory
        if ":" not in self._sweep.plan.method:
            version = None
        if version not in self._resolvers:
            locations = [directory / f"code/{version}.json", directory / FIRST_VERSION_FILE]
            code = next((read_stored_bundle(location) for location in locations if location.is_file()), None)
            self._resolvers[version] = StageResolver(self._sweep.plan, directory, code)
        return self._resolvers[version]

    def store_current_version(self) -> str:
        """Copy the method's present files into the sweep unless they are there already, and return their version."""
        directory = self._sweep.directory
        code = read_current_code(self._sweep.plan, directory)
        if not code:
            return self.load_resolver(None).compute_code_version()
        version = compute_bundle_fingerprint(code)
        for name in list_code_files(directory):
            if compute_bundle_fingerprint(read_stored_bundle(directory / name)) == version:
                return version if name == FIRST_VERSION_FILE else Path(name).stem
        storage.write_file(directory / f"code/{version}.json", json.dumps(code).encode())
        return version
