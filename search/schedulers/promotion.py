"""The default scheduler, which pauses every trial at each rung and promotes the most promising ones."""

import itertools
import math
from typing import override

from sweepyard.search.state.pareto import argsort_keys
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.reports import EpochReport

from .base import Scheduler
from .extrapolation import select_promising_trial
from .plateau import create_plateau_discount

MIN_FIRST_RUNG_TRIALS = 8
"""No trial is promoted before this many have reached the first rung, unless no more can be added."""
_REQUIRED_BUDGET_FRACTION = 0.3
"""The fraction of a promotion's cost that its rung's budget must cover."""
_EXPLORATION_BUDGET_FRACTION = 0.7
"""Until this fraction of its budget is used, a rung promotes any trial that is still improving."""


class PromotionScheduler(Scheduler):
    """Promotes the best `1 / reduction` of the first rung, and from later rungs the trials that can still win.

    While trials can be added, each rung has a budget that grows with their number, so that a weak trial is not
    trained to the end merely because it came early. After that, the best `1 / reduction` of any rung are promoted.
    """

    @override
    def decide_status(self, state: SweepState, trial: Trial, report: EpochReport) -> Status:
        return Status.PAUSED

    @override
    def select_trial_to_resume(self, state: SweepState, *, can_add_trials: bool) -> Trial | None:
        rung_epochs = state.plan.rung_epochs
        if not can_add_trials:
            trials = (_select_paused_trial(state, epoch, is_final_promotion=True) for epoch in rung_epochs)
            return next(filter(None, trials), None)
        if not rung_epochs or len(state.rungs[rung_epochs[0]]) < MIN_FIRST_RUNG_TRIALS:
            return None
        return _select_within_budget(state)


def _select_within_budget(state: SweepState) -> Trial | None:
    """Return a trial from the highest rung whose budget allows another promotion."""
    plan = state.plan
    first_rung_epoch = plan.rung_epochs[0]
    started_epochs = [
        epoch
        for trial in state.trials[int(plan.reference) :]
        if (epoch := trial.epoch + int(trial.status.is_active)) > first_rung_epoch
    ]
    rung_budget_epochs = len(state.trials) * first_rung_epoch / _compute_screening_ratio(plan)
    for start_epoch, end_epoch in reversed(list(itertools.pairwise([*plan.rung_epochs, plan.epochs]))):
        promotion_budget = rung_budget_epochs / (end_epoch - start_epoch)
        promoted_count = sum(epoch > start_epoch for epoch in started_epochs)
        if promoted_count + _REQUIRED_BUDGET_FRACTION <= promotion_budget:
            ignore_incumbents = promoted_count + 1 <= _EXPLORATION_BUDGET_FRACTION * promotion_budget
            if trial := _select_paused_trial(state, start_epoch, ignore_incumbents=ignore_incumbents):
                return trial
    return None


def _compute_screening_ratio(plan: Plan) -> float:
    """Return the ratio of the epochs that new trials get to those that each later rung gets.

    Short trainings gain less from screening, and a Pareto front needs more finished trials than one optimum does.
    """
    return min(math.sqrt(plan.epochs / plan.grace) / 2.7, 3.0) / len(plan.objectives)


def _select_paused_trial(
    state: SweepState, epoch: int, *, is_final_promotion: bool = False, ignore_incumbents: bool = False
) -> Trial | None:
    """Return the best promotable trial that is paused at `epoch`.

    Some trial always reaches the last epoch: failed and diverged trials do not count towards a rung's quota, and in a
    final promotion the best trial of a rung need not be improving.
    """
    rung = state.rungs[epoch]
    trials = [state.trials[number] for number in rung]
    paused_numbers = {trial.number for trial in trials if trial.epoch == epoch and trial.status is Status.PAUSED}
    if not paused_numbers:
        return None
    excluded_statuses = {Status.DIVERGED, Status.FAILED}
    trials = [trial for trial in trials if trial.status not in excluded_statuses and not trial.is_reference]
    keys = [rung[trial.number] for trial in trials]
    if not is_final_promotion:
        keys = list(map(create_plateau_discount(state), keys))
    quota = _compute_quota(state, epoch, len(trials), is_final_promotion)
    top_trials = [trials[index] for index in argsort_keys(keys)[:quota]]
    candidates = [trial for trial in top_trials if trial.number in paused_numbers]
    if not candidates:
        return None
    if epoch == state.plan.grace or (is_final_promotion and candidates[0] is top_trials[0]):
        return candidates[0]
    return select_promising_trial(state, epoch, candidates, ignore_incumbents=ignore_incumbents)


def _compute_quota(state: SweepState, epoch: int, trial_count: int, is_final_promotion: bool) -> int:
    """Return how many of the best `trial_count` trials at the rung `epoch` are eligible for promotion."""
    reduction = state.plan.reduction
    if is_final_promotion and any(trial.epoch < epoch and trial.status.is_active for trial in state.trials):
        return trial_count // (2 * reduction)  # More trials will reach the rung, so only clear leads count.
    if is_final_promotion or epoch == state.plan.grace:
        return max(trial_count // reduction, 1)
    return trial_count
