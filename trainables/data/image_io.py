"""Finding and reading users' image files. Every method receives images upright, in 8-bit RGB."""

import hashlib
import itertools
import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from sweepyard.spaces.errors import InputError
from sweepyard.trainables.storage import is_accessible_file
from sweepyard.trainables.storage.atomic import read_bytes_with_limit
from sweepyard.trainables.utils.progress import show_progress

from .bit_depth import has_high_bit_depth, reduce_to_8_bits
from .compositing import composite_to_rgb
from .image_formats import RELEASE_0_2_SUFFIXES as RELEASE_0_2_SUFFIXES
from .image_formats import SUFFIXES, open_image
from .image_listing import list_images, walk_files

MAX_MEBIBYTES = 512
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""
_MAX_THREAD_COUNT = 16
_ITEMS_PER_THREAD = 32

logger = logging.getLogger("sweepyard")


@dataclass(frozen=True)
class ImageFile:
    path: Path
    digest: str
    size: tuple[int, int]
    """Width and height after EXIF rotation."""
    camera: str = ""
    serial: str = ""
    """`camera` and `serial` are the EXIF model and serial number, or empty."""

    def read(self) -> Image.Image:
        """Decode the file. Raises `InputError` if it has changed since it was inspected."""
        return decode_rgb(read_bytes(self.path, self.digest), self.path)


def inspect_image(path: Path, *, check_range: bool = False) -> ImageFile:
    """Digest the file `path` and check its integrity, at a fraction of the cost of decoding it.

    Raises:
        InputError: If it is damaged or unsupported, or, with `check_range`, if its pixel range is ambiguous.
    """
    content = read_bytes(path)
    with open_image(content, path) as image:
        camera, serial = read_camera_identity(image)
        width, height = image.size
        # A TIFF has no `exif` key, and Pillow applies its orientation itself.
        if "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
            width, height = height, width
        if check_range and has_high_bit_depth(image):
            reduce_to_8_bits(image, content, path)
        elif image.format == "PNG":
            image.verify()
        else:
            if image.format != "HEIF":  # There `draft` selects the embedded thumbnail.
                image.draft(None, (1, 1))  # A JPEG is then decoded at an eighth of its size.
            image.load()
    return ImageFile(path, digest_bytes(content), (width, height), camera, serial)


def read_camera_identity(image: Image.Image) -> list[str]:
    """Return the EXIF model and serial number of an opened image, without decoding it. Either may be empty."""
    # For a PNG without EXIF data in its header, `getexif` would decode the pixels to search the trailing chunks.
    exif = image.getexif() if "exif" in image.info or image.format == "TIFF" else Image.Exif()
    values = exif.get(ExifTags.Base.Model), exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.BodySerialNumber)
    return [" ".join(str(value or "").replace("\0", " ").split()) for value in values]


def list_image_files(root: Path, suffixes: Collection[str] = SUFFIXES) -> list[Path]:
    """Return the image files below `root`, sorted. What is skipped is logged once, by the driver."""
    listing = list_images(root, suffixes)
    is_ray_worker = "RAY_RAYLET_PID" in os.environ  # Ray would copy each worker's warning to the driver's stderr.
    if not is_ray_worker and (message := listing.describe_skipped()):
        _warn_once(message)
    return listing.images


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def digest_bytes(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def read_bytes(path: Path, expected_digest: str | None = None) -> bytes:
    """Return the content of `path`. Raises `InputError` if it is too large or does not match `expected_digest`."""
    content = read_bytes_with_limit(path, MAX_MEBIBYTES)
    if expected_digest is not None and digest_bytes(content) != expected_digest:
        raise InputError(f"{path} has changed since the sweep began")
    return content


def decode_rgb(content: bytes, name: object) -> Image.Image:
    """Decode the first frame of an image file to upright 8-bit RGB, with transparency composited.

    Raises:
        InputError: If the file is damaged, too large or unsupported, or if its pixel range is ambiguous.
    """
    with open_image(content, name) as source:
        has_exif = "exif" in source.info  # Before loading, as in `inspect_image`: loading a PNG can add the key.
        image = reduce_to_8_bits(source, content, name) if has_high_bit_depth(source) else source
        if has_exif:
            ImageOps.exif_transpose(image, in_place=True)
        return composite_to_rgb(image)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], progress_label: str = ""
) -> Iterator[Result]:
    """Yield `function(item)` for `items` in order, computed in batches on a thread pool."""
    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    with ThreadPoolExecutor(thread_count) as pool:
        batches = (pool.map(function, batch) for batch in itertools.batched(items, _ITEMS_PER_THREAD * thread_count))
        yield from show_progress(itertools.chain.from_iterable(batches), progress_label, len(items))


class FileFinder:
    """A case-insensitive index of the files below `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths_by_name: dict[str, list[Path]] = defaultdict(list)
        for path in walk_files(root):
            self._paths_by_name[fold_name(path.name)].append(path)

    def find_file(self, name: str, preferred_directories: Iterable[Path] = ()) -> Path:
        """Return the file `name` in one of `preferred_directories` or `root`, or else the only path that ends with it.

        Raises:
            InputError: If no file matches, or several different files do.
        """
        relative_path = Path(name.replace("\\", "/"))
        for directory in (*preferred_directories, self.root):
            if is_accessible_file(directory / relative_path):
                return directory / relative_path
        path_suffix = fold_name(f"/{relative_path.as_posix()}")
        candidates = self._paths_by_name.get(fold_name(relative_path.name), ())
        matches = [path for path in candidates if fold_name(str(path)).endswith(path_suffix)]
        if not matches:
            raise InputError(f"there is no image {name} under {self.root}")
        if len({path.resolve() for path in matches}) > 1:
            raise InputError(f"{name} could be {matches[0]} or {matches[1]}; include its directory in the name")
        return matches[0]


def fold_name(name: str) -> str:
    """Return a key for comparing file names regardless of case and Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()
