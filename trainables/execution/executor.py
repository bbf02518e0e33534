"""The interface between a worker and the code that a job runs."""

from collections.abc import Callable
from typing import Protocol

import torch

from sweepyard.trainables.utils.gc_control import disable_gc

from .job import Job
from .reports import FailureReport, Report
from .trainer_executor import TrainerExecutor


class Executor(Protocol):
    def run_epoch(self) -> list[Report]:
        """Advance by one epoch, and return one report for each job that the executor runs."""

    def close(self) -> None:
        """Release whatever would outlast the executor, such as threads."""


class GuardedExecutor:
    """Runs `job`, and reports any exception, also from its setup, as a `FailureReport`.

    Args:
        job: The job to run. It is set up in the first call of `run_epoch`.
        get_device: Configures the process for the job, and returns its device.
    """

    def __init__(self, job: Job, get_device: Callable[[], torch.device]) -> None:
        self.job = job
        self._get_device = get_device
        self._executor: Executor | None = None

    def run_epoch(self) -> list[Report]:
        try:
            if self._executor is None:
                with disable_gc():
                    self._executor = TrainerExecutor(self.job, self._get_device())
            return self._executor.run_epoch()
        except torch.AcceleratorError:
            raise  # The CUDA context is corrupt, so the worker process must be replaced.
        except (Exception, SystemExit) as exception:
            return [FailureReport.from_exception(self.job.job_id, exception)]

    def close(self) -> None:
        if self._executor is not None:
            self._executor.close()
            self._executor = None
