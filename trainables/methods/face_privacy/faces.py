"""The `faces` stage, which stores the selected faces as an array, and the reader of its output."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.api import Metrics, Preparer
from sweepyard.trainables.data.image_io import map_in_threads
from sweepyard.trainables.data.memmap import open_memmap, open_row_writer
from sweepyard.trainables.storage.atomic import write_atomically

from .options import FacesOptions
from .redaction import label_by_image, list_ordinal_labels
from .selection import SPLIT_NAMES, select_faces
from .transforms import crop_center

_PIXELS_FILE_NAME = "pixels.npy"
_INDEX_FILE_NAME = "index.json"


class FacePreparer(Preparer[FacesOptions]):
    """Writes the crops of all splits, and an index of their identities and attributes."""

    def prepare(self) -> Metrics:
        try:
            return self._write_faces()
        except InputError:
            # The cause names files and people, and a job's error goes into the event log, reports and MLflow.
            raise InputError(
                "the face data has changed since the sweep began, or cannot be read; "
                "'sweepyard resume' checks it and prints the cause"
            ) from None

    def _write_faces(self) -> Metrics:
        options = self.options
        directory = self.context.files
        selection = select_faces(self.context.data, options)
        faces = [face for split in selection.splits.values() for face in split]
        with open_row_writer(directory / _PIXELS_FILE_NAME, len(faces), (options.size, options.size, 3)) as append_rows:
            for pixels in map_in_threads(lambda face: crop_center(face.read(), options.crop, options.size), faces):
                append_rows(pixels)
        class_indices = {person: class_index for class_index, person in enumerate(selection.people)}
        digests = {face.person: face.digest for face in selection.splits["train"]}
        index = {
            "people": selection.people,
            "person_labels": [label_by_image(digests[person]) for person in selection.people],
            "attributes": selection.attributes,
            "splits": {name: len(split) for name, split in selection.splits.items()},
            "identities": [class_indices[face.person] for face in faces if face.person in class_indices],
            "values": selection.attribute_values.astype(int).tolist(),
        }
        with write_atomically(directory / _INDEX_FILE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(index))
        enrolled_count = sum(len(selection.splits[name]) for name in SPLIT_NAMES)
        return {"photos": enrolled_count, "strangers": len(faces) - enrolled_count}


class FaceDataset:
    """The output of the `faces` stage, on `device`.

    The rows of the enrolled people, whom the recogniser classifies, come first. `identities` has only those rows.
    """

    def __init__(self, directory: Path, device: torch.device) -> None:
        index = json.loads((directory / _INDEX_FILE_NAME).read_bytes())
        self.people: list[str] = index["people"]
        self.person_labels: list[str] = index.get("person_labels") or list_ordinal_labels(len(self.people))
        """The recogniser's class labels. Unlike `people`, they may be stored in a checkpoint."""
        self.attributes: list[str] = index["attributes"]
        self.pixels = torch.from_numpy(np.array(open_memmap(directory / _PIXELS_FILE_NAME))).to(device)
        self.identities = torch.tensor(index["identities"], device=device)
        self.attribute_values = torch.tensor(index["values"], device=device)
        rows = torch.arange(len(self.pixels), device=device).split(list(index["splits"].values()))
        self.splits = dict(zip(index["splits"], rows, strict=True))
        self.size = self.pixels.shape[1]

    def matches_labels(self, labels: list[str]) -> bool:
        """Return whether a recogniser's `labels` fit these people. Release 0.2 stored names, redacted to ordinals."""
        return labels in (self.person_labels, self.people, list_ordinal_labels(len(self.people)))


def shuffle_into_batches(rows: Tensor, batch_size: int) -> Sequence[Tensor]:
    """Shuffle `rows` into batches of nearly equal size. None has a single row, which batch norm rejects."""
    batch_count = min(math.ceil(len(rows) / batch_size), len(rows) // 2)
    return rows[torch.randperm(len(rows), device=rows.device)].tensor_split(batch_count)
