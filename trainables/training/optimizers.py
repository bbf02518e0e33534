"""Optimizers by name, with a scheduled learning rate and gradient clipping."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

_FUSED_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
_FOREACH_OPTIMIZERS = {
    name.lower(): getattr(torch.optim, name) for name in ("Adagrad", "Adadelta", "Adamax", "ASGD", "RMSprop")
}


class OptimizerWrapper:
    """The torch optimizer `name`, in its fastest implementation.

    Args:
        parameters: Parameters or parameter groups. A group's `factor` multiplies its learning rate.
        name: The lowercase name of the optimizer class.
        lr: The learning rate before scheduling.
        momentum: For SGD only.
        nesterov: For SGD with momentum only.
        betas: For Adam and AdamW only.
        weight_decay: Ignored by Rprop.
        max_grad_norm: The norm to which `step` clips the gradient; None disables clipping.
    """

    def __init__(
        self,
        parameters: Iterable[Any],
        name: str,
        lr: float,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        self.lr = lr
        self.max_grad_norm = max_grad_norm
        self.optimizer: torch.optim.Optimizer
        if name in _FUSED_OPTIMIZERS:
            self.optimizer = _FUSED_OPTIMIZERS[name](parameters, lr, betas, weight_decay=weight_decay, fused=True)
        elif name == "sgd":
            nesterov = nesterov and momentum > 0
            implementation = {"fused" if torch.cuda.is_initialized() else "foreach": True}
            self.optimizer = torch.optim.SGD(parameters, lr, momentum, 0, weight_decay, nesterov, **implementation)
        elif name == "rprop":
            self.optimizer = torch.optim.Rprop(parameters, lr, foreach=True)
        else:
            self.optimizer = _FOREACH_OPTIMIZERS[name](parameters, lr, weight_decay=weight_decay, foreach=True)
        self.parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def set_lr_factor(self, factor: float) -> None:
        """Set the learning rate to `factor` times `lr`."""
        for group in self.optimizer.param_groups:
            group["lr"] = self.lr * factor * group.get("factor", 1)

    def accumulate_gradients(self, loss: Tensor, *, retain_graph: bool = False) -> None:
        """Backpropagate `loss` to this optimizer's parameters only. `retain_graph` allows another backward pass."""
        loss.backward(inputs=self.parameters, retain_graph=retain_graph)

    def step(self, loss: Tensor | None = None) -> None:
        """Backpropagate `loss`, if any, then clip the gradients, update the parameters and clear the gradients."""
        if loss is not None:
            self.accumulate_gradients(loss)
        if self.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.max_grad_norm, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self) -> Mapping[str, Any]:
        return self.optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)
