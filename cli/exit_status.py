"""The exit statuses of the `sweepyard` command."""

from enum import IntEnum


class ExitStatus(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    """A trial or a service failed, or the command was interrupted."""
    BAD_INPUT = 2
