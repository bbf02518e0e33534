"""The default searcher: Bayesian optimization with extremely randomized trees on the ranks of all results so far."""

import random
from typing import TYPE_CHECKING, override

from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Domain, Range, Value
from sweepyard.spaces.space import Params

from .base import STARTUP_TRIAL_COUNT, Searcher

if TYPE_CHECKING:
    from .forest_model import ForestModel


class ForestSearcher(Searcher):
    def __init__(self, state: SweepState, rng: random.Random) -> None:
        super().__init__(state, rng)
        self._model: ForestModel | None = None
        seed = self.draw_model_seed()
        if seed is not None:
            # Importing scikit-learn only now lets the startup trials begin sooner.
            from . import forest_model

            trials = [
                trial for trial in self.list_trials_in_space() if trial.best_keys or trial.status is Status.DIVERGED
            ]
            if len(trials) >= STARTUP_TRIAL_COUNT:
                self._model = forest_model.ForestModel(state, trials, seed)

    @override
    def suggest_params(self, fixed_params: Params) -> Params:
        if self._model is None:
            return self.complete_params(fixed_params, self._sample_near_center)
        unit_values = self._model.select_candidate(fixed_params)
        return self.complete_params(fixed_params, lambda name, domain: domain.decode_unit_value(unit_values[name]))

    def _sample_near_center(self, name: str, domain: Domain) -> Value:
        """Users put a range's bounds where they expect the method to fail, so startup trials favor its center."""
        if isinstance(domain, Range):
            return domain.decode_unit_value(self.rng.triangular())
        return domain.sample_value(self.rng)
