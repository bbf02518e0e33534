"""Fast layers, inference copies of networks, and constructor arguments that are stored with the weights."""

import copy
import itertools
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_ARGUMENTS_BUFFER = "facts"
"""The name under which checkpoints store the constructor arguments."""


class Dropout(nn.Dropout):
    """Dropout that on a CPU masks four elements with each 64-bit random number, where torch draws one for each."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        mask = torch.empty_like(values)
        torch.ge(bits.as_strided(mask.shape, mask.stride()), int(self.p * 2**16) - 2**15, out=mask)
        return values * mask.div_(1 - self.p)


def create_flatten_layers(activation: nn.Module) -> list[nn.Module]:
    """Return `Flatten` followed by `activation`. The opposite order mixes memory formats, which is slow."""
    return [nn.Flatten(), activation]


def copy_for_inference[Network: nn.Module](network: Network) -> Network:
    """Return a copy of `network` in evaluation mode, with frozen parameters.

    A batch norm that is registered directly after a convolution is fused with it, so it must also run directly after.
    """
    network_copy = copy.deepcopy(network).eval()
    for parent in list(network_copy.modules()):
        for (layer_name, layer), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, layer_name, fuse_conv_bn_eval(layer, norm, isinstance(layer, nn.ConvTranspose2d)))
                setattr(parent, norm_name, nn.Identity())
    return network_copy.requires_grad_(False).to(memory_format=torch.channels_last)


def store_constructor_arguments(network: nn.Module, /, **arguments: Any) -> None:
    """Store the JSON values `arguments` in a buffer of `network`, for `load_network`."""
    network.register_buffer(_ARGUMENTS_BUFFER, torch.tensor(list(json.dumps(arguments).encode()), dtype=torch.uint8))


def load_constructor_arguments(weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the arguments that `store_constructor_arguments` put in the state dict `weights`."""
    return json.loads(bytes(weights[_ARGUMENTS_BUFFER].tolist()))


def to_float_images(pixels: Tensor) -> Tensor:
    """Convert `pixels` of shape (count, height, width, channels) to a float batch in channels-last memory format."""
    return pixels.permute(0, 3, 1, 2).float()


def to_uint8_images(images: Tensor) -> Tensor:
    """Invert `to_float_images`, rounding and clamping to the range 0 to 255."""
    return images.round().clamp_(0, 255).permute(0, 2, 3, 1).byte()


def load_network[Network: nn.Module](network_class: type[Network], weights: Mapping[str, Tensor]) -> Network:
    """Construct `network_class` from the arguments in `weights` and load them, without consuming random numbers."""
    with torch.random.fork_rng(devices=[]):
        network = network_class(**load_constructor_arguments(weights))
    network.load_state_dict(weights)
    return network
