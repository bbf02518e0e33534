"""Drawing boxes, and the grid that shows ground truth beside predictions."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .detections import Detections
from .labels import AUTHENTIC, CLASS_NAMES, TAMPERED, Sample

GRID_IMAGE_COUNT = 12
_MAX_BOXES_PER_CLASS = 3
_CLASS_COLORS = {AUTHENTIC: (230, 25, 25), TAMPERED: (20, 80, 255)}
_TILE_SIZE = 200
_GAP = 20
_HEADER_HEIGHT = 50
_PAIRS_PER_ROW = 3


def draw_detection_grid(
    images: Sequence[Image.Image],
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    confidence: float,
    title_text: str,
) -> Image.Image:
    """Return a grid with two tiles per image: its ground-truth boxes, and its detections above `confidence`."""
    pair_width = 2 * _TILE_SIZE + 4 + _GAP
    row_count = -(-len(images) // _PAIRS_PER_ROW)
    grid = Image.new(
        "RGB", (_PAIRS_PER_ROW * pair_width + _GAP, _HEADER_HEIGHT + row_count * (_TILE_SIZE + _GAP)), "white"
    )
    draw = ImageDraw.Draw(grid)
    font = ImageFont.load_default(14)
    selection_text = f"the best {_MAX_BOXES_PER_CLASS} of each class that score at least {confidence:g}"
    legend = f"{title_text}. Red: authentic. Blue: tampered. Predicted boxes are {selection_text}."
    draw.text((_GAP, 8), legend, "black", font)
    for index, (image, sample, image_detections) in enumerate(zip(images, samples, detections, strict=True)):
        left = _GAP + index % _PAIRS_PER_ROW * pair_width
        top = _HEADER_HEIGHT + index // _PAIRS_PER_ROW * (_TILE_SIZE + _GAP)
        confident_indices = [
            row for class_id in CLASS_NAMES for row in _select_top_detections(image_detections, class_id, confidence)
        ]
        panels = {
            "true": (sample.boxes, sample.classes, [CLASS_NAMES[class_id] for class_id in sample.classes]),
            "predicted": (
                image_detections.boxes[confident_indices].tolist(),
                image_detections.classes[confident_indices].tolist(),
                [f"{score:.2f}" for score in image_detections.scores[confident_indices].tolist()],
            ),
        }
        for x_offset, (title, annotations) in zip((0, _TILE_SIZE + 4), panels.items(), strict=True):
            grid.paste(
                draw_boxes(image.resize((_TILE_SIZE, _TILE_SIZE), Image.Resampling.BICUBIC), *annotations),
                (left + x_offset, top),
            )
            draw.text((left + x_offset, top - 17), title, "black", font)
    return grid


def _select_top_detections(detections: Detections, class_id: int, confidence: float) -> list[int]:
    is_selected = (detections.classes == class_id) & (detections.scores >= confidence)
    return is_selected.nonzero().flatten().tolist()[:_MAX_BOXES_PER_CLASS]


def draw_boxes(
    image: Image.Image, boxes: Sequence[Sequence[float]], class_ids: list[int], captions: list[str]
) -> Image.Image:
    """Return a copy of `image` with `boxes`, whose coordinates are fractions of its width and height."""
    annotated_image = image.copy()
    scale = max(max(image.size) // 500, 1)
    draw = ImageDraw.Draw(annotated_image)
    font = ImageFont.load_default(11 * scale)
    for box, class_id, caption in reversed(list(zip(boxes, class_ids, captions, strict=True))):
        corners = [coordinate * (side - 1) for coordinate, side in zip(box, 2 * image.size, strict=True)]
        draw.rectangle(corners, outline=_CLASS_COLORS[class_id], width=2 * scale)
        draw.rectangle(
            [*corners[:2], corners[0] + font.getlength(caption) + 4, corners[1] + 14 * scale], _CLASS_COLORS[class_id]
        )
        draw.text((corners[0] + 2, corners[1]), caption, "white", font)
    return annotated_image
