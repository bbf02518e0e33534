"""Extraction of photo-response non-uniformity (PRNU) with its linear pattern, from pixel values from 0 to 255."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

_DB4_LOW_PASS = (
    -0.010597401785069032,
    0.0328830116668852,
    0.030841381835560764,
    -0.18703481171909309,
    -0.027983769416859854,
    0.6308807679298589,
    0.7148465705529157,
    0.2303778133088965,
)
_LEVEL_COUNT = 4
_NOISE_VARIANCE = 25.0
_WINDOW_SIZES = (3, 5, 7, 9)


def extract_prnu(images: Tensor) -> Tensor:
    """Return the noise residual of each channel. Row and column means are not removed: they are the linear pattern."""
    residual = _compute_wavelet_residual(images - images.mean((-2, -1), keepdim=True), _LEVEL_COUNT)
    spectrum = torch.fft.fft2(residual, norm="ortho")
    gain = _compute_noise_gain(spectrum.abs(), residual.var((-2, -1), keepdim=True))
    return torch.fft.ifft2(spectrum * gain, norm="ortho").real


def _compute_noise_gain(values: Tensor, noise_variance: Tensor | float) -> Tensor:
    """Return the Wiener gain that retains the noise, from the minimum local energy over `_WINDOW_SIZES`."""
    height, width = values.shape[-2:]
    padding = _WINDOW_SIZES[-1] // 2
    energy = F.pad(values.square(), (padding,) * 4)
    row_sums = energy[..., padding : padding + width].clone()
    min_energy = None
    for window_size in _WINDOW_SIZES:
        first = padding - window_size // 2
        last = padding + window_size // 2
        row_sums += energy[..., first : first + width] + energy[..., last : last + width]
        mean_energy = row_sums[..., first : first + height, :].clone()
        for top in range(first + 1, last + 1):
            mean_energy += row_sums[..., top : top + height, :]
        mean_energy /= window_size**2
        min_energy = mean_energy if min_energy is None else torch.minimum(min_energy, mean_energy)
    assert min_energy is not None
    return (noise_variance / min_energy.clamp(min=noise_variance)).nan_to_num_(0)


def _compute_wavelet_residual(images: Tensor, level_count: int) -> Tensor:
    vertical_analysis, vertical_synthesis = (matrix.to(images) for matrix in _build_wavelet_matrices(images.shape[-2]))
    horizontal_analysis, horizontal_synthesis = (
        matrix.to(images) for matrix in _build_wavelet_matrices(images.shape[-1])
    )
    coefficients = vertical_analysis @ images @ horizontal_analysis.T
    bands = coefficients.unflatten(-1, (2, -1)).unflatten(-3, (2, -1)).transpose(-3, -2)
    noise = bands * _compute_noise_gain(bands, _NOISE_VARIANCE)
    approximation = bands[..., 0, 0, :, :]
    noise[..., 0, 0, :, :] = _compute_wavelet_residual(approximation, level_count - 1) if level_count > 1 else 0
    return vertical_synthesis @ noise.transpose(-3, -2).flatten(-2).flatten(-3, -2) @ horizontal_synthesis.T


@cache
def _build_wavelet_matrices(length: int) -> tuple[Tensor, Tensor]:
    """Return one level of the db4 transform with symmetric extension, low band first, and its inverse."""
    low_pass = torch.tensor(_DB4_LOW_PASS, dtype=torch.float64)
    tap_count = len(low_pass)
    band_length = (length + tap_count - 1) // 2
    high_pass = low_pass.flip(0) * (-1) ** torch.arange(1, tap_count + 1)
    filters = torch.stack([low_pass, high_pass])[:, None].expand(2, band_length, tap_count)
    indices = (2 * torch.arange(band_length)[:, None] + 1 - torch.arange(tap_count)).expand(2, band_length, tap_count)
    wrapped_indices = indices % (2 * length)
    mirrored_indices = torch.minimum(wrapped_indices, 2 * length - 1 - wrapped_indices)
    is_in_range = (indices >= 0) & (indices < length)
    analysis, synthesis = (
        low_pass.new_zeros(2, band_length, length).scatter_add_(2, mirrored_indices, weights).flatten(0, 1)
        for weights in (filters, filters * is_in_range)
    )
    return analysis, synthesis.T
