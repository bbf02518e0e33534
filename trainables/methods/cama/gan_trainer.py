"""The trainer of the generator, against the discriminator and the frozen evaluators."""

from collections.abc import Mapping

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from sweepyard.trainables.api import Audit, Context, Metrics
from sweepyard.trainables.data.memmap import open_memmap
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.modules import copy_for_inference, load_network

from .audit import run_audit
from .crops import DERIVED_FILE_NAME, CropDataset
from .evaluation import GeneratorAttack, compute_validation_metrics
from .networks.classifiers import ClassifierEnsemble
from .networks.discriminator import Discriminator
from .networks.image_to_image import Estimator, Generator
from .optimizer import ConstrainedOptimizer
from .options import GanOptions
from .visualization import draw_target_grid


class GanTrainer(GradientTrainer[GanOptions]):
    """Trains the generator. The judge validates it and the examiners audit it; neither is part of a loss."""

    def __init__(self, options: GanOptions, context: Context) -> None:
        super().__init__(options, context)
        upstream = context.upstream
        self.crops = CropDataset(upstream["crops"].files, context.device)
        self.remosaic_residuals = (
            open_memmap(upstream["remosaics"].files / DERIVED_FILE_NAME) if "remosaics" in upstream else None
        )
        self.judge = self._load_ensemble("judge")
        self.evaluators = {name: self._load_ensemble(name) for name in ("high", "low") if name in upstream}
        self.estimators = self._load_estimators()

        self.model = self.move_to_device(Generator(options.generator, options.width, options.blocks, self.crops.models))
        self.optimizer = ConstrainedOptimizer(self.model, options.optimizer, options.lr, options)
        self.register_state(model=self.model, optimizer=self.optimizer)
        if options.adversarial_weight:
            self.discriminator = self.move_to_device(Discriminator(options, len(self.crops.models)))
            self.discriminator_optimizer = ConstrainedOptimizer(
                self.discriminator, options.dis_optimizer, options.dis_lr, options
            )
            self.register_state(discriminator=self.discriminator, discriminator_optimizer=self.discriminator_optimizer)

    def train(self, epoch: int) -> Metrics:
        means = RunningMeans()
        class_count = len(self.crops.models)
        batches = self.crops.sample_patches(self.options, self.remosaic_residuals)
        for _ in self.iterate_steps(epoch, self.options.count_steps()):
            labels, real, *residuals = next(batches)
            inputs = real + residuals[0] if residuals else real
            targets = (labels + torch.randint_like(labels, 1, class_count)) % class_count
            means.add_values(**self.step(real, inputs, labels, targets))
        return means.compute_means()

    def step(self, real: Tensor, inputs: Tensor, labels: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Update the generator and the discriminator simultaneously, and return the losses by metric name.

        Args:
            real: The original patches.
            inputs: The generator's inputs: `real`, or its remosaiced version.
            labels: The true camera models.
            targets: The target camera models.
        """
        options = self.options
        fake = self.run_network(self.model, inputs, targets)
        if options.rounded:
            fake = fake + (fake.round() - fake).detach()  # The straight-through estimator.
        evaluator_inputs = _apply_random_symmetry(fake) if options.turned and self.evaluators else fake
        prnu = self._estimate_prnu(fake, evaluator_inputs)

        difference = (fake - real) / 127.5
        terms = {"pixel": (difference.abs() if options.pixel_loss == "l1" else difference.square()).mean()}
        for name, evaluator in self.evaluators.items():
            logits = self.run_network(evaluator, evaluator_inputs, prnu.get(name)) / options.temperature
            terms[name] = options.temperature * F.cross_entropy(logits.flatten(0, 1), targets.repeat(len(logits)))
        losses = {}
        if options.adversarial_weight:
            terms["adversarial"], discriminator_loss = self._compute_adversarial_losses(
                real, fake, prnu.get("adversarial"), labels, targets
            )
            self.discriminator_optimizer.accumulate_gradients(discriminator_loss, retain_graph=True)
            losses["train_discriminator_loss"] = discriminator_loss
        loss = torch.stack([self._compute_loss_weight(name) * term for name, term in terms.items()]).sum()
        self.optimizer.step(loss)
        if options.adversarial_weight:
            self.discriminator_optimizer.step()
        return losses | {f"train_{name}_loss": term for name, term in terms.items()} | {"train_loss": loss}

    def validate(self) -> Metrics:
        return compute_validation_metrics(self._create_attack(), self.judge)

    def pictures(self) -> Mapping[str, Image.Image]:
        return {"targets": draw_target_grid(self._create_attack(), self.judge, self.context.data.note)}

    def audit(self) -> Audit:
        return run_audit(self._create_attack(), self._load_ensemble("examiner"), self.options)

    def _load_ensemble(self, stage_name: str) -> ClassifierEnsemble:
        weights = self.context.upstream[stage_name].weights
        ensemble = self.move_to_device(copy_for_inference(load_network(ClassifierEnsemble, weights)))
        if ensemble.models[: len(self.crops.models)] != self.crops.models:
            raise ValueError(
                f"stage {stage_name} was trained for the camera models {ensemble.models}, expected {self.crops.models}"
            )
        return ensemble

    def _load_estimators(self) -> dict[str, Estimator]:
        """Return the PRNU estimator of each loss term. Terms whose estimators have equal weights share one object.

        All are equal unless an evaluator comes from another sweep.
        """
        estimators = {name: evaluator.estimator for name, evaluator in self.evaluators.items() if evaluator.estimator}
        if "estimator" in self.context.upstream:
            estimator = load_network(Estimator, self.context.upstream["estimator"].weights)
            estimators["adversarial"] = self.move_to_device(copy_for_inference(estimator))
        return {
            name: next(other for other in estimators.values() if _have_equal_weights(other, estimator))
            for name, estimator in estimators.items()
        }

    def _estimate_prnu(self, fake: Tensor, evaluator_inputs: Tensor) -> dict[str, Tensor]:
        """Return the PRNU estimate of each loss term. Each distinct pair of estimator and input runs once."""
        calls = {
            name: (estimator, fake if name == "adversarial" else evaluator_inputs)
            for name, estimator in self.estimators.items()
        }
        estimates = {call: self.run_network(*call) for call in dict.fromkeys(calls.values())}
        return {name: estimates[call] for name, call in calls.items()}

    def _compute_adversarial_losses(
        self, real: Tensor, fake: Tensor, fake_prnu: Tensor | None, labels: Tensor, targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the generator's and the discriminator's loss. Each call has its own batch norm statistics."""
        discriminator = self.discriminator
        with self.get_autocast_context():
            real_prnu = None if fake_prnu is None else self.estimators["adversarial"](real)
            real_features = discriminator.extract_features(real, real_prnu)
            fake_features = discriminator.extract_features(fake, fake_prnu)
            real_scores = discriminator(real_features, labels)
            mismatched_scores = discriminator(real_features, targets)
            fake_scores = discriminator(fake_features, targets)
            # With dropout, the two losses use independent masks.
            second_fake_scores = discriminator(fake_features, targets) if self.options.dis_dropout else fake_scores
        positive_loss = self._compute_gan_loss(real_scores, 1)
        negative_loss = (
            self._compute_gan_loss(mismatched_scores, 0) + self._compute_gan_loss(second_fake_scores, 0)
        ) / 2
        discriminator_loss = (positive_loss + negative_loss) / 2
        return self._compute_gan_loss(fake_scores, 1), discriminator_loss

    def _compute_gan_loss(self, scores: Tensor, target: float) -> Tensor:
        is_least_squares = self.options.adversarial_loss == "least-squares"
        criterion = F.mse_loss if is_least_squares else F.binary_cross_entropy_with_logits
        return criterion(scores, torch.full_like(scores, target))

    def _compute_loss_weight(self, term_name: str) -> float:
        weight = getattr(self.options, f"{term_name}_weight")
        ramp_epochs = getattr(self.options, f"{term_name}_ramp")
        return weight * min(self.elapsed_epochs / ramp_epochs, 1) if ramp_epochs else weight

    def _create_attack(self) -> GeneratorAttack:
        uses_remosaic = self.remosaic_residuals is not None
        return GeneratorAttack(copy_for_inference(self.model), self.crops, uses_remosaic=uses_remosaic)


def _apply_random_symmetry(images: Tensor) -> Tensor:
    """Apply one of the 8 symmetries of a square to the whole batch."""
    symmetry_index = int(torch.randint(8, ()))
    if symmetry_index > 3:
        images = images.mT
    return images.rot90(symmetry_index, (2, 3)).contiguous(memory_format=torch.channels_last)


def _have_equal_weights(first: Estimator, second: Estimator) -> bool:
    first_state = first.state_dict()
    second_state = second.state_dict()
    if first_state.keys() != second_state.keys():
        return False
    return all(torch.equal(value, second_state[name]) for name, value in first_state.items())
