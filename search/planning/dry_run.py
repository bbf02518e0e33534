"""The output of `run --dry-run`: the plan, its expected cost, and the state of its upstream stages."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepyard.search.eventlog import check_name_available
from sweepyard.search.eventlog.serialization import encode_plan
from sweepyard.search.schedulers import estimate_total_epochs
from sweepyard.search.stages.resolver import StageDependency, StageResolver, sort_topologically
from sweepyard.search.state.status import Status
from sweepyard.trainables.storage import StoragePath

from .planner import create_plan

_OMITTED_PLAN_KEYS = ("title", "metrics", "use", "audit")


def describe_dry_run(target: str | Path, overrides: Mapping[str, Any], storage_root: StoragePath) -> dict[str, Any]:
    """Return a JSON description of the sweep that would be run. The arguments are those of `create_plan`."""
    plan, _ = create_plan(target, overrides, storage_root)
    sweep_directory = storage_root / plan.name
    check_name_available(sweep_directory)
    description = {key: value for key, value in encode_plan(plan).items() if key not in _OMITTED_PLAN_KEYS}
    return description | {
        "data": plan.data | {"name": plan.data_label},
        "config": {name: value for name, value in plan.config.items() if name not in plan.space},
        "reference": plan.get_reference_params() if plan.reference else False,
        "rungs": plan.rung_epochs,
        "expected_epochs": "as many as fit the time" if plan.is_open_ended else estimate_total_epochs(plan),
        "stages": _describe_stages(StageResolver(plan, sweep_directory)),
        "folder": str(sweep_directory),
    }


def _describe_stages(resolver: StageResolver) -> dict[str, Any]:
    descriptions = {}
    varying_stages = {name.partition(".")[0] for name in resolver.plan.space if "." in name}
    for dependency in sort_topologically(resolver.resolve_dependencies({})):
        state = _describe_cache_state(resolver, dependency)
        if any(stage.stage in varying_stages for stage in (dependency, *dependency.upstream)):
            varying_stages.add(dependency.stage)
            state += " for the reference settings, and once for each other setting that is tried"
        descriptions[dependency.stage] = {"key": dependency.key, "epochs": dependency.epochs, "state": state}
    return descriptions


def _describe_cache_state(resolver: StageResolver, dependency: StageDependency) -> str:
    if dependency.is_imported:
        return f"from {resolver.plan.use[dependency.stage]['source']}"
    index = resolver.get_cache_entry(dependency.key).read()
    if index is None:
        return "to train"
    status = Status(index["status"])
    if status is Status.RUNNING:
        return f"to continue from epoch {len(index['results'])}"
    return Status.CACHED.value if status is Status.FINISHED else status.value
