"""Ranking trials. Leaderboards, `use`, `export`, `restore` and the progress table all use this order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sweepyard.spaces.comparisons import Comparison
from sweepyard.trainables.storage import StoragePath

from .objective_key import ObjectiveKey, to_loss
from .pareto import compute_pareto_mask
from .runs import Result, Trial
from .status import Status
from .sweep_state import SweepState

OPTION_PREFIX = "config."
METRIC_PREFIX = "metrics."


class RankedTrial(NamedTuple):
    """A trial at the epoch that represents it. `result` and `key` are None if it has no score."""

    sweep: SweepState
    trial: Trial
    result: Result | None
    key: ObjectiveKey | None

    @property
    def is_rankable(self) -> bool:
        """False for a diverged trial, and for a failed one until a retry has given a result."""
        return self.trial.status is not Status.DIVERGED and not self.trial.is_retry

    @property
    def is_feasible(self) -> bool:
        return self.key is not None and not self.key[0]

    def get_metric(self, metric: str) -> float | None:
        return self.result.metrics.get(metric) if self.result else None

    def has_rank(self, metric: str) -> bool:
        return self.is_rankable and self.get_metric(metric) is not None

    def satisfies_all(self, conditions: Sequence[Comparison]) -> bool:
        return all(condition.is_satisfied_by(self._get_value(condition.name)) for condition in conditions)

    def get_weights_path(self) -> StoragePath | None:
        if self.result is None or self.trial.weights_deleted:
            return None
        return self.sweep.get_checkpoint_path(self.trial, self.result.epoch)

    def to_dict(self) -> dict[str, Any]:
        """Return the row as `leaderboard --format json` shows it, without its rank."""
        sweep, trial, result, _ = self
        weights_path = self.get_weights_path()
        return {
            "sweep": sweep.name,
            "trial": trial.number,
            "status": trial.status.value,
            "epoch": result.epoch if result else None,
            "epochs_run": trial.epoch,
            "seconds": round(trial.seconds, 3),
            "seed": trial.seed,
            "reference": trial.is_reference,
            **({"feasible": self.is_feasible} if sweep.plan.constraints else {}),
            "data": sweep.plan.data["name"],
            "data_label": sweep.plan.data_label,
            "metrics": result.metrics if result else {},
            "config": sweep.get_trial_config(trial),
            "weights": str(weights_path) if weights_path else None,
        }

    def _get_value(self, name: str) -> Any:
        """Return `status`, a metric or an option. A `config.` or `metrics.` prefix selects one kind."""
        options = self.sweep.plan.config | self.trial.params
        if name == "status":
            return self.trial.status.value
        if name.startswith(OPTION_PREFIX):
            return options.get(name.removeprefix(OPTION_PREFIX))
        if name.startswith(METRIC_PREFIX):
            return self.get_metric(name.removeprefix(METRIC_PREFIX))
        return options[name] if name in options else self.get_metric(name)


def rank_trials(
    sweeps: Sequence[SweepState], by: str | None = None, where: Sequence[Comparison] = ()
) -> list[RankedTrial]:
    """Return every trial that satisfies `where`, best first.

    A trial is represented by its best epoch for `by` if that is an objective, and else for the first objective. If
    that epoch fails a condition, its best epoch for another objective is tried. Ties go to the earlier epoch, then to
    the earlier trial. Infeasible trials follow feasible ones, and failed and diverged trials come last.

    Args:
        sweeps: Sweeps with the same objectives.
        by: The ranking metric; by default the first objective.
        where: Conditions on metrics, options or `status`.
    """
    metric = by or sweeps[0].plan.objective
    direction = get_direction(sweeps[0], metric)

    def get_sort_key(row: RankedTrial) -> tuple[bool, bool, bool, float, float, int]:
        value = row.get_metric(metric)
        return (
            row.trial.status is Status.DIVERGED,
            row.trial.is_retry,
            value is None,
            row.key[0] if row.key else 0,
            to_loss(value or 0.0, direction),
            row.result.epoch if row.result else 0,
        )

    rows = []
    for sweep in sweeps:
        objectives = sorted(sweep.plan.objectives, key=lambda objective: objective != metric)
        for trial in sweep.trials:
            for objective in objectives:
                row = RankedTrial(sweep, trial, trial.best_results.get(objective), trial.best_keys.get(objective))
                if not where or row.satisfies_all(where):
                    rows.append(row)
                    break
    return sorted(rows, key=get_sort_key)


def get_direction(sweep: SweepState, metric: str) -> str:
    """Return `max` or `min`. A breakdown such as `accuracy.male` has the direction of its metric."""
    directions = sweep.plan.metrics | sweep.plan.objectives
    return directions.get(metric) or directions[metric.partition(".")[0]]


def get_best_trial(sweep: SweepState) -> RankedTrial | None:
    return next((row for row in rank_trials([sweep]) if row.has_rank(sweep.plan.objective)), None)


def compute_row_pareto_mask(rows: Sequence[RankedTrial]) -> list[bool]:
    """Return, for each row, whether it has a rank and no other ranked row dominates it."""
    keys = {index: row.key for index, row in enumerate(rows) if row.key and row.is_rankable}
    is_optimal = dict(zip(keys, compute_pareto_mask(list(keys.values())), strict=True))
    return [is_optimal.get(index, False) for index in range(len(rows))]
