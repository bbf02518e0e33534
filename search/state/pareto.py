"""Comparing objective keys. A smaller constraint violation always dominates."""

from collections.abc import Sequence

from .objective_key import ObjectiveKey

_SINGLE_OBJECTIVE_LENGTH = 2


def is_dominating(key: ObjectiveKey, other_key: ObjectiveKey) -> bool:
    if key[0] != other_key[0]:
        return key[0] < other_key[0]
    return key != other_key and all(loss <= other_loss for loss, other_loss in zip(key, other_key, strict=True))


def compute_pareto_mask(keys: Sequence[ObjectiveKey]) -> list[bool]:
    """Return, for each key, whether no other key dominates it."""
    if not keys:
        return []
    if len(keys[0]) == _SINGLE_OBJECTIVE_LENGTH:
        best_key = min(keys)
        return [key == best_key for key in keys]
    import moocore
    import numpy as np

    table = np.array(keys, float)
    mask = table[:, 0] == table[:, 0].min()
    mask[mask] = moocore.is_nondominated(table[mask, 1:], keep_weakly=True)
    return mask.tolist()


def argsort_keys(keys: Sequence[ObjectiveKey]) -> list[int]:
    """Return the indices of `keys`, best first: by violation, by Pareto rank, and then by dominated volume.

    The best key for the first objective, which heads the leaderboard, comes before all others.
    """
    if not keys or len(keys[0]) == _SINGLE_OBJECTIVE_LENGTH:
        return sorted(range(len(keys)), key=keys.__getitem__)
    import moocore
    import numpy as np

    table = np.array(keys, float)
    violations = table[:, 0]
    losses = table[:, 1:]
    pareto_ranks = np.zeros(len(keys))
    is_feasible = violations == 0
    if is_feasible.any():
        pareto_ranks[is_feasible] = moocore.pareto_rank(losses[is_feasible])
    rank_fractions = (losses.argsort(0, stable=True).argsort(0) + 0.5) / len(keys)
    dominated_volumes = (1 - rank_fractions).prod(1)
    is_not_incumbent = np.arange(len(keys)) != np.lexsort(table.T[::-1])[0]
    return np.lexsort((-dominated_volumes, pareto_ranks, violations, is_not_incumbent)).tolist()
