"""A backend that replays learning curves on a simulated clock, for comparing searchers and schedulers."""

import heapq
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sweepyard.search.controller.controller import Controller, Decision
from sweepyard.search.controller.job_provider import JobProvider
from sweepyard.search.eventlog.base import InMemoryEventLog
from sweepyard.search.state.events import DriverStarted
from sweepyard.search.state.plan import Plan
from sweepyard.spaces.space import Params
from sweepyard.trainables.execution.reports import EpochReport, ReportedMetrics

from .resources import ResourceAllocation


class SimulatedEpoch(NamedTuple):
    metrics: ReportedMetrics
    seconds: float = 1.0
    has_diverged: bool = False


type LearningCurve = Callable[[int], SimulatedEpoch]
"""Returns the outcome of an epoch of one trial, counted from 1."""


class SimulatedBackend:
    """Runs trials that are given as learning curves.

    Args:
        create_curve: Returns the curve of a trial with these parameters. It is called once for each trial.
        charges_decisions: Whether the clock also advances by the CPU time of the controller.
    """

    def __init__(self, create_curve: Callable[[Params], LearningCurve], *, charges_decisions: bool = False) -> None:
        self.clock_seconds = 0.0
        self.busy_seconds = 0.0
        """The simulated time of all workers."""
        self.decision_seconds: list[float] = []
        """The CPU time that the controller took for each job that it handed out."""
        self._create_curve = create_curve
        self._charges_decisions = charges_decisions
        self._curves: dict[int, LearningCurve] = {}
        self._pending_reports: list[tuple[float, int, EpochReport]] = []

    def create_controller(self, plan: Plan, worker_count: int = 1) -> Controller:
        """Return a controller for `plan` whose log is in memory and on this backend's clock."""
        event_log = InMemoryEventLog(plan, lambda: self.clock_seconds)
        event_log.append_event(DriverStarted(worker_count))
        return Controller(event_log, provider_type=JobProvider)

    def run_jobs(self, controller: Controller, resources: ResourceAllocation, stop_event: threading.Event) -> None:
        for _ in self.iterate_epochs(controller):
            if stop_event.is_set():
                raise KeyboardInterrupt

    def iterate_epochs(self, controller: Controller) -> Iterator[EpochReport]:
        """Run until `controller` is done, and yield each report once the controller has handled it."""
        while True:
            self._start_jobs(controller)
            if not self._pending_reports:
                return
            end_time, trial_number, report = heapq.heappop(self._pending_reports)
            self.clock_seconds = max(self.clock_seconds, end_time)
            start_time = time.process_time()
            decision = controller.handle_report(report)
            self._charge_decision(start_time)
            yield report
            if decision is Decision.CONTINUE:
                self._start_epoch(trial_number, report.epoch + 1)

    def _start_jobs(self, controller: Controller) -> None:
        start_time = time.process_time()
        jobs = controller.acquire_jobs()
        elapsed_seconds = self._charge_decision(start_time)
        for job in jobs:
            self.decision_seconds.append(elapsed_seconds / len(jobs))
            trial_number = int(job.job_id)
            if trial_number not in self._curves:
                self._curves[trial_number] = self._create_curve(job.options)
            self._start_epoch(trial_number, job.start_epoch + 1)

    def _start_epoch(self, trial_number: int, epoch: int) -> None:
        metrics, seconds, has_diverged = self._curves[trial_number](epoch)
        self.busy_seconds += seconds
        report = EpochReport(trial_number, epoch, metrics, seconds, has_diverged=has_diverged)
        heapq.heappush(self._pending_reports, (self.clock_seconds + seconds, trial_number, report))

    def _charge_decision(self, start_time: float) -> float:
        elapsed_seconds = time.process_time() - start_time
        if self._charges_decisions:
            self.clock_seconds += elapsed_seconds
        return elapsed_seconds
