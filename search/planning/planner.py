"""Resolving a user's settings into a validated plan. It neither starts Ray nor writes a file."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.stages.option_names import Pipeline
from sweepyard.search.state.plan import Plan
from sweepyard.spaces import InputError
from sweepyard.spaces.errors import match_name
from sweepyard.spaces.presets import Presets
from sweepyard.spaces.space import REPLACE_SPACE_KEY, Params
from sweepyard.trainables import load_method
from sweepyard.trainables.api import SettingsLayer
from sweepyard.trainables.data.datasets import NO_DATA, DataRef
from sweepyard.trainables.loading.registry import load_stage
from sweepyard.trainables.loading.source_bundle import SourceBundle
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.secret_references import require_values

from .data_sources import open_data_source
from .imported_stages import ImportedStage, resolve_imported_stages
from .objectives import resolve_constraints, resolve_objectives
from .search_space import build_search_space, estimate_max_warmup, merge_options
from .settings import (
    DataSettings,
    ResourceSettings,
    get_last_value,
    group_settings,
    merge_group,
    read_target,
    validate_group,
    validate_settings,
)
from .trial_count import resolve_trial_count
from .warm_start import select_warm_start_params

_MAX_NAME_SUFFIX = 999
_MAX_TITLE_LENGTH_IN_NAME = 36


def create_plan(
    target: str | Path, overrides: Mapping[str, Any], storage_root: StoragePath
) -> tuple[Plan, dict[str, ImportedStage]]:
    """Resolve the settings of a new sweep. `overrides` take precedence over the sweep file, and that over the preset.

    Args:
        target: A sweep file, or a method as `load_stage` accepts it.
        overrides: Settings by key, which may be dotted.
        storage_root: The directory of the sweeps that `use` and `warm_start` can name.

    Returns:
        The plan, and the stages that `use` imports, by name.

    Raises:
        InputError: A setting is invalid.
    """
    address, pipeline, user_layers = _read_user_settings(target, overrides)
    method = pipeline.method
    stage = pipeline.swept_stage
    presets = Presets.read(method.presets)
    data = open_data_source(method, validate_group(user_layers, "data", DataSettings))
    preset = _select_preset(presets, user_layers, data)
    preset_layers = [group_settings(layer) for layer in presets.get_layers(preset, stage.name, data.name)]
    layers = [
        _get_stage_defaults(pipeline, preset_layers),
        *preset_layers,
        stage.kind.get_default_settings(stage, user_layers),
        *user_layers,
    ]
    settings = validate_settings(layers, pipeline.names)

    options = merge_options(pipeline, preset_layers, user_layers)
    sources = merge_group(user_layers, "use", [upstream.name for upstream in pipeline.upstream_stages])
    imported_stages = resolve_imported_stages(pipeline, sources, options, data, storage_root)
    config = dict(options.config)
    for stage_name, imported_stage in imported_stages.items():
        config |= {f"{stage_name}.{name}": value for name, value in imported_stage.options.items()}
    require_values(config)
    require_values(options.declarations)
    config = pipeline.complete_config(config)
    objectives = resolve_objectives(stage, get_last_value(layers, "objectives"))
    if settings.reference and not stage.kind.has_reference_settings:
        raise InputError(f"a {stage.kind.description} has no reference settings, so reference must be false")
    space = build_search_space(pipeline, options, config, imported_stages.keys())

    title = method.name if stage is method.stages[-1] else f"{method.name}.{stage.name}"
    plan = Plan(
        **settings.model_dump(exclude={"name", "method", "preset", "grace", "constraints", "warm_start"}),
        constraints=resolve_constraints(stage, settings.constraints),
        name=settings.name or find_unused_name(_create_timestamped_name(title), storage_root),
        method=address,
        stage=stage.name,
        title=title,
        preset=preset,
        data=asdict(data),
        config=config,
        space=space.to_declarations(),
        protocol=pipeline.list_options_with_role("protocol"),
        metrics={name: metric.direction for name, metric in stage.metrics.items()} or objectives,
        objectives=objectives,
        grace=max(settings.grace or 1, estimate_max_warmup(pipeline, space, config) + 1),
        resources=validate_group(layers, "resources", ResourceSettings).model_dump(),
        use={name: {"source": imported.source, "key": imported.key} for name, imported in imported_stages.items()},
    )
    points = select_warm_start_params(plan, settings.warm_start, storage_root) if settings.warm_start else []
    trial_count = resolve_trial_count(plan, is_explicit=get_last_value(user_layers, "trials") is not None)
    return replace(plan, trials=trial_count, points=points), imported_stages


def run_preflight_checks(plan: Plan, code: SourceBundle | None = None) -> None:
    """Call `Options.fits` and `Options.preflight` for the reference settings, grid points and boundary values.

    Args:
        plan: The plan to check.
        code: A stored copy of the user's method. By default the files on disk are used.
    """
    pipeline = Pipeline(load_method(plan.method, code), plan.stage, plan.option_names)
    data = DataRef(**plan.data)
    points: list[Params] = [{}] if plan.reference else []
    points += plan.search_space.grid[: plan.trials]
    for name, dimension in plan.search_space.dimensions.items():
        points += [{name: value} for value in dimension.domain.get_boundary_values()]
    for params in points:
        try:
            options = {stage.name: pipeline.validate_options(stage, plan.config | params) for stage in pipeline.stages}
        except InputError:
            continue  # This combination may never be sampled. A trial that has it fails on its own.
        required_names = {plan.stage}
        for stage in reversed(pipeline.stages):
            if stage.name in required_names and stage.name not in plan.use:
                stage_options = options[stage.name]
                required_names |= set(stage.needs) - set(stage_options.unused_stages())
                stage_options.fits(data, options)
                stage_options.preflight()


def find_unused_name(base_name: str, storage_root: StoragePath) -> str:
    """Return the first of `base_name`, `base_name-2`, `base_name-3`, ... that is not taken in `storage_root`."""
    names = (base_name if suffix == 1 else f"{base_name}-{suffix}" for suffix in range(1, _MAX_NAME_SUFFIX + 1))
    return next(name for name in names if not eventlog.is_name_taken(storage_root / name))


def _create_timestamped_name(title: str) -> str:
    return f"{title[:_MAX_TITLE_LENGTH_IN_NAME]}-{time.strftime('%Y%m%d-%H%M%S')}"


def _read_user_settings(target: str | Path, overrides: Mapping[str, Any]) -> tuple[str, Pipeline, list[SettingsLayer]]:
    """Return the method's address, the pipeline to sweep, and the layers of `target` and `overrides`."""
    layers = [read_target(target), group_settings(overrides)]
    method_setting = get_last_value(layers, "method")
    if not isinstance(method_setting, str):
        raise InputError(f"{target} does not name a method; add a line such as 'method: pni'")
    address, method, stage = load_stage(method_setting)
    if stage.kind.declares_metrics and not stage.objectives:
        raise InputError(f"{method.name}.{stage.name} has no objective, so it cannot be swept alone")
    layers = [stage.kind.normalize_settings(layer) for layer in layers]
    option_names = [
        name.partition(".")[0]
        for layer in layers
        for group in ("config", "space")
        for name in layer.get(group, {})
        if name != REPLACE_SPACE_KEY
    ]
    pipeline = Pipeline(method, stage.name, option_names)
    validate_settings(layers, pipeline.names)  # Reports a typo before the data is read, which can be slow.
    layers[0] = pipeline.resolve_relative_paths(layers[0], Path(target).expanduser().resolve().parent)
    return address, pipeline, layers


def _select_preset(presets: Presets, user_layers: Sequence[SettingsLayer], data: DataRef) -> str | None:
    preset_names = presets.get_summaries().keys()
    requested_name = get_last_value(user_layers, "preset")
    if requested_name is None:
        default_name = "demo" if data.folder is None else "quick"
        return default_name if default_name in preset_names else None
    preset = match_name("preset", requested_name, preset_names)
    has_data_settings = any(layer.get("data") for layer in user_layers)
    if preset in ("quick", "paper") and data.folder is None and data != NO_DATA and not has_data_settings:
        raise InputError(f"preset {preset} is for real data; set data.name and data.root")
    return preset


def _get_stage_defaults(pipeline: Pipeline, preset_layers: Sequence[SettingsLayer]) -> SettingsLayer:
    """Return the lowest layer. By default the swept stage has the epoch budget that it would have upstream."""
    stage = pipeline.swept_stage
    preset_configs = [dict(pipeline.flatten_entries(layer.get("config", {}))) for layer in preset_layers]
    epochs = get_last_value(preset_configs, f"{stage.name}.epochs") or stage.epochs
    return {"epochs": epochs, "reference": stage.kind.has_reference_settings}
