import foolbox
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sweepyard.trainables.attacks import linf


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 5)).eval()
    return model, torch.rand(16, 3, 8, 8), torch.randint(5, (16,))


def test_fgsm_is_foolboxs(case):
    model, images, labels = case
    _, expected, _ = foolbox.attacks.FGSM()(foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=0.1)
    torch.testing.assert_close(linf.run_fgsm(model, images, labels, epsilon=0.1), expected)


def test_pgd_is_foolboxs(case):
    model, images, labels = case
    attack = foolbox.attacks.LinfPGD(abs_stepsize=0.02, steps=9, random_start=False)
    _, expected, _ = attack(foolbox.PyTorchModel(model, (0, 1), "cpu"), images, labels, epsilons=0.07)
    found = linf.run_pgd(model, images, labels, epsilon=0.07, step_size=0.02, steps=9, random_start=False)
    torch.testing.assert_close(found, expected)


@given(epsilon=st.floats(0.001, 1), step=st.floats(0.001, 1), steps=st.integers(0, 3))
def test_pgd_stays_in_the_threat_model_and_leaves_gradients_alone(case, epsilon, step, steps):
    model, images, labels = case
    model.zero_grad()
    found = linf.run_pgd(model, images, labels, epsilon=epsilon, step_size=step, steps=steps)
    assert (found - images).abs().max() <= epsilon + 1e-6 and found.min() >= 0 and found.max() <= 1
    assert all(parameter.grad is None for parameter in model.parameters())


def test_eot_recovers_the_gradient_that_noise_hides():
    torch.manual_seed(0)
    weight, images, labels = torch.randn(2, 200) * 1e-3, torch.full((1, 200), 0.5), torch.tensor([0])

    def agreement(draws):
        slope = linf.compute_input_gradient(
            lambda x: x @ (weight + 5e-3 * torch.randn(2, 200)).T, images, labels, draws
        )
        return (slope.sign() == (weight[1] - weight[0]).sign()).float().mean()

    assert agreement(1) < 0.7 and agreement(400) > 0.88


def test_bpda_takes_the_gradient_at_the_transformed_image(case):
    model, images, labels = case
    assert not linf.compute_input_gradient(lambda x: model(x.round()), images, labels).any()
    expected = linf.compute_input_gradient(model, images.round(), labels)
    torch.testing.assert_close(
        linf.compute_input_gradient(linf.wrap_with_bpda(torch.round, model), images, labels), expected
    )


def test_a_broken_network_scores_nan_rather_than_chance(case):
    _, images, labels = case
    assert linf.count_correct(lambda x: torch.full((16, 5), torch.nan), images, labels).isnan()
