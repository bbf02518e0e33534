"""The interface through which the controller obtains jobs, so that its decisions do not depend on what is trained."""

from collections.abc import Iterable, Set
from dataclasses import dataclass

from sweepyard.search.state.events import EventSink, JobRequeued, StatusChanged
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.data.datasets import NO_DATA
from sweepyard.trainables.execution.job import Job, JobId
from sweepyard.trainables.execution.reports import EpochReport


@dataclass(frozen=True)
class Blocked:
    """The trial must wait for an upstream stage, which is `stage_job` if that can start now."""

    stage_job: Job | None = None


@dataclass(frozen=True)
class Ready:
    """Everything that the trial needs exists."""


@dataclass(frozen=True)
class Unrunnable:
    """The trial cannot start, and `event` says why."""

    event: StatusChanged


type Readiness = Blocked | Ready | Unrunnable


class JobProvider:
    """Provides jobs for trials that have no upstream stages and no files, as in a simulation or a user's `Tuner`.

    `PipelineJobProvider` overrides it for the trials of a method.
    """

    def __init__(self, state: SweepState, append_event: EventSink) -> None:
        self.state = state
        self.append_event = append_event
        self.repair_numbers: Set[int] = frozenset()
        """The ended trials whose checkpoints or upstream stages must be trained again."""

    def prepare_trial(self, trial: Trial) -> Readiness:
        """Make progress towards running `trial`, and return how far that has got."""
        return Ready()

    def start_trial(self, trial: Trial, *, is_test: bool) -> Job:
        """Record that the ready `trial` is running, and return its job. With `is_test` it scores the best epoch."""
        plan = self.state.plan
        self.append_event(StatusChanged(trial.number, Status.RUNNING))
        return Job(
            job_id=trial.number,
            method=plan.method,
            stage=plan.stage,
            options=trial.params,
            data=NO_DATA,
            seed=trial.seed,
            epochs=plan.epochs,
            output_directory="",
            start_epoch=trial.epoch,
        )

    def record_stage_epoch(self, report: EpochReport) -> Status:
        """Record an epoch of an upstream stage, and return the stage's status."""
        raise ValueError(f"job {report.job_id} is not an upstream stage of this sweep")

    def handle_trial_result(self, trial: Trial) -> None:
        """React to a recorded result of `trial`, or to the end of its training."""

    def handle_requeue(self, event: JobRequeued) -> None:
        """React to a job that will run again."""

    def release_job(self, job_id: JobId) -> None:
        """Release what a job has held while it ran."""

    def finalize_sweep(self, pruned_trials: Iterable[Trial]) -> None:
        """React to the end of the sweep, at which `pruned_trials` were still paused or pending."""

    def close(self) -> None:
        """Release everything. No worker may be running."""
