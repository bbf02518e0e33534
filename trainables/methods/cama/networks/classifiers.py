"""Camera model classifiers. Their inputs are pixel values from 0 to 255."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import densenet, resnet, vgg

from sweepyard.trainables.training.modules import Dropout, store_constructor_arguments

from .front_end import FrontEnd
from .image_to_image import Estimator

_RESNET_BLOCK_COUNTS = {"resnet18": (2, 2, 2, 2), "resnet34": (3, 4, 6, 3), "resnet50": (3, 4, 6, 3)}
_VGG_CONFIGS = {"vgg11": "A", "vgg13": "B", "vgg16": "D", "vgg19": "E"}
_DENSENET_LAYER_COUNTS = {"densenet40": 6, "densenet100": 16}

type WidthScaler = Callable[[int], int]
"""Maps a published channel count to the one in use."""
type Backbone = tuple[nn.Sequential, int]
"""The layers and their number of output channels."""


class StridedProjection(nn.Conv2d):
    """A strided 1x1 convolution that, on a CPU, subsamples first and then convolves with stride 1.

    oneDNN's strided 1x1 kernel aborts the process in the backward pass for narrow channels-last inputs, such as
    4 channels on one AVX2 thread.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__(in_channels, out_channels, 1, stride, bias=False)

    def forward(self, values: Tensor) -> Tensor:
        if not values.is_cpu:
            return super().forward(values)
        return F.conv2d(values[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias)


def _build_stem(in_channels: int, out_channels: int, is_small_input: bool) -> nn.Conv2d:
    if is_small_input:
        return nn.Conv2d(in_channels, out_channels, 3, 1, 1, bias=False)
    return nn.Conv2d(in_channels, out_channels, 7, 2, 3, bias=False)


def _build_resnet(name: str, in_channels: int, scale_width: WidthScaler, is_small_input: bool) -> Backbone:
    block_class = resnet.Bottleneck if name == "resnet50" else resnet.BasicBlock
    channels = scale_width(64)
    stem = _build_stem(in_channels, channels, is_small_input)
    layers = [stem, nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for level, block_count in enumerate(_RESNET_BLOCK_COUNTS[name]):
        planes = scale_width(64 << level)
        out_channels = planes * block_class.expansion
        for index in range(block_count):
            stride = 2 if level > 0 and index == 0 else 1
            shortcut = None
            if stride > 1 or channels != out_channels:
                projection = StridedProjection(channels, out_channels, stride)
                shortcut = nn.Sequential(projection, nn.BatchNorm2d(out_channels))
            layers.append(block_class(channels, planes, stride, shortcut))
            channels = out_channels
    return nn.Sequential(*layers), channels


def _build_vgg(name: str, in_channels: int, scale_width: WidthScaler) -> Backbone:
    layers: list[nn.Module] = []
    channels = in_channels
    for entry in vgg.cfgs[_VGG_CONFIGS[name]]:
        if entry == "M":
            layers.append(nn.MaxPool2d(2))
        else:
            convolution = nn.Conv2d(channels, scale_width(entry), 3, 1, 1, bias=False)
            channels = convolution.out_channels
            layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers), channels


def _build_densenet(
    name: str, in_channels: int, scale_width: WidthScaler, is_small_input: bool, memory_efficient: bool
) -> Backbone:
    layer_counts = (_DENSENET_LAYER_COUNTS[name],) * 3
    network = densenet.DenseNet(scale_width(12), layer_counts, scale_width(24), memory_efficient=memory_efficient)
    stem = _build_stem(in_channels, scale_width(24), is_small_input)
    layers = list(network.features)[4 if is_small_input else 1 :]
    return nn.Sequential(stem, *layers, nn.ReLU()), network.classifier.in_features


class Classifier(nn.Module):
    """A front end, a backbone, global average pooling and a linear head. Keywords are as in `ClassifierOptions`."""

    def __init__(
        self,
        architecture: str,
        mode: str,
        class_count: int,
        *,
        width: float,
        patch: int,
        dropout: float,
        efficient: bool,
    ) -> None:
        super().__init__()

        def scale_width(channels: int) -> int:
            return max(round(channels * width), 2)

        self.front = FrontEnd(mode)
        in_channels = self.front.channel_count
        is_small_input = patch <= 32
        if architecture in _RESNET_BLOCK_COUNTS:
            self.body, feature_count = _build_resnet(architecture, in_channels, scale_width, is_small_input)
        elif architecture in _VGG_CONFIGS:
            self.body, feature_count = _build_vgg(architecture, in_channels, scale_width)
        else:
            self.body, feature_count = _build_densenet(
                architecture, in_channels, scale_width, is_small_input, efficient
            )
        self.dropout = Dropout(dropout)
        self.head = nn.Linear(feature_count, class_count)
        for layer in self.body.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, mode="fan_out")
        if architecture in _VGG_CONFIGS:
            nn.init.normal_(self.head.weight, 0, 0.01)

    def forward(self, images: Tensor, prnu: Tensor | None) -> Tensor:
        return self.head(self.dropout(self.body(self.front(images, prnu))).mean((2, 3))).float()


class ClassifierEnsemble(nn.Module):
    """The classifiers of one stage, with the frozen PRNU estimator that they were trained with.

    Args:
        members: The architecture and the input mode of each classifier.
        models: The camera model of each class.
        estimator: The constructor arguments of the estimator, or None if no member needs one.
        tiled: Whether to classify an image that is larger than a patch by the mean logits of its tiles.
        classifier_arguments: The keyword arguments of every `Classifier`.
    """

    def __init__(
        self,
        members: Sequence[Sequence[str]],
        models: list[str],
        estimator: dict[str, Any] | None,
        tiled: bool,
        **classifier_arguments: Any,
    ) -> None:
        super().__init__()
        store_constructor_arguments(
            self, members=members, models=models, estimator=estimator, tiled=tiled, **classifier_arguments
        )
        self.models = models
        self.tile_size = classifier_arguments["patch"] if tiled else None
        self.member_names = [f"{architecture}-{mode.replace('+', '-')}" for architecture, mode in members]
        self.members = nn.ModuleList(
            Classifier(architecture, mode, len(models), **classifier_arguments) for architecture, mode in members
        )
        self.estimator = Estimator(**estimator).requires_grad_(False) if estimator else None

    def forward(self, images: Tensor, prnu: Tensor | None = None) -> Tensor:
        """Return logits of shape (members, images, classes). `prnu` is the estimator's output, if already known."""
        image_count = len(images)
        size = self.tile_size
        if size and min(images.shape[-2:]) > size:
            tiles = images.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 4, 5, 1)
            images = tiles.reshape(-1, size, size, 3).permute(0, 3, 1, 2)
            prnu = None
        if self.estimator and prnu is None:
            prnu = self.estimator.eval()(images)
        logits = [member(images, prnu).view(image_count, -1, len(self.models)).mean(1) for member in self.members]
        return torch.stack(logits)
