"""Appending to a sweep's stored event log."""

import contextlib
import time

from sweepyard.search.state.events import Event
from sweepyard.trainables.storage import StoragePath

from .directory import create_event_appender, hold_driver_lock
from .reader import EventLogReader
from .serialization import encode_line


class EventLogWriter:
    """The only writer of the log in `directory`, until it is closed. `sweep` equals the state that a reader derives.

    Raises:
        InputError: If another process is writing to the log, or the log is damaged.
    """

    def __init__(self, directory: StoragePath) -> None:
        with contextlib.ExitStack() as resources:
            self._lock = resources.enter_context(hold_driver_lock(directory))
            reader = EventLogReader(directory)
            self._decoder = reader.decoder
            self.sweep = reader.replay_new_events()
            self._appender = resources.enter_context(contextlib.closing(create_event_appender(directory)))
            self._resources = resources.pop_all()
        self.sweep.mark_interrupted()

    def append_event(self, event: Event) -> Event:
        """Set the time of `event`, make it durable, apply it to `sweep`, and return it as a reader would see it.

        Raises:
            OSError: If the write failed or the driver lock was lost.
        """
        event.time = round(time.time(), 3)
        line = encode_line(event)
        self._lock.check_ownership()
        self._appender.append_line(line)
        stored_event = self._decoder.decode_line(line)
        self.sweep.apply_event(stored_event)
        return stored_event

    def close(self) -> None:
        """Close the current segment and release the driver lock."""
        self._resources.close()
