"""Scoring a classifier. The attacks depend on the protocol options alone, never on how it was trained."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn import functional as F

from sweepyard.trainables.api import Metrics
from sweepyard.trainables.attacks.base import count_correct
from sweepyard.trainables.attacks.linf import run_fgsm, run_pgd
from sweepyard.trainables.data.device_images import DeviceImages
from sweepyard.trainables.training.devices import disable_tf32

from .ensemble import refine_with_square_attack, run_ensemble_attack
from .networks import Classifier
from .options import PUBLISHED_STEP, PniOptions

_SCORING_TARGET_COUNT = 2


def run_scoring_attack(model: Classifier, images: Tensor, labels: Tensor, options: PniOptions) -> Tensor:
    """Return the adversarial images of `robust_accuracy`. Call it within `model.freeze_parameters()`."""
    epsilon = options.epsilon
    steps = options.eval_steps
    eot_sample_count = options.eval_draws if model.is_randomized else 1
    if options.eval_attack == "pgd":
        return run_pgd(
            model,
            images,
            labels,
            epsilon=epsilon,
            step_size=2.5 * epsilon / steps,
            steps=steps,
            eot_sample_count=eot_sample_count,
        )
    attacked = run_ensemble_attack(
        model,
        images,
        labels,
        epsilon=epsilon,
        steps=steps,
        eot_sample_count=eot_sample_count,
        target_count=_SCORING_TARGET_COUNT,
    )
    if not options.eval_queries:
        return attacked
    return refine_with_square_attack(
        model,
        images,
        labels,
        attacked,
        epsilon=epsilon,
        query_count=options.eval_queries,
        eot_sample_count=eot_sample_count,
    )


def score_classifier(model: Classifier, data: DeviceImages, options: PniOptions) -> Metrics:
    epsilon = options.epsilon
    eot_sample_count = options.eval_draws if model.is_randomized else 1
    totals: dict[str, torch.Tensor | float] = defaultdict(float)
    with model.freeze_parameters(), disable_tf32():
        for images, labels in data.iterate_batches(options.eval_batch_size):
            image_versions = {
                "robust_accuracy": run_scoring_attack(model, images, labels, options),
                "clean_accuracy": images,
                "fgsm_accuracy": run_fgsm(model, images, labels, epsilon=epsilon),
                "pgd7_accuracy": run_pgd(
                    model, images, labels, epsilon=epsilon, step_size=PUBLISHED_STEP * epsilon, steps=7
                ),
            }
            for name, version_images in image_versions.items():
                totals[name] += count_correct(model, version_images, labels, eot_sample_count)
            with torch.no_grad():
                totals["val_loss"] += F.cross_entropy(model(images), labels, reduction="sum")
    return {name: float(total) / len(data) for name, total in totals.items()}
