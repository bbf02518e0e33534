"""The JSON Schema with which editors complete and validate a sweep file."""

from functools import partial
from typing import Any

from sweepyard.search.stages.option_names import Pipeline
from sweepyard.spaces.domains import DOMAIN_KINDS
from sweepyard.spaces.space import CONDITION_KEY
from sweepyard.spaces.validation import ValidatedModel

from .settings import GROUP_KEYS, DataSettings, ResourceSettings, Settings

type Schema = dict[str, Any]

_NUMERIC_STRING_SCHEMA = {"type": "string", "pattern": r"^\s*[-+0-9.eE]+\s*(/\s*[0-9.]+)?\s*$"}


def build_json_schema(pipeline: Pipeline) -> Schema:
    """Return the schema of a sweep file for `pipeline`."""
    swept_stage = pipeline.swept_stage
    build_group = partial(_build_object_schema, allows_other_keys=not swept_stage.kind.declares_options)
    stage_schemas = {stage.name: _build_field_schemas(stage.options) for stage in pipeline.stages}
    for stage in pipeline.upstream_stages:
        stage_schemas[stage.name]["epochs"] = {"type": "integer", "minimum": 1}
    option_schemas = {
        pipeline.get_prefix(stage) + name: schema
        for stage in pipeline.stages
        for name, schema in stage_schemas[stage.name].items()
    }
    dimension_schema = _build_object_schema(
        {kind: {"type": "array"} for kind in DOMAIN_KINDS} | {CONDITION_KEY: {"type": "object"}}
    )
    unsearchable_names = pipeline.list_unsearchable_options()
    data_schemas = DataSettings.model_json_schema()["properties"] | {"name": {"enum": list(pipeline.method.datasets)}}
    group_entries = {
        "data": data_schemas,
        "resources": ResourceSettings.model_json_schema()["properties"],
        "config": {name: build_group(schemas) for name, schemas in stage_schemas.items()} | option_schemas,
        "space": {name: {"type": "object"} for name in stage_schemas}
        | {name: dimension_schema for name in option_schemas if name not in unsearchable_names},
        "objectives": {
            name: {"enum": ["max", "min"], "description": metric.description}
            for name, metric in swept_stage.metrics.items()
        },
        "use": {stage.name: {"type": "string"} for stage in pipeline.upstream_stages},
    }
    group_schemas = {group: build_group(entries) for group, entries in group_entries.items()}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **_build_object_schema(_build_field_schemas(Settings) | group_schemas),
        "patternProperties": {rf"^({'|'.join(GROUP_KEYS)})\.": {}},  # Dotted keys, such as `space.lr`.
    }


def _build_object_schema(properties: dict[str, Schema], *, allows_other_keys: bool = False) -> Schema:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": allows_other_keys}


def _build_field_schemas(model: type[ValidatedModel]) -> dict[str, Schema]:
    return {name: _allow_shorthand(schema) for name, schema in model.model_json_schema().get("properties", {}).items()}


def _allow_shorthand(schema: Schema) -> Schema:
    """Extend `schema` to accept `8/255` for a number, and a single item for a list."""
    annotations = {key: value for key, value in schema.items() if key in ("description", "default")}
    if schema.get("type") == "number":
        return annotations | {"anyOf": [schema, _NUMERIC_STRING_SCHEMA]}
    if schema.get("type") == "array":
        return annotations | {"anyOf": [schema, schema.get("items", {})]}
    return schema
