"""Losses and accuracies of classifiers with several heads."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_head_losses(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return the mean cross-entropy of each head, for `logits` of shape (faces, heads, classes)."""
    targets = labels.view(len(labels), -1)
    return F.cross_entropy(logits.mT, targets, reduction="none", label_smoothing=smoothing).mean(0)


def compute_accuracy(predictions: Tensor, labels: Tensor) -> float:
    """Return the fraction of correct `predictions`, pooled over all axes."""
    is_correct = predictions == labels
    return int(is_correct.sum()) / is_correct.numel()


def compute_balanced_accuracies(predictions: Tensor, labels: Tensor) -> Tensor:
    """Return the balanced accuracy of each binary attribute, or NaN where `labels` has only one of the values."""
    recalls = [((predictions == value) & (labels == value)).sum(0) / (labels == value).sum(0) for value in (0, 1)]
    return torch.stack(recalls).mean(0)
