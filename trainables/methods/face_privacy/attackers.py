"""Attribute inference attackers, which are trained from scratch for each evaluation, and their baselines.

An attacker learns from the training splits of both the enrolled and the unseen people. The best attacker for each
attribute counts, which errs on the side of reporting a leak.
"""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.api import Metrics, Preparer, sanitize_metric_name
from sweepyard.trainables.training.devices import create_autocast_context
from sweepyard.trainables.training.lr_schedules import TrainingOptions
from sweepyard.trainables.training.modules import copy_for_inference
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .faces import FaceDataset, shuffle_into_batches
from .metrics import compute_accuracy, compute_balanced_accuracies
from .networks import load_pretrained_resnet
from .options import AttackerOptions
from .transforms import augment_pixels, run_in_batches

RIDGE_PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_CYCLIC_SCHEDULE = TrainingOptions.validate_values({"schedule": "cyclic"})
_BATCH_SIZE = 32


class BaselinePreparer(Preparer[AttackerOptions]):
    """Computes the baselines on the validation split once, for all trials."""

    def prepare(self) -> Metrics:
        faces = FaceDataset(self.context.upstream["faces"].files, self.context.device)
        return compute_baselines(faces, "validation", self.options)


def get_attack_rows(faces: FaceDataset, split: str) -> list[Tensor]:
    """Return the training rows of the enrolled and of the unseen people, and then their rows in `split`."""
    return [faces.splits[name] for name in ("train", "unseen_train", split, f"unseen_{split}")]


def compute_baselines(faces: FaceDataset, split: str, options: AttackerOptions) -> Metrics:
    """Return the attribute accuracies on `split` from the original images, from the identity, and from the prior."""
    train_rows = faces.splits["train"]
    evaluation_rows = faces.splits[split]
    train_values = faces.attribute_values[train_rows].float()
    labels = faces.attribute_values[evaluation_rows]
    one_hot_identities = F.one_hot(faces.identities[train_rows]).float()
    majority_by_person = one_hot_identities.T @ train_values / one_hot_identities.sum(0)[:, None] > 0.5
    identity_predictions = majority_by_person[faces.identities[evaluation_rows]]
    original_metrics = run_attackers(faces, faces.pixels[torch.cat(get_attack_rows(faces, split))], split, options)
    return {
        "original_attacker_accuracy": original_metrics["attacker_accuracy"],
        "identity_accuracy": float(compute_balanced_accuracies(identity_predictions, labels).nanmean()),
        "majority_accuracy": compute_accuracy(train_values.mean(0) > 0.5, labels),
    }


def run_attackers(faces: FaceDataset, pixels: Tensor, split: str, options: AttackerOptions) -> Metrics:
    """Train the attackers and evaluate them on `split`.

    Args:
        faces: The labels and the splits.
        pixels: The images to attack, for the concatenated rows of `get_attack_rows`.
        split: `validation` or `test`.
        options: The attackers to train.

    Returns:
        The best balanced accuracy for each attribute and their mean, for enrolled and for unseen people. An attribute
        with only one value in the split is omitted.
    """
    enrolled_train_rows, unseen_train_rows, *evaluation_rows = get_attack_rows(faces, split)
    train_labels = faces.attribute_values[torch.cat([enrolled_train_rows, unseen_train_rows])].float()
    attacker_scores = [
        scores.split([len(rows) for rows in evaluation_rows])
        for name in options.attackers
        for scores in _compute_scores(name, pixels, train_labels, len(enrolled_train_rows), options)
    ]
    metrics: Metrics = {}
    for index, metric_name in enumerate(("attacker_accuracy", "unseen_attacker_accuracy")):
        labels = faces.attribute_values[evaluation_rows[index]]
        accuracies = [compute_balanced_accuracies(scores[index] > 0, labels) for scores in attacker_scores]
        best_accuracies = torch.stack(accuracies).amax(0)
        attribute_metrics = {
            f"{metric_name}.{sanitize_metric_name(attribute)}": accuracy
            for attribute, accuracy in zip(faces.attributes, best_accuracies.tolist(), strict=True)
            if not math.isnan(accuracy)
        }
        if attribute_metrics:
            metrics |= {metric_name: float(best_accuracies.nanmean())} | attribute_metrics
    return metrics


def _compute_scores(
    name: str, pixels: Tensor, labels: Tensor, enrolled_count: int, options: AttackerOptions
) -> Iterator[Tensor]:
    """Train on the first `len(labels)` images and yield scores for the others. A positive score predicts presence.

    A ridge attacker is fitted twice: to the first `enrolled_count` images, and to all labeled images.
    """
    if name in ("cnn", "fine-tuned"):
        network = _train_network(name, pixels, labels, options)
        yield run_in_batches(copy_for_inference(network), pixels[len(labels) :])
        return
    if name == "pixels":
        features = run_in_batches(lambda images: F.adaptive_avg_pool2d(images, 16).flatten(1), pixels)
    else:
        trunk = copy_for_inference(load_pretrained_resnet(options.weights)).to(pixels.device)
        features = run_in_batches(lambda images: trunk(images).mean((2, 3)), pixels)
    for train_count in {enrolled_count, len(labels)}:
        yield compute_ridge_scores(features[:train_count], labels[:train_count], features[len(labels) :])


def compute_ridge_scores(features: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Fit ridge regression on standardized `features`, selecting each attribute's penalty by leave-one-out error.

    Returns:
        The predictions for `queries` minus each attribute's frequency, the threshold that suits balanced accuracy.
    """
    mean = features.mean(0)
    std = features.std(0) + 1e-4
    inputs, queries = (((values - mean) / std).double() / features.shape[1] ** 0.5 for values in (features, queries))
    targets = (labels - labels.mean(0)).double()
    u, singular_values, vh = torch.linalg.svd(inputs, full_matrices=False)
    projected_targets = u.T @ targets
    predictions = []
    errors = []
    for penalty in RIDGE_PENALTIES:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        leverage = (u**2 @ shrinkage + 1 / len(inputs))[:, None]
        errors.append(((targets - u @ (shrinkage[:, None] * projected_targets)) / (1 - leverage)).square().sum(0))
        coefficients = (singular_values / (singular_values**2 + penalty))[:, None] * projected_targets
        predictions.append(queries @ vh.T @ coefficients)
    return torch.stack(predictions).take_along_dim(torch.stack(errors).argmin(0)[None, None], 0)[0]


def _build_network(name: str, attribute_count: int, options: AttackerOptions) -> nn.Sequential:
    if name == "cnn":
        layers: list[nn.Module] = [nn.BatchNorm2d(3)]
        for in_channels, out_channels in ((3, 16), (16, 32), (32, 64), (64, 64)):
            convolution = nn.Conv2d(in_channels, out_channels, 3, 2, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True)]
        trunk = nn.Sequential(*layers)
        return nn.Sequential(trunk, nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(64 * 9, attribute_count))
    trunk = copy.deepcopy(load_pretrained_resnet(options.weights))
    return nn.Sequential(trunk, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, attribute_count))


def _train_network(name: str, pixels: Tensor, labels: Tensor, options: AttackerOptions) -> nn.Sequential:
    network = _build_network(name, labels.shape[1], options)
    network.to(pixels.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimizer = OptimizerWrapper(network.parameters(), "adam", 5e-3 if name == "cnn" else 3e-4)
    augment_strength = 0.0 if name == "cnn" else 0.3
    positive_weights = 1 / labels.mean(0).clamp(0.01, 0.99) - 1
    rows = torch.arange(len(labels), device=pixels.device)
    batches = [batch for _ in range(options.passes) for batch in shuffle_into_batches(rows, _BATCH_SIZE)]
    with torch.enable_grad():
        for index, batch in enumerate(batches):
            optimizer.set_lr_factor(_CYCLIC_SCHEDULE.compute_lr_factor((index + 0.5) / len(batches)))
            (images,) = augment_pixels(augment_strength, pixels[batch])
            with create_autocast_context("auto", pixels.device):
                logits = network(images).float()
            optimizer.step(F.binary_cross_entropy_with_logits(logits, labels[batch], pos_weight=positive_weights))
    return network
