"""Jobs for the trials of a method: their code, upstream stages and checkpoints."""

from collections.abc import Iterable
from typing import override

from sweepyard.search.stages.coordinator import StageCoordinator
from sweepyard.search.stages.resolver import get_stage_keys
from sweepyard.search.state.events import EventSink, JobRequeued, StatusChanged, TrialRewound
from sweepyard.search.state.runs import StageRun, Trial
from sweepyard.search.state.status import RetryCause, Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.execution.job import Job, JobId
from sweepyard.trainables.execution.reports import EpochReport

from .job_provider import Blocked, JobProvider, Readiness, Ready, Unrunnable
from .recovery import find_repairable_trials, find_rewind
from .retention import CheckpointRetention
from .trial_sources import TrialSource, TrialSources
from .workflows import create_workflow


class PipelineJobProvider(JobProvider):
    def __init__(self, state: SweepState, append_event: EventSink) -> None:
        super().__init__(state, append_event)
        self._workflow = create_workflow(state.plan)
        self._sources = TrialSources(state, self._workflow)
        self._coordinator = StageCoordinator(state, append_event)
        self.repair_numbers = frozenset(find_repairable_trials(state, self._sources.versions))
        self._retention = CheckpointRetention(state, append_event)
        self._unverified_numbers = {trial.number for trial in state.trials}

    @override
    def prepare_trial(self, trial: Trial) -> Readiness:
        try:
            source = self._sources.get_source(trial)
        except InputError as error:
            return Unrunnable(StatusChanged(trial.number, Status.FAILED, str(error)))
        if stage_job := self._coordinator.acquire_job(source.dependencies, source.resolver):
            return Blocked(stage_job)
        if unusable_run := self._coordinator.find_unusable_stage(source.dependencies):
            return Unrunnable(_describe_stage_fault(trial, source, unusable_run))
        if not self._coordinator.are_finished(source.dependencies):
            return Blocked()
        if rewind := self._find_rewind(trial):
            self.append_event(rewind)
        return Ready()

    @override
    def start_trial(self, trial: Trial, *, is_test: bool) -> Job:
        plan = self.state.plan
        code_version, resolver, dependencies = self._sources.get_source(trial)
        stage_keys = get_stage_keys(dependencies)
        self.append_event(StatusChanged(trial.number, Status.RUNNING, stage_keys=stage_keys, code_version=code_version))
        return resolver.create_trial_job(
            trial,
            dependencies,
            output_directory=self.state.get_trial_directory(trial),
            start_epoch=trial.best_results[plan.objective].epoch if is_test else trial.epoch,
            validation_epochs=self._workflow.get_validation_epochs(plan),
            is_test=is_test,
        )

    @override
    def record_stage_epoch(self, report: EpochReport) -> Status:
        return self._coordinator.record_epoch(report)

    @override
    def handle_trial_result(self, trial: Trial) -> None:
        self._retention.handle_result(trial)

    @override
    def handle_requeue(self, event: JobRequeued) -> None:
        """After a worker has found a damaged file, checkpoints and stages are verified again before their next use."""
        if event.cause is RetryCause.DAMAGED_FILE:
            if isinstance(event.job_id, int):
                self._unverified_numbers.add(event.job_id)
            self._sources.clear_cache()
            self._coordinator.forget_finished_stages()

    @override
    def release_job(self, job_id: JobId) -> None:
        if isinstance(job_id, str):
            self._coordinator.release_entry(job_id)

    @override
    def finalize_sweep(self, pruned_trials: Iterable[Trial]) -> None:
        for trial in pruned_trials:
            self._retention.delete_stale_checkpoints(trial)
        self._retention.evict_trials()

    @override
    def close(self) -> None:
        self._coordinator.close()

    def _find_rewind(self, trial: Trial) -> TrialRewound | None:
        if stage := self._sources.find_changed_stage(trial):
            error = f"stage {stage} was trained again, and its weights differ from those that the trial used"
            return TrialRewound(trial.number, 0, error)
        if trial.number not in self._unverified_numbers:
            return None
        self._unverified_numbers.discard(trial.number)
        # In remote storage the worker verifies the content, which saves the driver a download.
        is_suspect = trial.number in self.repair_numbers or trial.number in self.state.damage_counts
        return find_rewind(self.state, trial, verify_content=is_suspect or not storage.is_remote(self.state.directory))


def _describe_stage_fault(trial: Trial, source: TrialSource, stage_run: StageRun) -> StatusChanged:
    if stage_run.status is Status.FAILED:
        error = f"stage {stage_run.stage} failed: {stage_run.error}"
        return StatusChanged(trial.number, Status.FAILED, error, stage_run.traceback)
    error = f"stage {stage_run.stage} diverged"
    if trial.epoch:
        return StatusChanged(trial.number, Status.FAILED, f"{error} when it was trained again")
    return StatusChanged(trial.number, Status.DIVERGED, error, stage_keys=get_stage_keys(source.dependencies))
