"""Terminal views of sweeps, their trials and their upstream stages."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table

from sweepyard.analysis.rendering.formatting import format_duration, format_metric, format_trial_numbers, format_value
from sweepyard.analysis.results.sweep_summary import build_overview
from sweepyard.search.state.runs import StageRun, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState

from .layout import create_table, create_text

MAX_TRIAL_ROW_COUNT = 200
MAX_TRIALS_PER_ERROR = 20
MAX_INLINE_METRIC_COUNT = 3


def render_sweep_list(overviews: Sequence[Mapping[str, Any]]) -> Table:
    """Return a table with a row for each of `overviews`, which come from `build_overview`."""
    rows = [
        [
            overview["name"],
            _format_method(overview),
            overview["state"],
            _format_trial_counts(overview),
            _format_best_scores(overview),
        ]
        for overview in overviews
    ]
    return create_table(["sweep", "method", "state", "trials", "best"], rows)


def render_sweep_status(sweep: SweepState) -> Iterator[RenderableType]:
    """Yield the output of `status NAME`."""
    yield create_text(format_headline(sweep), "bold")
    for stage, source in sweep.plan.use.items():
        yield f"{stage} comes from {source['source']}"
    if sweep.stages:
        yield render_stage_table(list(sweep.stages.values()))
        yield ""
    yield render_trial_table(sweep, sweep.trials[-MAX_TRIAL_ROW_COUNT:], include_options=True)
    if len(sweep.trials) > MAX_TRIAL_ROW_COUNT:
        yield f"These are the last {MAX_TRIAL_ROW_COUNT} trials; --json has all."
    yield from format_failures(sweep)


def render_stage_table(runs: Sequence[StageRun]) -> Table:
    """Return a table with the progress and the latest metrics of each stage in `runs`."""
    rows = [
        [
            run.stage,
            run.key[:8],
            run.status.value,
            f"{run.epoch}/{run.epochs}",
            format_duration(run.seconds),
            format_metrics(run.results[-1].metrics) if run.results else "",
        ]
        for run in runs
    ]
    return create_table(["stage", "key", "status", "epoch", "time", "latest"], rows, numeric_headings=["epoch", "time"])


def render_trial_table(sweep: SweepState, trials: Sequence[Trial], *, include_options: bool) -> Table:
    """Return a table with the progress and the best value of each objective for each of `trials`."""
    objectives = list(sweep.plan.objectives)
    headings = ["trial", "status", "epoch", "time", *objectives]
    if include_options:
        headings.append("options")
    rows = []
    for trial in trials:
        row = [
            str(trial.number),
            trial.status.value,
            f"{trial.epoch}/{sweep.plan.epochs}",
            format_duration(trial.seconds),
        ]
        for name in objectives:
            row.append(format_metric(trial.best_results[name].metrics[name] if trial.best_results else None))
        if include_options:
            row.append(format_params(trial.params))
        rows.append(row)
    return create_table(headings, rows, numeric_headings=["trial", "epoch", "time", *objectives])


def format_headline(sweep: SweepState) -> str:
    """Return one line with the method, the status, the trial counts and the best score of `sweep`."""
    overview = build_overview(sweep)
    headline = f"{sweep.name} ({_format_method(overview)}): {overview['state']}; {_format_trial_counts(overview)}"
    if best_record := overview["best"]:
        objective = sweep.plan.objective
        best_score = format_metric(best_record["metrics"][objective])
        headline += f"; best {objective} {best_score} (trial {best_record['trial']})"
    return headline


def format_failures(sweep: SweepState) -> Iterator[str]:
    """Yield a line for each distinct error of the failed trials, and one for the frame that raised it."""
    trials_by_error = defaultdict(list)
    for trial in sweep.trials:
        if trial.status is Status.FAILED:
            trials_by_error[trial.error].append(trial)
    for error, trials in trials_by_error.items():
        noun = "Trials" if len(trials) > 1 else "Trial"
        numbers = format_trial_numbers([trial.number for trial in trials], MAX_TRIALS_PER_ERROR)
        yield f"{noun} {numbers} failed: {error}"
        if frames := [line for line in (trials[0].traceback or "").splitlines() if line.startswith('  File "')]:
            yield f"  at {frames[-1].strip()}; 'sweepyard status NAME --json' has the whole traceback"


def format_params(params: Mapping[str, Any]) -> str:
    """Format `params` as `name=value` pairs."""
    return " ".join(f"{name}={format_value(value)}" for name, value in params.items())


def format_metrics(metrics: Mapping[str, float | None]) -> str:
    """Format the first `MAX_INLINE_METRIC_COUNT` of `metrics` as `name=value` pairs."""
    items = list(metrics.items())[:MAX_INLINE_METRIC_COUNT]
    return " ".join(f"{name}={format_metric(value)}" for name, value in items)


def _format_method(overview: Mapping[str, Any]) -> str:
    return overview["method"] if overview["data"] == "none" else f"{overview['method']} on {overview['data']}"


def _format_trial_counts(overview: Mapping[str, Any]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in overview["counts"].items())
    planned_count = "as many as fit the time" if overview["timed"] else overview["planned_trials"]
    return f"{counts or 0} of {planned_count}"


def _format_best_scores(overview: Mapping[str, Any]) -> str:
    if not overview["best"]:
        return "-"
    metrics = overview["best"]["metrics"]
    return ", ".join(f"{name} {format_metric(metrics[name])}" for name in overview["objectives"])
