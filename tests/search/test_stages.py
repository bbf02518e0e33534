import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from support import (
    CHAIN,
    TOY,
    X_SPACE,
    SweepHarness,
    build_plan,
    count_trainings,
    create_sweep,
    read_training_log,
    run_sweep,
)

from sweepyard import analysis, search
from sweepyard.search.stages.resolver import StageResolver, sort_topologically
from sweepyard.spaces import InputError
from sweepyard.spaces.yaml_io import parse_yaml
from sweepyard.trainables.storage.stage_cache import list_cache_entries

UPSTREAM = ("Left", "Right", "Joint")


def compute_stage_keys(target=CHAIN, **settings):
    return {
        need.stage: need.key
        for need in sort_topologically(
            StageResolver(build_plan(target, **settings), Path("s")).resolve_dependencies({})
        )
    }


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_every_distinct_stage_is_trained_once(workers):
    sweep = run_sweep(CHAIN, space=X_SPACE | {"left.x": {"grid": [0.9, 0.1]}}, trials=7, workers=workers, order=workers)
    assert sweep.is_complete()
    assert len(sweep.stages) == 5
    assert set(count_trainings("Left", "Right").values()) == {1}
    assert sum(count_trainings(*UPSTREAM).values()) == 5 * 3


def test_independent_stages_run_concurrently():
    harness = SweepHarness(create_sweep(CHAIN), workers=3)
    harness.start_jobs()
    assert sorted(stage.stage for stage in harness.sweep.stages.values() if stage.status == "running") == [
        "left",
        "right",
    ]


def test_second_sweep_trains_no_upstream_stage_and_gets_the_same_results(cli):
    first = run_sweep(CHAIN, space=X_SPACE, trials=2)
    assert {stage["state"] for stage in parse_yaml(cli("run", CHAIN, "--dry-run")[1], "")["stages"].values()} == {
        "cached"
    }
    second = run_sweep(CHAIN, space=X_SPACE, trials=2, name="t")
    assert set(count_trainings(*UPSTREAM).values()) == {1}
    assert [trial.results[-1].metrics for trial in second.trials] == [
        trial.results[-1].metrics for trial in first.trials
    ]
    assert [stage["status"] for stage in json.loads(cli("status", "t", "--json")[1])["stages"]] == ["cached"] * 3


def test_simultaneous_sweeps_share_the_work():
    harnesses = [SweepHarness(create_sweep(CHAIN, name=name)) for name in "stu"]
    for harness in harnesses:
        harness.start_jobs()
    assert [stage.status for stage in harnesses[2].sweep.stages.values()] == ["waiting", "waiting"]
    while not all(harness.controller.is_done() for harness in harnesses):
        for harness in harnesses:
            harness.run_epoch()
    assert all(harness.run_to_end().is_complete() for harness in harnesses)
    assert list(count_trainings(*UPSTREAM).values()) == [1] * 9


def test_another_sweep_continues_a_killed_stage():
    killed_harness = SweepHarness(create_sweep(CHAIN))
    killed_harness.run_epoch()
    killed_harness.run_epoch()
    killed_harness.simulate_crash()
    assert run_sweep(CHAIN, name="t").is_complete()
    assert list(count_trainings(*UPSTREAM).values()) == [1] * 9


@pytest.mark.parametrize("damage", ["cut weights", "no weights", "cut index"])
def test_damaged_entry_is_trained_again(home, damage):
    expected = run_sweep(CHAIN).trials[0].results[-1].metrics
    directory = home / "_cache" / compute_stage_keys()["joint"]
    damaged_path = directory / "entry.json" if "index" in damage else next(directory.glob("*.safetensors"))
    damaged_path.unlink() if damage == "no weights" else damaged_path.write_bytes(damaged_path.read_bytes()[:20])
    assert run_sweep(CHAIN, name="t").trials[0].results[-1].metrics == expected
    assert set(count_trainings("Joint").values()) == {2}


def test_key_changes_with_all_that_the_stage_depends_on_and_nothing_else(tmp_path):
    def list_changed_stages(other):
        return {stage for stage, key in other.items() if key != compute_stage_keys()[stage]}

    assert (
        list_changed_stages(compute_stage_keys(config={"left.x": 0.1}))
        == list_changed_stages(compute_stage_keys(config={"left.epochs": 4}))
        == {"left", "joint"}
    )
    assert list_changed_stages(compute_stage_keys(seed=1)) == {"left", "right", "joint"}
    assert list_changed_stages(compute_stage_keys(config={"x": 0.1, "left.x": "0.9"}, epochs=9, name="other")) == set()
    copy = tmp_path / "moved.py"
    copy.write_text(TOY.read_text() + "\n# A comment.\n")
    assert list_changed_stages(compute_stage_keys(f"{copy}:CHAIN")) == set()
    copy.write_text(TOY.read_text().replace("0.3) ** 2", "0.4) ** 2"))
    assert list_changed_stages(compute_stage_keys(f"{copy}:CHAIN")) == {"left", "right", "joint"}


def test_key_covers_the_modules_that_the_trainer_imports(tmp_path):
    (tmp_path / "mine.py").write_text(TOY.read_text() + "\nimport toy_helper\n")
    (tmp_path / "toy_helper.py").write_text("RATE = 1")
    before = compute_stage_keys("mine.py:CHAIN")
    (tmp_path / "toy_helper.py").write_text("RATE = 2")
    assert compute_stage_keys("mine.py:CHAIN")["left"] != before["left"]


def test_failed_stage_fails_its_trials_with_the_cause_and_resume_retries_it(tmp_path):
    sweep = run_sweep(CHAIN, config={"right.fail_above": 0}, space=X_SPACE, trials=9)
    assert [trial.error for trial in sweep.trials] == ["stage right failed: RuntimeError: x is too large"] * 3
    (tmp_path / "fixed").touch()
    assert SweepHarness(sweep.directory).run_to_end().is_complete()


def test_diverged_stage_affects_only_its_dependent_trials():
    sweep = run_sweep(CHAIN, config={"left.nan_above": 0.5}, space={"left.x": {"grid": [0.9, 0.1]}}, searcher="grid")
    assert [(trial.status, trial.error) for trial in sweep.trials] == [
        ("diverged", "stage left diverged"),
        ("finished", None),
    ]


def test_stage_comes_from_another_sweeps_winner_which_may_then_be_deleted():
    tuned = run_sweep(f"{CHAIN}.left", name="tuned", space=X_SPACE, trials=4)
    best = analysis.leaderboard("tuned").iloc[0]
    before = len(count_trainings("Left"))
    directory = create_sweep(CHAIN, use={"left": "tuned"}, config={"right.x": 0.3, "joint.noise": 0, "joint.epochs": 1})
    shutil.rmtree(tuned.directory)
    sweep = SweepHarness(directory).run_to_end()
    assert len(count_trainings("Left")) == before
    assert sweep.plan.config["left.x"] == best["config.x"]
    right, joint = (stage.results[-1].metrics["score"] for stage in sweep.stages.values())
    assert joint == pytest.approx((best["score"] + right + 1 - 0.6**2) / 2)


@pytest.mark.parametrize(("name", "save"), [("w.safetensors", save_file), ("w.pt", torch.save)])
def test_stage_comes_from_a_weights_file(name, save):
    save({"position": torch.tensor(100.0)}, name)
    sweep = run_sweep(CHAIN, use={"joint": name}, config={"noise": 0}, epochs=1)
    assert [words[0] for words in read_training_log()] == ["Walk"]
    assert sweep.trials[0].results[0].metrics["score"] == pytest.approx((100 + 1 - 0.6**2) / 2)


def test_incompatible_sources_of_use_are_refused():
    run_sweep(f"{CHAIN}.left", name="tuned")
    Path("junk.pt").write_text("junk")
    torch.save(torch.nn.Linear(1, 1), "module.pt")
    torch.save(torch.nn.Linear(1, 1).state_dict(), "linear.pt")
    for target, settings, message in [
        (CHAIN, {"use": {"right": "tuned"}}, "swept chain.left"),
        (CHAIN, {"use": {"left": "tunde"}}, "did you mean 'tuned'"),
        (CHAIN, {"use": {"left": "junk.pt"}}, "does not hold weights"),
        (CHAIN, {"use": {"left": "module.pt"}}, "state_dict"),
        (CHAIN, {"use": {"left": "tuned"}, "config": {"left.x": 0.1}}, "contradicts"),
        (CHAIN, {"use": {"left": "tuned"}, "space": {"left.x": X_SPACE["x"]}}, "already trained"),
        ("defense-gan", {"use": {"gan": "linear.pt"}}, "Missing key"),
    ]:
        with pytest.raises(InputError, match=message):
            build_plan(target, **settings)


@pytest.mark.slow
def test_cache_prune_retains_referenced_entries_by_default_and_active_ones_always(cli, home):
    run_sweep(CHAIN, name="kept")
    shutil.rmtree(run_sweep(CHAIN, name="gone", seed=1).directory)
    running_harness = SweepHarness(create_sweep(CHAIN, name="live", seed=2))
    for _ in range(4):
        running_harness.run_epoch()
    listed = json.loads(cli("cache", "--json")[1])
    assert sorted(len(row["sweeps"]) for row in listed) == [0] * 3 + [1] * 5
    assert cli("cache", "prune", "--older-than", "1")[1].startswith("Removed 0")
    assert cli("cache", "prune")[1].startswith("Removed 3")
    assert cli("cache", "prune", compute_stage_keys()["joint"][:8])[1].startswith("Removed 1")
    assert cli("cache", "prune", "zz")[0] == 2
    _, output, error_output = cli("cache", "prune", "--all")
    assert output.startswith("Removed 2")
    assert error_output.count("Kept") == 2
    assert {entry.key for entry in list_cache_entries(home)} == set(running_harness.sweep.stages)
    assert running_harness.run_to_end().is_complete()
    with pytest.raises(InputError, match="no longer in the cache"):
        search.restore("kept")
