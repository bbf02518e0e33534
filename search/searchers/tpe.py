"""Optuna's TPE sampler, on a study that is rebuilt from the sweep's state for each suggestion."""

import random
from functools import partial
from typing import override

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Domain, Range, Value
from sweepyard.spaces.space import Params

from .base import STARTUP_TRIAL_COUNT, Searcher


class TpeSearcher(Searcher):
    def __init__(self, state: SweepState, rng: random.Random) -> None:
        super().__init__(state, rng)
        self._seed = self.draw_model_seed()
        trials = [trial for trial in self.list_trials_in_space() if trial.status is not Status.FAILED]
        self._history = [to_optuna_trial(state, trial) for trial in trials]

    @override
    def suggest_params(self, fixed_params: Params) -> Params:
        observation_count = sum(trial.state != TrialState.RUNNING for trial in self._history)
        if self._seed is None or observation_count < STARTUP_TRIAL_COUNT:
            return self.sample_params(fixed_params)
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=self._seed)
            study = optuna.create_study(sampler=sampler, directions=["minimize"] * len(self.state.plan.objectives))
            study.add_trials(self._history)
            return self.complete_params(fixed_params, partial(_suggest_value, study.ask()))
        finally:
            optuna.logging.set_verbosity(verbosity)


def to_optuna_trial(state: SweepState, trial: Trial) -> FrozenTrial:
    """Convert `trial`. One that was stopped early is pruned at its epoch, so it is never compared with a full run.

    A diverged or infeasible trial is pruned without a value, which Optuna ranks last.
    """
    domains = {name: state.plan.search_space.dimensions[name].domain for name in trial.params}
    losses = [key[index] for index, key in enumerate(trial.best_keys.values(), 1)]
    is_valid = trial.status is not Status.DIVERGED and not any(key[0] for key in trial.best_keys.values())
    if trial.status is Status.FINISHED and is_valid:
        optuna_state = TrialState.COMPLETE
    elif trial.status.is_terminal or trial.status is Status.PAUSED:
        optuna_state = TrialState.PRUNED
    else:
        optuna_state = TrialState.RUNNING
    # Optuna takes no intermediate values with several objectives.
    has_intermediate_value = optuna_state == TrialState.PRUNED and is_valid and len(losses) == 1
    return optuna.trial.create_trial(
        state=optuna_state,
        values=losses if optuna_state == TrialState.COMPLETE else None,
        intermediate_values={trial.epoch: losses[0]} if has_intermediate_value else {},
        params={name: _encode_value(domain, trial.params[name]) for name, domain in domains.items()},
        distributions={name: _to_distribution(domain) for name, domain in domains.items()},
    )


def _to_distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(range(len(domain.values)))
    if domain.is_integer:
        return IntDistribution(int(domain.low), int(domain.high), domain.log)
    return FloatDistribution(domain.low, domain.high, domain.log)


def _encode_value(domain: Domain, value: Value) -> Value:
    """A choice is encoded by its index, since Optuna takes no lists as values."""
    return value if isinstance(domain, Range) else domain.values.index(value)


def _suggest_value(trial: optuna.Trial, name: str, domain: Domain) -> Value:
    if not isinstance(domain, Range):
        return domain.values[trial.suggest_categorical(name, range(len(domain.values)))]
    if domain.is_integer:
        return trial.suggest_int(name, int(domain.low), int(domain.high), log=domain.log)
    return trial.suggest_float(name, domain.low, domain.high, log=domain.log)
