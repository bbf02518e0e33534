"""A backend that runs jobs in the calling process. It needs neither Ray nor MLflow."""

import random
import threading

import torch

from sweepyard.search.controller.controller import Controller, Decision
from sweepyard.trainables.execution.executor import Executor, GuardedExecutor
from sweepyard.trainables.execution.job import JobId

from .base import POLL_INTERVAL_SECONDS
from .resources import ResourceAllocation


class InProcessBackend:
    """Interleaves the epochs of concurrent jobs in a seeded random order.

    Args:
        device: The device of all jobs; by default the CPU.
        seed: The seed of the order.
    """

    def __init__(self, device: torch.device | None = None, seed: int = 0) -> None:
        self.executors: dict[JobId, Executor] = {}
        self._device = device or torch.device("cpu")
        self._rng = random.Random(seed)

    def run_jobs(self, controller: Controller, resources: ResourceAllocation, stop_event: threading.Event) -> None:
        try:
            while not controller.is_done():
                if stop_event.is_set():
                    raise KeyboardInterrupt
                if not self.run_epoch(controller):
                    stop_event.wait(POLL_INTERVAL_SECONDS)
        finally:
            self.close()

    def start_jobs(self, controller: Controller) -> None:
        for job in controller.acquire_jobs():
            self.executors[job.job_id] = GuardedExecutor(job, lambda: self._device)

    def run_epoch(self, controller: Controller) -> bool:
        """Start the jobs that can start, run one epoch of one job, and return whether there was a job."""
        self.start_jobs(controller)
        if not self.executors:
            return False
        for report in self.executors[self._rng.choice(list(self.executors))].run_epoch():
            if controller.handle_report(report) is Decision.STOP:
                self.executors.pop(report.job_id).close()
        return True

    def close(self) -> None:
        while self.executors:
            self.executors.popitem()[1].close()
