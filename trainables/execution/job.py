"""A job: everything that a worker needs to run one stage with one set of options, as plain data."""

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:  # Readers of the event log import this module, and start faster without NumPy.
    from sweepyard.trainables.data.datasets import DataRef

type JobId = int | str
"""A trial's number, or an upstream stage's cache key."""


@dataclass(frozen=True)
class UpstreamInput:
    options: dict[str, Any]
    weights: str
    """The location of the stage's final checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Job:
    job_id: JobId = 0
    method: str
    stage: str
    options: dict[str, Any]
    data: "DataRef"
    seed: int
    epochs: int
    output_directory: str
    """The directory of its checkpoints."""
    start_epoch: int = 0
    """The epoch whose checkpoint it starts from; 0 to start from the initial weights."""
    upstream: dict[str, UpstreamInput] = field(default_factory=dict)
    validate_every: int = 1
    also_validate: tuple[int, ...] = ()
    is_test: bool = False
    """Whether to score the checkpoint of `start_epoch` on test data instead of training."""
    code: dict[str, str] = field(default_factory=dict)
    """The files of a user's method, by their paths relative to its directory. They take precedence over the disk."""

    def should_validate(self, epoch: int) -> bool:
        return epoch == self.epochs or epoch % self.validate_every == 0 or epoch in self.also_validate

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        from sweepyard.trainables.data.datasets import DataRef

        values = json.loads(text)
        values["data"] = DataRef(**values["data"])
        values["upstream"] = {name: UpstreamInput(**upstream) for name, upstream in values["upstream"].items()}
        values["also_validate"] = tuple(values["also_validate"])
        return cls(**values)
