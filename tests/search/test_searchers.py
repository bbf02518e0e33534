import statistics
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.trial import TrialState
from support import CHAIN, WALK, X_SPACE, build_plan

from sweepyard.search.searchers import tpe
from sweepyard.search.searchers.suggestion import suggest_next_params
from sweepyard.search.state.events import EpochCompleted, TrialCreated
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState

MIXED = {
    "kind": {"choice": ["a", "b"]},
    "x": {"loguniform": [0.01, 1], "when": {"kind": "a"}},
    "n": {"integer": [2, 4], "when": {"kind": "b"}},
    "noise": {"uniform": [0, 1]},
}


def run_search(score, target=WALK, status=lambda params: "finished", **sweep_settings):
    """Only the searcher: each trial gets its score at once."""
    plan = build_plan(target, epochs=1, **sweep_settings)
    sweep = SweepState(Path("s"), "id", plan)
    for number in range(plan.trials):
        params = suggest_next_params(sweep)
        sweep.apply_event(TrialCreated(number, params, is_reference=plan.reference and not number))
        metrics = {"score": score(params), "cost": params.get("x")}
        sweep.apply_event(EpochCompleted(number, Status(status(params)), 1, metrics))
    return sweep


def list_params(sweep):
    return [trial.params for trial in sweep.trials]


@pytest.mark.parametrize("searcher", ["random", "tpe"])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1))
def test_every_searcher_stays_in_the_space_and_repeats_with_its_seed(searcher, seed):
    sweep = run_search(lambda p: p["noise"], space=MIXED, searcher=searcher, seed=seed, trials=14)
    assert all(point in sweep.plan.search_space for point in list_params(sweep))
    assert all(type(point["n"]) is int for point in list_params(sweep) if point["kind"] == "b")
    assert list_params(sweep) == list_params(
        run_search(lambda p: p["noise"], space=MIXED, searcher=searcher, seed=seed, trials=14)
    )


@pytest.mark.parametrize("searcher", ["random", "tpe", "grid"])
def test_trial_zero_has_the_reference_settings(searcher):
    space = {"x": {"choice": [0.1, 0.2]}}
    assert list_params(run_search(lambda p: 0, space=space, searcher=searcher, trials=3))[0] == {"x": 0.9}
    assert list_params(run_search(lambda p: 0, space=space, searcher=searcher, trials=2, reference=False))[0] != {
        "x": 0.9
    }


def test_grid_search_runs_every_point_once():
    space = {"kind": {"grid": ["a", "b"]}, "n": {"integer": [1, 3], "when": {"kind": "a"}}}
    params_list = list_params(run_search(lambda p: 0, space=space, searcher="grid", trials=50))
    assert params_list == [{"kind": "a", "n": 1}, {"kind": "a", "n": 2}, {"kind": "a", "n": 3}, {"kind": "b"}]


@pytest.mark.parametrize("searcher", ["random", "tpe"])
def test_grid_dimensions_are_covered_evenly_by_any_searcher(searcher):
    sweep = run_search(
        lambda p: p["kind"] == "a", space=X_SPACE | {"kind": {"grid": ["a", "b", "c"]}}, searcher=searcher, trials=13
    )
    assert Counter(point["kind"] for point in list_params(sweep)[1:]) == {"a": 4, "b": 4, "c": 4}


@pytest.mark.parametrize("searcher", ["random", "tpe"])
def test_no_point_is_repeated_while_others_remain(searcher):
    sweep = run_search(lambda p: p["n"], space={"n": {"integer": [0, 9]}}, searcher=searcher, trials=10)
    assert sorted(point["n"] for point in list_params(sweep)) == list(range(10))


@pytest.mark.parametrize(("direction", "target"), [("max", 0.3), ("min", -1)])
def test_tpe_converges_to_the_optimum(direction, target):
    def compute_median_distance(searcher):
        sweep = run_search(
            lambda p: -abs(p["x"] - 0.3), space=X_SPACE, searcher=searcher, trials=40, objectives={"score": direction}
        )
        return statistics.median(abs(point["x"] - target) for point in list_params(sweep)[20:])

    assert compute_median_distance("tpe") < compute_median_distance("random") / 2


def test_tpe_learns_to_avoid_divergence():
    sweep = run_search(
        lambda p: 0.5, status=lambda p: "diverged" if p["x"] > -0.4 else "finished", space=X_SPACE, trials=40
    )
    assert sum(trial.status == "diverged" for trial in sweep.trials[20:]) < 7  # Random search expects 14.


@pytest.mark.parametrize("objectives", [["score"], ["score", "cost"]])
def test_stopped_trials_reach_optuna_as_pruned(objectives):
    sweep = run_search(lambda p: p["x"], status=lambda p: "pruned", space=X_SPACE, trials=9, objectives=objectives)
    optuna_trial = tpe.to_optuna_trial(sweep, sweep.trials[3])
    assert (optuna_trial.state, optuna_trial.values) == (TrialState.PRUNED, None)
    assert optuna_trial.intermediate_values == ({1: -sweep.trials[3].params["x"]} if len(objectives) == 1 else {})


@pytest.mark.parametrize("searcher", ["random", "tpe"])
def test_upstream_settings_are_revisited(searcher):
    space = X_SPACE | {"left.x": X_SPACE["x"], "right.x": X_SPACE["x"]}
    params_list = list_params(run_search(lambda p: -abs(p["left.x"]), CHAIN, space=space, searcher=searcher, trials=32))
    assert 6 <= len({(point["left.x"], point["right.x"]) for point in params_list}) <= 9
    assert len({point["x"] for point in params_list}) == 32
