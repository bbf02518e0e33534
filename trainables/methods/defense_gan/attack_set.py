"""The FGSM images on which search trials are scored."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sweepyard.trainables.api import Context
from sweepyard.trainables.attacks.base import Model, compute_input_gradient
from sweepyard.trainables.attacks.linf import take_sign_step
from sweepyard.trainables.data.device_images import DeviceImages
from sweepyard.trainables.training.devices import disable_tf32

from .networks import load_classifier
from .options import FgsmOptions

CLEAN_LEVEL = -1


@dataclass(frozen=True)
class AttackSet:
    """Clean and adversarial images, one per row. The field names are tensor names in checkpoints.

    Rows with `fooled` false are one unfiltered sample, clean and at each epsilon. Rows with `fooled` true follow the
    published protocol: they are classified correctly before the attack and incorrectly after it.
    """

    images: Tensor
    labels: Tensor
    level: Tensor
    """The index of the row's epsilon in `epsilons`, or `CLEAN_LEVEL`."""
    fooled: Tensor


def load_attacked_classifier(options: FgsmOptions, context: Context) -> Model:
    """Return the classifier whose gradients the attack uses under `options.threat`."""
    stage_name = "classifier" if options.threat == "white-box" else "surrogate"
    return load_classifier(context.upstream[stage_name], context.device)


def create_attack_set(source_model: Model, data: DeviceImages, options: FgsmOptions) -> AttackSet:
    """Attack `source_model` with FGSM on as much of `data` as `options` needs. All epsilons share one gradient."""
    groups: dict[tuple[bool, int], list[tuple[Tensor, Tensor]]] = {}
    image_count = 0
    for images, labels in data.iterate_batches(100):
        with disable_tf32():
            gradient = compute_input_gradient(source_model, images, labels)
            was_correct = predict_labels(source_model, images) == labels
        remaining_count = max(options.images - image_count, 0)
        image_count += len(labels)
        groups.setdefault((False, CLEAN_LEVEL), []).append((images[:remaining_count], labels[:remaining_count]))
        for level, epsilon in enumerate(options.epsilons):
            adversarial_images = take_sign_step(images, gradient, epsilon)
            is_fooled = was_correct & (predict_labels(source_model, adversarial_images) != labels)
            groups.setdefault((False, level), []).append(
                (adversarial_images[:remaining_count], labels[:remaining_count])
            )
            groups.setdefault((True, level), []).append((adversarial_images[is_fooled], labels[is_fooled]))
        fooled_groups = (batches for (is_fooled, _), batches in groups.items() if is_fooled)
        if image_count >= options.images and all(
            _has_enough_per_class(batches, options.fooled) for batches in fooled_groups
        ):
            break

    group_tensors = []
    for (fooled, level), batches in sorted(groups.items()):
        images, labels = (torch.cat(column) for column in zip(*batches, strict=True))
        if fooled:
            selected_indices = _interleave_classes(labels)[: options.fooled]
            images = images[selected_indices]
            labels = labels[selected_indices]
        group_tensors.append(
            (images, labels, torch.full_like(labels, level), torch.full_like(labels, fooled, dtype=torch.bool))
        )
    return AttackSet(*(torch.cat(column) for column in zip(*group_tensors, strict=True)))


def _has_enough_per_class(batches: list[tuple[Tensor, Tensor]], total_count: int) -> bool:
    return bool(torch.cat([labels for _, labels in batches]).bincount(minlength=10).min() * 10 >= total_count)


def _interleave_classes(labels: Tensor) -> Tensor:
    """Return row indices in round-robin order: the first of every class, then the second, and so on."""
    rank_in_class = torch.nn.functional.one_hot(labels, 10).cumsum(0).gather(1, labels[:, None])[:, 0]
    return rank_in_class.argsort(stable=True)


@torch.no_grad()
def predict_labels(model: Model, images: Tensor) -> Tensor:
    """Return the predicted class of each image, computed in batches and without TF32."""
    with disable_tf32():
        return torch.cat([model(batch).argmax(1) for batch in images.split(100)])
