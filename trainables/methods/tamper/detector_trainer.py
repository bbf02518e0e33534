"""The `detector` stage."""

from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image

from sweepyard.trainables.api import Audit, Context, Metrics
from sweepyard.trainables.training.devices import compile_network
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .audit import audit_detector
from .detections import Detections
from .evaluation import evaluate_detector
from .inputs import DetectorInputs
from .losses import PublishedLosses, compute_training_loss
from .networks import Detector
from .options import DetectorOptions
from .samples import SampleIndex
from .visualization import GRID_IMAGE_COUNT, draw_detection_grid

_MAX_GRAD_NORM = 10.0
"""The box loss is about 1,000 times the published one, for which the published learning rates were chosen."""


class DetectorTrainer(GradientTrainer[DetectorOptions]):
    """Trains the detector on the arrays of the upstream stages."""

    def __init__(self, options: DetectorOptions, context: Context) -> None:
        super().__init__(options, context)
        upstream = context.upstream
        residuals_directory = upstream["residuals"].files if "residuals" in upstream else None
        self.samples = SampleIndex(upstream["samples"].files, context.data)
        self.inputs = DetectorInputs(self.samples, upstream["images"].files, residuals_directory, context.device)
        self.model = self.move_to_device(Detector(options, size=self.inputs.pixels.shape[1]))
        trainable_parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        backbone_parameters = {
            parameter for backbone in self.model.get_backbones() for parameter in backbone.parameters()
        }
        parameter_groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in trainable_parameters if parameter in backbone_parameters]},
            {
                "params": [parameter for parameter in trainable_parameters if parameter not in backbone_parameters],
                "factor": options.head_lr,
            },
        ]
        self.optimizer = OptimizerWrapper(
            parameter_groups,
            options.optimizer,
            options.lr,
            momentum=options.momentum,
            weight_decay=options.weight_decay,
            max_grad_norm=_MAX_GRAD_NORM,
        )
        self.register_state(model=self.model, optimizer=self.optimizer)
        self._validation_detections: list[Detections] = []

    def train(self, epoch: int) -> Metrics:
        options = self.options
        if epoch == 1 and options.pretrained:  # Not in the constructor, so that restoring needs no weights file.
            self.model.load_pretrained_backbones()
        batches = torch.randperm(len(self.samples.splits["train"]))[: options.epoch_images].split(options.batch_size)
        means = RunningMeans()
        published_losses = PublishedLosses(self.context.device)
        for step_index in self.iterate_steps(epoch, len(batches)):
            batch = self.inputs.load_batch(
                batches[step_index], mirrored=options.mirror and (epoch + step_index) % 2 == 0
            )
            with self.get_autocast_context():
                outputs = (compile_network(self.model) if options.compile else self.model)(batch.pixels, batch.noise)
            loss = compute_training_loss(outputs, batch.targets, batch.masks, options)
            self.optimizer.step(loss)
            means.add_values(len(batches[step_index]), train_loss=loss)
            published_losses.add_batch(outputs.logits, outputs.offsets, batch.targets)
        return means.compute_means() | published_losses.compute_metrics("train_")

    def validate(self) -> Metrics:
        metrics, self._validation_detections = evaluate_detector(self.model, self.inputs, "validation")
        return metrics | {name: float(value) for name, value in self.context.upstream["images"].weights.items()}

    def audit(self) -> Audit:
        return audit_detector(self.model, self.inputs, self.context)

    def pictures(self) -> Mapping[str, Image.Image]:
        """Draw the first validation images, so that all trials show the same, unselected ones."""
        if not self._validation_detections:
            return {}
        rows = self.samples.splits["validation"][:GRID_IMAGE_COUNT]
        images = [Image.fromarray(self.inputs.pixels[row]) for row in rows]
        samples = [self.samples.entries[row] for row in rows]
        is_generated = self.context.data.folder is None
        title = "Validation images (generated demo data)" if is_generated else "Validation images"
        return {
            "boxes": draw_detection_grid(
                images, samples, self._validation_detections[:GRID_IMAGE_COUNT], self.options.confidence, title
            )
        }
