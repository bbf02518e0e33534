"""The versions of a method's code that produced the rows of a table."""

from collections.abc import Iterable, Sequence

from sweepyard.search.stages.code_files import UNRECORDED_VERSION, name_versions
from sweepyard.search.state.ranking import RankedTrial


def list_code_versions(rows: Sequence[RankedTrial]) -> list[list[str]]:
    """Return, for each row, the versions of the code that trained it up to its epoch."""
    sweeps = {row.sweep.sweep_id: row.sweep for row in rows}
    first_versions = {sweep_id: name_versions(sweep, [None])[0] for sweep_id, sweep in sweeps.items()}
    row_versions = []
    for row in rows:
        recorded_versions = row.trial.list_code_versions(row.result.epoch) if row.result else []
        versions = [version or first_versions[row.sweep.sweep_id] for version in recorded_versions]
        row_versions.append(list(dict.fromkeys(versions)))
    return row_versions


def has_multiple_versions(row_versions: Iterable[Sequence[str]]) -> bool:
    """Return whether more than one code version occurs in all rows together."""
    return len({version for versions in row_versions for version in versions}) > 1


def get_code_label(versions: Sequence[str]) -> str:
    """Return the `code` field of a row: its abbreviated `versions`, joined by `+`."""
    return "+".join(version if version == UNRECORDED_VERSION else version[:8] for version in versions) or "-"
