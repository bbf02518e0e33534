"""The truncated ResNets that the detector is built on."""

from collections import OrderedDict

import torchvision
from torch import nn

_TRUNK_LAYER_NAMES = ("conv1", "bn1", "relu", "maxpool", "layer1", "layer2", "layer3")


def create_trunk(backbone: str) -> nn.Sequential:
    """Return a ResNet up to stage 3 with torchvision's layer names, which timm's weights also use."""
    resnet = torchvision.models.get_model(backbone, weights=None)
    return nn.Sequential(OrderedDict((name, getattr(resnet, name)) for name in _TRUNK_LAYER_NAMES))
