"""The scheduler interface."""

from collections import Counter

from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables.execution.reports import EpochReport


class Scheduler:
    """Decisions as functions of the sweep's state. A scheduler keeps no state of its own, so resuming is exact.

    This class stops no trial early. A subclass overrides the decisions that it makes.
    """

    def decide_status(self, state: SweepState, trial: Trial, report: EpochReport) -> Status:
        """Return `RUNNING`, `PAUSED` or `PRUNED` for a trial that has reached one of its rungs.

        It is not called for the reference trial, a diverged trial or the last epoch. `state` does not contain
        `report` yet.
        """
        return Status.RUNNING

    def select_trial_to_resume(self, state: SweepState, *, can_add_trials: bool) -> Trial | None:
        """Return the paused trial that the next free worker should take, or None to add a trial if possible."""
        return None

    def assign_bracket(self, plan: Plan, trial_counts: Counter[int]) -> int:
        """Return the bracket of the next trial, given each bracket's trial count. Bracket `b` skips `b` rungs."""
        return 0
