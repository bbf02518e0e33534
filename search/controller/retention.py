"""Which checkpoints a sweep retains: the latest of each trial that can continue, and the best of the best trials."""

import itertools
import logging

from sweepyard.search.state.events import EventSink, TrialsEvicted
from sweepyard.search.state.pareto import compute_pareto_mask
from sweepyard.search.state.ranking import rank_trials
from sweepyard.search.state.runs import Trial
from sweepyard.search.state.status import Status
from sweepyard.search.state.sweep_state import SweepState
from sweepyard.trainables import storage
from sweepyard.trainables.storage.layout import delete_other_checkpoints

_STOPPED_STATUSES = (Status.PRUNED, Status.DIVERGED)
_EVICTION_GROWTH_FACTOR = 1.1
"""Eviction ranks all trials, so it runs only when their number has grown by this factor."""

logger = logging.getLogger("sweepyard")


class CheckpointRetention:
    """Deletes the checkpoints that `state` no longer needs, starting with those that an earlier driver left."""

    def __init__(self, state: SweepState, append_event: EventSink) -> None:
        self._state = state
        self._append_event = append_event
        self._trial_count_at_eviction = len(state.trials)
        self._has_checked_disk_space = False
        for trial in state.trials:
            self.delete_stale_checkpoints(trial)

    def handle_result(self, trial: Trial) -> None:
        """Apply the retention rules after `trial` has reported an epoch or has ended."""
        self._warn_if_disk_may_fill(trial)
        self.delete_stale_checkpoints(trial)
        if len(self._state.trials) > _EVICTION_GROWTH_FACTOR * self._trial_count_at_eviction:
            self.evict_trials()

    def delete_stale_checkpoints(self, trial: Trial) -> None:
        """A finished trial retains its latest checkpoint for a larger budget. Images are small, so none is evicted."""
        latest_epochs = set() if trial.status in _STOPPED_STATUSES else {trial.epoch}
        image_epochs = latest_epochs | {result.epoch for result in trial.best_results.values()}
        checkpoint_epochs = latest_epochs if trial.weights_deleted else image_epochs
        delete_other_checkpoints(self._state.get_trial_directory(trial), checkpoint_epochs, image_epochs)

    def evict_trials(self) -> None:
        self._trial_count_at_eviction = len(self._state.trials)
        if trials := find_evictable_trials(self._state):
            self._append_event(TrialsEvicted([trial.number for trial in trials]))
            for trial in trials:
                self.delete_stale_checkpoints(trial)

    def _warn_if_disk_may_fill(self, trial: Trial) -> None:
        state = self._state
        if self._has_checked_disk_space or state.plan.has_time_bound:
            return
        self._has_checked_disk_space = True
        checkpoint_name = state.get_checkpoint_path(trial, trial.epoch).name
        files = storage.list_files(state.get_trial_directory(trial))
        checkpoint_bytes = sum(file.size for file in files if file.name == checkpoint_name)
        required_bytes = checkpoint_bytes * (state.plan.trials - len(state.trials))
        free_bytes = storage.get_free_bytes(state.directory)
        if required_bytes > free_bytes:
            logger.warning(
                "The checkpoints may take %.1f GB, and the disk has %.1f GB free.",
                required_bytes / 1e9,
                free_bytes / 1e9,
            )


def find_evictable_trials(state: SweepState) -> list[Trial]:
    """Return the stopped trials that can never again be among the best `keep` of an objective, or Pareto-optimal.

    The reference trial and any trial that has ever finished are retained.
    """
    keep = state.plan.keep
    if keep is None or len(state.trials) <= keep:
        return []
    retained_numbers = {
        trial.number for objective in state.plan.objectives for trial in _list_best_trials(state, objective, keep)
    }
    return [
        trial
        for trial in state.trials
        if trial.status in _STOPPED_STATUSES and trial.best_results and trial.number not in retained_numbers
        if not (trial.weights_deleted or trial.is_reference or trial.has_finished)
    ]


def _list_best_trials(state: SweepState, objective: str, keep: int) -> list[Trial]:
    """Return the best ended trials for `objective`, ranked both without and with the scores of diverged trials."""
    rule = state.plan.ranking_rule
    ranked_trials = [row.trial for row in rank_trials([state], objective) if row.trial.status.is_terminal and row.key]
    trials_by_score = sorted(ranked_trials, key=lambda trial: rule.get_sort_key(trial.best_keys[objective], objective))
    best_trials = ranked_trials[:keep] + trials_by_score[:keep]
    if len(state.plan.objectives) > 1:
        for trials in (ranked_trials, [trial for trial in ranked_trials if trial.status is not Status.DIVERGED]):
            best_trials += itertools.compress(
                trials, compute_pareto_mask([trial.best_keys[objective] for trial in trials])
            )
    return best_trials
