"""Kill the driver, a worker or a whole node at random times, resume, and compare with an uninterrupted sweep.

It runs `examples/two_stages.py` with one worker, on a real cluster and without Ray. The epochs are so short that most
kills interrupt the platform's own work: writing a checkpoint or an event, pausing a trial or starting one. The exit
status is 1 if any outcome differs.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path

import psutil
import torch
from loopback_cluster import Cluster, kill_process_tree

from sweepyard.search import eventlog
from sweepyard.search.backends.in_process import InProcessBackend
from sweepyard.search.backends.resources import ResourceAllocation
from sweepyard.search.controller.controller import Controller
from sweepyard.search.driver.api import prepare_sweep
from sweepyard.search.planning.settings import parse_overrides
from sweepyard.search.state.events import DriverEnded, DriverStarted
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.search.tracking.mlflow_store import MLFLOW_OFFLINE_ENVIRONMENT, get_tracking_uri

METHOD = f"{Path(__file__).parents[1] / 'examples' / 'two_stages.py'}:METHOD"
SWEEP_NAME = "s"
SETTINGS = [
    f"name={SWEEP_NAME}",
    "space.lr={loguniform: [0.003, 3]}",
    "space.features.width={choice: [4, 16]}",
    "concurrency=1",
    "resources.cpu=1",
]
EPOCH_TIMEOUT_SECONDS = 300


class Fault(StrEnum):
    WORKER = "worker"
    DRIVER = "driver"
    TORN_LINE = "driver and torn line"
    DRIVER_AT_START = "driver at its start"
    SIGTERM = "SIGTERM"
    NODE = "node"


FAULT_WEIGHTS = {
    Fault.WORKER: 10,
    Fault.DRIVER: 4,
    Fault.TORN_LINE: 1,
    Fault.DRIVER_AT_START: 2,
    Fault.SIGTERM: 1,
    Fault.NODE: 2,
}


def snapshot_trials(sweep: SweepState) -> list:
    """Return everything about the trials of `sweep` that a fault must not change, their files included."""
    return [
        (
            (trial.params, trial.seed, trial.status, trial.stages, [result.metrics for result in trial.results]),
            {path.name: path.read_bytes() for path in sweep.get_trial_directory(trial).rglob("*") if path.is_file()},
        )
        for trial in sweep.trials
    ]


def is_mlflow_in_sync(sweep: SweepState) -> bool:
    """Return whether MLflow has exactly one terminated run for each trial, with one point for each epoch."""
    os.environ.update(MLFLOW_OFFLINE_ENVIRONMENT)
    from mlflow import MlflowClient

    client = MlflowClient(get_tracking_uri(sweep.directory.parent))
    runs = client.search_runs([client.get_experiment_by_name(sweep.name).experiment_id])
    actual_curves = [
        (
            int(run.data.tags["sweepyard.trial"]),
            sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, "train_loss")),
        )
        for run in runs
        if run.info.status in ("FINISHED", "FAILED")
    ]
    expected_curves = [
        (trial.number, [(result.epoch, result.metrics["train_loss"]) for result in trial.results])
        for trial in sweep.trials
    ]
    return sorted(actual_curves) == expected_curves


class ClusterSweep:
    """A sweep on `cluster`, and its current driver process. The first driver starts at once."""

    def __init__(self, cluster: Cluster, storage_root: Path, trial_count: int) -> None:
        self.directory = storage_root / SWEEP_NAME
        self._cluster = cluster
        self._trial_count = trial_count
        self.driver = self._start_driver()

    def wait_for_epoch(self) -> bool:
        """Wait until another epoch is logged. Return False if the driver exits first."""
        initial_count = self._count_epochs()
        deadline = time.monotonic() + EPOCH_TIMEOUT_SECONDS
        while self.driver.poll() is None and self._count_epochs() == initial_count:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{self.directory} logged no epoch in {EPOCH_TIMEOUT_SECONDS} s")
            time.sleep(0.01)
        return self.driver.poll() is None

    def inject_fault(self, fault: Fault, rng: random.Random) -> bool:
        """Inject `fault`, replace the node or driver that it kills, and return whether its target was running."""
        if fault in (Fault.WORKER, Fault.NODE):
            return self._kill_worker(with_node=fault is Fault.NODE)
        was_running = self.driver.poll() is None
        self.driver.send_signal(signal.SIGTERM if fault is Fault.SIGTERM else signal.SIGKILL)
        self.driver.wait()
        if fault is Fault.TORN_LINE:
            with max(self.directory.glob("events/*")).open("ab") as segment:
                segment.write(b'{"event": "result", "trial": 0, "epoch": 1, "me'[: rng.randrange(1, 45)])
        self.driver = self._start_driver()
        if fault is Fault.DRIVER_AT_START:
            time.sleep(rng.uniform(0, 4))
            return self.inject_fault(Fault.DRIVER, rng)
        return was_running

    def _kill_worker(self, *, with_node: bool) -> bool:
        workers = self._cluster.list_workers()
        if not workers:
            return False
        node, worker = workers[0]
        if with_node:
            kill_process_tree(node)
            self._cluster.add_node("--num-cpus=1")
        else:
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        return True

    def _start_driver(self) -> subprocess.Popen:
        if self.directory.exists():
            arguments = ["resume", SWEEP_NAME]
        else:
            arguments = ["run", METHOD, f"trials={self._trial_count}", *SETTINGS]
        environment = os.environ | self._cluster.environment | {"SWEEPYARD_HOME": str(self.directory.parent)}
        command = [sys.executable, "-m", "sweepyard.cli", *arguments, "--address", self._cluster.address]
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def _count_epochs(self) -> int:
        return sum(path.read_bytes().count(b'"event": "result"') for path in self.directory.glob("events/*"))


def create_sweep(storage_root: Path, trial_count: int) -> Path:
    """Create a sweep without running it, and return its directory."""
    overrides = parse_overrides([f"trials={trial_count}", *SETTINGS])
    plan, sweep_directory, initial_files = prepare_sweep(METHOD, overrides, storage_root)
    eventlog.create_sweep_directory(sweep_directory, plan, initial_files)
    return sweep_directory


def run_in_process(sweep_directory: Path) -> None:
    """Run or resume a sweep, with the controller and its jobs in this process."""
    writer = eventlog.EventLogWriter(sweep_directory)
    writer.append_event(DriverStarted(concurrency=1))
    controller = Controller(writer)
    InProcessBackend().run_jobs(controller, ResourceAllocation(cpu=1, gpu=0, concurrency=1), threading.Event())
    controller.finalize_sweep()
    writer.append_event(DriverEnded())
    writer.close()


def run_forked_driver(sweep_directory: Path, timeout_seconds: float | None) -> int:
    """Run a driver in a fork, and kill it after `timeout_seconds`. Return its exit code, negative if it was killed."""
    driver = multiprocessing.get_context("fork").Process(target=run_in_process, args=(sweep_directory,))
    driver.start()
    driver.join(timeout_seconds)
    driver.kill()
    driver.join()
    return driver.exitcode


def inject_faults_without_ray(directory: Path, max_kills: int, trial_count: int, rng: random.Random) -> int:
    """Kill forked drivers, which start fast enough for many more kills. Return the number of sweeps that differ."""
    torch.set_num_threads(1)
    baseline_directory = create_sweep(directory / "in-process-baseline", trial_count)
    run_in_process(baseline_directory)
    expected = snapshot_trials(eventlog.read_sweep(baseline_directory))
    kill_count = sweep_count = mismatch_count = 0
    while kill_count < max_kills:
        sweep_count += 1
        sweep_directory = create_sweep(directory / f"in-process-{sweep_count}", trial_count)
        while True:
            exit_code = run_forked_driver(sweep_directory, rng.uniform(0.01, 0.4) if kill_count < max_kills else None)
            if exit_code >= 0:
                break
            kill_count += 1
        if exit_code > 0 or snapshot_trials(eventlog.read_sweep(sweep_directory)) != expected:
            mismatch_count += 1
    print(f"without Ray, {kill_count} kills in {sweep_count} sweeps: {mismatch_count} sweeps differ", flush=True)
    return mismatch_count


def inject_faults_on_cluster(directory: Path, max_kills: int, trial_count: int, rng: random.Random) -> int:
    """Inject every kind of `Fault` on a three-node cluster. Return the number of sweeps that differ."""
    kill_counts: Counter[Fault] = Counter()
    sweep_count = mismatch_count = 0
    faults = list(FAULT_WEIGHTS)
    untested_faults = rng.sample(faults, len(faults))  # Injected first, so that a short run has every kind.
    with Cluster() as cluster:
        for _ in range(2):
            cluster.add_node("--num-cpus=1")
        baseline = ClusterSweep(cluster, directory / "cluster-baseline", trial_count)
        if exit_code := baseline.driver.wait():
            raise RuntimeError(f"the driver of the uninterrupted sweep exited with code {exit_code}")
        expected = snapshot_trials(eventlog.read_sweep(baseline.directory))
        while kill_counts.total() < max_kills:
            sweep_count += 1
            sweep = ClusterSweep(cluster, directory / f"cluster-{sweep_count}", trial_count)
            while kill_counts.total() < max_kills and sweep.wait_for_epoch():
                time.sleep(rng.uniform(0, 0.2))
                if untested_faults:
                    fault = untested_faults.pop()
                else:
                    (fault,) = rng.choices(faults, list(FAULT_WEIGHTS.values()))
                kill_counts[fault] += sweep.inject_fault(fault, rng)
            exit_code = sweep.driver.wait()
            state = eventlog.read_sweep(sweep.directory)
            checks = {
                "exit status": exit_code == 0,
                "outcome": snapshot_trials(state) == expected,
                "MLflow": is_mlflow_in_sync(state),
            }
            if not all(checks.values()):
                mismatch_count += 1
            summary = ", ".join(f"{name} {'right' if has_passed else 'WRONG'}" for name, has_passed in checks.items())
            progress = f"{len(state.starts)} drivers, {kill_counts.total()} kills so far"
            print(f"sweep {sweep_count}: {progress}; {summary}", flush=True)
    breakdown = ", ".join(f"{count} {fault}" for fault, count in kill_counts.items())
    totals = f"{kill_counts.total()} kills in {sweep_count} sweeps"
    print(f"on a cluster, {totals} ({breakdown}): {mismatch_count} sweeps differ")
    return mismatch_count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--kills-without-ray", type=int, default=500)
    parser.add_argument("--trials", type=int, default=150, help="the number of trials of each sweep")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    mismatch_count = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        if arguments.kills_without_ray:
            mismatch_count += inject_faults_without_ray(directory, arguments.kills_without_ray, arguments.trials, rng)
        if arguments.kills:
            mismatch_count += inject_faults_on_cluster(directory, arguments.kills, arguments.trials, rng)
    return 1 if mismatch_count else 0


if __name__ == "__main__":
    sys.exit(main())
