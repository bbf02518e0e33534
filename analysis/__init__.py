"""The Python API for reading results from event logs. Only `export` imports torch, and nothing imports Ray."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepyard.search import eventlog
from sweepyard.search.eventlog import StorageRoot, SweepLocator
from sweepyard.search.state.frames import create_frame

from .results.leaderboard import LeaderboardQuery, build_leaderboards
from .results.loading import load_sweep, load_sweeps
from .results.sweep_summary import list_trial_records

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["audit", "curves", "export", "leaderboard", "report", "status"]


def leaderboard(
    *names: SweepLocator,
    top: int | None = 5,
    by: str | None = None,
    where: str | Sequence[str] = (),
    group_by: str | None = None,
    pareto: bool = False,
    baseline: bool = False,
    home: StorageRoot = None,
) -> pd.DataFrame:
    """Rank the trials of one or more sweeps. Sweeps that are scored differently are ranked in separate groups.

    Args:
        names: The names or paths of the sweeps.
        top: The number of trials to list for each group, or None for all.
        by: The ranking metric; by default the first objective.
        where: Conditions on metrics, options or `status`, such as `psnr>=35`.
        group_by: An option. Only the best trial for each of its values is listed.
        pareto: Whether to list only the Pareto-optimal trials.
        baseline: Whether to list the reference trial even if it is not among the `top`.
        home: The storage root; by default `$SWEEPYARD_HOME`.

    Returns:
        A row for each listed trial, with a column for each metric and each `config.<option>`.
    """
    conditions = [where] if isinstance(where, str) else where
    query = LeaderboardQuery(top, by, conditions, group_by, pareto, baseline)
    leaderboards = build_leaderboards(load_sweeps(names, home), query)
    return create_frame(record for group in leaderboards for record in group.to_records())


def audit(name: SweepLocator, *, home: StorageRoot = None) -> pd.DataFrame:
    """Return the latest audit of the sweep `name`, with a row for each finalist and test metric.

    Raises:
        InputError: If the sweep has no audit.
    """
    from .results.audit_summary import get_latest_audit

    return create_frame(get_latest_audit(load_sweep(name, home)).to_records())


def report(*names: SweepLocator, out: str | Path, figures: str | Path | None = None, home: StorageRoot = None) -> Path:
    """Write a self-contained HTML report of one or more sweeps, and return its path.

    Args:
        names: The names or paths of the sweeps.
        out: The path of the page, which must end in `.html`.
        figures: A directory to which each figure is also written, as PNG and PDF.
        home: The storage root; by default `$SWEEPYARD_HOME`.
    """
    from .rendering.html_report import write_report

    return write_report(load_sweeps(names, home), Path(out), Path(figures) if figures else None)


def export(
    name: SweepLocator,
    out: str | Path,
    *,
    trial: int | None = None,
    by: str | None = None,
    where: str | Sequence[str] = (),
    register: str | None = None,
    home: StorageRoot = None,
) -> dict[str, Any]:
    """Export a trial's weights, options and upstream stages, at the epoch that the leaderboard shows.

    Args:
        name: The name or path of the sweep.
        out: The output directory, which must be new or empty.
        trial: The trial number; by default that of the best trial.
        by: The ranking metric, as for `leaderboard`.
        where: Conditions, as for `leaderboard`.
        register: A model name under which the export is also registered in MLflow.
        home: The storage root; by default `$SWEEPYARD_HOME`.

    Returns:
        The contents of `export.json`, and the model's `uri` if it was registered.
    """
    from sweepyard.search.state.selection import select_result
    from sweepyard.search.tracking.model_registry import register_model

    from .exporting import export_trial

    sweep = load_sweep(name, home)
    output_directory = Path(out).expanduser()
    metadata = export_trial(select_result(sweep, trial, by, where), output_directory)
    if register:
        metadata["uri"] = register_model(sweep.directory.parent, output_directory, register)
    return metadata


def status(name: SweepLocator, *, home: StorageRoot = None) -> pd.DataFrame:
    """Return a row for each trial of the sweep `name`, in order of creation, with the cause of any failure."""
    return create_frame(list_trial_records(load_sweep(name, home)))


def curves(name: SweepLocator, *, home: StorageRoot = None) -> pd.DataFrame:
    """Return a row for each epoch of each trial of the sweep `name`, with a column for each metric."""
    sweep = eventlog.read_sweep(eventlog.find_sweep_directory(name, home))
    return create_frame(
        {"trial": trial.number, "epoch": result.epoch, "seconds": result.seconds, "metrics": result.metrics}
        for trial in sweep.trials
        for result in trial.results
    )
