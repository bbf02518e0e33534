"""The optimizer of all Cama's networks, with the published settings."""

from typing import Any

from torch import nn

from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .networks.front_end import FrontEnd
from .options import PatchOptions


class ConstrainedOptimizer(OptimizerWrapper):
    """Projects the constrained kernels of `network` after each step.

    Biases and batch norms are exempt from weight decay. With weight decay, constrained kernels get a tenth of `lr`.
    """

    def __init__(self, network: nn.Module, name: str, lr: float, options: PatchOptions) -> None:
        self._front_ends = [module for module in network.modules() if isinstance(module, FrontEnd)]
        kernels = {front_end.kernels for front_end in self._front_ends}
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        kernel_lr_factor = 0.1 if options.weight_decay else 1
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in parameters if parameter.dim() > 1 and parameter not in kernels]},
            {"params": [parameter for parameter in parameters if parameter.dim() <= 1], "weight_decay": 0.0},
            {"params": [parameter for parameter in parameters if parameter in kernels], "factor": kernel_lr_factor},
        ]
        super().__init__(
            groups,
            name.removesuffix("_standard"),
            lr,
            momentum=options.momentum,
            nesterov=True,
            betas=(0.5 if name == "adam" else 0.9, 0.999),
            weight_decay=options.weight_decay,
        )
        self.optimizer.register_step_post_hook(self._project_kernels)

    def _project_kernels(self, *_: object) -> None:
        for front_end in self._front_ends:
            front_end.project_kernels()
