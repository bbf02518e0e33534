"""Running a controller's jobs on Ray Tune, through its `Searcher` and `TrialScheduler` interfaces.

Each job is one Tune trial, which runs from the job's last checkpoint until the controller stops it.
"""

import contextlib
import logging
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any, Self, override

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweepyard.search.backends.base import POLL_INTERVAL_SECONDS
from sweepyard.search.backends.resources import ResourceAllocation
from sweepyard.search.controller.controller import Controller, Decision
from sweepyard.search.controller.retry_policy import WorkerError
from sweepyard.trainables.execution.job import Job, JobId
from sweepyard.trainables.execution.reports import OUT_OF_MEMORY, decode_reports
from sweepyard.trainables.utils.redaction import redact_credentials

from .worker import Worker


class RayTuneBackend:
    """Runs jobs on the Ray cluster that the process is connected to."""

    def run_jobs(self, controller: Controller, resources: ResourceAllocation, stop_event: threading.Event) -> None:
        if controller.is_done():
            return
        bridge = _ControllerBridge(controller, resources, stop_event)
        secrets = controller.state.plan.resolve_secrets()
        trainable = tune.with_parameters(Worker, secrets=secrets) if secrets else Worker
        with tempfile.TemporaryDirectory(prefix="sweepyard-") as storage_path, _silence_tune():
            tune.Tuner(
                tune.with_resources(
                    trainable, {"cpu": resources.cpu, "gpu": resources.gpu, "memory": resources.memory}
                ),
                tune_config=tune.TuneConfig(
                    search_alg=_JobSearcher(bridge),
                    scheduler=_ReportScheduler(bridge),
                    num_samples=-1,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="tune",
                    storage_path=storage_path,
                    verbose=0,
                    callbacks=[_FailureCallback(bridge)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        if bridge.driver_error:
            raise bridge.driver_error


class _ControllerBridge:
    """The state that the Tune components share. Tune copies and pickles them for snapshots that nothing reads."""

    def __init__(self, controller: Controller, resources: ResourceAllocation, stop_event: threading.Event) -> None:
        self.controller = controller
        self.resources = resources
        self.stop_event = stop_event
        self.job_ids: dict[str, JobId] = {}
        """The job of each running Tune trial, by Tune's trial id."""
        self.driver_error: Exception | None = None
        """An error of the controller, such as a full disk. Tune would attribute it to a trial, so it is deferred."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def raise_if_stopped(self) -> None:
        if self.driver_error:
            raise self.driver_error
        if self.stop_event.is_set():
            raise KeyboardInterrupt


class _JobSearcher(Searcher):
    def __init__(self, bridge: _ControllerBridge) -> None:
        super().__init__()
        self._bridge = bridge
        self._acquired_jobs: deque[Job] = deque()

    @override
    def suggest(self, trial_id: str) -> Any:
        try:
            return self._suggest_job(trial_id)
        except Exception as error:
            self._bridge.driver_error = error
            return None

    def _suggest_job(self, trial_id: str) -> Any:
        bridge = self._bridge
        controller = bridge.controller
        while not self._acquired_jobs:
            self._acquired_jobs.extend(controller.acquire_jobs())
            if self._acquired_jobs:
                break
            if controller.running_ids:
                return None
            if controller.is_done():
                return Searcher.FINISHED
            bridge.stop_event.wait(POLL_INTERVAL_SECONDS)
            bridge.raise_if_stopped()
        job = self._acquired_jobs.popleft()
        bridge.job_ids[trial_id] = job.job_id
        return {"job": job.to_json(), "threads": bridge.resources.threads, "gpu": bridge.resources.gpu}

    @override
    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    @override
    def get_state(self) -> dict[str, Any]:
        return {}

    @override
    def save(self, checkpoint_path: str) -> None:
        pass


class _ReportScheduler(FIFOScheduler):
    def __init__(self, bridge: _ControllerBridge) -> None:
        super().__init__()
        self._bridge = bridge

    @override
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        try:
            decisions = [self._bridge.controller.handle_report(report) for report in decode_reports(result["reports"])]
            if Decision.CONTINUE in decisions:
                return self.CONTINUE
        except Exception as error:
            self._bridge.driver_error = error
        del self._bridge.job_ids[trial.trial_id]
        return self.STOP


class _FailureCallback(tune.Callback):
    def __init__(self, bridge: _ControllerBridge) -> None:
        self._bridge = bridge

    @override
    def on_step_begin(self, iteration: int, trials: Any, **info: Any) -> None:
        self._bridge.raise_if_stopped()

    @override
    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._bridge.raise_if_stopped()
        job_id = self._bridge.job_ids.pop(trial.trial_id, None)
        if job_id is not None:
            traceback = redact_credentials(str(trial.get_error() or ""))
            is_out_of_memory = "OutOfMemory" in traceback or "low on memory" in traceback
            message = f"its worker ran {OUT_OF_MEMORY}" if is_out_of_memory else "its worker died"
            self._bridge.controller.handle_worker_loss([job_id], WorkerError(message, traceback, is_out_of_memory))


@contextlib.contextmanager
def _silence_tune() -> Iterator[None]:
    logger = logging.getLogger("ray.tune")
    previous_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\.")
            yield
    finally:
        logger.setLevel(previous_level)
