"""Which upstream stages a trial depends on under one version of its method's code, and the jobs that run them."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweepyard.search.eventlog import get_input_file
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Trial
from sweepyard.trainables import Stage, load_method
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.execution.job import Job, UpstreamInput
from sweepyard.trainables.loading.source_bundle import (
    SourceBundle,
    compute_bundle_fingerprint,
    compute_stage_fingerprint,
    read_source_bundle,
)
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.storage.layout import get_checkpoint_path
from sweepyard.trainables.storage.stage_cache import CacheEntry, compute_cache_key
from sweepyard.trainables.utils.secret_references import list_references, resolve_references

from .option_digests import compute_path_digest, compute_secret_digest
from .option_names import Pipeline

_VALIDATIONS_PER_STAGE = 5


@dataclass(frozen=True)
class StageDependency:
    """One upstream stage with one set of options."""

    stage: str
    key: str
    options: dict[str, Any]
    epochs: int
    upstream: tuple["StageDependency", ...] = ()
    identity: dict[str, Any] = field(default_factory=dict)
    """Everything that `key` was computed from."""
    is_imported: bool = False
    """Whether the sweep was given its weights with `use`, so that it is not in the cache."""
    is_reproducible: bool = True
    """False if `key` was recorded earlier and no longer follows from the code and inputs, so it must not be trained."""
    code: SourceBundle = field(default_factory=dict, repr=False)


class StageResolver:
    """A sweep's pipeline under one version of the code.

    Args:
        plan: The sweep's plan.
        sweep_directory: The sweep's directory, which need not exist.
        code: A stored copy of the user's method. By default the files on disk are read.
    """

    def __init__(self, plan: Plan, sweep_directory: StoragePath, code: SourceBundle | None = None) -> None:
        self.plan = plan
        self.sweep_directory = sweep_directory
        self.code = read_source_bundle(plan.method) if code is None else code
        self.pipeline = Pipeline(load_method(plan.method, self.code), plan.stage, plan.option_names)
        self.config = self.pipeline.add_stored_defaults(plan.config)
        self._path_digests: dict[str, str] = {}
        self._stage_fingerprints = {
            stage.name: compute_stage_fingerprint(stage, plan.method, self.code) for stage in self.pipeline.stages
        }

    def compute_code_version(self) -> str:
        if self.code:
            return compute_bundle_fingerprint(self.code)
        return hashlib.sha256(json.dumps(self._stage_fingerprints).encode()).hexdigest()[:16]

    def resolve_dependencies(
        self, params: Mapping[str, Any], pinned_keys: Mapping[str, str] | None = None
    ) -> tuple[StageDependency, ...]:
        """Return the direct dependencies of a trial with `params`. A stage in `pinned_keys` gets that cache key."""
        return self._resolve_upstream(self.pipeline.swept_stage, self.config | dict(params), pinned_keys or {})

    def exclude_audit_judges(self, dependencies: tuple[StageDependency, ...]) -> tuple[StageDependency, ...]:
        """Return those of a trial's direct `dependencies` that it receives for training and validation."""
        if self.pipeline.swept_stage.judges == "audit":
            return dependencies
        get_stage = self.pipeline.method.get_stage
        return tuple(dependency for dependency in dependencies if get_stage(dependency.stage).judges != "audit")

    def get_cache_entry(self, key: str) -> CacheEntry:
        return CacheEntry(self.sweep_directory.parent, key)

    def get_weights_path(self, dependency: StageDependency) -> StoragePath:
        if dependency.is_imported:
            return self.sweep_directory / get_input_file(dependency.stage)
        return get_checkpoint_path(self.get_cache_entry(dependency.key).directory, dependency.epochs)

    def create_stage_job(self, dependency: StageDependency, start_epoch: int) -> Job:
        return Job(
            job_id=dependency.key,
            method=self.plan.method,
            code=dict(dependency.code),
            stage=dependency.stage,
            options=dependency.options,
            data=DataRef(**self.plan.data),
            seed=self.plan.seed,
            epochs=dependency.epochs,
            output_directory=str(self.get_cache_entry(dependency.key).directory),
            start_epoch=start_epoch,
            upstream=self._describe_inputs(dependency.upstream),
            validate_every=max(1, dependency.epochs // _VALIDATIONS_PER_STAGE),
        )

    def create_trial_job(
        self,
        trial: Trial,
        dependencies: tuple[StageDependency, ...],
        *,
        output_directory: StoragePath,
        start_epoch: int = 0,
        validation_epochs: Sequence[int] = (),
        is_test: bool = False,
    ) -> Job:
        """Return a job of `trial`. A test job receives every upstream stage, also indirect ones and audit judges."""
        plan = self.plan
        inputs = sort_topologically(dependencies) if is_test else self.exclude_audit_judges(dependencies)
        return Job(
            job_id=trial.number,
            method=plan.method,
            code=dict(self.code),
            stage=plan.stage,
            options=self.pipeline.dump_options(self.pipeline.swept_stage, self.config | trial.params),
            data=DataRef(**plan.data),
            seed=trial.seed,
            epochs=plan.epochs,
            output_directory=str(output_directory),
            start_epoch=start_epoch,
            upstream=self._describe_inputs(inputs),
            validate_every=plan.validate_every,
            also_validate=tuple(validation_epochs),
            is_test=is_test,
        )

    def _describe_inputs(self, dependencies: Iterable[StageDependency]) -> dict[str, UpstreamInput]:
        return {
            dependency.stage: UpstreamInput(dependency.options, str(self.get_weights_path(dependency)))
            for dependency in dependencies
        }

    def _resolve_upstream(
        self, stage: Stage, config: Mapping[str, Any], pinned_keys: Mapping[str, str]
    ) -> tuple[StageDependency, ...]:
        unused_names = self.pipeline.validate_options(stage, config).unused_stages()
        upstream_stages = [self.pipeline.method.get_stage(name) for name in stage.needs if name not in unused_names]
        return tuple(self._resolve_stage(upstream, config, pinned_keys) for upstream in upstream_stages)

    def _resolve_stage(
        self, stage: Stage, config: Mapping[str, Any], pinned_keys: Mapping[str, str]
    ) -> StageDependency:
        options = self.pipeline.dump_options(stage, config)
        epochs = self.pipeline.get_stage_epochs(stage, config)
        if stage.name in self.plan.use:
            return StageDependency(stage.name, self.plan.use[stage.name]["key"], options, epochs, is_imported=True)
        upstream = self._resolve_upstream(stage, config, pinned_keys)
        identity = {
            "method": self.pipeline.method.name,
            "stage": stage.name,
            "trainer": stage.trainer.partition(":")[2],
            "code": self._stage_fingerprints[stage.name],
            "options": self._identify_options(stage, options),
            "epochs": epochs,
            "seed": self.plan.seed if stage.seeded else None,
            "data": [self.plan.data["name"], self.plan.data["fingerprint"]],
            "upstream": {dependency.stage: dependency.key for dependency in upstream},
        }
        key = compute_cache_key(identity)
        dependency = StageDependency(stage.name, key, options, epochs, upstream, identity, code=self.code)
        pinned_key = pinned_keys.get(stage.name, key)
        return dependency if pinned_key == key else replace(dependency, key=pinned_key, is_reproducible=False)

    def _identify_options(self, stage: Stage, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return `options` with digests instead of paths and secrets."""
        file_option_names = stage.options.list_file_option_names()
        identified_options = {}
        for name, value in options.items():
            has_secret = bool(list_references(value))
            if has_secret:
                value = resolve_references(value)
            if name in file_option_names:
                value = self._replace_paths(value)
            identified_options[name] = compute_secret_digest(json.dumps(value)) if has_secret else value
        return identified_options

    def _replace_paths(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._replace_paths(item) for item in value]
        if isinstance(value, dict):
            return {key: self._replace_paths(item) for key, item in value.items()}
        if not isinstance(value, str):
            return value
        if value not in self._path_digests:
            self._path_digests[value] = compute_path_digest(Path(value), exclude=self.sweep_directory.parent) or value
        return self._path_digests[value]


def sort_topologically(dependencies: tuple[StageDependency, ...]) -> list[StageDependency]:
    """Return `dependencies` and all stages upstream of them, each once and after its own dependencies."""
    sorted_stages: dict[str, StageDependency] = {}
    for dependency in dependencies:
        for stage in (*sort_topologically(dependency.upstream), dependency):
            sorted_stages[stage.key] = stage
    return list(sorted_stages.values())


def get_stage_keys(dependencies: tuple[StageDependency, ...]) -> dict[str, str]:
    """Return the cache key of each stage in and upstream of `dependencies`, by stage name."""
    return {dependency.stage: dependency.key for dependency in sort_topologically(dependencies)}
