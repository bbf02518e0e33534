"""Detecting spliced objects in a user's images with an exported model."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import Field

from sweepyard.spaces.validation import ValidatedModel
from sweepyard.trainables.api import Applier

from .anchors import create_anchors
from .detections import decode_detections
from .inputs import resize_to_square, standardize_pixels
from .labels import CLASS_NAMES, TAMPERED
from .networks import Detector
from .residuals import compute_noise_map
from .visualization import draw_boxes


class DetectionSettings(ValidatedModel):
    confidence: float | None = Field(None, ge=0, le=1, description="minimum score of a box; default: the trial's")


class DetectionApplier(Applier):
    """Returns an image's boxes in pixels and its highest tampered score, and the image with the boxes drawn."""

    settings = DetectionSettings

    @cached_property
    def size(self) -> int:
        return self.upstream["images"].options.size

    @cached_property
    def detector(self) -> Detector:
        model = Detector(self.model.options, self.size)
        model.load_state_dict(self.model.weights)
        return model.to(self.device).eval()

    def __call__(self, image: Image.Image) -> tuple[dict[str, Any], Image.Image]:
        options = self.model.options
        size = self.size

        def to_input_batch(pixels: np.ndarray) -> torch.Tensor:
            return standardize_pixels(torch.tensor(pixels[None], device=self.device))

        noise = None if options.noise == "none" else to_input_batch(compute_noise_map(image, size))
        logits, offsets = self.detector.predict(to_input_batch(resize_to_square(image, size)), noise)
        probabilities = logits[0].softmax(1)
        detections = decode_detections(
            probabilities, offsets[0], create_anchors(size).to(self.device), options.decoding, options.nms_iou
        )
        min_score = options.confidence if self.chosen.confidence is None else self.chosen.confidence
        is_confident = detections.scores >= min_score
        boxes, class_ids, scores = (
            values[is_confident].tolist() for values in (detections.boxes, detections.classes, detections.scores)
        )
        box_records = [
            {"box": [round(coordinate * side, 1) for coordinate, side in zip(box, 2 * image.size, strict=True)]}
            | {"label": CLASS_NAMES[class_id], "score": round(score, 4)}
            for box, class_id, score in zip(boxes, class_ids, scores, strict=True)
        ]
        captions = [f"{record['label']} {record['score']:.2f}" for record in box_records]
        result = {"tampered_score": float(probabilities[:, TAMPERED].max()), "boxes": box_records}
        return result, draw_boxes(image, boxes, class_ids, captions)
