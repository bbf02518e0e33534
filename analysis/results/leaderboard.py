"""Leaderboards: grouping comparable sweeps, and ranking and selecting their trials."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweepyard.search.state.plan import Plan
from sweepyard.search.state.ranking import (
    METRIC_PREFIX,
    OPTION_PREFIX,
    RankedTrial,
    compute_row_pareto_mask,
    rank_trials,
)
from sweepyard.search.state.selection import resolve_query
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces.comparisons import Comparison
from sweepyard.spaces.errors import InputError, match_name

from .code_labels import get_code_label, has_multiple_versions, list_code_versions


@dataclass(frozen=True)
class LeaderboardQuery:
    top: int | None = 5
    """The number of trials to list, or None for all."""
    by: str | None = None
    """The ranking metric; by default the first objective."""
    where: Sequence[str] = ()
    """Conditions on metrics, options or `status`."""
    group_by: str | None = None
    """An option. Only the best trial for each of its values is listed."""
    pareto: bool = False
    """Whether only Pareto-optimal trials are listed."""
    baseline: bool = False
    """Whether the reference trial is listed even if it is not among the `top`."""


@dataclass(frozen=True)
class Leaderboard:
    """The ranked trials of sweeps that have the same stage, data, objectives and scoring protocol."""

    group_number: int
    sweeps: list[SweepState]
    query: LeaderboardQuery
    ranking_metric: str
    ranked_rows: list[RankedTrial]
    """All trials that satisfy the query's conditions, best first."""
    pareto_mask: list[bool] | None
    """Whether each of `ranked_rows` is Pareto-optimal among them; None with a single objective."""
    listed_indices: list[int]
    """The indices in `ranked_rows` of the trials that the query lists."""

    @property
    def plan(self) -> Plan:
        """The plan of the first sweep. The others agree with it on how trials are scored."""
        return self.sweeps[0].plan

    @property
    def listed_rows(self) -> list[RankedTrial]:
        return [self.ranked_rows[index] for index in self.listed_indices]

    @cached_property
    def code_versions(self) -> list[list[str]]:
        """For each of `ranked_rows`, the versions of the code that trained it up to its epoch."""
        return list_code_versions(self.ranked_rows)

    @cached_property
    def mixes_code_versions(self) -> bool:
        return has_multiple_versions(self.code_versions)

    def to_records(self) -> list[dict[str, Any]]:
        """Return the listed rows as `leaderboard --format json` prints them."""
        return [self._build_record(index) for index in self.listed_indices]

    def list_metric_names(self) -> list[str]:
        """Return the ranking metric, the objectives, the metrics in a condition, and then the other metrics."""
        plan = self.plan
        reported_names = dict.fromkeys(name for row in self.listed_rows if row.result for name in row.result.metrics)
        top_level_names = [name for name in reported_names if "." not in name]
        candidate_names = [*plan.scored_metrics, *self.list_condition_names(), *plan.metrics, *top_level_names]
        other_names = [name for name in candidate_names if name in reported_names]
        return list(dict.fromkeys([self.ranking_metric, *plan.objectives, *other_names]))

    def list_condition_names(self) -> list[str]:
        """Return the names on the left side of the query's conditions."""
        return [Comparison.from_text(condition).name.removeprefix(METRIC_PREFIX) for condition in self.query.where]

    def list_option_names(self) -> list[str]:
        """Return the `group_by` option, and then the options that differ between trials or between sweeps."""
        names = [self.query.group_by] if self.query.group_by else []
        for sweep in self.sweeps:
            names += [name for name in sweep.plan.space if len(sweep.trials) == 1 or _is_option_varied(sweep, name)]
        for name, value in self.plan.config.items():
            if any(sweep.plan.config.get(name) != value for sweep in self.sweeps):
                names.append(name)
        return list(dict.fromkeys(names))

    def _build_record(self, index: int) -> dict[str, Any]:
        row = self.ranked_rows[index]
        rank = index + 1 if row.has_rank(self.ranking_metric) else None
        record: dict[str, Any] = {"rank": rank, "group": self.group_number}
        if self.pareto_mask is not None:
            record["pareto"] = self.pareto_mask[index]
        record |= row.to_dict()
        if self.mixes_code_versions:
            record["code"] = get_code_label(self.code_versions[index])
        return record


def build_leaderboards(sweeps: Sequence[SweepState], query: LeaderboardQuery) -> list[Leaderboard]:
    """Return a leaderboard for each group of comparable `sweeps`.

    Raises:
        InputError: If `sweeps` is empty, or `query` is invalid for one of the groups.
    """
    if not sweeps:
        raise InputError("names must contain at least one sweep, got none")
    if query.top is not None and query.top < 1:
        raise InputError(f"top must be at least 1, got {query.top}")
    groups: dict[str, list[SweepState]] = {}
    for sweep in sweeps:
        groups.setdefault(_compute_group_key(sweep.plan), []).append(sweep)
    return [_build_leaderboard(number, group, query) for number, group in enumerate(groups.values(), 1)]


def get_protocol_options(plan: Plan) -> dict[str, Any]:
    """Return the values of the options that define how trials are scored."""
    return {name: plan.config[name] for name in plan.protocol}


def _compute_group_key(plan: Plan) -> str:
    """Return a key that is equal for two plans exactly if their scores are comparable."""
    judge_keys = {stage: source["key"] for stage, source in plan.use.items() if f"{stage}.epochs" in plan.protocol}
    components = [
        plan.title,
        plan.data["fingerprint"],
        get_protocol_options(plan),
        judge_keys,
        list(plan.objectives.items()),
        plan.constraints,
    ]
    return json.dumps(components, sort_keys=True)


def _build_leaderboard(group_number: int, sweeps: list[SweepState], query: LeaderboardQuery) -> Leaderboard:
    plan = sweeps[0].plan
    ranking_metric, conditions = resolve_query(sweeps, query.by, query.where)
    group_by = query.group_by and match_name("option:", query.group_by.removeprefix(OPTION_PREFIX), plan.option_names)
    if query.pareto and len(plan.objectives) < 2:
        raise InputError(f"a Pareto set needs several objectives, and {sweeps[0].name} has only {plan.objective}")
    query = replace(query, where=[str(condition) for condition in conditions], group_by=group_by)
    rows = rank_trials(sweeps, ranking_metric, conditions)
    pareto_mask = compute_row_pareto_mask(rows) if len(plan.objectives) > 1 else None
    listed_indices = _select_listed_indices(rows, pareto_mask, query)
    return Leaderboard(group_number, sweeps, query, ranking_metric, rows, pareto_mask, listed_indices)


def _select_listed_indices(
    rows: list[RankedTrial], pareto_mask: list[bool] | None, query: LeaderboardQuery
) -> list[int]:
    indices = list(range(len(rows)))
    if query.pareto and pareto_mask:
        indices = [index for index in indices if pareto_mask[index]]
    if query.group_by:
        best_indices: dict[str, int] = {}
        for index in indices:
            value = rows[index].sweep.get_trial_config(rows[index].trial).get(query.group_by)
            best_indices.setdefault(json.dumps(value), index)
        indices = list(best_indices.values())
    indices = indices[: query.top]
    if query.baseline:
        indices += [index for index, row in enumerate(rows) if row.trial.is_reference and index not in indices]
    return indices


def _is_option_varied(sweep: SweepState, name: str) -> bool:
    return any(trial.params.get(name) != sweep.trials[0].params.get(name) for trial in sweep.trials)
