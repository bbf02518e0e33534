"""The tables of an audit."""

from sweepyard.analysis.results.audit_summary import AuditSummary
from sweepyard.analysis.results.code_labels import get_code_label, has_multiple_versions
from sweepyard.analysis.results.statistics import Estimate
from sweepyard.search.state.ranking import OPTION_PREFIX

from .formatting import format_count, format_method_and_data, format_metric
from .tables import Column, Table, build_boolean_column, build_option_columns, qualify_headings


def build_audit_tables(summary: AuditSummary) -> list[Table]:
    """Return the table of the finalists, and a table of all test metrics if the first does not show them all."""
    tables = [build_finalist_table(summary)]
    if len(summary.metrics) > len(summary.plan.scored_metrics):
        tables.append(_build_metric_table(summary))
    return tables


def build_finalist_table(summary: AuditSummary) -> Table:
    """Return a table with a row for each finalist, and a column for each objective and constrained metric."""
    plan = summary.plan
    finalists = summary.finalists
    records = summary.to_records()
    objective_records = [record for record in records if record["metric"] == plan.objective]
    columns = [
        Column("trial", [finalist.label for finalist in finalists]),
        Column("seeds", [str(record["seeds"]) for record in objective_records]),
        *(
            Column(f"test {name}", [_format_estimate(finalist.estimate_metric(name)) for finalist in finalists])
            for name in plan.scored_metrics
        ),
        build_boolean_column("tied for best", summary.tie_mask),
        Column("search score", [format_metric(record["search_score"]) for record in objective_records]),
        Column("fresh validation", [format_metric(record["fresh_validation"]) for record in objective_records]),
        Column("gap", [format_metric(record["gap"]) for record in objective_records]),
    ]
    code_versions = [summary.list_code_versions(finalist) for finalist in finalists]
    mixes_code_versions = has_multiple_versions(code_versions)
    if mixes_code_versions:
        columns.append(Column("code", [get_code_label(versions) for versions in code_versions], is_numeric=False))
    configs = [finalist.params for finalist in finalists]
    varied_names = [name for name in plan.space if len({repr(config.get(name)) for config in configs}) > 1]
    columns += qualify_headings(build_option_columns(varied_names, configs), OPTION_PREFIX, columns)
    title = f"Audit of {summary.sweep.name}: {format_method_and_data(plan)}"
    return Table(title, columns, _format_caption(summary, mixes_code_versions), records)


def _build_metric_table(summary: AuditSummary) -> Table:
    columns = [Column("test metric", summary.metrics, is_numeric=False)]
    for finalist in summary.finalists:
        cells = [_format_estimate(finalist.estimate_metric(name)) for name in summary.metrics]
        columns.append(Column(f"trial {finalist.label}", cells))
    return Table(f"All test metrics of {summary.sweep.name}", columns, "Means with 95% intervals over the seeds.")


def _format_caption(summary: AuditSummary, mixes_code_versions: bool) -> str:
    objective = summary.plan.objective
    seeds = format_count(summary.plan.trials // len(summary.finalists), "fresh seed")
    sentences = [
        f"Each was trained again on {seeds}, and scored once on test data at its best validation epoch.",
        f"Figures are means with 95% intervals over the seeds. The gap is test {objective} minus the search score.",
    ]
    if not summary.audit.is_complete():
        sentences.append("The audit is not finished.")
    if summary.number > 1:
        sentences.append(f"This is audit {summary.number} of the sweep on the same test data.")
    for finalist in summary.finalists:
        sentences += [f"Trial {finalist.label}: {flag}." for flag in finalist.list_flags()]
    if mixes_code_versions:
        sentences.append("The search and the audit ran different versions of the code; see the code column.")
    for stage in summary.list_changed_stages():
        sentences.append(f"Stage {stage} was trained again for the audit, and its weights differ from the search's.")
    return " ".join(sentences)


def _format_estimate(estimate: Estimate | None) -> str:
    if estimate is None:
        return "-"
    if estimate.margin is None:
        return format_metric(estimate.mean)
    return f"{format_metric(estimate.mean)} ± {format_metric(estimate.margin)}"
