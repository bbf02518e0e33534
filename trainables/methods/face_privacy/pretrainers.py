"""Pretraining of the generator, the discriminator and the recogniser on the stylized faces."""

import math

import torch
from torch.nn import functional as F

from sweepyard.trainables.api import Context, Metrics
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.modules import copy_for_inference
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .faces import FaceDataset, shuffle_into_batches
from .features import load_feature_extractor
from .metrics import compute_accuracy, compute_balanced_accuracies, compute_head_losses
from .networks import FaceClassifier, Generator, load_pretrained_resnet
from .options import ClassifierOptions, GeneratorOptions
from .style_trainer import load_stylized_pixels
from .transforms import augment_pixels, denormalize_images, run_in_batches


class GeneratorTrainer(GradientTrainer[GeneratorOptions]):
    """Trains the generator to map each face to its stylized version."""

    def __init__(self, options: GeneratorOptions, context: Context) -> None:
        super().__init__(options, context)
        faces_output = context.upstream["faces"]
        self.faces = FaceDataset(faces_output.files, context.device)
        self.stylized_pixels = load_stylized_pixels(context, self.faces)
        self.model = self.move_to_device(
            Generator(options.network, options.width, self.faces.size, faces_output.options.crop, options.norm_epsilon)
        )
        self.optimizer = create_generator_optimizer(self.model, options.lr)
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        options = self.options
        means = RunningMeans()
        batches = shuffle_into_batches(self.faces.splits["train"], options.batch_size)
        for index in self.iterate_steps(epoch, len(batches)):
            rows = batches[index]
            images, targets = augment_pixels(options.augment, self.faces.pixels[rows], self.stylized_pixels[rows])
            outputs = self.run_network(self.model, images)
            loss = F.mse_loss(outputs, targets)
            if options.loss == "perceptual":
                extractor = load_feature_extractor(options.backbone, options.weights).to(self.context.device)
                with self.get_autocast_context():
                    loss = sum(map(F.mse_loss, extractor(outputs), extractor(targets)), loss)
            self.optimizer.step(loss)
            means.add_values(len(rows), train_loss=loss)
        return means.compute_means()

    def validate(self) -> Metrics:
        rows = self.faces.splits["validation"]
        outputs = run_in_batches(copy_for_inference(self.model), self.faces.pixels[rows])
        output_pixels = denormalize_images(outputs).clamp(0, 255).permute(0, 2, 3, 1)
        return {"error": float(((output_pixels - self.stylized_pixels[rows]) / 255).square().mean())}


class ClassifierTrainer(GradientTrainer[ClassifierOptions]):
    """Trains the recogniser or the discriminator, depending on the class of the options."""

    def __init__(self, options: ClassifierOptions, context: Context) -> None:
        super().__init__(options, context)
        self.faces = FaceDataset(context.upstream["faces"].files, context.device)
        self.stylized_pixels = load_stylized_pixels(context, self.faces)
        self.labels = self.faces.identities if options.predicts_identities else self.faces.attribute_values
        label_names = self.faces.person_labels if options.predicts_identities else self.faces.attributes
        shape = options.model_dump(include={"trunk", "stages", "head", "both_ways"})
        self.model = self.move_to_device(
            FaceClassifier(shape, self.faces.size, label_names, options.predicts_identities)
        )
        self.optimizer = create_classifier_optimizer(self.model, options.lr)
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        options = self.options
        # Not in the constructor, so that restoring a checkpoint does not need the pretrained weights.
        if epoch == 1 and options.starts_pretrained():
            pretrained_trunk = load_pretrained_resnet(options.weights)[: len(self.model.trunk)]
            self.model.trunk.load_state_dict(pretrained_trunk.state_dict())
        means = RunningMeans()
        batches = shuffle_into_batches(self.faces.splits["train"], options.batch_size)
        for index in self.iterate_steps(epoch, len(batches)):
            rows = batches[index]
            logits = self.run_network(self.model, *augment_pixels(options.augment, self.stylized_pixels[rows]))
            loss = compute_head_losses(logits, self.labels[rows], options.smoothing).mean()
            self.optimizer.step(loss)
            means.add_values(len(rows), train_loss=loss)
        return means.compute_means()

    @torch.no_grad()
    def validate(self) -> Metrics:
        rows = self.faces.splits["validation"]
        labels = self.labels[rows]
        logits = run_in_batches(copy_for_inference(self.model), self.stylized_pixels[rows])
        predictions = logits.argmax(2)
        loss = float(compute_head_losses(logits, labels).mean())
        if self.options.predicts_identities:
            accuracy = compute_accuracy(predictions[:, 0], labels)
        else:
            accuracy = float(compute_balanced_accuracies(predictions, labels).nanmean())
        return {"accuracy": accuracy if math.isfinite(loss) else math.nan, "val_loss": loss}


def create_generator_optimizer(generator: Generator, lr: float) -> OptimizerWrapper:
    """Create Adam with the published betas."""
    return OptimizerWrapper(generator.parameters(), "adam", lr, betas=(0.5, 0.999))


def create_classifier_optimizer(classifier: FaceClassifier, lr: float) -> OptimizerWrapper:
    """Create Adam. A linear head gets 10 times the learning rate of the trunk, which may be pretrained."""
    groups = [
        {"params": classifier.trunk.parameters()},
        {"params": classifier.heads.parameters(), "factor": 10 if classifier.has_linear_head else 1},
    ]
    return OptimizerWrapper(groups, "adam", lr)
