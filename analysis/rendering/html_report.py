"""The HTML report: a self-contained page without scripts or network requests."""

import base64
import shlex
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jinja2

from sweepyard.analysis.results.audit_summary import list_audit_summaries, load_report_subject
from sweepyard.analysis.results.leaderboard import LeaderboardQuery, build_leaderboards
from sweepyard.analysis.results.sweep_summary import count_trial_statuses, get_sweep_status, measure_compute_usage
from sweepyard.search.state.ranking import RankedTrial, get_best_trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.search.tracking.mlflow_store import read_run_links
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.storage.atomic import check_output_paths, write_outputs
from sweepyard.trainables.storage.layout import get_image_directory
from sweepyard.trainables.utils.interrupts import unwind_on_termination

from .audit_tables import build_audit_tables
from .figures import ReportFigure, draw_figures
from .formatting import format_count, format_duration, format_trial_numbers
from .leaderboard_table import build_leaderboard_table
from .report_ownership import embed_digest, is_unedited_output
from .reproduction import format_reproduction_command
from .tables import Column, Table

TEMPLATE_PATH = Path(__file__).with_name("report.html")
LEADERBOARD_ROW_COUNT = 10
MAX_FAILURE_CAUSE_COUNT = 20
MAX_TRIALS_PER_CAUSE = 8
MAX_CAUSE_LENGTH = 500
MAX_VISUALIZATION_COUNT = 3
MAX_VISUALIZATION_BYTES = 3 * 2**20


@dataclass(frozen=True, kw_only=True)
class _SweepSection:
    """The values that the template shows for one sweep."""

    name: str
    quoted_name: str
    metadata: dict[str, str]
    audit_tables: list[Table]
    figures: list[tuple[ReportFigure, str]]
    """Each figure with its data URL."""
    visualizations: list[tuple[str, str]]
    """The name and the data URL of each image that the best trial saved."""
    failure_table: Table | None
    best_trial_number: int | None
    reproduction_command: str | None


@unwind_on_termination()
def write_report(sweeps: Sequence[SweepState], page_path: Path, figure_directory: Path | None) -> Path:
    """Write the report of `sweeps` to `page_path`, and its figures as PNG and PDF to `figure_directory` if it is set.

    Returns:
        `page_path`.

    Raises:
        InputError: If `page_path` has no HTML suffix, or an output path exists and is not an unedited report file.
    """
    if page_path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"out must end in .html or .htm, got {page_path}")
    is_replaceable = partial(is_unedited_output, page_path=page_path)
    check_output_paths([page_path], is_replaceable)  # Fails before the figures are drawn, which takes seconds.
    figures = {sweep.sweep_id: draw_figures(sweep) for sweep in sweeps}
    contents = {}
    if figure_directory:
        contents = {
            figure_directory / f"{sweep.name}-{figure.name}.{file_format}": figure.to_bytes(file_format)
            for sweep in sweeps
            for figure in figures[sweep.sweep_id]
            for file_format in ("png", "pdf")
        }
    # The page is replaced last, since it identifies the figures of release 0.2.
    contents[page_path] = render_page(sweeps, figures).encode(errors="replace")
    write_outputs({path: embed_digest(content, path) for path, content in contents.items()}, is_replaceable)
    return page_path


def render_sweep_report(sweep: SweepState) -> str:
    """Return the HTML report of `sweep`. For an audit it is that of the audited sweep, if that still exists."""
    subject = load_report_subject(sweep)
    return render_page([subject], {subject.sweep_id: draw_figures(subject)})


def render_page(sweeps: Sequence[SweepState], figures: Mapping[str, list[ReportFigure]]) -> str:
    """Return the HTML report of `sweeps`. `figures` has the figures of each, by sweep ID."""
    run_links = {sweep.name: read_run_links(sweep.directory) for sweep in sweeps}
    leaderboards = []
    for leaderboard in build_leaderboards(sweeps, LeaderboardQuery(LEADERBOARD_ROW_COUNT, baseline=True)):
        row_links = [run_links[row.sweep.name].get(row.trial.number) for row in leaderboard.listed_rows]
        leaderboards.append((build_leaderboard_table(leaderboard), row_links))
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(TEMPLATE_PATH.read_text()).render(
        title=", ".join(sweep.name for sweep in sweeps),
        creation_time=time.strftime("%Y-%m-%d %H:%M"),
        leaderboards=leaderboards,
        sections=[_build_section(sweep, figures[sweep.sweep_id]) for sweep in sweeps],
    )


def _build_section(sweep: SweepState, figures: list[ReportFigure]) -> _SweepSection:
    best_row = get_best_trial(sweep)
    audit_summaries = list_audit_summaries(sweep)
    return _SweepSection(
        name=sweep.name,
        quoted_name=shlex.quote(sweep.name),
        metadata=_describe_sweep(sweep),
        audit_tables=build_audit_tables(audit_summaries[-1]) if audit_summaries else [],
        figures=[(figure, _encode_data_url(figure.to_bytes("svg"), "image/svg+xml")) for figure in figures],
        visualizations=_read_visualizations(best_row) if best_row else [],
        failure_table=_build_failure_table(sweep),
        best_trial_number=best_row.trial.number if best_row else None,
        reproduction_command=format_reproduction_command(sweep, best_row.trial) if best_row else None,
    )


def _describe_sweep(sweep: SweepState) -> dict[str, str]:
    plan = sweep.plan
    metadata = {"Method": f"{plan.title}, preset {plan.preset}" if plan.preset else plan.title}
    if plan.data["fingerprint"]:
        metadata["Data"] = plan.data_label
    metadata["State"] = get_sweep_status(sweep).value
    if status_counts := count_trial_statuses(sweep):
        metadata["State"] += ": " + ", ".join(f"{count:,} {status}" for status, count in status_counts.items())
    max_epochs = format_count(plan.epochs, "epoch")
    metadata["Search"] = f"{plan.searcher} with {plan.scheduler}, up to {max_epochs}, seed {plan.seed}"
    metadata |= _describe_compute_usage(sweep)
    if sweep.starts:
        library_versions = sweep.starts[-1].library_versions
        metadata["Versions"] = ", ".join(f"{name} {version}" for name, version in library_versions.items())
    return metadata


def _describe_compute_usage(sweep: SweepState) -> dict[str, str]:
    usage = measure_compute_usage(sweep)
    metadata = {"Compute": f"{format_duration(usage.trial_seconds)} in {format_count(usage.epoch_count, 'epoch')}"}
    savings = []
    if usage.pruned_count:
        pruned_trials = format_count(usage.pruned_count, "trial")
        savings.append(f"about {format_duration(usage.seconds_saved_by_pruning)} by stopping {pruned_trials} early")
    if sweep.stages:
        metadata["Compute"] += f", and {format_duration(usage.stage_seconds)} in upstream stages"
        savings.append(f"{format_duration(usage.seconds_saved_by_caching)} by sharing upstream stages")
    if savings:
        metadata["Saved"] = ", and ".join(savings)
    return metadata


def _read_visualizations(row: RankedTrial) -> list[tuple[str, str]]:
    assert row.result is not None
    image_directory = get_image_directory(row.sweep.get_trial_directory(row.trial), row.result.epoch)
    return [
        (file.name.removesuffix(".png"), _encode_data_url(file.path.read_bytes(), "image/png"))
        for file in storage.list_files(image_directory)[:MAX_VISUALIZATION_COUNT]
        if file.name.endswith(".png") and file.size <= MAX_VISUALIZATION_BYTES
    ]


def _build_failure_table(sweep: SweepState) -> Table | None:
    trial_numbers: dict[str, list[int]] = defaultdict(list)
    for trial in sweep.trials:
        if trial.status in (Status.FAILED, Status.DIVERGED):
            trial_numbers[trial.error or "diverged: a metric was not finite"].append(trial.number)
    if not trial_numbers:
        return None
    causes = sorted(trial_numbers, key=lambda cause: -len(trial_numbers[cause]))[:MAX_FAILURE_CAUSE_COUNT]
    trial_cells = [format_trial_numbers(trial_numbers[cause], MAX_TRIALS_PER_CAUSE) for cause in causes]
    columns = [
        Column("count", [str(len(trial_numbers[cause])) for cause in causes]),
        Column("trials", trial_cells, is_numeric=False),
        Column("cause", [cause[:MAX_CAUSE_LENGTH] for cause in causes], is_numeric=False),
    ]
    omitted_count = len(trial_numbers) - len(causes)
    return Table("Failures by cause", columns, f"{omitted_count} rarer causes are left out." if omitted_count else "")


def _encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
