"""Reducing images with more than 8 bits per sample to 8 bits, unless the value of white is ambiguous."""

import io
import re
import sys

import numpy as np
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin

from sweepyard.spaces.errors import InputError

_MAX_16_BIT = 2**16 - 1
_MAX_FLOAT_OVERSHOOT = 0.02
"""Resampling leaves samples slightly outside [0, 1]. They are clipped."""
_UNUSED_BIT_COUNT = 2
"""If this many high bits are zero in all samples, the image is either dark or has fewer bits than its sample type."""
_16_BIT_RAW_MODE = re.compile(r"(RGB[AaX]?|LA|[RGBA]);16[BLN]")
_TIFF_SIGNED_INTEGER = 2
_TIFF_WHITE_IS_ZERO = 0
_TIFF_PLANAR = 2


def has_high_bit_depth(image: ImageFile.ImageFile) -> bool:
    """Return whether `image` has more than 8 bits per sample.

    It must not be loaded yet: Pillow gives 16-bit color images an 8-bit mode, and only their tiles differ.
    """
    if image.mode[0] in "IF":
        return True
    if image.format == "PPM":
        return _get_ppm_max_value(image) == _MAX_16_BIT
    return image.format in ("PNG", "TIFF") and bool(_16_BIT_RAW_MODE.fullmatch(_get_raw_mode(image.tile[0])))


def reduce_to_8_bits(image: ImageFile.ImageFile, content: bytes, name: object) -> Image.Image:
    """Decode `image`, which was opened from `content` and is not loaded yet, to mode L, LA, RGB or RGBA.

    Raises:
        InputError: If neither the header nor the samples determine the value of white.
    """
    white = _get_declared_white(image)
    transparent_color = image.info.get("transparency")
    if image.mode[0] in "IF":
        samples = _read_gray_samples(image)
    else:
        high_bytes = np.asarray(image)
        is_full_range = high_bytes[..., :3].max() >= 256 >> _UNUSED_BIT_COUNT
        if is_full_range and white is None and transparent_color is None:
            return image
        samples = high_bytes.astype(np.uint16) << 8 | _read_low_bytes(content)
    if white is None or not 0 <= samples.min() <= samples[..., :3].max() <= white:
        white = _infer_white(samples, name)
    pixels = (samples * (255 / white)).round().clip(0, 255).astype(np.uint8)
    if _get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == _TIFF_WHITE_IS_ZERO:
        pixels = 255 - pixels
    if transparent_color is not None:
        is_opaque = (samples != transparent_color).any(axis=2)
        pixels = np.dstack([pixels, is_opaque * np.uint8(255)])
    reduced = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    reduced.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return reduced


def _get_declared_white(image: ImageFile.ImageFile) -> float | None:
    """Return the value of white in the decoded samples, if the header gives more than the size of the sample type."""
    if image.format == "PPM":
        # Pillow scales any other maximum to 65535. Writers use 65535 itself for data of every depth.
        return _MAX_16_BIT if _get_ppm_max_value(image) not in (None, _MAX_16_BIT) else None
    if _get_tiff_tag(image, ExifTags.Base.BitsPerSample) == 12:
        return 2**12 - 1
    if _is_planar_and_compressed(image):
        return None
    for tag in (ExifTags.Base.SMaxSampleValue, ExifTags.Base.MaxSampleValue):
        # A value that is not the maximum of a bit depth is a statistic of the image.
        if (value := _get_tiff_tag(image, tag)) in {2**bit_count - 1 for bit_count in range(8, 33)}:
            return value
    return None


def _infer_white(samples: np.ndarray, name: object) -> float:
    colors = samples[..., :3]
    minimum = colors.min()
    maximum = colors.max()
    if samples.dtype.kind == "f":
        if minimum >= -_MAX_FLOAT_OVERSHOOT and maximum <= 1 + _MAX_FLOAT_OVERSHOOT:
            return 1
        raise InputError(
            f"{name} has an ambiguous pixel range: its floating-point samples are {minimum:g} to {maximum:g}, "
            "expected 0 to 1; scale them to that range, or convert the image to 8 bits"
        )
    white = np.iinfo(samples.dtype).max
    bit_count = 8 * samples.itemsize
    # An alpha channel that varies has the depth of the colors. One that is constant may have been added later.
    has_varying_alpha = samples.shape[2] == 4 and np.ptp(samples[..., 3]) > 0
    uses_high_bits = (samples.max() if has_varying_alpha else maximum) >= 2 ** (bit_count - _UNUSED_BIT_COUNT)
    is_expanded_from_8_bits = white == _MAX_16_BIT and not (colors % (_MAX_16_BIT // 255)).any()
    if minimum >= 0 and (uses_high_bits or is_expanded_from_8_bits or maximum == 0):
        return white
    raise InputError(
        f"{name} has an ambiguous pixel range: its {bit_count}-bit samples are {minimum} to {maximum}, where white "
        f"would be {white}; scale them to 0 to {white}, or convert the image to 8 bits"
    )


def _read_gray_samples(image: Image.Image) -> np.ndarray:
    """Return the samples in the type that the file stores, with shape (height, width, 1)."""
    samples = np.asarray(image)[..., None]
    if image.mode == "F":
        return samples
    if image.format == "TIFF":
        dtype_kind = "i" if _get_tiff_tag(image, ExifTags.Base.SampleFormat) == _TIFF_SIGNED_INTEGER else "u"
        return samples.astype(f"{dtype_kind}{4 if _get_tiff_tag(image, ExifTags.Base.BitsPerSample) == 32 else 2}")
    if image.format == "FITS":
        return samples.astype(f"i{samples.itemsize}")
    return samples.astype(np.uint16) if image.format in ("PNG", "PPM") else samples


def _read_low_bytes(content: bytes) -> np.ndarray | int:
    """Decode a 16-bit color image in the opposite byte order, since Pillow keeps only the high byte of each sample.

    Returns:
        0 for the formats whose decoder fixes the byte order.
    """
    with Image.open(io.BytesIO(content)) as image:
        if image.format == "PPM" or _is_planar_and_compressed(image):
            return 0
        if _get_raw_mode(image.tile[0]) == "LA;16B":
            image.tile = [image.tile[0]._replace(args="RGBA")]  # One channel for each of the four bytes.
            return np.asarray(image)[..., [1, 1, 1, 3]]
        image.tile = [_swap_byte_order(tile) for tile in image.tile]
        return np.asarray(image)


def _swap_byte_order(tile: "ImageFile._Tile") -> "ImageFile._Tile":
    raw_mode = _get_raw_mode(tile)
    opposite_orders = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
    swapped = raw_mode[:-1] + opposite_orders[raw_mode[-1]]
    return tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)


def _get_raw_mode(tile: "ImageFile._Tile") -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _get_ppm_max_value(image: ImageFile.ImageFile) -> int | None:
    """Return the header's maximum, or None where Pillow copies the samples without scaling them."""
    tile = image.tile[0]
    return tile.args[1] if tile.codec_name != "raw" and isinstance(tile.args, tuple) else None


def _is_planar_and_compressed(image: Image.Image) -> bool:
    is_planar = _get_tiff_tag(image, ExifTags.Base.PlanarConfiguration) == _TIFF_PLANAR
    return is_planar and image.mode.startswith("RGB") and image.info["compression"] != "raw"


def _get_tiff_tag(image: Image.Image, tag: int) -> float | None:
    """Return the value for the first channel, or None if the image is not a TIFF or lacks the tag."""
    value = image.tag_v2.get(tag) if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    return value[0] if isinstance(value, tuple) else value
