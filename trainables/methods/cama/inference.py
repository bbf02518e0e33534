"""Anonymization of users' images at full resolution."""

import itertools
import zlib
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import Field

from sweepyard.spaces.errors import InputError, match_name
from sweepyard.spaces.validation import ValidatedModel
from sweepyard.trainables.api import Applier
from sweepyard.trainables.training.modules import copy_for_inference, load_network, to_float_images, to_uint8_images

from .demosaic import remosaic_images
from .networks.classifiers import ClassifierEnsemble
from .networks.image_to_image import Generator

_TILE_SIZE = 512
_MAX_CLASSIFIED_SIZE = 512
_MIN_IMAGE_SIZE = 64


class AnonymizerSettings(ValidatedModel):
    target: str | None = Field(None, description="the target camera model; by default any but the predicted one")


class Anonymizer(Applier):
    """Translates an image to a target camera model, and reports the judge's prediction for the output."""

    settings = AnonymizerSettings
    needs = ("judge",)

    @cached_property
    def generator(self) -> Generator:
        return copy_for_inference(load_network(Generator, self.model.weights)).to(self.device)

    @cached_property
    def judge(self) -> ClassifierEnsemble:
        return copy_for_inference(load_network(ClassifierEnsemble, self.upstream["judge"].weights)).to(self.device)

    def __call__(self, image: Image.Image) -> tuple[dict[str, Any], Image.Image]:
        if min(image.size) < _MIN_IMAGE_SIZE:
            raise InputError(
                f"the image is {image.width} x {image.height}; each side must be at least {_MIN_IMAGE_SIZE} pixels"
            )
        pixels = np.asarray(image)
        target = self._select_target(pixels)
        output = self._translate_in_tiles(pixels, self.generator.models.index(target))
        # The source camera model is omitted, because this metadata is written beside the output.
        return {"target": target, "judged_as": self._predict_camera_model(output)}, Image.fromarray(output)

    def _select_target(self, pixels: np.ndarray) -> str:
        if self.chosen.target:
            return match_name("camera model", self.chosen.target, self.generator.models)
        source_model = self._predict_camera_model(pixels)
        candidates = [model for model in self.generator.models if model != source_model]
        return candidates[zlib.crc32(pixels.tobytes()) % len(candidates)]

    def _convert_to_batch(self, pixels: np.ndarray) -> torch.Tensor:
        return to_float_images(torch.tensor(pixels[None], device=self.device))

    def _predict_camera_model(self, pixels: np.ndarray) -> str:
        """Classify a central crop that is aligned to the 16-pixel JPEG grid."""
        height, width = (min(side, _MAX_CLASSIFIED_SIZE) // 16 * 16 for side in pixels.shape[:2])
        top = (pixels.shape[0] - height) // 32 * 16
        left = (pixels.shape[1] - width) // 32 * 16
        logits = self.judge(self._convert_to_batch(pixels[top : top + height, left : left + width]))
        return self.judge.models[int(logits[0].argmax())]

    def _translate_in_tiles(self, pixels: np.ndarray, target: int) -> np.ndarray:
        """Tiles bound the memory use. They overlap by more than the receptive field, so there are no seams."""
        height, width = pixels.shape[:2]
        padded = np.pad(pixels, ((0, -height % 4), (0, -width % 4), (0, 0)), "reflect")
        output = np.empty_like(padded)
        margin = 32 + 8 * self.model.options.blocks
        targets = torch.tensor([target], device=self.device)
        for top, left in itertools.product(range(0, height, _TILE_SIZE), range(0, width, _TILE_SIZE)):
            bottom = top + _TILE_SIZE
            right = left + _TILE_SIZE
            top_margin = min(top, margin)
            left_margin = min(left, margin)
            source_pixels = padded[top - top_margin : bottom + margin, left - left_margin : right + margin]
            source = self._convert_to_batch(source_pixels)
            if self.model.options.gen_input == "remosaic":
                source = remosaic_images(source)
            tile = to_uint8_images(self.generator(source, targets))[0].cpu().numpy()
            output[top:bottom, left:right] = tile[top_margin:, left_margin:][:_TILE_SIZE, :_TILE_SIZE]
        return output[:height, :width]
