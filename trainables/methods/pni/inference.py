"""Classifying users' images."""

from functools import cached_property
from typing import Any

import torch
from PIL import Image

from sweepyard.trainables.api import Applier
from sweepyard.trainables.data.datasets import CATALOG
from sweepyard.trainables.data.device_images import convert_to_dataset_tensor, describe_prediction

from .networks import Classifier


class PniApplier(Applier):
    @cached_property
    def classifier(self) -> Classifier:
        model = Classifier(self.model.options, CATALOG[self.data_name])
        model.load_state_dict(self.model.weights)
        return model.to(self.device).eval()

    def __call__(self, image: Image.Image) -> tuple[dict[str, Any], None]:
        """The probabilities are averaged over as many noise draws as the scores were."""
        pixels = convert_to_dataset_tensor(image, CATALOG[self.data_name].shape, self.device)
        probabilities = torch.stack(
            [self.classifier(pixels)[0].softmax(0) for _ in range(self.model.options.eval_draws)]
        )
        return describe_prediction(probabilities.mean(0), self.data_name), None
