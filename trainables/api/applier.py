"""The applier, which runs an exported model on a user's images."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sweepyard.spaces.validation import ValidatedModel

from .trainer import Product

if TYPE_CHECKING:
    import torch
    from PIL.Image import Image

    from sweepyard.trainables.data.datasets import DataRef


class Applier(ABC):
    """Inference with an exported model. It has the weights of the exported stages, and no access to their data.

    Args:
        model: The output of the swept stage, available as `self.model`.
        upstream: The outputs of the upstream stages by name, available as `self.upstream`.
        settings: An instance of the class `settings` with the user's values, available as `self.chosen`.
        data: The data set that the model was trained on. Only its name is available, as `self.data_name`.
        device: The device to run on, available as `self.device`.
    """

    settings: type[ValidatedModel] = ValidatedModel
    """The schema of the `key=value` arguments of `sweepyard apply`."""
    needs: tuple[str, ...] = ()
    """The upstream stages whose weights it reads. It receives the options of all upstream stages."""

    def __init__(
        self, model: Product, upstream: Mapping[str, Product], settings: Any, data: DataRef, device: torch.device
    ) -> None:
        self.model = model
        self.upstream = upstream
        self.chosen = settings
        self.device = device
        self.data_name = data.name

    @abstractmethod
    def __call__(self, image: Image) -> tuple[dict[str, Any], Image | None]:
        """Run the model on `image`.

        Returns:
            The predictions as JSON values, and an output image or None.
        """
