"""The conditional discriminator, which scores whether a patch is a real one of a specified camera model."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.methods.cama.options import GanOptions
from sweepyard.trainables.training.modules import Dropout

from .front_end import FrontEnd
from .image_to_image import initialize_weights


class Discriminator(nn.Module):
    """`extract_features` does not depend on the label, so one call can serve several calls of `forward`."""

    def __init__(self, options: GanOptions, class_count: int) -> None:
        super().__init__()
        self.front = FrontEnd(options.dis_input)
        self.class_count = class_count
        width = options.dis_width
        is_patch_gan = options.dis_type == "patch"
        kernel_size, stride, padding = (4, 2, 1) if is_patch_gan else (1, 1, 0)
        depth = options.dis_layers if is_patch_gan else 1
        self.first = nn.Conv2d(self.front.channel_count, width, kernel_size, stride, padding)
        layers: list[nn.Module] = []
        channels = width + class_count
        for level in range(1, depth + 1):
            out_channels = width * min(2**level, 8)
            layers += [
                nn.Conv2d(channels, out_channels, kernel_size, 1 if level == depth else 2, padding, bias=False),
                nn.BatchNorm2d(out_channels, track_running_stats=False),  # The discriminator only runs in training.
                nn.LeakyReLU(0.2, inplace=True),
            ]
            channels = out_channels
        output_layer = nn.Conv2d(channels, 1, kernel_size, 1, padding, bias=is_patch_gan)
        self.rest = nn.Sequential(*layers, Dropout(options.dis_dropout), output_layer)
        initialize_weights(self)

    def extract_features(self, images: Tensor, prnu: Tensor | None) -> Tensor:
        """Return the activations of the first layer for `images` with values from 0 to 255."""
        inputs = self.front(images if self.front.needs_prnu else images / 127.5 - 1, prnu)
        return F.leaky_relu(self.first(inputs), 0.2)

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        one_hot_labels = F.one_hot(labels, self.class_count).to(features.dtype)
        label_planes = one_hot_labels[:, None, None].expand(-1, *features.shape[2:], -1)
        return self.rest(torch.cat([features.permute(0, 2, 3, 1), label_planes], 3).permute(0, 3, 1, 2)).float()
