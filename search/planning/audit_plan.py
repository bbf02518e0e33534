"""Planning an audit: a separate sweep that retrains the finalists on new seeds, and scores them on test data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sweepyard.search import eventlog
from sweepyard.search.eventlog import InitialFiles
from sweepyard.search.stages.code_files import list_code_files
from sweepyard.search.stages.code_versions import CodeVersions
from sweepyard.search.stages.option_names import Pipeline
from sweepyard.search.stages.provenance import TrialInputs, resolve_recorded_dependencies
from sweepyard.search.stages.resolver import StageResolver, get_stage_keys, sort_topologically
from sweepyard.search.state.plan import NO_SCHEDULER, AuditSpec, FinalistSource, Plan
from sweepyard.search.state.ranking import RankedTrial
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.storage import StoragePath

from .data_sources import reopen_data
from .plan_changes import compute_plan_changes
from .planner import find_unused_name, run_preflight_checks
from .settings import group_settings

MAX_SEEDS = 100
MAX_FINALISTS = 50
_SEED_OFFSET = 1_000_003
"""Added to the sweep's seed. It exceeds the number of trials, so no trial of the search has had an audit's seed."""


def plan_audit(
    sweep: SweepState, finalists: Sequence[RankedTrial], seed_count: int, overrides: Mapping[str, Any]
) -> tuple[Plan, StoragePath, InitialFiles | None]:
    """Plan an audit of `sweep`, or return an identical earlier one, so that test data is not evaluated twice.

    Args:
        sweep: The search.
        finalists: The trials to audit. The reference settings are added as the baseline.
        seed_count: The number of seeds for each finalist.
        overrides: Resource settings, and `config` entries for the options that only audits read.

    Returns:
        The audit's plan, its directory, and the files to create that with; None if the audit exists already.

    Raises:
        InputError: An argument is invalid, or the data or a finalist's upstream stage is unavailable.
    """
    plan = sweep.plan
    layer = group_settings(overrides)
    _check_arguments(sweep, len(finalists), seed_count)
    versions = CodeVersions(sweep)
    finalist_inputs = [
        TrialInputs.from_result(sweep, finalist.trial, finalist.result.epoch, versions)
        for finalist in finalists
        if finalist.result
    ]
    resolver = finalist_inputs[0].resolver
    pipeline = resolver.pipeline
    audit_options = _normalize_audit_options(pipeline, layer.pop("config", {}))

    trial_numbers: list[int | None] = [finalist.trial.number for finalist in finalists]
    points = [finalist.trial.params for finalist in finalists]
    baseline_index = None
    if pipeline.swept_stage.kind.has_reference_settings:
        reference_params = plan.get_reference_params()
        if reference_params not in points:
            trial_numbers.append(0 if plan.reference else None)
            points.append(reference_params)
            if plan.reference and (best_result := sweep.trials[0].best_results.get(plan.objective)):
                finalist_inputs.append(TrialInputs.from_result(sweep, sweep.trials[0], best_result.epoch, versions))
        baseline_index = points.index(reference_params)
    spec = AuditSpec(
        sweep_name=sweep.name,
        sweep_id=sweep.sweep_id,
        finalist_numbers=trial_numbers,
        baseline_index=baseline_index,
        seeds=[plan.seed + _SEED_OFFSET + index for index in range(seed_count)],
        validation_epochs=plan.rung_epochs,
    )
    audit_plan = replace(
        plan,
        config=pipeline.complete_config(resolver.config | audit_options),
        points=points,
        audit=spec,
        trials=seed_count * len(points),
        scheduler=NO_SCHEDULER,
        reference=False,
        hours=None,
        device_hours=None,
        keep=None,
    )
    audit_plan = replace(audit_plan, **compute_plan_changes(audit_plan, layer))

    earlier_audits = [
        audit for audit in eventlog.read_audits(sweep) if _has_same_settings(audit.plan, audit_plan, pipeline)
    ]
    stored_data = DataRef(**plan.data)
    if earlier_audits and stored_data.folder and not Path(stored_data.folder).exists():
        return earlier_audits[-1].plan, earlier_audits[-1].directory, None
    data = reopen_data(pipeline.method, stored_data, require_test=True)
    for audit in earlier_audits:
        if _has_same_test_data(DataRef(**audit.plan.data), data):
            return audit.plan, audit.directory, None

    sources = [_resolve_finalist_source(inputs, audit_plan) for inputs in finalist_inputs]
    if len(sources) < len(points):  # The search has no result for the reference settings.
        sources.append(FinalistSource(sources[0].code_version, {}))
    audit_plan = replace(audit_plan, data=asdict(data), audit=replace(spec, sources=sources))
    audit_plan.resolve_secrets()
    run_preflight_checks(replace(audit_plan, reference=True), resolver.code)
    audit_plan.save_secrets()
    storage_root = sweep.directory.parent
    name = find_unused_name(f"{plan.name}.audit", storage_root)
    return replace(audit_plan, name=name), storage_root / name, _list_initial_files(sweep)


def _check_arguments(sweep: SweepState, finalist_count: int, seed_count: int) -> None:
    if sweep.plan.audit:
        raise InputError(f"{sweep.name} is itself an audit, of {sweep.plan.audit.sweep_name}")
    if not 2 <= seed_count <= MAX_SEEDS:
        raise InputError(f"seeds must be between 2 and {MAX_SEEDS}, got {seed_count}")
    if not 1 <= finalist_count <= MAX_FINALISTS:
        raise InputError(f"an audit needs between 1 and {MAX_FINALISTS} trials with a score, got {finalist_count}")


def _normalize_audit_options(pipeline: Pipeline, config: Mapping[str, Any]) -> dict[str, Any]:
    options = pipeline.normalize_entries("config", config)
    allowed_names = pipeline.list_options_with_role("audit")
    for name in options:
        if name not in allowed_names:
            raise InputError(
                f"config.{name} is fixed by the sweep; an audit can set {', '.join(allowed_names) or 'no option'}"
            )
    return options


def _has_same_settings(earlier_plan: Plan, audit_plan: Plan, pipeline: Pipeline) -> bool:
    if pipeline.complete_config(pipeline.add_stored_defaults(earlier_plan.config)) != audit_plan.config:
        return False
    return all(getattr(earlier_plan, name) == getattr(audit_plan, name) for name in ("points", "trials", "epochs"))


def _has_same_test_data(earlier_data: DataRef, current_data: DataRef) -> bool:
    """Event log format 2 has no test fingerprint. Its note then differs if test images have since been excluded."""
    if earlier_data.test_fingerprint:
        return earlier_data.test_fingerprint == current_data.test_fingerprint
    return earlier_data.note == current_data.note


def _resolve_finalist_source(inputs: TrialInputs, audit_plan: Plan) -> FinalistSource:
    """Return the code version and the cache keys that the audit of a finalist uses: those of its search result.

    A stage whose options the audit changes gets no key here, so it is trained with the new options.
    """
    recorded_keys = inputs.provenance.stages
    for dependency in sort_topologically(inputs.dependencies):
        if dependency.key != recorded_keys.get(dependency.stage):  # Its entry is gone, and cannot be reproduced.
            inputs.require_stage_weights(dependency)
    resolver = inputs.resolver
    audit_resolver = StageResolver(audit_plan, resolver.sweep_directory, resolver.code)
    params = inputs.trial.params
    search_keys = get_stage_keys(resolver.resolve_dependencies(params))
    audit_keys = get_stage_keys(audit_resolver.resolve_dependencies(params))
    resolved_keys = get_stage_keys(resolve_recorded_dependencies(resolver, params, recorded_keys))
    stage_keys = {stage: key for stage, key in resolved_keys.items() if search_keys.get(stage) == audit_keys.get(stage)}
    return FinalistSource(inputs.provenance.code_version, stage_keys)


def _list_initial_files(sweep: SweepState) -> InitialFiles:
    """Return writers that copy the imported weights and the stored code of `sweep`."""
    names = [name for name in map(eventlog.get_input_file, sweep.plan.use) if (sweep.directory / name).is_file()]
    names += list_code_files(sweep.directory)
    return {name: partial(_copy_file, sweep.directory / name) for name in names}


def _copy_file(source: StoragePath, destination: Path) -> None:
    storage.write_file(destination, storage.fetch_to_local(source))
