"""Joint training: the generator minimizes the recogniser's loss, and is the adversary of the discriminator."""

from collections.abc import Mapping

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.api import Audit, Context, Metrics
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.modules import load_constructor_arguments, load_network

from .attackers import compute_baselines
from .evaluation import evaluate_networks, list_audit_flags
from .faces import FaceDataset, shuffle_into_batches
from .metrics import compute_head_losses
from .networks import FaceClassifier, Generator
from .options import AttackerOptions, JointOptions
from .pretrainers import create_classifier_optimizer, create_generator_optimizer
from .style_trainer import load_stylized_pixels
from .transforms import augment_pixels
from .visualization import draw_output_grid


class JointTrainer(GradientTrainer[JointOptions]):
    """Fine-tunes the three pretrained networks together. The exported model is the generator with the recogniser."""

    def __init__(self, options: JointOptions, context: Context) -> None:
        super().__init__(options, context)
        upstream = context.upstream
        self.faces = FaceDataset(upstream["faces"].files, context.device)
        self.stylized_pixels = load_stylized_pixels(context, self.faces)
        self.generator = self.move_to_device(load_network(Generator, upstream["generator"].weights))
        self.discriminator = self.move_to_device(load_network(FaceClassifier, upstream["discriminator"].weights))
        self.recogniser = self.move_to_device(load_network(FaceClassifier, upstream["recogniser"].weights))
        recogniser_labels = load_constructor_arguments(upstream["recogniser"].weights)["labels"]
        if self.discriminator.labels != self.faces.attributes or not self.faces.matches_labels(recogniser_labels):
            raise ValueError("the discriminator or the recogniser was trained for other attributes or people")
        self.generator_optimizer = create_generator_optimizer(self.generator, options.lr)
        self.discriminator_optimizer = create_classifier_optimizer(self.discriminator, options.discriminator_lr)
        self.recogniser_optimizer = create_classifier_optimizer(self.recogniser, options.recogniser_lr)
        self.register_state(
            model=nn.ModuleDict({"generator": self.generator, "recogniser": self.recogniser}),
            discriminator=self.discriminator,
            generator_optimizer=self.generator_optimizer,
            discriminator_optimizer=self.discriminator_optimizer,
            recogniser_optimizer=self.recogniser_optimizer,
        )

    def train(self, epoch: int) -> Metrics:
        options = self.options
        faces = self.faces
        means = RunningMeans()
        batches = shuffle_into_batches(faces.splits["train"], options.batch_size)
        for index in self.iterate_steps(epoch, len(batches)):
            self.discriminator.trunk.train(not options.frozen_norms)
            rows = batches[index]
            images, stylized_images = augment_pixels(options.augment, faces.pixels[rows], self.stylized_pixels[rows])
            attribute_weights = None
            for _ in range(options.rounds if options.strategy == "k-beam" else 1):
                losses, attribute_weights = self.step(
                    images, stylized_images, faces.identities[rows], faces.attribute_values[rows], attribute_weights
                )
                means.add_values(len(rows), **losses)
        return means.compute_means()

    def step(
        self,
        images: Tensor,
        stylized_images: Tensor,
        identities: Tensor,
        attribute_values: Tensor,
        attribute_weights: Tensor | None,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Update all three networks.

        One forward pass of the outputs through each classifier serves both its own update and the generator's.

        Args:
            images: The original faces.
            stylized_images: The same faces after style transfer.
            identities: Their identity labels.
            attribute_values: Their attribute labels.
            attribute_weights: The weight of each attribute in the privacy loss, or None to select them by `strategy`.

        Returns:
            The losses by metric name, and the attribute weights that were used.
        """
        options = self.options
        generator_outputs = self.run_network(self.generator, images)
        outputs = generator_outputs.detach().requires_grad_()
        smoothing = self.context.upstream["recogniser"].options.smoothing
        recognition_loss = compute_head_losses(self.run_network(self.recogniser, outputs), identities, smoothing).mean()
        recognition_loss.backward()

        stylized_logits = self.run_network(self.discriminator, stylized_images)
        stylized_loss = compute_head_losses(stylized_logits, attribute_values).mean() / 2
        self.discriminator_optimizer.accumulate_gradients(stylized_loss)
        logits = self.run_network(self.discriminator, outputs)
        attribute_losses = compute_head_losses(logits, attribute_values)
        output_loss = attribute_losses.mean() / 2
        self.discriminator_optimizer.accumulate_gradients(output_loss, retain_graph=True)

        if attribute_weights is None:
            attribute_weights = self._select_attribute_weights(attribute_losses)
        privacy_smoothing = 1.0 if options.privacy_target == "uniform" else 0.0
        privacy_loss = compute_head_losses(logits, 1 - attribute_values, privacy_smoothing) @ attribute_weights
        auxiliary_loss = options.privacy_weight * privacy_loss + options.style_weight * F.mse_loss(
            outputs, stylized_images
        )
        auxiliary_loss.backward(inputs=[outputs])
        generator_outputs.backward(outputs.grad)

        for optimizer in (self.generator_optimizer, self.discriminator_optimizer, self.recogniser_optimizer):
            optimizer.step()
        losses = {
            "train_loss": recognition_loss + auxiliary_loss,
            "train_recogniser_loss": recognition_loss,
            "train_discriminator_loss": stylized_loss + output_loss,
        }
        return losses, attribute_weights

    def validate(self) -> Metrics:
        attacker_output = self.context.upstream["attacker"]
        baselines = {name: float(value) for name, value in attacker_output.weights.items()}
        return self._evaluate_split("validation", attacker_output.options) | baselines

    def audit(self) -> Audit:
        search_options = self.context.upstream["attacker"].options
        attacker_options = search_options.model_copy(
            update={
                "attackers": tuple(dict.fromkeys(search_options.attackers + self.options.more_attackers)),
                "passes": search_options.passes * self.options.attacker_effort,
            }
        )
        metrics = self._evaluate_split("test", attacker_options)
        metrics |= compute_baselines(self.faces, "test", attacker_options)
        return Audit(metrics, list_audit_flags(metrics))

    def pictures(self) -> Mapping[str, Image.Image]:
        data = self.context.data
        show_originals = self.options.show_originals
        subject = f"Validation photos ({data.note})" if data.note else "Validation photos"
        title = f"{subject}; style from {self.context.upstream['stylise'].options.backbone} features"
        pixelate_similar = data.folder is not None and not show_originals  # Generated faces need no protection.
        grid = draw_output_grid(
            self.generator, self.faces, title, show_originals=show_originals, pixelate_similar=pixelate_similar
        )
        return {"outputs": grid}

    def _select_attribute_weights(self, attribute_losses: Tensor) -> Tensor:
        """Weight all attributes equally under `normal`, or else only the one that the discriminator predicts best."""
        if self.options.strategy == "normal":
            return torch.full_like(attribute_losses, 1 / len(attribute_losses))
        return F.one_hot(attribute_losses.argmin(), len(attribute_losses)).float()

    def _evaluate_split(self, split: str, attacker_options: AttackerOptions) -> Metrics:
        return evaluate_networks(
            generator=self.generator,
            discriminator=self.discriminator,
            recogniser=self.recogniser,
            faces=self.faces,
            stylized_pixels=self.stylized_pixels,
            split=split,
            attacker_options=attacker_options,
        )
