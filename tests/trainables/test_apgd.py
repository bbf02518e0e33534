"""APGD, and the checks for gradient masking in an audit."""

import pytest
import torch

from sweepyard.trainables.attacks.linf import run_apgd, run_pgd
from sweepyard.trainables.methods.pni.audit import list_masking_signs

UNMASKED_SCORES = {
    "apgd_accuracy": 0.4,
    "robust_accuracy": 0.39,
    "pgd7_accuracy": 0.42,
    "fgsm_accuracy": 0.5,
    "transfer_accuracy": 0.6,
    "unbounded_accuracy": 0,
    "curve_accuracy.x0.5": 0.6,
    "curve_accuracy.x2": 0.1,
    "curve_accuracy.x4": 0,
}


def test_apgd_finds_the_worst_case_of_a_linear_model_despite_noise():
    torch.manual_seed(0)
    weight = torch.randn(48)
    images = 0.2 + 0.6 * torch.rand(20, 3, 4, 4)
    labels = torch.zeros(20, dtype=torch.long)
    worst_case_images = images - 0.1 * weight.sign().view(3, 4, 4)

    def create_model(noise_scale):
        def compute_logits(batch):
            noisy_weight = weight + noise_scale * torch.randn(48)
            return torch.stack([batch.flatten(1) @ noisy_weight / 50, torch.zeros(20)], 1)

        return compute_logits

    def measure_optimality_gap(eot_sample_count):
        perturbed_images = run_apgd(
            create_model(3), images, labels, epsilon=0.1, steps=10, eot_sample_count=eot_sample_count
        )
        return ((perturbed_images - worst_case_images).flatten(1) @ weight).mean()

    torch.testing.assert_close(run_apgd(create_model(0), images, labels, epsilon=0.1, steps=10), worst_case_images)
    single_sample_gap = measure_optimality_gap(1)
    assert measure_optimality_gap(60) < single_sample_gap / 4


def test_apgd_stays_in_bounds_and_is_no_weaker_than_pgd():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 64), torch.nn.ReLU(), torch.nn.Linear(64, 5))
    images = torch.rand(300, 3, 4, 4)
    labels = model(images).argmax(1)
    apgd_images = run_apgd(model, images, labels, epsilon=0.02, steps=20)
    pgd_images = run_pgd(model, images, labels, epsilon=0.02, step_size=0.002, steps=20)
    assert (apgd_images - images).abs().max() <= 0.02 + 1e-6
    assert apgd_images.min() >= 0
    assert apgd_images.max() <= 1
    apgd_correct_count = (model(apgd_images).argmax(1) == labels).sum()
    pgd_correct_count = (model(pgd_images).argmax(1) == labels).sum()
    assert apgd_correct_count > 0
    assert apgd_correct_count <= pgd_correct_count
    assert pgd_correct_count < 290


def test_consistent_scores_raise_no_gradient_masking_flag():
    assert list_masking_signs(UNMASKED_SCORES) == []


@pytest.mark.parametrize(
    ("changed_scores", "expected_text"),
    [
        ({"fgsm_accuracy": 0.3}, "one step"),
        ({"transfer_accuracy": 0.3}, "transfer"),
        ({"unbounded_accuracy": 0.2}, "without a bound"),
        ({"curve_accuracy.x4": 0.3}, "larger radius"),
        ({"pgd7_accuracy": 0.5}, "published attack"),
    ],
)
def test_sign_of_gradient_masking_is_flagged(changed_scores, expected_text):
    (flag,) = list_masking_signs(UNMASKED_SCORES | changed_scores)
    assert expected_text in flag
