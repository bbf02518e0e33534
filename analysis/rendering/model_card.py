"""The model card of an export, in Markdown."""

from collections.abc import Mapping
from typing import Any

from sweepyard.analysis.results.audit_summary import list_audit_summaries
from sweepyard.search.state.ranking import RankedTrial
from sweepyard.search.state.status import Status

from .audit_tables import build_finalist_table
from .formatting import format_metric, format_value
from .table_formats import escape_markdown, render_markdown
from .tables import Column, Table


def render_model_card(row: RankedTrial, status: Status, options: Mapping[str, Any], *, has_applier: bool) -> str:
    """Return the `README.md` of an export.

    Args:
        row: The exported trial and result.
        status: The status that the export records for the trial.
        options: The options of the exported stage.
        has_applier: Whether `sweepyard apply` can run the export.
    """
    sweep, trial, result, _ = row
    assert result is not None
    plan = sweep.plan
    title = f"{plan.title}: trial {trial.number} of {sweep.name}"
    origin = f"Epoch {result.epoch} of {plan.epochs}, seed {trial.seed}"
    if plan.data["fingerprint"]:
        origin += f", trained on {plan.data_label}"
    blocks = [f"# {escape_markdown(title)}", escape_markdown(f"{origin}. Its data's terms may bind it too.")]
    if status in (Status.FAILED, Status.DIVERGED):
        blocks.append(f"**The trial {status.value} after this epoch, and has no rank in the leaderboard.**")
    if has_applier:
        blocks.append("```sh\nsweepyard apply EXPORT_DIRECTORY IMAGES --out RESULTS\n```")
    scores = {name: format_metric(value) for name, value in result.metrics.items() if not name.startswith("train_")}
    option_values = {name: format_value(value) for name, value in options.items()}
    blocks += [
        "## Scores",
        _render_mapping(
            scores, "Validation scores", "metric", "The trial was chosen for them, so they are optimistic."
        ),
        _render_latest_audit(row),
        "## Settings",
        _render_mapping(option_values, "Options", "option", "export.json has those of its upstream stages."),
    ]
    return "\n\n".join(blocks) + "\n"


def _render_mapping(values: Mapping[str, str], title: str, key_heading: str, caption: str) -> str:
    columns = [Column(key_heading, list(values), is_numeric=False), Column("value", list(values.values()))]
    return render_markdown([Table(title, columns, caption)])


def _render_latest_audit(row: RankedTrial) -> str:
    for summary in reversed(list_audit_summaries(row.sweep)):
        if any(finalist.source is row.trial for finalist in summary.finalists):
            return render_markdown([build_finalist_table(summary)])
    return "It has not been audited on test data."
