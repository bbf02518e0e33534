"""Cama's preprocessing on PyWavelets, SciPy and colour-demosaicing: the tests' oracle, and the benchmark's baseline."""

import warnings

import numpy as np
import pywt
from scipy import ndimage

with warnings.catch_warnings(action="ignore"):
    from colour_demosaicing import demosaicing_CFA_Bayer_Menon2007, mosaicing_CFA_Bayer

_WINDOW_SIZES = (3, 5, 7, 9)
_WAVELET_LEVEL_COUNT = 4
_WAVELET_NOISE_VARIANCE = 25


def _estimate_noise(values: np.ndarray, noise_variance: float) -> np.ndarray:
    """Return the component of `values` that an adaptive Wiener filter removes."""
    local_energies = [ndimage.uniform_filter(values**2, size, mode="constant") for size in _WINDOW_SIZES]
    signal_variance = np.maximum(np.min(local_energies, 0) - noise_variance, 0)
    return values * noise_variance / (signal_variance + noise_variance)


def extract_prnu(channel: np.ndarray) -> np.ndarray:
    """Return the PRNU noise residual of one color channel, whose values are in [0, 255]."""
    with warnings.catch_warnings(action="ignore"):
        approximation, *levels = pywt.wavedec2(channel, "db4", "symmetric", _WAVELET_LEVEL_COUNT)
    noise_levels = [tuple(_estimate_noise(band, _WAVELET_NOISE_VARIANCE) for band in level) for level in levels]
    height, width = channel.shape
    residual = pywt.waverec2([np.zeros_like(approximation), *noise_levels], "db4", "symmetric")[:height, :width]
    spectrum = np.fft.fft2(residual)
    magnitude = np.abs(spectrum) / np.sqrt(residual.size)
    noise_magnitude = _estimate_noise(magnitude, residual.var(ddof=1))
    gain = np.divide(noise_magnitude, magnitude, out=np.zeros_like(magnitude), where=magnitude > 0)
    return np.fft.ifft2(spectrum * gain).real


def remosaic_image(image: np.ndarray) -> np.ndarray:
    """Sample `image`, shaped (height, width, 3), on an RGGB Bayer pattern, and demosaic it with Menon's method."""
    return demosaicing_CFA_Bayer_Menon2007(mosaicing_CFA_Bayer(image, "RGGB"), "RGGB").clip(0, 255)
