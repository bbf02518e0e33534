"""Adversarial training of a noisy classifier."""

import math
from collections.abc import Mapping
from dataclasses import replace

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sweepyard.trainables.api import Audit, Context, Metrics
from sweepyard.trainables.attacks.linf import run_pgd
from sweepyard.trainables.data.datasets import CATALOG
from sweepyard.trainables.data.device_images import DeviceImages
from sweepyard.trainables.data.image_grid import draw_attack_grid
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .audit import audit_classifier
from .evaluation import run_scoring_attack, score_classifier
from .networks import Classifier
from .options import PniOptions

_SINGLE_STEP_SIZE = 1.25  # of the radius, from a random start (Wong, Rice and Kolter, ICLR 2020)


class PniTrainer(GradientTrainer[PniOptions]):
    def __init__(self, options: PniOptions, context: Context) -> None:
        super().__init__(options, context)
        self.dataset = CATALOG[context.data.name]
        self.training_set = DeviceImages(context.data.train(), context.device)
        self.validation_set = DeviceImages(
            context.data.validation().select_rows(slice(options.eval_images)), context.device
        )
        self.model = self.move_to_device(Classifier(options, self.dataset))
        groups = [
            {"params": self.model.list_weights(), "weight_decay": options.weight_decay},
            {"params": self.model.list_noise_strengths()},
        ]
        self.optimizer = OptimizerWrapper(
            groups, options.optimizer, options.lr, momentum=options.momentum, nesterov=True
        )
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        options = self.options
        count = min(options.epoch_images or len(self.training_set), len(self.training_set))
        steps = math.ceil(count / options.batch_size)
        batches = self.training_set.iterate_shuffled_batches(
            options.batch_size,
            count,
            mirror=options.augment and self.dataset.mirror,
            shift=self.dataset.shift if options.augment else 0,
        )
        means = RunningMeans()
        for _, (images, labels) in zip(self.iterate_steps(epoch, steps), batches, strict=True):
            means.add_values(
                len(labels), train_loss=self.step(images, labels, compute_attack_radius(options, self.elapsed_epochs))
            )
        return means.compute_means()

    def step(self, images: Tensor, labels: Tensor, radius: float) -> Tensor:
        """Take one optimizer step. Clean and attacked images are separate batches, with their own noise draws."""
        options = self.options
        clean_weight = 1 - options.adversarial_weight if radius else 1.0
        predict = radius and options.attack_labels == "predicted"
        loss = torch.zeros((), device=images.device)
        targets = labels
        if clean_weight or predict:
            with torch.set_grad_enabled(clean_weight > 0):
                logits = self._compute_logits(images)
            targets = logits.argmax(1) if predict else labels
            if clean_weight:
                loss += self._accumulate_loss(logits, labels, clean_weight)
        if radius:
            steps = options.attack_steps
            size = options.attack_step_size
            if options.training == "single-step":
                steps = 1
                size = _SINGLE_STEP_SIZE
            with self.model.freeze_parameters():
                attacked = run_pgd(
                    self._compute_logits,
                    images,
                    targets,
                    epsilon=radius,
                    step_size=size * radius,
                    steps=steps,
                    linear_decay=options.attack_schedule == "linear",
                )
            loss += self._accumulate_loss(self._compute_logits(attacked), labels, options.adversarial_weight)
        self.optimizer.step()
        return loss

    def validate(self) -> Metrics:
        return score_classifier(self.model, self.validation_set, self.options)

    def pictures(self) -> Mapping[str, Image.Image]:
        images, labels = next(self.validation_set.iterate_batches(8))
        with self.model.freeze_parameters():
            attacked = run_scoring_attack(self.model, images, labels, self.options)
            return {
                "attack": draw_attack_grid(
                    self.model, {"clean": images, "attacked": attacked}, labels, self.context.data
                )
            }

    def audit(self) -> Audit:
        surrogate = self.train_surrogate()
        data = DeviceImages(self.context.data.test_sample(self.options.audit_images), self.context.device)
        return audit_classifier(self.model, surrogate, data, self.options)

    def train_surrogate(self) -> Classifier:
        """Train the small noise-free network on which the audit computes its transfer attack."""
        options = self.options
        context = self.context
        model_settings = {
            "architecture": "small",
            "noise": "none",
            "training": "single-step",
            "attack_labels": "actual",
        }
        optimizer_settings = {
            "optimizer": "adam",
            "lr": 3e-3,
            "schedule": "cyclic",
            "warmup_epochs": 1,
            "batch_size": 64,
        }
        surrogate = PniTrainer(
            PniOptions.validate_values(model_settings | optimizer_settings | {"epsilon": options.epsilon}),
            replace(context, epochs=options.surrogate_epochs),
        )
        for epoch in range(1, options.surrogate_epochs + 1):
            surrogate.train(epoch)
        return surrogate.model

    def _compute_logits(self, images: Tensor) -> Tensor:
        return self.run_network(self.model, images)

    def _accumulate_loss(self, logits: Tensor, labels: Tensor, weight: float) -> Tensor:
        loss = weight * F.cross_entropy(logits, labels)
        self.optimizer.accumulate_gradients(loss)
        return loss.detach()


def compute_attack_radius(options: PniOptions, elapsed_epochs: float) -> float:
    since_warmup = elapsed_epochs - options.warmup_epochs
    if options.training == "clean" or since_warmup < 0:
        return 0.0
    ramp = min(since_warmup / options.ramp_epochs, 1.0) if options.ramp_epochs else 1.0
    return options.epsilon * options.attack_scale * ramp
