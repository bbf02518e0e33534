"""The detector: a ResNet truncated after stage 3, with three class logits and four offsets per anchor."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.training.pretrained import load_pretrained_weights

from .anchors import ANCHORS_PER_CELL, STRIDE
from .backbones import create_trunk
from .labels import BACKGROUND
from .options import DetectorOptions

_BACKGROUND_LOGIT_BIAS = 4.0
_MASK_LOGIT_BIAS = 3.0


class DetectorOutputs(NamedTuple):
    logits: Tensor
    """(images, anchors, 3)"""
    offsets: Tensor
    """(images, anchors, 4)"""
    masks: Tensor | None


class MaskHead(nn.Module):
    """Segments the spliced area and its outline at stride 8, and feeds the result back as context features.

    The context convolution spans about the whole image. Every cell contributes to the mask loss, whereas an anchor is
    positive in few images.
    """

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.fine = nn.Conv2d(width // 2, 2, 1)
        self.coarse = nn.Conv2d(width, 8, 1)
        kernel_radius = max(size // (2 * STRIDE) - 1, 1)
        self.around = nn.Conv2d(8, width, 2 * kernel_radius + 1, padding=kernel_radius)

    def forward(self, fine_features: Tensor, coarse_features: Tensor) -> tuple[Tensor, Tensor]:
        masks = (self.fine(fine_features) + F.pixel_shuffle(self.coarse(coarse_features), 2)).float() - _MASK_LOGIT_BIAS
        return masks, self.around(F.pixel_unshuffle(4 * masks.sigmoid(), 2)).relu_()


class Detector(nn.Module):
    """The one-stage R-CNN for square inputs of `size` pixels. Submodule names are tensor names in checkpoints."""

    def __init__(self, options: DetectorOptions, size: int = 128) -> None:
        super().__init__()
        self.options = options
        width = 256 if options.backbone in ("resnet18", "resnet34") else 1024
        self.trunk = create_trunk(options.backbone)
        self.neck = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True))
        self.noise_stem = nn.Conv2d(3, 64, 7, 2, 3, bias=False) if options.noise == "stem" else None
        self.noise_stream = None
        if options.noise == "stream":
            noise_neck = (nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True))
            self.noise_stream = nn.Sequential(create_trunk(options.backbone), *noise_neck)
        self.class_head = nn.Conv2d(width * (2 if self.noise_stream else 1), 3 * ANCHORS_PER_CELL, 1)
        self.box_head = nn.Conv2d(width, 4 * ANCHORS_PER_CELL, 1)
        self.mask_head = MaskHead(width, size) if options.mask_weight else None
        # The mask head comes with one more logit per class and cell, which all anchors of the cell share.
        self.cell_head = nn.Conv2d(self.class_head.in_channels, 3, 1) if options.mask_weight else None
        for head in (self.class_head, self.box_head):
            head.weight.data *= 0.1
        assert self.class_head.bias is not None
        self.class_head.bias.data[BACKGROUND::3] += _BACKGROUND_LOGIT_BIAS
        self.is_trunk_frozen = options.pretrained and options.freeze
        self.trunk.requires_grad_(not self.is_trunk_frozen)

    def get_backbones(self) -> list[nn.Module]:
        """Return the RGB trunk, and the noise stream's trunk if there is one."""
        return [self.trunk] if self.noise_stream is None else [self.trunk, self.noise_stream[0]]

    def load_pretrained_backbones(self) -> None:
        """Load the weights that the options name into every backbone."""
        for trunk in self.get_backbones():
            load_pretrained_weights(trunk, self.options.get_weights_source(), self.options.backbone)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.train(mode and not self.is_trunk_frozen)
        return self

    def forward(self, pixels: Tensor, noise: Tensor | None = None) -> DetectorOutputs:
        """As in RGB-N, the noise stream feeds the class head. It reaches the box head only through the mask head."""
        first_layer, *middle_layers, last_layer = self.trunk
        fine_features = first_layer(pixels) if self.noise_stem is None else first_layer(pixels) + self.noise_stem(noise)
        for layer in middle_layers:
            fine_features = layer(fine_features)
        features = self.neck(last_layer(fine_features))
        masks = None
        noise_features = [] if self.noise_stream is None else [self.noise_stream(noise)]
        if self.mask_head is not None:
            masks, context_features = self.mask_head(fine_features, sum(noise_features, features))
            features = features + context_features
        class_features = torch.cat([features, *noise_features], 1) if noise_features else features
        logits = self.class_head(class_features)
        if self.cell_head is not None:
            logits = logits + self.cell_head(class_features).repeat(1, ANCHORS_PER_CELL, 1, 1)
        return DetectorOutputs(_flatten_anchors(logits, 3), _flatten_anchors(self.box_head(features), 4), masks)

    def predict(self, pixels: Tensor, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return logits and offsets, averaged with those of the mirrored input if `options.both_ways` is set."""
        logits, offsets, _ = self(pixels, noise)
        if not self.options.both_ways:
            return logits, offsets
        grid_size = pixels.shape[-1] // STRIDE
        mirrored_outputs = self(pixels.flip(3), None if noise is None else noise.flip(3))
        mirrored_logits, mirrored_offsets = (
            output.unflatten(1, (grid_size, grid_size, -1)).flip(2).flatten(1, 3) for output in mirrored_outputs[:2]
        )
        mirrored_offsets[..., 0] *= -1
        return (logits + mirrored_logits) / 2, (offsets + mirrored_offsets) / 2


def _flatten_anchors(feature_maps: Tensor, values_per_anchor: int) -> Tensor:
    return feature_maps.permute(0, 2, 3, 1).reshape(len(feature_maps), -1, values_per_anchor).float()
