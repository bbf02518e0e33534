"""The statuses of trials and upstream stages. Their values are stored in the event log."""

from enum import StrEnum


class Status(StrEnum):
    PENDING = "pending"
    """Waiting for a worker or an upstream stage."""
    WAITING = "waiting"
    """A stage that another sweep is training."""
    RUNNING = "running"
    PAUSED = "paused"
    """A trial at a rung, from which it can be promoted."""
    INTERRUPTED = "interrupted"
    """The driver stopped while it was pending, waiting or running."""
    FAILED = "failed"
    """It raised an exception or lost too many workers. `resume` retries it."""
    FINISHED = "finished"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    """An objective or a training metric was not finite."""
    CACHED = "cached"
    """A stage that was found finished in the cache."""

    @property
    def is_terminal(self) -> bool:
        """Whether nothing remains to be done under the present budget."""
        return self in _TERMINAL_STATUSES

    @property
    def is_active(self) -> bool:
        """Whether it is running or about to run."""
        return self in _ACTIVE_STATUSES


_TERMINAL_STATUSES = frozenset({Status.FINISHED, Status.PRUNED, Status.DIVERGED, Status.CACHED})
_ACTIVE_STATUSES = frozenset({Status.PENDING, Status.WAITING, Status.RUNNING})


class RetryCause(StrEnum):
    WORKER_LOST = "worker_lost"
    OUT_OF_MEMORY = "out_of_memory"
    DAMAGED_FILE = "damaged_file"
