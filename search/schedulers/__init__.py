"""Schedulers decide when a trial stops, pauses or resumes. None waits for another trial, so every sweep ends."""

import itertools
from collections import Counter

from sweepyard.search.state.plan import NO_SCHEDULER, Plan
from sweepyard.trainables.utils.registry import Registry

from .base import Scheduler

SCHEDULERS = Registry[type[Scheduler]](
    "scheduler",
    {
        "promote": f"{__name__}.promotion:PromotionScheduler",
        "asha": f"{__name__}.successive_halving:SuccessiveHalvingScheduler",
        "hyperband": f"{__name__}.successive_halving:HyperbandScheduler",
        NO_SCHEDULER: f"{__name__}.base:Scheduler",
    },
)


def create_scheduler(plan: Plan) -> Scheduler:
    return SCHEDULERS.load_entry(plan.scheduler)()


def estimate_total_epochs(plan: Plan) -> int:
    """Return the epochs that `plan` trains if each rung promotes `1 / reduction` of its trials."""
    scheduler = create_scheduler(plan)
    trial_counts: Counter[int] = Counter()
    for _ in range(plan.trials - int(plan.reference)):
        trial_counts[scheduler.assign_bracket(plan, trial_counts)] += 1
    total_epochs = plan.epochs if plan.reference else 0
    for bracket, trial_count in trial_counts.items():
        for start_epoch, end_epoch in itertools.pairwise([0, *plan.rung_epochs[bracket:], plan.epochs]):
            total_epochs += trial_count * (end_epoch - start_epoch)
            trial_count = max(trial_count // plan.reduction, 1)
    return total_epochs
