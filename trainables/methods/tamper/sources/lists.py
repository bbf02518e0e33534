"""Existing splices, listed in the layout of the COCO synthetic tampering set."""

import hashlib
import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.image_index import IndexedImage, index_images
from sweepyard.trainables.data.image_io import FileFinder
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER
from sweepyard.trainables.methods.tamper.labels import MAX_BOXES, TAMPERED, Box, Sample

from .list_parser import ListRow, read_rows

_VALIDATION_FRACTION = 0.1
_MAX_EXAMPLE_COUNT = 3
_SPLICE_NAME_PATTERN = re.compile(r"Tp_(\d+)_(\d+)_(?:[\d.e+-]+_){4}(.+)\.\w+", re.IGNORECASE)
_AUTHENTIC_NAME_PATTERN = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.\w+", re.IGNORECASE)


@dataclass(frozen=True)
class ImageList:
    """The samples of one list file."""

    path: Path
    samples: list[Sample]
    """One for each file, with all the boxes that the list gives it."""
    images: dict[str, IndexedImage]
    """By `Sample.name`."""


def find_list(root: Path, split_name: str) -> Path | None:
    """Return the path of the list of `split_name` in `root`, or None if there is none."""
    list_names = [f"{split_name}_filter.{suffix}" for suffix in ("txt", "csv", "tsv")]
    list_paths = sorted(path for path in root.iterdir() if path.name.lower() in list_names)
    if len(list_paths) > 1:
        raise InputError(f"{root} contains both {list_paths[0].name} and {list_paths[1].name}; keep one")
    return list_paths[0] if list_paths else None


def read_list(root: Path, split_name: str, reader_version: int = CURRENT_READER) -> list[Sample]:
    """Return the samples of the list of `split_name`."""
    return read_image_list(root, split_name, reader_version).samples


def read_image_list(root: Path, split_name: str, reader_version: int) -> ImageList:
    """Read the list of `split_name`, and decode all its images.

    Raises:
        InputError: The list or an image is missing or malformed, or a box is invalid.
    """
    if (path := find_list(root, split_name)) is None:
        raise InputError(f"{root / f'{split_name}_filter.txt'} is missing")
    finder = FileFinder(root)
    rows_by_file = defaultdict[Path, list[ListRow]](list)
    for row in read_rows(path):
        default_directory = root / ("coco_synthetic" if row.name[:2] == "Tp" else "train2014")
        try:
            rows_by_file[finder.find_file(row.name, [default_directory])].append(row)
        except InputError as error:
            raise InputError(f"{row.location}: {error}") from None

    def build_sample(name: str, image: IndexedImage) -> Sample:
        file = image.path
        rows = rows_by_file[file]
        labels: dict[Box, int] = {}
        for row in rows:
            if labels.setdefault(_normalize_box(row, image), row.label) != row.label:
                raise InputError(f"{row.location}: an earlier line gives this box of {row.name} the other label")
        if len(labels) > MAX_BOXES:
            raise InputError(f"{rows[-1].location}: {file.name} has more than the limit of {MAX_BOXES} boxes")
        sources, category = _parse_image_name(file.name)
        boxes = sorted(labels)
        return Sample(name, image.digest, boxes, [labels[box] for box in boxes], [*sources, image.digest], category)

    files = list(rows_by_file)
    images = index_images(
        files,
        reader_version,
        f"Checking {path.name}",
        locate_entry=lambda index: rows_by_file[files[index]][0].location,
    )
    named_images = [(os.path.relpath(image.path, root), image) for image in images]
    samples = [build_sample(name, image) for name, image in named_images]
    samples.sort(key=lambda sample: (sample.digest, sample.name))
    image_list = ImageList(path, samples, dict(named_images))
    return image_list if reader_version == RELEASE_0_2_READER else _link_duplicates(image_list)


def _link_duplicates(image_list: ImageList) -> ImageList:
    """Give all files with the same pixels a common source, so that `split_samples` keeps them together."""
    first_digests: dict[str, str] = {}
    samples = []
    for sample in image_list.samples:
        source = first_digests.setdefault(image_list.images[sample.name].pixel_digest, sample.digest)
        samples.append(sample if source == sample.digest else replace(sample, sources=[*sample.sources, source]))
    return replace(image_list, samples=samples)


def exclude_overlap(test_list: ImageList, training_list: ImageList) -> list[Sample]:
    """Return the test samples that share neither their pixels nor a donor or host with a sample of `training_list`.

    Raises:
        InputError: No sample remains, or none of the splices does.
    """
    names_by_pixels = {image.pixel_digest: name for name, image in training_list.images.items()}
    names_by_source = {source: sample.name for sample in training_list.samples for source in sample.sources}
    for sample in test_list.samples:
        if training_name := names_by_pixels.get(test_list.images[sample.name].pixel_digest):
            names_by_source |= dict.fromkeys(sample.sources, training_name)
    disjoint_samples = []
    overlapping_names = {}
    for sample in test_list.samples:
        if training_names := [names_by_source[source] for source in sample.sources if source in names_by_source]:
            overlapping_names[sample.name] = training_names[-1]
        else:
            disjoint_samples.append(sample)
    lost_all_splices = True in _get_splice_flags(test_list.samples) - _get_splice_flags(disjoint_samples)
    if lost_all_splices or not disjoint_samples:
        examples = ", ".join(
            f"{name} with {overlapping_names[name]}" for name in sorted(overlapping_names)[:_MAX_EXAMPLE_COUNT]
        )
        raise InputError(
            f"{len(overlapping_names):,} of the {len(test_list.samples):,} test images in {test_list.path} "
            f"share their pixels or a source image with the training list {training_list.path.name} ({examples}), "
            "which leaves no tampered image to test on; list other images"
        )
    return disjoint_samples


def _normalize_box(row: ListRow, image: IndexedImage) -> Box:
    """Return the box of `row` as fractions of the image size, clipped to the image."""
    coordinates = (min(max(value / side, 0.0), 1.0) for value, side in zip(row.corners, 2 * image.size, strict=True))
    left, top, right, bottom = coordinates
    if left == right or top == bottom:
        raise InputError(f"{row.location}: the box lies outside {row.name}, which is {image.size[0]} x {image.size[1]}")
    return left, top, right, bottom


def _parse_image_name(name: str) -> tuple[list[str], str]:
    """Return the ids of the COCO images that a file name refers to, and the category if it names a splice."""
    if splice_match := _SPLICE_NAME_PATTERN.fullmatch(name):
        return [str(int(splice_match[1])), str(int(splice_match[2]))], splice_match[3].lower()
    authentic_match = _AUTHENTIC_NAME_PATTERN.fullmatch(name)
    return [str(int(authentic_match[1]))] if authentic_match else [], ""


def split_samples(samples: list[Sample]) -> dict[str, list[Sample]]:
    """Hold out about 10% for validation, without separating images that share a donor or a host.

    Raises:
        InputError: The training or the validation split would have no splice.
    """
    from scipy.cluster.hierarchy import DisjointSet

    source_groups = DisjointSet(source for sample in samples for source in sample.sources)
    for sample in samples:
        for source in sample.sources:
            source_groups.merge(sample.sources[0], source)
    groups = defaultdict(list)
    for sample in samples:
        groups[source_groups[sample.sources[0]]].append(sample)
    validation_samples: list[Sample] = []
    training_samples: list[Sample] = []
    validation_splice_flags: set[bool] = set()
    target_count = max(_VALIDATION_FRACTION * len(samples), 2)
    for group in sorted(groups.values(), key=lambda group: hashlib.sha256(group[0].digest.encode()).digest()):
        merged_count = len(validation_samples) + len(group)
        splice_flags = _get_splice_flags(group)
        adds_missing_class = (
            splice_flags - validation_splice_flags and len(group) <= target_count and merged_count <= len(samples) / 2
        )
        if merged_count <= target_count or adds_missing_class:
            validation_samples += group
            validation_splice_flags |= splice_flags
        else:
            training_samples += group
    if True not in validation_splice_flags or True not in _get_splice_flags(training_samples):
        raise InputError(
            f"the {len(samples)} listed images cannot be split so that training and validation both have splices "
            "and share no source image; list more images"
        )
    return {"train": training_samples, "validation": validation_samples}


def _get_splice_flags(samples: list[Sample]) -> set[bool]:
    """Return a set that has True if any sample is spliced, and False if any is not."""
    return {TAMPERED in sample.classes for sample in samples}
