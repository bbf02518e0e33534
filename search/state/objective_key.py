"""The rule that orders results, and with it the rule that selects a trial's best epoch."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweepyard.spaces.comparisons import Comparison

type ObjectiveKey = tuple[float, ...]
"""A result's total constraint violation, followed by its loss for each objective. Lower is better."""


def to_loss(value: Any, direction: str) -> Any:
    """Return a score, or an array of scores, in the form where lower is better."""
    return value if direction == "min" else -value


class RankingRule:
    """Orders results by constraint violation first, and then by an objective. Ties go to the earlier epoch.

    Args:
        objectives: The direction, `max` or `min`, of each objective.
        constraints: Bounds on metrics, such as `psnr>=32`.
    """

    def __init__(self, objectives: Mapping[str, str], constraints: Sequence[str]) -> None:
        self._objectives = dict(objectives)
        self.constraints = [Comparison.from_text(text) for text in constraints]
        self._key_indices = {name: index for index, name in enumerate(objectives, 1)}
        constrained_metrics = [constraint.name for constraint in self.constraints]
        self.scored_metrics = list(dict.fromkeys([*objectives, *constrained_metrics]))
        """The metrics that every validation must report."""

    def compute_key(self, metrics: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the `ObjectiveKey` of `metrics`, whose values are all numbers or all arrays."""
        violation = 0
        for constraint in self.constraints:
            violation += constraint.compute_violation(metrics[constraint.name])
        return violation, *[to_loss(metrics[name], direction) for name, direction in self._objectives.items()]

    def get_sort_key(self, key: Sequence[Any], objective: str) -> tuple[Any, Any]:
        """Return the elements of `key` that order results for `objective`, the more significant first."""
        return key[0], key[self._key_indices[objective]]

    def update_best_keys(self, best_keys: dict[str, ObjectiveKey], key: ObjectiveKey) -> list[str]:
        """Store `key`, of a later epoch, in `best_keys` for each objective that it improves, and return those."""
        improved_objectives = []
        for objective in self._objectives:
            best_key = best_keys.get(objective)
            if best_key is None or self.get_sort_key(key, objective) < self.get_sort_key(best_key, objective):
                best_keys[objective] = key
                improved_objectives.append(objective)
        return improved_objectives
