"""Exporting a trial to a self-contained directory of weights, source code, metadata and a model card."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweepyard.search.stages.code_files import name_versions
from sweepyard.search.stages.provenance import TrialInputs
from sweepyard.search.stages.resolver import sort_topologically
from sweepyard.search.state.ranking import RankedTrial
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError
from sweepyard.trainables import Method, storage
from sweepyard.trainables.storage.atomic import stage_output_directory
from sweepyard.trainables.utils.redaction import redact_string_literals
from sweepyard.trainables.utils.secret_references import find_value, list_references

from .rendering.model_card import render_model_card


def export_trial(row: RankedTrial, output_directory: Path) -> dict[str, Any]:
    """Write the result in `row` to `output_directory`, with the code and upstream stages that produced it.

    Stages that hold the data, and the judges of an audit, are omitted.

    Returns:
        The contents of `export.json`.

    Raises:
        InputError: If the swept stage is not a model, or its weights or those of an upstream stage are missing.
    """
    sweep, trial, result, _ = row
    assert result is not None
    plan = sweep.plan
    inputs = TrialInputs.from_result(sweep, trial, result.epoch)
    method = inputs.resolver.pipeline.method
    swept_stage = method.get_stage(plan.stage)
    if swept_stage.holds_data:
        raise InputError(f"{plan.title} produces images of the data, not a model, so there is nothing to export")
    job = inputs.create_job()
    weights_path = inputs.require_weights()
    inputs.warn_if_installed_code_changed()
    for variable_name in list_references([plan.config, plan.space]):
        find_value(variable_name)  # Registers the value for redaction.
    status = Status.FAILED if trial.is_retry else trial.status
    with stage_output_directory(output_directory) as staging_directory:
        from sweepyard.trainables.inference import export_reader

        model_path = staging_directory / export_reader.MODEL_FILE
        local_weights_path = storage.fetch_to_local(weights_path)
        export_reader.write_weights(local_weights_path, model_path, swept_stage, job.options, all_parts=True)
        stage_metadata = _write_upstream_stages(inputs, plan.seed, staging_directory)
        _write_source_files(job.code, staging_directory / export_reader.CODE_DIRECTORY)
        metadata = {
            "format": export_reader.FORMAT,
            "method": Path(plan.method).name,
            "stage": plan.stage,
            "sweep": sweep.name,
            "trial": trial.number,
            "status": status.value,
            "code": name_versions(sweep, trial.list_code_versions(result.epoch)),
            "epoch": result.epoch,
            "epochs": plan.epochs,
            "seed": trial.seed,
            "options": job.options,
            "needs": list(job.upstream),
            "stages": stage_metadata,
            "data": _redact_data_reference(method, plan.data),
            "metrics": result.metrics,
            "versions": inputs.provenance.library_versions,
        }
        (staging_directory / export_reader.INDEX_FILE).write_text(json.dumps(metadata, indent=1))
        model_card = render_model_card(row, status, job.options, has_applier=swept_stage.applier is not None)
        (staging_directory / "README.md").write_text(model_card, encoding="utf-8", errors="replace")
    plan.save_secrets()
    return metadata


def _write_upstream_stages(inputs: TrialInputs, seed: int, directory: Path) -> dict[str, dict[str, Any]]:
    """Write the weights of the exportable upstream stages, and return the metadata of all upstream stages."""
    from sweepyard.trainables.inference import export_reader

    metadata = {}
    for dependency in sort_topologically(inputs.dependencies):
        stage = inputs.resolver.pipeline.method.get_stage(dependency.stage)
        is_stored = bool(stage.objectives) and not stage.holds_data
        if is_stored:
            source_path = storage.fetch_to_local(inputs.require_stage_weights(dependency))
            target_path = directory / export_reader.get_stage_file(dependency.stage)
            export_reader.write_weights(source_path, target_path, stage, dependency.options, all_parts=False)
        metadata[dependency.stage] = {
            "options": dependency.options,
            "epochs": dependency.epochs,
            "seed": seed,
            "stored": is_stored,
            "needs": [upstream_dependency.stage for upstream_dependency in dependency.upstream],
        }
    return metadata


def _write_source_files(source_bundle: Mapping[str, str], directory: Path) -> None:
    for relative_path, source in source_bundle.items():
        storage.write_file(directory / relative_path, redact_string_literals(source).encode(errors="surrogateescape"))


def _redact_data_reference(method: Method, data: dict[str, Any]) -> dict[str, Any]:
    if not (method.redact_data_directory and data["folder"]):
        return data
    return data | {"folder": method.resolve_name(method.redact_data_directory)(data["folder"])}
