"""The crops as memory-mapped arrays that all trials share, and the sampling of training patches from them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from sweepyard.trainables.data.memmap import open_memmap
from sweepyard.trainables.training.modules import to_float_images

from .options import Party, PatchOptions

PIXELS_FILE_NAME = "pixels.npy"
INDEX_FILE_NAME = "index.json"
DERIVED_FILE_NAME = "derived.npy"
_CPU_BATCH_PIXELS = 2**18
_CUDA_BATCH_PIXELS = 2**22


class CropDataset:
    """The output of the `crops` stage in `directory`. A row is the index of one crop."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        index = json.loads((directory / INDEX_FILE_NAME).read_bytes())
        self.device = device
        self.pixels = open_memmap(directory / PIXELS_FILE_NAME)
        self.models: list[str] = index["models"]
        self.outdist_models: list[str] = index["outdist"]
        self.labels = torch.tensor([label for labels in index["splits"].values() for label in labels])
        sizes = [len(labels) for labels in index["splits"].values()]
        self.splits = dict(zip(index["splits"], torch.arange(len(self.labels)).split(sizes), strict=True))

    def get_rows(self, party: Party, subset: str, *, include_outdist: bool = False) -> Tensor:
        """Return the rows of the `train` or `validation` subset of `party`."""
        owners = (party, "outdist") if include_outdist else (party,)
        return torch.cat([self.splits[f"{owner}_{subset}"] for owner in owners])

    def get_party_rows(self, party: Party) -> Tensor:
        """Return all rows of `party`. They are contiguous, and an array derived from its crops has only these."""
        return torch.cat([self.get_rows(party, "train"), self.get_rows(party, "validation")])

    def select_rows_per_class(self, split: str, max_count: int) -> Tensor:
        """Return the first `max_count` rows of each class in `split`."""
        rows = self.splits[split]
        labels = self.labels[rows]
        return torch.cat([rows[:0], *(rows[labels == label][:max_count] for label in labels.unique())])

    def split_into_batches(self, rows: Tensor) -> Sequence[Tensor]:
        """Split `rows`, in order, into batches whose pixel count suits the device."""
        batch_pixels = _CUDA_BATCH_PIXELS if self.device.type == "cuda" else _CPU_BATCH_PIXELS
        return rows.split(max(1, batch_pixels // self.pixels.shape[1] ** 2)) if len(rows) else ()

    def load_images(self, rows: Tensor, array: np.ndarray | None = None) -> Tensor:
        """Return `rows` of `array`, by default the crops, as a float batch on the device."""
        source = self.pixels if array is None else array
        return to_float_images(torch.from_numpy(source[rows.numpy()]).to(self.device))

    def sample_patches(self, options: PatchOptions, derived: np.ndarray | None = None) -> Iterator[tuple[Tensor, ...]]:
        """Yield class-balanced batches without end. Each patch gets a random flip and quarter rotation.

        Yields:
            The labels, the patches and, if `derived` is specified, the same patches of that array.
        """
        rows = self.get_rows(options.party, "train", include_outdist=options.includes_outdist())
        batch_size = options.batch_size
        size = options.patch
        stride = 1 if options.random_crops else size
        position_count = (self.pixels.shape[1] - size) // stride + 1
        weights = 1 / self.labels[rows].bincount()[self.labels[rows]]
        sources = [(_create_patch_view(self.pixels, size), 0)]
        if derived is not None:
            sources.append((_create_patch_view(derived, size), int(rows[0])))
        permutations = _compute_symmetry_permutations(size, self.device)
        while True:
            batch = rows[torch.multinomial(weights, batch_size, replacement=True)]
            top, left = (stride * torch.randint(position_count, (2, batch_size))).numpy()
            pixel_indices = permutations[self._copy_to_device(torch.randint(8, (batch_size,)))].expand(-1, -1, 3)
            patch_batches = []
            for view, row_offset in sources:
                patches = self._copy_to_device(torch.from_numpy(view[batch.numpy() - row_offset, top, 3 * left]))
                patches = patches.view(batch_size, -1, 3).gather(1, pixel_indices)
                patch_batches.append(to_float_images(patches.view(batch_size, size, size, 3)))
            yield self._copy_to_device(self.labels[batch]), *patch_batches

    def _copy_to_device(self, values: Tensor) -> Tensor:
        """The copy is asynchronous, so that the host does not wait for the previous step."""
        return values.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else values


def _create_patch_view(array: np.ndarray, size: int) -> np.ndarray:
    """Return a view in which `[row, top, 3 * left]` is a patch of shape (size, 3 * size)."""
    return sliding_window_view(array.reshape(*array.shape[:2], -1), (size, 3 * size), (1, 2))


def _compute_symmetry_permutations(size: int, device: torch.device) -> Tensor:
    """Return the source index of every pixel under the 8 symmetries of a square, with shape (8, pixels, 1)."""
    indices = torch.arange(size * size, device=device).view(size, size)
    return torch.stack([grid.rot90(turns).reshape(-1, 1) for grid in (indices, indices.T) for turns in range(4)])


def compute_macro_average(values: Tensor, labels: Tensor) -> float:
    """Return the mean over classes of the mean of `values` within each class."""
    labels = labels.cpu()
    return float((labels.bincount(values.double().cpu()) / labels.bincount()).nanmean())
