"""Discovery and fingerprinting of camera images, and inference of each one's camera model and device."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.data_notes import describe_duplicates, join_notes
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.image_index import (
    IndexedImage,
    count_duplicates,
    digest_json,
    extend_fingerprint,
    index_images,
    list_images,
)
from sweepyard.trainables.data.image_io import fold_name
from sweepyard.trainables.data.reader_versions import CURRENT_READER, RELEASE_0_2_READER

from .devices import describe_devices, infer_directory_device
from .splits import CameraImage, split_among_parties, split_by_device

SIMULATOR_VERSION = "cameras-1"
_SIMULATED_NOTE = "simulated cameras, not real ones"
_MIN_SCENE_COUNT = 20
_DRESDEN_NAME = re.compile(r"([^_]+_.+)_(\d{1,2})_\d+")
_SPLIT_NAME = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)[\W_]*\d*", re.IGNORECASE)

_index_cache: dict[DataRef, list[IndexedImage]] = {}
"""The files of the data set that was opened last."""


def open_data(name: str | None, root: Path | None, reader_version: int = CURRENT_READER) -> DataRef:
    """Index the images under `root`, or refer to the bundled scenes if `root` is None.

    Args:
        name: The layout, or None to infer it.
        root: The data directory.
        reader_version: The rules for listing, decoding and deduplicating images.

    Returns:
        A reference whose `fingerprint` also covers the test images, because the `crops` stage stores all splits.

    Raises:
        InputError: If the images are missing, damaged or cannot be labeled.
    """
    if root is None:
        if name not in (None, "simulated"):
            raise InputError(f"{name} has no location; set data.root to its directory")
        return DataRef("simulated", None, SIMULATOR_VERSION, _SIMULATED_NOTE, SIMULATOR_VERSION, reader_version)
    files = index_images(list_images(root, reader_version), reader_version, "Checking photos")
    if not files:
        raise InputError(f"{root} holds no images")
    name = name or _infer_layout(root, files)
    if name == "simulated":
        data = _open_scenes(root, files, reader_version)
    else:
        data = _open_cameras(name, root, files, reader_version)
    _index_cache.clear()
    _index_cache[data] = files
    return data


def list_camera_images(data: DataRef) -> list[CameraImage]:
    """Return the labeled images of `data`, without duplicates and sorted by digest."""
    images = _label_images(data.name, Path(str(data.folder)), _load_index(data))
    return _drop_duplicates(images, data.reader_version)


def list_scenes(data: DataRef) -> list[IndexedImage]:
    """Return the simulator's input scenes, without duplicates and sorted by digest."""
    return _select_distinct_scenes(_load_index(data))


def check_crop_size(data: DataRef, size: int) -> None:
    """Raise `InputError` if an image in any split is smaller than `size`. Simulated scenes may have any size."""
    if data.name == "simulated":
        return
    files = [image.file for images in split_by_device(list_camera_images(data)).splits.values() for image in images]
    smallest = min(files, key=lambda file: min(file.size))
    if min(smallest.size) < size:
        raise InputError(
            f"{smallest.path} is {smallest.size[0]} x {smallest.size[1]}, smaller than crops.size={size}. Resizing "
            "would erase the camera's traces: lower config.crops.size, or remove the image"
        )


def _open_scenes(root: Path, files: list[IndexedImage], reader_version: int) -> DataRef:
    def fingerprint_scenes(scenes: list[IndexedImage]) -> str:
        return extend_fingerprint(digest_json([SIMULATOR_VERSION, [scene.digest for scene in scenes]]), scenes)

    scenes = _select_distinct_scenes(files)
    duplicate_count = count_duplicates(scenes if reader_version == RELEASE_0_2_READER else files)
    note = join_notes(_SIMULATED_NOTE, describe_duplicates(duplicate_count, reader_version))
    test_fingerprint = fingerprint_scenes(split_among_parties(scenes)[2])
    return DataRef("simulated", str(root), fingerprint_scenes(scenes), note, test_fingerprint, reader_version)


def _open_cameras(layout: str, root: Path, files: list[IndexedImage], reader_version: int) -> DataRef:
    all_images = _label_images(layout, root, files)
    images = _drop_duplicates(all_images, reader_version)
    partition = split_by_device(images)
    models = partition.models + partition.outdist_models
    counted_files = [image.file for image in images] if reader_version == RELEASE_0_2_READER else files
    note = join_notes(
        partition.note,
        describe_devices(images, models, has_device_conflict=_has_device_conflict(all_images)),
        describe_duplicates(count_duplicates(counted_files), reader_version),
    )
    test_splits = {split: members for split, members in partition.splits.items() if split.endswith("test")}
    fingerprint = _fingerprint_splits(partition.splits)
    return DataRef(layout, str(root), fingerprint, note, _fingerprint_splits(test_splits), reader_version)


def _fingerprint_splits(splits: dict[str, list[CameraImage]]) -> str:
    digests = {split: [(image.model, image.file.digest) for image in images] for split, images in splits.items()}
    return extend_fingerprint(digest_json(digests), (image.file for images in splits.values() for image in images))


def _load_index(data: DataRef) -> list[IndexedImage]:
    if data not in _index_cache:
        current = open_data(data.name, Path(str(data.folder)), data.reader_version)
        data.require_same(current)
        _index_cache[data] = _index_cache[current]
    return _index_cache[data]


def _select_distinct_scenes(files: list[IndexedImage]) -> list[IndexedImage]:
    scenes: dict[str, IndexedImage] = {}
    for file in sorted(files, key=lambda file: file.digest):
        scenes.setdefault(file.duplicate_key, file)
    if len(scenes) < _MIN_SCENE_COUNT:
        raise InputError(
            f"the simulator needs at least {_MIN_SCENE_COUNT} distinct images as scenes, got {len(scenes)}"
        )
    return list(scenes.values())


def _infer_layout(root: Path, files: list[IndexedImage]) -> str:
    if all(map(_has_dresden_name, files)):
        return "dresden"
    if all(file.camera for file in files) and len({file.camera for file in files}) > 1:
        return "exif"
    directories = {file.path.relative_to(root).parts[0] for file in files if file.path.parent != root}
    if len(directories) > 1 and not any(map(_SPLIT_NAME.fullmatch, directories)):
        return "folders"
    raise InputError(
        f"cannot infer the camera model of each image in {root}; set data.name to dresden (by file name), folders "
        "(one directory per model) or exif, or to simulated to use the images as scenes"
    )


def _has_dresden_name(file: IndexedImage) -> bool:
    """Names such as `IMG_2020_12_001` also match the pattern, so the EXIF data or the directory must be consistent."""
    if not (match := _DRESDEN_NAME.fullmatch(file.path.stem)):
        return False
    model = _extract_alphanumerics(match[1].partition("_")[2])
    return (
        bool(file.camera and _extract_alphanumerics(file.camera)[-3:] in model)
        or model in _extract_alphanumerics(file.path.parent.name)
        or (not file.camera and not model.isdigit())
    )


def _extract_alphanumerics(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()


def _label_images(layout: str, root: Path, files: list[IndexedImage]) -> list[CameraImage]:
    """Label every image. A camera model takes its most frequent spelling."""
    images = [_label_image(layout, root, file) for file in files]
    spellings: dict[str, str] = {}
    for model, _ in Counter(sorted(image.model for image in images)).most_common():
        spellings.setdefault(fold_name(model), unicodedata.normalize("NFC", model))
    return [replace(image, model=spellings[fold_name(image.model)]) for image in images]


def _label_image(layout: str, root: Path, file: IndexedImage) -> CameraImage:
    if layout == "dresden":
        if not (match := _DRESDEN_NAME.fullmatch(file.path.stem)):
            raise InputError(f"{file.path} is not named <make>_<model>_<device>_<shot>, as data.name=dresden requires")
        return CameraImage(file, match[1], f"{int(match[2]):02d}", "file name")
    if layout == "exif":
        if not file.camera:
            raise InputError(f"{file.path} has no camera model in its EXIF data")
        return CameraImage(file, file.camera, file.serial, "serial number" if file.serial else "")
    *directories, _ = file.path.relative_to(root).parts
    if not directories:
        raise InputError(f"{file.path} is outside the directories of the camera models")
    if file.serial:
        return CameraImage(file, directories[0], file.serial, "serial number")
    subdirectory = directories[1] if len(directories) > 1 else ""
    device = subdirectory if file.reader_version == RELEASE_0_2_READER else infer_directory_device(subdirectory)
    return CameraImage(file, directories[0], device, "subdirectory" if device else "", subdirectory)


def _drop_duplicates(images: list[CameraImage], reader_version: int) -> list[CameraImage]:
    """Keep one copy of each image, preferably one with a known device, and sort by digest."""
    if reader_version != RELEASE_0_2_READER:
        images = sorted(
            images, key=lambda image: (not image.file.serial, not image.device, image.device, image.file.digest)
        )
    distinct_images: dict[str, CameraImage] = {}
    for image in images:
        first = distinct_images.setdefault(image.file.duplicate_key, image)
        if first.model != image.model:
            raise InputError(f"{first.file.path} and {image.file.path} are the same image under two camera models")
    return sorted(distinct_images.values(), key=lambda image: image.file.digest)


def _has_device_conflict(images: list[CameraImage]) -> bool:
    """Return whether one source, such as the subdirectory, assigns copies of an image to different devices."""
    devices = defaultdict(set)
    for image in images:
        devices[image.file.pixel_digest, image.device_source].add(image.device)
    return any(len(names) > 1 for names in devices.values())
