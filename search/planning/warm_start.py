"""`warm_start`: trying the best points of an earlier sweep first."""

from collections.abc import Mapping
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.ranking import rank_trials
from sweepyard.spaces import InputError, Space
from sweepyard.spaces.space import Params
from sweepyard.trainables.storage import StoragePath

from .trial_count import has_exhaustive_searcher

MAX_WARM_START_POINTS = 5


def select_warm_start_params(plan: Plan, source: str, storage_root: StoragePath) -> list[Params]:
    """Return the best distinct points of the sweep `source` that lie in the space of `plan`, the best first.

    Raises:
        InputError: `source` swept another stage or has no such point, or the searcher of `plan` is exhaustive.
    """
    sweep = eventlog.read_sweep(eventlog.find_sweep_directory(source, storage_root), summary_only=True)
    if sweep.plan.title != plan.title:
        raise InputError(f"warm_start needs a sweep of {plan.title}, but {source} swept {sweep.plan.title}")
    if has_exhaustive_searcher(plan):
        raise InputError(f"warm_start cannot be combined with searcher={plan.searcher}, which enumerates the space")
    space = plan.search_space
    points: list[Params] = []
    for ranked_trial in rank_trials([sweep]):
        params = _project_config(space, plan.config | sweep.get_trial_config(ranked_trial.trial))
        is_reference = plan.reference and all(plan.config[name] == value for name, value in params.items())
        is_duplicate = is_reference or params in points
        if ranked_trial.has_rank(sweep.plan.objective) and params in space and not is_duplicate:
            points.append(params)
        if len(points) == MAX_WARM_START_POINTS:
            break
    if not points:
        raise InputError(f"warm_start: no scored trial of {source} lies in this sweep's space")
    return points


def _project_config(space: Space, config: Mapping[str, Any]) -> Params:
    return space.build_params(lambda name, _: config.get(name))
