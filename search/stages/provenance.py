"""Finding the exact code and upstream stages that produced a trial's result."""

import logging
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweepyard.search.state.runs import Provenance, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables.execution.job import Job
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.checksums import DamagedFileError, verify_checkpoint

from .code_versions import CodeVersions
from .resolver import StageDependency, StageResolver, get_stage_keys

logger = logging.getLogger("sweepyard")


def resolve_recorded_dependencies(
    resolver: StageResolver, params: Mapping[str, Any], recorded_keys: Mapping[str, str]
) -> tuple[StageDependency, ...]:
    """Return a trial's direct dependencies, on the cache entries in `recorded_keys` wherever those are intact.

    A recorded key differs from the computed one after a change of the installed code, the Python version or an input
    file. Such a stage cannot be trained again under its recorded key, so it gets the computed key if its entry is gone.
    """
    dependencies = resolver.resolve_dependencies(params)
    if recorded_keys.items() <= get_stage_keys(dependencies).items():
        return dependencies
    pinned_keys = {}
    for stage, key in recorded_keys.items():
        try:
            index = resolver.get_cache_entry(key).read_verified()
        except DamagedFileError:
            continue
        if index is not None and index["status"] == Status.FINISHED:
            pinned_keys[stage] = key
    return resolver.resolve_dependencies(params, pinned_keys)


@dataclass(frozen=True)
class TrialInputs:
    """The code and upstream stages of one result of a trial."""

    sweep: SweepState
    trial: Trial
    epoch: int
    provenance: Provenance
    resolver: StageResolver
    dependencies: tuple[StageDependency, ...]
    """The stages that the trial receives directly."""

    @classmethod
    def from_result(
        cls, sweep: SweepState, trial: Trial, epoch: int, versions: CodeVersions | None = None
    ) -> "TrialInputs":
        versions = versions or CodeVersions(sweep)
        provenance = trial.get_provenance(epoch)
        # A trial that is retried with edited code keeps the stages that it started on.
        stage_resolver = versions.load_resolver(trial.get_provenance(1).code_version)
        dependencies = resolve_recorded_dependencies(stage_resolver, trial.params, provenance.stages)
        resolver = versions.load_resolver(provenance.code_version)
        return cls(sweep, trial, epoch, provenance, resolver, stage_resolver.exclude_audit_judges(dependencies))

    def create_job(self) -> Job:
        """Return the job that opens the result's checkpoint."""
        return self.resolver.create_trial_job(
            self.trial,
            self.dependencies,
            output_directory=self.sweep.get_trial_directory(self.trial),
            start_epoch=self.epoch,
        )

    def find_stage_fault(self, dependency: StageDependency) -> str | None:
        """Return why the cache lacks the output of `dependency` that the trial was trained on, or None."""
        if dependency.is_imported:
            return None
        try:
            index = self.resolver.get_cache_entry(dependency.key).read_verified()
        except DamagedFileError as error:
            return f"cannot be used: {error}"
        if index is None or index["status"] != Status.FINISHED:
            return "is no longer in the cache"
        recorded_run = self.provenance.stage_runs.get(dependency.stage)
        if recorded_run and not recorded_run.has_output(index.get("digest"), index["results"][-1]["metrics"]):
            return "has been trained again, with other weights than the trial used"
        return None

    def require_stage_weights(self, dependency: StageDependency) -> StoragePath:
        """Return the verified checkpoint of the stage `dependency`, or raise `InputError`."""
        if fault := self.find_stage_fault(dependency):
            raise InputError(
                f"the {dependency.stage} stage of trial {self.trial.number} {fault}; {self._suggest_resume()}"
            )
        if dependency.is_imported:
            verify_checkpoint(self.resolver.get_weights_path(dependency))
        return self.resolver.get_weights_path(dependency)

    def require_weights(self) -> StoragePath:
        """Return the verified checkpoint of the result, or raise `InputError`."""
        location = self.sweep.get_checkpoint_path(self.trial, self.epoch)
        try:
            verify_checkpoint(location)
        except DamagedFileError as error:
            raise DamagedFileError(f"{error}; {self._suggest_resume()}" if location.is_file() else error) from None
        return location

    def warn_if_installed_code_changed(self) -> None:
        version = self.provenance.code_version
        if version and not self.resolver.code and version != self.resolver.compute_code_version():
            logger.warning(
                "Trial %d was trained with another version of the installed method %s (sweepyard %s).",
                self.trial.number,
                self.sweep.plan.title,
                self.provenance.library_versions.get("sweepyard", "unknown"),
            )

    def _suggest_resume(self) -> str:
        return f"'sweepyard resume {shlex.quote(self.sweep.name)}' trains it again"
