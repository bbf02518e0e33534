"""The searcher interface."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from sweepyard.search.state.runs import Trial
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Domain, Value
from sweepyard.spaces.space import Params

STARTUP_TRIAL_COUNT = 5
"""A model-based searcher samples at random until this many trials have a result."""


class Searcher(ABC):
    """Suggests the parameters of one trial. A new instance is made for each, so it depends only on the event log.

    Args:
        state: The sweep, whose trials are the search history.
        rng: A generator that is seeded from the sweep's seed and the trial's number.
    """

    is_exhaustive: ClassVar[bool] = False
    """Whether it enumerates the space. Its suggestions are then used as they are, and bound the number of trials."""

    def __init__(self, state: SweepState, rng: random.Random) -> None:
        self.state = state
        self.space = state.plan.search_space
        self.rng = rng

    @abstractmethod
    def suggest_params(self, fixed_params: Params) -> Params:
        """Return a point of the space that has the values in `fixed_params`. It can be called more than once."""

    def complete_params(self, fixed_params: Params, choose_value: Callable[[str, Domain], Value]) -> Params:
        """Return a point with `fixed_params`, and `choose_value(name, domain)` for each other active dimension."""
        return self.space.build_params(
            lambda name, domain: fixed_params[name] if name in fixed_params else choose_value(name, domain)
        )

    def sample_params(self, fixed_params: Params) -> Params:
        """Return a point with `fixed_params`, and random values for the other dimensions."""
        return self.complete_params(fixed_params, lambda _, domain: domain.sample_value(self.rng))

    def list_trials_in_space(self) -> list[Trial]:
        """Return the search history, without a reference trial that lies outside the space."""
        return [trial for trial in self.state.trials if not trial.is_reference or trial.params in self.space]

    def draw_model_seed(self) -> int | None:
        """Return a seed for fitting a model, or None during the startup trials or if nothing is searched."""
        if not self.space.dimensions or len(self.state.trials) < STARTUP_TRIAL_COUNT:
            return None
        return self.rng.getrandbits(32)
