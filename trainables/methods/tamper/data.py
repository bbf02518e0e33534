"""Identifying the format of the data, and validating all of it before a sweep starts."""

from dataclasses import replace
from pathlib import Path

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.data_notes import describe_duplicates, describe_test_exclusions, format_count, join_notes
from sweepyard.trainables.data.datasets import DataRef, UnusableTestSetError
from sweepyard.trainables.data.image_index import count_duplicates, digest_json, extend_fingerprint
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER

from .labels import Sample
from .sources import coco, lists, scenes, splicing
from .sources.coco import SourceImage


def open_data(name: str | None, root: Path | None, reader_version: int = CURRENT_READER) -> DataRef:
    """Validate the data and return a reference with its fingerprints.

    Args:
        name: `scenes`, `coco` or `lists`; None to detect the format.
        root: The data directory; None for the generated scenes.
        reader_version: The image reader that the sweep was started with.

    Raises:
        InputError: The data is missing, malformed or too small to split.
        UnusableTestSetError: Only the test list is invalid.
    """
    if root is None:
        if name not in (None, "scenes"):
            raise InputError(f"data.name={name} requires data.root; set it to the data set's directory")
        return DataRef("scenes", None, scenes.VERSION, "", scenes.VERSION, reader_version)
    if name == "scenes":
        raise InputError("data.name=scenes is generated and takes no data.root; set data.name to coco or lists")
    if not root.is_dir():
        raise InputError(f"data.root: {root} is not a directory")
    if (name or _detect_format(root)) == "coco":
        return _open_coco(_find_coco_directory(root), reader_version)[0]
    data, training_list = _open_training_list(root, reader_version)
    lists.split_samples(training_list.samples)
    if not lists.find_list(root, "test"):
        return data
    try:
        return _open_test_list(data, training_list)[0]
    except InputError as error:
        raise UnusableTestSetError(str(error), data) from None


def read_source_image_splits(data: DataRef) -> dict[str, list[SourceImage]]:
    """Return the source images of each split. `data.fingerprint` covers all three, which share one pool."""
    if data.folder is None:
        return splicing.split_source_images(scenes.generate_scenes())
    current_data, splits = _open_coco(Path(data.folder), data.reader_version)
    data.require_same(current_data)
    return splits


def read_list_splits(data: DataRef, *, include_test: bool) -> dict[str, list[Sample]]:
    """Return the listed samples of each split. The test list is read only if `include_test` is set."""
    current_data, training_list = _open_training_list(Path(str(data.folder)), data.reader_version)
    data.require_same(current_data)
    splits = lists.split_samples(training_list.samples)
    if include_test:
        current_data, splits["test"] = _open_test_list(current_data, training_list)
        data.require_same_test(current_data.test_fingerprint)
    return splits


def _open_coco(root: Path, reader_version: int) -> tuple[DataRef, dict[str, list[SourceImage]]]:
    entries = coco.read_entries(root, reader_version)
    source_images = coco.drop_duplicates(entries)
    splits = splicing.split_source_images(source_images)
    for split_name, split_images in splits.items():
        splicing.find_donors(split_images, split_name, min_area_fraction=0)
    # Several annotation files may describe one image file, which is no duplicate.
    counted_images = source_images if reader_version == RELEASE_0_2_READER else entries
    files = {source_image.file.path: source_image.file for source_image in counted_images if source_image.file}
    note = describe_duplicates(count_duplicates(list(files.values())), reader_version)
    test_fingerprint = _fingerprint_source_images(splits["test"])
    fingerprint = _fingerprint_source_images(source_images)
    return DataRef("coco", str(root), fingerprint, note, test_fingerprint, reader_version), splits


def _open_training_list(root: Path, reader_version: int) -> tuple[DataRef, lists.ImageList]:
    training_list = lists.read_image_list(root, "train", reader_version)
    fingerprint = _fingerprint_samples(training_list.samples, training_list)
    note = _describe_listed_duplicates(training_list, reader_version)
    return DataRef("lists", str(root), fingerprint, note, reader_version=reader_version), training_list


def _open_test_list(data: DataRef, training_list: lists.ImageList) -> tuple[DataRef, list[Sample]]:
    test_list = lists.read_image_list(Path(str(data.folder)), "test", data.reader_version)
    samples = lists.exclude_overlap(test_list, training_list)
    exclusions = describe_test_exclusions(len(test_list.samples) - len(samples), len(test_list.samples))
    test_fingerprint = _fingerprint_samples(samples, test_list)
    return replace(data, note=join_notes(data.note, exclusions), test_fingerprint=test_fingerprint), samples


def _describe_listed_duplicates(training_list: lists.ImageList, reader_version: int) -> str:
    images = list(training_list.images.values())
    if reader_version == RELEASE_0_2_READER:  # That reader groups only byte-identical files.
        distinct_files = {image.digest: image for image in images}
        return describe_duplicates(count_duplicates(list(distinct_files.values())), reader_version)
    if duplicate_count := count_duplicates(images):
        return f"{format_count(duplicate_count, 'duplicate image')} kept in the split of the original"
    return ""


def _detect_format(root: Path) -> str:
    """Lists take precedence, since their images are usually stored beside COCO's own annotations."""
    if lists.find_list(root, "train"):
        return "lists"
    if coco.find_annotation_files(_find_coco_directory(root)):
        return "coco"
    raise InputError(f"data.root: {root} contains neither train_filter.txt nor annotations in COCO's format")


def _find_coco_directory(root: Path) -> Path:
    subdirectories = [path for path in sorted(root.iterdir()) if path.name.lower() == "coco" and path.is_dir()]
    return subdirectories[0] if subdirectories and coco.find_annotation_files(subdirectories[0]) else root


def _fingerprint_source_images(source_images: list[SourceImage]) -> str:
    annotations = [
        [source_image.digest, [(instance.category, str(instance.rle["counts"])) for instance in source_image.instances]]
        for source_image in source_images
    ]
    return extend_fingerprint(
        digest_json(annotations), (source_image.file for source_image in source_images if source_image.file)
    )


def _fingerprint_samples(samples: list[Sample], image_list: lists.ImageList) -> str:
    images = (image_list.images[sample.name] for sample in samples)
    return extend_fingerprint(digest_json([vars(sample) for sample in samples]), images)
