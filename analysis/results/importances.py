"""Permutation importances of the searched options, from trials that are compared at the same epoch."""

import math
from typing import NamedTuple

import numpy as np

from sweepyard.search.searchers.forest_model import Forest, compute_rank_fractions, encode_params
from sweepyard.search.state.objective_key import to_loss
from sweepyard.search.state.sweep_state import SweepState

from .metric_history import MetricHistory

MIN_TRIAL_COUNT = 6
MAX_TRIAL_COUNT = 2000
FOREST_COUNT = 4
PERMUTATION_COUNT = 3
MIN_EVALUATION_POINT_COUNT = 500
MIN_TOTAL_EFFECT = 1e-12


class Importances(NamedTuple):
    fractions: dict[str, float]
    """Each option's fraction of the total effect."""
    epoch: int
    trial_count: int


def compute_importances(sweep: SweepState, history: MetricHistory) -> Importances | None:
    """Measure how much a forest's prediction of a trial's rank changes when one option is permuted.

    Trials are compared at the latest epoch at which half of them have a score, so that short runs are never compared
    with long ones.

    Returns:
        None if no epoch has `MIN_TRIAL_COUNT` scores, or if no option has an effect.
    """
    plan = sweep.plan
    space = plan.search_space
    rng = np.random.default_rng(0)
    is_in_space = np.array([not trial.is_reference or trial.params in space for trial in sweep.trials], bool)
    scores = history.metrics[plan.objective]
    is_usable = np.isfinite(scores) & is_in_space[history.trial_numbers]
    score_counts = np.bincount(history.epochs[is_usable], minlength=1)
    if score_counts.max() < MIN_TRIAL_COUNT:
        return None
    epoch = int(np.flatnonzero(score_counts >= max(score_counts.max() / 2, MIN_TRIAL_COUNT))[-1])
    indices = rng.permutation(np.flatnonzero(is_usable & (history.epochs == epoch)))[:MAX_TRIAL_COUNT]
    points = encode_params(space, [sweep.trials[number].params for number in history.trial_numbers[indices]])
    ranks = compute_rank_fractions(to_loss(scores[indices], plan.objectives[plan.objective]))
    forests = [Forest(space, points, ranks, rng) for _ in range(FOREST_COUNT)]
    effects = dict(zip(space.dimensions, _measure_effects(forests, points, rng), strict=True))
    total_effect = sum(effects.values())
    if total_effect <= MIN_TOTAL_EFFECT:
        return None
    return Importances({name: effect / total_effect for name, effect in effects.items()}, epoch, len(indices))


def _measure_effects(forests: list[Forest], training_points: np.ndarray, rng: np.random.Generator) -> list[float]:
    """Return, for each dimension, the mean squared change of the prediction when that dimension is permuted."""

    def predict_ranks(points: np.ndarray) -> np.ndarray:
        return np.mean([forest.predict(points).mean(0) for forest in forests], 0)

    # Fully grown trees memorize the training points, so they are evaluated at recombinations of those.
    repeat_count = math.ceil(MIN_EVALUATION_POINT_COUNT / len(training_points))
    evaluation_points = rng.permuted(np.tile(training_points, (repeat_count, 1)), axis=0)
    baseline_predictions = np.tile(predict_ranks(evaluation_points), PERMUTATION_COUNT)
    effects = []
    for column_index in range(training_points.shape[1]):
        permuted_points = np.tile(evaluation_points, (PERMUTATION_COUNT, 1))
        permuted_points[:, column_index] = rng.permutation(permuted_points[:, column_index])
        effects.append(float(np.square(predict_ranks(permuted_points) - baseline_predictions).mean()))
    return effects
