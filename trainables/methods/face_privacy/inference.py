"""Anonymization of users' face images."""

from functools import cached_property
from typing import Any

import torch
from PIL import Image

from sweepyard.trainables.api import Applier
from sweepyard.trainables.training.modules import copy_for_inference, load_network

from .networks import Generator
from .transforms import crop_center, quantize_images, run_in_batches


class Anonymizer(Applier):
    """Runs the generator on the same central crop as in training, so the face must be centered."""

    @cached_property
    def generator(self) -> Generator:
        weights = {
            name.removeprefix("generator."): value
            for name, value in self.model.weights.items()
            if name.startswith("generator.")
        }
        return copy_for_inference(load_network(Generator, weights)).to(self.device)

    def __call__(self, image: Image.Image) -> tuple[dict[str, Any], Image.Image]:
        pixels = torch.from_numpy(crop_center(image, self.generator.crop, self.generator.size)).to(self.device)
        output = quantize_images(run_in_batches(self.generator, pixels[None]))[0]
        return {}, Image.fromarray(output.cpu().numpy())
