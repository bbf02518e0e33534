"""Data sets that are stored on the device as bytes, and batched and augmented with tensor operations."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from .datasets import CATALOG, LabelledImages


class DeviceImages:
    """A copy of `data` on `device`."""

    def __init__(self, data: LabelledImages, device: torch.device) -> None:
        self.images = torch.from_numpy(data.images).to(device)
        self.labels = torch.from_numpy(data.labels).to(device)

    def __len__(self) -> int:
        return len(self.labels)

    def iterate_batches(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of images in [0, 1] and their labels, in order."""
        for images, labels in zip(self.images.split(batch_size), self.labels.split(batch_size), strict=True):
            yield _scale_to_unit_range(images), labels

    def iterate_shuffled_batches(
        self, batch_size: int, sample_count: int | None = None, *, mirror: bool = False, shift: int = 0
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield batches of images in [0, 1] and their labels, in random order.

        Args:
            batch_size: The size of every batch except the last.
            sample_count: The number of images to draw without replacement; by default all.
            mirror: See `augment_images`.
            shift: See `augment_images`.
        """
        order = torch.randperm(len(self), device=self.labels.device)[:sample_count]
        for rows in order.split(batch_size):
            images = augment_images(self.images[rows], mirror=mirror, shift=shift)
            yield _scale_to_unit_range(images), self.labels[rows]


def augment_images(images: Tensor, *, mirror: bool, shift: int) -> Tensor:
    """Return a randomly augmented copy of the batch `images`.

    Args:
        images: A tensor of shape (count, channels, height, width).
        mirror: Flip each image horizontally with probability 1/2.
        shift: The maximum translation along each axis, in pixels. The border is padded with 0.
    """
    count, _, height, width = images.shape
    device = images.device
    if mirror:
        images = torch.where(torch.rand(count, 1, 1, 1, device=device) < 0.5, images.flip(3), images)
    if shift:
        windows = F.pad(images, (shift,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        top, left = torch.randint(2 * shift + 1, (2, count), device=device)
        images = windows[torch.arange(count, device=device), :, top, left]
    return images


def _scale_to_unit_range(images: Tensor) -> Tensor:
    return images.to(torch.float32, memory_format=torch.channels_last).div_(255)


def convert_to_dataset_tensor(image: Image.Image, shape: tuple[int, int, int], device: torch.device) -> Tensor:
    """Center-crop and resize `image` to `shape`, and return it as a batch of one with values in [0, 1]."""
    channel_count, height, width = shape
    resampling = Image.Resampling.BOX if min(image.size) >= height else Image.Resampling.BICUBIC
    resized = ImageOps.fit(image.convert("L" if channel_count == 1 else "RGB"), (width, height), resampling)
    pixels = torch.tensor(np.asarray(resized), device=device).view(1, height, width, -1)
    return _scale_to_unit_range(pixels.permute(0, 3, 1, 2))


def describe_prediction(probabilities: Tensor, dataset_name: str) -> dict[str, Any]:
    """Return the index, name and probability of the most probable class of one image."""
    label = int(probabilities.argmax())
    class_names = CATALOG[dataset_name].class_names
    return {
        "label": label,
        "name": class_names[label] if class_names else str(label),
        "confidence": round(float(probabilities[label]), 4),
    }
