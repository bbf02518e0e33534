"""The production controller on a simulated clock, over the unit cube, with recorded curves instead of training."""

from collections.abc import Callable, Iterator
from typing import Any

from sweepyard.search.backends.simulated import LearningCurve, SimulatedBackend, SimulatedEpoch
from sweepyard.search.state.plan import Plan

Epoch = Callable[[int], tuple[list[float], bool, float]]
"""Returns, for an epoch of one trial, its losses, whether it has diverged, and its seconds."""


class Replay:
    """A search that minimizes `objective_count` losses over one unit interval for each of `names`."""

    def __init__(
        self, names: list[str], objective_count: int, start_trial: Callable[[dict], Epoch], **settings: Any
    ) -> None:
        space = {name: {"uniform": [0, 1]} for name in names}
        objectives = {f"loss{index}": "min" for index in range(objective_count)}
        self._plan = Plan.create_without_method(objectives, space=space, **settings)
        self._start_trial = start_trial

    def iterate_epochs(self, worker_count: int = 1, *, charges_decisions: bool = False) -> Iterator[object]:
        """Yield after each epoch. `sweep` and `backend` are set at once."""
        self.backend = SimulatedBackend(self._create_curve, charges_decisions=charges_decisions)
        controller = self.backend.create_controller(self._plan, worker_count)
        self.sweep = controller.state
        return self.backend.iterate_epochs(controller)

    def _create_curve(self, params: dict) -> LearningCurve:
        run_epoch = self._start_trial(params)

        def simulate_epoch(epoch: int) -> SimulatedEpoch:
            losses, has_diverged, seconds = run_epoch(epoch)
            return SimulatedEpoch(dict(zip(self._plan.objectives, losses, strict=True)), seconds, has_diverged)

        return simulate_epoch
