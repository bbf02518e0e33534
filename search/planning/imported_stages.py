"""`use`: importing an upstream stage from the best trial of another sweep, or from a weights file."""

import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.stages.option_names import Pipeline
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.spaces import InputError
from sweepyard.trainables import Stage, storage
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.checksums import verify_checkpoint

from .search_space import MergedOptions

_MAX_REASON_LENGTH = 400


@dataclass(frozen=True)
class ImportedStage:
    """The weights of an upstream stage that the sweep does not train."""

    source: str
    """A description of their origin, for display."""
    key: str
    """A digest of the weights and options, which serves as the stage's cache key."""
    options: dict[str, Any]
    """The options that they were trained with, and `epochs` if it is known."""
    file: Path
    is_state_dict: bool
    """Whether `file` is a bare state dict instead of a sweepyard checkpoint."""

    def write(self, path: Path) -> None:
        """Write the weights to `path` as a checkpoint."""
        if not self.is_state_dict:
            shutil.copyfile(self.file, path)
            return
        from sweepyard.trainables.storage import checkpoint

        checkpoint.write_checkpoint(path, {"model": checkpoint.read_weights(self.file)}, {"options": self.options})


def resolve_imported_stages(
    pipeline: Pipeline, sources: Mapping[str, Any], options: MergedOptions, data: DataRef, storage_root: StoragePath
) -> dict[str, ImportedStage]:
    """Return the imported stages by name.

    Args:
        pipeline: The pipeline to sweep.
        sources: The `use` setting: a weights file, a sweep or None, by stage name.
        options: The sweep's options, which describe a bare state dict.
        data: The sweep's data, on which a source sweep must have been trained too.
        storage_root: The directory of the source sweeps.

    Raises:
        InputError: A source is missing, does not match its stage, or contradicts an option that the user set.
    """
    imported_stages = {}
    for stage_name, source in sources.items():
        if source is None:
            continue
        stage = pipeline.method.get_stage(stage_name)
        if not stage.objectives:
            raise InputError(f"use.{stage_name}: the stage has no objective, so it cannot be imported")
        path = Path(str(source)).expanduser()
        if path.is_file():
            imported_stage = _import_from_file(pipeline, stage, path.resolve(), options.config, data)
        else:
            imported_stage = _import_from_sweep(pipeline, stage, str(source), data, storage_root)
        config = pipeline.complete_config(options.config)
        for option_name, value in imported_stage.options.items():
            name = f"{stage_name}.{option_name}"
            if name in options.user_fixed_names and config[name] != value:
                raise InputError(f"config.{name} contradicts use.{stage_name}, which was trained with {value!r}")
        imported_stages[stage_name] = imported_stage
    return imported_stages


def _import_from_sweep(
    pipeline: Pipeline, stage: Stage, source: str, data: DataRef, storage_root: StoragePath
) -> ImportedStage:
    try:
        sweep = eventlog.read_sweep(eventlog.find_sweep_directory(source, storage_root), summary_only=True)
    except InputError as error:
        raise InputError(f"use.{stage.name}: no such weights file, and {error}") from None
    plan = sweep.plan
    method = pipeline.method
    has_same_trainer = any(other.name == plan.stage and other.trainer == stage.trainer for other in method.stages)
    if plan.title.partition(".")[0] != method.name or not has_same_trainer:
        raise InputError(f"use.{stage.name}: {source} swept {plan.title}, not {method.name}.{stage.name}")
    if plan.data["fingerprint"] != data.fingerprint:
        raise InputError(
            f"use.{stage.name}: {source} was trained on other data ({plan.data['name']}, not this {data.name})"
        )
    best = get_best_trial(sweep)
    if best is None or best.result is None:
        raise InputError(f"use.{stage.name}: {source} has no scored trial yet")
    epoch = best.result.epoch
    values = {**stage.options.stored_defaults, **plan.config, **best.trial.params}
    options = {name: values[name] for name in stage.options.model_fields if name in values}
    checkpoint_path = sweep.get_checkpoint_path(best.trial, epoch)
    verify_checkpoint(checkpoint_path)
    file = storage.fetch_to_local(checkpoint_path)
    label = f"sweep {sweep.name}, trial {best.trial.number}, epoch {epoch}"
    return ImportedStage(label, _compute_key(file, options), options | {"epochs": epoch}, file, is_state_dict=False)


def _import_from_file(
    pipeline: Pipeline, stage: Stage, file: Path, config: Mapping[str, Any], data: DataRef
) -> ImportedStage:
    from sweepyard.trainables.execution.trainer_executor import check_weights
    from sweepyard.trainables.storage import checkpoint

    try:
        metadata = checkpoint.read_metadata(file)
        if metadata:
            stage_options = stage.options.check_stored(metadata["options"])
        else:
            stage_options = pipeline.validate_options(stage, config)
        check_weights(stage, stage_options, data, checkpoint.read_weights(file))
    except Exception as error:
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH] or type(error).__name__
        raise InputError(f"use.{stage.name}: {file} does not hold weights for this stage's options: {reason}") from None
    if metadata:
        stored_config = {f"{stage.name}.{name}": value for name, value in metadata["options"].items()}
        config = pipeline.add_stored_defaults(stored_config)
    options = pipeline.dump_options(stage, config)
    key = _compute_key(file, options)
    if metadata and "epoch" in metadata:
        options |= {"epochs": metadata["epoch"]}
    return ImportedStage(str(file), key, options, file, is_state_dict=metadata is None)


def _compute_key(file: Path, options: Mapping[str, Any]) -> str:
    try:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    digest.update(repr(sorted(options.items())).encode())
    return digest.hexdigest()[:24]
