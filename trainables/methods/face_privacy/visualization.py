"""An image grid of the generator's outputs that does not reveal the original faces."""

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.data.image_grid import draw_image_grid
from sweepyard.trainables.training.modules import copy_for_inference

from .faces import FaceDataset
from .transforms import quantize_images, run_in_batches

_MAX_PERSON_COUNT = 12
_COLUMN_COUNT = 6
_TILE_SIZE = 144
_MAX_CORRELATION = 0.5
_PIXELATED_SIZE = 4


def draw_output_grid(
    generator: nn.Module, faces: FaceDataset, title: str, *, show_originals: bool, pixelate_similar: bool
) -> Image.Image:
    """Draw the output for each person's first validation image. Captions are numbers, as names are personal data.

    Args:
        generator: The network to run.
        faces: Its inputs.
        title: The title of the grid.
        show_originals: Whether to draw each original beside its output.
        pixelate_similar: Whether to pixelate an output that resembles its original.
    """
    validation_rows = faces.splits["validation"]
    identities = faces.identities[validation_rows]
    person_count = min(len(faces.people), _MAX_PERSON_COUNT)
    originals = faces.pixels[torch.stack([validation_rows[identities == person][0] for person in range(person_count)])]
    outputs = quantize_images(run_in_batches(copy_for_inference(generator), originals))
    tiles = []
    for number, (output, original) in enumerate(zip(outputs, originals, strict=True), 1):
        image = Image.fromarray(output.cpu().numpy())
        if pixelate_similar and _resembles_original(output, original):
            pixelated_image = image.reduce(faces.size // _PIXELATED_SIZE)
            tiles.append((f"output {number}, pixelated:\ntoo like the original", pixelated_image))
        else:
            tiles.append((f"output {number}", image))
        if show_originals:
            tiles.append((f"original {number}", Image.fromarray(original.cpu().numpy())))
    grid = [tiles[start : start + _COLUMN_COUNT] for start in range(0, len(tiles), _COLUMN_COUNT)]
    return draw_image_grid(grid, _TILE_SIZE, title)


def _resembles_original(output: Tensor, original: Tensor) -> bool:
    """Return whether the low-resolution intensities of the two images correlate, positively or negatively."""
    intensities = F.adaptive_avg_pool2d(torch.stack([output, original]).float().mean(3), 16).flatten(1)
    return bool(torch.corrcoef(intensities)[0, 1].abs() > _MAX_CORRELATION)
