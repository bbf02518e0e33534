"""Bayer sampling and demosaicing, on batches of shape (images, channels, height, width)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_HORIZONTAL = -1
_VERTICAL = -2
_GRADIENT_TAPS = ((0, -2, 3), (0, 0, 3), (-1, -1, 1), (1, -1, 1), (-2, -2, 1), (-2, 0, 1), (2, -2, 1), (2, 0, 1))
"""The row offset, the column offset and the weight of each term of Menon's direction classifier."""


def create_bayer_masks(pattern: str, images: Tensor) -> Tensor:
    """Return masks of shape (3, height, width) of the red, green and blue sites of a `pattern` such as RGGB."""
    cell = torch.tensor([[letter == color for letter in pattern] for color in "RGB"], device=images.device)
    height, width = images.shape[-2:]
    return cell.view(3, 2, 2).tile(-(-height // 2), -(-width // 2))[:, :height, :width]


def sample_mosaic(images: Tensor, masks: Tensor) -> Tensor:
    """Return the one-channel raw images that a sensor with `masks` records."""
    return (images * masks).sum(1, keepdim=True)


def remosaic_images(images: Tensor) -> Tensor:
    """Sample an RGGB mosaic and demosaic it again, which weakens the traces of the camera's own demosaicing."""
    masks = create_bayer_masks("RGGB", images)
    return demosaic_menon(sample_mosaic(images, masks), masks).clamp_(0, 255)


def _sum_neighbors(values: Tensor, axis: int, distance: int = 1) -> Tensor:
    """Return the sum of the two values at `distance` along `axis`, with reflection padding."""
    padding = (distance, distance, 0, 0) if axis == _HORIZONTAL else (0, 0, distance, distance)
    padded = F.pad(values, padding, "reflect")
    return padded.narrow(axis, 0, values.shape[axis]) + padded.narrow(axis, 2 * distance, values.shape[axis])


def _sum_horizontal_gradients(chroma: Tensor) -> Tensor:
    """Return the weighted sum of the absolute horizontal gradients of `chroma` around each pixel."""
    height, width = chroma.shape[-2:]
    gradients = F.pad((chroma - F.pad(chroma, (0, 2, 0, 0), "reflect")[..., 2:]).abs(), (2, 0, 2, 2))
    terms = [
        weight * gradients[..., 2 + row : 2 + row + height, 2 + column : 2 + column + width]
        for row, column, weight in _GRADIENT_TAPS
    ]
    return sum(terms[1:], terms[0])


def demosaic_menon(raw: Tensor, masks: Tensor) -> Tensor:
    """Interpolate along rows and columns, select the smoother, and refine (Menon, Andriani and Calvagno, 2007)."""
    is_red, is_green, is_blue = masks
    is_red_row = is_red.any(1, keepdim=True)
    horizontal_green, vertical_green = (
        torch.where(is_green, raw, (_sum_neighbors(raw, axis) + raw) / 2 - _sum_neighbors(raw, axis, 2) / 4)
        for axis in (_HORIZONTAL, _VERTICAL)
    )
    vertical_gradients = _sum_horizontal_gradients((raw - vertical_green).mT).mT
    is_horizontal = vertical_gradients >= _sum_horizontal_gradients(raw - horizontal_green)

    def sum_along_direction(values: Tensor, use_row: Tensor) -> Tensor:
        return torch.where(use_row, _sum_neighbors(values, _HORIZONTAL), _sum_neighbors(values, _VERTICAL))

    def fill_green_sites(red: Tensor, green: Tensor, blue: Tensor) -> tuple[Tensor, Tensor]:
        return (
            torch.where(is_green, green + sum_along_direction(red - green, is_red_row) / 2, red),
            torch.where(is_green, green + sum_along_direction(blue - green, ~is_red_row) / 2, blue),
        )

    def fill_opposite_sites(red: Tensor, blue: Tensor, difference: Tensor) -> tuple[Tensor, Tensor]:
        return torch.where(is_blue, blue + difference, red), torch.where(is_red, red - difference, blue)

    def smooth_along_direction(values: Tensor) -> Tensor:
        return (values + sum_along_direction(values, is_horizontal)) / 3

    green = torch.where(is_horizontal, horizontal_green, vertical_green)
    red, blue = fill_green_sites(raw, green, raw)
    red, blue = fill_opposite_sites(red, blue, sum_along_direction(red - blue, is_horizontal) / 2)

    chroma = torch.where(is_red, smooth_along_direction(red - green), smooth_along_direction(blue - green))
    green = torch.where(is_green, green, raw - chroma)
    red, blue = fill_green_sites(red, green, blue)
    red, blue = fill_opposite_sites(red, blue, smooth_along_direction(red - blue))
    return torch.cat([red, green, blue], 1)


def demosaic_bilinear(raw: Tensor, masks: Tensor) -> Tensor:
    """Interpolate each channel bilinearly."""
    samples = raw * masks
    adjacent_sum = _sum_neighbors(samples, _HORIZONTAL) + _sum_neighbors(samples, _VERTICAL)
    diagonal_sum = _sum_neighbors(_sum_neighbors(samples, _HORIZONTAL), _VERTICAL)
    interpolated = samples + adjacent_sum / 2 + diagonal_sum / 4
    return torch.stack([interpolated[:, 0], samples[:, 1] + adjacent_sum[:, 1] / 4, interpolated[:, 2]], 1)


def demosaic_smooth_hue(raw: Tensor, masks: Tensor) -> Tensor:
    """Interpolate green bilinearly, and then the differences from green."""
    green = demosaic_bilinear(raw, masks)[:, 1:2]
    return green + demosaic_bilinear(raw - green, masks)


def demosaic_gradient_corrected(raw: Tensor, masks: Tensor) -> Tensor:
    """Interpolate bilinearly, and add a fraction of the Laplacian of the sampled color."""
    laplacian = raw - (_sum_neighbors(raw, _HORIZONTAL, 2) + _sum_neighbors(raw, _VERTICAL, 2)) / 4
    return demosaic_bilinear(raw, masks) + 0.6 * laplacian * ~masks


DEMOSAICERS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "bilinear": demosaic_bilinear,
    "smooth-hue": demosaic_smooth_hue,
    "gradient": demosaic_gradient_corrected,
    "menon": demosaic_menon,
}
