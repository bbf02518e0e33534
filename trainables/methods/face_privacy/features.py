"""The frozen networks whose activations define content and style."""

import itertools
from functools import lru_cache

import torch
from torch import Tensor, nn
from torchvision.models import vgg

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.training.modules import copy_for_inference
from sweepyard.trainables.training.pretrained import load_pretrained_weights, locate_weights

_VGG_CONFIGS = {"vgg16": "D", "vgg19": "E"}


class FeatureExtractor(nn.Module):
    """Returns the output of the first ReLU at each resolution of a VGG-style stack, and drops all later layers."""

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        pool_indices = [index for index, layer in enumerate(layers[:-1]) if isinstance(layer, nn.MaxPool2d)]
        self.output_indices = [1] + [index + 2 for index in pool_indices]
        self.layers = layers[: self.output_indices[-1] + 1]

    def forward(self, images: Tensor) -> list[Tensor]:
        activations = itertools.accumulate(self.layers, lambda values, layer: layer(values), initial=images)
        return [values for index, values in enumerate(activations, -1) if index in self.output_indices]


@lru_cache(maxsize=1)
def load_feature_extractor(backbone: str, weights: str | None) -> nn.Module:
    """Return a frozen module that maps images to a list of activations. It is cached, so callers must not modify it.

    Args:
        backbone: `untrained`, `vgg16`, `vgg19` or the name of a timm model.
        weights: A file or a hub model, or None for timm's ImageNet weights.

    Raises:
        InputError: If the weights are unavailable or do not fit `backbone`.
    """
    if backbone == "untrained":
        return _build_untrained_extractor()
    name = backbone.removeprefix("timm/")
    family = name.partition(".")[0]
    source = weights or (f"timm/{name}" if "." in name else f"timm/{name}.tv_in1k")
    weights_path = locate_weights(source)
    with torch.random.fork_rng(devices=[]):
        if family in _VGG_CONFIGS:
            layers = vgg.make_layers(vgg.cfgs[_VGG_CONFIGS[family]])
            load_pretrained_weights(nn.ModuleDict({"features": layers}), source, family)
            return copy_for_inference(FeatureExtractor(layers))
        import timm

        overlay = {"file": str(weights_path)}
        try:
            model = timm.create_model(name, True, features_only=True, pretrained_cfg_overlay=overlay)
        except Exception as error:
            raise InputError(f"cannot build the backbone {name} from {source}: {str(error)[:200]}") from None
    # Batch norm fusion is known to be valid only in a plain ResNet, where each norm follows its convolution.
    if family.startswith("resnet") and family.removeprefix("resnet").isdigit():
        return copy_for_inference(model)
    return model.eval().requires_grad_(False)


def _build_untrained_extractor() -> FeatureExtractor:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = vgg.make_layers([16, "M", 32, "M", 64, "M"])
        for layer in layers[::3]:
            nn.init.kaiming_normal_(layer.weight)
    return copy_for_inference(FeatureExtractor(layers))
