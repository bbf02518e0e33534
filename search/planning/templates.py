"""The commented sweep file that `init` writes."""

import json
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweepyard.search.eventlog import resolve_storage_root
from sweepyard.search.stages.option_names import Pipeline
from sweepyard.search.state.plan import Plan
from sweepyard.spaces.errors import InputError
from sweepyard.spaces.presets import Presets
from sweepyard.spaces.yaml_io import format_yaml_value
from sweepyard.trainables.loading.registry import load_stage
from sweepyard.trainables.storage.atomic import write_outputs

from .json_schema import build_json_schema
from .planner import create_plan
from .settings import Settings

_UNDECLARED_SETTINGS_LINES = (
    "objectives: {loss: min}  # a metric that it reports",
    "epochs: 10  # the maximum number of steps",
    "trials: 16",
    "config: {}  # fixed entries of its config",
    "space:",
    "  lr: {loguniform: [1e-4, 1e-1]}",
)
"""An example to edit, for a kind of trial that has no plan until the user names its options and objectives."""
_NOTE_WIDTH = 110


def write_template(target: str, output_path: Path | None) -> Path:
    """Write a sweep file for `target`, and its JSON Schema beside it.

    Args:
        target: A method or stage, as `load_stage` accepts it.
        output_path: The sweep file; by default `<method>.yaml` in the working directory.

    Returns:
        The path of the sweep file.
    """
    address, method, stage = load_stage(target)
    output_path = output_path or Path(f"{method.name}.yaml")
    if output_path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"a sweep file's name should end in .yaml, got {output_path}")
    schema_path = output_path.with_suffix(".schema.json")
    pipeline = Pipeline(method, stage.name)
    if ":" in target:
        method_setting = target if Path(target).is_absolute() else os.path.relpath(target, output_path.parent)
    else:
        method_setting = address if stage is method.stages[-1] else f"{address}.{stage.name}"
    lines = [
        f"# yaml-language-server: $schema={schema_path.name}",
        f"# {method.summary}",
        _format_entry("method", method_setting),
        "",
    ]
    if stage.kind.declares_options and stage.kind.declares_metrics:
        plan, _ = create_plan(target, {}, resolve_storage_root())
        lines += [*_format_settings(pipeline, plan), "", *_format_options(pipeline, plan)]
    else:
        lines += _UNDECLARED_SETTINGS_LINES
    text = "\n".join(lines) + "\n"
    schema_text = json.dumps(build_json_schema(pipeline), indent=1)
    write_outputs({output_path: text.encode(), schema_path: schema_text.encode()})
    return output_path


def _format_settings(pipeline: Pipeline, plan: Plan) -> Iterator[str]:
    """Yield the settings as comments, since an active line would override every preset."""
    method = pipeline.method
    yield "# Uncomment a line to change it. The values shown are those of a run without data."
    yield "# name: my-sweep"
    if summaries := Presets.read(method.presets).get_summaries():
        yield "# " + _format_entry("preset", plan.preset)
        for name, summary in summaries.items():
            yield f"#   # {name}: {summary}"
    if method.datasets:
        yield "# data:"
        yield "#   " + _format_entry("name", method.datasets[-1], ", ".join(method.datasets))
        yield "#   root: ~/data"
    for key in ("trials", "epochs", "searcher", "scheduler", "seed", "objectives", "constraints"):
        description = "the first ranks trials" if key == "objectives" else Settings.model_fields[key].description
        yield "# " + _format_entry(key, getattr(plan, key), description)
    yield "# hours: 1  # a bound on wall time"
    yield "# resources: {cpu: 1, gpu: 0}  # for each trial"


def _format_options(pipeline: Pipeline, plan: Plan) -> Iterator[str]:
    yield "# Searched options. This replaces the method's space."
    yield "# space:"
    for name, declaration in plan.space.items():
        yield "#   " + _format_entry(name, declaration)
    yield ""
    yield "# Fixed options. Fixing one removes it from the method's space."
    yield "# config:"
    for name, field in pipeline.swept_stage.options.model_fields.items():
        if name not in plan.space:
            yield "#   " + _format_entry(name, plan.config[name], field.description)
    if stage_names := [stage.name for stage in pipeline.upstream_stages]:
        note = f"Options of the stages {', '.join(stage_names)} go here too, as {stage_names[-1]}.epochs."
        yield from textwrap.wrap(note, _NOTE_WIDTH, initial_indent="#   # ", subsequent_indent="#   # ")


def _format_entry(key: str, value: Any, comment: str | None = None) -> str:
    entry = f"{key}: {format_yaml_value(value)}"
    return f"{entry}  # {' '.join(comment.split())}" if comment else entry
