"""The recognition and privacy metrics of the `joint` stage, and the flags of its audit."""

import math

import torch
from torch import Tensor, nn

from sweepyard.trainables.api import Metrics
from sweepyard.trainables.training.modules import copy_for_inference

from .attackers import get_attack_rows, run_attackers
from .faces import FaceDataset
from .metrics import compute_accuracy
from .options import AttackerOptions
from .transforms import quantize_images, run_in_batches

_MIN_OUTPUT_STD = 1.0
"""Outputs whose mean standard deviation across faces is below this many gray levels have collapsed."""
_MAX_PROTECTION_GAP = 10
"""The percentage points by which `protection_rate` may exceed the attackers' loss of accuracy without a flag."""


def evaluate_networks(
    *,
    generator: nn.Module,
    discriminator: nn.Module,
    recogniser: nn.Module,
    faces: FaceDataset,
    stylized_pixels: Tensor,
    split: str,
    attacker_options: AttackerOptions,
) -> Metrics:
    """Return the metrics of the generator's 8-bit outputs on `split`, or NaN objectives if an output is not finite."""
    row_groups = get_attack_rows(faces, split)
    all_outputs = _generate_pixels(generator, faces.pixels[torch.cat(row_groups)])
    if all_outputs is None:
        return dict.fromkeys(("recognition", "attacker_accuracy"), math.nan)
    rows = row_groups[2]
    outputs = all_outputs.split([len(group) for group in row_groups])[2]
    frozen_discriminator = copy_for_inference(discriminator)
    accuracy_before, accuracy_after = (
        compute_accuracy(run_in_batches(frozen_discriminator, pixels).argmax(2), faces.attribute_values[rows])
        for pixels in (stylized_pixels[rows], outputs)
    )
    predicted_identities = run_in_batches(copy_for_inference(recogniser), outputs).argmax(2)[:, 0]
    has_negative_rate = accuracy_after > accuracy_before
    has_constant_outputs = bool(outputs.float().std(0).mean() < _MIN_OUTPUT_STD)
    return {
        "recognition": compute_accuracy(predicted_identities, faces.identities[rows]),
        **run_attackers(faces, all_outputs, split, attacker_options),
        "protection_rate": 100 * (accuracy_before - accuracy_after),
        "before": accuracy_before,
        "after": accuracy_after,
        "collapsed": float(has_negative_rate or has_constant_outputs),
        "collapsed.rate": float(has_negative_rate),
        "collapsed.alike": float(has_constant_outputs),
    }


def list_audit_flags(metrics: Metrics) -> list[str]:
    """Return the reasons to distrust `metrics`, which combine `evaluate_networks` with the baselines."""
    flags = []
    if metrics["collapsed"]:
        flags.append("the generator has collapsed")
    attacker_accuracy_drop = 100 * (metrics["original_attacker_accuracy"] - metrics["attacker_accuracy"])
    if metrics["protection_rate"] - attacker_accuracy_drop > _MAX_PROTECTION_GAP:
        flags.append("protection_rate is far above what a fresh attacker loses: only one network is fooled")
    return flags


def _generate_pixels(generator: nn.Module, pixels: Tensor) -> Tensor | None:
    """Return the 8-bit outputs for `pixels`, or None if an output is not finite, which quantization would hide."""
    frozen_generator = copy_for_inference(generator)
    is_finite = torch.ones((), dtype=torch.bool, device=pixels.device)

    def generate_batch(images: Tensor) -> Tensor:
        outputs = frozen_generator(images)
        is_finite.logical_and_(outputs.sum().isfinite())
        return quantize_images(outputs)

    output_pixels = run_in_batches(generate_batch, pixels)
    return output_pixels if is_finite else None
