"""Parsing a large event log by columns, which is ten times as fast as parsing it by lines."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from pyarrow import json

from sweepyard.search.state.plan import Plan

from .serialization import EPOCH_COLUMN, METRICS_COLUMN, REWIND_MARKER, SECONDS_COLUMN, TRIAL_COLUMN, VALIDATED_COLUMN

type SkippedResults = tuple[int, int, float]
"""The arguments of `SweepState.skip_results`: a trial number, an epoch count and the seconds of those epochs."""
type SelectedLine = tuple[int, bytes, SkippedResults | None]
"""A line's number in its block, its text, and the results of its trial that were skipped immediately before it."""
type Columns = dict[str, np.ndarray]

_COLUMN_TYPES = {
    TRIAL_COLUMN: pa.int64(),
    EPOCH_COLUMN: pa.int64(),
    SECONDS_COLUMN: pa.float64(),
    VALIDATED_COLUMN: pa.bool_(),
}
_PARSER_BLOCK_BYTES = 2**21


def get_metric_column(metric: str) -> str:
    """Return the key of `metric` in the result of `read_columns`."""
    return f"{METRICS_COLUMN}.{metric}"


def read_columns(block: bytes, metrics: Sequence[str]) -> Columns:
    """Return float columns with one row for each line of `block`, and NaN where a line has no value.

    The columns are the trial number, epoch, seconds and validation flag, and `get_metric_column` of each of `metrics`.
    """
    metrics_type = pa.struct([(name, pa.float64()) for name in metrics])
    schema = pa.schema(_COLUMN_TYPES | {METRICS_COLUMN: metrics_type})
    parse_options = json.ParseOptions(schema, unexpected_field_behavior="ignore")
    read_options = json.ReadOptions(block_size=_PARSER_BLOCK_BYTES)
    table = json.read_json(pa.BufferReader(block), read_options, parse_options).flatten()
    return {name: _convert_to_floats(column) for name, column in zip(table.column_names, table.columns, strict=True)}


def select_summary_lines(block: bytes, plan: Plan) -> Iterator[SelectedLine] | None:
    """Select the lines of `block` that determine each trial's status, best results and totals.

    A result is skipped if it is not its trial's best for any objective, and the trial's next event is the next epoch.

    Returns:
        None if `block` must be read by lines, which also locates any damage.
    """
    if REWIND_MARKER in block:  # It discards results, which may include the best ones.
        return None
    line_ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    try:
        columns = read_columns(block, plan.scored_metrics)
    except pa.ArrowInvalid:
        return None
    rows = np.flatnonzero(columns[TRIAL_COLUMN] >= 0)
    if len(columns[TRIAL_COLUMN]) != len(line_ends) or not len(rows):
        return None
    rows = rows[np.argsort(columns[TRIAL_COLUMN][rows], kind="stable")]
    trial_events = {name: column[rows] for name, column in columns.items()}
    is_required = _find_required_events(trial_events, plan)
    skipped_results = _summarize_skipped_results(trial_events, is_required, rows)

    is_selected = np.ones(len(line_ends), bool)
    is_selected[rows[~is_required]] = False
    selected_rows = np.flatnonzero(is_selected)
    line_starts = np.r_[0, line_ends[:-1]]
    spans = zip(selected_rows.tolist(), line_starts[is_selected].tolist(), line_ends[is_selected].tolist(), strict=True)
    return ((row + 1, block[start:end], skipped_results.get(row)) for row, start, end in spans)


def _find_required_events(trial_events: Columns, plan: Plan) -> np.ndarray:
    """Return a mask of the `trial_events`, which are sorted by trial and then by time, that must be replayed."""
    trial_numbers = trial_events[TRIAL_COLUMN]
    epochs = trial_events[EPOCH_COLUMN]
    is_group_start = np.r_[True, trial_numbers[1:] != trial_numbers[:-1]]
    group_starts = np.flatnonzero(is_group_start)
    group_indices = is_group_start.cumsum() - 1

    # A result that is followed by the next epoch left its trial running. Any other result may have diverged and be
    # ineligible, so it is always replayed and does not compete here.
    is_intermediate = np.r_[(epochs[1:] == epochs[:-1] + 1) & ~is_group_start[1:], False]
    is_eligible = is_intermediate & (trial_events[VALIDATED_COLUMN] == 1)
    is_required = ~is_intermediate

    rule = plan.ranking_rule
    key = rule.compute_key({name: trial_events[get_metric_column(name)] for name in plan.scored_metrics})
    for objective in plan.objectives:
        is_best = is_eligible.copy()
        for key_element in rule.get_sort_key(key, objective):
            values = np.where(is_best, key_element, np.inf)
            is_best &= values == np.minimum.reduceat(values, group_starts)[group_indices]
        best_indices = np.flatnonzero(is_best)
        _, earliest_positions = np.unique(group_indices[best_indices], return_index=True)
        is_required[best_indices[earliest_positions]] = True
    return is_required


def _summarize_skipped_results(
    trial_events: Columns, is_required: np.ndarray, rows: np.ndarray
) -> dict[int, SkippedResults]:
    """Return the totals of each run of skipped `trial_events`, by the row of the required event that follows it."""
    required_indices = np.flatnonzero(is_required)
    trial_numbers = trial_events[TRIAL_COLUMN][required_indices].astype(int)
    epoch_counts = np.diff(required_indices, prepend=-1) - 1
    cumulative_seconds = np.where(is_required, 0, trial_events[SECONDS_COLUMN]).cumsum()
    seconds = np.diff(cumulative_seconds[required_indices], prepend=0)
    has_skipped = epoch_counts > 0
    totals = zip(*(column[has_skipped].tolist() for column in (trial_numbers, epoch_counts, seconds)), strict=True)
    return dict(zip(rows[required_indices[has_skipped]].tolist(), totals, strict=True))


def _convert_to_floats(column: pa.ChunkedArray) -> np.ndarray:
    """Read the buffers directly: `to_numpy` imports pandas, and casting imports `pyarrow.compute`."""
    array = column.combine_chunks()

    def unpack_bits(buffer: pa.Buffer) -> np.ndarray:
        return np.unpackbits(np.frombuffer(buffer, np.uint8), count=len(array), bitorder="little")

    validity_buffer, data_buffer = array.buffers()
    if array.type == pa.bool_():
        values = unpack_bits(data_buffer).astype(float)
    else:
        dtype = np.int64 if array.type == pa.int64() else np.float64
        values = np.frombuffer(data_buffer, dtype, len(array)).astype(float)
    return values if validity_buffer is None else np.where(unpack_bits(validity_buffer), values, np.nan)
