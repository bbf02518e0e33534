"""The default scheduler and searcher, constraints, bounds on time, and what is kept."""

import itertools
import json
import math
import operator
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from replay import Replay
from support import WALK, X_SPACE, SweepHarness, build_plan, create_sweep, run_sweep, run_with_crashes, snapshot_trials

from sweepyard import search
from sweepyard.search.schedulers import estimate_total_epochs
from sweepyard.search.schedulers.plateau import create_plateau_discount
from sweepyard.search.state import pareto
from sweepyard.search.state.ranking import get_best_trial, rank_trials
from sweepyard.spaces import InputError
from sweepyard.spaces.yaml_io import parse_yaml


def simulate_search(compute_final_losses, workers=1, objectives=1, **settings):
    def start_trial(point):
        return lambda epoch: (
            [floor + 1 / epoch for floor in compute_final_losses(point["x"], point["y"])],
            False,
            1 + point["y"],
        )

    replay = Replay(["x", "y"], objectives, start_trial, **{"epochs": 9, "searcher": "random"} | settings)
    list(replay.iterate_epochs(workers))
    return replay.sweep


@given(st.integers(1, 60), st.integers(1, 9), st.integers(2, 4), st.integers(0, 99))
def test_best_trial_always_finishes_within_the_epoch_estimate(trials, workers, reduction, seed):
    sweep = simulate_search(lambda x, y: [x], workers, trials=trials, reduction=reduction, seed=seed)
    assert min(sweep.trials, key=lambda trial: trial.params["x"]).status == "finished"
    assert {trial.epoch for trial in sweep.trials} <= {*sweep.rungs, 9}
    assert sum(trial.epoch for trial in sweep.trials) <= 1.7 * estimate_total_epochs(sweep.plan) + 9


def test_weak_early_trials_are_not_run_to_the_end():
    """Each trial here beats all before it, which is when a scheduler that can only stop trials stops none."""
    rising = [{"x": 1 - number / 30, "y": 0} for number in range(30)]
    counts = [
        Counter(
            trial.status for trial in simulate_search(lambda x, y: [x], trials=30, points=rising, scheduler=name).trials
        )
        for name in ("promote", "asha")
    ]
    assert counts[0]["finished"] <= 10
    assert counts[1]["finished"] == 30


def simulate_curves(compute_loss, epochs=200, **settings):
    replay = Replay(
        ["x"], 1, lambda point: lambda epoch: ([compute_loss(point["x"], epoch)], False, 1), epochs=27, **settings
    )
    list(itertools.islice(replay.iterate_epochs(), epochs))
    return replay.sweep.trials


def test_stalled_trials_wait_while_new_ones_can_be_made_and_the_best_still_finishes():
    assert max(trial.epoch for trial in simulate_curves(lambda x, epoch: x, searcher="random")) == 3
    trials = simulate_curves(lambda x, epoch: x, searcher="random", trials=60)
    assert [trial for trial in trials if trial.epoch > 3] == [min(trials, key=lambda trial: trial.params["x"])]


def test_slow_trial_is_promoted_if_its_extrapolation_beats_the_incumbent():
    def compute_loss(x, epoch):
        return {0: 0.5, 1: 0.7 - 0.1 * math.log(epoch), 2: 0.55 - 0.001 * math.log(epoch)}.get(x, 9)

    trials = simulate_curves(compute_loss, 80, points=[{"x": x} for x in range(3)], searcher="random")
    assert trials[0].epoch == 3
    assert trials[1].epoch == 27 > trials[2].epoch


def test_promotion_resumes_slow_trial_when_rung_budget_is_unused():
    def compute_loss(x, epoch):
        return {-1: 0.1 + 0.1 / epoch, -2: 0.9 - epoch / 1000 - (epoch > 12)}.get(x, 9)

    trials = simulate_curves(compute_loss, points=[{"x": -1}, {"x": -2}], searcher="random")
    assert trials[1].status == "finished"
    assert trials[1].results[3].time > trials[0].results[-1].time


def test_trial_ahead_of_the_finished_incumbent_is_promoted_without_a_trend():
    """As under a learning rate that falls in a step."""
    points = [{"x": -0.4}, *({"x": 5 + number} for number in range(39)), {"x": -0.5}]
    trials = simulate_curves(lambda x, epoch: x + 0.01 / epoch - (epoch > 20), points=points, searcher="random")
    assert trials[0].status == trials[40].status == "finished"


def test_trials_that_diverge_at_once_do_not_use_up_the_promotions():
    def start_trial(point):
        return lambda epoch: ([point["x"] + 1 / epoch], point["x"] > 0.5, 1)

    replay = Replay(["x"], 1, start_trial, epochs=9, searcher="random")
    list(itertools.islice(replay.iterate_epochs(), 200))
    assert sum(trial.status == "finished" for trial in replay.sweep.trials) >= 5


def test_collapsed_trials_that_look_best_at_first_do_not_trap_the_search():
    def start_trial(point):
        x = point["x"]
        return lambda epoch: ([0.7 if x < 0.4 else 0.8 - epoch / 30 if x < 0.55 else 2 * x], False, 1)

    for seed in range(3):
        replay = Replay(["x", "y"], 1, start_trial, epochs=27, seed=seed)
        list(itertools.islice(replay.iterate_epochs(), 160))
        assert get_best_trial(replay.sweep).get_metric("loss0") < 0.6


def test_noisy_plateau_is_discounted_only_after_a_trial_surpasses_it():
    def compute_discounted_loss(rate):
        points = [{"x": -1}, *({"x": 0.87 + number / 100} for number in range(20)), *30 * [{"x": 2}]]
        points[1:8:2] = 4 * [{"x": 2}]

        def start_trial(point):
            return lambda epoch: ([0.87 - rate * epoch if point["x"] < 0 else point["x"]], False, 1)

        replay = Replay(["x"], 1, start_trial, epochs=27, points=points, trials=len(points), searcher="random")
        list(replay.iterate_epochs())
        return create_plateau_discount(replay.sweep)((0, 0.955))[1]

    assert (compute_discounted_loss(0.2), compute_discounted_loss(0)) == (2, 0.955)


def test_forest_converges_to_the_optimum_and_covers_a_pareto_front():
    def list_late_params(searcher, compute_final_losses, **extra_arguments):
        return [
            trial.params
            for trial in simulate_search(compute_final_losses, trials=60, searcher=searcher, **extra_arguments).trials[
                30:
            ]
        ]

    def compute_bowl_loss(x, y):
        return [math.hypot(x - 0.3, y - 0.8)]

    forest_loss, random_loss = (
        statistics.median(compute_bowl_loss(**point)[0] for point in list_late_params(name, compute_bowl_loss))
        for name in ("forest", "random")
    )
    assert forest_loss < random_loss / 2
    front_params = list_late_params("forest", lambda x, y: [x + y, 1 - x + y], objectives=2)
    assert statistics.median(point["y"] for point in front_params) < 0.2
    assert np.ptp([point["x"] for point in front_params]) > 0.6


@given(st.lists(st.tuples(*3 * [st.integers(0, 4)]), min_size=1, max_size=25), st.integers(2, 3))
def test_pareto_mask_matches_pairwise_dominance_and_the_order_respects_it(points, count):
    keys = [(0, *point[:count]) for point in points]
    is_dominated = [any(other != key and all(map(operator.le, other, key)) for other in keys) for key in keys]
    assert pareto.compute_pareto_mask(keys) == [not flag for flag in is_dominated]
    keys += [(0.5, *[-9] * count), (0.1, *[9] * count)]
    ordered = [keys[index] for index in pareto.argsort_keys(keys)]
    assert not any(pareto.is_dominating(later, key) for index, key in enumerate(ordered) for later in ordered[index:])


@pytest.mark.parametrize(("scheduler", "searcher"), [("promote", "forest"), ("asha", "tpe")])
def test_constraints_steer_the_search_the_rungs_and_the_ranking(scheduler, searcher):
    sweep = run_sweep(
        space=X_SPACE, constraints="cost <= -0.2", trials=30, epochs=4, scheduler=scheduler, searcher=searcher
    )
    assert -0.4 < get_best_trial(sweep).trial.params["x"] <= -0.2
    assert get_best_trial(sweep).trial.status == "finished"
    flags = [row.is_feasible for row in rank_trials([sweep])]
    assert flags == sorted(flags, reverse=True)
    assert not all(flags)
    with pytest.raises(InputError, match="did you mean 'cost'"):
        build_plan(constraints=["cots<1"])


@pytest.mark.slow
def test_resume_is_exact_with_two_objectives_promotions_and_dropped_weights(home, monkeypatch):
    sweep = {
        "space": X_SPACE,
        "objectives": ["score", "cost"],
        "trials": 24,
        "epochs": 5,
        "keep": 2,
        "config": {"noise": 0.2},
    }
    expected = run_sweep(**sweep)
    monkeypatch.setenv("SWEEPYARD_HOME", str(home / "other"))
    assert snapshot_trials(run_with_crashes(create_sweep(**sweep))) == snapshot_trials(expected)
    assert any(trial.weights_deleted for trial in expected.trials)


def test_only_the_best_trials_retain_weights():
    sweep = run_sweep(space=X_SPACE, trials=20, epochs=4, keep=3)
    for index, row in enumerate(rank_trials([sweep])):
        is_retained = index < 3 or row.trial.status == "finished"
        assert (
            bool(list(sweep.get_trial_directory(row.trial).iterdir())) == is_retained == bool(row.to_dict()["weights"])
        )
    with pytest.raises(InputError, match="keeps the weights of its best 3"):
        search.restore("s", row.trial.number)


@pytest.mark.slow
@pytest.mark.parametrize("bound", ["hours", "device_hours"])
def test_time_bounded_sweep_finishes_its_best_trial_and_can_be_extended(bound, monkeypatch):
    from sweepyard.trainables.execution.trainer_executor import TrainerExecutor

    clock = [0.0]
    step = TrainerExecutor.train_epoch
    monkeypatch.setattr("time.time", lambda: clock[0])
    monkeypatch.setattr(
        TrainerExecutor, "train_epoch", lambda self: clock.append(clock.pop() + 60) or replace(step(self), seconds=60)
    )
    sweep = run_sweep(space=X_SPACE, epochs=9, **{bound: 1})
    assert sweep.is_complete()
    assert 45 <= sum(trial.epoch for trial in sweep.trials) <= 60
    assert len(sweep.trials) > 12
    assert get_best_trial(sweep).trial.status == "finished"
    longer = SweepHarness(sweep.directory, **{bound: 1.5}).run_to_end()
    assert longer.is_complete()
    assert 75 <= sum(trial.epoch for trial in longer.trials) <= 90


def test_warm_start_tries_the_best_points_that_lie_in_the_space():
    earlier = run_sweep(space=X_SPACE, trials=15, name="earlier", searcher="random")
    best = [row.trial.params for row in rank_trials([earlier]) if row.trial.params["x"] <= 0.3][:5]
    assert [
        trial.params
        for trial in run_sweep(space={"x": {"uniform": [-1, 0.3]}}, warm_start="earlier", trials=7).trials[1:6]
    ] == best


def test_dry_run_gives_the_rungs_and_the_expected_epochs(cli):
    plan = parse_yaml(cli("run", WALK, "space.x={uniform: [-1, 1]}", "trials=28", "epochs=27", "--dry-run")[1], "")
    assert (plan["rungs"], plan["expected_epochs"]) == ([1, 3, 9], 27 + 27 + 9 * 2 + 3 * 6 + 18)
    arguments = ("run", WALK, "space.x={uniform: [-1, 1]}", "hours=1", "epochs=1", "--dry-run")
    epoch_estimates = [
        parse_yaml(cli(*arguments, *extra_arguments)[1], "")["expected_epochs"]
        for extra_arguments in ([], ["trials=2"])
    ]
    assert epoch_estimates == ["as many as fit the time", 2]


@pytest.mark.slow
def test_benchmark_of_the_search_ends_with_its_medians():
    benchmarks_directory = Path(__file__).parents[2] / "benchmarks"
    arguments = ["--curves", benchmarks_directory / "recorded", "--json", "--seeds", "3", "--peers", "random"]
    output = subprocess.run(
        [sys.executable, benchmarks_directory / "search.py", *arguments], capture_output=True, check=True
    ).stdout
    summary = json.loads(output.splitlines()[-1])
    assert len(summary["tasks"]) == 4
    assert summary["median_speedup"]["random"] > 1.2
