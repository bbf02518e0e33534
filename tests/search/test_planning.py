import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import CHAIN, WALK, X_SPACE, build_plan

from sweepyard.search.backends.resources import ResourceAllocation, allocate_resources
from sweepyard.search.planning.settings import Settings, parse_overrides
from sweepyard.search.schedulers import SCHEDULERS
from sweepyard.search.searchers import SEARCHERS
from sweepyard.spaces import InputError
from sweepyard.spaces.presets import Presets
from sweepyard.trainables import load_method, method_names
from sweepyard.trainables.data.datasets import DataRef

SWEEP_FILE = """name: mine
method: pni
config:
  batch_size: 32
  optimizer: adam
space:
  lr: {loguniform: [0.001, 0.3]}
objectives: {robust_accuracy: max}
scheduler: hyperband
"""


def plan_from_arguments(target, *arguments):
    return build_plan(target, parse_overrides(arguments))


def plan_from_file(content, *arguments):
    Path("sweep.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return plan_from_arguments("sweep.yaml", *arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    "content",
    [
        SWEEP_FILE.replace("\n", "\r\n"),
        SWEEP_FILE.encode("utf-8-sig"),
        SWEEP_FILE.encode("utf-16"),
        "# My sweep\n---\n\n" + SWEEP_FILE + "\n\n",
        SWEEP_FILE.replace("0.001", "1e-3").replace("32", "'32'"),
        SWEEP_FILE.replace("method: pni", "Method: PNI").replace("adam", "Adam").replace("hyperband", "HyperBand"),
        SWEEP_FILE.replace("batch_size", "batch-size").replace("loguniform", "log_uniform").replace("max", "maximize"),
        SWEEP_FILE.replace("{robust_accuracy: max}", "robust_accuracy") + "data:\nuse:\n",
    ],
)
def test_encoding_and_spelling_variants_give_the_same_plan(content):
    assert plan_from_file(content) == plan_from_file(SWEEP_FILE)


def test_precedence_is_overrides_then_file_then_preset():
    plan = plan_from_file(
        SWEEP_FILE, "config.batch_size=16", "trials=3", "space.alpha={uniform: [0, 1]}", "config.epsilon=4/255"
    )
    assert (plan.config["batch_size"], plan.config["optimizer"], plan.config["architecture"]) == (16, "adam", "small")
    assert (plan.trials, plan.preset, list(plan.space)) == (3, "demo", ["lr", "alpha"])
    assert plan.config["epsilon"] == 4 / 255


def test_fixing_an_option_removes_it_and_its_dependents_from_the_space():
    assert list(plan_from_arguments("pni", "config.lr=0.1", "config.noise=none").space) == [
        "weight_decay",
        "adversarial_weight",
    ]
    assert "lr" not in plan_from_arguments("pni", "space.lr=null").space


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trails=3", "did you mean 'trials'"),
        ("lr=0.1", "did you mean 'config.lr'"),
        ("config.learnig_rate=1", "unknown option"),
        ("config.batchsise=1", "did you mean 'config.batch_size'"),
        ("space.alpah={uniform: [0, 1]}", "did you mean 'space.alpha'"),
        ("config.lr=-1", "config.lr: should be greater than 0"),
        ("config.lr=.nan", "finite"),
        ("config.batch_size=true", "should be a number"),
        ("config.granularity=chanel", "did you mean 'channel'"),
        ("space.momentum={uniform: [0, 2]}", "space.momentum: should be less than 1"),
        ("space.batch_size={uniform: [8, 64]}", "takes integers"),
        ("space.epsilon={uniform: [0.01, 0.1]}", "how trials are scored"),
        ("space.lr={choice: [0.1, 0.1]}", "twice"),
        ("space.momentum={choice: [0.5], when: {optimizer: adam}}", "never hold"),
        ("space.momentum={choice: [0.5], when: {lr: 0.1}}", "continuous"),
        ("searcher=grid", "cannot list the continuous range"),
        ("scheduler=ahsa", "did you mean 'asha'"),
        ("objectives={robust_acuracy: max}", "did you mean 'robust_accuracy'"),
        ("objectives={robust_accuracy: up}", "direction"),
        ("trials=0", "trials"),
        ("trials=1000000", "10000"),
        ("name=../out", "name"),
        ("name=mlflow.db", "name"),
        ("preset=quick", "real data"),
        ("preset=fast", "unknown preset"),
        ("data.name=cifar10", "data.root"),
        ("data.root=nowhere", "not a directory"),
        ("resources.gpu=1.5", "or an integer"),
        ("use.gan=x", "unknown setting"),
        ("trials", "key=value"),
    ],
)
def test_invalid_input_prints_one_message_and_writes_nothing(cli, home, arguments, message):
    exit_status, output_text, error_text = cli("run", "pni", arguments)
    assert exit_status == 2
    assert output_text == ""
    assert len(error_text.splitlines()) == 1
    assert re.search(message, error_text)
    assert not home.exists()


@pytest.mark.parametrize("target", ["pin", "pni.tran", "missing.yaml", "missing.py:X", f"{WALK}S", "defense-gan.fgsm"])
def test_invalid_target_is_rejected(cli, target):
    exit_status, _, error_text = cli("run", target)
    assert exit_status == 2
    assert len(error_text.splitlines()) == 1


def test_an_option_cannot_be_both_fixed_and_searched():
    with pytest.raises(InputError, match="both"):
        build_plan(config={"x": 1}, space=X_SPACE)


def test_paths_in_a_file_are_relative_to_the_file(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "mine.py").write_bytes(Path(WALK.partition(":")[0]).read_bytes())
    (tmp_path / "project" / "sweep.yml").write_text("method: mine.py:WALK")
    assert build_plan("project/sweep.yml").method == f"{tmp_path}/project/mine.py:WALK"


def test_grace_period_exceeds_the_max_warmup_of_the_space():
    assert build_plan(space={"warm": {"choice": [0, 4, 2]}}, grace=2).grace == 5
    assert (
        plan_from_arguments("pni", "space.warmup_epochs={integer: [0, 3]}", "space.ramp_epochs={integer: [0, 2]}").grace
        == 6
    )


def test_upstream_options_take_a_prefix_or_a_nested_mapping():
    nested = build_plan(CHAIN, name="s", config={"left": {"x": 0.5, "epochs": 7}, "walk": {"n": 2}})
    assert nested == plan_from_arguments(CHAIN, "name=s", "config.left.x=0.5", "config.left.epochs=7", "config.n=2")
    assert (nested.config["left.x"], nested.config["left.epochs"], nested.config["right.x"]) == (0.5, 7, 0.9)


@pytest.fixture
def stub_data(monkeypatch):
    """Make every data set open without files."""

    def open_stub(name, root, **_):
        return DataRef(name or "stub", None, "0")

    monkeypatch.setattr("sweepyard.trainables.data.datasets.open_data", open_stub)
    for method in map(load_method, method_names()):
        if method.open_data:
            monkeypatch.setattr(method.open_data.replace(":", "."), open_stub)


@pytest.mark.slow
@pytest.mark.parametrize("name", method_names())
def test_every_preset_makes_a_plan_for_every_data_set(name, stub_data):
    method = load_method(name)
    for stage in (stage for stage in method.stages if stage.objectives):
        for preset in Presets.read(method.presets).get_summaries():
            for data in method.datasets[:4]:
                plan = build_plan(f"{name}.{stage.name}", preset=preset, data=data)
                assert plan.space
                assert plan.trials > 1
                if plan.scheduler != "none":
                    assert plan.grace < plan.epochs


def test_examples_make_plans(stub_data):
    examples = list((Path(__file__).parents[2] / "examples").glob("*.yaml"))
    assert examples
    for path in examples:
        assert build_plan(path).trials >= 1


@pytest.mark.parametrize(
    ("settings", "cpus", "gpus", "expected"),
    [
        ({}, 2, 0, ResourceAllocation(1, 0, 2)),
        ({"trials": 2}, 16, 0, ResourceAllocation(8, 0, 2)),
        ({"concurrency": 3}, 16, 0, ResourceAllocation(5, 0, 3)),
        ({"concurrency": 8}, 2, 0, ResourceAllocation(1, 0, 2)),
        ({"resources": {"cpu": 0.5}}, 2, 0, ResourceAllocation(0.5, 0, 4)),
        ({}, 16, 2, ResourceAllocation(8, 1, 2)),
        ({"resources": {"gpu": 0.3}}, 16, 2, ResourceAllocation(2, 0.3, 6)),
        ({"resources": {"gpu": 0}}, 4, 2, ResourceAllocation(1, 0, 4)),
    ],
)
def test_node_resources_are_divided_among_trials(settings, cpus, gpus, expected):
    node = {"CPU": cpus, "GPU": gpus}
    assert allocate_resources(build_plan(space=X_SPACE, **settings), [node]) == expected


def test_request_that_exceeds_every_node_is_rejected():
    plan = replace(build_plan(), resources={"cpu": 6, "gpu": None})
    with pytest.raises(InputError, match="more than 4 CPUs"):
        allocate_resources(plan, [{"CPU": 4}, {"CPU": 4}])


def test_request_that_no_single_node_satisfies_is_rejected():
    plan = build_plan(resources={"cpu": 8, "gpu": 1})
    with pytest.raises(InputError, match=r"no node satisfies resources\.cpu=8, resources\.gpu=1 and"):
        allocate_resources(plan, [{"CPU": 8}, {"CPU": 4, "GPU": 1}])


@pytest.mark.parametrize(("key", "registry"), [("searcher", SEARCHERS), ("scheduler", SCHEDULERS)])
def test_setting_and_schema_accept_the_registered_names(key, registry, monkeypatch):
    assert Settings.model_json_schema()["properties"][key]["enum"] == list(registry.names)
    monkeypatch.setitem(registry._object_paths, "my_own", "module_that_is_never_imported:Class")
    assert getattr(Settings.validate_values({key: "My-Own"}), key) == "my_own"


def test_exhaustive_searcher_of_any_name_covers_the_space(monkeypatch):
    monkeypatch.setitem(SEARCHERS._object_paths, "sweep_all", "sweepyard.search.searchers.grid:GridSearcher")
    assert build_plan(space={"n": {"integer": [1, 3]}}, searcher="sweep_all", reference=False).trials == 3


def test_importing_the_planner_imports_no_search_library():
    code = "import sys, sweepyard.search.planning.templates; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"optuna", "sklearn", "ray"}.isdisjoint(module_names)
