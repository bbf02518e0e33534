"""Sweeps that are stored in a real S3 server."""

import json
import signal
import time
import uuid

import pytest
from servers import run_s3_server
from support import (
    CHAIN,
    WALK,
    X_SPACE,
    SweepHarness,
    assert_synced_to_mlflow,
    count_trainings,
    create_sweep,
    read_training_log,
    run_command,
    run_sweep,
    run_with_crashes,
    snapshot_trials,
    start_command,
    wait_until,
)
from tiny import TINY

from sweepyard import analysis, search
from sweepyard.search import eventlog
from sweepyard.search.state.status import Status
from sweepyard.trainables import storage
from sweepyard.trainables.storage import locks, s3

pytestmark = pytest.mark.slow

SWEEP_SETTINGS = {"space": X_SPACE, "trials": 5, "epochs": 4}


@pytest.fixture(scope="module")
def s3_environment(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("seaweedfs")) as environment:
        yield environment


@pytest.fixture
def bucket(s3_environment, monkeypatch, tmp_path):
    """A new storage root in the bucket, which is also the default one."""
    for name, value in s3_environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SWEEPYARD_HOME", f"s3://sweeps/{uuid.uuid4().hex}/é x")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return eventlog.resolve_storage_root()


def snapshot_local_sweep(home, target, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SWEEPYARD_HOME", str(home))
        return snapshot_trials(run_sweep(target, **settings))


def test_killed_sweep_resumes_and_stores_no_secret(bucket, home, s3_environment, tmp_path):
    # The first trial blocks in epoch 2 until the file `go` exists, so the sweep cannot end before it is killed.
    settings = ["name=s", "space.x={uniform: [-1, 1]}", "trials=5", "epochs=4", "concurrency=1", "config.wait_at=2"]
    driver = start_command("run", CHAIN, *settings)
    try:
        wait_until(lambda: count_trainings("Walk"))
        second_driver = run_command("resume", "s")
    finally:
        driver.kill()
        (tmp_path / "go").touch()
        driver.communicate()
    assert second_driver.returncode == 2
    assert "already running" in second_driver.stderr
    assert driver.returncode == -signal.SIGKILL
    assert [trial.status for trial in eventlog.read_sweep(bucket / "s").trials] == [Status.INTERRUPTED]

    resumed_driver = run_command("resume", "s")
    assert resumed_driver.returncode == 0, resumed_driver.stderr
    sweep = eventlog.read_sweep(bucket / "s")
    assert len(sweep.starts) == 2
    assert_synced_to_mlflow(sweep)
    assert snapshot_trials(sweep) == snapshot_local_sweep(home, CHAIN, config={"wait_at": 2}, **SWEEP_SETTINGS)
    secret = s3_environment["AWS_SECRET_ACCESS_KEY"].encode()
    for file in [*storage.list_files(bucket), *storage.list_files(tmp_path / "cache")]:
        assert secret not in file.path.read_bytes(), file.path


def test_crash_recovery_stage_cache_and_readers(bucket, home, cli, monkeypatch):
    monkeypatch.setattr(s3, "MAX_SEGMENT_BYTES", 500)
    sweep = run_with_crashes(create_sweep(CHAIN, **SWEEP_SETTINGS))
    initial_epoch_count = len(read_training_log())
    assert [stage.status for stage in run_sweep(CHAIN, name="t", trials=1).stages.values()] == [Status.CACHED] * 3
    assert len(read_training_log()) == initial_epoch_count + 3
    assert snapshot_trials(sweep) == snapshot_local_sweep(home, CHAIN, **SWEEP_SETTINGS)

    best_row = analysis.leaderboard("s").iloc[0]
    assert best_row["weights"].startswith("s3://")
    assert search.restore("s").validate()["score"] == best_row["score"]
    assert cli("export", "s", "--out", "model")[0] == 0
    assert search.rescore("model")["score"] == best_row["score"]

    upstream_sweep = run_sweep(f"{CHAIN}.left", name="left")
    assert run_sweep(CHAIN, name="u", use={"left": upstream_sweep.name}).is_complete()
    assert len(json.loads(cli("status", "--json")[1])) == 4
    assert cli("run", CHAIN, "name=s")[0] == 2
    assert len(json.loads(cli("cache", "prune", "--all", "--json")[1])) == 4
    assert json.loads(cli("cache", "--json")[1]) == []


def test_stage_files_and_images_are_uploaded(bucket, home, tmp_path):
    settings = {"config": TINY["tamper"], "trials": 1, "epochs": 2}
    sweep = run_with_crashes(create_sweep("tamper", **settings))
    assert snapshot_trials(sweep) == snapshot_local_sweep(home, "tamper", **settings)
    assert "data:image/png" in analysis.report("s", out=tmp_path / "r.html").read_text()


def test_lease_excludes_other_hosts_until_it_expires(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 5)
    harness = SweepHarness(create_sweep(WALK, **SWEEP_SETTINGS))
    monkeypatch.setattr(locks, "_compute_host_id", lambda: "otherhost")
    competing_lock = storage.create_lock(bucket / "s" / "driver.lock")
    assert not competing_lock.acquire(blocking=True)
    assert eventlog.read_sweep(bucket / "s").is_running

    monkeypatch.setattr(locks.LeaseLock, "_renew_until_stopped", lambda self: None)
    harness.writer._lock._stop_event.set()
    start_time = time.monotonic()
    assert competing_lock.acquire(blocking=True)
    assert time.monotonic() - start_time > 2
    with pytest.raises(OSError, match="lost the lock"):
        harness.run_epoch()
    competing_lock.release()
    harness.simulate_crash()
