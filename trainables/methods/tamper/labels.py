"""Class ids, and the annotations of one image."""

from dataclasses import dataclass

BACKGROUND = 0
TAMPERED = 1
AUTHENTIC = 2
CLASS_NAMES = {TAMPERED: "tampered", AUTHENTIC: "authentic"}
MAX_BOXES = 256

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the image's width and height."""


@dataclass(frozen=True)
class Sample:
    """An image with its ground-truth boxes. The field names are stored in `samples.json` and in data fingerprints."""

    name: str
    """A path relative to `data.root`, or a member name in the archive of synthesized images."""
    digest: str
    boxes: list[Box]
    classes: list[int]
    sources: list[str]
    """Identifiers of the images that its pixels come from; the host is first in a synthesized sample."""
    category: str = ""
    """The category of the spliced object, or an empty string if it is unknown."""
