"""Whether a job that has failed or lost its worker is requeued. The counts come from the event log."""

from dataclasses import dataclass

from sweepyard.search.state.events import JobRequeued
from sweepyard.search.state.status import RetryCause
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.job import JobId
from sweepyard.trainables.execution.reports import FailureCause, FailureReport

MAX_RETRIES = 3
"""How often a job is requeued after losing its worker with no result in between, or after finding a damaged file."""


@dataclass(frozen=True)
class WorkerError:
    """Why a worker process has exited."""

    message: str
    traceback: str = ""
    is_out_of_memory: bool = False


def decide_failure_retry(state: SweepState, report: FailureReport) -> JobRequeued | None:
    """Return the event that requeues the job of `report`, or None if the job fails.

    A CUDA out-of-memory error is not retried, since a job's fraction of a GPU does not depend on the concurrency.
    """
    if report.cause is FailureCause.DAMAGED_FILE and state.damage_counts[report.job_id] < MAX_RETRIES:
        return JobRequeued(report.job_id, RetryCause.DAMAGED_FILE, report.error)
    if report.cause is FailureCause.HOST_OUT_OF_MEMORY and state.concurrency > 1:
        return _retry_with_lower_concurrency(state, report.job_id, RetryCause.OUT_OF_MEMORY, report.error)
    return None


def decide_worker_loss_retry(state: SweepState, job_id: JobId, error: WorkerError) -> JobRequeued | None:
    """Return the event that requeues `job_id` after the loss of its worker, or None if the job fails."""
    if state.worker_loss_counts[job_id] >= MAX_RETRIES:
        return None
    if error.is_out_of_memory and state.concurrency > 1:
        return _retry_with_lower_concurrency(state, job_id, RetryCause.WORKER_LOST, error.message)
    return JobRequeued(job_id, RetryCause.WORKER_LOST, error.message)


def _retry_with_lower_concurrency(state: SweepState, job_id: JobId, cause: RetryCause, error: str) -> JobRequeued:
    concurrency = state.concurrency // 2
    return JobRequeued(job_id, cause, f"{error}; concurrency is lowered to {concurrency}", concurrency)
