"""One run of the driver: from connecting to Ray to the final sync with MLflow."""

import contextlib
import importlib.metadata
import platform
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from sweepyard.search.backends import BACKENDS
from sweepyard.search.backends.ray.session import open_ray_session
from sweepyard.search.backends.resources import ResourceAllocation, allocate_resources
from sweepyard.search.controller.controller import Controller, Observer
from sweepyard.search.eventlog import EventLogWriter
from sweepyard.search.stages.code_files import read_current_code
from sweepyard.search.state.events import DriverEnded, DriverStarted, Event
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.search.tracking.background_sync import sync_in_background
from sweepyard.search.tracking.mlflow_store import MLFLOW_OFFLINE_ENVIRONMENT
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils import ray_private_api
from sweepyard.trainables.utils.environment import override_environment
from sweepyard.trainables.utils.redaction import redact_output

from .stop_request import handle_stop_signals, watch_stop_request

_RECORDED_PACKAGES = ("sweepyard", "torch", "numpy", "ray", "optuna", "mlflow")


def run_driver(
    plan: Plan,
    sweep_directory: StoragePath,
    plan_changes: Mapping[str, Any],
    open_event_log: Callable[[], EventLogWriter],
    observer: Observer | None,
    address: str | None,
) -> SweepState:
    """Run what remains of a sweep on Ray, and return its final state.

    Args:
        plan: The plan, with `plan_changes` applied.
        sweep_directory: The sweep's directory, which need not exist yet.
        plan_changes: The settings that `resume` changes.
        open_event_log: Called only once the plan is known to fit the cluster, so that bad input writes nothing.
        observer: Called after each event.
        address: A Ray cluster to join; by default a local instance is started.
    """
    plan.resolve_secrets()
    stop_event = threading.Event()
    with (
        handle_stop_signals(stop_event),
        redact_output(),
        contextlib.ExitStack() as after_shutdown,
        contextlib.redirect_stdout(sys.stderr),
        override_environment(MLFLOW_OFFLINE_ENVIRONMENT),
        open_ray_session(address) as is_local,
        handle_stop_signals(stop_event),  # Ray has installed its own handler of SIGTERM.
    ):
        resources = _check_cluster(plan, sweep_directory, is_local)
        if is_local:
            after_shutdown.enter_context(ray_private_api.reuse_prestarted_workers())
        if stop_event.is_set():
            raise KeyboardInterrupt
        writer = open_event_log()
        after_shutdown.callback(writer.close)
        start_event = writer.append_event(_create_start_event(resources, plan_changes))
        request_final_sync = after_shutdown.enter_context(sync_in_background(sweep_directory))
        after_shutdown.enter_context(watch_stop_request(sweep_directory, stop_event))
        # After an exception this runs once Ray is down, when no worker can still write to a cache entry.
        cleanup = after_shutdown.enter_context(contextlib.ExitStack())
        cleanup.callback(_end_event_log, writer, observer)
        if observer:
            observer(writer.sweep, start_event)
        controller = Controller(writer, observer)
        cleanup.callback(controller.close)
        BACKENDS.load_entry("ray")().run_jobs(controller, resources, stop_event)
        controller.finalize_sweep()
        cleanup.close()  # No job is running, so MLflow can be synced while Ray shuts down.
        request_final_sync()
    return writer.sweep


def _check_cluster(plan: Plan, sweep_directory: StoragePath, is_local: bool) -> ResourceAllocation:
    """Return the resources of each job. Raises `InputError` if the connected cluster cannot run `plan`."""
    from sweepyard.search.backends.ray.node_checks import check_nodes, list_node_resources

    resources = allocate_resources(plan, list_node_resources())
    if not is_local:
        check_nodes(plan, resources, sweep_directory.parent, read_current_code(plan, sweep_directory))
    return resources


def _create_start_event(resources: ResourceAllocation, plan_changes: Mapping[str, Any]) -> DriverStarted:
    versions = {"python": platform.python_version()} | {name: _get_version(name) for name in _RECORDED_PACKAGES}
    return DriverStarted(
        resources.concurrency, resources.cpu, resources.gpu, resources.memory, dict(plan_changes), versions
    )


def _end_event_log(writer: EventLogWriter, observer: Observer | None) -> None:
    event: Event = DriverEnded()
    try:
        event = writer.append_event(event)
    except OSError:  # The disk is full. Readers treat a log without an active driver as ended.
        writer.sweep.mark_interrupted()
    writer.close()
    if observer:
        observer(writer.sweep, event)


def _get_version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "unknown"
