"""Rows of trials as pandas data frames."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from .ranking import METRIC_PREFIX, OPTION_PREFIX, rank_trials
from .sweep_state import SweepState

if TYPE_CHECKING:
    import pandas as pd


def flatten_row(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return `row` with a `config.<option>` column for each option and a column for each metric.

    A metric whose name is already a column gets the prefix `metrics.`.
    """
    columns = {name: value for name, value in row.items() if name not in ("metrics", "config")}
    metrics = {
        METRIC_PREFIX + name if name in columns else name: value for name, value in row.get("metrics", {}).items()
    }
    options = {OPTION_PREFIX + name: value for name, value in row.get("config", {}).items()}
    return columns | metrics | options


def create_frame(rows: Iterable[Mapping[str, Any]]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([flatten_row(row) for row in rows])


def create_trials_frame(sweep: SweepState) -> "pd.DataFrame":
    """Return all trials of `sweep`, best first."""
    return create_frame(row.to_dict() for row in rank_trials([sweep]))
