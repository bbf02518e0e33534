"""All results of a sweep, as columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sweepyard.search import eventlog
from sweepyard.search.eventlog.columnar import read_columns
from sweepyard.search.state.sweep_state import SweepState


@dataclass(frozen=True)
class MetricHistory:
    """A row for each epoch of each trial, in order of completion."""

    trial_numbers: np.ndarray
    epochs: np.ndarray
    cumulative_seconds: np.ndarray
    """The time that all workers had used when the epoch ended, upstream stages included."""
    metrics: dict[str, np.ndarray]

    @classmethod
    def read(cls, sweep: SweepState, metrics: list[str]) -> Self:
        """Read the values of `metrics` from the event log of `sweep`, without the results that were discarded."""
        segments = eventlog.list_segments(sweep.directory)
        blocks = (block for segment in segments for block in eventlog.read_blocks(segment))
        chunks = [read_columns(block, metrics) for block in blocks if block] or [read_columns(b"{}\n", metrics)]
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        # A running sweep may have gained trials since its state was read.
        is_retained = (columns["trial"] < len(sweep.trials)) & (columns["epoch"] > 0)
        for trial in sweep.trials:
            if trial.rewind_count:  # A result was discarded if the same or an earlier epoch follows it.
                indices = np.flatnonzero(is_retained & (columns["trial"] == trial.number))
                epochs = np.r_[columns["epoch"][indices], trial.epoch + 1]
                is_retained[indices] = epochs[:-1] < np.minimum.accumulate(epochs[::-1])[::-1][1:]
        return cls(
            trial_numbers=columns["trial"][is_retained].astype(int),
            epochs=columns["epoch"][is_retained].astype(int),
            cumulative_seconds=np.nancumsum(columns["seconds"])[is_retained],
            metrics={name: columns[f"metrics.{name}"][is_retained] for name in metrics},
        )

    def get_curves(self, metric: str, trial_numbers: list[int]) -> list[np.ndarray]:
        """Return, for each trial, an array of shape (points, 2) of its epochs and finite values of `metric`."""
        values = self.metrics[metric]
        indices = np.flatnonzero(np.isin(self.trial_numbers, trial_numbers) & np.isfinite(values))
        points = np.stack([self.epochs[indices], values[indices]], 1)
        point_trial_numbers = self.trial_numbers[indices]
        return [points[point_trial_numbers == number] for number in trial_numbers]
