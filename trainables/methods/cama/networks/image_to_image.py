"""The generators and the PRNU estimators. Their inputs are pixel values from 0 to 255."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.training.modules import Dropout, store_constructor_arguments

_JPEG_BLOCK_SIZE = 8
_DETAIL_SCALE = 4.0
"""The unit, in pixel values, of the high-pass input and of the output of `CompactNetwork`."""
_GATE_GAIN = 10.0
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def initialize_weights(network: nn.Module) -> None:
    """Apply the published initialization: normal with standard deviation 0.02, around 1 for batch norm."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1.0 if isinstance(layer, nn.BatchNorm2d) else 0.0, 0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


def _add_norm_and_relu(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(inplace=True)]


class _ResidualBlock(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


def _build_residual_block(channels: int, dropout: float) -> _ResidualBlock:
    first, second = (nn.Conv2d(channels, channels, 3, 1, 1, bias=False, padding_mode="reflect") for _ in range(2))
    return _ResidualBlock(*_add_norm_and_relu(first), Dropout(dropout), second, nn.BatchNorm2d(channels))


class EncoderDecoder(nn.Module):
    """The published network. Under reflection padding its constant label planes equal a bias for each class."""

    def __init__(self, width: int, block_count: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 7, 1, 3, bias=False, padding_mode="reflect")
        self.planes = nn.Parameter(0.02 * torch.randn(class_count, width, 7, 7)) if class_count else None
        self.rest = nn.Sequential(
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            *_add_norm_and_relu(nn.Conv2d(width, 2 * width, 3, 2, 1, bias=False)),
            *_add_norm_and_relu(nn.Conv2d(2 * width, 4 * width, 3, 2, 1, bias=False)),
            *(_build_residual_block(4 * width, dropout) for _ in range(block_count)),
            *_add_norm_and_relu(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, 1, bias=False)),
            *_add_norm_and_relu(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1, bias=False)),
        )
        self.last = nn.Conv2d(width, 3, 7, padding_mode="reflect")
        initialize_weights(self)

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        values = self.first(images)
        if self.planes is not None:
            values = values + self.planes.sum((2, 3), keepdim=True)[labels].to(values.dtype)
        return self._apply_last_layer(F.pad(self.rest(values), (3,) * 4, "reflect"))

    def _apply_last_layer(self, values: Tensor) -> Tensor:
        """Compute `self.last` for 2 x 2 pixels at a time, since 3 output channels leave most SIMD lanes idle."""
        kernels = [F.pad(self.last.weight, (left, 1 - left, top, 1 - top)) for top in (0, 1) for left in (0, 1)]
        assert self.last.bias is not None
        cells = F.conv2d(values, torch.stack(kernels, 1).flatten(0, 1), self.last.bias.repeat_interleave(4), 2)
        return F.pixel_shuffle(cells, 2)


class CompactNetwork(nn.Module):
    """Convolutions over the 2 x 2 cells of a color filter array. The output is 0 at initialization.

    Each class adds a pattern with the period of a JPEG block to the first layer, and scales the channels of later ones.
    """

    def __init__(self, width: int, block_count: int, class_count: int, dropout: float) -> None:
        super().__init__()
        self.first = nn.Conv2d(6, width, 4, 2, 1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(), nn.Conv2d(width, width, 3, 1, 1), nn.ReLU(), Dropout(dropout), nn.Conv2d(width, width, 1)
            )
            for _ in range(block_count)
        )
        self.last = nn.Conv2d(width, 12, 3, 1, 1, bias=False)
        nn.init.zeros_(self.last.weight)
        period = _JPEG_BLOCK_SIZE // 2
        self.patterns = nn.Parameter(0.1 * torch.randn(class_count, period, period, width)) if class_count else None
        self.gains = nn.Parameter(1 + 0.3 * torch.randn(block_count + 1, class_count, width)) if class_count else None

    def forward(self, images: Tensor, labels: Tensor | None = None) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            detail = images - F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
            inputs = torch.cat([detail / _DETAIL_SCALE, images / 127.5 - 1], 1)
        values = self.first(inputs)
        if self.patterns is not None:
            height, width = values.shape[-2:]
            tiled_patterns = self.patterns[labels].to(values.dtype).tile(1, -(-height // 4), -(-width // 4), 1)
            values = values + tiled_patterns[:, :height, :width].permute(0, 3, 1, 2)
        for index, block in enumerate(self.blocks):
            values = values + block(self._apply_class_gains(values, index, labels))
        return _DETAIL_SCALE * F.pixel_shuffle(self.last(self._apply_class_gains(values, -1, labels)), 2)

    def _apply_class_gains(self, values: Tensor, index: int, labels: Tensor | None) -> Tensor:
        return values if self.gains is None else values * self.gains[index][labels][..., None, None].to(values.dtype)


class LearnedSubsampling(nn.Module):
    """Blends luma and chroma with their half-resolution versions, with a learned gate for each class and axis.

    This imitates JPEG's subsampling. An additive residual could cancel such detail only approximately, and a
    classifier detects the remainder.
    """

    luma_weights: Tensor
    gate_biases: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.shares = nn.Parameter(torch.zeros(class_count, 2, 2))
        """The gate logits. Axes: class, horizontal or vertical, luma or chroma."""
        self.register_buffer("gate_biases", torch.tensor([-3.0, 0.0]), persistent=False)  # Luma starts almost intact.
        self.register_buffer("luma_weights", torch.tensor(_LUMA_WEIGHTS).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        gates = (_GATE_GAIN * self.shares + self.gate_biases).sigmoid()[labels][..., None, None, None]
        for axis, factors in enumerate(((1, 2), (2, 1))):
            subsampled = F.interpolate(F.avg_pool2d(images, factors), scale_factor=factors, mode="bilinear")
            change = subsampled - images
            luma_change = (change * self.luma_weights).sum(1, keepdim=True)
            images = images + gates[:, axis, 0] * luma_change + gates[:, axis, 1] * (change - luma_change)
        return images


class Estimator(nn.Module):
    """A differentiable approximation of PRNU extraction. The arguments are as in `EstimatorOptions`."""

    def __init__(self, network: str, width: int, blocks: int, dropout: float = 0.0) -> None:
        super().__init__()
        store_constructor_arguments(self, network=network, width=width, blocks=blocks)
        body_class = EncoderDecoder if network == "published" else CompactNetwork
        self.body = body_class(width, blocks, 0, dropout)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images).float()


class Generator(nn.Module):
    """Translates images to target camera models, which are indices into `models`."""

    def __init__(self, kind: str, width: int, blocks: int, models: list[str]) -> None:
        super().__init__()
        store_constructor_arguments(self, kind=kind, width=width, blocks=blocks, models=models)
        self.models = models
        body_class = EncoderDecoder if kind == "published" else CompactNetwork
        self.body = body_class(width, blocks, len(models), 0.0)
        self.softening = LearnedSubsampling(len(models)) if kind == "residual" else None

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        if self.softening:
            return self.softening(images + self.body(images, targets).float(), targets).clamp(0, 255)
        return (self.body(images / 127.5 - 1, targets).float().tanh() + 1) * 127.5
