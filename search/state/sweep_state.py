"""The state of a sweep, derived by replaying its event log."""

from collections import Counter
from dataclasses import replace
from typing import Any

from sweepyard.trainables.execution.job import JobId
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.layout import get_checkpoint_path

from .events import (
    DriverEnded,
    DriverStarted,
    EpochCompleted,
    Event,
    JobRequeued,
    StageRegistered,
    StatusChanged,
    SweepClosed,
    TrialCreated,
    TrialRewound,
    TrialsEvicted,
    TrialTested,
)
from .objective_key import ObjectiveKey
from .plan import Plan
from .runs import AuditResult, Provenance, Result, StageRun, Trial
from .status import RetryCause, Status


class SweepState:
    def __init__(self, directory: StoragePath, sweep_id: str, plan: Plan) -> None:
        self.directory = directory
        self.sweep_id = sweep_id
        self.plan = plan
        self.trials: list[Trial] = []
        self.stages: dict[str, StageRun] = {}
        self.starts: list[DriverStarted] = []
        self.is_running = False
        self.is_closed = False
        """Whether time ran out before all trials were created."""
        self.rungs: dict[int, dict[int, ObjectiveKey]] = {}
        """For each rung epoch, the objective key of each trial that has reached it, by trial number."""
        self.wall_seconds = 0.0
        self.device_seconds = 0.0
        self.devices_per_job = 1.0
        self.concurrency = 1
        """The present limit on concurrent jobs."""
        self.worker_loss_counts: Counter[JobId] = Counter()
        """How many workers each job has lost since its last result, under the present driver."""
        self.damage_counts: Counter[JobId] = Counter()
        """How often each job has found a damaged file, under the present driver."""
        self.new_trial_errors: Counter[str | None] = Counter()
        """How many of the trials that the present driver created have failed, by error message."""
        self._inherited_trial_count = 0
        self._last_event_time = 0.0
        self._open_rungs()

    @property
    def name(self) -> str:
        return self.directory.name

    def get_trial_config(self, trial: Trial) -> dict[str, Any]:
        """Return the options of `trial`, without the searched ones that are inactive for it."""
        fixed_options = {name: value for name, value in self.plan.config.items() if name not in self.plan.space}
        return trial.params | fixed_options

    def get_trial_directory(self, trial: Trial) -> StoragePath:
        return self.directory / "trials" / f"{trial.number:04d}"

    def get_checkpoint_path(self, trial: Trial, epoch: int) -> StoragePath:
        return get_checkpoint_path(self.get_trial_directory(trial), epoch)

    def get_run(self, job_id: JobId) -> Trial | StageRun:
        return self.stages[job_id] if isinstance(job_id, str) else self.trials[job_id]

    def is_complete(self) -> bool:
        has_all_trials = self.is_closed or len(self.trials) >= self.plan.trials
        return has_all_trials and all(trial.status.is_terminal for trial in self.trials)

    def apply_event(self, event: Event) -> None:
        """Update the state. Raises `ValueError` or `LookupError` if `event` cannot follow the earlier events."""
        if self.is_running and not isinstance(event, DriverStarted):
            self.wall_seconds += max(event.time - self._last_event_time, 0)
        self._last_event_time = event.time
        match event:
            case EpochCompleted():
                self._add_result(event)
            case StatusChanged():
                self._change_status(event)
            case TrialCreated():
                self._add_trial(event)
            case StageRegistered():
                self._register_stage(event)
            case JobRequeued():
                self._requeue_job(event)
            case TrialTested():
                self._add_test_result(event)
            case TrialRewound():
                self._rewind_trial(event)
            case TrialsEvicted():
                for number in event.trial_numbers:
                    self.trials[number].weights_deleted = True
            case SweepClosed():
                self.is_closed = event.is_out_of_time
                for number in event.pruned_numbers:
                    self.trials[number].status = Status.PRUNED
                    self.trials[number].updated_time = event.time
            case DriverStarted():
                self._start_driver(event)
            case DriverEnded():
                self.mark_interrupted()

    def skip_results(self, trial_number: int, epoch_count: int, seconds: float) -> None:
        """Account for results that a summary reader does not replay."""
        self.trials[trial_number].epoch += epoch_count
        self.trials[trial_number].seconds += seconds
        self.device_seconds += seconds * self.devices_per_job

    def mark_interrupted(self) -> None:
        """Record that the driver has exited, which interrupts every active run."""
        self.is_running = False
        for run in (*self.trials, *self.stages.values()):
            if run.status.is_active:
                run.status = Status.INTERRUPTED

    def _start_driver(self, event: DriverStarted) -> None:
        self.mark_interrupted()
        self.is_running = True
        self.starts.append(event)
        self.devices_per_job = event.gpu or 1.0
        self.concurrency = event.concurrency
        self.worker_loss_counts.clear()
        self.damage_counts.clear()
        self.new_trial_errors.clear()
        self._inherited_trial_count = len(self.trials)
        has_more_epochs = event.plan_changes.get("epochs", 0) > self.plan.epochs
        if event.plan_changes.keys() & {"trials", "hours", "device_hours"}:
            self.is_closed = False
        self.plan = replace(self.plan, **event.plan_changes)
        self._open_rungs()
        for trial in self.trials:
            is_extended = has_more_epochs and trial.status is Status.FINISHED
            if is_extended or trial.status in (Status.INTERRUPTED, Status.FAILED):
                trial.status = Status.PENDING

    def _add_trial(self, event: TrialCreated) -> None:
        if event.trial_number != len(self.trials):
            raise ValueError(f"expected trial {len(self.trials)}, got trial {event.trial_number}")
        trial = Trial(
            number=event.trial_number,
            params=event.params,
            seed=event.seed,
            is_reference=event.is_reference,
            bracket=event.bracket,
            created_time=event.time,
            updated_time=event.time,
        )
        self.trials.append(trial)

    def _register_stage(self, event: StageRegistered) -> None:
        run = StageRun(
            key=str(event.job_id),
            stage=event.stage,
            options=event.options,
            epochs=event.epochs,
            status=event.status,
            digest=event.digest,
            created_time=event.time,
            updated_time=event.time,
        )
        for result in event.results:
            run.add_result(result)
        self.stages[run.key] = run

    def _set_status(self, job_id: JobId, status: Status, time: float, error: str | None = None) -> Trial | StageRun:
        run = self.get_run(job_id)
        run.status = status
        run.updated_time = time
        run.error = error
        run.traceback = None
        if status is Status.FINISHED and isinstance(run, Trial):
            run.has_finished = True
            run.is_retry = False
        return run

    def _change_status(self, event: StatusChanged) -> None:
        run = self._set_status(event.job_id, event.status, event.time, event.error)
        run.traceback = event.traceback
        if not isinstance(run, Trial):
            return
        if event.stage_keys is not None:
            self._add_provenance(run, event.stage_keys, event.code_version)
        if event.status is Status.FAILED:
            run.is_retry = True
            if run.number >= self._inherited_trial_count:
                self.new_trial_errors[event.error] += 1

    def _add_provenance(self, trial: Trial, stage_keys: dict[str, str], code_version: str | None) -> None:
        trial.stages = stage_keys
        stage_runs = {stage: self.stages[key] for stage, key in stage_keys.items() if key in self.stages}
        library_versions = self.starts[-1].library_versions if self.starts else {}
        trial.provenance = [provenance for provenance in trial.provenance if provenance.first_epoch <= trial.epoch]
        trial.provenance.append(Provenance(trial.epoch + 1, code_version, stage_keys, stage_runs, library_versions))

    def _requeue_job(self, event: JobRequeued) -> None:
        self._set_status(event.job_id, Status.PENDING, event.time, event.error)
        self.concurrency = event.concurrency or self.concurrency
        if event.cause is RetryCause.WORKER_LOST:
            self.worker_loss_counts[event.job_id] += 1
        elif event.cause is RetryCause.DAMAGED_FILE:
            self.damage_counts[event.job_id] += 1

    def _add_result(self, event: EpochCompleted) -> None:
        run = self._set_status(event.job_id, event.status, event.time)
        result = Result(event.epoch, event.metrics, event.seconds, event.time, event.is_validated)
        run.add_result(result)
        self.device_seconds += event.seconds * self.devices_per_job
        self.worker_loss_counts.pop(event.job_id, None)
        if isinstance(run, StageRun):
            run.digest = event.digest
            return
        run.is_retry = False
        if event.is_validated and event.status is not Status.DIVERGED:
            rule = self.plan.ranking_rule
            for objective in rule.update_best_keys(run.best_keys, rule.compute_key(event.metrics)):
                run.best_results[objective] = result
            if run.epoch in self.rungs:
                self.rungs[run.epoch][run.number] = self._compute_rung_key(run)

    def _add_test_result(self, event: TrialTested) -> None:
        trial = self.trials[int(event.job_id)]
        self._set_status(trial.number, Status.FINISHED, event.time)
        trial.test = AuditResult(event.metrics, event.flags, event.time)
        self.device_seconds += event.seconds * self.devices_per_job

    def _rewind_trial(self, event: TrialRewound) -> None:
        trial = self.trials[int(event.job_id)]
        trial.discard_results(event.to_epoch)
        self._set_status(trial.number, Status.PENDING, event.time, event.error)
        for rung_epoch, rung in self.rungs.items():
            if rung_epoch > event.to_epoch:
                rung.pop(trial.number, None)

    def _open_rungs(self) -> None:
        for epoch in self.plan.rung_epochs:
            if epoch not in self.rungs:  # A larger budget can put a rung at an epoch where trials have finished.
                trials = [trial for trial in self.trials if trial.epoch == epoch and trial.best_keys]
                self.rungs[epoch] = {trial.number: self._compute_rung_key(trial) for trial in trials}

    def _compute_rung_key(self, trial: Trial) -> ObjectiveKey:
        """Return the key of the trial's best epoch. With several objectives there is none, so the latest is used."""
        latest_result = trial.results[-1]
        if len(self.plan.objectives) == 1 or trial.status is Status.DIVERGED or not latest_result.is_validated:
            return trial.best_keys[self.plan.objective]
        return self.plan.ranking_rule.compute_key(latest_result.metrics)
