"""Source images with instance masks, from annotation files in COCO's format."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pycocotools import mask as mask_utils
from pydantic import BaseModel, Field, ValidationError

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.image_index import IndexedImage, index_images
from sweepyard.trainables.data.image_io import FileFinder, map_in_threads
from sweepyard.trainables.data.reader_versions import CURRENT_READER
from sweepyard.trainables.storage.atomic import read_text

MAX_MEBIBYTES = 2048

Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]


@dataclass(frozen=True)
class Instance:
    """An annotated object."""

    category: str
    rle: dict[str, Any]
    """The mask, in COCO's run-length encoding."""
    area_fraction: float

    def decode_mask(self) -> np.ndarray:
        """Return the mask as an array of 0 and 1."""
        return mask_utils.decode(self.rle)


@dataclass(frozen=True)
class SourceImage:
    """An authentic image that can be the host or the donor of a splice."""

    digest: str
    read: Callable[[], Image.Image]
    instances: list[Instance]
    file: IndexedImage | None = None
    """None for a generated image."""


def create_instance(category: str, segmentation: Any, width: int, height: int) -> Instance:
    """Create an instance from polygons, or from a compressed or uncompressed run-length encoding."""
    if isinstance(segmentation, list):
        rle = mask_utils.merge(mask_utils.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        rle = mask_utils.frPyObjects(segmentation, height, width)
    else:
        rle = segmentation
    return Instance(category, rle, float(mask_utils.area(rle)) / (width * height))


class _Rle(BaseModel):
    size: tuple[int, int]
    counts: list[Annotated[int, Field(ge=0, lt=2**32)]] | str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int | str
    segmentation: list[list[Coordinate]] | _Rle | None = None
    iscrowd: bool = False


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(BaseModel):
    id: int | str
    name: str


class _AnnotationFile(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def find_annotation_files(root: Path) -> list[Path]:
    """Return the `instances*.json` files up to one level below `root`, or else JSON files named like annotations."""
    json_paths = sorted(
        path for pattern in ("[!.]*", "[!.]*/[!.]*") for path in root.glob(f"{pattern}.[jJ][sS][oO][nN]")
    )
    instance_files = [path for path in json_paths if path.name.lower().startswith("instances")]
    name_pattern = "annotation|coco|train|val|test|label|result"
    return instance_files or [
        path for path in json_paths if re.search(name_pattern, str(path.relative_to(root)), re.IGNORECASE)
    ]


def read_source_images(root: Path, reader_version: int = CURRENT_READER) -> list[SourceImage]:
    """Return the distinct images, in an order that depends only on their content."""
    return drop_duplicates(read_entries(root, reader_version))


def read_entries(root: Path, reader_version: int) -> list[SourceImage]:
    """Return the images of all annotation files, duplicates included."""
    if not (annotation_paths := find_annotation_files(root)):
        raise InputError(f"{root} has no annotations in COCO's format, such as annotations/instances_train2017.json")
    finder = FileFinder(root)
    return [
        source_image
        for annotation_path in annotation_paths
        for source_image in _read_file(annotation_path, finder, reader_version)
    ]


def drop_duplicates(entries: list[SourceImage]) -> list[SourceImage]:
    """Keep the copy of each image with the highest instance count, and sort by digest."""
    images_by_key: dict[str, SourceImage] = {}
    for source_image in sorted(entries, key=lambda source_image: (-len(source_image.instances), source_image.digest)):
        images_by_key.setdefault(
            source_image.file.duplicate_key if source_image.file else source_image.digest, source_image
        )
    return sorted(images_by_key.values(), key=lambda source_image: source_image.digest)


def _read_file(annotation_path: Path, finder: FileFinder, reader_version: int) -> list[SourceImage]:
    content = _parse_annotation_file(annotation_path)
    category_names = {str(category.id): category.name for category in content.categories}
    image_ids = {str(image.id) for image in content.images}
    annotations_by_image = defaultdict(list)
    if len(image_ids) < len(content.images):
        raise InputError(f"{annotation_path}: two images have the same id")
    for index, annotation in enumerate(content.annotations):
        if str(annotation.image_id) not in image_ids:
            raise InputError(f"{annotation_path}, annotations[{index}]: no image has the id {annotation.image_id}")
        if annotation.segmentation and not annotation.iscrowd:
            annotations_by_image[str(annotation.image_id)].append(annotation)
    subset_name = annotation_path.stem.removeprefix("instances_")
    directory_names = (subset_name, subset_name.partition("_")[0])
    search_directories = [
        annotation_path.parent,
        *(
            finder.root / parent_name / directory_name
            for parent_name in ("", "images")
            for directory_name in directory_names
        ),
    ]

    def locate_entry(index: int) -> str:
        return f"{annotation_path}, images[{index}]"

    def find_file(index: int) -> Path:
        try:
            return finder.find_file(content.images[index].file_name, search_directories)
        except InputError as error:
            raise InputError(f"{locate_entry(index)}: {error}") from None

    paths = [find_file(index) for index in range(len(content.images))]
    indexed_images = index_images(paths, reader_version, f"Checking {annotation_path.name}", locate_entry=locate_entry)

    def create_source_image(index: int) -> SourceImage:
        image = content.images[index]
        indexed_image = indexed_images[index]
        try:
            width, height = indexed_image.size
            if (image.width or width, image.height or height) != indexed_image.size:
                raise InputError(f"{indexed_image.path} is {width} x {height}, not {image.width} x {image.height}")
            instances = [
                create_instance(category_names.get(str(annotation.category_id), ""), segmentation, width, height)
                for annotation in annotations_by_image[str(image.id)]
                if (segmentation := _validate_segmentation(annotation, width, height))
            ]
        except InputError as error:
            raise InputError(f"{locate_entry(index)}: {error}") from None
        return SourceImage(indexed_image.digest, indexed_image.read, instances, indexed_image)

    return list(map_in_threads(create_source_image, range(len(content.images))))


def _parse_annotation_file(annotation_path: Path) -> _AnnotationFile:
    try:
        return _AnnotationFile.model_validate_json(read_text(annotation_path, MAX_MEBIBYTES))
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        location = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first_error["loc"][:3])
        detail = f"{location[1:]}: {first_error['msg']}" if location else first_error["msg"]
        raise InputError(f"{annotation_path} is not in COCO's format: {detail}") from None


def _validate_segmentation(annotation: _Annotation, width: int, height: int) -> Any:
    """pycocotools does not validate its input, and reads a polygon of two points as a box."""
    segmentation = annotation.segmentation
    if not isinstance(segmentation, _Rle):
        return [polygon for polygon in segmentation or () if len(polygon) >= 6]
    if segmentation.size != (height, width) or (
        isinstance(segmentation.counts, list) and sum(segmentation.counts) != width * height
    ):
        raise InputError(f"a mask does not have the size of its image, {width} x {height}")
    return {"size": [height, width], "counts": segmentation.counts}
