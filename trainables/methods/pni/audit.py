"""The final test of a classifier: stronger attacks than the search can afford, and checks for gradient masking."""

import itertools
from collections import defaultdict

import torch
from torch import Tensor

from sweepyard.trainables.api import Audit
from sweepyard.trainables.attacks.base import Model
from sweepyard.trainables.attacks.linf import run_apgd, run_fgsm, run_pgd
from sweepyard.trainables.data.device_images import DeviceImages
from sweepyard.trainables.training.devices import disable_tf32

from .ensemble import refine_with_square_attack, run_ensemble_attack
from .networks import Classifier
from .options import PUBLISHED_STEP, PniOptions

_CURVE_FACTORS = (0.5, 2, 4)
"""Multiples of epsilon. These attacks and the unbounded one use a subset of the images and half the steps."""
_CURVE_SUBSET_DIVISOR = 4
_NOISE_TOLERANCE = 0.02
_LARGE_GAP = 0.05


def audit_classifier(model: Classifier, surrogate: Classifier, data: DeviceImages, options: PniOptions) -> Audit:
    """Return the accuracy of `model` on `data` under each attack, and under the strongest one for each image."""
    accuracies: dict[str, list[Tensor]] = defaultdict(list)
    with model.freeze_parameters(), surrogate.freeze_parameters(), disable_tf32():
        for images, labels in data.iterate_batches(options.eval_batch_size):
            auditor = _BatchAuditor(model, images, labels, options)
            for name, values in (auditor.score_attacks(surrogate) | auditor.score_radii()).items():
                accuracies[name].append(values)
    metrics = {name: float(torch.cat(values).mean()) for name, values in accuracies.items()}
    return Audit(metrics, list_masking_signs(metrics))


class _BatchAuditor:
    """Scores one batch. Each accuracy is a tensor with one mean over the noise draws for each image."""

    def __init__(self, model: Classifier, images: Tensor, labels: Tensor, options: PniOptions) -> None:
        self._model = model
        self._images = images
        self._labels = labels
        self._options = options
        self._eot_sample_count = options.audit_draws if model.is_randomized else 1

    def score_attacks(self, surrogate: Model) -> dict[str, Tensor]:
        adversarial_images = self._run_gradient_attacks(surrogate)
        accuracies = {f"{name}_accuracy": self._compute_accuracy(images) for name, images in adversarial_images.items()}
        # The strongest attack on each image is scored on new draws, since a minimum of noisy scores is biased low.
        attack_indices = torch.stack(list(accuracies.values())).argmin(0)
        image_indices = torch.arange(len(self._labels), device=self._labels.device)
        strongest_images = torch.stack(list(adversarial_images.values()))[attack_indices, image_indices]
        if self._options.audit_queries:
            accuracies["gradient_accuracy"] = self._compute_accuracy(strongest_images)
            strongest_images = refine_with_square_attack(
                self._model,
                self._images,
                self._labels,
                strongest_images,
                epsilon=self._options.epsilon,
                query_count=self._options.audit_queries,
                eot_sample_count=self._eot_sample_count,
            )
        accuracies["robust_accuracy"] = self._compute_accuracy(strongest_images)
        accuracies["clean_accuracy"] = self._compute_accuracy(self._images)
        return accuracies

    def score_radii(self) -> dict[str, Tensor]:
        image_count = max(len(self._labels) // _CURVE_SUBSET_DIVISOR, 1)
        steps = max(self._options.audit_steps // 2, 5)
        radii = {f"curve_accuracy.x{factor:g}": min(factor * self._options.epsilon, 1) for factor in _CURVE_FACTORS}
        accuracies = {}
        for name, radius in (radii | {"unbounded_accuracy": 1}).items():
            adversarial_images = run_apgd(
                self._model,
                self._images[:image_count],
                self._labels[:image_count],
                epsilon=radius,
                steps=steps,
                eot_sample_count=self._eot_sample_count,
            )
            accuracies[name] = self._compute_accuracy(adversarial_images)
        return accuracies

    def _run_gradient_attacks(self, surrogate: Model) -> dict[str, Tensor]:
        model = self._model
        batch = self._images, self._labels
        epsilon = self._options.epsilon
        steps = self._options.audit_steps
        adversarial_images = {
            "apgd": run_apgd(model, *batch, epsilon=epsilon, steps=steps, eot_sample_count=self._eot_sample_count),
            "pgd7": run_pgd(model, *batch, epsilon=epsilon, step_size=PUBLISHED_STEP * epsilon, steps=7),
            "fgsm": run_fgsm(model, *batch, epsilon=epsilon),
            "transfer": self._run_transfer_attack(surrogate),
        }
        if model.is_randomized:
            with model.disable_noise():
                adversarial_images["noiseless"] = self._run_transfer_attack(model)
        if self._options.audit_targets:
            adversarial_images["ensemble"] = run_ensemble_attack(
                model,
                *batch,
                epsilon=epsilon,
                steps=steps,
                eot_sample_count=self._eot_sample_count,
                target_count=self._options.audit_targets,
            )
        return adversarial_images

    def _run_transfer_attack(self, source_model: Model) -> Tensor:
        epsilon = self._options.epsilon
        steps = self._options.audit_steps
        return run_pgd(
            source_model, self._images, self._labels, epsilon=epsilon, step_size=2.5 * epsilon / steps, steps=steps
        )

    @torch.no_grad()
    def _compute_accuracy(self, images: Tensor) -> Tensor:
        """`images` are versions of the batch, or of its first images."""
        labels = self._labels[: len(images)]
        return (
            torch.stack([self._model(images).argmax(1) == labels for _ in range(self._eot_sample_count)])
            .float()
            .mean(0)
        )


def list_masking_signs(scores: dict[str, float]) -> list[str]:
    """Return the signs of gradient masking in an audit's `scores`, after Athalye, Carlini and Wagner (ICML 2018)."""
    white_box_threshold = scores["apgd_accuracy"] - _NOISE_TOLERANCE
    transfer_accuracy = min(scores["transfer_accuracy"], scores.get("noiseless_accuracy", 1))
    square_attack_gain = scores.get("gradient_accuracy", 0) - scores["robust_accuracy"]
    curve = [scores[f"curve_accuracy.x{factor:g}"] for factor in _CURVE_FACTORS]
    is_curve_rising = any(later > earlier + _LARGE_GAP for earlier, later in itertools.pairwise(curve))
    signs = {
        "one step is stronger than many": scores["fgsm_accuracy"] < white_box_threshold,
        "a transfer attack is stronger than the white-box one": transfer_accuracy < white_box_threshold,
        "a gradient-free attack succeeds where all gradient attacks fail": square_attack_gain > _NOISE_TOLERANCE,
        "an attack without a bound does not always succeed": scores["unbounded_accuracy"] > _LARGE_GAP,
        "a larger radius gives a weaker attack": is_curve_rising,
        "the published attack misses by over 5 points": scores["pgd7_accuracy"]
        > scores["robust_accuracy"] + _LARGE_GAP,
    }
    return [f"possible gradient masking: {sign}" for sign, is_present in signs.items() if is_present]
