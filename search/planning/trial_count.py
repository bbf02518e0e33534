"""The number of trials of a plan."""

from sweepyard.search.searchers import SEARCHERS
from sweepyard.search.searchers.grid import list_grid_params
from sweepyard.search.state.plan import MAX_TRIALS, Plan
from sweepyard.spaces import InputError


def has_exhaustive_searcher(plan: Plan) -> bool:
    """Return whether the searcher of `plan` enumerates the space."""
    return SEARCHERS.load_entry(plan.searcher).is_exhaustive


def count_exhaustive_trials(plan: Plan) -> int:
    """Return the number of trials that cover the whole space of `plan`, including the reference trial."""
    return len(list_grid_params(plan)) + int(plan.reference)


def resolve_trial_count(plan: Plan, *, is_explicit: bool) -> int:
    """Return the number of trials to run. `is_explicit` says whether the user set `plan.trials`.

    By default an exhaustive search covers the space, and any other search covers at least its `grid` dimensions.
    """
    if has_exhaustive_searcher(plan):
        trial_count = count_exhaustive_trials(plan)
        if is_explicit:
            return min(trial_count, plan.trials)
        if trial_count > MAX_TRIALS:
            raise InputError(f"the grid needs {trial_count:,} trials, more than the limit of {MAX_TRIALS:,}")
        return trial_count
    if is_explicit:
        return plan.trials
    if not plan.space:
        return 1
    if plan.has_time_bound:
        return MAX_TRIALS
    return min(max(plan.trials, len(plan.search_space.grid) + int(plan.reference)), MAX_TRIALS)
