"""The training loss, and the two published losses, which no option affects and which are comparable between trials."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .anchors import IGNORE_INDEX, PUBLISHED_POSITIVE_IOU, AnchorTargets
from .labels import AUTHENTIC, BACKGROUND, TAMPERED
from .networks import DetectorOutputs
from .options import DetectorOptions

_PUBLISHED_NEGATIVE_COUNT = 20
_MIN_DENOMINATOR = 1e-9


def _compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each anchor's loss, 0 if it is ignored. The classes-first layout vectorizes on a CPU."""
    return F.cross_entropy(logits.transpose(1, 2), labels, ignore_index=IGNORE_INDEX, reduction="none")


def _sum_box_losses(offsets: Tensor, targets: AnchorTargets, positive_weights: Tensor, beta: float) -> Tensor:
    return (F.smooth_l1_loss(offsets, targets.offsets, reduction="none", beta=beta) * positive_weights[..., None]).sum()


def compute_training_loss(
    outputs: DetectorOutputs, targets: AnchorTargets, masks: Tensor, options: DetectorOptions
) -> Tensor:
    """Return the weighted sum of the class loss, the box loss and, with a mask head, the mask loss."""
    labels = targets.compute_labels(options.positive_iou)
    anchor_losses = _compute_cross_entropy(outputs.logits, labels)
    is_background = labels == BACKGROUND
    positive_weights = (labels == TAMPERED) + (labels == AUTHENTIC) * options.authentic_weight
    priority = anchor_losses.detach() if options.mining == "hard" else torch.rand_like(anchor_losses)
    negative_count = min(options.negatives, anchor_losses.shape[1])
    negative_indices = priority.masked_fill(~is_background, -1).topk(negative_count, sorted=False).indices
    is_negative = is_background & torch.zeros_like(is_background).scatter_(1, negative_indices, True)
    anchor_weights = positive_weights + is_negative
    class_loss = (anchor_losses * anchor_weights).sum() / anchor_weights.sum().clamp(min=_MIN_DENOMINATOR)
    box_loss_sum = _sum_box_losses(outputs.offsets, targets, positive_weights, options.box_beta)
    box_loss = box_loss_sum / positive_weights.sum().clamp(min=_MIN_DENOMINATOR)
    loss = options.class_weight * class_loss + box_loss
    if outputs.masks is None:
        return loss
    return loss + options.mask_weight * F.binary_cross_entropy_with_logits(outputs.masks[:, : masks.shape[1]], masks)


def compute_published_weights(targets: AnchorTargets) -> tuple[Tensor, Tensor]:
    """Return each anchor's published label and expected weight: 20 negatives are drawn from all anchors."""
    labels = targets.compute_labels(PUBLISHED_POSITIVE_IOU, include_forced=False)
    return labels, (labels > BACKGROUND) + (labels == BACKGROUND) * (_PUBLISHED_NEGATIVE_COUNT / labels.shape[1])


class PublishedLosses:
    """Accumulates the published losses, with the random draw of negatives replaced by its expectation."""

    def __init__(self, device: torch.device) -> None:
        self.totals = torch.zeros(4, dtype=torch.float64, device=device)

    @torch.no_grad()
    def add_batch(self, logits: Tensor, offsets: Tensor, targets: AnchorTargets) -> None:
        """Add the losses of one batch to the totals."""
        labels, weights = compute_published_weights(targets)
        box_loss_sum = _sum_box_losses(offsets, targets, labels > BACKGROUND, beta=1)
        self.totals[:3] += torch.stack(
            [(_compute_cross_entropy(logits, labels) * weights).sum(), weights.sum(), box_loss_sum]
        )
        self.totals[3] += offsets.numel()

    def compute_metrics(self, prefix: str = "") -> dict[str, float]:
        """Return the mean losses, with `prefix` before their names."""
        class_loss_sum, weight_sum, box_loss_sum, offset_count = self.totals.tolist()
        return {
            f"{prefix}classification_loss": class_loss_sum / weight_sum,
            f"{prefix}regression_loss": box_loss_sum / offset_count,
        }
