"""Anchors, their matching to ground-truth boxes, and box offsets. Coordinates are fractions of the image size."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from .labels import BACKGROUND

STRIDE = 16
ANCHORS_PER_CELL = 70
IGNORE_INDEX = -100
PUBLISHED_POSITIVE_IOU = 0.7
NEGATIVE_IOU = 0.3
_ASPECT_SHAPES = ((1, 1), (0.7, 1.4), (1.4, 0.7), (0.8, 1.2), (1.2, 0.8), (0.6, 1.8), (1.8, 0.6))
_FORCED_MATCH_FLAG = 128


@cache
def create_anchors(size: int) -> Tensor:
    """Return the anchors' corners for an input of `size` pixels, ordered by row, column, scale and shape.

    The scales are 10/128 to 100/128 of the image at every `size`.
    """
    cell_centers = (torch.arange(size // STRIDE) + 0.5) * STRIDE / size
    centers = torch.cartesian_prod(cell_centers, cell_centers).flip(1)[:, None]
    half_sizes = (torch.arange(10, 101, 10)[:, None, None] * torch.tensor(_ASPECT_SHAPES)).reshape(-1, 2) / 256
    return torch.cat([centers - half_sizes, centers + half_sizes], 2).reshape(-1, 4)


def compute_pairwise_iou(row_boxes: Tensor, column_boxes: Tensor) -> Tensor:
    """Return the IoU matrix of two sets of boxes.

    It equals `torchvision.ops.box_iou`, which takes twice as long against thousands of anchors on a CPU.
    """
    row_corners = row_boxes.T[:, :, None]
    column_corners = column_boxes.T[:, None]

    def compute_overlap(axis: int) -> Tensor:
        end = torch.minimum(row_corners[axis + 2], column_corners[axis + 2])
        return end.sub_(torch.maximum(row_corners[axis], column_corners[axis])).clamp_(min=0)

    intersection = compute_overlap(0).mul_(compute_overlap(1))
    row_areas = (row_corners[2] - row_corners[0]) * (row_corners[3] - row_corners[1])
    column_areas = (column_corners[2] - column_corners[0]) * (column_corners[3] - column_corners[1])
    return intersection / (row_areas + column_areas - intersection)


def match_anchors(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Match each anchor to the box with the highest IoU, and force a distinct best anchor for each box.

    Returns:
        A uint8 tensor of shape (2, anchors): the IoU in percent, rounded up, plus 128 for a forced match; and the
        index of the box.
    """
    if not len(boxes):
        return torch.zeros(2, len(anchors), dtype=torch.uint8)
    ious = compute_pairwise_iou(boxes, anchors)
    best_ious, box_indices = ious.max(0)
    iou_percent = (100 * best_ious).ceil()
    for box_index in ious.amax(1).argsort(descending=True, stable=True).tolist():
        anchor_index = ious[box_index].argmax()
        iou_percent[anchor_index] = (100 * ious[box_index, anchor_index]).ceil() + _FORCED_MATCH_FLAG
        box_indices[anchor_index] = box_index
        ious[:, anchor_index] = -1
    return torch.stack([iou_percent.to(torch.uint8), box_indices.to(torch.uint8)])


@dataclass(frozen=True)
class AnchorTargets:
    """For each anchor of each image: the first row of `match_anchors`, and the class and offsets of its box."""

    iou_percent: Tensor
    classes: Tensor
    offsets: Tensor

    def compute_labels(self, positive_iou: float, *, include_forced: bool = True) -> Tensor:
        """Return the box's class above `positive_iou`, `BACKGROUND` up to `NEGATIVE_IOU`, else `IGNORE_INDEX`.

        With `include_forced`, a forced match is positive at any IoU.
        """
        iou_percent = self.iou_percent if include_forced else self.iou_percent % _FORCED_MATCH_FLAG
        non_positive_labels = torch.where(iou_percent <= round(100 * NEGATIVE_IOU), BACKGROUND, IGNORE_INDEX)
        return torch.where(iou_percent > round(100 * positive_iou), self.classes, non_positive_labels)


def _to_center_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def encode_offsets(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Return the published offsets, which point from the box to the anchor: the reverse of Faster R-CNN's."""
    anchor_center, anchor_size = _to_center_and_size(anchors)
    center, size = _to_center_and_size(boxes)
    return torch.cat([(anchor_center - center) / size, (anchor_size / size).log()], -1)


def decode_offsets(anchors: Tensor, offsets: Tensor) -> Tensor:
    """Return the boxes that `offsets` describe. This is the inverse of `encode_offsets`."""
    anchor_center, anchor_size = _to_center_and_size(anchors)
    size = anchor_size * (-offsets[..., 2:]).clamp(max=10).exp()
    center = anchor_center - offsets[..., :2] * size
    return torch.cat([center - size / 2, center + size / 2], -1)
