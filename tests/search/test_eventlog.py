import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from support import CHAIN, WALK, X_SPACE, SweepHarness, create_sweep, run_sweep, snapshot_trials

from sweepyard import analysis, search
from sweepyard.search import eventlog
from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError
from sweepyard.trainables.storage import checkpoint

SWEEP_SETTINGS = {"space": X_SPACE, "trials": 8, "epochs": 4, "config": {"noise": 0.2}}


@pytest.mark.slow
@pytest.mark.parametrize(("target", "scheduler"), [(WALK, "asha"), (WALK, "hyperband"), (CHAIN, "asha")])
def test_random_crashes_do_not_change_results(target, scheduler, home, monkeypatch):
    expected = snapshot_trials(run_sweep(target, scheduler=scheduler, **SWEEP_SETTINGS))
    monkeypatch.setenv("SWEEPYARD_HOME", str(home / "other"))
    directory = create_sweep(target, scheduler=scheduler, **SWEEP_SETTINGS)
    rng = random.Random(0)
    crash_count = 0
    while not eventlog.read_sweep(directory).is_complete():
        harness = SweepHarness(directory)
        for _ in range(rng.randrange(4)):
            harness.run_epoch()
        harness.start_jobs()
        for executor in harness.backend.executors.values():
            if rng.random() < 0.5:
                executor.run_epoch()  # The checkpoint is written, but its report is lost.
        harness.simulate_crash()
        with max((directory / "events").iterdir()).open("ab") as file:
            file.write(b'{"event": "result", "trial": 0, "ep'[: rng.randrange(35)])
        crash_count += 1
    assert crash_count > 8
    assert snapshot_trials(SweepHarness(directory).run_to_end()) == expected


def test_truncated_log_is_read_up_to_last_complete_line():
    sweep = run_sweep(space=X_SPACE, trials=2, epochs=2)
    (path,) = (sweep.directory / "events").iterdir()
    content = path.read_bytes()
    for size in range(0, len(content), 7):
        path.write_bytes(content[:size])
        complete_lines = content[: content.rfind(b"\n", 0, size) + 1]
        epoch_count = sum(trial.epoch for trial in eventlog.read_sweep(sweep.directory).trials)
        assert epoch_count == complete_lines.count(b'"event": "result"')


def test_damaged_line_is_reported_with_its_location(cli):
    (path,) = (run_sweep(space=X_SPACE, trials=2).directory / "events").iterdir()
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join([*lines[:3], "{broken\n", *lines[4:]]))
    exit_status, _, error_output = cli("leaderboard", "s")
    assert exit_status == 2
    assert f"{path}, line 4 is damaged" in error_output


def test_newer_format_is_rejected():
    path = run_sweep().directory / "sweep.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="upgrade"):
        analysis.leaderboard("s")


@pytest.mark.parametrize("version", [1, 2])
def test_older_formats_are_readable(home, version):
    shutil.copytree(Path(__file__).parents[1] / "stored" / f"format-{version}", home / "old")
    leaderboard = analysis.leaderboard("old", top=None)
    expected = json.loads((home / "old" / "expected.json").read_text())
    assert leaderboard[["trial", "status", "epoch", "score"]].to_dict("records") == expected


@pytest.mark.slow
def test_driver_lock_excludes_second_driver_until_first_crashes(cli):
    harness = SweepHarness(create_sweep(**SWEEP_SETTINGS))
    harness.run_epoch()
    assert json.loads(cli("status", "s", "--json")[1])["state"] == "running"
    exit_status, _, error_output = cli("resume", "s")
    assert exit_status == 2
    assert "already running" in error_output
    assert [trial.status for trial in harness.simulate_crash().trials] == [Status.INTERRUPTED]
    assert SweepHarness(harness.sweep.directory).run_to_end().is_complete()


def test_run_does_not_overwrite_existing_sweep(cli):
    expected = snapshot_trials(run_sweep(**SWEEP_SETTINGS))
    exit_status, _, error_output = cli("run", WALK, "name=s")
    assert exit_status == 2
    assert "exists" in error_output
    assert snapshot_trials(eventlog.read_sweep(eventlog.find_sweep_directory("s"))) == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [("seed=1", "seed cannot"), ("config.x=1", "config cannot"), ("trials=2", "below the present 8")],
)
def test_resume_rejects_changes_to_immutable_settings(cli, argument, message):
    run_sweep(**SWEEP_SETTINGS)
    exit_status, _, error_output = cli("resume", "s", argument)
    assert exit_status == 2
    assert message in error_output


def test_extending_finished_sweep_preserves_its_results():
    original = run_sweep(**SWEEP_SETTINGS)
    extended = SweepHarness(original.directory, trials=10, epochs=6).run_to_end()
    assert len(extended.trials) == 10
    assert extended.trials[0].epoch == 6
    for old_trial, new_trial in zip(original.trials, extended.trials, strict=False):
        assert new_trial.results[: old_trial.epoch] == old_trial.results
        if old_trial.status is Status.PRUNED:
            assert new_trial.epoch == old_trial.epoch


def test_resume_retries_failed_trials_under_same_numbers(tmp_path, cli):
    sweep = run_sweep(space=X_SPACE, config={"fail_above": 0.8}, trials=6, searcher="random")
    failed_numbers = [trial.number for trial in sweep.trials if trial.status is Status.FAILED]
    assert 0 in failed_numbers
    assert len(failed_numbers) < 6
    assert "failed: RuntimeError: x is too large" in cli("status", "s")[1]
    (tmp_path / "fixed").touch()
    resumed = SweepHarness(sweep.directory).run_to_end()
    assert resumed.is_complete()
    assert [trial.params for trial in resumed.trials] == [trial.params for trial in sweep.trials]
    assert all(trial.error is None for trial in resumed.trials)


def test_sweep_aborts_when_first_trials_fail_with_same_error():
    sweep = run_sweep(space=X_SPACE, config={"fail_above": -5}, trials=50)
    assert [trial.status for trial in sweep.trials] == [Status.FAILED] * 3


def test_only_best_and_resumable_checkpoints_are_retained():
    sweep = run_sweep(space=X_SPACE, config={"noise": 0.5}, trials=8, epochs=6)
    assert any(trial.best_results["score"].epoch < trial.epoch for trial in sweep.trials)
    for trial in sweep.trials:
        best_result = max(trial.results, key=lambda result: result.metrics["score"])
        epochs = {best_result.epoch} | ({6} if trial.status is Status.FINISHED else set())
        assert set(sweep.get_trial_directory(trial).iterdir()) == {
            sweep.get_checkpoint_path(trial, epoch) for epoch in epochs
        }
        assert search.restore("s", trial.number).validate()["score"] == best_result.metrics["score"]


def test_checkpoint_preserves_types_strides_and_shared_tensors(tmp_path):
    shared_tensor = torch.arange(6.0).view(2, 3).T
    states = {
        "part": {0: (1, 2.5, None), "0": [shared_tensor, shared_tensor], "nested": {"tensor": torch.tensor(True)}}
    }
    checkpoint.write_checkpoint(tmp_path / "c.safetensors", states, {})
    loaded = checkpoint.read_checkpoint(tmp_path / "c.safetensors")["part"]
    assert loaded[0] == (1, 2.5, None)
    assert loaded["nested"]["tensor"].item() is True
    assert all(torch.equal(tensor, shared_tensor) and tensor.stride() == (1, 3) for tensor in loaded["0"])
    with pytest.raises(TypeError, match="part/x"):
        checkpoint.write_checkpoint(tmp_path / "d.safetensors", {"part": {"x": object()}}, {})
    assert [path.name for path in tmp_path.iterdir()] == ["c.safetensors"]
