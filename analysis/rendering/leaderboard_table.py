"""The table of a leaderboard, with a caption that states how its trials are ranked."""

from typing import Any

from sweepyard.analysis.results.leaderboard import Leaderboard, get_protocol_options
from sweepyard.search.state.ranking import METRIC_PREFIX, OPTION_PREFIX, get_direction
from sweepyard.search.state.status import Status

from .formatting import format_count, format_method_and_data, format_metric, format_value, mark_reference
from .tables import Column, Table, build_boolean_column, build_option_columns, qualify_headings

MAX_PROTOCOL_OPTION_COUNT = 10
"""With more protocol options than this, the caption names the upstream stages instead of their options."""


def build_leaderboard_table(leaderboard: Leaderboard, *, compact: bool = False) -> Table:
    """Return the table of the listed trials.

    Args:
        leaderboard: The ranked trials.
        compact: Whether to omit the metrics that are not ranked, constrained or named in a condition.
    """
    records = leaderboard.to_records()
    queried_names = {leaderboard.ranking_metric, *leaderboard.plan.scored_metrics, *leaderboard.list_condition_names()}
    metric_names = leaderboard.list_metric_names()
    primary_names = [name for name in metric_names if name in queried_names]
    secondary_names = [] if compact else [name for name in metric_names if name not in queried_names]

    trial_columns = _build_trial_columns(leaderboard, records)
    primary_columns = _build_metric_columns(primary_names, records)
    secondary_columns = _build_metric_columns(secondary_names, records)
    option_columns = build_option_columns(leaderboard.list_option_names(), [record["config"] for record in records])
    columns = [
        *trial_columns,
        *qualify_headings(primary_columns, METRIC_PREFIX, trial_columns),
        *qualify_headings(option_columns, OPTION_PREFIX, trial_columns + primary_columns + secondary_columns),
        *qualify_headings(secondary_columns, METRIC_PREFIX, trial_columns),
    ]
    sweep_names = ", ".join(sweep.name for sweep in leaderboard.sweeps)
    title = f"{sweep_names}: {format_method_and_data(leaderboard.plan)}"
    return Table(title, columns, _format_caption(leaderboard), records)


def _build_trial_columns(leaderboard: Leaderboard, records: list[dict[str, Any]]) -> list[Column]:
    columns = [Column("rank", [str(record["rank"] or "-") for record in records])]
    if len(leaderboard.sweeps) > 1:
        columns.append(Column("sweep", [record["sweep"] for record in records], is_numeric=False))
    columns += [
        Column("trial", [mark_reference(str(record["trial"]), record["reference"]) for record in records]),
        Column("status", [record["status"] for record in records], is_numeric=False),
        Column("epoch", [f"{record['epoch'] or '-'}/{record['epochs_run']}" for record in records]),
    ]
    if leaderboard.plan.constraints:
        columns.append(build_boolean_column("feasible", [record["feasible"] for record in records]))
    if leaderboard.pareto_mask is not None:
        columns.append(build_boolean_column("pareto", [record["pareto"] for record in records]))
    if leaderboard.mixes_code_versions:
        columns.append(Column("code", [record["code"] for record in records], is_numeric=False))
    return columns


def _build_metric_columns(names: list[str], records: list[dict[str, Any]]) -> list[Column]:
    return [Column(name, [format_metric(record["metrics"].get(name)) for record in records]) for name in names]


def _format_caption(leaderboard: Leaderboard) -> str:
    plan = leaderboard.plan
    query = leaderboard.query
    trials = [row.trial for row in leaderboard.listed_rows]
    sentences = [_describe_ranking(leaderboard)]
    if plan.constraints:
        sentences.append(f"Those with {' and '.join(plan.constraints)} come first.")
    if query.group_by:
        sentences.append(f"The best for each {query.group_by} is listed.")
    if query.pareto:
        sentences.append("Only the Pareto set is listed.")
    if any(trial.status in (Status.PRUNED, Status.PAUSED) for trial in trials):
        sentences.append("A pruned or paused trial was stopped early.")
    if any(trial.is_retry for trial in trials):
        sentences.append("A failed trial has no rank.")
    if leaderboard.mixes_code_versions:
        sentences.append("The trials ran different versions of the code; see the code column.")
    if protocol_options := get_protocol_options(plan):
        sentences.append(_describe_protocol(protocol_options))
    return " ".join(sentences)


def _describe_ranking(leaderboard: Leaderboard) -> str:
    plan = leaderboard.plan
    metric = leaderboard.ranking_metric
    subject = format_count(len(leaderboard.ranked_rows), "trial")
    if leaderboard.query.where:
        subject += f" with {' and '.join(leaderboard.query.where)}"
    direction = "highest" if get_direction(leaderboard.sweeps[0], metric) == "max" else "lowest"
    epoch = "its best epoch" if metric in plan.objectives else f"its best epoch for {plan.objective}"
    return f"{subject} ranked by {direction} validation {metric}, each at {epoch}."


def _describe_protocol(options: dict[str, Any]) -> str:
    listed_names = [name for name in options if len(options) <= MAX_PROTOCOL_OPTION_COUNT or "." not in name]
    terms = [f"{name}={format_value(options[name])}" for name in listed_names]
    if stage_names := dict.fromkeys(name.partition(".")[0] for name in options if name not in listed_names):
        terms.append(f"fixed settings of {', '.join(stage_names)}")
    return f"Scored with {', '.join(terms)}."
