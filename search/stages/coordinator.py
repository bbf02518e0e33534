"""A sweep's use of the stage cache: finding an upstream stage there, or locking its entry and training it."""

import logging
import time
from typing import Any, NamedTuple

from sweepyard.search.eventlog.serialization import decode_result, encode_result
from sweepyard.search.state.events import EpochCompleted, EventSink, StageRegistered, StatusChanged
from sweepyard.search.state.runs import Result, StageRun
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.job import Job
from sweepyard.trainables.execution.reports import EpochReport
from sweepyard.trainables.storage.checksums import DamagedFileError
from sweepyard.trainables.storage.stage_cache import CacheEntry

from .resolver import StageDependency, StageResolver, sort_topologically

logger = logging.getLogger("sweepyard")


class _LockedStage(NamedTuple):
    dependency: StageDependency
    entry: CacheEntry
    objectives: tuple[str, ...]


class StageCoordinator:
    def __init__(self, state: SweepState, append_event: EventSink) -> None:
        self._state = state
        self._append_event = append_event
        self._locked_stages: dict[str, _LockedStage] = {}
        self._outcomes: dict[str, Status] = {}
        """The stages that have ended, or were verified in the cache, under the present driver."""

    def are_finished(self, dependencies: tuple[StageDependency, ...]) -> bool:
        """Return whether `dependencies` and all stages upstream of them can be used."""
        return all(map(self._is_finished, sort_topologically(dependencies)))

    def find_unusable_stage(self, dependencies: tuple[StageDependency, ...]) -> StageRun | None:
        """Return a stage in or upstream of `dependencies` that has failed or diverged."""
        return next(filter(None, map(self._get_unusable_run, sort_topologically(dependencies))), None)

    def acquire_job(self, dependencies: tuple[StageDependency, ...], resolver: StageResolver) -> Job | None:
        """Return a job for a missing stage in or upstream of `dependencies`, and lock its entry.

        Returns:
            None if each stage is finished, locked or waiting for another, or if one has failed or diverged.
        """
        for dependency in sort_topologically(dependencies):
            is_open = dependency.key not in self._locked_stages and dependency.key not in self._outcomes
            can_start = is_open and not dependency.is_imported and all(map(self._is_finished, dependency.upstream))
            if can_start and (job := self._claim_stage(dependency, resolver)):
                return job
            if self._get_unusable_run(dependency):
                break
        return None

    def record_epoch(self, report: EpochReport) -> Status:
        """Add an epoch to the cache entry and to the event log, and return the stage's status."""
        key = str(report.job_id)
        dependency, entry, objectives = self._locked_stages[key]
        if report.has_diverged or any(report.metrics.get(name, 0) is None for name in objectives):
            status = Status.DIVERGED
        else:
            status = Status.FINISHED if report.epoch == dependency.epochs else Status.RUNNING
        result = Result(report.epoch, report.metrics, report.seconds, round(time.time(), 3), report.is_validated)
        stored_results = [encode_result(result) for result in (*self._state.stages[key].results, result)]
        index = entry.write(dependency.identity, status.value, stored_results, self._get_upstream_digests(dependency))
        self._append_event(
            EpochCompleted(
                key, status, report.epoch, report.metrics, report.seconds, report.is_validated, index["digest"]
            )
        )
        return status

    def release_entry(self, key: str) -> None:
        """Unlock the entry of a stage whose job has stopped. Unless the stage has ended, it can be acquired again."""
        status = self._state.stages[key].status
        if status.is_terminal or status is Status.FAILED:
            self._outcomes[key] = Status.FINISHED if status is Status.CACHED else status
        self._locked_stages.pop(key).entry.lock.release()

    def forget_finished_stages(self) -> None:
        """Verify each finished stage again the next time that it is needed."""
        self._outcomes = {key: status for key, status in self._outcomes.items() if status is not Status.FINISHED}

    def close(self) -> None:
        while self._locked_stages:
            self._locked_stages.popitem()[1].entry.lock.release()

    def _is_finished(self, dependency: StageDependency) -> bool:
        return dependency.is_imported or self._outcomes.get(dependency.key) is Status.FINISHED

    def _get_unusable_run(self, dependency: StageDependency) -> StageRun | None:
        is_unusable = self._outcomes.get(dependency.key) in (Status.FAILED, Status.DIVERGED)
        return self._state.stages[dependency.key] if is_unusable else None

    def _claim_stage(self, dependency: StageDependency, resolver: StageResolver) -> Job | None:
        key = dependency.key
        entry = resolver.get_cache_entry(key)
        known_run = self._state.stages.get(key)
        if not entry.lock.acquire():
            if known_run is None or known_run.status is not Status.WAITING:
                self._register_stage(dependency, Status.WAITING, [])
            return None
        objectives = resolver.pipeline.method.get_stage(dependency.stage).objectives
        self._locked_stages[key] = _LockedStage(dependency, entry, objectives)
        index = self._read_usable_index(dependency, entry)
        status = Status(index["status"]) if index else Status.RUNNING
        results = [decode_result(values) for values in index["results"]] if index else []
        digest = index.get("digest") if index else None
        if status is Status.RUNNING:
            self._register_stage(dependency, status, results)
            if dependency.is_reproducible:
                return resolver.create_stage_job(dependency, start_epoch=len(results))
            self._append_event(StatusChanged(key, Status.FAILED, f"{entry.directory} was removed while in use"))
        else:
            if not (known_run and known_run.status is status and known_run.has_output(digest, results[-1].metrics)):
                self._register_stage(
                    dependency, Status.CACHED if status is Status.FINISHED else status, results, digest
                )
            entry.mark_used()
        # The lock is held until the log names the entry, so that `cache prune` cannot remove it in between.
        self.release_entry(key)
        return None

    def _register_stage(
        self, dependency: StageDependency, status: Status, results: list[Result], digest: str | None = None
    ) -> None:
        self._append_event(
            StageRegistered(
                dependency.key, dependency.stage, dependency.options, dependency.epochs, status, results, digest
            )
        )

    def _read_usable_index(self, dependency: StageDependency, entry: CacheEntry) -> dict[str, Any] | None:
        """Return the index of `entry`. An entry that is damaged, or built on other upstream weights, is deleted."""
        try:
            index = entry.read_verified()
        except DamagedFileError as error:
            logger.warning("Stage %s is trained again: %s.", dependency.stage, error)
            entry.remove_files()
            return None
        if index is not None and dependency.is_reproducible:
            recorded_digests = index.get("upstream_digests", {})
            for stage, digest in self._get_upstream_digests(dependency).items():
                if digest and recorded_digests.get(stage) not in (None, digest):
                    logger.warning(
                        "Stage %s is trained again: the weights of %s have changed.", dependency.stage, stage
                    )
                    entry.remove_files()
                    return None
        return index

    def _get_upstream_digests(self, dependency: StageDependency) -> dict[str, str | None]:
        cached_stages = [upstream for upstream in dependency.upstream if not upstream.is_imported]
        return {upstream.stage: self._state.stages[upstream.key].digest for upstream in cached_stages}
