"""The backend interface."""

import threading
from typing import Protocol

from sweepyard.search.controller.controller import Controller

from .resources import ResourceAllocation

POLL_INTERVAL_SECONDS = 0.2
"""How long a backend waits before it asks again, when every trial needs a stage that another sweep is training."""


class Backend(Protocol):
    def run_jobs(self, controller: Controller, resources: ResourceAllocation, stop_event: threading.Event) -> None:
        """Run jobs, each with `resources`, until `controller` is done.

        Raises:
            KeyboardInterrupt: Once `stop_event` is set.
        """
