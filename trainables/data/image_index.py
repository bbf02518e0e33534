"""Indexing a data set's image files by decoded content, so that copies of an image can be kept out of other splits."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from PIL import Image, ImageOps

from sweepyard.spaces.errors import InputError

from . import bit_depth, compositing, image_formats, image_io
from .memmap import load_shared_arrays
from .reader_versions import RELEASE_0_2_READER


@dataclass(frozen=True, kw_only=True)
class IndexedImage:
    path: Path
    reader_version: int
    digest: str
    """The digest of the file's bytes."""
    pixel_digest: str
    """The digest of the decoded image. File format, metadata, quarter turns and mirroring do not affect it."""
    size: tuple[int, int]
    """Width and height after EXIF rotation; zeros for a file that cannot be decoded."""
    camera: str = ""
    serial: str = ""
    differs_from_release_0_2: bool = False
    """Whether `RELEASE_0_2_READER` decodes the file to other pixels."""

    @property
    def duplicate_key(self) -> str:
        """The digest by which `reader_version` identifies duplicates."""
        return self.digest if self.reader_version == RELEASE_0_2_READER else self.pixel_digest

    def read(self) -> Image.Image:
        """Decode the file. Raises `InputError` if it has changed since it was indexed."""
        return decode_image(image_io.read_bytes(self.path, self.digest), self.path, self.reader_version)


def list_images(root: Path, reader_version: int) -> list[Path]:
    """Return the sorted paths of the image files below `root` that `reader_version` reads."""
    if reader_version == RELEASE_0_2_READER:
        return image_io.list_image_files(root, image_io.RELEASE_0_2_SUFFIXES)
    return image_io.list_image_files(root)


def index_images(
    paths: Sequence[Path],
    reader_version: int,
    progress_label: str,
    *,
    locate_entry: Callable[[int], str] | None = None,
    allow_damaged: bool = False,
) -> list[IndexedImage]:
    """Digest each of `paths`. A node decodes a sequence of files once; later calls only hash their bytes.

    Args:
        locate_entry: Returns, for error messages, the source location that lists `paths[index]`.
        allow_damaged: Index a file that cannot be decoded by its bytes. It then raises when it is read.
    """

    def map_files[Result](function: Callable[[int], Result]) -> list[Result]:
        def call_with_location(index: int) -> Result:
            try:
                return function(index)
            except InputError as error:
                if locate_entry is None:
                    raise
                raise InputError(f"{locate_entry(index)}: {error}") from None

        return list(image_io.map_in_threads(call_with_location, range(len(paths)), progress_label))

    def analyze_file(index: int) -> dict[str, Any]:
        content = image_io.read_bytes(paths[index], digests[index])
        try:
            return _analyze_image(content, paths[index], reader_version)
        except InputError:
            if not allow_damaged:
                raise
            return {"pixel_digest": digests[index], "size": (0, 0)}

    def serialize_analyses() -> list[np.ndarray]:
        return [np.frombuffer(json.dumps(map_files(analyze_file)).encode(), np.uint8)]

    digests = map_files(lambda index: image_io.digest_bytes(image_io.read_bytes(paths[index])))
    cache_key = digest_json([_fingerprint_decoder(), reader_version, allow_damaged, digests])
    (serialized,) = load_shared_arrays(f"image-index-{cache_key}", 1, serialize_analyses)
    return [
        IndexedImage(
            path=path, reader_version=reader_version, digest=digest, **fields | {"size": tuple(fields["size"])}
        )
        for path, digest, fields in zip(paths, digests, json.loads(serialized.tobytes()), strict=True)
    ]


def decode_image(content: bytes, name: object, reader_version: int) -> Image.Image:
    """Decode `content` to RGB by the rules of `reader_version`. `name` identifies the file in errors."""
    if reader_version == RELEASE_0_2_READER:
        return _decode_as_release_0_2(content, name)
    return image_io.decode_rgb(content, name)


def digest_pixels(image: Image.Image) -> str:
    """Digest an RGB image so that its eight rotations and reflections agree.

    A copy without its EXIF orientation decodes to one of those. The corner pixels select a canonical one, so usually
    only that one is hashed.
    """
    corners = Image.new("RGB", (2, 2))
    for column in (0, 1):
        for row in (0, 1):
            source = (column * (image.width - 1), row * (image.height - 1))
            corners.putpixel((column, row), image.getpixel(source))  # type: ignore[arg-type]
    sort_keys = {
        symmetry: _apply_symmetry(corners, symmetry).tobytes() for symmetry in _list_landscape_symmetries(image)
    }
    smallest_key = min(sort_keys.values())
    candidates = (_apply_symmetry(image, symmetry) for symmetry, key in sort_keys.items() if key == smallest_key)
    return min(map(_hash_image, candidates))


def digest_json(value: object) -> str:
    """Return the digest of the JSON form of `value`."""
    return image_io.digest_bytes(json.dumps(value).encode())


def extend_fingerprint(fingerprint: str, images: Iterable[IndexedImage]) -> str:
    """Extend a fingerprint of file bytes by the pixels of those `images` that release 0.2 decoded differently.

    Sweeps of two reader versions thereby share a fingerprint exactly if they see the same pixels.
    """
    pixel_digests = sorted(image.pixel_digest for image in images if image.differs_from_release_0_2)
    return digest_json([fingerprint, pixel_digests]) if pixel_digests else fingerprint


def count_duplicates(images: Sequence[IndexedImage]) -> int:
    """Return the number of `images` that have the same pixels as an earlier one."""
    return len(images) - len({image.pixel_digest for image in images})


def _analyze_image(content: bytes, path: Path, reader_version: int) -> dict[str, Any]:
    image = decode_image(content, path, reader_version)
    with image_formats.open_image(content, path) as header:
        is_opaque_8_bit = not (header.has_transparency_data or bit_depth.has_high_bit_depth(header))
        camera, serial = image_io.read_camera_identity(header)
    may_differ = reader_version != RELEASE_0_2_READER and not is_opaque_8_bit
    return {
        "pixel_digest": digest_pixels(image),
        "size": image.size,
        "camera": camera,
        "serial": serial,
        "differs_from_release_0_2": may_differ and _differs_from_release_0_2(content, path, image),
    }


def _differs_from_release_0_2(content: bytes, path: Path, image: Image.Image) -> bool:
    try:
        return _decode_as_release_0_2(content, path).tobytes() != image.tobytes()
    except InputError:
        return True


def _decode_as_release_0_2(content: bytes, name: object) -> Image.Image:
    """Drop alpha, and take 1 for white in floating-point images and 65,535 in integer images of over 8 bits."""
    with image_formats.open_image(content, name) as source:
        image = ImageOps.exif_transpose(source) if "exif" in source.info else source
        if image.mode[0] in "IF":
            white = 1 if image.mode == "F" else 65535
            image = Image.fromarray((np.asarray(image) * (255 / white)).round().clip(0, 255).astype(np.uint8))
        return (image.convert("RGBA") if "transparency" in image.info else image).convert("RGB")


def _list_landscape_symmetries(image: Image.Image) -> list[Image.Transpose | None]:
    """Return the symmetries after which `image` is at least as wide as it is high. None is the identity."""
    transpose = Image.Transpose
    symmetries: list[Image.Transpose | None] = []
    if image.width >= image.height:
        symmetries += [None, transpose.FLIP_LEFT_RIGHT, transpose.FLIP_TOP_BOTTOM, transpose.ROTATE_180]
    if image.width <= image.height:
        symmetries += [transpose.ROTATE_90, transpose.ROTATE_270, transpose.TRANSPOSE, transpose.TRANSVERSE]
    return symmetries


def _apply_symmetry(image: Image.Image, symmetry: Image.Transpose | None) -> Image.Image:
    return image if symmetry is None else image.transpose(symmetry)


def _hash_image(image: Image.Image) -> str:
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:16]


@cache
def _fingerprint_decoder() -> list[str]:
    """Return the versions of the code that a cached index depends on."""
    source_paths = [__file__, *(str(module.__file__) for module in (bit_depth, compositing, image_formats, image_io))]
    return [PIL.__version__, *(image_io.digest_bytes(Path(path).read_bytes()) for path in source_paths)]
