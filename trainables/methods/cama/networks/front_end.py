"""The input layer of the classifiers and the discriminator: pixels, noise residuals, or both."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_HIGH_PASS = [[-1, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2], [2, -6, 8, -6, 2], [-1, 2, -2, 2, -1]]
_CHANNEL_COUNTS = {"fixed_hpf": 1, "finite_difference": 6}
"""Every other representation has 3 channels."""
_MIN_KERNEL_SUM = 1e-3


class FrontEnd(nn.Module):
    """Concatenates the representations that `mode` lists, such as `rgb+con_conv`, along the channel axis."""

    high_pass: Tensor

    def __init__(self, mode: str) -> None:
        super().__init__()
        self.representations = mode.split("+")
        self.channel_count = sum(_CHANNEL_COUNTS.get(name, 3) for name in self.representations)
        self.needs_prnu = "prnu" in mode
        self.register_buffer("high_pass", torch.tensor(_HIGH_PASS).view(1, 1, 5, 5) / 12, persistent=False)
        is_constrained = "con_conv" in self.representations
        self.kernels = nn.Parameter(torch.randn(3, 3, 5, 5) * math.sqrt(2 / 75)) if is_constrained else None
        self.project_kernels()

    @torch.no_grad()
    def project_kernels(self) -> None:
        """Project each learned kernel onto the prediction-error filters: the center is -1 and the rest sums to 1."""
        if self.kernels is None:
            return
        self.kernels[..., 2, 2] = 0
        total = self.kernels.sum((2, 3), keepdim=True)
        # A kernel whose sum is too small to divide by is shifted instead of scaled.
        shifted = self.kernels + (1 - total) / 24
        self.kernels.copy_(torch.where(total.abs() < _MIN_KERNEL_SUM, shifted, self.kernels / total))
        self.kernels[..., 2, 2] = -1

    def forward(self, images: Tensor, prnu: Tensor | None) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):  # bfloat16 would round away a weak residual.
            outputs = [self._compute_representation(name, images, prnu) for name in self.representations]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs, 1)

    def _compute_representation(self, name: str, images: Tensor, prnu: Tensor | None) -> Tensor:
        if name == "rgb":
            return images
        if name == "fixed_hpf":
            return F.conv2d(images.sum(1, keepdim=True), self.high_pass, padding=2)
        if name == "finite_difference":
            horizontal = vertical = images
            for _ in range(3):
                horizontal = F.pad(horizontal.diff(dim=3), (1, 0))
                vertical = F.pad(vertical.diff(dim=2), (0, 0, 1, 0))
            return torch.cat([horizontal, vertical], 1)
        if name == "con_conv":
            assert self.kernels is not None
            return F.conv2d(images, self.kernels, padding=2)
        assert prnu is not None
        return prnu if name == "prnu_lp" else images - prnu
