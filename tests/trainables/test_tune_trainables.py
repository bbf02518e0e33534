"""Ray Tune's trainables and spaces in sweepyard, and sweepyard's in a plain Tuner."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import CHAIN, X_SPACE, build_plan, create_sweep, run_sweep, run_with_crashes, snapshot_trials

from sweepyard.search.state.status import Status
from sweepyard.spaces import InputError

pytestmark = pytest.mark.slow

TRAINABLES_FILE = Path(__file__).parents[1] / "fixtures" / "tune_trainables.py"
EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
MIN_LOSS = {"loss": "min"}


def get_address(name):
    return f"{TRAINABLES_FILE}:{name}"


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=400)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout


@pytest.mark.parametrize(
    "name",
    [
        "TrainableWithoutCheckpoints",
        "TrainableWithDictCheckpoints",
        "TrainableWithFileCheckpoints",
        "report_five_epochs",
    ],
)
def test_trainable_is_scheduled_ends_on_its_own_and_resumes_exactly(name):
    settings = {"space": X_SPACE, "objectives": {"val/AP@50": "max"}, "trials": 5, "epochs": 9, "scheduler": "promote"}
    sweep = run_sweep(get_address(name), **settings)
    best_trial = max(sweep.trials, key=lambda trial: trial.params["x"])
    assert best_trial.status is Status.FINISHED
    assert [result.metrics["step_index"] for result in best_trial.results] == [0, 1, 2, 3, 4]
    assert set(best_trial.results[0].metrics) == {"val_AP_50", "step_index"}
    assert Status.PRUNED in {trial.status for trial in sweep.trials}
    resumed_sweep = run_with_crashes(create_sweep(get_address(name), name="t", **settings))
    assert snapshot_trials(resumed_sweep) == snapshot_trials(sweep)


def test_return_value_of_a_function_is_its_result(cli):
    sweep = run_sweep(get_address("return_loss"), space=X_SPACE, objectives=MIN_LOSS, trials=2)
    expected_metrics = [{"loss": trial.params["x"] ** 2} for trial in sweep.trials]
    assert [trial.best_results["loss"].metrics for trial in sweep.trials] == expected_metrics
    assert cli("leaderboard", "s")[0] == 0
    assert cli("report", "s")[0] == 0


def test_exception_in_a_function_fails_its_trial():
    sweep = run_sweep(get_address("raise_after_report"), objectives=MIN_LOSS)
    assert "training failed" in sweep.trials[0].error


def test_missing_objective_fails_the_trial_and_lists_the_reported_metrics():
    sweep = run_sweep(get_address("return_loss"), config={"x": 1}, objectives={"los": "min"})
    assert "only: loss" in sweep.trials[0].error


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("report_five_epochs", {}, "needs objectives"),
        ("report_five_epochs", {"objectives": "loss"}, "max or min"),
        ("report_five_epochs", {"objectives": MIN_LOSS, "reference": True}, "no reference settings"),
        ("TrainableWithDictCheckpoints", {"objectives": MIN_LOSS}, "needs epochs"),
        ("report_five_epoch", {}, "did you mean 'report_five_epochs'"),
    ],
)
def test_missing_or_invalid_setting_is_rejected(name, settings, message):
    with pytest.raises(InputError, match=message):
        build_plan(get_address(name), **settings)


def test_tune_domains_convert_to_equivalent_declarations():
    from ray import tune

    from sweepyard.search.planning.tune_spaces import convert_tune_domain, to_param_space

    space = {"a": tune.randint(0, 3), "b": {"c": tune.quniform(0.1, 0.5, 0.1), "d": 7}, "e": tune.grid_search([1, 2])}
    space |= {"f": tune.loguniform(1e-3, 1), "g": tune.choice(["x", None]), "h": tune.qrandint(0, 10, 5)}
    plan = build_plan(get_address("report_five_epochs"), space=space, objectives=MIN_LOSS)
    assert plan.config["b/d"] == 7
    assert plan.space["e"] == {"grid": [1, 2]}
    for name, tune_domain in (("a", space["a"]), ("b/c", space["b"]["c"]), ("g", space["g"]), ("h", space["h"])):
        samples = [tune_domain.sample() for _ in range(300)]
        sampled_values = {round(value, 9) if isinstance(value, float) else value for value in samples}
        assert sampled_values == set(plan.search_space.dimensions[name].domain.list_values())
    param_space = to_param_space(plan.search_space)
    assert {name: convert_tune_domain(domain) for name, domain in param_space.items()} == plan.space
    with pytest.raises(InputError, match="no bounds"):
        build_plan(space={"x": tune.randn()})


def test_ported_example_script_runs():
    assert "finished" in run_python(EXAMPLES_DIRECTORY / "tune_script.py")


def test_method_space_and_scheduler_work_in_a_plain_tuner(tmp_path):
    code = f"""
import numpy
from ray import tune
from sweepyard.search import plain_tune
from sweepyard.search.backends.ray.session import open_ray_session
numpy.random.seed(0)
with open_ray_session():
    results = tune.Tuner(
        plain_tune.trainable({CHAIN!r}, epochs=9),
        param_space=plain_tune.space({CHAIN!r}, space={X_SPACE!r}),
        tune_config=tune.TuneConfig(
            scheduler=plain_tune.PromotingScheduler("score", "max", max_t=9), num_samples=9, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path={str(tmp_path)!r}, verbose=0),
    ).fit()
epoch_counts = [result.metrics["training_iteration"] for result in results]
assert not results.errors
assert epoch_counts.count(1) >= 3, epoch_counts
assert epoch_counts.count(9) <= 3, epoch_counts
best = results.get_best_result("score", "max")
print(best.config["x"], best.metrics["score"], best.metrics["training_iteration"])
"""
    x, score, epochs = map(float, run_python("-c", code).split()[-3:])
    assert epochs == 9
    assert run_sweep(CHAIN, config={"x": x}, epochs=9).trials[0].results[-1].metrics["score"] == score
