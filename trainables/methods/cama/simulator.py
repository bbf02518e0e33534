"""Simulated cameras, which all render the same scenes, so that only their pipelines' traces distinguish them.

A model fixes the optics, the color filter array, the demosaicing, the color and tone curves, the sharpening and the
JPEG tables. Each device has its own sensor pattern and a slightly different white balance.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.transforms.v2.functional import gaussian_blur

from sweepyard.trainables.training.modules import to_float_images, to_uint8_images

from .demosaic import DEMOSAICERS, create_bayer_masks, sample_mosaic

_MARGIN = 8


@dataclass(frozen=True)
class Camera:
    """The imaging pipeline of one simulated camera model."""

    name: str
    pattern: str
    demosaicing: str
    blur: float
    noise: float
    """The standard deviation of shot noise at full exposure, as a fraction of the white level."""
    saturation: float
    warmth: float
    gamma: float
    sharpening: float
    jpeg_base_step: float
    """The quantization step of the lowest frequency."""
    jpeg_step_increment: float
    """The increase of the step from one frequency to the next."""
    subsampling: str


CAMERAS = (
    Camera("sim-A", "RGGB", "bilinear", 0.45, 0.010, 1.04, 0.010, 2.20, 0.9, 2, 0.5, "4:2:2"),
    Camera("sim-B", "GRBG", "menon", 0.60, 0.016, 0.96, -0.010, 2.23, 0.3, 1, 0.3, "4:4:4"),
    Camera("sim-C", "GBRG", "gradient", 0.70, 0.008, 1.00, 0.020, 2.17, 1.0, 3, 0.8, "4:2:0"),
    Camera("sim-D", "BGGR", "smooth-hue", 0.55, 0.020, 1.08, 0.000, 2.26, 0.5, 2, 0.2, "4:2:2"),
    Camera("sim-E", "RGGB", "gradient", 0.60, 0.013, 0.92, -0.020, 2.20, 0.2, 2, 0.1, "4:2:0"),
    Camera("sim-F", "GRBG", "bilinear", 0.40, 0.018, 1.00, 0.000, 2.14, 0.4, 1, 0.9, "4:4:4"),
)
OUTDIST_CAMERAS = (
    Camera("sim-G", "BGGR", "menon", 0.70, 0.010, 1.02, 0.015, 2.18, 0.8, 2, 0.6, "4:2:2"),
    Camera("sim-H", "GBRG", "smooth-hue", 0.45, 0.012, 0.94, 0.005, 2.24, 0.1, 1, 0.2, "4:4:4"),
    Camera("sim-I", "RGGB", "menon", 0.50, 0.022, 1.06, -0.015, 2.15, 0.2, 4, 0.3, "4:2:0"),
    Camera("sim-J", "GRBG", "gradient", 0.75, 0.017, 0.98, 0.010, 2.22, 0.7, 1, 0.4, "4:4:4"),
    Camera("sim-K", "GBRG", "bilinear", 0.50, 0.007, 1.10, -0.005, 2.20, 0.1, 1, 0.1, "4:2:0"),
    Camera("sim-L", "RGGB", "smooth-hue", 0.65, 0.009, 0.90, 0.020, 2.25, 1.2, 3, 1.0, "4:2:2"),
)


def resample_scene(scene: Image.Image, size: int) -> np.ndarray:
    """Resample the largest central square to `size` plus a margin. This erases the source file's JPEG block grid."""
    source_size = min(scene.size) - 1
    output_size = size + 2 * _MARGIN
    left = (scene.width - source_size) / 2
    top = (scene.height - source_size) / 2
    box = (left, top, left + source_size, top + source_size)
    return np.asarray(scene.resize((output_size, output_size), Image.Resampling.LANCZOS, box))


def load_bundled_scenes() -> list[Image.Image]:
    """Return 80-pixel tiles of scikit-image's sample photographs, in a fixed shuffled order."""
    from skimage import data

    images = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket(), data.stereo_motorcycle()[0]]
    tiles = [
        Image.fromarray(image[top : top + 80, left : left + 80])
        for image in images
        for top in range(0, image.shape[0] - 79, 80)
        for left in range(0, image.shape[1] - 79, 80)
    ]
    return [tiles[index] for index in np.random.RandomState(0).permutation(len(tiles))]


def render_images(camera: Camera, device: int, scenes: np.ndarray, seed: Sequence[int]) -> np.ndarray:
    """Run the imaging pipeline of `camera`, including its JPEG compression.

    Args:
        camera: The camera model.
        device: The device number, which seeds the sensor pattern and the white balance.
        scenes: Stacked outputs of `resample_scene`.
        seed: The seed of the shot noise.

    Returns:
        A uint8 array of shape (scenes, size, size, 3), without the margin.
    """
    device_seed = [*camera.name.encode(), device]
    device_rng = np.random.RandomState(device_seed)
    noise_rng = np.random.RandomState([*device_seed, *seed])
    size = scenes.shape[1]

    irradiance = gaussian_blur((to_float_images(torch.from_numpy(scenes)) / 255) ** 2.2, [5, 5], [camera.blur] * 2)
    masks = create_bayer_masks(camera.pattern, irradiance)
    pixel_pattern = _draw_normal(device_rng, size, size)
    linear_pattern = _draw_normal(device_rng, size, 1) + _draw_normal(device_rng, 1, size)
    raw = sample_mosaic(irradiance, masks) * (1 + (0.01 * pixel_pattern + 0.002 * linear_pattern))
    raw += camera.noise * (raw + 0.003).sqrt() * _draw_normal(noise_rng, *raw.shape)

    images = DEMOSAICERS[camera.demosaicing](raw, masks)
    white_balance = 1 + torch.tensor([camera.warmth, 0, -camera.warmth]) + 0.004 * _draw_normal(device_rng, 3)
    images = images.mean(1, keepdim=True).lerp(images, camera.saturation) * white_balance.view(3, 1, 1)
    images = images.clamp(0, 1) ** (1 / camera.gamma)
    images += camera.sharpening * (images - gaussian_blur(images, [5, 5], [1.0, 1.0]))

    steps = camera.jpeg_base_step + camera.jpeg_step_increment * np.add.outer(np.arange(8), np.arange(8)).ravel()
    tables = [np.round(factor * steps).astype(int).tolist() for factor in (1, 1.5)]
    pixels = to_uint8_images(255 * images[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]).numpy()
    return apply_jpeg_compression(pixels, qtables=tables, subsampling=camera.subsampling)


def _draw_normal(rng: np.random.RandomState, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape)).float()


def apply_jpeg_compression(images: np.ndarray, **save_options: object) -> np.ndarray:
    """Encode and decode each of the uint8 `images` as a JPEG file, with Pillow's `save_options`."""
    decoded_images = []
    for pixels in images:
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", **save_options)
        decoded_images.append(np.asarray(Image.open(buffer)))
    return np.stack(decoded_images)
