"""Recorded learning curves, as a tabular benchmark that any tuner can be run on without training.

A table is a Parquet file with a row for each `config_id` and `epoch`. `val_loss` is the objective, and `val_loss_2` a
second one. Every column that is constant within a configuration is a hyperparameter. A tuner sees each as a number
in [0, 1], on the scale that makes its values most uniform, and is assigned the nearest unused configuration.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

LOSS_COLUMNS = ("val_loss", "val_loss_2")
_MAX_CATEGORY_COUNT = 4
"""A numeric column with at most this many distinct values is treated as categorical."""


@dataclass(frozen=True)
class CurveTable:
    name: str
    points: np.ndarray
    """Shaped (configurations, hyperparameters)."""
    losses: np.ndarray
    """Shaped (configurations, epochs, objectives). Outliers and missing values are clipped: they break some models."""
    has_diverged: np.ndarray
    """Shaped (configurations, epochs), like `seconds`."""
    seconds: np.ndarray

    @property
    def epoch_count(self) -> int:
        return self.losses.shape[1]

    @property
    def objective_count(self) -> int:
        return self.losses.shape[2]

    @property
    def param_names(self) -> list[str]:
        return [f"x{index}" for index in range(self.points.shape[1])]


def count_objectives(path: Path) -> int:
    """Return the number of loss columns of the table at `path`."""
    return 2 if LOSS_COLUMNS[1] in pd.read_parquet(path) else 1


def read_table(path: Path, objective_count: int = 1) -> CurveTable:
    """Read the table at `path`, with its first `objective_count` loss columns."""
    frame = pd.read_parquet(path).query("epoch > 0").sort_values(["config_id", "epoch"])
    groups = frame.groupby("config_id")
    is_constant = groups.nunique(dropna=False).max() == 1
    param_columns = [name for name in is_constant.index[is_constant] if "loss" not in name and name != "epoch"]
    params = groups.first()[param_columns]
    points = np.stack([_encode_unit_values(column) for _, column in params.items() if column.nunique() > 1], 1)

    def pivot_column(column: str) -> np.ndarray:
        return frame.pivot(index="config_id", columns="epoch", values=column).to_numpy(float)

    losses = np.stack([pivot_column(name) for name in LOSS_COLUMNS[:objective_count]], 2)
    has_diverged = ~np.isfinite(losses).all(2)
    finite_losses = losses[~has_diverged]
    median_loss = np.median(finite_losses, 0)
    max_loss = np.minimum(median_loss + 10 * (median_loss - finite_losses.min(0)), finite_losses.max(0))
    clipped_losses = np.where(has_diverged[..., None], max_loss, np.minimum(losses, max_loss))
    seconds = np.nan_to_num(pivot_column("seconds"), nan=1) if "seconds" in frame else np.ones(has_diverged.shape)
    return CurveTable(path.stem, points, clipped_losses, has_diverged, seconds)


def _encode_unit_values(column: pd.Series) -> np.ndarray:
    """Map `column` to [0, 1], on whichever of the linear, log and reverse log scales is closest to uniform."""
    if not pd.api.types.is_numeric_dtype(column) or column.nunique() <= _MAX_CATEGORY_COUNT:
        codes = pd.factorize(column, sort=True, use_na_sentinel=False)[0]
        return (codes + 0.5) / (codes.max() + 1)
    values = column.fillna(column.median()).to_numpy(float)
    with np.errstate(all="ignore"):
        scaled_values = [values, np.log(values), -np.log(1 - values)]
    encodings = [(scaled - scaled.min()) / np.ptp(scaled) for scaled in scaled_values if np.isfinite(scaled).all()]
    uniform_quantiles = np.linspace(0, 1, len(values))
    return min(encodings, key=lambda encoding: np.abs(np.sort(encoding) - uniform_quantiles).max())


class BudgetExhaustedError(Exception):
    """The epoch budget is spent, or every configuration of the table has been used."""


class TunerRun:
    """One run of one tuner on `table`, limited to `epoch_budget` epochs."""

    def __init__(self, table: CurveTable, epoch_budget: int) -> None:
        self.table = table
        self.epoch_budget = epoch_budget
        self.observed_losses: list[np.ndarray] = []
        """The losses of every epoch that the tuner has run, in order."""
        self._is_used = np.zeros(len(table.points), bool)

    def start_trial(self, params: dict[str, float]) -> int:
        """Return the index of the unused configuration that is nearest to `params`, and mark it as used."""
        if self._is_used.all():
            raise BudgetExhaustedError
        distances = np.square(self.table.points - [params[name] for name in self.table.param_names]).sum(1)
        config_index = int(np.where(self._is_used, np.inf, distances).argmin())
        self._is_used[config_index] = True
        return config_index

    def run_epoch(self, config_index: int, epoch: int) -> tuple[list[float], bool]:
        """Charge one epoch to the budget. Return its losses, and whether the trial has diverged."""
        if len(self.observed_losses) >= self.epoch_budget:
            raise BudgetExhaustedError
        losses = self.table.losses[config_index, epoch - 1]
        self.observed_losses.append(losses)
        return losses.tolist(), bool(self.table.has_diverged[config_index, epoch - 1])

    def get_history(self) -> np.ndarray:
        """Return `observed_losses`, padded to `epoch_budget` rows with its last row."""
        padding = self.epoch_budget - len(self.observed_losses)
        return np.pad(np.array(self.observed_losses), ((0, padding), (0, 0)), "edge")
