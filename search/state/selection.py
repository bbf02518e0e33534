"""Resolving `--by`, `--where` and `--trial`, so that leaderboards, `export` and `restore` select the same result."""

from collections.abc import Sequence
from dataclasses import replace

from sweepyard.spaces import InputError
from sweepyard.spaces.comparisons import Comparison
from sweepyard.spaces.errors import match_name, normalize_name

from .ranking import METRIC_PREFIX, OPTION_PREFIX, RankedTrial, rank_trials
from .sweep_state import SweepState


def resolve_query(sweeps: Sequence[SweepState], by: str | None, where: Sequence[str]) -> tuple[str, list[Comparison]]:
    """Return the ranking metric and the conditions, with names as `sweeps` spell them.

    A condition keeps its `config.` or `metrics.` prefix only if the name alone is ambiguous.
    """
    plan = sweeps[0].plan
    metric_names = dict.fromkeys(plan.metrics)
    for sweep in sweeps:
        for trial in sweep.trials:
            for result in trial.best_results.values():
                metric_names.update(dict.fromkeys(result.metrics))
    metric = match_name(f"metric of {plan.title}:", (by or plan.objective).removeprefix(METRIC_PREFIX), metric_names)
    if metric not in plan.metrics and metric.partition(".")[0] not in plan.metrics:
        raise InputError(f"{plan.title} does not say whether a high or a low {metric} is better; make it an objective")
    conditions = [Comparison.from_text(part) for text in where for part in text.split(",")]
    return metric, [
        replace(condition, name=_resolve_name(condition.name, list(metric_names), plan.option_names))
        for condition in conditions
    ]


def _resolve_name(name: str, metric_names: list[str], option_names: list[str]) -> str:
    for prefix, kind, names, other_names in (
        (OPTION_PREFIX, "option:", option_names, metric_names),
        (METRIC_PREFIX, "metric:", metric_names, option_names),
    ):
        if name.lower().startswith(prefix):
            resolved_name = match_name(kind, name[len(prefix) :], names)
            is_ambiguous = normalize_name(resolved_name) in map(normalize_name, [*other_names, "status"])
            return prefix + resolved_name if is_ambiguous else resolved_name
    name = match_name("metric or option:", name, ["status", *metric_names, *option_names])
    if name in metric_names and name in option_names:
        raise InputError(f"{name} is both a metric and an option; write {METRIC_PREFIX}{name} or {OPTION_PREFIX}{name}")
    return name


def select_result(
    sweep: SweepState, trial_number: int | None, by: str | None, where: str | Sequence[str]
) -> RankedTrial:
    """Return the leaderboard row of `trial_number`, or by default the first ranked row.

    Raises:
        InputError: If there is no such row, or its weights have been deleted.
    """
    metric, conditions = resolve_query([sweep], by, [where] if isinstance(where, str) else where)
    rows = rank_trials([sweep], metric, conditions)
    if trial_number is None:
        row = next((row for row in rows if row.has_rank(metric)), None)
    else:
        row = next((row for row in rows if row.trial.number == trial_number), None)
    if row is None or row.result is None:
        message = f"{sweep.name} has no scored trial"
        if trial_number is not None:
            message += f" {trial_number}"
        if conditions:
            message += f" with {' and '.join(map(str, conditions))}"
        elif trial_number is None:
            message += (
                " that has not failed or diverged" if any(trial.best_results for trial in sweep.trials) else " yet"
            )
        raise InputError(message)
    if row.trial.weights_deleted:
        raise InputError(
            f"{sweep.name} keeps the weights of its best {sweep.plan.keep} trials, and {row.trial.number} is not one"
        )
    return row
