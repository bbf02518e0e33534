"""Bounding a sweep by time. No trial is added once the remaining time is needed to train the best ones to the end."""

import math

from sweepyard.search.state.sweep_state import SweepState

_SECONDS_PER_HOUR = 3600
_RESERVED_TRAININGS = 1.5
"""The time that is reserved for the final promotions, in complete trainings."""
_MAX_RESERVED_FRACTION = 0.5


def get_remaining_seconds(state: SweepState) -> float:
    """Return the time that is left for one more worker, under the tighter of `hours` and `device_hours`."""
    plan = state.plan
    remaining_seconds = math.inf
    if plan.hours:
        remaining_seconds = plan.hours * _SECONDS_PER_HOUR - state.wall_seconds
    if plan.device_hours:
        device_seconds = plan.device_hours * _SECONDS_PER_HOUR - state.device_seconds
        remaining_seconds = min(remaining_seconds, device_seconds / state.devices_per_job)
    return remaining_seconds


def can_add_trial(state: SweepState) -> bool:
    """Return whether the budgets of trials and of time allow another trial."""
    plan = state.plan
    if state.is_closed or len(state.trials) >= plan.trials:
        return False
    if not plan.has_time_bound:
        return True
    epoch_count = sum(trial.epoch for trial in state.trials)
    training_seconds = plan.epochs * sum(trial.seconds for trial in state.trials) / epoch_count if epoch_count else 0
    budget_seconds = _SECONDS_PER_HOUR * min(bound for bound in (plan.hours, plan.device_hours) if bound)
    reserved_seconds = min(_RESERVED_TRAININGS * training_seconds, _MAX_RESERVED_FRACTION * budget_seconds)
    return get_remaining_seconds(state) > reserved_seconds
