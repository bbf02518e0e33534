"""What attacks share: the model and loss interfaces, gradients averaged over noise, and scoring."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

type Model = Callable[[Tensor], Tensor]
"""Maps images in [0, 1] to logits. A randomized model must draw new noise on every call."""
type Loss = Callable[[Tensor, Tensor], Tensor]
"""Maps logits and labels to one value per image, which an attack maximizes."""


class LossAndGradient(NamedTuple):
    """Per image, summed over the EOT samples."""

    loss: Tensor
    gradient: Tensor
    is_misclassified: Tensor
    """Whether every sample was classified incorrectly."""


def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def compute_margin(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """Return the logit of `targets`, by default the largest incorrect logit, minus the logit of `labels`."""
    label_logits = logits.gather(1, labels[:, None]).squeeze(1)
    if targets is None:
        return logits.scatter(1, labels[:, None], -torch.inf).amax(1) - label_logits
    return logits.gather(1, targets[:, None]).squeeze(1) - label_logits


def compute_loss_and_gradient(
    model: Model, images: Tensor, labels: Tensor, eot_sample_count: int, loss_function: Loss = compute_cross_entropy
) -> LossAndGradient:
    """Evaluate `model` `eot_sample_count` times (expectation over transformation). No parameter's `.grad` changes."""
    images = images.detach().requires_grad_()
    total_loss = torch.zeros(len(images), device=images.device)
    total_gradient = torch.zeros_like(images)
    is_misclassified = torch.ones_like(labels, dtype=torch.bool)
    with torch.enable_grad():
        for _ in range(eot_sample_count):
            logits = model(images).float()
            loss = loss_function(logits, labels)
            total_gradient += torch.autograd.grad(loss.sum(), images)[0]
            total_loss = total_loss + loss.detach()
            is_misclassified = is_misclassified & (logits.argmax(1) != labels)
    return LossAndGradient(total_loss, total_gradient, is_misclassified)


def compute_input_gradient(model: Model, images: Tensor, labels: Tensor, eot_sample_count: int = 1) -> Tensor:
    """Return the gradient of each image's cross-entropy, summed over `eot_sample_count` calls."""
    return compute_loss_and_gradient(model, images, labels, eot_sample_count).gradient


def wrap_with_bpda(transform: Model, model: Model) -> Model:
    """Return `model` after `transform`, differentiated as if `transform` were the identity (BPDA)."""
    return lambda images: model(transform(images.detach()) + (images - images.detach()))


@torch.no_grad()
def count_correct(model: Model, images: Tensor, labels: Tensor, eot_sample_count: int = 1) -> Tensor:
    """Return the mean number of correct predictions over `eot_sample_count` calls; NaN if a logit is not finite."""
    logits = torch.stack([model(images) for _ in range(eot_sample_count)])
    return torch.where(logits.isfinite().all(), (logits.argmax(-1) == labels).sum() / eot_sample_count, torch.nan)


def select_images(condition: Tensor, images: Tensor, other_images: Tensor) -> Tensor:
    """Return, for each index in the batch, the image from `images` if `condition` holds and else the other one."""
    return torch.where(condition.view(-1, 1, 1, 1), images, other_images)
