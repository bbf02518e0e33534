"""Progress output on standard error while a driver runs: a live table on a terminal, and log lines otherwise."""

import contextlib
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import override

from rich.console import Console, Group
from rich.live import Live

from sweepyard.analysis.rendering.formatting import format_method_and_data
from sweepyard.search.state.events import (
    DriverEnded,
    DriverStarted,
    EpochCompleted,
    Event,
    RunEvent,
    TrialRewound,
    TrialTested,
)
from sweepyard.search.state.ranking import rank_trials
from sweepyard.search.state.runs import Run, Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState

from .layout import create_text
from .sweep_views import format_headline, format_metrics, format_params, render_stage_table, render_trial_table
from .terminal import print_status

MIN_LOG_INTERVAL_SECONDS = 5
"""The minimum time between a log line about a job and the next line about one of its epochs."""
SLOW_RENDER_SECONDS = 0.01
RENDER_INTERVAL_FACTOR = 20
"""After a slow render, the next one waits for this multiple of its duration, since rendering blocks the controller."""
MAX_STAGE_ROW_COUNT = 6
MIN_TRIAL_ROW_COUNT = 3
RESERVED_LINE_COUNT = 9
"""The terminal lines that the headline, the table headings and the margins occupy."""


class ProgressReporter(ABC):
    """An observer of the controller. `sweep` is None until the first event."""

    def __init__(self) -> None:
        self.sweep: SweepState | None = None

    def __call__(self, sweep: SweepState, event: Event) -> None:
        self.sweep = sweep
        if isinstance(event, DriverStarted):
            print_status(_format_driver_start(sweep, event))
        self.handle_event(sweep, event)

    @abstractmethod
    def handle_event(self, sweep: SweepState, event: Event) -> None:
        """Show `event`, which has already been applied to `sweep`."""


class LogReporter(ProgressReporter):
    """Prints a line for each change of status, and rate-limited lines for epochs."""

    def __init__(self) -> None:
        super().__init__()
        self._last_log_times: dict[str, float] = {}

    @override
    def handle_event(self, sweep: SweepState, event: Event) -> None:
        if isinstance(event, DriverEnded):
            print_status(format_headline(sweep))
        elif isinstance(event, RunEvent):
            run = sweep.get_run(event.job_id)
            if run.status is Status.PENDING and not run.error:
                return
            is_rate_limited = isinstance(event, EpochCompleted) and run.status is Status.RUNNING
            if is_rate_limited and event.time - self._last_log_times.get(run.label, 0) < MIN_LOG_INTERVAL_SECONDS:
                return
            self._last_log_times[run.label] = event.time
            print_status(f"{time.strftime('%H:%M:%S')} {run.label} {_format_event(sweep, run, event)}")


class LiveTableReporter(ProgressReporter):
    """Redraws a table of the running trials and the best other trials, as many as fit the terminal."""

    def __init__(self) -> None:
        super().__init__()
        self._live = Live(console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
        self._next_render_time = 0.0

    @override
    def handle_event(self, sweep: SweepState, event: Event) -> None:
        start_time = time.monotonic()
        if start_time >= self._next_render_time or isinstance(event, DriverEnded):
            self._live.update(self._render_tables(sweep))
            duration = time.monotonic() - start_time
            is_slow = duration > SLOW_RENDER_SECONDS
            self._next_render_time = start_time + RENDER_INTERVAL_FACTOR * duration if is_slow else 0.0
        if isinstance(event, DriverStarted):
            self._live.start(refresh=True)
        elif isinstance(event, DriverEnded):
            self.close()

    def close(self) -> None:
        """Stop redrawing and restore the cursor. It can be called repeatedly."""
        with contextlib.suppress(OSError):
            self._live.stop()

    def _render_tables(self, sweep: SweepState) -> Group:
        stages = sorted(sweep.stages.values(), key=_is_idle)[:MAX_STAGE_ROW_COUNT]
        row_count = max(self._live.console.height - len(stages) - RESERVED_LINE_COUNT, MIN_TRIAL_ROW_COUNT)
        trials = sorted((row.trial for row in rank_trials([sweep])), key=_is_idle)[:row_count]
        trial_table = render_trial_table(sweep, sorted(trials, key=lambda trial: trial.number), include_options=False)
        stage_table = Group(render_stage_table(stages), "") if stages else Group()
        return Group(create_text(format_headline(sweep), "bold"), stage_table, trial_table, "")


@contextlib.contextmanager
def open_progress_reporter() -> Iterator[ProgressReporter]:
    """Yield a live table if standard error is a terminal that can be redrawn, and a log reporter otherwise."""
    if not sys.stderr.isatty() or Console(stderr=True).is_dumb_terminal:
        yield LogReporter()
        return
    with contextlib.closing(LiveTableReporter()) as reporter:
        yield reporter


def _is_idle(run: Run) -> bool:
    return run.status is not Status.RUNNING


def _format_driver_start(sweep: SweepState, event: DriverStarted) -> str:
    plan = sweep.plan
    trials = "trials" if plan.has_time_bound else f"{plan.trials} trials"
    resources = f"{event.cpu:g} CPU"
    if event.gpu:
        resources += f" and {event.gpu:g} GPU"
    return (
        f"{sweep.name}: {format_method_and_data(plan)}; {trials} of up to {plan.epochs} epochs, "
        f"searcher {plan.searcher}, scheduler {plan.scheduler}; "
        f"{event.concurrency} at a time, each with {resources}"
    )


def _format_event(sweep: SweepState, run: Run, event: Event) -> str:
    match event:
        case TrialRewound():
            return f"is trained again from epoch {event.to_epoch}: {run.error}"
        case TrialTested():
            return f"on test data: {format_metrics(event.metrics)}"
        case EpochCompleted():
            return _format_epoch(sweep, run, event)
        case _:
            return _format_status_change(run)


def _format_epoch(sweep: SweepState, run: Run, event: EpochCompleted) -> str:
    text = f"at epoch {run.epoch}" if run.status is Status.RUNNING else f"{run.status.value} at epoch {run.epoch}"
    if not event.metrics:
        return text
    objective_values = {name: event.metrics[name] for name in sweep.plan.objectives if name in event.metrics}
    return f"{text}: {format_metrics(objective_values or event.metrics)}"


def _format_status_change(run: Run) -> str:
    match run.status:
        case Status.RUNNING:
            text = f"continues from epoch {run.epoch}" if run.epoch else "starts"
            return f"{text}: {format_params(run.params)}" if isinstance(run, Trial) and run.params else text
        case Status.PENDING:
            return f"will be retried: {run.error}"
        case Status.WAITING:
            return "is being trained by another sweep"
        case Status.CACHED:
            return "is cached"
        case _:
            return run.status.value
