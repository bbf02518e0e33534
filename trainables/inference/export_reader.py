"""An export: a directory with a trial's weights, options and upstream stages, independent of its sweep and data."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import torch

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.api import Applier, Metrics, Product, Stage
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.execution.job import Job, UpstreamInput
from sweepyard.trainables.execution.trainer_executor import TrainerExecutor
from sweepyard.trainables.loading.registry import load_method
from sweepyard.trainables.storage import checkpoint
from sweepyard.trainables.storage.atomic import read_bytes_with_limit
from sweepyard.trainables.storage.checksums import verify_checkpoint
from sweepyard.trainables.storage.layout import get_checkpoint_path, get_files_directory

FORMAT = 2
INDEX_FILE = "export.json"
MODEL_FILE = "model.safetensors"
CODE_DIRECTORY = "code"
_MAX_INDEX_MEBIBYTES = 16


def get_stage_file(stage: str) -> str:
    """Return the path of the weights of the upstream `stage`, relative to an export's directory."""
    return f"stages/{stage}.safetensors"


def write_weights(source: Path, target: Path, stage: Stage, options: Mapping[str, Any], *, all_parts: bool) -> None:
    """Copy the weights in a checkpoint to an export, without personal data.

    Args:
        source: The checkpoint.
        target: The file to write.
        stage: The stage that wrote `source`. Its `redact_state` removes the personal data.
        options: The options to store in the metadata of `target`.
        all_parts: Copy every part except the optimizers, instead of only `model`.
    """
    states = checkpoint.read_checkpoint(source, None if all_parts else ["model"])
    states = {name: state for name, state in states.items() if not _is_optimizer_state(state)}
    if stage.redact_state:
        states = stage.resolve_name(stage.redact_state)(states)
    metadata = checkpoint.read_metadata(source) or {}
    metadata.pop("files", None)
    checkpoint.write_checkpoint(target, states, metadata | {"options": options})


class Export:
    """Opens the export in `directory` and loads its method. `metadata` is the content of `INDEX_FILE`.

    Raises:
        InputError: If `directory` is not an export, is damaged, or has a newer format.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().resolve()
        index_path = self.directory / INDEX_FILE
        if not index_path.is_file():
            raise InputError(f"{directory} is not an export: it has no {INDEX_FILE}. Make one with 'sweepyard export'")
        try:
            self.metadata: dict[str, Any] = json.loads(read_bytes_with_limit(index_path, _MAX_INDEX_MEBIBYTES))
            if (export_format := self.metadata["format"]) > FORMAT:
                raise InputError(f"{directory} has export format {export_format}; upgrade sweepyard to open it")
            self._method_address: str = self.metadata["method"]
            if ":" in self._method_address:
                self._method_address = str(self.directory / CODE_DIRECTORY / self._method_address)
            self.method = load_method(self._method_address)
            self.stage = self.method.get_stage(self.metadata["stage"])
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, StopIteration) as error:
            raise InputError(f"{index_path} is damaged: {type(error).__name__}: {error}") from None

    def create_applier(self, settings: Mapping[str, Any], device: torch.device) -> Applier:
        """Return the stage's `Applier` on `device`.

        Raises:
            InputError: If the stage has none, or `settings` are invalid for it.
        """
        applier_class = self.stage.load_applier_class()
        if applier_class is None:
            raise InputError(f"the {self.stage.name} stage of {self.method.name} has no way to run on images")
        upstream = {}
        for name, stage_metadata in self.metadata["stages"].items():
            weights_file = get_stage_file(name) if name in applier_class.needs else None
            upstream[name] = self._load_product(name, stage_metadata["options"], weights_file)
        model = self._load_product(self.stage.name, self.metadata["options"], MODEL_FILE)
        model = replace(model, epoch=self.metadata["epoch"])
        checked_settings = applier_class.settings.validate_values(settings)
        return applier_class(model, upstream, checked_settings, DataRef(**self.metadata["data"]), device)

    def compute_validation_metrics(self, data: DataRef, device: torch.device) -> Metrics:
        """Validate the model on `data` as its trial did, after rerunning the stages that the export omits."""
        with tempfile.TemporaryDirectory(prefix="sweepyard-") as temporary_directory:

            def create_job(stage: str, stage_metadata: Mapping[str, Any]) -> Job:
                return Job(
                    method=self._method_address,
                    stage=stage,
                    options=stage_metadata["options"],
                    seed=stage_metadata["seed"],
                    epochs=stage_metadata["epochs"],
                    data=data,
                    output_directory=f"{temporary_directory}/{stage}",
                    upstream={name: prepare_upstream(name) for name in stage_metadata["needs"]},
                )

            @cache
            def prepare_upstream(stage: str) -> UpstreamInput:
                stage_metadata = self.metadata["stages"][stage]
                if stage_metadata["stored"]:
                    weights_path = self.directory / get_stage_file(stage)
                else:
                    weights_path = _train_stage(create_job(stage, stage_metadata), device)
                return UpstreamInput(stage_metadata["options"], str(weights_path))

            verify_checkpoint(self.directory / MODEL_FILE)
            job = replace(create_job(self.stage.name, self.metadata), start_epoch=self.metadata["epoch"])
            output_directory = Path(job.output_directory)
            output_directory.mkdir()
            get_checkpoint_path(output_directory, job.start_epoch).symlink_to(self.directory / MODEL_FILE)
            return TrainerExecutor(job, device).validate()

    def _load_product(self, stage: str, options: Mapping[str, Any], weights_file: str | None) -> Product:
        weights = {}
        if weights_file:
            weights = checkpoint.read_checkpoint(self.directory / weights_file, part_names=["model"])["model"]
        checked_options = self.method.get_stage(stage).options.check_stored(options)
        return Product(checked_options, weights, get_files_directory(self.directory))


def _train_stage(job: Job, device: torch.device) -> Path:
    """Run every epoch of `job`, and return the path of its last checkpoint."""
    reports = list(TrainerExecutor(job, device).iterate_epochs())
    return get_checkpoint_path(Path(job.output_directory), len(reports))


def _is_optimizer_state(state: object) -> bool:
    return isinstance(state, dict) and "param_groups" in state
