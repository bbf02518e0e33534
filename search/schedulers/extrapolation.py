"""Estimating whether more epochs could make a paused trial one of the best.

Its rank at a rung does not tell: the trial may have stalled, may overfit, or may lead many that learn nothing.
"""

import itertools
import math
from collections.abc import Sequence

from sweepyard.search.state.objective_key import ObjectiveKey
from sweepyard.search.state.pareto import compute_pareto_mask, is_dominating
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.sweep_state import SweepState


def select_promising_trial(
    state: SweepState, epoch: int, candidates: Sequence[Trial], *, ignore_incumbents: bool
) -> Trial | None:
    """Return the first of `candidates`, all paused at `epoch`, that is still improving and can reach each incumbent.

    A trial can reach an incumbent if its extrapolated result is not dominated by the incumbent's, or if the incumbent
    was no better at `epoch`. The latter allows for gains that no trend predicts, as from a learning rate decay.

    Args:
        state: The sweep.
        epoch: A rung epoch.
        candidates: Trials in order of preference.
        ignore_incumbents: Whether it is enough for a trial to be improving.
    """
    rung = state.rungs[epoch]
    incumbents = [] if ignore_incumbents else _list_incumbents(state)
    for trial in candidates:
        present_key = rung[trial.number]
        final_key = _extrapolate_key(state, trial, present_key)
        if final_key is None:
            return trial
        if final_key == present_key:
            continue
        is_out_of_reach = any(
            is_dominating(best_key, final_key)
            and (incumbent.epoch <= epoch or is_dominating(rung.get(incumbent.number, best_key), present_key))
            for incumbent, best_key in incumbents
        )
        if not is_out_of_reach:
            return trial
    return None


def _list_incumbents(state: SweepState) -> list[tuple[Trial, ObjectiveKey]]:
    """Return the Pareto-optimal best results, each with its trial."""
    keys = [key for trial in state.trials for key in trial.best_keys.values()]
    trials = (trial for trial in state.trials for _ in trial.best_keys)
    return list(itertools.compress(zip(trials, keys, strict=True), compute_pareto_mask(keys)))


def _extrapolate_key(state: SweepState, trial: Trial, present_key: ObjectiveKey) -> ObjectiveKey | None:
    """Return the key at the last epoch if each doubling of epochs gains as much as the latest; None without a trend."""
    plan = state.plan
    earlier_results = [result for result in trial.results[plan.grace - 1 : trial.epoch // 2] if result.is_validated]
    if not earlier_results:
        return None
    earlier_keys = [plan.ranking_rule.compute_key(result.metrics) for result in earlier_results]
    earlier_key = min(earlier_keys) if len(plan.objectives) == 1 else earlier_keys[-1]
    factor = math.log(plan.epochs / trial.epoch) / math.log(trial.epoch / earlier_results[-1].epoch)
    violation, *losses = (
        present - factor * max(earlier - present, 0) for earlier, present in zip(earlier_key, present_key, strict=True)
    )
    return max(violation, 0), *losses
