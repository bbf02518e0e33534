"""Removing transparency from an image, by compositing it over a uniform background."""

from PIL import Image

_BACKGROUND_LEVELS = (255, 0, 128)
"""White, black and gray, in order of preference."""
_MIN_CONTRAST = 64


def composite_to_rgb(image: Image.Image) -> Image.Image:
    """Convert an 8-bit image to RGB. The result does not depend on the color of any fully transparent pixel."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    if image.mode != "RGBA":
        image = image.convert("RGBA")
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return image.convert("RGB")
    level = _select_background_level(image, alpha)
    background = Image.new("RGB", image.size, (level, level, level))
    background.paste(image, mask=alpha)
    return background


def _select_background_level(image: Image.Image, alpha: Image.Image) -> int:
    """Return the level for which the fewest visible pixels have a luma contrast below `_MIN_CONTRAST`."""
    max_alpha = max(value for value, count in enumerate(alpha.histogram()) if count)
    is_visible = alpha.point(lambda value: 255 if 2 * value > max_alpha else 0)
    histogram = image.convert("L").histogram(is_visible)

    def count_low_contrast_pixels(level: int) -> int:
        return sum(count for luma, count in enumerate(histogram) if abs(luma - level) < _MIN_CONTRAST)

    return min(_BACKGROUND_LEVELS, key=count_low_contrast_pixels)
