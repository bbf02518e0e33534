"""The kinds of object that a user's `file.py:Name` can name."""

from types import ModuleType

from sweepyard.trainables.api import Method, TrialKind
from sweepyard.trainables.utils.registry import Registry

TRIAL_KINDS = Registry[type[TrialKind]](
    "kind of trial",
    {
        "method": "sweepyard.trainables.api:TrialKind",
        "tune": f"{__package__}.tune_kind:TuneTrainableKind",
    },
)
"""The first kind that recognizes an object is used."""


def find_method(module: ModuleType, name: str) -> Method | None:
    """Return the method for the attribute `name` of `module`, or None if no kind of trial recognizes it."""
    for kind_name in TRIAL_KINDS.names:
        if method := TRIAL_KINDS.load_entry(kind_name)().create_method(module, name):
            return method
    return None


def describe_trial_kinds() -> str:
    """Return the descriptions of all kinds, joined by "or"."""
    return " or ".join(TRIAL_KINDS.load_entry(name).description for name in TRIAL_KINDS.names)
