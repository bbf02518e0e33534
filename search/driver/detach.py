"""Running a sweep's driver in a background process or as a Ray job, so that it outlives the terminal."""

import contextlib
import importlib.metadata
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sweepyard.search import eventlog
from sweepyard.search.backends.ray.session import get_join_environment
from sweepyard.search.state.plan import Plan
from sweepyard.spaces import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.storage import StoragePath
from sweepyard.trainables.utils.environment import override_environment
from sweepyard.trainables.utils.redaction import redact_credentials
from sweepyard.trainables.utils.secret_references import GENERATED_PREFIX, list_references

_START_TIMEOUT_SECONDS = 300
_POLL_SECONDS = 0.2
_MAX_OUTPUT_LENGTH = 600


class _DetachedDriver(NamedTuple):
    description: str
    """Where its output goes, for the user."""
    get_final_output: Callable[[], str | None]
    """Returns its output once it has exited, and None before."""


def check_job_secrets(plan: Plan, address: str | None) -> None:
    """Raise `InputError` if `plan` refers to a credential saved on this machine, which a job at `address` lacks."""
    for name, value in (plan.config | plan.space).items():
        if address and any(variable.startswith(GENERATED_PREFIX) for variable in list_references(value)):
            raise InputError(
                f"option {name} holds a credential, which --detach does not send to a cluster; "
                "set it to '${env:NAME}' and define NAME on the head node, or omit --detach"
            )


def detach_driver(sweep_directory: StoragePath, overrides: Sequence[str], address: str | None) -> str:
    """Run `sweepyard resume` in another process, wait until it has started, and return where its output goes.

    Args:
        sweep_directory: An existing sweep.
        overrides: The `key=value` arguments of `resume`.
        address: The dashboard of a Ray cluster to submit a job to; by default the process is local.

    Raises:
        ConnectionError: If the driver exits or times out before it has started.
    """
    reader = eventlog.EventLogReader(sweep_directory, summary_only=True)
    start_count = len(reader.replay_new_events().starts)
    (console_script,) = importlib.metadata.distribution("sweepyard").entry_points.select(name="sweepyard")
    arguments = ["-P", "-m", console_script.module.rpartition(".")[0], "resume", str(sweep_directory), *overrides]
    launch = _submit_job(arguments, sweep_directory, address) if address else _spawn_process(arguments, sweep_directory)
    with launch as driver:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while True:
            output = driver.get_final_output()
            if len(reader.replay_new_events().starts) > start_count:
                return driver.description
            if output is not None or time.monotonic() > deadline:
                cause = f"timed out after {_START_TIMEOUT_SECONDS} s" if output is None else " ".join(output.split())
                message = f"{sweep_directory.name} did not start ({driver.description}): {cause[-_MAX_OUTPUT_LENGTH:]}"
                raise ConnectionError(redact_credentials(message))
            time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _spawn_process(arguments: list[str], sweep_directory: StoragePath) -> Iterator[_DetachedDriver]:
    log_path = storage.get_local_mirror(sweep_directory) / "driver.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("ab") as log:
        command = [sys.executable, *arguments]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    yield _DetachedDriver(
        f"its output is in {log_path}",
        lambda: None if process.poll() is None else log_path.read_text(errors="replace"),
    )


@contextlib.contextmanager
def _submit_job(arguments: list[str], sweep_directory: StoragePath, address: str) -> Iterator[_DetachedDriver]:
    """The job receives no credential from this machine, since the cluster has its own."""
    tracking_uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    is_shareable = tracking_uri.startswith("http") and redact_credentials(tracking_uri) == tracking_uri
    runtime_environment = {"env_vars": {"MLFLOW_TRACKING_URI": tracking_uri}} if is_shareable else None
    with override_environment(get_join_environment(address)):
        try:
            from ray.job_submission import JobSubmissionClient

            client = JobSubmissionClient(address)
            entrypoint = shlex.join(["python", *arguments, "--address", "auto"])
            job_id = client.submit_job(entrypoint=entrypoint, runtime_env=runtime_environment)
        except Exception as error:
            message = redact_credentials(f"cannot submit a job to {address}: {' '.join(str(error).split())[:400]}")
            command = f"sweepyard resume {shlex.quote(sweep_directory.name)}"
            raise ConnectionError(f"{message}. The sweep is stored; start it with: {command}") from None
        yield _DetachedDriver(
            f"it is the Ray job {job_id}",
            lambda: client.get_job_logs(job_id) if client.get_job_status(job_id).is_terminal() else None,
        )
