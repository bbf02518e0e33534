"""Choosing the next trial's parameters: the rules that apply whichever searcher is used."""

import json
import random

from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Domain, Range, Space, Value
from sweepyard.spaces.space import Params

from . import SEARCHERS
from .base import Searcher

TRIALS_PER_UPSTREAM_CONFIG = 4
"""How many trials, on average, share one configuration of the searched upstream options."""

_MAX_ATTEMPTS = 50


def suggest_next_params(state: SweepState) -> Params:
    """Return the reference settings, the plan's `points`, and then the searcher's suggestions.

    `grid` dimensions are covered evenly, the number of upstream configurations is limited, and no point is repeated
    while random sampling can find another.
    """
    plan = state.plan
    trial_number = len(state.trials)
    initial_params = [plan.get_reference_params(), *plan.points] if plan.reference else plan.points
    if trial_number < len(initial_params):
        return initial_params[trial_number]
    searcher = SEARCHERS.load_entry(plan.searcher)(state, random.Random(f"{plan.seed}/{trial_number}"))
    if searcher.is_exhaustive:
        return searcher.suggest_params({})

    grid = plan.search_space.grid
    grid_params = grid[(trial_number - len(initial_params)) % len(grid)]
    tried_params = [trial.params for trial in state.trials]
    reusable_configs = [config for config in _list_reusable_configs(searcher) if _is_compatible(config, grid_params)]
    for attempt in range(_MAX_ATTEMPTS):
        suggest = searcher.sample_params if attempt else searcher.suggest_params
        params = suggest(grid_params)
        if reusable_configs:
            nearest_config = min(reusable_configs, key=lambda config: _compute_distance(searcher.space, config, params))
            if _select_upstream_params(params) != nearest_config:
                params = suggest(nearest_config | grid_params)
        if params not in tried_params:
            break
        if attempt == _MAX_ATTEMPTS // 2:
            reusable_configs = []  # Every point on the existing upstream configurations seems to have been tried.
    return params


def _select_upstream_params(params: Params) -> Params:
    return {name: value for name, value in params.items() if "." in name}


def _list_reusable_configs(searcher: Searcher) -> list[Params]:
    """Return the upstream configurations that the next trial must choose among; none if it may train a new one."""
    if not any("." in name for name in searcher.space.dimensions):
        return []
    trials = searcher.list_trials_in_space()
    configs: dict[str, Params] = {}
    diverged_configs = set()
    for trial in trials:
        if config := _select_upstream_params(trial.params):
            serialized_config = json.dumps(config, sort_keys=True)
            configs[serialized_config] = config
            if trial.status is Status.DIVERGED and not trial.epoch:
                diverged_configs.add(serialized_config)
    usable_configs = [config for serialized, config in configs.items() if serialized not in diverged_configs]
    return usable_configs if len(usable_configs) >= 2 + len(trials) // TRIALS_PER_UPSTREAM_CONFIG else []


def _is_compatible(params: Params, other_params: Params) -> bool:
    return all(other_params.get(name, value) == value for name, value in params.items())


def _compute_distance(space: Space, upstream_config: Params, params: Params) -> float:
    return sum(
        _compute_value_distance(space.dimensions[name].domain, value, params[name]) if name in params else 1.0
        for name, value in upstream_config.items()
    )


def _compute_value_distance(domain: Domain, value: Value, other_value: Value) -> float:
    if isinstance(domain, Range):
        return abs(domain.encode_unit_value(value) - domain.encode_unit_value(other_value))
    return float(value != other_value)
