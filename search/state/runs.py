"""Trials, upstream stage runs and their results."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweepyard.spaces.space import Params
from sweepyard.trainables.execution.reports import ReportedMetrics

from .objective_key import ObjectiveKey
from .status import Status


class Result(NamedTuple):
    epoch: int
    metrics: ReportedMetrics
    seconds: float
    time: float
    is_validated: bool


class AuditResult(NamedTuple):
    """A trial's scores on test data."""

    metrics: ReportedMetrics
    flags: list[str]
    time: float


@dataclass(kw_only=True)
class Run:
    """The state that trials and upstream stages have in common."""

    created_time: float
    updated_time: float
    status: Status = Status.PENDING
    results: list[Result] = field(default_factory=list)
    """One for each epoch, unless the event log was read with `summary_only`."""
    epoch: int = 0
    seconds: float = 0.0
    error: str | None = None
    traceback: str | None = None

    def add_result(self, result: Result) -> None:
        if result.epoch != self.epoch + 1:
            raise ValueError(f"epoch {result.epoch} follows epoch {self.epoch}")
        self.results.append(result)
        self.epoch = result.epoch
        self.seconds += result.seconds


@dataclass(kw_only=True)
class StageRun(Run):
    key: str
    stage: str
    options: dict[str, Any]
    epochs: int
    digest: str | None = None
    """The digest of its output, once it has finished. Cache format 1 has none."""

    @property
    def label(self) -> str:
        return f"stage {self.stage} {self.key[:8]}"

    def has_output(self, digest: str | None, final_metrics: Mapping[str, float | None]) -> bool:
        """Return whether another run of the stage gave the same output. Without digests, the metrics are compared."""
        if self.digest and digest:
            return self.digest == digest
        return bool(self.results) and self.results[-1].metrics == final_metrics


class Provenance(NamedTuple):
    """What produced a trial's results from `first_epoch` on."""

    first_epoch: int
    code_version: str | None
    """None in record formats 1 and 2."""
    stages: dict[str, str]
    """The cache key of each upstream stage."""
    stage_runs: dict[str, StageRun]
    """Those stages as they were at the time, without the ones given with `use`."""
    library_versions: dict[str, str]


@dataclass(kw_only=True)
class Trial(Run):
    number: int
    params: Params
    """Its values for the searched options that are active."""
    seed: int
    is_reference: bool
    bracket: int
    stages: dict[str, str] = field(default_factory=dict)
    """The cache key of each upstream stage that it depends on."""
    best_results: dict[str, Result] = field(default_factory=dict)
    """For each objective, its best result under the plan's ranking rule."""
    best_keys: dict[str, ObjectiveKey] = field(default_factory=dict)
    """The objective keys of those results."""
    weights_deleted: bool = False
    """Whether the checkpoints of those results have been deleted."""
    test: AuditResult | None = None
    provenance: list[Provenance] = field(default_factory=list)
    is_retry: bool = False
    """Whether it has failed and has had no result since."""
    has_finished: bool = False
    """Whether it has ever finished, though a larger budget may have continued it since."""
    rewind_count: int = 0
    """How often its results were discarded because a checkpoint or an upstream stage was lost."""
    epoch_before_rewind: int = 0
    status_before_rewind: Status | None = None

    @property
    def label(self) -> str:
        return f"trial {self.number}"

    def get_provenance(self, epoch: int) -> Provenance:
        for provenance in reversed(self.provenance):
            if provenance.first_epoch <= epoch:
                return provenance
        return Provenance(1, None, self.stages, {}, {})

    def list_code_versions(self, last_epoch: int) -> list[str | None]:
        """Return the versions of the code that trained it up to `last_epoch`, in order."""
        versions = [provenance.code_version for provenance in self.provenance if provenance.first_epoch <= last_epoch]
        return list(dict.fromkeys(versions))

    def discard_results(self, last_retained_epoch: int) -> None:
        """Discard the results after `last_retained_epoch`, which is 0 or at least each of its best epochs."""
        if self.epoch >= self.epoch_before_rewind:
            self.epoch_before_rewind = self.epoch
            self.status_before_rewind = self.status
        self.rewind_count += 1
        self.results = [result for result in self.results if result.epoch <= last_retained_epoch]
        self.epoch = last_retained_epoch
        if not last_retained_epoch:
            self.best_results.clear()
            self.best_keys.clear()
