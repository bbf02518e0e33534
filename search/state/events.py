"""The events of a sweep's log. `eventlog.serialization` maps them to and from stored lines."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from sweepyard.spaces.space import Params
from sweepyard.trainables.execution.job import JobId
from sweepyard.trainables.execution.reports import ReportedMetrics

from .runs import Result
from .status import RetryCause, Status


@dataclass(slots=True)
class Event:
    time: float = field(default=0.0, kw_only=True)
    """Seconds since the epoch. The log sets it when the event is appended."""


@dataclass(slots=True)
class DriverStarted(Event):
    concurrency: int
    cpu: float = 1
    gpu: float = 0
    memory: float = 0
    plan_changes: dict[str, Any] = field(default_factory=dict)
    library_versions: dict[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class DriverEnded(Event):
    pass


@dataclass(slots=True)
class TrialCreated(Event):
    trial_number: int
    params: Params
    seed: int = 0
    is_reference: bool = False
    bracket: int = 0


@dataclass(slots=True)
class TrialsEvicted(Event):
    """The checkpoints of these trials' best results are about to be deleted."""

    trial_numbers: list[int]


@dataclass(slots=True)
class SweepClosed(Event):
    """No more trials will run under the present budget, so those that are paused or pending are pruned."""

    pruned_numbers: list[int]
    is_out_of_time: bool


@dataclass(slots=True)
class RunEvent(Event):
    """An event about one trial or upstream stage."""

    job_id: JobId


@dataclass(slots=True)
class StageRegistered(RunEvent):
    """The sweep needs an upstream stage, of which the cache holds `results`."""

    stage: str
    options: dict[str, Any]
    epochs: int
    status: Status
    results: list[Result] = field(default_factory=list)
    digest: str | None = None


@dataclass(slots=True)
class StatusChanged(RunEvent):
    status: Status
    error: str | None = None
    traceback: str | None = None
    stage_keys: dict[str, str] | None = None
    code_version: str | None = None


@dataclass(slots=True)
class JobRequeued(RunEvent):
    cause: RetryCause
    error: str
    concurrency: int | None = None
    """The lowered limit on concurrent jobs, after an out-of-memory error."""


@dataclass(slots=True)
class EpochCompleted(RunEvent):
    """A result and the decision on it are one event, so that no crash can record one without the other."""

    status: Status
    epoch: int
    metrics: ReportedMetrics
    seconds: float = 0.0
    is_validated: bool = True
    digest: str | None = None
    """The digest of a finished stage's output."""


@dataclass(slots=True)
class TrialTested(RunEvent):
    metrics: ReportedMetrics
    flags: list[str]
    seconds: float


@dataclass(slots=True)
class TrialRewound(RunEvent):
    """The trial's results after `to_epoch` are discarded, and it is trained again from there."""

    to_epoch: int
    error: str


class EventSink(Protocol):
    def __call__(self, event: Event) -> object:
        """Append `event` to the log, and apply it to the sweep's state."""
