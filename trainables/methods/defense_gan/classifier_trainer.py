"""The `classifier` and `surrogate` stages."""

import math

import torch
from torch.nn import functional as F

from sweepyard.trainables.api import Audit, Context, Metrics
from sweepyard.trainables.attacks.base import count_correct
from sweepyard.trainables.data.device_images import DeviceImages
from sweepyard.trainables.training.devices import disable_tf32
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .data import load_device_images
from .networks import Classifier
from .options import ClassifierOptions


class ClassifierTrainer(GradientTrainer[ClassifierOptions]):
    """Trains a classifier with cross-entropy on its logits."""

    def __init__(self, options: ClassifierOptions, context: Context) -> None:
        super().__init__(options, context)
        self.training_set = load_device_images(context.data.train(), context.device)
        self.validation_set = load_device_images(context.data.validation(), context.device)
        self.model = self.move_to_device(Classifier(options))
        self.optimizer = OptimizerWrapper(
            self.model.parameters(), options.optimizer, options.lr, momentum=options.momentum
        )
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        options = self.options
        means = RunningMeans()
        step_indices = self.iterate_steps(epoch, math.ceil(len(self.training_set) / options.batch_size))
        batches = self.training_set.iterate_shuffled_batches(options.batch_size, shift=options.shift)
        for _, (images, labels) in zip(step_indices, batches, strict=True):
            loss = F.cross_entropy(self.run_network(self.model, images), labels)
            self.optimizer.step(loss)
            means.add_values(len(labels), train_loss=loss)
        return means.compute_means()

    def validate(self) -> Metrics:
        return self._compute_metrics(self.validation_set)

    def audit(self) -> Audit:
        return Audit(self._compute_metrics(load_device_images(self.context.data.test(), self.context.device)))

    @torch.no_grad()
    @disable_tf32()
    def _compute_metrics(self, data: DeviceImages) -> Metrics:
        self.model.eval()
        logits = torch.cat([self.model(images) for images, _ in data.iterate_batches(100)])
        labels = data.labels
        return {
            "accuracy": float(count_correct(lambda logits: logits, logits, labels)) / len(labels),
            "val_loss": float(F.cross_entropy(logits, labels)),
        }
