"""The handlers of `run`, `resume`, `audit` and `stop`."""

from collections.abc import Callable

from sweepyard.analysis.rendering.result_tables import build_result_tables
from sweepyard.analysis.results.audit_summary import get_audited_sweep_name, select_finalists
from sweepyard.analysis.results.leaderboard import LeaderboardQuery
from sweepyard.analysis.results.loading import load_sweep
from sweepyard.analysis.results.sweep_summary import SweepStatus, get_sweep_status, has_succeeded
from sweepyard.search import eventlog
from sweepyard.search.controller.controller import Observer
from sweepyard.search.driver import api
from sweepyard.search.driver.detach import check_job_secrets, detach_driver
from sweepyard.search.driver.stop_request import request_stop
from sweepyard.search.planning.plan_changes import compute_plan_changes
from sweepyard.search.planning.settings import parse_overrides
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import InputError
from sweepyard.trainables.storage import StoragePath

from .exit_status import ExitStatus
from .layout import print_tables
from .progress import open_progress_reporter
from .sweep_views import format_failures
from .terminal import format_command, print_os_error, print_status, print_yaml, suggest_command


def run_sweep(target: str, overrides: list[str], dry_run: bool, address: str | None, detach: bool) -> ExitStatus:
    """Start a sweep of `target`, a method or a sweep file. With `dry_run`, only print its plan."""
    settings = parse_overrides(overrides)
    if dry_run:
        from sweepyard.search.planning.dry_run import describe_dry_run

        print_yaml(describe_dry_run(target, settings, eventlog.resolve_storage_root()))
        print_status("Nothing was started. Next: the same command without --dry-run")
        return ExitStatus.SUCCESS
    plan, sweep_directory, initial_files = api.prepare_sweep(target, settings, None)
    return _start_sweep(plan, sweep_directory, initial_files, address, detach)


def resume_sweep(name: str, overrides: list[str], address: str | None, detach: bool) -> ExitStatus:
    """Resume the sweep `name`, with the changes to its budget or resources in `overrides`."""
    settings = parse_overrides(overrides)
    if not detach:
        return _run_in_foreground(lambda observer: api.resume_sweep(name, settings, None, observer, address))
    sweep = load_sweep(name)
    if sweep.is_running:
        raise InputError(f"{sweep.name} is already running; see 'sweepyard status'")
    if not api.has_work(sweep, compute_plan_changes(sweep.plan, settings)):
        return _print_outcome(sweep, "table")
    check_job_secrets(sweep.plan, address)
    return _run_in_background(sweep.directory, overrides, address)


def audit_sweep(
    name: str,
    overrides: list[str],
    top: int,
    seed_count: int,
    where: list[str],
    group_by: str | None,
    output_format: str,
    address: str | None,
    detach: bool,
) -> ExitStatus:
    """Audit the `top` trials of the sweep `name`. An existing audit with the same settings is resumed instead."""
    from sweepyard.search.planning.audit_plan import plan_audit

    sweep = load_sweep(name)
    settings = parse_overrides(overrides)
    finalists = select_finalists(sweep, LeaderboardQuery(top, where=where, group_by=group_by))
    plan, audit_directory, initial_files = plan_audit(sweep, finalists, seed_count, settings)
    if initial_files is not None:
        return _start_sweep(plan, audit_directory, initial_files, address, detach, output_format)
    # The existing audit already has the `config` overrides, which `resume` does not accept.
    resource_overrides = [override for override in overrides if not override.startswith("config")]
    if detach:
        return resume_sweep(str(audit_directory), resource_overrides, address, detach)
    resource_settings = {key: value for key, value in settings.items() if not key.startswith("config")}
    return _run_in_foreground(
        lambda observer: api.resume_sweep(audit_directory, resource_settings, None, observer, address), output_format
    )


def stop_sweep(name: str) -> None:
    """Stop the driver of the sweep `name`, if it has one, and wait until it has exited."""
    sweep_directory = eventlog.find_sweep_directory(name)
    if request_stop(sweep_directory):
        print_status(f"{sweep_directory.name} has stopped.")
    else:
        print_status(f"{sweep_directory.name} is not running.")
    suggest_command("resume", sweep_directory.name)


def _start_sweep(
    plan: Plan,
    sweep_directory: StoragePath,
    initial_files: eventlog.InitialFiles,
    address: str | None,
    detach: bool,
    output_format: str = "table",
) -> ExitStatus:
    if not detach:
        return _run_in_foreground(
            lambda observer: api.start_sweep(plan, sweep_directory, initial_files, observer, address), output_format
        )
    check_job_secrets(plan, address)
    eventlog.create_sweep_directory(sweep_directory, plan, initial_files)
    return _run_in_background(sweep_directory, [], address)


def _run_in_background(sweep_directory: StoragePath, overrides: list[str], address: str | None) -> ExitStatus:
    name = sweep_directory.name
    log_description = detach_driver(sweep_directory, overrides, address)
    print_status(f"{name} is running in the background; {log_description}.")
    print(name)
    print_status(f"Next: {format_command('status', name)}, or {format_command('stop', name)}")
    return ExitStatus.SUCCESS


def _run_in_foreground(run_driver: Callable[[Observer], SweepState], output_format: str = "table") -> ExitStatus:
    """Call `run_driver` with a progress reporter, and print the outcome, also if the driver is interrupted."""
    with open_progress_reporter() as reporter:
        try:
            sweep = run_driver(reporter)
        except (KeyboardInterrupt, OSError) as error:
            if reporter.sweep is None:
                raise
            if isinstance(error, OSError):
                print_os_error(error)
            sweep = reporter.sweep
    return _print_outcome(sweep, output_format)


def _print_outcome(sweep: SweepState, output_format: str) -> ExitStatus:
    if tables := build_result_tables(sweep):
        print_tables(tables, output_format)
    for line in format_failures(sweep):
        print_status(line)
    if sweep.is_complete():
        suggest_command("report", get_audited_sweep_name(sweep) or sweep.name)
    elif get_sweep_status(sweep) is SweepStatus.FAILED:
        print_status(f"Retry with: {format_command('resume', sweep.name)}")
    else:
        print_status(f"Interrupted. Continue with: {format_command('resume', sweep.name)}")
    return ExitStatus.SUCCESS if has_succeeded(sweep) else ExitStatus.FAILURE
