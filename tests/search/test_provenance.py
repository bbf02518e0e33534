"""Every result is tied to the code and the upstream stages that produced it."""

import json
import os
from pathlib import Path

import pytest
from support import SweepHarness, create_sweep, run_audit, run_sweep
from user_methods import TWO_STAGES, TWO_STAGES_SWEEP, list_losses, replace_in_file, write_file, write_sum_method

from sweepyard import analysis, search
from sweepyard.analysis.rendering.audit_tables import build_audit_tables
from sweepyard.search.state.ranking import get_best_trial
from sweepyard.spaces import InputError

MIXED_CAPTION = "different versions of the code"
GRID = {"space": {"x": {"grid": [0, 10]}}, "searcher": "grid", "scheduler": "none"}
SUM_OF_CORPUS = "sum(int(p.read_text()) for p in Path(self.options.corpus or self.options.corpora[0]).rglob('*.txt'))"


@pytest.fixture
def two_stage_sweep():
    write_file("two_stages.py", TWO_STAGES)
    return run_sweep("two_stages.py:METHOD", **TWO_STAGES_SWEEP)


def test_export_and_restore_use_the_recorded_code_after_an_edit(two_stage_sweep):
    expected = get_best_trial(two_stage_sweep).get_metric("loss")
    replace_in_file("two_stages.py", ".tanh()", ".relu()")
    analysis.export("s", "model")
    assert Path("model/code/two_stages.py").read_text() == TWO_STAGES
    assert search.rescore("model") == {"loss": expected}
    assert search.restore("s").validate() == {"loss": expected}


def test_audit_uses_the_recorded_code_and_stages_after_an_edit(two_stage_sweep, home, monkeypatch):
    replace_in_file("two_stages.py", ".tanh()", ".relu()")
    view = run_audit(two_stage_sweep)
    assert set(view.audit.stages) == set(two_stage_sweep.stages)
    assert MIXED_CAPTION not in build_audit_tables(view)[0].caption
    monkeypatch.setenv("SWEEPYARD_HOME", str(home / "unedited"))
    write_file("two_stages.py", TWO_STAGES)
    assert view.to_records() == run_audit(run_sweep("two_stages.py:METHOD", **TWO_STAGES_SWEEP)).to_records()


def test_extension_continues_trials_on_their_own_code_and_stages(two_stage_sweep, cli, caplog):
    unedited_sweep = run_sweep("two_stages.py:METHOD", name="unedited", **TWO_STAGES_SWEEP)
    expected = list_losses(SweepHarness(unedited_sweep.directory, epochs=4).run_to_end())
    replace_in_file(
        "two_stages.py", "        return nn.Sequential", "        torch.manual_seed(7)\n        return nn.Sequential"
    )
    sweep = SweepHarness(two_stage_sweep.directory, epochs=4).run_to_end()
    assert list_losses(sweep) == expected
    assert len(sweep.stages) == 1
    assert MIXED_CAPTION not in cli("leaderboard", "s", "--format", "md")[1]
    metrics = analysis.export("s", "model")["metrics"]
    assert search.rescore("model")["loss"] == metrics["loss"]


def test_new_trials_take_the_edited_code_and_every_table_says_so(cli):
    sweep = run_sweep(write_sum_method(), trials=1, **GRID)
    write_sum_method(upstream="2", offset="0.5")
    sweep = SweepHarness(sweep.directory, trials=2).run_to_end()
    assert list_losses(sweep) == [[1, 1], [12.5, 12.5]]
    for output_format in ("md", "latex"):
        assert MIXED_CAPTION in cli("leaderboard", "s", "--top", "1", "--format", output_format)[1]
    assert analysis.leaderboard("s")["code"].nunique() == 2
    Path("m.py").unlink()
    assert search.restore("s", 0).validate() == {"loss": 1}
    assert search.restore("s", 1).validate() == {"loss": 12.5}
    view = run_audit(sweep, top=2)
    assert [finalist.list_scores("loss") for finalist in view.finalists] == [[1, 1], [12.5, 12.5]]
    assert MIXED_CAPTION in build_audit_tables(view)[0].caption


def test_leaderboard_of_two_sweeps_says_whether_their_code_differs(cli):
    run_sweep(write_sum_method(), name="first")
    run_sweep(write_sum_method(header="# Only a comment differs.\n"), name="commented")
    run_sweep(write_sum_method(offset="1"), name="edited")
    assert MIXED_CAPTION not in cli("leaderboard", "first", "commented", "--format", "md")[1]
    assert MIXED_CAPTION in cli("leaderboard", "first", "edited", "--format", "md")[1]


def test_failed_trial_is_retried_with_edited_code_on_its_recorded_stage():
    sweep = run_sweep(write_sum_method(fails="epoch == 2"))
    assert sweep.trials[0].status == "failed"
    write_sum_method(upstream="100", offset="0.5")
    sweep = SweepHarness(sweep.directory).run_to_end()
    assert list_losses(sweep) == [[1, 1.5]]
    assert len(sweep.stages) == 1
    assert search.restore("s").validate() == {"loss": 1}


def test_trial_without_results_is_retried_entirely_with_edited_code():
    sweep = run_sweep(write_sum_method(fails="True"))
    write_sum_method(upstream="100")
    assert list_losses(SweepHarness(sweep.directory).run_to_end()) == [[100, 100]]


@pytest.mark.parametrize("option", ["corpus", "corpora"])
def test_cache_key_covers_the_content_of_a_directory(option):
    address = write_sum_method(upstream=SUM_OF_CORPUS)

    def run_with_corpus(name):
        return run_sweep(address, name=name, epochs=1, config={f"up.{option}": "corpus"})

    write_file("corpus/a.txt", "1")
    assert list_losses(run_with_corpus("first")) == [[1]]
    os.utime("corpus/a.txt", (0, 0))
    assert [stage.status for stage in run_with_corpus("touched").stages.values()] == ["cached"]
    write_file("corpus/a.txt", "100")
    write_file("corpus/nested/b.txt", "5")
    assert list_losses(run_with_corpus("changed")) == [[105]]
    Path("corpus/nested/b.txt").rename("corpus/nested/b.old")
    assert list_losses(run_with_corpus("renamed")) == [[100]]


def test_directory_in_a_sweep_file_is_relative_to_that_file():
    write_sum_method("project/m.py", upstream=SUM_OF_CORPUS)
    write_file("project/corpus/a.txt", "7")
    Path("project/corpus/cycle").symlink_to(Path("project/corpus").resolve())
    write_file("project/sweep.yaml", "method: m.py:METHOD\nconfig: {up.corpus: corpus}\nepochs: 1")
    assert list_losses(run_sweep("project/sweep.yaml")) == [[7]]


def test_started_trial_keeps_its_stage_when_an_input_file_changes():
    write_file("corpus/a.txt", "1")
    sweep = run_sweep(write_sum_method(upstream=SUM_OF_CORPUS), config={"up.corpus": "corpus"})
    write_file("corpus/a.txt", "2")
    sweep = SweepHarness(sweep.directory, epochs=3).run_to_end()
    assert list_losses(sweep) == [[1, 1, 1]]
    assert run_audit(sweep).finalists[0].list_scores("loss") == [1, 1]


def test_pruned_stage_is_trained_again_for_a_finished_sweep(two_stage_sweep, cli):
    assert "sweepyard resume" in cli("cache", "prune", "--older-than", "0")[2]
    replace_in_file("two_stages.py", "nn.Tanh()", "nn.ReLU()")
    status, _, error_output = cli("export", "s", "--out", "model")
    assert status == 2
    assert "no longer in the cache; 'sweepyard resume s' trains it again" in error_output
    sweep = SweepHarness(two_stage_sweep.directory).run_to_end()
    assert [trial.results for trial in sweep.trials] == [trial.results for trial in two_stage_sweep.trials]
    analysis.export("s", "model")
    assert search.rescore("model")["loss"] == get_best_trial(two_stage_sweep).get_metric("loss")


def test_trials_are_trained_again_if_a_pruned_stage_comes_out_differently(cli, monkeypatch):
    address = write_sum_method(upstream="os.environ['NONDETERMINISM']")
    monkeypatch.setenv("NONDETERMINISM", "1")
    sweep = run_sweep(address, hours=1e-3, trials=2, **GRID)
    cli("cache", "prune", "--all")
    monkeypatch.setenv("NONDETERMINISM", "2")
    run_sweep(address, name="other")
    with pytest.raises(InputError, match="trained again, with other weights"):
        search.restore("s")
    assert "Stage up was trained again for the audit" in build_audit_tables(run_audit(sweep))[0].caption
    sweep = SweepHarness(sweep.directory, hours=1e-9).run_to_end()
    assert list_losses(sweep) == [[2, 2], [12, 12]]
    assert search.restore("s").validate() == {"loss": 2}
    assert analysis.curves("s")["loss"].tolist() == [2, 2, 12, 12]


def test_interrupted_trial_restarts_if_its_stage_cannot_be_reproduced(cli):
    write_file("corpus/a.txt", "1")
    harness = SweepHarness(create_sweep(write_sum_method(upstream=SUM_OF_CORPUS), config={"up.corpus": "corpus"}))
    harness.run_epoch()
    harness.run_epoch()
    assert list_losses(harness.simulate_crash()) == [[1]]
    cli("cache", "prune", "--all")
    write_file("corpus/a.txt", "3")
    assert list_losses(SweepHarness(harness.sweep.directory).run_to_end()) == [[3, 3]]


def test_audit_is_repeated_only_if_the_test_data_has_changed(two_stage_sweep):
    first_view = run_audit(two_stage_sweep)
    assert run_audit(two_stage_sweep).audit.sweep_id == first_view.audit.sweep_id
    plan_path = first_view.audit.directory / "sweep.json"
    header = json.loads(plan_path.read_text())
    header["plan"]["data"]["test_fingerprint"] = "of other test data"
    plan_path.write_text(json.dumps(header))
    second_view = run_audit(two_stage_sweep)
    assert second_view.audit.name == "s.audit-2"
    assert "same test data" not in build_audit_tables(second_view)[0].caption
