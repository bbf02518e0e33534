"""The trainer, which runs a stage, and the values that it receives and returns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, override

from .options import Options

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

    from sweepyard.trainables.data.datasets import DataRef

Metrics = dict[str, float]
"""Metric values by name."""


@dataclass(frozen=True)
class Product:
    """The output of a finished stage."""

    options: Any
    """The `Options` that it was trained with."""
    weights: dict[str, torch.Tensor]
    """The state dict of its `model` part."""
    files: Path
    """The directory that it had as `Context.files`."""
    epoch: int = 0
    """For an exported model, the epoch of its weights."""


@dataclass(frozen=True, kw_only=True)
class Context:
    """The inputs of a trainer other than its options."""

    data: DataRef
    """The sweep's data set."""
    device: torch.device
    """The device to train on."""
    seed: int
    """The seed of this run."""
    epochs: int
    """The epoch budget. A scheduler can stop a trial earlier."""
    upstream: Mapping[str, Product] = field(default_factory=dict)
    """The outputs of the stages in `Stage.needs`, by stage name."""
    files: Path = Path("files")
    """A directory, not yet created, for outputs that are too large for a checkpoint. Later stages can read it."""


class Ended(Exception):
    """Raised by `Trainer.train` instead of running an epoch, if training is complete before the budget is used up."""


class Stateful(Protocol):
    """An object that can be checkpointed, such as a torch module or optimizer."""

    def state_dict(self) -> Mapping[str, Any]:
        """Return the state to store in a checkpoint."""

    def load_state_dict(self, state: Any, /) -> Any:
        """Restore a `state` that `state_dict` returned."""


class Tensors(dict[str, "torch.Tensor"]):
    """A `Stateful` dict of tensors, whose keys and shapes may change during training.

    Args:
        device: The device that initial and restored tensors are moved to.
        tensors: The initial contents.
    """

    def __init__(self, device: torch.device, tensors: Mapping[str, torch.Tensor] | None = None) -> None:
        self.device = device
        self.load_state_dict(tensors or {})

    def state_dict(self) -> Mapping[str, torch.Tensor]:
        """Return the tensors, without copying them."""
        return self

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Replace the contents by `state`."""
        device_tensors = {name: tensor.to(self.device) for name, tensor in state.items()}
        self.clear()
        self.update(device_tensors)


@dataclass(frozen=True)
class Audit:
    """The result of `Trainer.audit`."""

    metrics: Metrics
    """The test metrics. One that has the name of a validation metric is compared with it."""
    flags: list[str] = field(default_factory=list)
    """Warnings about the validity of the metrics, such as signs of gradient masking."""


class Trainer[OptionsT: Options](ABC):
    """One run of one stage.

    The global random generators of torch, NumPy and Python are seeded before the constructor and before each
    call, from the seed and the epoch. A trainer that has all its other state in `parts` therefore resumes exactly.

    Args:
        options: The validated options of the stage, available as `self.options`.
        context: The data, device and upstream outputs, available as `self.context`.
    """

    def __init__(self, options: OptionsT, context: Context) -> None:
        self.options = options
        self.context = context

    @abstractmethod
    def parts(self) -> Mapping[str, Stateful]:
        """Return all objects that training changes, by name. They are saved in and restored from checkpoints.

        The part named `model` is what later stages receive as `Product.weights`.
        """

    @abstractmethod
    def train(self, epoch: int) -> Metrics:
        """Train for one epoch.

        Args:
            epoch: The number of the epoch, counted from 1.

        Returns:
            Training metrics, which may be empty.

        Raises:
            Ended: Training was already complete, so this epoch did not run.
        """

    @abstractmethod
    def validate(self) -> Metrics:
        """Return metrics on validation data, without changing `parts`. It may be skipped after some epochs."""

    def pictures(self) -> Mapping[str, Image]:
        """Return visualizations of the epoch just validated, by name. MLflow gets those of a trial's best epoch."""
        return {}

    def close(self) -> None:  # noqa: B027 (optional hook)
        """Release resources that would outlive the trainer, such as threads."""

    def audit(self) -> Audit:
        """Return metrics on test data, under the method's strongest evaluation.

        Only `sweepyard audit` calls it, once for each model. The default returns the validation metrics with a flag.
        """
        return Audit(self.validate(), ["the method has no test score, so this is its validation score on fresh seeds"])


class Preparer[OptionsT: Options](Trainer[OptionsT]):
    """The trainer of a preprocessing stage, which writes to `context.files` once and learns nothing."""

    def __init__(self, options: OptionsT, context: Context) -> None:
        super().__init__(options, context)
        self._prepared_metrics = Tensors(context.device)

    @abstractmethod
    def prepare(self) -> Metrics:
        """Write the stage's files. It is called again if the stage was interrupted.

        Returns:
            Metrics, which later stages receive as scalar tensors in `Product.weights`.
        """

    @override
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self._prepared_metrics}

    @override
    def train(self, epoch: int) -> Metrics:
        import torch

        if epoch == 1:
            for name, value in self.prepare().items():
                self._prepared_metrics[name] = torch.tensor(value, dtype=torch.float64)
        return {}

    @override
    def validate(self) -> Metrics:
        return {name: float(value) for name, value in self._prepared_metrics.items()}
