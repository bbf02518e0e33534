"""For one seed, each searcher and scheduler runs the pinned trials, and each method reaches the pinned losses.

After an intended change, run this file with SWEEPYARD_UPDATE_PINS=1 and review the difference in stored/pinned/.
"""

import itertools
import json
import os
from pathlib import Path

import pytest
import torch
from support import CHAIN, WALK, X_SPACE, run_sweep
from tiny import TINY

PINS_DIRECTORY = Path(__file__).parents[1] / "stored" / "pinned"
LOSS_TOLERANCE = 2e-3
"""For the float32 kernels of other CPUs. On one machine the losses are identical."""

MIXED_SPACE = X_SPACE | {"kind": {"choice": ["a", "b"]}, "n": {"integer": [1, 5], "when": {"kind": "a"}}}
GRID_SPACE = {"x": {"grid": [-0.9, -0.5, -0.1, 0.2, 0.4, 0.7]}, "kind": {"grid": ["a", "b", "c"]}}
UPSTREAM_SPACE = X_SPACE | {"left.x": X_SPACE["x"]}
SEARCHES = {
    f"{searcher}-{scheduler}": {
        "searcher": searcher,
        "scheduler": scheduler,
        "space": GRID_SPACE if searcher == "grid" else MIXED_SPACE,
    }
    for searcher, scheduler in itertools.product(
        ("forest", "tpe", "random", "grid"), ("promote", "asha", "hyperband", "none")
    )
} | {
    "three-workers": {"space": MIXED_SPACE, "workers": 3},
    "two-objectives": {"space": MIXED_SPACE, "objectives": ["score", "cost"], "keep": 2},
    "constraint": {"space": MIXED_SPACE, "constraints": ["cost<=0"]},
    "forest-upstream": {"target": CHAIN, "space": UPSTREAM_SPACE},
    "tpe-upstream": {"target": CHAIN, "space": UPSTREAM_SPACE, "searcher": "tpe"},
}


def read_pin(file_name, case_name, actual):
    path = PINS_DIRECTORY / file_name
    if os.environ.get("SWEEPYARD_UPDATE_PINS"):
        pins = json.loads(path.read_text()) if path.exists() else {}
        lines = [f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in sorted((pins | {case_name: actual}).items())]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return json.loads(path.read_text())[case_name]


@pytest.mark.slow
@pytest.mark.parametrize("case_name", SEARCHES)
def test_search_runs_the_pinned_trials_in_the_pinned_order(case_name):
    settings = {"target": WALK, "trials": 18, "epochs": 9, "seed": 3, "config": {"noise": 0.05, "nan_above": 0.92}}
    sweep = run_sweep(**settings | SEARCHES[case_name])
    events = map(json.loads, (sweep.directory / "events" / "000001.jsonl").read_text().splitlines())
    actual = {
        "params": [trial.params for trial in sweep.trials],
        "outcomes": [
            [trial.seed, trial.bracket, trial.epoch, trial.status, trial.weights_deleted] for trial in sweep.trials
        ],
        "epoch_order": [event["trial"] for event in events if event["event"] == "result" and "trial" in event],
    }
    expected = read_pin("searches.json", case_name, actual)
    assert actual["params"] == [pytest.approx(params) for params in expected["params"]]
    assert actual["outcomes"] == expected["outcomes"]
    assert actual["epoch_order"] == expected["epoch_order"]


@pytest.mark.slow
@pytest.mark.parametrize("method_name", TINY)
def test_method_reaches_the_pinned_losses(method_name):
    config = TINY[method_name]
    if method_name == "cama":  # At the width of TINY, oneDNN aborted the code that the pins come from.
        config = config | {stage: config[stage] | {"width": 1 / 8} for stage in ("high", "low", "judge", "examiner")}
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        sweep = run_sweep(method_name, config=config, trials=1, epochs=1)
    finally:
        torch.set_num_threads(thread_count)
    runs = {stage.stage: stage for stage in sweep.stages.values()} | {"trial": sweep.trials[0]}
    actual = {
        f"{run_name}/{metric}": value
        for run_name, run in runs.items()
        for metric, value in run.results[-1].metrics.items()
        if "loss" in metric or "error" in metric
    }
    expected = read_pin("losses.json", method_name, actual)
    assert expected
    assert actual == pytest.approx(expected, rel=LOSS_TOLERANCE, abs=LOSS_TOLERANCE)
