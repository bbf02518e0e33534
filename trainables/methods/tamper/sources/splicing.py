"""Synthesizing samples, of which every second one contains an object from another source image.

Both classes are cropped, mirrored, blurred and compressed by the same rule, and a spliced object keeps its relative
position. Neither an image's encoding nor a box's position therefore reveals its class.
"""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.data.image_io import digest_bytes
from sweepyard.trainables.methods.tamper.labels import AUTHENTIC, MAX_BOXES, TAMPERED, Box, Sample
from sweepyard.trainables.methods.tamper.options import SamplesOptions

from .coco import Instance, SourceImage

SPLITS = ("train", "validation", "test")
_HOLDOUT_FRACTION = 0.15
_MAX_AREA_FRACTION = 0.5
_MIN_CROP_FRACTION = 0.7
_MAX_SIDE_LENGTH = 1280
_MAX_PASTE_ATTEMPTS = 200


def split_source_images(source_images: list[SourceImage]) -> dict[str, list[SourceImage]]:
    """Split `source_images` in their order: 15% for validation, 15% for the test and the rest for training."""
    holdout_count = round(_HOLDOUT_FRACTION * len(source_images))
    return {
        "train": source_images[2 * holdout_count :],
        "validation": source_images[:holdout_count],
        "test": source_images[holdout_count : 2 * holdout_count],
    }


def find_donors(
    source_images: list[SourceImage], split_name: str, min_area_fraction: float
) -> list[tuple[SourceImage, Instance]]:
    """Return the instances that cover between `min_area_fraction` and half of their image, each with that image.

    Raises:
        InputError: The split has fewer than 2 images, or no such instance.
    """
    donors = [
        (source_image, instance)
        for source_image in source_images
        for instance in source_image.instances
        if min_area_fraction <= instance.area_fraction <= _MAX_AREA_FRACTION
    ]
    if len(source_images) < 2 or not donors:
        raise InputError(
            f"the {split_name} split has {len(source_images)} images and {len(donors)} masks that cover "
            f"{min_area_fraction:.0%} to {_MAX_AREA_FRACTION:.0%} of their image; "
            "splicing needs at least 2 images and 1 mask"
        )
    return donors


@dataclass(frozen=True)
class _RandomCrop:
    """A crop that is resized to `size` and optionally mirrored."""

    box: tuple[int, int, int, int]
    mirrored: bool
    size: tuple[int, int]

    @classmethod
    def sample_crop(
        cls, image_size: tuple[int, int], rng: np.random.Generator, size: tuple[int, int] | None = None
    ) -> "_RandomCrop":
        width, height = (max(1, round(side * rng.uniform(_MIN_CROP_FRACTION, 1))) for side in image_size)
        left = int(rng.integers(image_size[0] - width + 1))
        top = int(rng.integers(image_size[1] - height + 1))
        scale = min(1, _MAX_SIDE_LENGTH / max(image_size))
        size = size or (max(1, round(width * scale)), max(1, round(height * scale)))
        return cls((left, top, left + width, top + height), rng.random() < 0.5, size)

    def transform_image(self, image: Image.Image, resample: Image.Resampling = Image.Resampling.LANCZOS) -> Image.Image:
        cropped_image = image.crop(self.box).resize(self.size, resample)
        return cropped_image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if self.mirrored else cropped_image

    def transform_mask(self, instance: Instance) -> Image.Image:
        return self.transform_image(Image.fromarray(instance.decode_mask() * 255), Image.Resampling.BILINEAR)


class Splicer:
    """Synthesizes the samples of one split from that split's source images."""

    def __init__(self, source_images: list[SourceImage], split_name: str, options: SamplesOptions) -> None:
        self.source_images = source_images
        self.split_name = split_name
        self.options = options
        self.donors = find_donors(source_images, split_name, options.smallest)

    def synthesize_sample(self, sample_index: int) -> tuple[Sample, bytes, bytes]:
        """Return a sample, its JPEG file and its mask's PNG file, which depend on neither the seed nor the count."""
        rng = np.random.default_rng([SPLITS.index(self.split_name), sample_index])
        options = self.options
        host = self.source_images[rng.integers(len(self.source_images))]
        is_spliced = sample_index % 2 == 0
        while is_spliced and all(source_image is host for source_image, _ in self.donors):
            host = self.source_images[rng.integers(len(self.source_images))]
        host_image = host.read()
        crop = _RandomCrop.sample_crop(host_image.size, rng)
        image = crop.transform_image(host_image)
        spliced_mask = np.zeros(crop.size[::-1], bool)
        boxes = []
        classes = []
        sources = [host.digest]
        category = ""
        pixel_scale = min(max(host_image.size), _MAX_SIDE_LENGTH) / 640
        if is_spliced:
            donor, category, spliced_mask = self._paste_object(image, host, rng)
            boxes = [_compute_bounding_box(spliced_mask, options.margin * pixel_scale)]
            classes = [TAMPERED]
            sources = [host.digest, donor.digest]
        for instance in host.instances:
            if instance.area_fraction >= options.smallest * _MIN_CROP_FRACTION**2 and len(boxes) < MAX_BOXES:
                visible_mask = (np.asarray(crop.transform_mask(instance)) > 127) & ~spliced_mask
                if visible_mask.mean() >= options.smallest:
                    boxes.append(_compute_bounding_box(visible_mask, options.margin * pixel_scale))
                    classes.append(AUTHENTIC)
        if rng.random() < options.blur_chance:
            image = image.filter(ImageFilter.GaussianBlur(options.blur * pixel_scale))
        content = _encode_image(image, "JPEG", quality=min(options.quality + int(rng.integers(11)), 100))
        sample = Sample(
            f"{self.split_name}/{sample_index:06d}.jpg", digest_bytes(content), boxes, classes, sources, category
        )
        return sample, content, _encode_image(Image.fromarray(spliced_mask), "PNG", compress_level=1)

    def _paste_object(
        self, image: Image.Image, host: SourceImage, rng: np.random.Generator
    ) -> tuple[SourceImage, str, np.ndarray]:
        """Paste an object into `image`, and return its donor, its category and its mask.

        A patch is an object's mask filled from any image. Patches keep a detector from memorizing the few objects of a
        small data set.
        """
        is_patch = self.split_name == "train" and rng.random() < self.options.patches
        for _ in range(_MAX_PASTE_ATTEMPTS):
            donor, instance = self.donors[rng.integers(len(self.donors))]
            crop = _RandomCrop.sample_crop(tuple(instance.rle["size"][::-1]), rng, image.size)
            mask = crop.transform_mask(instance)
            if is_patch:
                mask = mask.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)
                donor = self.source_images[rng.integers(len(self.source_images))]
            spliced_mask = np.asarray(mask) > 127
            if donor is not host and self.options.smallest <= spliced_mask.mean() <= _MAX_AREA_FRACTION:
                donor_image = donor.read()
                donor_crop = _RandomCrop.sample_crop(donor_image.size, rng, image.size) if is_patch else crop
                image.paste(donor_crop.transform_image(donor_image), mask=mask)
                return donor, "" if is_patch else instance.category, spliced_mask
        raise InputError(
            f"the {self.split_name} split has too few objects to paste at samples.smallest={self.options.smallest:g}; "
            "add images, or lower that value"
        )


def _compute_bounding_box(mask: np.ndarray, margin: float) -> Box:
    rows = np.flatnonzero(mask.any(1))
    columns = np.flatnonzero(mask.any(0))
    height, width = mask.shape
    corners = np.array([columns[0] - margin, rows[0] - margin, columns[-1] + 1 + margin, rows[-1] + 1 + margin])
    return tuple((corners / (width, height, width, height)).clip(0, 1).tolist())


def _encode_image(image: Image.Image, image_format: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()
