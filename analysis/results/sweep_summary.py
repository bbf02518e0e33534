"""The progress, failures and compute usage of a sweep."""

from collections import Counter
from enum import StrEnum
from typing import Any, NamedTuple

from sweepyard.search.state.ranking import get_best_trial
from sweepyard.search.state.runs import Run
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState


class SweepStatus(StrEnum):
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    """A trial failed, and none was interrupted."""
    INTERRUPTED = "interrupted"


class ComputeUsage(NamedTuple):
    epoch_count: int
    trial_seconds: float
    stage_seconds: float
    """The time spent on upstream stages that were not already cached."""
    pruned_count: int
    """The number of trials that were pruned after at least one epoch."""
    seconds_saved_by_pruning: float
    """An estimate, from each pruned trial's own mean time per epoch."""
    seconds_saved_by_caching: float


def get_sweep_status(sweep: SweepState) -> SweepStatus:
    """Return the status of `sweep` as a whole."""
    if sweep.is_running:
        return SweepStatus.RUNNING
    if sweep.is_complete():
        return SweepStatus.DONE
    statuses = {trial.status for trial in sweep.trials}
    if Status.FAILED in statuses and Status.INTERRUPTED not in statuses:
        return SweepStatus.FAILED
    return SweepStatus.INTERRUPTED


def has_succeeded(sweep: SweepState) -> bool:
    """Return whether `sweep` is complete and no upstream stage failed under its latest driver."""
    last_start_time = sweep.starts[-1].time if sweep.starts else 0
    has_failed_stage = any(
        run.status is Status.FAILED and run.updated_time >= last_start_time for run in sweep.stages.values()
    )
    return sweep.is_complete() and not has_failed_stage


def count_trial_statuses(sweep: SweepState) -> dict[str, int]:
    """Return the number of trials for each status value, in order of first occurrence."""
    return dict(Counter(trial.status.value for trial in sweep.trials))


def build_overview(sweep: SweepState) -> dict[str, Any]:
    """Return the record of `sweep` in the list that `status --json` prints."""
    plan = sweep.plan
    best_record = None
    if best_row := get_best_trial(sweep):
        row_record = best_row.to_dict()
        best_record = {key: row_record[key] for key in ("trial", "epoch", "metrics")}
    return {
        "name": sweep.name,
        "method": plan.title,
        "data": plan.data_label,
        "state": get_sweep_status(sweep).value,
        "planned_trials": plan.trials,
        "timed": plan.is_open_ended or sweep.is_closed,
        "planned_epochs": plan.epochs,
        "counts": count_trial_statuses(sweep),
        "objectives": plan.objectives,
        "best": best_record,
    }


def build_details(sweep: SweepState) -> dict[str, Any]:
    """Return the document that `status NAME --json` prints: the overview, and a record for each stage and trial."""
    stage_records = [
        {
            "stage": run.stage,
            "key": run.key,
            "epochs": run.epochs,
            "options": run.options,
            **_describe_progress(run),
            "metrics": run.results[-1].metrics if run.results else {},
        }
        for run in sweep.stages.values()
    ]
    return build_overview(sweep) | {"use": sweep.plan.use, "stages": stage_records, "trials": list_trial_records(sweep)}


def list_trial_records(sweep: SweepState) -> list[dict[str, Any]]:
    """Return a record for each trial. `metrics` has each objective's best value, and `config` the searched options."""
    return [
        {
            "trial": trial.number,
            **_describe_progress(trial),
            "stages": trial.stages,
            "config": trial.params,
            "metrics": {name: result.metrics[name] for name, result in trial.best_results.items()},
        }
        for trial in sweep.trials
    ]


def measure_compute_usage(sweep: SweepState) -> ComputeUsage:
    """Return the worker time that `sweep` has used, and the time that pruning and the stage cache have saved."""
    trials = sweep.trials
    stages = sweep.stages
    stage_seconds = sum(run.seconds for run in stages.values() if run.status is not Status.CACHED)
    uncached_seconds = sum(stages[key].seconds for trial in trials for key in trial.stages.values() if key in stages)
    pruned_trials = [trial for trial in trials if trial.status is Status.PRUNED and trial.epoch]
    final_epoch = max((trial.epoch for trial in trials if trial.status is Status.FINISHED), default=sweep.plan.epochs)
    return ComputeUsage(
        epoch_count=sum(trial.epoch for trial in trials),
        trial_seconds=sum(trial.seconds for trial in trials),
        stage_seconds=stage_seconds,
        pruned_count=len(pruned_trials),
        seconds_saved_by_pruning=sum(
            trial.seconds / trial.epoch * max(final_epoch - trial.epoch, 0) for trial in pruned_trials
        ),
        seconds_saved_by_caching=max(uncached_seconds - stage_seconds, 0),
    )


def _describe_progress(run: Run) -> dict[str, Any]:
    return {
        "status": run.status.value,
        "epoch": run.epoch,
        "seconds": round(run.seconds, 3),
        "error": run.error,
        "traceback": run.traceback,
    }
