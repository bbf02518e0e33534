"""Methods, spaces and the default scheduler for use in a `tune.Tuner` of your own. No sweep directory is written."""

import json
import math
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from sweepyard.trainables import storage
from sweepyard.trainables.execution.job import Job
from sweepyard.trainables.execution.reports import CompletionReport, EpochReport, FailureReport
from sweepyard.trainables.storage.layout import get_checkpoint_path

from . import eventlog
from .controller.controller import Controller, Decision
from .controller.job_provider import JobProvider
from .controller.workflows import Workflow
from .eventlog.base import InMemoryEventLog
from .eventlog.serialization import decode_plan, encode_plan
from .planning.planner import create_plan, run_preflight_checks
from .planning.tune_spaces import to_param_space
from .stages.coordinator import StageCoordinator
from .stages.resolver import StageDependency, StageResolver
from .state.events import DriverStarted
from .state.plan import Plan
from .state.runs import Trial
from .state.status import Status
from .state.sweep_state import SweepState

if TYPE_CHECKING:
    from sweepyard.trainables.execution.trainer_executor import TrainerExecutor

__all__ = ["PromotingScheduler", "space", "trainable"]

_LOCK_POLL_SECONDS = 0.1


def space(target: str, overrides: Mapping[str, Any] | None = None, /, **settings: Any) -> dict[str, Any]:
    """Return a method's space as a Tune `param_space`.

    Args:
        target: A method, one of its stages, or a sweep file.
        overrides: Settings with dotted keys, such as `config.lr`.
        **settings: The keys of a sweep file.
    """
    plan, _ = create_plan(target, {**(overrides or {}), **settings}, eventlog.resolve_storage_root())
    return to_param_space(plan.search_space)


def trainable(target: str, overrides: Mapping[str, Any] | None = None, /, **settings: Any) -> type[tune.Trainable]:
    """Return a method as a `Trainable` whose config holds options. A step is an epoch, and stages use the cache.

    The arguments are those of `space`.
    """
    storage_root = eventlog.resolve_storage_root()
    plan, _ = create_plan(target, {**(overrides or {}), **settings, "use": None}, storage_root)
    run_preflight_checks(plan)
    plan.save_secrets()
    class_name = plan.title.replace("-", "_").replace(".", "_")
    attributes = {"plan_json": json.dumps(encode_plan(plan)), "storage_root": str(storage_root)}
    return type(class_name, (_MethodTrainable,), attributes)


class _MethodTrainable(tune.Trainable):
    plan_json: str
    storage_root: str

    @override
    def setup(self, config: dict[str, Any]) -> None:
        import ray

        from sweepyard.trainables.training.devices import configure_device

        plan = decode_plan(json.loads(self.plan_json))
        resources = self.trial_resources.required_resources if self.trial_resources else {}
        gpu_fraction = resources.get("GPU", 0) if ray.is_initialized() else 0
        self._device = configure_device(max(int(resources.get("CPU", 1)), 1), gpu_fraction)
        resolver = StageResolver(plan, storage.parse_path(self.storage_root) / plan.name)
        params = resolver.pipeline.normalize_entries("config", config)
        dependencies = resolver.resolve_dependencies(params)
        self._train_upstream_stages(resolver, dependencies)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="sweepyard-")
        self._output_directory = Path(self._temporary_directory.name)
        trial = Trial(
            number=0, params=params, seed=plan.seed, is_reference=False, bracket=0, created_time=0, updated_time=0
        )
        job = resolver.create_trial_job(trial, dependencies, output_directory=self._output_directory)
        self._executor = self._create_executor(replace(job, validate_every=1))

    @override
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    @override
    def step(self) -> dict[str, Any]:
        previous_checkpoint = self._get_latest_checkpoint()
        report = self._executor.train_epoch()
        if isinstance(report, CompletionReport):
            self._executor.epoch -= 1
            return self._executor.validate() | {"done": True}
        previous_checkpoint.unlink(missing_ok=True)
        metrics = dict.fromkeys(self._executor.stage.objectives, math.nan)
        metrics |= {name: math.nan if value is None else value for name, value in report.metrics.items()}
        return metrics | {"done": report.has_diverged or report.epoch >= self._executor.job.epochs}

    @override
    def save_checkpoint(self, checkpoint_dir: str) -> None:
        checkpoint_path = self._get_latest_checkpoint()
        storage.write_file(Path(checkpoint_dir, checkpoint_path.name), checkpoint_path)

    @override
    def load_checkpoint(self, checkpoint: Any) -> None:
        (checkpoint_path,) = Path(checkpoint).glob("epoch-*.safetensors")
        storage.write_file(self._output_directory / checkpoint_path.name, checkpoint_path)
        epoch = int(checkpoint_path.stem.partition("-")[2])
        self._executor = self._create_executor(replace(self._executor.job, start_epoch=epoch))

    def _train_upstream_stages(self, resolver: StageResolver, dependencies: tuple[StageDependency, ...]) -> None:
        event_log = InMemoryEventLog(resolver.plan)
        coordinator = StageCoordinator(event_log.sweep, event_log.append_event)
        try:
            while not coordinator.are_finished(dependencies):
                if stage_run := coordinator.find_unusable_stage(dependencies):
                    raise RuntimeError(f"stage {stage_run.stage} {stage_run.status}")
                if job := coordinator.acquire_job(dependencies, resolver):
                    for report in self._create_executor(job).iterate_epochs():
                        if coordinator.record_epoch(report) is not Status.RUNNING:
                            break
                    else:
                        raise RuntimeError(f"stage {job.stage} raised Ended, which only the swept stage can")
                    coordinator.release_entry(str(job.job_id))
                else:
                    time.sleep(_LOCK_POLL_SECONDS)
        finally:
            coordinator.close()

    def _create_executor(self, job: Job) -> "TrainerExecutor":
        from sweepyard.trainables.execution.trainer_executor import TrainerExecutor

        return TrainerExecutor(job, self._device)

    def _get_latest_checkpoint(self) -> Path:
        return get_checkpoint_path(self._output_directory, self._executor.epoch)


class _TunerWorkflow(Workflow):
    """The user's `Tuner` creates the trials."""

    has_more_trials = True

    @override
    def can_add_trial(self, state: SweepState) -> bool:
        return self.has_more_trials


class PromotingScheduler(FIFOScheduler):
    """The default scheduler. The trainable must save checkpoints, since trials are paused at each rung.

    Args:
        metric: The objective.
        mode: `max` or `min`.
        max_t: The maximum number of iterations of a trial.
        grace_period: The iteration of the first rung.
        reduction_factor: The ratio between consecutive rungs.
    """

    def __init__(self, metric: str, mode: str, *, max_t: int, grace_period: int = 1, reduction_factor: int = 3) -> None:
        super().__init__()
        self._objective = metric
        plan = Plan.create_without_method(
            {metric: mode}, searcher="random", epochs=max_t, grace=grace_period, reduction=reduction_factor
        )
        event_log = InMemoryEventLog(plan)
        event_log.append_event(DriverStarted(concurrency=1))
        self._workflow = _TunerWorkflow()
        self._controller = Controller(event_log, provider_type=JobProvider, workflow=self._workflow)
        self._trials: dict[str, Trial] = {}
        """The controller's trial for each Tune trial that has reported, by Tune's trial id."""

    @property
    @override
    def metric(self) -> str:
        return self._objective

    @override
    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        return True

    @override
    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        own_trial = self._get_trial(trial)
        if own_trial.status is not Status.RUNNING:
            self._controller.start_trial(own_trial)
        if result["training_iteration"] <= own_trial.epoch:
            return self.CONTINUE  # It is repeating iterations after a failure.
        self._update_workflow(tune_controller)
        value = result.get(self._objective, math.nan)
        report = EpochReport(
            own_trial.number, own_trial.epoch + 1, {self._objective: value if math.isfinite(value) else None}
        )
        if self._controller.handle_report(report) is Decision.CONTINUE:
            return self.CONTINUE
        return self.PAUSE if own_trial.status is Status.PAUSED else self.STOP

    @override
    def on_trial_complete(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> None:
        self._controller.handle_report(CompletionReport(self._get_trial(trial).number))

    @override
    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        self._controller.handle_report(FailureReport(self._get_trial(trial).number, "the Tune trial has failed"))

    @override
    def choose_trial_to_run(self, tune_controller: Any) -> TuneTrial | None:
        tune_trials = tune_controller.get_trials()
        pending_trial = next((trial for trial in tune_trials if trial.status == TuneTrial.PENDING), None)
        self._update_workflow(tune_controller)
        if selected_trial := self._controller.select_trial_to_resume():
            tune_trial = next(trial for trial in tune_trials if self._trials.get(trial.trial_id) is selected_trial)
            if tune_trial.status != TuneTrial.PAUSED:
                return pending_trial  # Its checkpoint is still being saved.
            self._controller.start_trial(selected_trial)
            return tune_trial
        is_idle = all(trial.status not in (TuneTrial.PENDING, TuneTrial.RUNNING) for trial in tune_trials)
        if is_idle and not self._workflow.has_more_trials:
            for trial in tune_trials:
                if trial.status == TuneTrial.PAUSED:
                    tune_controller.stop_trial(trial)
        return pending_trial

    @override
    def debug_string(self) -> str:
        return "Using sweepyard's promoting scheduler."

    def _get_trial(self, tune_trial: TuneTrial) -> Trial:
        if tune_trial.trial_id not in self._trials:
            self._trials[tune_trial.trial_id] = self._controller.add_trial()
        return self._trials[tune_trial.trial_id]

    def _update_workflow(self, tune_controller: Any) -> None:
        self._workflow.has_more_trials = not tune_controller.search_alg.is_finished() or any(
            trial.status == TuneTrial.PENDING and trial.trial_id not in self._trials
            for trial in tune_controller.get_trials()
        )
