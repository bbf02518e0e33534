"""The output of the `samples` stage: an index of the images with their boxes and splits, and the synthesized files."""

import contextlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.image_index import decode_image
from sweepyard.trainables.data.image_io import map_in_threads, read_bytes
from sweepyard.trainables.storage.atomic import write_atomically

from .data import read_list_splits, read_source_image_splits
from .labels import TAMPERED, Sample
from .options import SamplesOptions
from .sources import splicing

_INDEX_FILENAME = "samples.json"
_ARCHIVE_FILENAME = "synthesised.zip"

ImageTransform = Callable[[Image.Image], Image.Image] | None


def write_samples(directory: Path, data: DataRef, options: SamplesOptions, split_names: Sequence[str]) -> None:
    """Write the index of `split_names` to `directory`, and synthesize their images unless `data` is a list."""
    if data.name == "lists":
        list_splits = read_list_splits(data, include_test="test" in split_names)
        samples_by_split = {split_name: list_splits[split_name] for split_name in split_names}
    else:
        source_splits = read_source_image_splits(data)
        samples_by_split = {split_name: [] for split_name in split_names}
        with (
            write_atomically(directory / _ARCHIVE_FILENAME) as temporary_path,
            zipfile.ZipFile(temporary_path, "w") as archive,
        ):
            for split_name in split_names:
                splicer = splicing.Splicer(source_splits[split_name], split_name, options)
                sample_count = options.train if split_name == "train" else options.validation
                for sample, content, mask_content in map_in_threads(splicer.synthesize_sample, range(sample_count)):
                    archive.writestr(zipfile.ZipInfo(sample.name), content)
                    archive.writestr(zipfile.ZipInfo(_get_mask_name(sample)), mask_content)
                    samples_by_split[split_name].append(sample)
    with write_atomically(directory / _INDEX_FILENAME) as temporary_path:
        temporary_path.write_text(json.dumps(samples_by_split, default=vars))


def _get_mask_name(sample: Sample) -> str:
    return f"{sample.name.removesuffix('.jpg')}-mask.png"


class SampleIndex:
    """The samples that `write_samples` wrote. `entries` has all of them, and `splits` the rows of each split."""

    def __init__(self, directory: Path, data: DataRef) -> None:
        self.directory = directory
        self.data = data
        self.has_masks = data.name != "lists"
        self.entries: list[Sample] = []
        self.splits: dict[str, range] = {}
        for split_name, samples in json.loads((directory / _INDEX_FILENAME).read_bytes()).items():
            self.splits[split_name] = range(len(self.entries), len(self.entries) + len(samples))
            self.entries += (Sample(**sample) for sample in samples)

    @contextlib.contextmanager
    def open_reader(self) -> Iterator["SampleReader"]:
        """Open a reader for the samples' images and masks."""
        archive_path = self.directory / _ARCHIVE_FILENAME
        with zipfile.ZipFile(archive_path) if self.has_masks else contextlib.nullcontext() as archive:
            yield SampleReader(Path(str(self.data.folder)), archive, self.data.reader_version)


@dataclass(frozen=True)
class SampleReader:
    """Reads images and masks from `archive`, or from `root` if there is no archive. It is thread-safe."""

    root: Path
    archive: zipfile.ZipFile | None
    reader_version: int

    def read_image(self, sample: Sample, transform: ImageTransform = None) -> Image.Image:
        """Return the RGB image of `sample`, after `transform` if there is one."""
        path = self.root / sample.name
        content = self.archive.read(sample.name) if self.archive else read_bytes(path, sample.digest)
        image = decode_image(content, path, self.reader_version)
        return transform(image) if transform else image

    def read_mask(self, sample: Sample, size: int) -> Image.Image:
        """Return the spliced area as a grayscale square. Lists have no masks, so their tampered boxes are used."""
        if self.archive:
            stored_mask = Image.open(io.BytesIO(self.archive.read(_get_mask_name(sample))))
            return stored_mask.convert("L").resize((size, size), Image.Resampling.BOX)
        mask = Image.new("L", (size, size))
        for box, class_id in zip(sample.boxes, sample.classes, strict=True):
            if class_id == TAMPERED:
                left, top, right, bottom = (round(coordinate * size) for coordinate in box)
                mask.paste(255, (left, top, right, bottom))
        return mask
