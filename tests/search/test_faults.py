"""Full disks, lack of memory, secrets in errors, and the short form of the fault benchmark."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import CHAIN, WALK, X_SPACE, SweepHarness, build_plan, create_sweep, run_sweep, snapshot_trials

from sweepyard.search import eventlog
from sweepyard.search.backends.resources import ResourceAllocation, allocate_resources
from sweepyard.spaces import InputError
from sweepyard.trainables.execution.reports import FailureReport

SWEEP = {"space": X_SPACE, "trials": 4, "epochs": 3}


@pytest.mark.slow
def test_full_disk_at_any_write_loses_no_result_and_fails_no_trial(home, monkeypatch):
    expected = snapshot_trials(run_sweep(CHAIN, **SWEEP))
    fsync = os.fsync
    remaining_writes = [10**9]
    monkeypatch.setenv("SWEEPYARD_HOME", str(home / "other"))

    def sync_or_refuse(descriptor):
        remaining_writes[0] -= 1
        if remaining_writes[0] < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", sync_or_refuse)
    sweep_directory = create_sweep(CHAIN, **SWEEP)
    stop_count = 0
    while not eventlog.read_sweep(sweep_directory).is_complete():
        remaining_writes[0] = 10**9
        harness = SweepHarness(sweep_directory)
        remaining_writes[0] = stop_count % 13
        try:
            harness.run_to_end()
        except OSError as error:
            assert "No space left" in str(error)
            assert "failed" not in {trial.status for trial in harness.simulate_crash().trials}
            stop_count += 1
    remaining_writes[0] = 10**9
    assert stop_count > 12
    assert snapshot_trials(SweepHarness(sweep_directory).run_to_end()) == expected


def test_out_of_memory_halves_concurrency_until_one_and_then_fails():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58, dtype=torch.uint8)
    report = FailureReport.from_exception(0, caught.value)
    assert report.error.startswith("out of memory: ")
    assert FailureReport.from_exception(0, MemoryError()).error.startswith("out of memory")
    harness = SweepHarness(create_sweep(**SWEEP), workers=4)
    harness.start_jobs()
    for expected in ((2, "pending"), (1, "pending"), (1, "failed")):
        harness.controller.handle_report(report)
        assert (eventlog.read_sweep(harness.sweep.directory).concurrency, harness.sweep.trials[0].status) == expected
    harness.simulate_crash()


def test_job_may_lose_any_number_of_workers_while_it_makes_progress():
    harness = SweepHarness(create_sweep(epochs=9))
    for _ in range(8):
        harness.run_epoch()
        harness.lose_worker(0)
    assert harness.run_to_end().trials[0].status == "finished"


def test_worker_losses_are_counted_in_the_event_log_and_the_fourth_fails_the_job():
    harness = SweepHarness(create_sweep())
    for expected_count in (1, 2, 3):
        harness.start_jobs()
        harness.lose_worker(0)
        assert eventlog.read_sweep(harness.sweep.directory).worker_loss_counts == {0: expected_count}
    harness.start_jobs()
    harness.lose_worker(0)
    assert harness.simulate_crash().trials[0].status == "failed"


def test_failure_report_redacts_credentials(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2hunter2")
    text = str(
        FailureReport.from_exception(0, ValueError("hunter2hunter2 at https://me:pw123@host/x?token=abc123&page=2"))
    )
    assert "host/x" in text
    assert not any(secret in text for secret in ("hunter2", "pw123", "abc123"))


@pytest.mark.parametrize("uri", ["s3://key:secret@bucket/x", "s3://bucket/x?secret_key=secret", "gs://bucket/x"])
def test_home_cannot_carry_credentials(cli, monkeypatch, uri):
    monkeypatch.setenv("SWEEPYARD_HOME", uri)
    status, _, error_output = cli("status")
    assert status == 2
    assert "s3://bucket/path" in error_output
    assert "secret" not in error_output


def test_resource_allocation_respects_node_sizes_and_declared_memory():
    nodes = [{"CPU": 0, "memory": 99 * 2**30}, {"CPU": 3, "memory": 8 * 2**30}, {"CPU": 3, "memory": 4 * 2**30}]
    assert allocate_resources(build_plan(space=X_SPACE, resources={"cpu": 2}), nodes).concurrency == 2
    assert allocate_resources(build_plan(space=X_SPACE, resources={"memory": 4}), nodes) == ResourceAllocation(
        1, 0, 3, 4 * 2**30
    )
    with pytest.raises(InputError, match="no node satisfies"):
        allocate_resources(build_plan(resources={"memory": 50}), nodes)
    assert allocate_resources(
        build_plan(space=X_SPACE, concurrency=8, resources={"gpu": 1, "autoscale": True}), nodes
    ) == ResourceAllocation(1, 1, 8)


def test_sweep_resumes_from_its_stored_copy_of_a_deleted_method(tmp_path):
    (tmp_path / "mine.py").write_text(Path(WALK.rpartition(":")[0]).read_text())
    sweep_directory = create_sweep("mine.py:CHAIN", **SWEEP)
    (tmp_path / "mine.py").unlink()
    assert snapshot_trials(SweepHarness(sweep_directory).run_to_end()) == snapshot_trials(
        run_sweep(CHAIN, name="t", **SWEEP)
    )


@pytest.mark.slow
def test_kills_of_every_kind_on_a_real_cluster_change_nothing(guarded):
    command = [
        sys.executable,
        Path(__file__).parents[2] / "benchmarks" / "faults.py",
        "--kills",
        "6",
        "--kills-without-ray",
        "40",
        "--trials",
        "80",
    ]
    process = subprocess.run(command, env=guarded, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "cluster, 6 kills" in process.stdout, process.stdout + process.stderr
    assert "40 kills" in process.stdout, process.stdout + process.stderr
