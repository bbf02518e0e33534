"""The generator, and the classifier that serves as discriminator and as recogniser. Inputs are normalized images.

Module attribute names and stored constructor arguments are part of the checkpoint format.
"""

import itertools
from collections import OrderedDict
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import resnet18

from sweepyard.trainables.training.modules import store_constructor_arguments
from sweepyard.trainables.training.pretrained import load_pretrained_weights

from .redaction import redact_labels

_BOTTLENECK_WIDTHS = (2048, 512, 128, 32, 128, 512, 2048)
_HEAD_WIDTHS = (1024, 512, 256, 128, 64, 32)


class Generator(nn.Module):
    """Maps faces to normalized images. `size` and `crop` record how inputs are cropped, for inference."""

    def __init__(self, network: str, width: int, size: int, crop: float, epsilon: float) -> None:
        super().__init__()
        store_constructor_arguments(self, network=network, width=width, size=size, crop=crop, epsilon=epsilon)
        self.size = size
        self.crop = crop
        self.body = _build_autoencoder(width, size, epsilon) if network == "published" else _build_unet(width)

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)


def _build_autoencoder(width: int, size: int, epsilon: float) -> nn.Sequential:
    widths = [3, width, 2 * width, 4 * width, 8 * width]
    feature_shape = (8 * width, size // 16, size // 16)
    feature_count = feature_shape[0] * feature_shape[1] * feature_shape[2]
    layers: list[nn.Module] = []
    for in_channels, out_channels in itertools.pairwise(widths):
        layers += [nn.Conv2d(in_channels, out_channels, 3, 2, 1), nn.BatchNorm2d(out_channels)]
    layers += [nn.Flatten(), nn.Linear(feature_count, _BOTTLENECK_WIDTHS[0]), nn.LeakyReLU(0.2)]
    for in_features, out_features in itertools.pairwise(_BOTTLENECK_WIDTHS):
        layers += [nn.Linear(in_features, out_features), nn.BatchNorm1d(out_features, epsilon), nn.LeakyReLU(0.2)]
    layers += [nn.Linear(_BOTTLENECK_WIDTHS[-1], feature_count), nn.Sigmoid(), nn.Unflatten(1, feature_shape)]
    for in_channels, out_channels in itertools.pairwise(reversed(widths)):
        layers += [nn.ConvTranspose2d(in_channels, out_channels, 3, 2, 1, 1), nn.BatchNorm2d(out_channels)]
    return nn.Sequential(*layers[:-1])


class _SkipConnection(nn.Sequential):
    def forward(self, values: Tensor) -> Tensor:
        return values + super().forward(values)


def _build_unet(width: int) -> nn.Sequential:
    """Build a U-Net of three levels, without a skip connection from the input to the output."""
    bottleneck = _SkipConnection(nn.Conv2d(4 * width, 4 * width, 3, 1, 1, bias=False), nn.BatchNorm2d(4 * width))
    body = _build_unet_level(width, _build_unet_level(2 * width, bottleneck))
    return nn.Sequential(
        nn.Conv2d(3, width, 4, 2, 1), body, nn.LeakyReLU(0.2), nn.Conv2d(width, 12, 3, 1, 1), nn.PixelShuffle(2)
    )


def _build_unet_level(channels: int, inner_level: nn.Module) -> _SkipConnection:
    encoder = [nn.Conv2d(channels, 2 * channels, 3, 2, 1, bias=False), nn.BatchNorm2d(2 * channels), nn.ReLU()]
    decoder = [nn.ConvTranspose2d(2 * channels, channels, 4, 2, 1, bias=False), nn.BatchNorm2d(channels)]
    return _SkipConnection(*encoder, inner_level, nn.ReLU(), *decoder)


class FaceClassifier(nn.Module):
    """A trunk with classification heads. Its logits have the shape (faces, heads, classes).

    Args:
        shape: The options `trunk`, `stages`, `head` and `both_ways`.
        size: The side of the input images.
        labels: The class labels of the people, or the names of the attributes.
        identities: True for one head that classifies identities, False for one binary head per attribute.
    """

    def __init__(self, shape: dict[str, Any], size: int, labels: list[str], identities: bool) -> None:
        super().__init__()
        self.labels = redact_labels(labels) if identities else labels
        store_constructor_arguments(self, shape=shape, size=size, labels=self.labels, identities=identities)
        self.has_linear_head = shape["head"] == "linear"
        self.averages_mirror_image = shape["both_ways"]
        if shape["trunk"] == "small":
            self.trunk = _build_small_trunk()
            channels = 128
            feature_size = size // 16
        else:
            stage_count = shape["stages"]
            self.trunk = _build_resnet_trunk()[: 4 + stage_count]
            channels = 32 << stage_count
            feature_size = -(-size // (2 << stage_count))
        hidden_widths = _HEAD_WIDTHS[:-1] if identities else _HEAD_WIDTHS
        widths = [channels] if self.has_linear_head else [channels * feature_size**2, *hidden_widths]
        self.heads = BatchedHeads(1, [*widths, len(labels)]) if identities else BatchedHeads(len(labels), [*widths, 2])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **keywords: Any) -> None:
        """Keep the constructor's arguments. Those in a checkpoint of release 0.2 hold names."""
        state_dict[f"{prefix}facts"] = self.get_buffer("facts").clone()
        super()._load_from_state_dict(state_dict, prefix, *arguments, **keywords)

    def forward(self, images: Tensor) -> Tensor:
        logits = self._compute_logits(images)
        if self.averages_mirror_image and not self.training:
            return (logits + self._compute_logits(images.flip(3))) / 2
        return logits

    def _compute_logits(self, images: Tensor) -> Tensor:
        features = self.trunk(images).permute(0, 2, 3, 1)
        return self.heads(features.mean((1, 2)) if self.has_linear_head else features.flatten(1))


class BatchedHeads(nn.Module):
    """Independent perceptrons, run as a batch. Their first layers, which have most weights, are one linear map."""

    def __init__(self, head_count: int, widths: list[int]) -> None:
        super().__init__()
        self.head_count = head_count
        self.first = nn.Linear(widths[0], head_count * widths[1])
        layer_shapes = list(itertools.pairwise(widths[1:]))
        self.weights = nn.ParameterList(
            _draw_initial_values((head_count, fan_in, fan_out), fan_in) for fan_in, fan_out in layer_shapes
        )
        self.biases = nn.ParameterList(
            _draw_initial_values((head_count, 1, fan_out), fan_in) for fan_in, fan_out in layer_shapes
        )

    def forward(self, features: Tensor) -> Tensor:
        values = self.first(features).unflatten(1, (self.head_count, -1)).transpose(0, 1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            values = torch.baddbmm(bias, values.relu(), weight)
        return values.transpose(0, 1)


def _draw_initial_values(shape: tuple[int, ...], fan_in: int) -> Tensor:
    """Draw from the same distribution as `nn.Linear`."""
    return torch.empty(shape).uniform_(-1, 1) * fan_in**-0.5


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *_build_conv_norm(in_channels, out_channels, 3),
            nn.ReLU(inplace=True),
            *_build_conv_norm(out_channels, out_channels, 3),
        )
        projection = _build_conv_norm(in_channels, out_channels, 1) if in_channels != out_channels else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, values: Tensor) -> Tensor:
        return F.max_pool2d(self.main(values) + self.shortcut(values), 2)


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int) -> list[nn.Module]:
    """The published bias is omitted, because the batch norm cancels it."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(out_channels)]


def _build_small_trunk() -> nn.Sequential:
    stem = [*_build_conv_norm(3, 16, 3), nn.ReLU(inplace=True)]
    blocks = [_ResidualBlock(*channels) for channels in itertools.pairwise((16, 16, 32, 64, 128))]
    return nn.Sequential(*stem, *blocks)


def _build_resnet_trunk() -> nn.Sequential:
    return nn.Sequential(OrderedDict(list(resnet18().named_children())[:8]))


@lru_cache(maxsize=1)
def load_pretrained_resnet(source: str) -> nn.Sequential:
    """Return the trunk of a ResNet-18 with the weights at `source`. It is cached, so callers must not modify it."""
    with torch.random.fork_rng(devices=[]):
        trunk = _build_resnet_trunk()
    load_pretrained_weights(trunk, source, "resnet18")
    return trunk
