"""Drawing grids of square images with captions."""

from collections.abc import Callable, Mapping, Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from .datasets import DataRef

_PADDING = 10
_LINE_HEIGHT = 16
_FONT_SIZE = 13
_ATTACK_CELL_SIZE = 112


def draw_image_grid(rows: Sequence[Sequence[tuple[str, Image.Image]]], cell_size: int, title: str) -> Image.Image:
    """Return a grid of images under `title`.

    Args:
        rows: The caption and the image of each cell. A caption line that is too wide is elided in the middle.
        cell_size: The side of a cell, in pixels. Images are resized to it by nearest-neighbor sampling.
        title: One line of text.
    """
    font = ImageFont.load_default(_FONT_SIZE)
    cell_stride = cell_size + _PADDING
    title_height = _LINE_HEIGHT + 2 * _PADDING
    caption_heights = [_LINE_HEIGHT * max(len(caption.splitlines()) for caption, _ in row) for row in rows]
    width = max(max(map(len, rows)) * cell_stride, int(font.getlength(title)) + _PADDING) + _PADDING
    height = title_height + sum(caption_heights) + len(rows) * cell_stride
    grid = Image.new("RGB", (width, height), "white")
    canvas = ImageDraw.Draw(grid)
    canvas.text((_PADDING, _PADDING), title, "black", font)
    top = title_height
    for row, caption_height in zip(rows, caption_heights, strict=True):
        for column_index, (caption, image) in enumerate(row):
            left = _PADDING + column_index * cell_stride
            for line_index, line in enumerate(caption.splitlines()):
                while font.getlength(line) > cell_size:
                    line = f"{line[: len(line) // 2 - 1]}~{line[len(line) // 2 + 1 :]}"
                canvas.text((left, top + line_index * _LINE_HEIGHT), line, "black", font)
            grid.paste(image.resize((cell_size, cell_size), Image.Resampling.NEAREST), (left, top + caption_height))
        top += caption_height + cell_stride
    return grid


@torch.no_grad()
def draw_attack_grid(
    model: Callable[[Tensor], Tensor], variants: Mapping[str, Tensor], labels: Tensor, data: DataRef
) -> Image.Image:
    """Return a grid of validation images, captioned with the prediction of `model` and the true label.

    Args:
        model: Maps images to logits.
        variants: One batch for each row, by name, such as the clean and the adversarial images.
        labels: The true labels, which all batches share.
        data: The data set to name in the title.
    """
    rows = []
    for name, images in variants.items():
        predictions = model(images).argmax(1).tolist()
        captions = [
            f"{name}: says {prediction}\ntrue {label}"
            for prediction, label in zip(predictions, labels.tolist(), strict=True)
        ]
        rows.append(list(zip(captions, map(to_pil_image, images), strict=True)))
    title = f"Validation images of {data.name}"
    if data.folder is None:
        title += " (bundled demo data)"
    return draw_image_grid(rows, _ATTACK_CELL_SIZE, title)


def to_pil_image(image: Tensor) -> Image.Image:
    """Convert a tensor of shape (channels, height, width) with values in [0, 1] to an 8-bit image."""
    return Image.fromarray((255 * image).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy())
