"""The surrogate model and the acquisition step of the forest searcher. Points are encoded in the unit cube."""

import math
from collections.abc import Sequence

import numpy as np
import sklearn
from scipy.special import ndtri
from sklearn.tree import ExtraTreeRegressor

from sweepyard.search.schedulers.plateau import create_plateau_discount
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces import Range, Space
from sweepyard.spaces.space import Params

TREE_COUNT = 12
LCB_COEFFICIENT = 1.5
RANDOM_CANDIDATE_COUNT = 150
LOCAL_CANDIDATE_COUNT = 150
LOCAL_CENTER_COUNT = 5
"""Local candidates are drawn around this many of the best trials."""
LOCAL_STANDARD_DEVIATION = 0.2
RESAMPLING_PROBABILITY = 0.1
"""The probability that a coordinate of a local candidate is uniform, so that no early choice is permanent."""
MAX_TRAINING_ROWS = 300
"""Half of the rows are the best trials and half a sample of the others, which bounds the cost of a suggestion."""


class ForestModel:
    """Trees that are fitted to the normal scores of the ranks of `trials`.

    With several objectives the ranks come from a random scalarization, so each `seed` targets another part of the
    Pareto front.
    """

    def __init__(self, state: SweepState, trials: Sequence[Trial], seed: int) -> None:
        self._space = state.plan.search_space
        self._rng = np.random.default_rng(seed)
        ranks = _compute_trial_ranks(state, trials, self._rng)
        order = ranks.argsort(stable=True)
        half_count = MAX_TRAINING_ROWS // 2
        indices = np.r_[order[:half_count], self._rng.permutation(order[half_count:])[:half_count]]
        self._points = encode_params(self._space, [trials[index].params for index in indices])
        self._forest = Forest(self._space, self._points, ndtri(ranks[indices]), self._rng)

    def select_candidate(self, fixed_params: Params) -> dict[str, float]:
        """Return the unit coordinates of the candidate with the lowest confidence bound that has `fixed_params`."""
        fixed_point = encode_params(self._space, [fixed_params])
        candidates = np.where(np.isnan(fixed_point), self._draw_candidates(), fixed_point)
        _mask_inactive_dimensions(self._space, candidates)
        predictions = self._forest.predict(candidates)
        lower_bounds = predictions.mean(0) - LCB_COEFFICIENT * predictions.std(0)
        return dict(zip(self._space.dimensions, candidates[lower_bounds.argmin()].tolist(), strict=True))

    def _draw_candidates(self) -> np.ndarray:
        rng = self._rng
        dimension_count = self._points.shape[1]
        centers = self._points[rng.integers(LOCAL_CENTER_COUNT, size=LOCAL_CANDIDATE_COUNT)]
        local_candidates = centers + rng.normal(0, LOCAL_STANDARD_DEVIATION, centers.shape)
        local_candidates[rng.random(centers.shape) < RESAMPLING_PROBABILITY] = np.nan
        candidates = np.r_[rng.random((RANDOM_CANDIDATE_COUNT, dimension_count)), local_candidates]
        reflected_candidates = 1 - np.abs(1 - np.abs(candidates))
        return np.where(np.isnan(candidates), rng.random(candidates.shape), reflected_candidates).clip(0, 1)


class Forest:
    """Extremely randomized trees that are fitted to `targets` at the encoded `points` of `space`."""

    def __init__(self, space: Space, points: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        self._space = space
        features = self._compute_features(points)
        random_state = np.random.RandomState(rng.integers(2**32))
        with sklearn.config_context(skip_parameter_validation=True):
            self._trees = [
                ExtraTreeRegressor(random_state=random_state).fit(features, targets, check_input=False)
                for _ in range(TREE_COUNT)
            ]

    def predict(self, points: np.ndarray) -> np.ndarray:
        """Return the predictions, of shape (trees, points)."""
        features = self._compute_features(points)
        return np.stack([tree.tree_.predict(features).ravel() for tree in self._trees])

    def _compute_features(self, points: np.ndarray) -> np.ndarray:
        """A choice of numbers is one ordinal feature, and any other choice is one-hot encoded."""
        features = []
        for dimension, column in zip(self._space.dimensions.values(), np.nan_to_num(points, nan=-1).T, strict=True):
            domain = dimension.domain
            if isinstance(domain, Range):
                features.append(column)
                continue
            choice_count = len(domain.values)
            choice_indices = np.minimum(np.floor(column * choice_count), choice_count - 1)
            if all(isinstance(value, int | float) for value in domain.values):
                features.append(choice_indices)
            else:
                features += [choice_indices == index for index in range(choice_count)]
        return np.ascontiguousarray(np.stack(features, 1), np.float32)


def encode_params(space: Space, points: Sequence[Params]) -> np.ndarray:
    """Return an array of shape (points, dimensions) in the unit cube, with NaN for inactive dimensions."""
    return np.array([space.encode_params(point) for point in points], float).reshape(len(points), len(space.dimensions))


def compute_rank_fractions(values: np.ndarray) -> np.ndarray:
    """Return the rank of each of `values` as a fraction between 0 and 1. Equal values get their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[inverse] / len(values)


def _compute_trial_ranks(state: SweepState, trials: Sequence[Trial], rng: np.random.Generator) -> np.ndarray:
    """Return each trial's rank fraction, by violation and then by loss. Trials that diverged at once come last."""
    objectives = list(state.plan.objectives)
    worst_key = (np.inf,) * (len(objectives) + 1)
    discount = create_plateau_discount(state)
    # Axes: the objective whose best result it is, the trial, and the element of the key.
    keys = np.array(
        [[discount(trial.best_keys.get(name, worst_key)) for trial in trials] for name in objectives], float
    )
    keys[:, [trial.status is Status.DIVERGED and trial.epoch <= state.plan.grace for trial in trials], 0] = np.inf
    if len(objectives) == 1:
        losses = keys[0, :, 1]
    else:
        objective_losses = keys[..., 1:].transpose(2, 0, 1)
        fractions = [compute_rank_fractions(losses.ravel()).reshape(losses.shape) for losses in objective_losses]
        weighted_fractions = np.stack(fractions, 2) * rng.dirichlet(np.ones(len(objectives)))
        losses = (weighted_fractions.max(2) + 0.05 * weighted_fractions.sum(2)).min(0)  # Augmented Chebyshev.
    violation_ranks = compute_rank_fractions(keys[..., 0].min(0))
    return compute_rank_fractions(violation_ranks * 4 * len(trials) + compute_rank_fractions(losses))


def _mask_inactive_dimensions(space: Space, points: np.ndarray) -> None:
    names = list(space.dimensions)
    for column_index, dimension in enumerate(space.dimensions.values()):
        for parent_name, allowed_values in dimension.when.items():
            parent_domain = space.dimensions[parent_name].domain
            is_inactive = [
                math.isnan(unit_value) or parent_domain.decode_unit_value(unit_value) not in allowed_values
                for unit_value in points[:, names.index(parent_name)].tolist()
            ]
            points[is_inactive, column_index] = np.nan
