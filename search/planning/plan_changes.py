"""The changes that `resume` can make to a stored plan."""

from collections.abc import Mapping
from typing import Any

from sweepyard.search.controller.workflows import create_workflow
from sweepyard.search.state.plan import MAX_TRIALS, Plan
from sweepyard.spaces import InputError

from .settings import ResourceSettings, group_settings, merge_group, validate_settings
from .trial_count import count_exhaustive_trials, has_exhaustive_searcher

BUDGET_KEYS = ("trials", "epochs", "hours", "device_hours")
_RESOURCE_KEYS = ("concurrency", "resources")


def compute_plan_changes(plan: Plan, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the new value of each field of `plan` that `overrides` change.

    Raises:
        InputError: An override is invalid, is of a setting that cannot change, or lowers `trials` or `epochs`.
    """
    layer = group_settings(overrides)
    mutable_keys = _RESOURCE_KEYS if create_workflow(plan).has_fixed_budget else BUDGET_KEYS + _RESOURCE_KEYS
    settings = validate_settings([layer], [])
    for key in layer:
        if key not in mutable_keys:
            raise InputError(f"{key} cannot change once a sweep has started; only {', '.join(mutable_keys)} can")
    changes = {key: getattr(settings, key) for key in layer if key != "resources"}
    if "resources" in layer:
        resources = plan.resources | merge_group([layer], "resources", ResourceSettings.model_fields)
        changes["resources"] = ResourceSettings.validate_values(resources, "resources.").model_dump()
    for key in ("trials", "epochs"):
        current_value = getattr(plan, key)
        is_unbounded = key == "trials" and current_value == MAX_TRIALS
        if changes.get(key, current_value) < current_value and not is_unbounded:
            raise InputError(
                f"{key} is the sweep's new total, so it cannot be below the present {current_value}; got {changes[key]}"
            )
    if "trials" in changes and has_exhaustive_searcher(plan):
        changes["trials"] = min(changes["trials"], count_exhaustive_trials(plan))
    return {key: value for key, value in changes.items() if value != getattr(plan, key)}
