"""Purifying and classifying a user's images with an exported model."""

from functools import cached_property
from typing import Any

import torch
from PIL import Image

from sweepyard.trainables.api import Applier
from sweepyard.trainables.data.datasets import CATALOG
from sweepyard.trainables.data.device_images import convert_to_dataset_tensor, describe_prediction
from sweepyard.trainables.data.image_grid import to_pil_image

from .data import upscale_images
from .latent_search import project_images
from .networks import Classifier, FrozenGenerator, load_classifier, load_generator


class PurificationApplier(Applier):
    """Returns the prediction on an image's projection, and that projection."""

    needs = ("classifier", "gan")

    @cached_property
    def networks(self) -> tuple[Classifier, FrozenGenerator]:
        classifier = load_classifier(self.upstream["classifier"], self.device)
        return classifier, load_generator(self.upstream["gan"], self.model.options, self.device)

    def __call__(self, image: Image.Image) -> tuple[dict[str, Any], Image.Image]:
        classifier, generator = self.networks
        pixels = upscale_images(convert_to_dataset_tensor(image, CATALOG[self.data_name].shape, self.device))
        seed = int(torch.randint(2**62, ()))
        projection = project_images(generator, pixels, self.model.options, epochs=self.model.epoch, seed=seed)
        result = describe_prediction(classifier(projection)[0].softmax(0), self.data_name) | {
            "undefended_label": int(classifier(pixels).argmax()),
            "reconstruction_error": float((projection - pixels).square().mean()),
        }
        return result, to_pil_image(projection[0])
