"""Deriving the state of a sweep from its stored event log."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from sweepyard.search.state.sweep_state import SweepState
from sweepyard.spaces.errors import InputError
from sweepyard.trainables import storage
from sweepyard.trainables.storage import FileInfo, StoragePath
from sweepyard.trainables.utils.gc_control import disable_gc

from .directory import HEADER_FILE, has_active_driver, list_segments, list_sweep_directories
from .serialization import RecordDecoder

if TYPE_CHECKING:
    from .columnar import SelectedLine

BLOCK_BYTES = 2**25
COLUMNAR_THRESHOLD_BYTES = 2**20
"""A summary reader parses larger blocks by columns. For smaller ones, importing pyarrow costs more than it saves."""

_DECODING_ERRORS = (ValueError, LookupError, TypeError)


class EventLogReader:
    """Replays a sweep's event log incrementally into `sweep`.

    Args:
        directory: The sweep's directory.
        summary_only: Allow skipping the results that are neither a trial's best nor its last.

    Raises:
        InputError: If the header is damaged or has a newer format.
    """

    def __init__(self, directory: StoragePath, *, summary_only: bool = False) -> None:
        header_path = directory / HEADER_FILE
        try:
            self.decoder = RecordDecoder(header_path.read_bytes())
            self.sweep = SweepState(directory, self.decoder.sweep_id, self.decoder.plan)
        except _DECODING_ERRORS as error:
            raise _convert_decoding_error(error, str(header_path)) from None
        self._summary_only = summary_only
        self._positions: dict[str, tuple[int, int]] = {}
        """The numbers of bytes and of lines that have been replayed, by segment name."""

    def replay_new_events(self) -> SweepState:
        """Apply the events that were appended since the last call, and return `sweep`.

        Raises:
            InputError: If a complete line is damaged.
        """
        with disable_gc():
            for segment in list_segments(self.sweep.directory):
                offset, line_count = self._positions.get(segment.name, (0, 0))
                for block in read_blocks(segment, offset):
                    line_count += self._replay_block(block, segment, line_count)
                    offset += len(block)
                    self._positions[segment.name] = offset, line_count
        return self.sweep

    def _replay_block(self, block: bytes, segment: FileInfo, preceding_line_count: int) -> int:
        """Apply the events in `block`, and return its number of lines."""
        lines = self._select_lines(block)
        line_number = 0
        try:
            for selected_line in lines:
                line_number, line, skipped_results = selected_line
                if skipped_results:
                    self.sweep.skip_results(*skipped_results)
                self.sweep.apply_event(self.decoder.decode_line(line))
        except _DECODING_ERRORS as error:
            raise _convert_decoding_error(error, f"{segment.path}, line {preceding_line_count + line_number}") from None
        return line_number

    def _select_lines(self, block: bytes) -> "Iterable[SelectedLine]":
        if self._summary_only and len(block) > COLUMNAR_THRESHOLD_BYTES:
            from .columnar import select_summary_lines

            if (summary_lines := select_summary_lines(block, self.sweep.plan)) is not None:
                return summary_lines
        return zip(itertools.count(1), block.split(b"\n")[:-1], itertools.repeat(None))


def read_blocks(segment: FileInfo, offset: int = 0) -> Iterator[bytes]:
    """Yield blocks of the complete lines of `segment`, starting at byte `offset`.

    A last line without a newline is still being written or was truncated by a crash, so it is not an event.
    """
    if offset < segment.size:
        yield from storage.read_line_blocks(segment.path, offset, BLOCK_BYTES)


def read_sweep(directory: StoragePath, *, summary_only: bool = False) -> SweepState:
    """Return the state of the sweep at `directory`. If its driver has died, its active runs are marked interrupted.

    Args:
        directory: The sweep's directory.
        summary_only: Allow skipping the results that are neither a trial's best nor its last.
    """
    reader = EventLogReader(directory, summary_only=summary_only)
    if reader.replay_new_events().is_running and not has_active_driver(directory):
        reader.replay_new_events().mark_interrupted()
    return reader.sweep


def read_audits(sweep: SweepState) -> list[SweepState]:
    """Return the audits of `sweep`, oldest first."""
    directories = list_sweep_directories(sweep.directory.parent, f"{sweep.plan.name}.audit")
    directories.sort(key=lambda directory: (len(directory.name), directory.name))
    candidates = map(read_sweep, directories)
    return [audit for audit in candidates if audit.plan.audit and audit.plan.audit.sweep_id == sweep.sweep_id]


def _convert_decoding_error(error: Exception, source_location: str) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(f"{source_location} is damaged: {type(error).__name__}: {error}")
