"""The classifiers. They take pixels in [0, 1], so attacks need know nothing of standardisation."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.data.catalog import Dataset
from sweepyard.trainables.training.modules import create_flatten_layers

from .layers import NoiseSettings, NoisyLayer, TensorNoise
from .options import PniOptions


class Block(nn.Module):
    def __init__(self, input_channels: int, output_channels: int, stride: int, noise: NoiseSettings) -> None:
        super().__init__()
        self.first = NoisyLayer(input_channels, output_channels, noise, kernel=3, stride=stride)
        self.second = NoisyLayer(output_channels, output_channels, noise, kernel=3)
        self.stride = stride
        self.new_channels = output_channels - input_channels

    def forward(self, values: Tensor) -> Tensor:
        residual = self.second(self.first(values).relu_())
        if self.stride > 1:
            subsampled_values = values.permute(0, 2, 3, 1)[:, :: self.stride, :: self.stride]
            values = F.pad(subsampled_values, (0, self.new_channels)).permute(0, 3, 1, 2)
        return residual.add_(values).relu_()


class _GlobalAveragePool(nn.Module):
    """This and the shortcuts work with the channels last, so that their gradients come back in that layout."""

    def forward(self, values: Tensor) -> Tensor:
        return values.permute(0, 2, 3, 1).mean((1, 2))


def _build_resnet(depth: int, width: float, data: Dataset, noise: NoiseSettings) -> nn.Sequential:
    widths = [round(base * width) for base in (16, 32, 64)]
    layers: list[nn.Module] = [NoisyLayer(data.shape[0], widths[0], noise, kernel=3), nn.ReLU(inplace=True)]
    input_channels = widths[0]
    for stage, output_channels in enumerate(widths):
        for block in range((depth - 2) // 6):
            layers.append(Block(input_channels, output_channels, 2 if stage and not block else 1, noise))
            input_channels = output_channels
    return nn.Sequential(
        *layers, _GlobalAveragePool(), nn.Flatten(), NoisyLayer(input_channels, data.class_count, noise)
    )


def _build_small_network(width: float, data: Dataset, noise: NoiseSettings) -> nn.Sequential:
    first, second, hidden = (round(base * width) for base in (16, 32, 128))
    return nn.Sequential(
        NoisyLayer(data.shape[0], first, noise, kernel=4, stride=2),
        nn.ReLU(inplace=True),
        NoisyLayer(first, second, noise, kernel=4, stride=2),
        *create_flatten_layers(nn.ReLU()),
        NoisyLayer(second * (data.shape[1] // 4) * (data.shape[2] // 4), hidden, noise),
        nn.ReLU(inplace=True),
        NoisyLayer(hidden, data.class_count, noise),
    )


class Classifier(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, options: PniOptions, data: Dataset) -> None:
        super().__init__()
        noise = NoiseSettings(frozenset(options.noise.split("+")), options.granularity, options.alpha)
        self.is_randomized = options.noise != "none"
        self.register_buffer("mean", torch.tensor(data.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(data.std).view(-1, 1, 1))
        self.input_noise = TensorNoise(noise.alpha) if "input" in noise.sites else nn.Identity()
        if options.architecture == "small":
            self.body = _build_small_network(options.width, data, noise)
        else:
            self.body = _build_resnet(int(options.architecture.removeprefix("resnet")), options.width, data, noise)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(self.input_noise((images - self.mean) / self.std))

    def list_noise_strengths(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if name.endswith("alpha")]

    def list_weights(self) -> list[nn.Parameter]:
        return [parameter for name, parameter in self.named_parameters() if not name.endswith("alpha")]

    @contextlib.contextmanager
    def freeze_parameters(self) -> Iterator[None]:
        """Within the block, use running statistics and fixed parameters. The noise stays on."""
        layers = [module for module in self.modules() if isinstance(module, NoisyLayer)]
        was_training = self.training
        self.eval()
        for layer in layers:
            layer.precompute_weights()
        try:
            yield
        finally:
            for layer in layers:
                layer.precomputed = None
            self.train(was_training)

    @contextlib.contextmanager
    def disable_noise(self) -> Iterator[None]:
        """Within `freeze_parameters`, the same network with every noise strength at 0."""
        layers = [module for module in self.modules() if isinstance(module, NoisyLayer)]
        strengths = [module.alpha for module in self.modules() if isinstance(module, TensorNoise)]
        saved_weights = [layer.precomputed for layer in layers]
        saved_strengths = [strength.data for strength in strengths]
        for layer in layers:
            assert layer.precomputed
            layer.precomputed = (layer.precomputed[0], None, *layer.precomputed[2:])
        for strength in strengths:
            strength.data = torch.zeros_like(strength)
        try:
            yield
        finally:
            for layer, state in zip(layers, saved_weights, strict=True):
                layer.precomputed = state
            for strength, value in zip(strengths, saved_strengths, strict=True):
                strength.data = value
