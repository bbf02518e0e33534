"""The base class of trainers that use gradient descent, and the averaging of their losses."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor, nn

from sweepyard.trainables.api import Context, Metrics, Stateful, Trainer

from .devices import compile_network, create_autocast_context
from .lr_schedules import TrainingOptions
from .optimizers import OptimizerWrapper


class GradientTrainer[OptionsT: TrainingOptions](Trainer[OptionsT]):
    """A trainer whose epoch is a sequence of steps. It passes its networks and optimizers to `register_state`."""

    def __init__(self, options: OptionsT, context: Context) -> None:
        super().__init__(options, context)
        self._parts: dict[str, Stateful] = {}
        self.elapsed_epochs = 0.0
        """The fractional number of epochs completed at the midpoint of the current step."""

    def parts(self) -> Mapping[str, Stateful]:
        return self._parts

    def register_state(self, **parts: Stateful) -> None:
        """Add `parts` to the checkpoint, under their keyword names."""
        self._parts |= parts

    def move_to_device[Network: nn.Module](self, network: Network) -> Network:
        """Move `network` to the trial's device in channels-last memory format, and return it."""
        return network.to(self.context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def get_autocast_context(self) -> torch.autocast:
        """Return the autocast context for the `precision` option."""
        return create_autocast_context(self.options.precision, self.context.device)

    def run_network(self, network: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        """Call `network` with the `precision` and `compile` options, and return its output as float32."""
        with self.get_autocast_context():
            return (compile_network(network) if self.options.compile else network)(*inputs).float()

    def iterate_steps(self, epoch: int, step_count: int) -> Iterator[int]:
        """Yield the step indices of `epoch`, with the networks in training mode and the learning rates scheduled."""
        for part in self._parts.values():
            if isinstance(part, nn.Module):
                part.train()
        for index in range(step_count):
            self.elapsed_epochs = epoch - 1 + (index + 0.5) / step_count
            for part in self._parts.values():
                if isinstance(part, OptimizerWrapper):
                    part.set_lr_factor(self.options.compute_lr_factor(self.elapsed_epochs / self.context.epochs))
            yield index


class RunningMeans:
    """Weighted means that are accumulated on the device, so that no step synchronizes with it."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._total_weight = 0

    def add_values(self, weight: int = 1, /, **values: Tensor) -> None:
        """Add one value for each metric, with `weight`, which is usually the batch size."""
        self._total_weight += weight
        for name, value in values.items():
            self._totals[name] = self._totals.get(name, 0) + value.detach() * weight

    def compute_means(self) -> Metrics:
        """Return the weighted mean of each metric."""
        return {name: float(total) / self._total_weight for name, total in self._totals.items()}
