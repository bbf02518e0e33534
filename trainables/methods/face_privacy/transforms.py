"""Cropping, normalization and augmentation.

`pixels` are uint8 arrays of shape (faces, height, width, 3). `images` are the normalized float batches of shape
(faces, 3, height, width) that all networks of this method take.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from sweepyard.trainables.data.image_io import decode_rgb, read_bytes
from sweepyard.trainables.training.devices import disable_tf32
from sweepyard.trainables.training.modules import to_float_images, to_uint8_images


def crop_center(image: Image.Image, fraction: float, size: int) -> np.ndarray:
    """Crop the central square whose side is `fraction` of the shorter side, and resize it to `size`."""
    side = max(round(min(image.size) * fraction), 1)
    left = (image.width - side) // 2
    top = (image.height - side) // 2
    return np.array(image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.BICUBIC))


def load_style_image(path: str | None, size: int) -> np.ndarray:
    """Return the image at `path` resized to `size`, or a generated blue and yellow pattern if `path` is None."""
    if path is not None:
        return np.array(decode_rgb(read_bytes(Path(path)), path).resize((size, size), Image.Resampling.BICUBIC))
    y, x = np.mgrid[:size, :size] * (9 / size)
    pattern = np.sin(5 * y + 3 * np.sin(1.3 * x + np.cos(y))) + np.cos(2 * x + 2 * np.sin(y))
    grayscale_image = Image.fromarray(((pattern + 2) * 63).astype(np.uint8))
    return np.array(ImageOps.colorize(grayscale_image, "#101850", "#f5d850", "#3a78b8"))


@cache
def _get_channel_std(device: torch.device) -> Tensor:
    return torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 `pixels` to normalized images."""
    return (to_float_images(pixels) / 255 - 0.5) / _get_channel_std(pixels.device)


def denormalize_images(images: Tensor) -> Tensor:
    """Rescale normalized `images` to the range from 0 to 255, without clamping."""
    return (images * _get_channel_std(images.device) + 0.5) * 255


def quantize_images(images: Tensor) -> Tensor:
    """Invert `normalize_pixels`: clamp and round to 8 bits, as a file would store the image."""
    return to_uint8_images(denormalize_images(images))


@torch.no_grad()
def run_in_batches(network: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    """Return the outputs of `network` for the normalized `pixels`, computed in float32."""
    batch_size = 256 if pixels.is_cuda else 16
    with disable_tf32():
        return torch.cat([network(normalize_pixels(batch)) for batch in pixels.split(batch_size)])


def augment_pixels(strength: float, *versions: Tensor) -> list[Tensor]:
    """Normalize `versions` of the same faces, and apply the same random affine and color transform to each version."""
    batches = [normalize_pixels(pixels) for pixels in versions]
    if not strength:
        return batches
    face_count = len(batches[0])
    device = batches[0].device
    rotation, zoom, shift_x, shift_y, contrast, brightness, mirror = 2 * torch.rand(7, face_count, device=device) - 1
    angle = 0.2 * strength * rotation
    scale = (0.15 * strength * zoom - 0.05 * strength).exp()
    max_shift = 0.12 * strength
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    flip = mirror.sign()
    matrices = torch.stack([cos * flip, -sin, max_shift * shift_x, sin * flip, cos, max_shift * shift_y], 1)
    grid = F.affine_grid(matrices.view(-1, 2, 3), list(batches[0].shape), align_corners=False)
    gain = (0.3 * strength * contrast).exp().view(-1, 1, 1, 1)
    offset = strength * (0.4 * brightness.view(-1, 1, 1, 1) + 0.12 * torch.randn(face_count, 3, 1, 1, device=device))
    warped = (F.grid_sample(images, grid, padding_mode="reflection", align_corners=False) for images in batches)
    return [(images * gain + offset).contiguous(memory_format=torch.channels_last) for images in warped]
