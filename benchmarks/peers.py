"""The stock tuners at their defaults, one trial at a time. Each runs until `BudgetExhaustedError` is raised.

A diverged trial is stopped for all of them, as in sweepyard, although Ray's ASHA would let it continue.
"""

import contextlib
import datetime
import hashlib
import itertools
import logging
import math
import random
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from curves import BudgetExhaustedError, CurveTable, TunerRun


def run_random_search(run: TunerRun, seed: int) -> None:
    """Train random configurations to the last epoch, or until they diverge."""
    rng = random.Random(seed)
    while True:
        config_index = run.start_trial({name: rng.random() for name in run.table.param_names})
        for epoch in range(1, run.table.epoch_count + 1):
            _, has_diverged = run.run_epoch(config_index, epoch)
            if has_diverged:
                break


def run_ray_asha_optuna(run: TunerRun, seed: int) -> None:
    """Run Ray Tune's `ASHAScheduler` with `OptunaSearch`."""
    import optuna
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    searcher = OptunaSearch(metric="loss", mode="min", seed=seed)
    searcher.set_search_properties("loss", "min", {name: tune.uniform(0, 1) for name in run.table.param_names})
    scheduler = ASHAScheduler(metric="loss", mode="min", max_t=run.table.epoch_count)
    for trial_number in itertools.count():
        trial = type("Trial", (), {"trial_id": str(trial_number)})()
        config_index = run.start_trial(searcher.suggest(trial.trial_id))
        scheduler.on_trial_add(None, trial)
        for epoch in itertools.count(1):
            (loss,), has_diverged = run.run_epoch(config_index, epoch)
            result = {"loss": loss, "training_iteration": epoch}
            if scheduler.on_trial_result(None, trial, result) == scheduler.STOP or has_diverged:
                break
            searcher.on_trial_result(trial.trial_id, result)
        searcher.on_trial_complete(trial.trial_id, result)


def run_optuna_study(run: TunerRun, seed: int) -> None:
    """Run TPE with the Hyperband pruner. With two objectives Optuna cannot prune, and uses its default sampler."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    last_epoch = run.table.epoch_count
    is_single_objective = run.table.objective_count == 1
    directions = ["minimize"] * run.table.objective_count
    pruner = optuna.pruners.HyperbandPruner(max_resource=last_epoch)
    sampler_type = type(optuna.create_study(directions=directions).sampler)
    study = optuna.create_study(
        study_name=str(seed), directions=directions, sampler=sampler_type(seed=seed), pruner=pruner
    )
    while True:
        trial = study.ask()
        loss_history = []
        config_index = run.start_trial({name: trial.suggest_float(name, 0, 1) for name in run.table.param_names})
        for epoch in range(1, last_epoch + 1):
            losses, has_diverged = run.run_epoch(config_index, epoch)
            loss_history.append(losses)
            if is_single_objective:
                trial.report(losses[0], epoch)
            if has_diverged or (is_single_objective and epoch < last_epoch and trial.should_prune()):
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
        else:
            study.tell(trial, min(loss_history) if is_single_objective else losses)


def _compute_percentile(values: np.ndarray, weights: np.ndarray, rank: float) -> float:
    """Return scikit-learn's `_weighted_percentile` for equal weights. The original takes half of Syne Tune's time."""
    return np.sort(values)[max(math.ceil(rank / 100 * len(values)), 1) - 1]


def run_syne_tune(baseline_name: str, run: TunerRun, seed: int) -> None:
    """Run the scheduler named `baseline_name` in `syne_tune.optimizer.baselines`."""
    import sklearn
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import uniform
    from syne_tune.optimizer import baselines

    logging.disable(logging.WARNING)
    np.random.seed(seed)
    space = {name: uniform(0, 1) for name in run.table.param_names}
    scheduler_type = getattr(baselines, baseline_name)
    scheduler = scheduler_type(space, "loss", time_attr="epoch", max_t=run.table.epoch_count, random_seed=seed)
    with (
        warnings.catch_warnings(action="ignore"),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        mock.patch("sklearn._loss.loss._weighted_percentile", _compute_percentile),
    ):
        for trial_number in itertools.count():
            trial = Trial(trial_number, scheduler.suggest().config, datetime.datetime.now())
            config_index = run.start_trial(trial.config)
            scheduler.on_trial_add(trial)
            for epoch in itertools.count(1):
                (loss,), has_diverged = run.run_epoch(config_index, epoch)
                if scheduler.on_trial_result(trial, {"loss": loss, "epoch": epoch}) == "STOP" or has_diverged:
                    break
            scheduler.on_trial_remove(trial)


PEERS: dict[str, Callable[[TunerRun, int], None]] = {
    "ray_asha_optuna": run_ray_asha_optuna,
    "optuna_hyperband": run_optuna_study,
    "syne_tune": partial(run_syne_tune, "ASHACQR"),
    "random": run_random_search,
}


def run_peer(peer: str, table: CurveTable, seed: int, epoch_budget: int, cache_directory: Path | None) -> np.ndarray:
    """Return the losses that `peer` observes on `table`, shaped (epoch_budget, objectives).

    They do not depend on sweepyard's code, so they are cached in `cache_directory` unless that is None.
    """
    digest = hashlib.sha256(table.losses.tobytes() + table.points.tobytes()).hexdigest()[:12]
    cache_path = cache_directory / f"{peer}-{digest}-{epoch_budget}-{seed}.npy" if cache_directory else None
    if cache_path and cache_path.exists():
        return np.load(cache_path)
    run = TunerRun(table, epoch_budget)
    with contextlib.suppress(BudgetExhaustedError):
        PEERS[peer](run, seed)
    history = run.get_history()
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        np.save(cache_path, history)
    return history
