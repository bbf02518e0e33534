"""Resolving the `config` and `space` settings against a pipeline's options."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweepyard.search.stages.option_names import Pipeline
from sweepyard.spaces import InputError, Space, Value
from sweepyard.spaces.errors import match_name
from sweepyard.spaces.space import REPLACE_SPACE_KEY, Dimension, convert_dimension
from sweepyard.trainables.api import SettingsLayer

_WARMUP_ASCENT_PASSES = 2


@dataclass
class MergedOptions:
    """The `config` and `space` of all layers, by flat option name."""

    config: dict[str, Any] = field(default_factory=dict)
    declarations: dict[str, Any] = field(default_factory=dict)
    user_fixed_names: set[str] = field(default_factory=set)
    """The options in `config` that the user set."""
    preset_searched_names: set[str] = field(default_factory=set)
    """The options that only a preset declares. They are dropped without an error if they cannot be searched."""


def merge_options(
    pipeline: Pipeline, preset_layers: Sequence[SettingsLayer], user_layers: Sequence[SettingsLayer]
) -> MergedOptions:
    """Merge `config` and `space`. Later layers take precedence, and a declaration of None removes a dimension.

    A preset's value of a searched option is its reference value. A user's value removes it from the space.
    """
    options = MergedOptions()
    for layer in preset_layers:
        options.config |= pipeline.normalize_entries("config", layer.get("config", {}), skip_other_stages=True)
        options.preset_searched_names |= _merge_declarations(options, pipeline, layer).keys()
    for layer in user_layers:
        fixed_values = pipeline.normalize_entries("config", layer.get("config", {}))
        options.config |= fixed_values
        options.user_fixed_names |= fixed_values.keys()
        for name in fixed_values:
            options.declarations.pop(name, None)
        declarations = _merge_declarations(options, pipeline, layer)
        options.preset_searched_names -= declarations.keys()
        for name in fixed_values:
            if declarations.get(name) is not None:
                raise InputError(f"{name} is in both config and space; it can be fixed or searched, not both")
    options.declarations = {name: value for name, value in options.declarations.items() if value is not None}
    return options


def _merge_declarations(options: MergedOptions, pipeline: Pipeline, layer: SettingsLayer) -> dict[str, Any]:
    """Apply the `space` of `layer` to `options`, and return its declarations."""
    entries = dict(layer.get("space", {}))
    if entries.pop(REPLACE_SPACE_KEY, False):
        options.declarations.clear()
    declarations = pipeline.normalize_entries("space", entries)
    options.declarations |= declarations
    return declarations


def build_search_space(
    pipeline: Pipeline, options: MergedOptions, config: dict[str, Any], imported_stage_names: Collection[str]
) -> Space:
    """Return the space of `options.declarations`, with each value validated against its option.

    Args:
        pipeline: The pipeline to sweep.
        options: The merged settings.
        config: The value of every option, which decides the conditions on options that are not searched.
        imported_stage_names: The stages that `use` imports, whose options cannot be searched.
    """

    def convert_value(name: str, value: Value) -> Value:
        return pipeline.complete_config(config | {name: value}, "space")[name]

    unsearchable_names = pipeline.list_unsearchable_options()
    dimensions = {}
    for name, dimension in Space.from_declarations(options.declarations).dimensions.items():
        if name in unsearchable_names:
            raise InputError(f"space.{name}: it is part of how trials are scored, so it can only be fixed, in config")
        stage_name = pipeline.get_option_stage(name).name
        if stage_name in imported_stage_names:
            if name in options.preset_searched_names:
                continue
            raise InputError(f"space.{name}: its stage is imported with use.{stage_name}, and is already trained")
        when = {
            match_name(f"option in the condition of space.{name}:", parent, pipeline.names): values
            for parent, values in dimension.when.items()
        }
        dimensions[name] = convert_dimension(name, Dimension(dimension.domain, when), convert_value)
    space = Space(dimensions).sort_dimensions().resolve_conditions(config)
    for name in dimensions:
        if name not in space.dimensions and name not in options.preset_searched_names:
            raise InputError(f"space.{name}: its condition can never hold with the other settings")
    _ = space.grid  # Raises `InputError` if the grid is too large.
    return space


def estimate_max_warmup(pipeline: Pipeline, space: Space, config: dict[str, Any]) -> int:
    """Return the maximum of `Options.warmup` in `space`, by coordinate ascent over the boundary values."""

    def compute_warmup(values: dict[str, Any]) -> int:
        try:
            return pipeline.validate_options(pipeline.swept_stage, values).warmup()
        except InputError:
            return 0

    values = config | space.build_params(lambda _, domain: domain.get_boundary_values()[-1])
    for _ in range(_WARMUP_ASCENT_PASSES):
        for name, dimension in space.dimensions.items():
            candidates = [values | {name: value} for value in dimension.domain.get_boundary_values()]
            values = max(candidates, key=compute_warmup)
    return compute_warmup(values)
