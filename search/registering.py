"""The loader of exports that are registered as MLflow models. Those store this module's path."""

import io
from pathlib import Path
from typing import Any

import torch

from sweepyard.trainables.data.image_io import decode_rgb, read_bytes
from sweepyard.trainables.inference.export_reader import Export


class _ExportedModel:
    def __init__(self, export_directory: str) -> None:
        self._applier = Export(Path(export_directory)).create_applier({}, torch.device("cpu"))

    @torch.no_grad()
    def predict(self, images: Any, params: Any = None) -> list[dict[str, Any]]:
        """Return a prediction for each of `images`, which are file contents or `Path` objects.

        An output image is returned as the bytes of a PNG file, under the key `picture`.
        """
        predictions = []
        for index, image in enumerate(images):
            content = read_bytes(image) if isinstance(image, Path) else image
            prediction, output_image = self._applier(decode_rgb(content, f"image {index}"))
            if output_image is not None:
                buffer = io.BytesIO()
                output_image.save(buffer, "PNG")
                prediction = prediction | {"picture": buffer.getvalue()}
            predictions.append(prediction)
        return predictions


def _load_pyfunc(export_directory: str) -> _ExportedModel:
    return _ExportedModel(export_directory)
