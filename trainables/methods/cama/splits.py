"""The partition of images among the adversary, the examiner and the test: by device, if there are enough devices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.image_index import IndexedImage

SPLIT_NAMES = (
    "adversary_train",
    "adversary_validation",
    "examiner_train",
    "examiner_validation",
    "outdist_train",
    "outdist_validation",
    "test",
    "outdist_test",
)
_MAX_MODEL_COUNT = 100
_MAX_TEST_IMAGES_PER_MODEL = 100


@dataclass(frozen=True)
class CameraImage:
    """An image file with its camera model and device."""

    file: IndexedImage
    model: str
    device: str
    device_source: Literal["file name", "serial number", "subdirectory", ""] = ""
    """What `device` is taken from. Both are empty if nothing identifies the device."""
    subdirectory: str = ""
    """The directory below the model's, in the `folders` layout."""


@dataclass(frozen=True)
class Partition:
    """The images of every split, and the data note that describes any limitation of the partition."""

    models: list[str]
    outdist_models: list[str]
    """Out-of-distribution models, which the adversary has no images of. Their labels follow those of `models`."""
    splits: dict[str, list[CameraImage]]
    note: str


def split_by_device(images: Sequence[CameraImage]) -> Partition:
    """Partition `images`, whose order must be independent of their content, as the order of their digests is.

    Raises:
        InputError: If the number of camera models is out of range, or a model has too few images.
    """
    images_by_device: dict[str, dict[str, list[CameraImage]]] = defaultdict(lambda: defaultdict(list))
    for image in images:
        images_by_device[image.model][image.device].append(image)
    devices = {model: [groups[name] for name in sorted(groups)] for model, groups in sorted(images_by_device.items())}
    if not 2 <= len(devices) <= _MAX_MODEL_COUNT:
        raise InputError(f"Cama needs images from 2 to {_MAX_MODEL_COUNT} camera models, got {len(devices)}")

    models = [model for model in devices if len(devices[model]) >= 5]
    if len(models) >= 2:
        outdist_models = [model for model in devices if len(devices[model]) == 3]
    else:
        models = list(devices)
        outdist_models = []
    splits: dict[str, list[CameraImage]] = {name: [] for name in SPLIT_NAMES}
    for model in models:
        adversary, examiner, test = _assign_devices(devices[model])
        _extend_splits(splits, model, "adversary", adversary)
        _extend_splits(splits, model, "examiner", examiner)
        splits["test"] += test[:_MAX_TEST_IMAGES_PER_MODEL]
    for model in outdist_models:
        _extend_splits(splits, model, "outdist", _merge_devices(devices[model][:2]))
        splits["outdist_test"] += devices[model][2][:_MAX_TEST_IMAGES_PER_MODEL]

    min_device_count = min(len(devices[model]) for model in models)
    unused_count = len(devices) - len(models) - len(outdist_models)
    return Partition(models, outdist_models, splits, _describe_partition(min_device_count, unused_count, len(devices)))


def split_among_parties[Item](items: Sequence[Item]) -> tuple[list[Item], list[Item], list[Item]]:
    """Return 45% of `items` for the adversary, 40% for the examiner and 15% for the test."""
    adversary_end = len(items) * 9 // 20
    examiner_end = len(items) * 17 // 20
    return list(items[:adversary_end]), list(items[adversary_end:examiner_end]), list(items[examiner_end:])


def split_train_validation[Item](items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """Return 90% of `items` for training, and the rest, at least one, for validation."""
    validation_count = max(len(items) // 10, 1)
    return list(items[validation_count:]), list(items[:validation_count])


def _describe_partition(min_device_count: int, unused_count: int, model_count: int) -> str:
    if min_device_count == 1:
        return "too few devices to split by: adversary, examiner and test share devices"
    if min_device_count == 2:
        return "too few devices to split by: the test shares the examiner's"
    return f"{unused_count} of {model_count} models unused, for their number of devices" if unused_count else ""


def _assign_devices(
    devices: list[list[CameraImage]],
) -> tuple[list[CameraImage], list[CameraImage], list[CameraImage]]:
    """Return one camera model's images for the adversary, the examiner and the test."""
    if len(devices) == 1:
        return split_among_parties(devices[0])
    if len(devices) == 2:
        test_count = max(len(devices[1]) // 4, 1)
        return devices[0], devices[1][test_count:], devices[1][:test_count]
    adversary_count = len(devices) // 2
    return _merge_devices(devices[:adversary_count]), _merge_devices(devices[adversary_count:-1]), devices[-1]


def _merge_devices(devices: list[list[CameraImage]]) -> list[CameraImage]:
    return sorted((image for device in devices for image in device), key=lambda image: image.file.digest)


def _extend_splits(splits: dict[str, list[CameraImage]], model: str, owner: str, images: list[CameraImage]) -> None:
    if len(images) < 2:
        raise InputError(f"{model} has too few images: its {owner} split needs at least 2, got {len(images)}")
    train, validation = split_train_validation(images)
    splits[f"{owner}_train"] += train
    splits[f"{owner}_validation"] += validation
