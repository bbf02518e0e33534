"""The noisy layer: a convolution or linear map whose weights are W + alpha * std(W) * N(0, 1) on every call."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .options import Granularity


@dataclass(frozen=True)
class NoiseSettings:
    sites: frozenset[str]
    granularity: Granularity
    alpha: float


class TensorNoise(nn.Module):
    """Noise on an activation, scaled by the standard deviation of the whole batch."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor(alpha))

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(values, torch.randn_like(values), self.alpha * values.detach().std())


class NoisyLayer(nn.Module):
    """A convolution followed by batch norm or, with `kernel` 0, a linear map with a bias."""

    def __init__(
        self, input_count: int, output_count: int, noise: NoiseSettings, kernel: int = 0, stride: int = 1
    ) -> None:
        super().__init__()
        self.stride = stride
        self.padding = (kernel - 1) // 2
        if kernel:
            weight = torch.randn(output_count, input_count, kernel, kernel) * math.sqrt(
                2 / (kernel * kernel * output_count)
            )
        else:
            weight = torch.randn(output_count, input_count) * math.sqrt(2 / input_count)
        self.weight = nn.Parameter(weight)
        self.bias = None if kernel else nn.Parameter(torch.zeros(output_count))
        self.norm = nn.BatchNorm2d(output_count) if kernel else None
        self.per_channel = (output_count,) + (1,) * (weight.dim() - 1)
        shape = {"layer": (), "channel": self.per_channel, "element": tuple(weight.shape)}[noise.granularity]
        self.alpha = nn.Parameter(torch.full(shape, noise.alpha)) if "weight" in noise.sites else None
        self.before = TensorNoise(noise.alpha) if "activation" in noise.sites else nn.Identity()
        self.after = TensorNoise(noise.alpha) if "output" in noise.sites else nn.Identity()
        self.precomputed: tuple[Tensor, Tensor | None, Tensor | None, nn.Module | None] | None = None

    def forward(self, values: Tensor) -> Tensor:
        weight, noise_scale, bias, norm = self.precomputed or (
            self.weight,
            self._compute_noise_scale(),
            self.bias,
            self.norm,
        )
        if noise_scale is not None:
            weight = torch.addcmul(
                weight, noise_scale, torch.randn(weight.shape, device=weight.device, dtype=weight.dtype)
            )
        values = self.before(values)
        if weight.dim() == 2:
            return self.after(F.linear(values, weight, bias))
        values = self.after(F.conv2d(values, weight, bias, self.stride, self.padding))
        return values if norm is None else norm(values)

    def _compute_noise_scale(self) -> Tensor | None:
        return None if self.alpha is None else self.alpha * self.weight.detach().std()

    @torch.no_grad()
    def precompute_weights(self) -> None:
        """Compute the noise scale and fold batch norm into the weights, for use while the parameters are fixed."""
        weight = self.weight.detach()
        noise_scale = self._compute_noise_scale()
        norm = self.norm
        bias = None if self.bias is None else self.bias.detach()
        # Output noise sits between the convolution and its norm, so the two cannot be merged around it.
        if norm is not None and isinstance(self.after, nn.Identity):
            assert norm.running_mean is not None
            assert norm.running_var is not None
            scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
            bias = norm.bias - norm.running_mean * scale
            weight = weight * scale.view(self.per_channel)
            noise_scale = None if noise_scale is None else noise_scale * scale.view(self.per_channel)
            norm = None
        self.precomputed = (weight, noise_scale, bias, norm)
