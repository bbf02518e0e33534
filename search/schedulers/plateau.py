"""Detecting trials that have collapsed, for example to predicting the majority class.

In early epochs they can outrank every trial that is learning, and a search that trusts them explores nothing else.
"""

import itertools
import statistics
from collections.abc import Callable, Mapping

from sweepyard.search.state.objective_key import ObjectiveKey
from sweepyard.search.state.sweep_state import SweepState

_EARLY_TRIAL_COUNT = 12
_MIN_STALLED_TRIALS = 3
_RELATIVE_WIDTH = 0.01


def create_plateau_discount(state: SweepState) -> Callable[[ObjectiveKey], ObjectiveKey]:
    """Return a function that raises a loss on the plateau to the early trials' upper quartile, and keeps any other.

    A plateau is a loss that several trials had at the first rung, and that most of them still had at the second. It
    can be as wide as their scatter, since random predictions score a little differently each time.
    """
    if len(state.plan.objectives) > 1 or len(state.rungs) < 2:
        return _keep_key
    first_rung, second_rung = (state.rungs[epoch] for epoch in sorted(state.rungs)[:2])
    if len(second_rung) < _MIN_STALLED_TRIALS:
        return _keep_key
    early_losses = sorted(key[1] for key in itertools.islice(first_rung.values(), _EARLY_TRIAL_COUNT))
    upper_quartile = early_losses[3 * len(early_losses) // 4]
    width = _RELATIVE_WIDTH * (upper_quartile - early_losses[0])
    losses_and_gains = [(first_rung[number][1], first_rung[number][1] - key[1]) for number, key in second_rung.items()]
    stalled_losses = [loss for loss, gain in losses_and_gains if gain <= width]
    if len(stalled_losses) < _MIN_STALLED_TRIALS:
        return _keep_key
    plateau_loss = statistics.median_low(stalled_losses)
    scatter = 3 * statistics.median(abs(loss - plateau_loss) for loss in stalled_losses)
    if scatter > width and _has_trial_surpassed(state, first_rung, plateau_loss, margin=4 * scatter):
        width = scatter
    has_stalled = [gain <= width for loss, gain in losses_and_gains if abs(loss - plateau_loss) <= width]
    if sum(has_stalled) < max(_MIN_STALLED_TRIALS, 2 * len(has_stalled) / 3):
        return _keep_key
    return lambda key: (key[0], max(upper_quartile, key[1])) if abs(key[1] - plateau_loss) <= width else key


def _has_trial_surpassed(
    state: SweepState, first_rung: Mapping[int, ObjectiveKey], plateau_loss: float, margin: float
) -> bool:
    """Return whether training took some trial `margin` past the plateau. If not, the stalled trials may be the best."""
    later_entries = (entry for rung in state.rungs.values() if rung is not first_rung for entry in rung.items())
    return any(key[1] < min(plateau_loss, first_rung[number][1]) - margin for number, key in later_entries)


def _keep_key(key: ObjectiveKey) -> ObjectiveKey:
    return key
