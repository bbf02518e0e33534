"""The metrics of a classifier with and without the defense."""

from torch import Tensor

from sweepyard.trainables.api import Metrics
from sweepyard.trainables.attacks.base import Model, wrap_with_bpda
from sweepyard.trainables.attacks.linf import run_pgd
from sweepyard.trainables.training.devices import disable_tf32

from .attack_set import CLEAN_LEVEL, AttackSet, predict_labels


def compute_accuracy_by_epsilon(
    metric_name: str, is_correct: Tensor, row_mask: Tensor, attack_set: AttackSet, epsilons: tuple[float, ...]
) -> Metrics:
    """Return the accuracy on the adversarial rows in `row_mask`, overall and for each epsilon that has rows."""
    masks = {metric_name: row_mask & (attack_set.level != CLEAN_LEVEL)}
    masks |= {
        f"{metric_name}.eps{epsilon:g}": row_mask & (attack_set.level == level)
        for level, epsilon in enumerate(epsilons)
    }
    return {key: compute_true_fraction(is_correct[mask]) for key, mask in masks.items() if mask.any()}


def compute_true_fraction(mask: Tensor) -> float:
    """Return the fraction of the boolean `mask` that is true."""
    return int(mask.sum()) / len(mask)


def compute_undefended_metrics(classifier: Model, attack_set: AttackSet, epsilons: tuple[float, ...]) -> Metrics:
    """Return the clean and adversarial accuracy of `classifier` on the unfiltered sample, without projection."""
    is_correct = predict_labels(classifier, attack_set.images) == attack_set.labels
    clean_metrics = {"undefended_clean_accuracy": compute_true_fraction(is_correct[attack_set.level == CLEAN_LEVEL])}
    return clean_metrics | compute_accuracy_by_epsilon(
        "undefended_accuracy", is_correct, ~attack_set.fooled, attack_set, epsilons
    )


def compute_defended_metrics(
    classifier: Model, attack_set: AttackSet, projections: Tensor, epsilons: tuple[float, ...]
) -> Metrics:
    """Return the metrics of `classifier` on `projections`, which has one image for each row of `attack_set`."""
    is_correct = predict_labels(classifier, projections) == attack_set.labels
    return (
        compute_accuracy_by_epsilon("defended_accuracy", is_correct, ~attack_set.fooled, attack_set, epsilons)
        | {"clean_accuracy": compute_true_fraction(is_correct[attack_set.level == CLEAN_LEVEL])}
        | compute_accuracy_by_epsilon("recovery_rate", is_correct, attack_set.fooled, attack_set, epsilons)
        | {"reconstruction_error": float((projections - attack_set.images)[~attack_set.fooled].square().mean())}
    )


def compute_bpda_accuracy(
    classifier: Model,
    purify: Model,
    images: Tensor,
    labels: Tensor,
    epsilon: float,
    step_count: int,
    eot_sample_count: int,
) -> float:
    """Return the accuracy under PGD through `purify`, whose Jacobian is taken to be the identity (BPDA).

    Each of the `step_count` gradients is averaged over `eot_sample_count` calls of `purify`. The adversarial images
    are scored after an independent call.
    """
    with disable_tf32():
        adversarial_images = run_pgd(
            wrap_with_bpda(purify, classifier),
            images,
            labels,
            epsilon=epsilon,
            step_size=2.5 * epsilon / step_count,
            steps=step_count,
            eot_sample_count=eot_sample_count,
        )
    return compute_true_fraction(predict_labels(classifier, purify(adversarial_images)) == labels)
