"""The audit of a detector on test images: unmodified, recompressed and rescaled."""

import io
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

from sweepyard.trainables.api import Audit, Context, Metrics

from .evaluation import compute_blind_metrics, evaluate_detector
from .inputs import DetectorInputs, write_images, write_residuals
from .networks import Detector
from .samples import ImageTransform, SampleIndex, write_samples

_ROBUSTNESS_METRIC_NAMES = ("tampered_ap", "authentic_ap", "image_auc")


def audit_detector(model: Detector, training_inputs: DetectorInputs, context: Context) -> Audit:
    """Score `model` on the test split, and flag it if it is close to the image-blind baseline."""
    options = model.options
    size = context.upstream["images"].options.size
    transforms: dict[str, ImageTransform] = {"": None}
    transforms |= {f".jpeg{quality}": partial(_recompress_image, quality) for quality in options.jpeg_qualities}
    transforms |= {f".scale{scale:g}": partial(_rescale_image, scale) for scale in options.scales}
    uses_noise = options.noise != "none"
    metrics: Metrics = {}
    with tempfile.TemporaryDirectory(prefix="sweepyard-") as temporary_directory:
        write_samples(Path(temporary_directory), context.data, context.upstream["samples"].options, ["test"])
        samples = SampleIndex(Path(temporary_directory), context.data)
        for suffix, transform in transforms.items():
            directory = Path(temporary_directory, f"version{suffix}")
            write_images(directory, samples, size, transform)
            if uses_noise:
                write_residuals(directory, samples, size, transform)
            inputs = DetectorInputs(samples, directory, directory if uses_noise else None, context.device)
            variant_metrics = evaluate_detector(model, inputs, "test")[0]
            if suffix:
                metrics |= {
                    name + suffix: variant_metrics[name] for name in _ROBUSTNESS_METRIC_NAMES if name in variant_metrics
                }
            else:
                metrics |= variant_metrics | compute_blind_metrics(training_inputs, inputs, "test")
    flags = []
    if metrics.get("tampered_ap", 0) < 2 * metrics.get("blind_tampered_ap", 0):
        flags.append("its AP is under twice that of a predictor that ignores the image")
    return Audit(metrics, flags)


def _recompress_image(quality: int, image: Image.Image) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def _rescale_image(scale: float, image: Image.Image) -> Image.Image:
    size = (max(round(scale * image.width), 8), max(round(scale * image.height), 8))
    return image.resize(size, Image.Resampling.BILINEAR)
