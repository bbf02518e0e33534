"""The audit of a search trial: FGSM and BPDA on test images."""

from sweepyard.trainables.api import Audit, Context
from sweepyard.trainables.attacks.base import Model

from .attack_set import create_attack_set, load_attacked_classifier
from .data import load_device_images
from .evaluation import compute_bpda_accuracy, compute_defended_metrics, compute_undefended_metrics
from .options import SearchOptions

_GRADIENT_MASKING_GAP = 0.1


def audit_defense(classifier: Model, purify: Model, options: SearchOptions, context: Context) -> Audit:
    """Score `classifier` behind `purify` on the test set, and flag gradient masking."""
    fgsm_options = context.upstream["fgsm"].options
    epsilons = fgsm_options.epsilons
    test_set = load_device_images(context.data.test_sample(10**9), context.device)
    attack_set = create_attack_set(load_attacked_classifier(fgsm_options, context), test_set, fgsm_options)
    metrics = compute_defended_metrics(classifier, attack_set, purify(attack_set.images), epsilons)
    images, labels = next(test_set.iterate_batches(options.audit_images))
    max_epsilon = max(epsilons)
    metrics["bpda_accuracy"] = compute_bpda_accuracy(
        classifier, purify, images, labels, max_epsilon, options.audit_steps, options.audit_draws
    )
    flags = []
    if metrics["bpda_accuracy"] < metrics[f"defended_accuracy.eps{max_epsilon:g}"] - _GRADIENT_MASKING_GAP:
        flags.append("gradient masking: the adaptive attack is over 10 points stronger than FGSM")
    return Audit(metrics | compute_undefended_metrics(classifier, attack_set, epsilons), flags)
