"""Running sweeps. Importing this package imports neither torch, Ray nor pandas: each function imports what it needs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from sweepyard.trainables import Trainer

    from .controller.controller import Observer
    from .eventlog import StorageRoot
    from .state.plan import Plan
    from .state.sweep_state import SweepState

    type ProgressCallback = Callable[[SweepState, dict[str, Any]], None]

__all__ = ["audit", "dry_run", "rescore", "restore", "resume", "run", "stop", "sync"]


def run(
    target: str | Path,
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    home: StorageRoot = None,
    progress: ProgressCallback | None = None,
    address: str | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run a sweep.

    Args:
        target: A method, one of its stages, `file.py:Name`, or a sweep file.
        overrides: Settings, which may have dotted keys such as `config.lr`.
        home: The directory of sweeps; by default `$SWEEPYARD_HOME` or `./sweeps`.
        progress: Called with the sweep's state and each event of its log, as a dictionary.
        address: A Ray cluster to join.
        **settings: The keys of a sweep file.

    Returns:
        One row for each trial, best first.

    Raises:
        InputError: If a setting is invalid. Nothing has been written then.
    """
    from .driver.api import prepare_sweep, start_sweep
    from .state.frames import create_trials_frame

    plan, sweep_directory, files = prepare_sweep(target, {**(overrides or {}), **settings}, home)
    return create_trials_frame(start_sweep(plan, sweep_directory, files, _to_observer(progress), address))


def dry_run(
    target: str | Path, overrides: Mapping[str, Any] | None = None, /, *, home: StorageRoot = None, **settings: Any
) -> Plan:
    """Validate the arguments of `run`, and return the resolved plan. Nothing is started or written."""
    from .eventlog import resolve_storage_root
    from .planning.planner import create_plan

    return create_plan(target, {**(overrides or {}), **settings}, resolve_storage_root(home))[0]


def resume(
    name: str | Path,
    /,
    *,
    home: StorageRoot = None,
    progress: ProgressCallback | None = None,
    address: str | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Continue interrupted trials, retry failed ones, and train again whatever is damaged.

    Args:
        name: A sweep's name or directory.
        home: As for `run`.
        progress: As for `run`.
        address: As for `run`.
        **settings: New totals for `trials`, `epochs`, `hours` and `device_hours`, or new `concurrency` and `resources`.

    Returns:
        One row for each trial, best first.
    """
    from .driver.api import resume_sweep
    from .state.frames import create_trials_frame

    return create_trials_frame(resume_sweep(name, settings, home, _to_observer(progress), address))


def audit(
    name: str | Path,
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    top: int = 3,
    seeds: int = 5,
    home: StorageRoot = None,
    progress: ProgressCallback | None = None,
    address: str | None = None,
) -> pd.DataFrame:
    """Train the best trials and the reference settings on fresh seeds, and score them on test data.

    Args:
        name: A sweep's name or directory.
        overrides: `concurrency`, `resources`, or options that are for the audit only.
        top: The number of finalists.
        seeds: The number of seeds for each.
        home: As for `run`.
        progress: As for `run`.
        address: As for `run`.

    Returns:
        One row for each run of the audit. `analysis.audit` returns the table of their test scores.
    """
    from . import eventlog
    from .driver.api import resume_sweep, start_sweep
    from .planning.audit_plan import plan_audit
    from .state.frames import create_trials_frame
    from .state.ranking import rank_trials

    sweep = eventlog.read_sweep(eventlog.find_sweep_directory(name, home), summary_only=True)
    finalists = [row for row in rank_trials([sweep]) if row.has_rank(sweep.plan.objective)][: max(top, 0)]
    plan, audit_directory, files = plan_audit(sweep, finalists, seeds, overrides or {})
    if files is None:
        return create_trials_frame(resume_sweep(audit_directory, {}, home, _to_observer(progress), address))
    return create_trials_frame(start_sweep(plan, audit_directory, files, _to_observer(progress), address))


def stop(name: str | Path, /, *, home: StorageRoot = None) -> bool:
    """Stop the sweep `name`, on whichever machine it runs, wait for it, and return whether it was running."""
    from . import eventlog
    from .driver.stop_request import request_stop

    return request_stop(eventlog.find_sweep_directory(name, home))


def rescore(
    export_directory: str | Path, /, *, data_root: str | Path | None = None, device: str = "cpu"
) -> dict[str, float]:
    """Compute an export's validation metrics again.

    Args:
        export_directory: A directory that `analysis.export` wrote.
        data_root: The sweep's data, if it has moved.
        device: A torch device.

    Returns:
        The metrics by name.
    """
    import torch

    from sweepyard.trainables.data.datasets import DataRef
    from sweepyard.trainables.inference.export_reader import Export

    from .planning.data_sources import reopen_data

    export = Export(Path(export_directory))
    data = reopen_data(export.method, DataRef(**export.metadata["data"]), str(data_root) if data_root else None)
    return export.compute_validation_metrics(data, torch.device(device))


def sync(name: str | Path, /, *, home: StorageRoot = None) -> None:
    """Send whatever MLflow lacks of the sweep `name`. Raises `ConnectionError` if that fails."""
    from .eventlog import find_sweep_directory
    from .tracking.background_sync import sync_once

    sync_once(find_sweep_directory(name, home), required=True)


def restore(
    name: str | Path,
    /,
    trial: int | None = None,
    *,
    by: str | None = None,
    where: str | Sequence[str] = (),
    home: StorageRoot = None,
    device: str = "cpu",
) -> Trainer[Any]:
    """Load a trial at the epoch that the leaderboard shows, with the code and upstream stages that produced it.

    Args:
        name: A sweep's name or directory.
        trial: A trial's number; by default the first row of the leaderboard.
        by: The ranking metric, as for `analysis.leaderboard`.
        where: Conditions, as for `analysis.leaderboard`.
        home: As for `run`.
        device: A torch device.

    Returns:
        The trial's trainer.
    """
    from .driver.api import restore_executor

    return restore_executor(name, trial, by, where, home, device).trainer


def _to_observer(progress: ProgressCallback | None) -> Observer | None:
    """A `progress` callback receives each event as the JSON object of its stored line."""
    from .eventlog.serialization import encode_event

    return (lambda sweep, event: progress(sweep, encode_event(event))) if progress else None
