"""Damaged checkpoints and cache entries are named and trained again, and no default deletes the best weights."""

import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import CHAIN, X_SPACE, SweepHarness, create_sweep, run_sweep, snapshot_trials
from user_methods import TRAINABLES, flip_bit, list_losses, write_file, write_sum_method

from sweepyard import analysis, search
from sweepyard.analysis.results.metric_history import MetricHistory
from sweepyard.search import eventlog
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.trainables.storage import checkpoint
from sweepyard.trainables.storage.checksums import DamagedFileError

SWEEP = {"space": X_SPACE, "trials": 6, "epochs": 4}
DAMAGES = {
    "truncated": lambda path: os.truncate(path, 100),
    "emptied": lambda path: os.truncate(path, 0),
    "flipped": flip_bit,
    "deleted": Path.unlink,
}


def get_winner_weights(sweep):
    return get_best_trial(sweep).get_weights_path()


@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), is_truncated=st.booleans())
def test_any_flipped_bit_or_truncation_of_a_checkpoint_is_detected(position, bit, is_truncated):
    path = Path("c.safetensors")
    checkpoint.write_checkpoint(path, {"model": {"weight": torch.arange(20.0), "step": 3}}, {"epoch": 1})
    offset = int(position * path.stat().st_size)
    if is_truncated:
        os.truncate(path, offset)
    else:
        flip_bit(path, offset, bit)
    with pytest.raises(DamagedFileError, match=r"c\.safetensors is damaged"):
        checkpoint.read_checkpoint(path)


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("scheduler", ["promote", "asha"])
def test_damaged_winner_is_refused_by_name_and_resume_restores_it_exactly(cli, damage, scheduler):
    sweep = run_sweep(CHAIN, scheduler=scheduler, **SWEEP)
    expected = snapshot_trials(sweep)
    weights = get_winner_weights(sweep)
    DAMAGES[damage](weights)
    status, _, error_output = cli("export", "s", "--out", "model")
    assert status == 2
    assert str(weights) in error_output
    assert not Path("model").exists()
    with pytest.raises(DamagedFileError):
        search.restore("s")
    repaired_sweep = SweepHarness(sweep.directory).run_to_end()
    assert snapshot_trials(repaired_sweep) == expected
    history = MetricHistory.read(repaired_sweep, ["score"])
    assert len(history.epochs) == sum(trial.epoch for trial in sweep.trials)


def test_pruned_trial_is_trained_again_only_up_to_its_last_epoch():
    sweep = run_sweep(scheduler="asha", **SWEEP)
    expected = snapshot_trials(sweep)
    trial = next(trial for trial in sweep.trials if trial.status == "pruned")
    flip_bit(sweep.get_checkpoint_path(trial, trial.best_results["score"].epoch))
    assert snapshot_trials(SweepHarness(sweep.directory).run_to_end()) == expected


def test_finished_trial_that_is_trained_again_is_not_stopped_at_a_new_rung():
    expected = snapshot_trials(
        SweepHarness(run_sweep(name="undamaged", **SWEEP | {"epochs": 3}).directory, epochs=4).run_to_end()
    )
    sweep = run_sweep(**SWEEP | {"epochs": 3})
    flip_bit(get_winner_weights(sweep))
    harness = SweepHarness(sweep.directory, epochs=4)
    assert snapshot_trials(harness.run_to_end()) == expected
    assert '"status": "paused"' not in (sweep.directory / "events" / "000002.jsonl").read_text()


def test_deleted_checkpoints_of_other_trials_are_not_trained_again():
    sweep = run_sweep(scheduler="none", **SWEEP)
    trial = next(trial for trial in sweep.trials if trial is not get_best_trial(sweep).trial)
    sweep.get_checkpoint_path(trial, trial.best_results["score"].epoch).unlink()
    assert [trial.rewind_count for trial in SweepHarness(sweep.directory).run_to_end().trials] == [0] * 6


def test_trial_with_a_damaged_latest_checkpoint_continues_from_its_intact_best():
    settings = {"objectives": {"score": "min"}, "epochs": 3}
    expected = snapshot_trials(SweepHarness(run_sweep(name="undamaged", **settings).directory, epochs=5).run_to_end())
    sweep = run_sweep(**settings)
    best_inode = sweep.get_checkpoint_path(sweep.trials[0], 1).stat().st_ino
    flip_bit(sweep.get_checkpoint_path(sweep.trials[0], 3))
    assert snapshot_trials(SweepHarness(sweep.directory, epochs=5).run_to_end()) == expected
    assert sweep.get_checkpoint_path(sweep.trials[0], 1).stat().st_ino == best_inode


@pytest.mark.parametrize("victim", ["trial", "stage"])
def test_damage_that_a_worker_finds_during_the_sweep_is_repaired(home, victim):
    expected = snapshot_trials(run_sweep(CHAIN, name="undamaged", epochs=4))
    harness = SweepHarness(create_sweep(CHAIN, epochs=4))
    harness.run_epoch()
    harness.lose_worker(0)
    trial = harness.sweep.trials[0]
    stage_checkpoint = next((home / "_cache" / trial.stages["joint"]).glob("*.safetensors"))
    flip_bit(harness.sweep.get_checkpoint_path(trial, 1) if victim == "trial" else stage_checkpoint)
    assert snapshot_trials(harness.run_to_end()) == expected


def test_checkpoint_ahead_of_a_shortened_record_is_not_deleted_and_the_trial_restarts():
    sweep = run_sweep(epochs=3, config={"noise": 0})
    expected = snapshot_trials(sweep)
    log_path = sweep.directory / "events" / "000001.jsonl"
    content = log_path.read_bytes()
    log_path.write_bytes(content[: content.index(b'"epoch": 3')])
    harness = SweepHarness(sweep.directory)
    harness.start_jobs()
    assert sweep.get_checkpoint_path(sweep.trials[0], 3).is_file()
    assert snapshot_trials(harness.run_to_end()) == expected


@pytest.mark.parametrize("file_name", ["epoch-0001.safetensors", "files/table.txt", "entry.json"])
def test_flipped_bit_in_a_cache_entry_is_named_and_the_stage_is_trained_again(home, capsys, caplog, file_name):
    address = write_sum_method()
    (key,) = run_sweep(address, name="first").stages
    path = home / "_cache" / key / file_name
    flip_bit(path, path.read_bytes().index(b"1.0") if file_name == "entry.json" else -1, bit=1)
    with pytest.raises(ValueError, match="is damaged"):
        search.restore("first")
    sweep = run_sweep(address)
    assert list_losses(sweep) == [[1, 1]]
    assert sweep.stages[key].status == "finished"
    assert f"{path} is damaged" in caplog.text + capsys.readouterr().err
    assert search.restore("first").validate() == {"loss": 1}


def test_damaged_export_and_damaged_source_of_use_are_refused():
    weights = get_winner_weights(run_sweep(f"{CHAIN}.left", name="tuned"))
    analysis.export("tuned", "model")
    flip_bit("model/model.safetensors")
    with pytest.raises(DamagedFileError, match=r"model/model\.safetensors is damaged"):
        search.rescore("model")
    flip_bit(weights)
    for source in ("tuned", str(weights)):
        with pytest.raises(ValueError, match="does not match its checksum"):
            create_sweep(CHAIN, use={"left": source})


@pytest.mark.slow
@pytest.mark.parametrize("epoch_budgets", [(3, 6), (6, 6)], ids=["once finished", "best score"])
def test_best_weights_are_kept_when_their_trial_diverges(epoch_budgets):
    write_file("t.py", TRAINABLES)
    settings = {"objectives": {"loss": "min"}, "space": {"x": {"grid": list(range(1, 13))}}, "searcher": "grid"}
    sweep = run_sweep("t.py:late_nan", epochs=epoch_budgets[0], **settings)
    sweep = SweepHarness(sweep.directory, epochs=epoch_budgets[1]).run_to_end()
    assert sweep.trials[0].status == "diverged"
    export = analysis.export("s", "model", trial=0)
    assert export["metrics"] == {"loss": 1.25}
    assert export["status"] == "diverged"
    assert sweep.trials[11].weights_deleted


def test_large_record_with_a_rewind_is_skimmed_correctly(monkeypatch):
    monkeypatch.setenv("NONDETERMINISM", "1")
    sweep = run_sweep(
        write_sum_method(offset="float(os.environ['NONDETERMINISM']) + 1 / abs(float(self.state['epochs']) - 3.2)"),
        epochs=6,
    )
    flip_bit(get_winner_weights(sweep))
    monkeypatch.setenv("NONDETERMINISM", "2")
    expected = json.dumps(get_best_trial(SweepHarness(sweep.directory).run_to_end()).to_dict())
    monkeypatch.setattr(eventlog.reader, "COLUMNAR_THRESHOLD_BYTES", 0)
    assert json.dumps(get_best_trial(eventlog.read_sweep(sweep.directory, summary_only=True)).to_dict()) == expected
    assert json.loads(expected)["metrics"]["loss"] > 3
