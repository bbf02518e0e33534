"""The results of an audit: each finalist's test scores over fresh seeds, and its score in the search.

No other module of `analysis` or `cli` reads `plan.audit`.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.stages.code_files import name_versions
from sweepyard.search.state.objective_key import to_loss
from sweepyard.search.state.ranking import RankedTrial
from sweepyard.search.state.runs import Result, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError

from .leaderboard import LeaderboardQuery, build_leaderboards
from .loading import load_sweep
from .statistics import Estimate, compute_tie_mask, estimate_mean


@dataclass(frozen=True)
class Finalist:
    """A configuration that an audit trains again."""

    source: Trial | None
    """The trial of the search that it repeats; None for reference settings that the search did not run."""
    baseline: bool
    """Whether it has the reference settings."""
    params: dict[str, Any]
    runs: list[Trial]
    """Its trials in the audit, one for each seed."""

    @property
    def label(self) -> str:
        number = "-" if self.source is None else str(self.source.number)
        return f"{number} (ref)" if self.baseline else number

    def list_scores(self, metric: str) -> list[float]:
        """Return the test value of `metric` for each run that has one."""
        return [value for run in self.runs if run.test and (value := run.test.metrics.get(metric)) is not None]

    def estimate_metric(self, metric: str) -> Estimate | None:
        """Return the mean test value of `metric` with its confidence interval, or None if no run has a value."""
        scores = self.list_scores(metric)
        return estimate_mean(scores) if scores else None

    def list_flags(self) -> list[str]:
        """Return each distinct warning about its runs, with the number of seeds to which it applies."""
        counts = Counter(flag for run in self.runs if run.test for flag in run.test.flags)
        for run in self.runs:
            if run.status in (Status.DIVERGED, Status.FAILED):
                counts[f"{run.status.value}, and left out of the mean"] += 1
        return [f"{flag} ({count} of {len(self.runs)} seeds)" for flag, count in counts.items()]


class AuditSummary:
    """The finalists of an audit, best first by their mean test scores.

    Args:
        sweep: The audited sweep.
        audit: The audit, which is a sweep of its own.
        number: The position of `audit`, from 1, among the audits of `sweep` on the same test data.
    """

    def __init__(self, sweep: SweepState, audit: SweepState, number: int) -> None:
        self.sweep = sweep
        self.audit = audit
        self.number = number
        self.plan = audit.plan
        self.finalists = sorted(self._create_finalists(), key=self._compute_sort_key)

    @cached_property
    def metrics(self) -> list[str]:
        """The objectives, and then the other test metrics."""
        test_metrics = (name for run in self.audit.trials if run.test for name in run.test.metrics)
        return list(dict.fromkeys([*self.plan.objectives, *test_metrics]))

    @cached_property
    def tie_mask(self) -> list[bool]:
        """Whether each finalist is tied for best. Only those with the least constraint violation can be."""
        objective = self.plan.objective
        direction = self.plan.objectives[objective]
        min_violation, _ = self._compute_sort_key(self.finalists[0])
        samples = [
            [to_loss(score, direction) for score in finalist.list_scores(objective)]
            for finalist in self.finalists
            if finalist.list_scores(objective) and self._compute_sort_key(finalist)[0] <= min_violation
        ]
        return compute_tie_mask(samples) + [False] * (len(self.finalists) - len(samples))

    def to_records(self) -> list[dict[str, Any]]:
        """Return a record for each finalist and test metric, as `audit --format json` prints them."""
        return [self._build_record(index, metric) for index in range(len(self.finalists)) for metric in self.metrics]

    def list_code_versions(self, finalist: Finalist) -> list[str]:
        """Return the versions of the code that produced a finalist's search score, and then its test scores."""
        versions = []
        if finalist.source and (search_result := self._get_search_result(finalist)):
            versions += name_versions(self.sweep, finalist.source.list_code_versions(search_result.epoch))
        for run in finalist.runs:
            if run.test:
                versions += name_versions(self.audit, run.list_code_versions(run.epoch + 1))
        return list(dict.fromkeys(versions))

    def list_changed_stages(self) -> list[str]:
        """Return the stages that have the same cache key as in the search, but a different output."""
        return list(dict.fromkeys(stage for finalist in self.finalists for stage in _find_changed_stages(finalist)))

    def _create_finalists(self) -> list[Finalist]:
        spec = self.plan.audit
        assert spec is not None
        return [
            Finalist(
                source=None if trial_number is None else self.sweep.trials[trial_number],
                baseline=index == spec.baseline_index,
                params=self.plan.points[index],
                runs=[run for run in self.audit.trials if spec.get_finalist_index(run.number) == index],
            )
            for index, trial_number in enumerate(spec.finalist_numbers)
        ]

    def _compute_sort_key(self, finalist: Finalist) -> tuple[float, float]:
        """Return the constraint violation and the loss of the mean test scores. The violation needs every metric."""
        plan = self.plan
        means = {name: estimate.mean for name in plan.scored_metrics if (estimate := finalist.estimate_metric(name))}
        if plan.objective not in means:
            return math.inf, 0
        if len(means) < len(plan.scored_metrics):
            return 0, to_loss(means[plan.objective], plan.objectives[plan.objective])
        return plan.ranking_rule.get_sort_key(plan.ranking_rule.compute_key(means), plan.objective)

    def _get_search_result(self, finalist: Finalist) -> Result | None:
        return finalist.source.best_results.get(self.plan.objective) if finalist.source else None

    def _compute_validation_mean(self, finalist: Finalist, metric: str) -> float | None:
        results = [run.best_results[self.plan.objective] for run in finalist.runs if run.test]
        scores = [value for result in results if (value := result.metrics.get(metric)) is not None]
        return estimate_mean(scores).mean if scores else None

    def _build_record(self, index: int, metric: str) -> dict[str, Any]:
        finalist = self.finalists[index]
        scores = finalist.list_scores(metric)
        estimate = finalist.estimate_metric(metric)
        search_result = self._get_search_result(finalist)
        search_score = search_result.metrics.get(metric) if search_result else None
        return {
            "rank": index + 1,
            "trial": finalist.source.number if finalist.source else None,
            "baseline": finalist.baseline,
            "tied_for_best": self.tie_mask[index],
            "metric": metric,
            "seeds": len(scores),
            "mean": estimate.mean if estimate else None,
            "low": estimate.lower_bound if estimate else None,
            "high": estimate.upper_bound if estimate else None,
            "search_score": search_score,
            "fresh_validation": self._compute_validation_mean(finalist, metric),
            "gap": estimate.mean - search_score if estimate and search_score is not None else None,
            "scores": scores,
            "flags": finalist.list_flags(),
            "config": finalist.params,
        }


def select_finalists(sweep: SweepState, query: LeaderboardQuery) -> list[RankedTrial]:
    """Return the trials that `query` lists for `sweep` and that have a rank."""
    (leaderboard,) = build_leaderboards([sweep], query)
    return [row for row in leaderboard.listed_rows if row.has_rank(sweep.plan.objective)]


def list_audit_summaries(sweep: SweepState) -> list[AuditSummary]:
    """Return the summaries of the audits of `sweep`, oldest first."""
    summaries = []
    test_fingerprints = []
    for audit in eventlog.read_audits(sweep):
        fingerprint = audit.plan.data.get("test_fingerprint", "")
        test_fingerprints.append(fingerprint)
        number = sum(other_fingerprint in ("", fingerprint) for other_fingerprint in test_fingerprints)
        summaries.append(AuditSummary(sweep, audit, number))
    return summaries


def get_latest_audit(sweep: SweepState) -> AuditSummary:
    """Return the summary of the latest audit of `sweep`, or its own summary if `sweep` is an audit.

    Raises:
        InputError: If there is no audit.
    """
    if audited_name := get_audited_sweep_name(sweep):
        summaries = list_audit_summaries(load_sweep(audited_name, sweep.directory.parent))
        summaries = [summary for summary in summaries if summary.audit.sweep_id == sweep.sweep_id]
    else:
        summaries = list_audit_summaries(sweep)
    if not summaries:
        raise InputError(f"{sweep.name} has no audit yet; run 'sweepyard audit' on it")
    return summaries[-1]


def get_audited_sweep_name(sweep: SweepState) -> str | None:
    """Return the name of the sweep that `sweep` audits, or None if `sweep` is not an audit."""
    return sweep.plan.audit.sweep_name if sweep.plan.audit else None


def load_report_subject(sweep: SweepState) -> SweepState:
    """Return the sweep whose report shows the results of `sweep`: the one it audits if that exists, or else itself."""
    audited_name = get_audited_sweep_name(sweep)
    if audited_name and eventlog.is_name_taken(sweep.directory.parent / audited_name):
        return load_sweep(audited_name, sweep.directory.parent)
    return sweep


def _find_changed_stages(finalist: Finalist) -> list[str]:
    if finalist.source is None:
        return []
    search_runs = finalist.source.get_provenance(finalist.source.epoch).stage_runs
    changed_stages = []
    for run in finalist.runs:
        for stage, audit_run in run.get_provenance(1).stage_runs.items():
            search_run = search_runs.get(stage)
            if search_run is None or search_run.key != audit_run.key or not audit_run.results:
                continue
            if not search_run.has_output(audit_run.digest, audit_run.results[-1].metrics):
                changed_stages.append(stage)
    return changed_stages
