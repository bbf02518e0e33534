"""Terminal views of methods, for `sweepyard methods`."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo
from rich.console import RenderableType
from rich.table import Table

from sweepyard.analysis.rendering.formatting import format_value
from sweepyard.spaces import InputError, Space
from sweepyard.spaces.presets import Presets
from sweepyard.trainables import Stage, load_method, method_names
from sweepyard.trainables.loading.registry import load_stage

from .layout import create_table, create_text


def render_method_list() -> Table:
    """Return a table of the installed methods."""
    return create_table(["method", "stages", "summary"], map(_build_method_row, method_names()))


def render_method(target: str) -> Iterator[RenderableType]:
    """Yield the presets, options, search space and metrics of `target`, which is a method or `method.stage`."""
    _, method, target_stage = load_stage(target)
    presets = Presets.read(method.presets)
    yield create_text(f"{method.name}: {method.summary}", "bold")
    if method.datasets:
        yield f"Data: {', '.join(method.datasets)}"
    if preset_summaries := presets.get_summaries():
        yield ""
        yield create_table(["preset", "summary"], preset_summaries.items())
    is_stage_target = "." in target.rpartition(":")[2]
    for stage in [target_stage] if is_stage_target else method.stages:
        heading = f"Stage {method.name}.{stage.name}: {stage.summary}"
        if stage.needs:
            heading += f" (needs {', '.join(stage.needs)})"
        yield ""
        yield create_text(heading, "bold")
        yield ""
        yield _render_option_table(stage)
        space = Space.from_declarations(presets.get_declared_space(stage.name))
        if space.dimensions:
            yield ""
            yield _render_space_table(space)
        yield ""
        yield _render_metric_table(stage)
    yield ""
    yield "Presets change defaults and spaces; 'sweepyard run METHOD --dry-run' shows the outcome."


def _build_method_row(name: str) -> list[str]:
    try:
        method = load_method(name)
    except InputError as error:  # A plugin that fails to load must not hide the other methods.
        return [name, "", str(error)]
    return [name, ", ".join(stage.name for stage in method.stages), method.summary]


def _render_option_table(stage: Stage) -> Table:
    is_upstream = not stage.objectives or stage.judges is not None
    protocol_names = stage.list_options_with_role("protocol", upstream=is_upstream)
    audit_names = stage.list_options_with_role("audit", upstream=is_upstream)
    defaults = stage.options().model_dump(mode="json")
    rows = []
    for name, field in stage.options.model_fields.items():
        description = _describe_field(field)
        if name in audit_names:
            description += " [for audit only]"
        elif name in protocol_names:
            description += " [scoring protocol: never searched]"
        rows.append([name, format_value(defaults[name]), description])
    return create_table(["option", "default", "meaning"], rows)


def _render_space_table(space: Space) -> Table:
    rows = [[name, _format_declaration(declaration)] for name, declaration in space.to_declarations().items()]
    return create_table(["searched", "over"], rows)


def _render_metric_table(stage: Stage) -> Table:
    rows = [
        [name, f"{metric.direction} (objective)" if name in stage.objectives else metric.direction, metric.description]
        for name, metric in stage.metrics.items()
    ]
    return create_table(["metric", "best", "meaning"], rows)


def _describe_field(field: FieldInfo) -> str:
    description = field.description or ""
    if get_origin(field.annotation) is Literal:
        description += f" ({', '.join(map(str, get_args(field.annotation)))})"
    return description


def _format_declaration(declaration: dict[str, Any]) -> str:
    (domain_type,) = declaration.keys() - {"when"}
    text = f"{domain_type} {format_value(declaration[domain_type])}"
    conditions = [
        f"{name} is {' or '.join(map(format_value, values))}" for name, values in declaration.get("when", {}).items()
    ]
    return f"{text} when {' and '.join(conditions)}" if conditions else text
