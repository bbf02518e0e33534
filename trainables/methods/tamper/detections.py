"""Decoding the detector's outputs into boxes, and the average precision of those boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from .anchors import compute_pairwise_iou, decode_offsets
from .labels import AUTHENTIC, TAMPERED, Sample

_CANDIDATES_PER_CLASS = 300
_MAX_DETECTION_COUNT = 100
MATCH_IOU = 0.5


@dataclass(frozen=True)
class Detections:
    """The predicted boxes of one image, on the CPU, in descending order of score."""

    boxes: Tensor
    scores: Tensor
    classes: Tensor


def decode_detections(
    probabilities: Tensor, offsets: Tensor, anchors: Tensor, decoding: str, nms_iou: float
) -> Detections:
    """Return the boxes of one image after non-maximum suppression; see `DetectorOptions.decoding`.

    There is no score threshold, since one could only truncate the ranking that average precision measures.
    """
    candidate_count = 1 if decoding == "best-box" else min(_CANDIDATES_PER_CLASS, len(anchors))
    top_scores, anchor_indices = probabilities[:, TAMPERED:].T.topk(candidate_count)
    classes = torch.tensor([TAMPERED, AUTHENTIC], device=anchor_indices.device).repeat_interleave(candidate_count)
    scores = top_scores.flatten()
    anchor_indices = anchor_indices.flatten()
    boxes = decode_offsets(anchors[anchor_indices], offsets[anchor_indices]).clamp_(0, 1)
    nms_groups = torch.zeros_like(classes) if decoding == "nms" else classes
    retained_indices = batched_nms(boxes, scores, nms_groups, nms_iou)[:_MAX_DETECTION_COUNT]
    return Detections(boxes[retained_indices].cpu(), scores[retained_indices].cpu(), classes[retained_indices].cpu())


def match_detections(detections: Detections, sample: Sample, class_id: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores of the detections of `class_id`, and whether each is a true positive in greedy matching."""
    class_mask = detections.classes == class_id
    true_boxes = [box for box, label in zip(sample.boxes, sample.classes, strict=True) if label == class_id]
    is_true_positive = np.zeros(int(class_mask.sum()), bool)
    if true_boxes:
        ious = compute_pairwise_iou(detections.boxes[class_mask], torch.tensor(true_boxes)).numpy()
        for index in np.flatnonzero(ious.max(1) >= MATCH_IOU):
            if ious[index, box_index := ious[index].argmax()] >= MATCH_IOU:
                is_true_positive[index] = True
                ious[:, box_index] = -1
    return detections.scores[class_mask].numpy(), is_true_positive


def compute_average_precision(image_matches: Sequence[tuple[np.ndarray, np.ndarray]], true_box_count: int) -> float:
    """Return the all-point interpolated average precision of the results of `match_detections`."""
    scores, is_true_positive = map(np.concatenate, zip(*image_matches, strict=True))
    is_true_positive = is_true_positive[np.argsort(-scores, kind="stable")]
    precision = is_true_positive.cumsum() / np.arange(1, len(is_true_positive) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][is_true_positive].sum() / true_box_count)
