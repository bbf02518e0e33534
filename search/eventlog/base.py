"""The event log as its one writer sees it, and an implementation that stores nothing."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from sweepyard.search.state.events import Event
from sweepyard.search.state.plan import Plan
from sweepyard.search.state.sweep_state import SweepState


class EventLog(Protocol):
    sweep: SweepState
    """The state that a reader would derive from the events so far."""

    def append_event(self, event: Event) -> Event:
        """Set the time of `event`, make it durable, apply it to `sweep`, and return it as a reader would see it."""


class InMemoryEventLog:
    """A log for a search that has no sweep directory.

    Args:
        plan: The plan of the search.
        get_time: The clock that gives events their time.
    """

    def __init__(self, plan: Plan, get_time: Callable[[], float] = time.time) -> None:
        self.sweep = SweepState(Path(), "", plan)
        self._get_time = get_time

    def append_event(self, event: Event) -> Event:
        event.time = self._get_time()
        self.sweep.apply_event(event)
        return event
