"""The handlers of `status`, `leaderboard`, `report`, `export` and `apply`.

Only the dependencies of `status` and `leaderboard` are imported at the top, so that those two start quickly.
"""

import os
import shlex
from pathlib import Path

from sweepyard import analysis
from sweepyard.analysis.rendering.formatting import format_count
from sweepyard.analysis.rendering.leaderboard_table import build_leaderboard_table
from sweepyard.analysis.results.leaderboard import LeaderboardQuery, build_leaderboards
from sweepyard.analysis.results.loading import load_sweep, load_sweeps
from sweepyard.analysis.results.sweep_summary import SweepStatus, build_details, build_overview, get_sweep_status
from sweepyard.search import eventlog
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError

from .layout import print_renderables, print_tables
from .sweep_views import render_sweep_list, render_sweep_status
from .terminal import print_json, print_status, suggest_command


def show_status(name: str | None, as_json: bool) -> None:
    """Print the progress of the sweep `name`, or a list of all sweeps if it is None."""
    if name is None:
        _show_sweep_list(as_json)
        return
    sweep = load_sweep(name)
    if as_json:
        print_json(build_details(sweep))
        return
    print_renderables(*render_sweep_status(sweep))
    is_resumable = get_sweep_status(sweep) in (SweepStatus.FAILED, SweepStatus.INTERRUPTED)
    suggest_command("resume" if is_resumable else "leaderboard", sweep.name)


def show_leaderboard(
    names: list[str],
    top: int,
    by: str | None,
    where: list[str],
    group_by: str | None,
    pareto: bool,
    baseline: bool | None,
    output_format: str,
) -> None:
    """Print the leaderboards of the sweeps in `names`. If `baseline` is None, `output_format` determines it."""
    if baseline is None:
        baseline = output_format not in ("json", "csv")
    leaderboards = build_leaderboards(load_sweeps(names), LeaderboardQuery(top, by, where, group_by, pareto, baseline))
    tables = [build_leaderboard_table(leaderboard, compact=output_format == "latex") for leaderboard in leaderboards]
    print_tables(tables, output_format)
    if len(leaderboards) > 1:
        print_status("These sweeps differ in stage, data, objectives or scoring protocol, so they are ranked apart.")
    if output_format == "table":
        suggest_command("audit", names[0])


def write_html_report(names: list[str], output_path: str | None, figure_directory: str | None) -> None:
    """Write the report of the sweeps in `names` with its figure files, and print the path of the page."""
    from sweepyard.analysis.rendering.html_report import write_report

    sweeps = load_sweeps(names)
    page_path = Path(output_path or f"{sweeps[0].name}.html").expanduser()
    default_directory = page_path.parent / f"{page_path.stem}-figures"
    resolved_directory = Path(figure_directory).expanduser() if figure_directory else default_directory
    print(write_report(sweeps, page_path, resolved_directory))
    print_status(f"Its figures are also in {resolved_directory}, as PNG and PDF.")
    suggest_command("export", names[0], "--out", "model")


def export_model(
    name: str, output_directory: str, trial_number: int | None, by: str | None, where: list[str], model_name: str | None
) -> None:
    """Export a trial of the sweep `name`, and register it in MLflow if `model_name` is set."""
    metadata = analysis.export(name, output_directory, trial=trial_number, by=by, where=where, register=model_name)
    print(output_directory)
    message = f"Exported trial {metadata['trial']} at epoch {metadata['epoch']}."
    if model_name:
        message += f" In MLflow it is {metadata['uri']}."
    print_status(message)
    status = Status(metadata["status"])
    if status in (Status.FAILED, Status.DIVERGED):
        print_status(f"Trial {metadata['trial']} {status.value} after that epoch, and has no rank in the leaderboard.")
    suggest_command("apply", output_directory, "IMAGES", "--out", "results")


def apply_model(export_directory: str, inputs: list[str], output_directory: str) -> None:
    """Run an export on images, and print a JSON record for each. An input `key=value` that is no path is a setting."""
    from sweepyard.trainables.inference.apply_export import RESULTS_FILE, apply_export

    settings = {}
    input_paths = []
    for argument in inputs:
        if "=" in argument and not os.path.exists(argument):  # noqa: PTH110
            key, _, value = argument.partition("=")
            settings[key] = value
        else:
            input_paths.append(Path(argument).expanduser())
    records = apply_export(Path(export_directory), input_paths, Path(output_directory).expanduser(), settings)
    print_json(records)
    results_path = shlex.quote(str(Path(output_directory, RESULTS_FILE)))
    print_status(f"Processed {format_count(len(records), 'image')}. Next: see {results_path}")


def _show_sweep_list(as_json: bool) -> None:
    storage_root = eventlog.resolve_storage_root()
    overviews = []
    for directory in eventlog.list_sweep_directories(storage_root):
        try:
            overviews.append(build_overview(eventlog.read_sweep(directory, summary_only=True)))
        except InputError as error:  # One damaged event log must not hide the other sweeps.
            print_status(str(error))
    if as_json:
        print_json(overviews)
    elif overviews:
        print_renderables(render_sweep_list(overviews))
        suggest_command("status", "NAME")
    else:
        print_renderables(f"No sweeps in {storage_root}.")
        suggest_command("run", "pni")
