"""The memory-mapped arrays that all trials share, and the batches that a detector reads from them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

from sweepyard.trainables.data.image_io import map_in_threads
from sweepyard.trainables.data.memmap import open_memmap, open_row_writer
from sweepyard.trainables.training.modules import to_float_images

from .anchors import ANCHORS_PER_CELL, STRIDE, AnchorTargets, create_anchors, encode_offsets, match_anchors
from .labels import Sample
from .residuals import compute_noise_map
from .samples import ImageTransform, SampleIndex

_PIXELS_FILENAME = "pixels.npy"
_MATCHES_FILENAME = "matches.npy"
_MASKS_FILENAME = "masks.npy"
_NOISE_FILENAME = "noise.npy"
_PIXEL_MEAN = 0.45
_PIXEL_STD = 0.225


def resize_to_square(image: Image.Image, size: int) -> np.ndarray:
    """Return `image` resized to `size` x `size`, as a uint8 array."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def standardize_pixels(pixels: Tensor) -> Tensor:
    """Convert uint8 pixels (images, height, width, channels) to the detector's normalized input."""
    return to_float_images(pixels).mul_(1 / (255 * _PIXEL_STD)).sub_(_PIXEL_MEAN / _PIXEL_STD)


def write_images(directory: Path, samples: SampleIndex, size: int, transform: ImageTransform = None) -> None:
    """Write the samples' resized pixels, anchor matches and mask targets to `directory`."""
    anchors = create_anchors(size)
    sample_count = len(samples.entries)
    with (
        samples.open_reader() as reader,
        open_row_writer(directory / _PIXELS_FILENAME, sample_count, (size, size, 3)) as append_pixels,
        open_row_writer(directory / _MATCHES_FILENAME, sample_count, (2, len(anchors))) as append_matches,
        open_row_writer(
            directory / _MASKS_FILENAME, sample_count, (2, 2 * size // STRIDE, 2 * size // STRIDE)
        ) as append_masks,
    ):

        def prepare_sample(sample: Sample) -> tuple[np.ndarray, ...]:
            matches = match_anchors(anchors, torch.tensor(sample.boxes))
            return (
                resize_to_square(reader.read_image(sample, transform), size),
                matches.numpy(),
                compute_mask_targets(reader.read_mask(sample, size // 2)),
            )

        for pixels, matches, masks in map_in_threads(prepare_sample, samples.entries):
            append_pixels(pixels)
            append_matches(matches)
            append_masks(masks)


def compute_mask_targets(mask: Image.Image) -> np.ndarray:
    """Return the mean and the maximum morphological gradient of each 4 x 4 block of `mask`."""
    outline = ndimage.morphological_gradient(np.asarray(mask), size=3)
    blocks = outline.reshape(mask.height // 4, 4, mask.width // 4, 4)
    return np.stack([np.asarray(mask.reduce(4)), blocks.max((1, 3))])


def write_residuals(directory: Path, samples: SampleIndex, size: int, transform: ImageTransform = None) -> None:
    """Write the samples' noise maps to `directory`."""
    with (
        samples.open_reader() as reader,
        open_row_writer(directory / _NOISE_FILENAME, len(samples.entries), (size, size, 3)) as append_noise,
    ):
        for noise in map_in_threads(
            lambda sample: compute_noise_map(reader.read_image(sample, transform), size), samples.entries
        ):
            append_noise(noise)


@dataclass(frozen=True)
class DetectorBatch:
    """The inputs and targets of one step, on the device."""

    pixels: Tensor
    noise: Tensor | None
    targets: AnchorTargets
    masks: Tensor
    """The spliced area and, where the samples have true masks, its outline."""


class DetectorInputs:
    """Reads batches from the memory-mapped arrays, so that only one batch at a time is copied into memory."""

    def __init__(
        self, samples: SampleIndex, images_directory: Path, residuals_directory: Path | None, device: torch.device
    ) -> None:
        self.samples = samples
        self.device = device
        self.pixels = open_memmap(images_directory / _PIXELS_FILENAME)
        self.matches = open_memmap(images_directory / _MATCHES_FILENAME)
        mask_channel_count = 2 if samples.has_masks else 1
        self.masks = open_memmap(images_directory / _MASKS_FILENAME)[:, :mask_channel_count]
        self.noise = open_memmap(residuals_directory / _NOISE_FILENAME) if residuals_directory else None
        self.anchors = create_anchors(self.pixels.shape[1]).to(device)
        # An image without boxes has no positive anchor; it indexes the next image's box or the final placeholder.
        self._boxes = torch.tensor(
            [*(box for sample in samples.entries for box in sample.boxes), (0, 0, 1, 1.0)], device=device
        )
        left, top, right, bottom = self._boxes.T
        self._mirrored_boxes = torch.stack([1 - right, top, 1 - left, bottom], 1)
        self._classes = torch.tensor(
            [*(class_id for sample in samples.entries for class_id in sample.classes), 0], device=device
        )
        self._first_box_indices = torch.tensor(
            [0, *(len(sample.boxes) for sample in samples.entries)], device=device
        ).cumsum(0)

    def iterate_row_batches(self, split_name: str, pixels_per_batch: int = 2**19) -> Iterator[Tensor]:
        """Yield the row indices of a split in order, in batches of about `pixels_per_batch` pixels."""
        rows = self.samples.splits[split_name]
        yield from torch.arange(rows.start, rows.stop).split(max(1, pixels_per_batch // self.pixels.shape[1] ** 2))

    def load_batch(self, rows: Tensor, *, mirrored: bool = False) -> DetectorBatch:
        """Return the inputs and targets of `rows`, flipped horizontally if `mirrored`."""

        def load_images(array: np.ndarray) -> Tensor:
            values = self._load_rows(array, rows)
            return standardize_pixels(values.flip(2) if mirrored else values)

        noise = None if self.noise is None else load_images(self.noise)
        masks = self._load_rows(self.masks, rows) / 255
        targets = self.load_targets(rows, mirrored=mirrored)
        return DetectorBatch(load_images(self.pixels), noise, targets, masks.flip(3) if mirrored else masks)

    def load_targets(self, rows: Tensor, *, mirrored: bool = False) -> AnchorTargets:
        """Return the anchor targets of `rows`, flipped horizontally if `mirrored`."""
        matches = self._load_rows(self.matches, rows)
        grid_size = self.pixels.shape[1] // STRIDE
        if mirrored:  # The anchors are symmetric, so the matches move with their cells.
            matches = matches.view(-1, 2, grid_size, grid_size, ANCHORS_PER_CELL).flip(3).flatten(2)
        box_indices = self._first_box_indices[rows.to(self.device), None] + matches[:, 1]
        boxes = self._mirrored_boxes if mirrored else self._boxes
        return AnchorTargets(
            matches[:, 0], self._classes[box_indices], encode_offsets(self.anchors, boxes[box_indices])
        )

    def _load_rows(self, array: np.ndarray, rows: Tensor) -> Tensor:
        return torch.from_numpy(array[rows.numpy()]).to(self.device)
