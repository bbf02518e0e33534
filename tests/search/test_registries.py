"""A searcher or a scheduler is one class and one registry line, and every backend drives the same controller."""

import threading

import pytest
from support import WALK, X_SPACE, SweepHarness, create_sweep, run_sweep

from sweepyard.search.backends import BACKENDS
from sweepyard.search.backends.resources import ResourceAllocation
from sweepyard.search.backends.simulated import SimulatedEpoch
from sweepyard.search.schedulers import SCHEDULERS
from sweepyard.search.schedulers.base import Scheduler
from sweepyard.search.searchers import SEARCHERS
from sweepyard.search.searchers.base import Searcher
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.status import Status

ONE_WORKER = ResourceAllocation(cpu=1, gpu=0, concurrency=1)


class CountingSearcher(Searcher):
    def suggest_params(self, fixed_params):
        return self.complete_params(fixed_params, lambda name, domain: len(self.state.trials) / 10)


class PruneOddScheduler(Scheduler):
    def decide_status(self, state, trial, report):
        return Status.PRUNED if trial.number % 2 else Status.RUNNING


def test_registered_searcher_and_scheduler_run_a_sweep(monkeypatch):
    monkeypatch.setitem(SEARCHERS._object_paths, "counting", f"{__name__}:CountingSearcher")
    monkeypatch.setitem(SCHEDULERS._object_paths, "prune-odd", f"{__name__}:PruneOddScheduler")
    sweep = run_sweep(WALK, space=X_SPACE, searcher="counting", scheduler="prune-odd", trials=4, reference=False)
    assert [trial.params["x"] for trial in sweep.trials] == [0, 0.1, 0.2, 0.3]
    assert [trial.epoch for trial in sweep.trials] == [3, 1, 3, 1]


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", SCHEDULERS.names)
def test_simulated_backend_makes_the_decisions_of_the_in_process_backend(scheduler):
    settings = {"space": X_SPACE, "scheduler": scheduler, "trials": 12, "epochs": 9}
    harness = SweepHarness(create_sweep(reference=False, config={"noise": 0}, **settings))
    BACKENDS.load_entry("in-process")().run_jobs(harness.controller, ONE_WORKER, threading.Event())
    expected_trials = harness.simulate_crash().trials

    def create_curve(params):
        (trial,) = [trial for trial in expected_trials if trial.params == params]
        return lambda epoch: SimulatedEpoch(trial.results[epoch - 1].metrics)

    backend = BACKENDS.load_entry("simulated")(create_curve)
    controller = backend.create_controller(Plan.create_without_method({"score": "max"}, **settings))
    backend.run_jobs(controller, ONE_WORKER, threading.Event())
    actual = [(trial.params, trial.epoch, trial.status) for trial in controller.state.trials]
    assert actual == [(trial.params, trial.epoch, trial.status) for trial in expected_trials]
