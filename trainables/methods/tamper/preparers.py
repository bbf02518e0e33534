"""The `samples`, `images` and `residuals` stages, whose files all trials share."""

from sweepyard.trainables.api import Metrics, Options, Preparer

from .evaluation import compute_blind_metrics
from .inputs import DetectorInputs, write_images, write_residuals
from .options import ImagesOptions, SamplesOptions
from .samples import SampleIndex, write_samples


class SamplePreparer(Preparer[SamplesOptions]):
    """Writes the training and validation samples."""

    def prepare(self) -> Metrics:
        context = self.context
        write_samples(context.files, context.data, self.options, ("train", "validation"))
        splits = SampleIndex(context.files, context.data).splits
        return {f"{split_name}_images": len(rows) for split_name, rows in splits.items()}


class ImagePreparer(Preparer[ImagesOptions]):
    """Writes the pixel, match and mask arrays, and scores the image-blind baseline."""

    def prepare(self) -> Metrics:
        context = self.context
        samples = SampleIndex(context.upstream["samples"].files, context.data)
        write_images(context.files, samples, self.options.size)
        inputs = DetectorInputs(samples, context.files, None, context.device)
        return compute_blind_metrics(inputs, inputs, "validation")


class ResidualPreparer(Preparer[Options]):
    """Writes the noise maps."""

    def prepare(self) -> Metrics:
        upstream = self.context.upstream
        samples = SampleIndex(upstream["samples"].files, self.context.data)
        write_residuals(self.context.files, samples, upstream["images"].options.size)
        return {}
