"""Asynchronous successive halving (Li et al., MLSys 2020) in its stopping variant, and Hyperband over it."""

import math
from collections import Counter
from typing import override

from sweepyard.search.state.pareto import is_dominating
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.reports import EpochReport

from .base import Scheduler


class SuccessiveHalvingScheduler(Scheduler):
    """Prunes a trial at a rung unless it is among the best `1 / reduction` of its bracket there."""

    @override
    def decide_status(self, state: SweepState, trial: Trial, report: EpochReport) -> Status:
        rule = state.plan.ranking_rule
        key = rule.compute_key(report.metrics)
        rung_trials = (state.trials[number] for number in state.rungs[report.epoch])
        competing_keys = [
            rule.compute_key(other.results[report.epoch - 1].metrics)
            for other in rung_trials
            if other.bracket == trial.bracket
        ]
        survivor_count = (len(competing_keys) + 1) // state.plan.reduction
        dominating_count = sum(is_dominating(competing_key, key) for competing_key in competing_keys)
        return Status.PRUNED if 0 < survivor_count <= dominating_count else Status.RUNNING


class HyperbandScheduler(SuccessiveHalvingScheduler):
    """Gives a bracket with `s` rungs a fraction of the trials that is proportional to `reduction**s / (s + 1)`."""

    @override
    def assign_bracket(self, plan: Plan, trial_counts: Counter[int]) -> int:
        bracket_count = len(plan.rung_epochs) + 1
        weights = [
            math.ceil(bracket_count * plan.reduction**rung_count / (rung_count + 1))
            for rung_count in reversed(range(bracket_count))
        ]
        return min(range(bracket_count), key=lambda bracket: (trial_counts[bracket] + 0.5) / weights[bracket])
