"""The SRM noise residuals of RGB-N, computed at full resolution and downscaled afterwards."""

import numpy as np
from PIL import Image
from scipy import ndimage

_SQUARE_KERNEL = [[-1, 2, -2, 2, -1], [2, -6, 8, -6, 2], [-2, 8, -12, 8, -2], [2, -6, 8, -6, 2], [-1, 2, -2, 2, -1]]
_LINE_KERNEL = np.array([[1, -2, 1]])
_KERNELS = (np.array(_SQUARE_KERNEL) / 12, -(_LINE_KERNEL.T @ _LINE_KERNEL) / 4, _LINE_KERNEL / 2)
_GAIN = 48


def compute_residuals(image: Image.Image) -> list[np.ndarray]:
    """Apply each SRM kernel to the sum of the channels. The border is replicated, as zero padding adds an edge."""
    red, green, blue = (np.asarray(channel, np.float32) for channel in image.split())
    channel_sum = red + green + blue
    return [ndimage.correlate(channel_sum, kernel, mode="nearest") for kernel in _KERNELS]


def compute_noise_map(image: Image.Image, size: int) -> np.ndarray:
    """Return the log of each residual's local magnitude as uint8. Signed residuals would cancel when downscaled."""
    magnitudes = [
        np.asarray(Image.fromarray(np.abs(residual)).resize((size, size), Image.Resampling.BILINEAR))
        for residual in compute_residuals(image)
    ]
    return (_GAIN * np.log1p(np.stack(magnitudes, -1))).round().clip(0, 255).astype(np.uint8)
