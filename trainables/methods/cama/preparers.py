"""The preprocessing stages, which convert images to memory-mapped arrays."""

import json
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, override

import numpy as np
from PIL import Image
from torch import Tensor

from sweepyard.trainables.api import Metrics, Options, Preparer
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.data.image_io import map_in_threads
from sweepyard.trainables.data.memmap import open_row_writer
from sweepyard.trainables.storage.atomic import write_atomically

from . import simulator
from .crops import DERIVED_FILE_NAME, INDEX_FILE_NAME, PIXELS_FILE_NAME, CropDataset
from .data import list_camera_images, list_scenes
from .demosaic import remosaic_images
from .options import CropsOptions, Party
from .prnu import extract_prnu
from .splits import SPLIT_NAMES, CameraImage, split_among_parties, split_by_device, split_train_validation

_SIMULATED_DEVICES = {"adversary": (0, 1), "examiner": (2, 3), "test": (4,), "outdist": (0, 1), "outdist_test": (2,)}
_SCENE_BATCH_SIZE = 8


class _CropSource(NamedTuple):
    models: list[str]
    outdist_models: list[str]
    split_labels: dict[str, list[int]]
    crops: Iterator[np.ndarray]
    """Single crops or batches of them, in the order of `split_labels`."""


class CropPreparer(Preparer[CropsOptions]):
    """Writes the central crops of all splits, and an index of their labels."""

    def prepare(self) -> Metrics:
        data = self.context.data
        size = self.options.size
        source = _render_simulated_images(data, size) if data.name == "simulated" else _crop_camera_images(data, size)
        crop_count = sum(map(len, source.split_labels.values()))
        with open_row_writer(self.context.files / PIXELS_FILE_NAME, crop_count, (size, size, 3)) as append_rows:
            for rows in source.crops:
                append_rows(rows)
        index = {"models": source.models, "outdist": source.outdist_models, "splits": source.split_labels}
        with write_atomically(self.context.files / INDEX_FILE_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(index))
        return {"photos": crop_count, "models": len(source.models)}


def _crop_camera_images(data: DataRef, size: int) -> _CropSource:
    def crop_center(image: CameraImage) -> np.ndarray:
        left, top = ((side - size) // 2 for side in image.file.size)
        return np.asarray(image.file.read().crop((left, top, left + size, top + size)))

    partition = split_by_device(list_camera_images(data))
    classes = partition.models + partition.outdist_models
    labels = {name: [classes.index(image.model) for image in images] for name, images in partition.splits.items()}
    all_images = [image for images in partition.splits.values() for image in images]
    return _CropSource(partition.models, partition.outdist_models, labels, map_in_threads(crop_center, all_images))


def _render_simulated_images(data: DataRef, size: int) -> _CropSource:
    """Every camera model renders every scene of a split. The adversary, the examiner and the test share no scene."""
    scene_readers: list[Callable[[], Image.Image]]
    if data.folder:
        scene_readers = [scene.read for scene in list_scenes(data)]
    else:
        scene_readers = [tile.copy for tile in simulator.load_bundled_scenes()]
    adversary, examiner, test = split_among_parties(range(len(scene_readers)))
    examiner_subsets = split_train_validation(examiner)
    split_scenes = [*split_train_validation(adversary), *examiner_subsets, *examiner_subsets, test, test]
    all_cameras = (*simulator.CAMERAS, *simulator.OUTDIST_CAMERAS)
    labels: dict[str, list[int]] = {name: [] for name in SPLIT_NAMES}
    batches = []
    for name, scenes in zip(SPLIT_NAMES, split_scenes, strict=True):
        devices = _SIMULATED_DEVICES.get(name) or _SIMULATED_DEVICES[name.partition("_")[0]]
        cameras = simulator.OUTDIST_CAMERAS if name.startswith("outdist") else simulator.CAMERAS
        for batch_index, start in enumerate(range(0, len(scenes), _SCENE_BATCH_SIZE)):
            scene_indices = scenes[start : start + _SCENE_BATCH_SIZE]
            batches.append((cameras, devices[batch_index % len(devices)], scene_indices))
            labels[name] += [all_cameras.index(camera) for camera in cameras for _ in scene_indices]

    def render_batch(cameras: tuple[simulator.Camera, ...], device: int, scene_indices: list[int]) -> np.ndarray:
        scenes = np.stack([simulator.resample_scene(scene_readers[index](), size) for index in scene_indices])
        return np.concatenate([simulator.render_images(camera, device, scenes, scene_indices) for camera in cameras])

    return _CropSource(
        [camera.name for camera in simulator.CAMERAS],
        [camera.name for camera in simulator.OUTDIST_CAMERAS],
        labels,
        (render_batch(*batch) for batch in batches),
    )


class _DerivedArrayPreparer(Preparer[Options]):
    """Writes `transform_images` of every crop of `party`, as float16."""

    party: ClassVar[Party] = "adversary"

    def transform_images(self, images: Tensor) -> Tensor:
        """Return the values to store, with the shape of `images`."""
        raise NotImplementedError

    def prepare(self) -> Metrics:
        crops = CropDataset(self.context.upstream["crops"].files, self.context.device)
        rows = crops.get_party_rows(self.party)
        path = self.context.files / DERIVED_FILE_NAME
        with open_row_writer(path, len(rows), crops.pixels.shape[1:], np.float16) as append_rows:
            for batch in crops.split_into_batches(rows):
                append_rows(self.transform_images(crops.load_images(batch)).permute(0, 2, 3, 1).half().cpu().numpy())
        return {}


class PrnuPreparer(_DerivedArrayPreparer):
    """Writes the PRNU of the adversary's crops."""

    @override
    def transform_images(self, images: Tensor) -> Tensor:
        return extract_prnu(images.contiguous())


class ExaminerPrnuPreparer(PrnuPreparer):
    """Writes the PRNU of the examiner's crops."""

    party = "examiner"


class RemosaicPreparer(_DerivedArrayPreparer):
    """Writes the residual of remosaicing, which float16 represents far more precisely than the pixel values."""

    @override
    def transform_images(self, images: Tensor) -> Tensor:
        return remosaic_images(images.contiguous()) - images
