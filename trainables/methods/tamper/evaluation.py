"""The metrics of a detector, and of the image-blind baseline, on one split."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional as F

from sweepyard.trainables.api import Metrics
from sweepyard.trainables.training.devices import disable_tf32

from .anchors import compute_pairwise_iou
from .detections import MATCH_IOU, Detections, compute_average_precision, decode_detections, match_detections
from .inputs import DetectorInputs
from .labels import AUTHENTIC, CLASS_NAMES, TAMPERED, Sample
from .losses import PublishedLosses, compute_published_weights
from .networks import Detector

_MAX_CATEGORY_COUNT = 6
_MIN_SPLICES_PER_CATEGORY = 20
_METRIC_NAMES = ("tampered_ap", "authentic_ap", "image_auc", "classification_loss", "regression_loss")


@torch.no_grad()
def evaluate_detector(model: Detector, inputs: DetectorInputs, split_name: str) -> tuple[Metrics, list[Detections]]:
    """Return the metrics and the detections of `model` on a split; NaN and no detections if it has diverged."""
    options = model.options
    losses = PublishedLosses(inputs.device)
    detections = []
    image_scores = []
    model.eval()
    for rows in inputs.iterate_row_batches(split_name):
        batch = inputs.load_batch(rows)
        with disable_tf32():
            logits, offsets = model.predict(batch.pixels, batch.noise)
        if not (logits.isfinite().all() and offsets.isfinite().all()):
            return dict.fromkeys(_METRIC_NAMES, math.nan), []
        losses.add_batch(logits, offsets, batch.targets)
        probabilities = logits.transpose(1, 2).softmax(1).transpose(1, 2)
        image_scores += probabilities[..., TAMPERED].amax(1).tolist()
        for outputs in zip(probabilities, offsets, strict=True):
            detections.append(decode_detections(*outputs, inputs.anchors, options.decoding, options.nms_iou))
    samples = [inputs.samples.entries[row] for row in inputs.samples.splits[split_name]]
    metrics = compute_ap_metrics(detections, samples) | compute_image_auc(image_scores, samples)
    return metrics | losses.compute_metrics(), detections


def compute_ap_metrics(detections: Sequence[Detections], samples: Sequence[Sample]) -> Metrics:
    """Return the AP of each class that has boxes, and of each frequent category's splices among all clean images."""
    metrics = {}
    category_counts = Counter(sample.category for sample in samples if sample.category).most_common(_MAX_CATEGORY_COUNT)
    for class_id, class_name in CLASS_NAMES.items():
        image_matches = [
            match_detections(image_detections, sample, class_id)
            for image_detections, sample in zip(detections, samples, strict=True)
        ]
        rows_by_metric = {f"{class_name}_ap": list(range(len(samples)))}
        for category, count in category_counts if class_id == TAMPERED else ():
            if count >= _MIN_SPLICES_PER_CATEGORY:
                rows_by_metric[f"{class_name}_ap.{re.sub(r'[^A-Za-z0-9]+', '_', category)[:40]}"] = [
                    row
                    for row, sample in enumerate(samples)
                    if sample.category == category or class_id not in sample.classes
                ]
        for metric_name, rows in rows_by_metric.items():
            if true_box_count := sum(samples[row].classes.count(class_id) for row in rows):
                metrics[metric_name] = compute_average_precision([image_matches[row] for row in rows], true_box_count)
    return metrics


def compute_image_auc(image_scores: Sequence[float], samples: Sequence[Sample]) -> Metrics:
    """Return the ROC AUC of `image_scores` for spliced against clean images, or no metric if either is absent."""
    scores = np.array(image_scores)
    is_spliced = np.array([TAMPERED in sample.classes for sample in samples])
    if is_spliced.all() or not is_spliced.any():
        return {}
    clean_scores = np.sort(scores[~is_spliced])
    spliced_scores = scores[is_spliced]
    doubled_ranks = np.searchsorted(clean_scores, spliced_scores, "left")
    doubled_ranks += np.searchsorted(clean_scores, spliced_scores, "right")
    return {"image_auc": float(doubled_ranks.mean() / (2 * len(clean_scores)))}


def compute_blind_metrics(training_inputs: DetectorInputs, inputs: DetectorInputs, split_name: str) -> Metrics:
    """Return the metrics of predicting each anchor's training class frequencies and zero offsets for every image."""
    anchors = training_inputs.anchors
    class_counts, match_counts = anchors.new_zeros(2, len(anchors), 3)
    for rows in training_inputs.iterate_row_batches("train", 2**21):
        labels, weights = compute_published_weights(training_inputs.load_targets(rows))
        class_counts += (F.one_hot(labels.clamp(min=0), 3) * weights[..., None]).sum(0)
    # For AP, anchors are ranked by the number of training boxes that they would have matched.
    labeled_boxes = [
        pair
        for row in training_inputs.samples.splits["train"]
        for pair in _get_labeled_boxes(training_inputs.samples.entries[row])
    ]
    for class_id in (TAMPERED, AUTHENTIC):
        class_boxes = anchors.new_tensor([box for box, label in labeled_boxes if label == class_id]).view(-1, 4)
        for box_chunk in class_boxes.split(256):
            match_counts[:, class_id] += (compute_pairwise_iou(box_chunk, anchors.clamp(0, 1)) >= MATCH_IOU).sum(0)

    prior = class_counts.sum(0) / class_counts.sum() + 1e-6
    logits = (class_counts + prior).log()
    zero_offsets = torch.zeros_like(anchors)
    losses = PublishedLosses(inputs.device)
    for rows in inputs.iterate_row_batches(split_name, 2**21):
        losses.add_batch(
            logits.expand(len(rows), -1, -1), zero_offsets.expand(len(rows), -1, -1), inputs.load_targets(rows)
        )
    samples = [inputs.samples.entries[row] for row in inputs.samples.splits[split_name]]
    detections = decode_detections(match_counts, zero_offsets, anchors, "class-nms", 0.3)
    metrics = compute_ap_metrics([detections] * len(samples), samples) | losses.compute_metrics()
    return {f"blind_{name}": value for name, value in metrics.items() if "." not in name}


def _get_labeled_boxes(sample: Sample) -> list[tuple[Sequence[float], int]]:
    return list(zip(sample.boxes, sample.classes, strict=True))
