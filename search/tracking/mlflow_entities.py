"""Converting runs of a sweep into MLflow's parameters, metrics and tags."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mlflow.entities import Metric, Param

from sweepyard.search.state.objective_key import ObjectiveKey
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Run, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.api import sanitize_metric_name

from .mlflow_relocation import WEIGHTS_TAG

FLAGS_TAG = "sweepyard.flags"
MLFLOW_STATUSES = {
    Status.PENDING: "SCHEDULED",
    Status.RUNNING: "RUNNING",
    Status.PAUSED: "SCHEDULED",
    Status.FINISHED: "FINISHED",
    Status.CACHED: "FINISHED",
    Status.PRUNED: "FINISHED",
    Status.DIVERGED: "FAILED",
    Status.FAILED: "FAILED",
    Status.INTERRUPTED: "KILLED",
}
_VALID_PARAM_NAME = re.compile(r"\w[\w -]*([./][\w -]+)*")
_MAX_TEXT_LENGTH = 5000


def create_params(config: Mapping[str, Any]) -> list[Param]:
    return [
        Param(name if _VALID_PARAM_NAME.fullmatch(name) else sanitize_metric_name(name), format_text(value))
        for name, value in config.items()
    ]


def create_curve_metrics(run: Run, plan: Plan | None, after_epoch: int) -> Iterator[Metric]:
    """Yield the metrics of the epochs after `after_epoch`.

    MLflow's tables show a metric's last value, so each objective of `plan` also gets a curve of its best value so far.
    """
    best_keys: dict[str, ObjectiveKey] = {}
    best_values: dict[str, float | None] = {}
    for result in run.results:
        values = result.metrics | {"epoch_seconds": result.seconds}
        if plan and result.is_validated and all(result.metrics.get(name) is not None for name in plan.scored_metrics):
            rule = plan.ranking_rule
            for objective in rule.update_best_keys(best_keys, rule.compute_key(result.metrics)):
                best_values[f"best_{objective}"] = result.metrics[objective]
            values |= best_values
        if result.epoch > after_epoch:
            yield from create_metrics(values, result.time, result.epoch)


def create_metrics(values: Mapping[str, float | None], time: float, step: int) -> list[Metric]:
    timestamp = to_milliseconds(time)
    return [Metric(name, math.nan if value is None else value, timestamp, step) for name, value in values.items()]


def create_provenance_tags(sweep: SweepState, run: Run) -> dict[str, str]:
    plan = sweep.plan
    start = next((start for start in reversed(sweep.starts) if start.time <= run.created_time), sweep.starts[0])
    return {
        "sweepyard.method": plan.title,
        "sweepyard.preset": plan.preset or "none",
        "sweepyard.data": plan.data_label,
        "sweepyard.data_fingerprint": plan.data["fingerprint"],
    } | {f"sweepyard.version.{name}": version for name, version in start.library_versions.items()}


def create_result_tags(sweep: SweepState, trial: Trial) -> dict[str, str]:
    tags = {}
    if best_result := trial.best_results.get(sweep.plan.objective):
        weights_path = sweep.get_checkpoint_path(trial, best_result.epoch)
        tags["sweepyard.best_epoch"] = str(best_result.epoch)
        tags[WEIGHTS_TAG] = "not kept" if trial.weights_deleted else str(weights_path)
    if audit := sweep.plan.audit:
        finalist_number = audit.finalist_numbers[audit.get_finalist_index(trial.number)]
        tags["sweepyard.audit_of"] = f"{audit.sweep_name}, trial {finalist_number}"
    if trial.test:
        tags[FLAGS_TAG] = format_text("; ".join(trial.test.flags) or "none")
    return tags


def format_text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_MAX_TEXT_LENGTH]


def to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
