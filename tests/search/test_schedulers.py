import random
from collections import Counter
from dataclasses import replace

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import X_SPACE, build_plan, run_sweep

from sweepyard.search.backends.simulated import SimulatedBackend, SimulatedEpoch
from sweepyard.search.schedulers import create_scheduler


def simulate_curves(plan, curves):
    """The epoch at which each curve ends, when they run one after another."""
    remaining_curves = iter(curves)

    def create_curve(params):
        curve = next(remaining_curves)
        return lambda epoch: SimulatedEpoch(curve[epoch - 1])

    backend = SimulatedBackend(create_curve)
    controller = backend.create_controller(replace(plan, trials=len(curves), reference=False, searcher="random"))
    list(backend.iterate_epochs(controller))
    return [trial.epoch for trial in controller.state.trials]


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(1, 3))
def test_asha_stops_what_optunas_successive_halving_stops(seed, reduction, grace):
    rng = random.Random(seed)
    epochs = 20
    # Optuna also prunes at a rung of fewer than `reduction` trials, where we wait; improving openers pass both.
    curves = [[index - 9.0] * epochs for index in range(reduction)]
    curves += [[rng.random() for _ in range(epochs)] for _ in range(25)]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=grace, reduction_factor=reduction)
    study = optuna.create_study(direction="maximize", pruner=pruner)
    expected = []
    for curve in curves:
        trial = study.ask()
        for epoch, value in enumerate(curve, 1):
            trial.report(value, epoch)
            if trial.should_prune():
                break
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        expected.append(epoch)
    plan = build_plan(scheduler="asha", epochs=epochs, reduction=reduction, grace=grace)
    assert simulate_curves(plan, [[{"score": value} for value in curve] for curve in curves]) == expected


def test_asha_prunes_nothing_at_a_rung_with_fewer_trials_than_the_reduction():
    assert simulate_curves(
        build_plan(scheduler="asha", epochs=3), [[{"score": value}] * 3 for value in (3.0, 2.0, 1.0)]
    ) == [
        3,
        3,
        1,
    ]


def test_with_two_objectives_no_pareto_optimal_trial_is_stopped():
    pairs = [(3.0, 3.0), (2.0, 2.0), (1.0, 1.0), (0.5, 4.0), (0.0, 0.0)]
    plan = build_plan(scheduler="asha", epochs=3, objectives=["score", "cost"])
    assert simulate_curves(plan, [[{"score": score, "cost": cost}] * 3 for score, cost in pairs]) == [3, 3, 3, 1, 3]


def test_hyperband_fills_its_brackets_as_its_paper_does():
    plan = build_plan(epochs=81, scheduler="hyperband")
    brackets = []
    for _ in range(143):
        brackets.append(create_scheduler(plan).assign_bracket(plan, Counter(brackets)))
    assert Counter(brackets) == {0: 81, 1: 34, 2: 15, 3: 8, 4: 5}
    assert [plan.rung_epochs[index:] for index in (0, 3, 4)] == [[1, 3, 9, 27], [27], []]


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["promote", "asha", "hyperband", "none"])
@pytest.mark.parametrize(("trials", "workers"), [(1, 1), (2, 3), (7, 1), (13, 4)])
def test_every_sweep_ends_despite_failures_and_divergence(scheduler, trials, workers):
    config = {"nan_above": 0.2, "fail_above": 0.95}
    sweep = run_sweep(
        space=X_SPACE, config=config, scheduler=scheduler, searcher="random", trials=trials, epochs=5, workers=workers
    )
    assert len(sweep.trials) == trials
    for trial in sweep.trials:
        x = trial.params["x"]
        allowed = {"failed"} if x > 0.95 else {"diverged", "pruned"} if x > 0.2 else {"finished", "pruned"}
        assert trial.status in allowed - ({"pruned"} if scheduler == "none" else set())
        assert trial.status != "diverged" or trial.epoch == 2


def test_warm_up_is_respected_and_rungs_are_always_validated():
    sweep = run_sweep(space=X_SPACE, config={"warm": 2}, trials=10, epochs=10, validate_every=4, searcher="random")
    assert {trial.epoch for trial in sweep.trials if trial.status == "pruned"} <= {3, 9}
    assert any(trial.status == "pruned" for trial in sweep.trials)
    assert [result.epoch for result in sweep.trials[0].results if result.is_validated] == [3, 4, 8, 9, 10]
