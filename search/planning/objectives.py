"""Resolving the `objectives` and `constraints` settings against a stage's metrics."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from sweepyard.spaces.comparisons import Comparison
from sweepyard.spaces.errors import InputError, match_name
from sweepyard.trainables.api import Stage, sanitize_metric_name


def resolve_objectives(stage: Stage, requested_objectives: Mapping[str, Any] | None) -> dict[str, str]:
    """Return "max" or "min" by metric name.

    Args:
        stage: The swept stage, which supplies the defaults.
        requested_objectives: The `objectives` setting, in which a direction of None stands for the declared one.
    """
    objectives = {}
    for raw_name, raw_direction in (requested_objectives or dict.fromkeys(stage.objectives)).items():
        if raw_direction is None and not stage.kind.declares_metrics:
            raise InputError(f"objectives.{raw_name} needs a direction, max or min, as in {{{raw_name}: max}}")
        name = _resolve_metric_name(stage, raw_name)
        direction = str(raw_direction or stage.metrics[name.partition(".")[0]].direction)
        direction = direction.lower().removesuffix("imize").removesuffix("imise")
        objectives[name] = match_name(f"direction of objectives.{name}:", direction, ("max", "min"))
    if not objectives:
        raise InputError(f"a {stage.kind.description} needs objectives, such as 'objectives: {{loss: min}}'")
    return objectives


def resolve_constraints(stage: Stage, texts: Iterable[str]) -> list[str]:
    """Return the constraints in canonical form. Each of `texts` has one, or several separated by commas."""
    comparisons = [
        Comparison.from_text(part) for text in texts if text.lower() not in ("null", "none") for part in text.split(",")
    ]
    for comparison in comparisons:
        if not comparison.is_inequality:
            raise InputError(f"constraints: {comparison} should bound a metric, with >=, <=, > or <")
    return [str(replace(comparison, name=_resolve_metric_name(stage, comparison.name))) for comparison in comparisons]


def _resolve_metric_name(stage: Stage, raw_name: str) -> str:
    if not stage.kind.declares_metrics:
        return sanitize_metric_name(raw_name)
    return raw_name if stage.declares_metric(raw_name) else match_name("metric", raw_name, stage.metrics)
