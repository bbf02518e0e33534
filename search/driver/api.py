"""Launching, resuming and restoring sweeps: what the commands and the Python functions share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepyard.search import eventlog
from sweepyard.search.controller.controller import Observer
from sweepyard.search.controller.recovery import find_repairable_trials
from sweepyard.search.eventlog import InitialFiles, StorageRoot, SweepLocator
from sweepyard.search.planning.data_sources import reopen_data
from sweepyard.search.planning.plan_changes import BUDGET_KEYS, compute_plan_changes
from sweepyard.search.planning.planner import create_plan, run_preflight_checks
from sweepyard.search.stages.code_files import FIRST_VERSION_FILE, read_current_code
from sweepyard.search.stages.code_versions import CodeVersions
from sweepyard.search.stages.provenance import TrialInputs
from sweepyard.search.stages.resolver import StageResolver
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.selection import select_result
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.search.tracking.background_sync import sync_once
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.execution.job import Job
from sweepyard.trainables.loading.source_bundle import read_source_bundle
from sweepyard.trainables.storage import StoragePath

from .driver import run_driver

if TYPE_CHECKING:
    from sweepyard.trainables.execution.trainer_executor import TrainerExecutor


def prepare_sweep(
    target: str | Path, overrides: Mapping[str, Any], home: StorageRoot
) -> tuple[Plan, StoragePath, InitialFiles]:
    """Check everything that can be checked without Ray.

    Returns:
        The plan, the sweep's directory, which is not created yet, and the files to create it with.
    """
    storage_root = eventlog.resolve_storage_root(home)
    plan, imported_stages = create_plan(target, overrides, storage_root)
    eventlog.check_name_available(storage_root / plan.name)
    run_preflight_checks(plan)
    plan.save_secrets()
    files: dict[str, Any] = {eventlog.get_input_file(name): stage.write for name, stage in imported_stages.items()}
    if code := read_source_bundle(plan.method):
        files[FIRST_VERSION_FILE] = lambda path: path.write_text(json.dumps(code))
    return plan, storage_root / plan.name, files


def start_sweep(
    plan: Plan, sweep_directory: StoragePath, files: InitialFiles, observer: Observer | None, address: str | None
) -> SweepState:
    """Create the sweep that `prepare_sweep` returned, run it, and return its final state."""

    def create_event_log() -> eventlog.EventLogWriter:
        eventlog.create_sweep_directory(sweep_directory, plan, files)
        return eventlog.EventLogWriter(sweep_directory)

    return run_driver(plan, sweep_directory, {}, create_event_log, observer, address)


def resume_sweep(
    name: SweepLocator,
    overrides: Mapping[str, Any],
    home: StorageRoot,
    observer: Observer | None,
    address: str | None = None,
) -> SweepState:
    """Run what remains of a stored sweep under the budgets and resources in `overrides`, and return its final state."""
    writer = eventlog.EventLogWriter(eventlog.find_sweep_directory(name, home))
    try:
        sweep = writer.sweep
        changes = compute_plan_changes(sweep.plan, overrides)
        if not has_work(sweep, changes):
            writer.close()
            sync_once(sweep.directory, required=False)
            return sweep
        sweep.plan.resolve_secrets()
        sweep.plan.save_secrets()
        resolver = StageResolver(sweep.plan, sweep.directory, read_current_code(sweep.plan, sweep.directory))
        reopen_data(resolver.pipeline.method, DataRef(**sweep.plan.data))
        resolver.resolve_dependencies({})  # Raises if the method no longer accepts the sweep's options.
        return run_driver(replace(sweep.plan, **changes), sweep.directory, changes, lambda: writer, observer, address)
    finally:
        writer.close()


def has_work(sweep: SweepState, changes: Mapping[str, Any]) -> bool:
    """Return whether resuming `sweep` with `changes` to its plan would train anything."""
    if not sweep.is_complete() or changes.keys() & set(BUDGET_KEYS):
        return True
    return bool(find_repairable_trials(sweep, CodeVersions(sweep)))


def create_restore_job(sweep: SweepState, trial: Trial, epoch: int) -> Job:
    """Return the job that opens a trial's checkpoint, on the verified code and upstream stages that produced it."""
    inputs = TrialInputs.from_result(sweep, trial, epoch)
    inputs.require_weights()
    for dependency in inputs.dependencies:
        inputs.require_stage_weights(dependency)
    inputs.warn_if_installed_code_changed()
    return inputs.create_job()


def restore_executor(
    name: SweepLocator,
    trial_number: int | None,
    by: str | None,
    where: str | Sequence[str],
    home: StorageRoot,
    device: str,
) -> "TrainerExecutor":
    """Return an executor that has loaded the checkpoint of the selected leaderboard row."""
    sweep = eventlog.read_sweep(eventlog.find_sweep_directory(name, home), summary_only=True)
    row = select_result(sweep, trial_number, by, where)
    assert row.result is not None
    job = create_restore_job(sweep, row.trial, row.result.epoch)

    import torch

    from sweepyard.trainables.execution.trainer_executor import TrainerExecutor

    return TrainerExecutor(job, torch.device(device))
