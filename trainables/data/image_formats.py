"""The supported image formats: those that Pillow decodes by itself, and HEIC."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from PIL import Image, ImageFile

from sweepyard.spaces.errors import InputError

MAX_PIXELS = 80_000_000

RELEASE_0_2_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".gif")
"""The suffixes that release 0.2 listed. The data fingerprint of a sweep that it created covers only such files."""
AMBIGUOUS_SUFFIXES = (
    *(".blp", ".bw", ".cur", ".dcx", ".dds", ".fit", ".fits", ".flc", ".fli", ".ftc", ".ftu", ".gbr", ".icb", ".iim"),
    *(".im", ".jpx", ".msp", ".pcd", ".pfm", ".pxr", ".ras", ".rgb", ".rgba", ".vda", ".vst"),
)
"""Other kinds of file use these too (`.pcd` point clouds, `.fit` activity logs), so the header decides."""
SUFFIXES = (
    *RELEASE_0_2_SUFFIXES,
    *(".heic", ".heics", ".heif", ".heifs", ".hif", ".avif", ".avifs", ".jfif", ".jpe", ".jif", ".mpo", ".apng"),
    *(".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".pbm", ".pnm", ".dib", ".icns", ".ico", ".pcx", ".psd", ".qoi"),
    *(".sgi", ".tga", ".xbm", ".xpm"),
    *AMBIGUOUS_SUFFIXES,
)
UNSUPPORTED_SUFFIXES = (
    *(".bufr", ".emf", ".eps", ".grib", ".h5", ".hdf", ".mpeg", ".mpg", ".palm", ".pdf", ".ps", ".wmf"),
    *(".dcm", ".exr", ".hdr", ".jxl", ".svg"),
)
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".raw", ".rw2", ".srw")
"""Most are TIFF containers, of which Pillow would decode only the embedded preview."""

_UNSUPPORTED_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
"""Pillow identifies these, but has no decoder for them or, for EPS, runs the file as a Ghostscript program."""
_HEIC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
_HEADER_BYTES = 256


@contextlib.contextmanager
def open_image(content: bytes, name: object) -> Iterator[ImageFile.ImageFile]:
    """Parse the header of an image file. A decoding error in the block becomes an `InputError` with `name`."""
    size_message = f"{name} has more than the limit of {MAX_PIXELS // 10**6} million pixels"
    try:
        with _parse_header(io.BytesIO(content)) as image:
            if image.format in _UNSUPPORTED_FORMATS:
                raise InputError(f"{name} is in the unsupported format {image.format}; convert it to PNG")
            if image.width * image.height > MAX_PIXELS:
                raise InputError(size_message)
            yield image
    except (InputError, ImportError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise InputError(size_message) from None
    except Image.UnidentifiedImageError:
        raise InputError(f"{name} is not an image, or is damaged, or is in an unsupported format") from None
    except Exception as error:  # The decoders have no common exception type.
        raise InputError(f"{name} is damaged: {' '.join(str(error).split())}") from None


def has_image_header(path: Path) -> bool:
    """Return whether `path` is a file that starts with the header of a supported format."""
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file, _parse_header(file) as image:
            return image.format not in _UNSUPPORTED_FORMATS
    except (Image.DecompressionBombError, PermissionError):
        return True  # Reading the file then raises an error that names it.
    except (OSError, ValueError, SyntaxError, NotImplementedError):
        return False


def _parse_header(file: IO[bytes]) -> ImageFile.ImageFile:
    header = file.read(_HEADER_BYTES)
    file.seek(0)
    if not _is_heic(header):
        return Image.open(file)
    from pillow_heif import register_heif_opener  # Here, since the other formats must work where it is absent.

    register_heif_opener()
    return Image.open(file, formats=["HEIF"])


def _is_heic(header: bytes) -> bool:
    """Check the brands in the `ftyp` box, since AVIF and MP4 files have the same container."""
    if header[4:8] != b"ftyp":
        return False
    box = header[: int.from_bytes(header[:4])]
    return any(box[offset : offset + 4] in _HEIC_BRANDS for offset in range(8, len(box), 4))
