"""Loading images at the networks' input size of 28 x 28. The bundled 8 x 8 digits are upscaled."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sweepyard.trainables.data.datasets import LabelledImages
from sweepyard.trainables.data.device_images import DeviceImages

IMAGE_SIZE = 28


def upscale_images(images: Tensor, max_value: int = 1) -> Tensor:
    """Upscale and pad `images`, whose values are in [0, `max_value`], unless they already have the input size."""
    if images.shape[-1] == IMAGE_SIZE:
        return images
    return F.pad(F.interpolate(images.float(), size=IMAGE_SIZE - 4, mode="bicubic"), (2,) * 4).clamp(0, max_value)


def load_device_images(data: LabelledImages, device: torch.device) -> DeviceImages:
    """Return `data` on `device`, at the networks' input size."""
    pixels = upscale_images(torch.from_numpy(data.images), 255).round().byte().numpy()
    return DeviceImages(LabelledImages(pixels, data.labels), device)
