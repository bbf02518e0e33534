"""What distinguishes a search from an audit. The controller treats both alike through `Workflow`."""

from collections import Counter
from typing import ClassVar, override

from sweepyard.search.schedulers.base import Scheduler
from sweepyard.search.searchers.suggestion import suggest_next_params
from sweepyard.search.state.events import TrialCreated
from sweepyard.search.state.plan import AuditSpec, FinalistSource, Plan
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.sweep_state import SweepState

from . import time_budget

MAX_IDENTICAL_FAILURES = 3
"""Once this many new trials have failed with one message, none is added until some trial has a result."""


class Workflow:
    """A search: the searcher creates trials within the budget, and a trial is done when its training is."""

    has_test_job: ClassVar[bool] = False
    """Whether each trained trial is then scored on test data."""
    has_fixed_budget: ClassVar[bool] = False
    """Whether `resume` must refuse a new budget."""

    def can_add_trial(self, state: SweepState) -> bool:
        is_failing = max(state.new_trial_errors.values(), default=0) >= MAX_IDENTICAL_FAILURES
        if is_failing and not any(trial.results for trial in state.trials):
            return False
        return time_budget.can_add_trial(state)

    def create_trial(self, state: SweepState, scheduler: Scheduler) -> TrialCreated:
        plan = state.plan
        trial_number = len(state.trials)
        params = suggest_next_params(state)
        # With one seed for all, trials differ only by their options. A repeated point needs another seed.
        seed = plan.seed + sum(trial.params == params for trial in state.trials)
        bracket = scheduler.assign_bracket(plan, Counter(trial.bracket for trial in state.trials))
        return TrialCreated(trial_number, params, seed, plan.reference and trial_number == 0, bracket)

    def get_validation_epochs(self, plan: Plan) -> list[int]:
        """Return the epochs that are validated in addition to every `validate_every`-th and the last."""
        return plan.rung_epochs

    def get_pinned_source(self, trial: Trial) -> FinalistSource | None:
        """Return the code and stages that a new `trial` must run on, or None for the current ones."""
        return None


class AuditWorkflow(Workflow):
    """An audit: each finalist of a search is trained on each seed, and then scored once on test data."""

    has_test_job = True
    has_fixed_budget = True

    def __init__(self, audit: AuditSpec) -> None:
        self._audit = audit

    @override
    def create_trial(self, state: SweepState, scheduler: Scheduler) -> TrialCreated:
        trial_number = len(state.trials)
        params = state.plan.points[self._audit.get_finalist_index(trial_number)]
        return TrialCreated(trial_number, params, self._audit.get_seed(trial_number))

    @override
    def get_validation_epochs(self, plan: Plan) -> list[int]:
        return self._audit.validation_epochs

    @override
    def get_pinned_source(self, trial: Trial) -> FinalistSource | None:
        sources = self._audit.sources
        return sources[self._audit.get_finalist_index(trial.number)] if sources else None


def create_workflow(plan: Plan) -> Workflow:
    return Workflow() if plan.audit is None else AuditWorkflow(plan.audit)
