"""The scheduling loop's decisions: what runs next, and what each report means. It knows nothing of Ray."""

import logging
from collections.abc import Callable, Sequence
from enum import Enum, auto

from sweepyard.search.eventlog.base import EventLog
from sweepyard.search.schedulers import create_scheduler
from sweepyard.search.state.events import (
    EpochCompleted,
    Event,
    EventSink,
    JobRequeued,
    StatusChanged,
    SweepClosed,
    TrialTested,
)
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.job import Job, JobId
from sweepyard.trainables.execution.reports import (
    CompletionReport,
    EpochReport,
    FailureCause,
    FailureReport,
    Report,
    TestReport,
)

from . import time_budget
from .job_provider import Blocked, JobProvider, Unrunnable
from .pipeline_provider import PipelineJobProvider
from .retry_policy import WorkerError, decide_failure_retry, decide_worker_loss_retry
from .workflows import Workflow, create_workflow

type Observer = Callable[[SweepState, Event], None]

logger = logging.getLogger("sweepyard")


class Decision(Enum):
    CONTINUE = auto()
    """The worker runs the job's next epoch."""
    STOP = auto()
    """The worker is free. If the trial runs again, that is a new job."""


class Controller:
    """Hands out jobs, and turns their reports into events. It is the only writer of a running sweep's log.

    Args:
        event_log: A log whose latest event is `DriverStarted`.
        observer: Called after each event.
        provider_type: Creates the jobs; by default those of the plan's method.
        workflow: Creates the trials; by default as the plan says.
    """

    def __init__(
        self,
        event_log: EventLog,
        observer: Observer | None = None,
        *,
        provider_type: Callable[[SweepState, EventSink], JobProvider] = PipelineJobProvider,
        workflow: Workflow | None = None,
    ) -> None:
        self.state = event_log.sweep
        self.running_ids: set[JobId] = set()
        self._event_log = event_log
        self._observer = observer
        self._scheduler = create_scheduler(self.state.plan)
        self._workflow = workflow or create_workflow(self.state.plan)
        self._provider = provider_type(self.state, self._append_event)
        self._queued_numbers = {trial.number for trial in self.state.trials if trial.status is Status.PENDING}
        self._queued_numbers |= self._provider.repair_numbers
        self._ended_early_numbers: set[int] = set()

    def is_done(self) -> bool:
        """Return whether no job is running and none will."""
        if self.running_ids:
            return False
        if not self._has_time():
            return True
        return not (self._queued_numbers or self._workflow.can_add_trial(self.state) or self.select_trial_to_resume())

    def acquire_jobs(self) -> list[Job]:
        """Return the jobs that can start now within the concurrency limit, and mark them as running.

        A trial takes no worker until its upstream stages exist, so one worker is enough for any pipeline.
        """
        jobs = []
        while len(self.running_ids) < self.state.concurrency and self._has_time() and (job := self._acquire_job()):
            jobs.append(job)
        return jobs

    def handle_report(self, report: Report) -> Decision:
        """Record `report`, and return whether its job continues.

        Raises:
            OSError: If the worker could not write to the storage. No trial is marked as failed for that.
        """
        match report:
            case FailureReport():
                self._handle_failure(report)
            case TestReport():
                self._append_event(TrialTested(report.job_id, report.metrics, report.flags, report.seconds))
            case CompletionReport():
                self._handle_completion(report)
            case EpochReport(job_id=str()):
                if self._provider.record_stage_epoch(report) is Status.RUNNING and self._has_time():
                    return Decision.CONTINUE
            case EpochReport(job_id=int(trial_number)):
                trial = self.state.trials[trial_number]
                self._handle_trial_epoch(trial, report)
                if trial.status is Status.RUNNING:
                    return Decision.CONTINUE
        self._release_job(report.job_id)
        return Decision.STOP

    def handle_worker_loss(self, job_ids: Sequence[JobId], error: WorkerError) -> None:
        """Requeue the jobs of a worker that has exited, from their last checkpoints, or fail them."""
        for job_id in job_ids:
            if retry := decide_worker_loss_retry(self.state, job_id, error):
                self._requeue_job(retry)
            else:
                self._fail_job(job_id, error.message, error.traceback)
            self._release_job(job_id)

    def add_trial(self) -> Trial:
        self._append_event(self._workflow.create_trial(self.state, self._scheduler))
        return self.state.trials[-1]

    def select_trial_to_resume(self) -> Trial | None:
        can_add_trials = self._workflow.can_add_trial(self.state)
        return self._scheduler.select_trial_to_resume(self.state, can_add_trials=can_add_trials)

    def start_trial(self, trial: Trial) -> Job:
        """Mark `trial`, whose upstream stages exist, as running, and return its job."""
        is_trained = trial.epoch == self.state.plan.epochs or trial.number in self._ended_early_numbers
        self._ended_early_numbers.discard(trial.number)
        self.running_ids.add(trial.number)
        return self._provider.start_trial(trial, is_test=self._workflow.has_test_job and is_trained and trial.epoch > 0)

    def finalize_sweep(self) -> None:
        """Once `is_done`, prune the trials that are still paused or that time ran out for."""
        state = self.state
        trials = [trial for trial in state.trials if trial.status in (Status.PAUSED, Status.PENDING)]
        is_out_of_time = len(state.trials) < state.plan.trials and not time_budget.can_add_trial(state)
        if trials or (is_out_of_time and not state.is_closed):
            self._append_event(SweepClosed([trial.number for trial in trials], is_out_of_time))
        self._provider.finalize_sweep(trials)

    def close(self) -> None:
        """Release the locks of all jobs. No worker may be running."""
        self.running_ids.clear()
        self._provider.close()

    def _has_time(self) -> bool:
        """A repair continues past the bound on time."""
        return time_budget.get_remaining_seconds(self.state) > 0 or any(
            number in self._queued_numbers or number in self.running_ids for number in self._provider.repair_numbers
        )

    def _acquire_job(self) -> Job | None:
        for number in sorted(self._queued_numbers):
            if job := self._advance_trial(self.state.trials[number]):
                return job
        while len(self._queued_numbers) < self.state.concurrency:
            if trial := self.select_trial_to_resume():
                self._append_event(StatusChanged(trial.number, Status.PENDING))
            elif self._workflow.can_add_trial(self.state):
                trial = self.add_trial()
            else:
                break
            self._queued_numbers.add(trial.number)
            if job := self._advance_trial(trial):
                return job
        return None

    def _advance_trial(self, trial: Trial) -> Job | None:
        """Return the job of a queued trial, or of an upstream stage that it lacks, if either can start."""
        readiness = self._provider.prepare_trial(trial)
        if isinstance(readiness, Blocked):
            if readiness.stage_job:
                self.running_ids.add(readiness.stage_job.job_id)
            return readiness.stage_job
        self._queued_numbers.discard(trial.number)
        if isinstance(readiness, Unrunnable):
            if trial.status.is_terminal:  # It keeps its status and its scores.
                logger.warning("Trial %d cannot be repaired: %s", trial.number, readiness.event.error)
            else:
                self._append_event(readiness.event)
            return None
        # An ended trial is queued only for a repair, which is complete unless it has rewound the trial.
        return None if trial.status.is_terminal else self.start_trial(trial)

    def _handle_trial_epoch(self, trial: Trial, report: EpochReport) -> None:
        scored_metrics = self.state.plan.scored_metrics if report.is_validated else []
        if missing_metrics := [name for name in scored_metrics if name not in report.metrics]:
            reported_names = ", ".join(report.metrics) or "nothing"
            self._fail_job(trial.number, f"the trial did not report {missing_metrics[0]}, only: {reported_names}")
            return
        has_diverged = report.has_diverged or any(report.metrics[name] is None for name in scored_metrics)
        status = Status.DIVERGED if has_diverged else self._decide_status(trial, report)
        self._append_event(
            EpochCompleted(trial.number, status, report.epoch, report.metrics, report.seconds, report.is_validated)
        )
        self._provider.handle_trial_result(trial)
        if not self._has_time():
            if status is Status.RUNNING:
                self._append_event(StatusChanged(trial.number, Status.PENDING))
        elif status is Status.PAUSED and not self._queued_numbers and self.select_trial_to_resume() is trial:
            self._append_event(StatusChanged(trial.number, Status.RUNNING))  # It is promoted on the same worker.

    def _decide_status(self, trial: Trial, report: EpochReport) -> Status:
        plan = self.state.plan
        if report.epoch >= plan.epochs:
            return self._end_training(trial)
        # A rewound trial has already passed its rungs up to the epoch that it had reached.
        if report.epoch == trial.epoch_before_rewind and trial.status_before_rewind is Status.PRUNED:
            return Status.PRUNED
        is_at_rung = report.epoch in plan.rung_epochs[trial.bracket :] and report.epoch > trial.epoch_before_rewind
        if is_at_rung and not trial.is_reference:
            return self._scheduler.decide_status(self.state, trial, report)
        return Status.RUNNING

    def _end_training(self, trial: Trial) -> Status:
        """Return the status of a completely trained trial, and queue its test job if it has one."""
        if not self._workflow.has_test_job:
            return Status.FINISHED
        self._queued_numbers.add(trial.number)
        return Status.PENDING

    def _handle_completion(self, report: CompletionReport) -> None:
        run = self.state.get_run(report.job_id)
        if not isinstance(run, Trial):
            self._fail_job(report.job_id, "only the swept stage can raise Ended")
        elif not run.best_results:
            self._fail_job(report.job_id, "the trial ended before it had a score")
        else:
            self._ended_early_numbers.add(run.number)
            self._append_event(StatusChanged(run.number, self._end_training(run)))
            self._provider.handle_trial_result(run)

    def _handle_failure(self, report: FailureReport) -> None:
        if report.cause is FailureCause.STORAGE_UNAVAILABLE:
            raise OSError(
                f"{report.error}. Completed epochs are saved; "
                f"fix the storage and run 'sweepyard resume {self.state.name}'"
            )
        if retry := decide_failure_retry(self.state, report):
            self._requeue_job(retry)
        else:
            self._fail_job(report.job_id, report.error, report.traceback)

    def _requeue_job(self, event: JobRequeued) -> None:
        self._append_event(event)
        self._provider.handle_requeue(event)
        if isinstance(event.job_id, int):
            self._queued_numbers.add(event.job_id)

    def _fail_job(self, job_id: JobId, error: str, traceback: str | None = None) -> None:
        self._append_event(StatusChanged(job_id, Status.FAILED, error, traceback))

    def _release_job(self, job_id: JobId) -> None:
        self.running_ids.discard(job_id)
        self._provider.release_job(job_id)

    def _append_event(self, event: Event) -> None:
        stored_event = self._event_log.append_event(event)
        if self._observer:
            self._observer(self.state, stored_event)
