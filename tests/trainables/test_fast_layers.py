"""The optimized layers, compared with torch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweepyard.trainables.methods.defense_gan.critic import Critic
from sweepyard.trainables.training.modules import Dropout


@given(st.floats(0.05, 0.95), st.sampled_from([torch.contiguous_format, torch.channels_last]), st.integers(0, 99))
def test_dropout_drops_elements_independently_and_preserves_the_mean(probability, layout, seed):
    torch.manual_seed(seed)
    values = torch.ones(7, 5, 41, 41).to(memory_format=layout).requires_grad_()
    result = Dropout(probability)(values)
    dropped = (result == 0).flatten().float()
    assert float(dropped.mean()) == pytest.approx(probability, abs=0.01)
    assert float((dropped[1:] * dropped[:-1]).mean()) == pytest.approx(probability**2, abs=0.015)
    assert result.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    assert result.stride() == values.stride()
    assert torch.equal(torch.autograd.grad(result.sum(), values)[0], result)
    assert torch.equal(Dropout(probability).eval()(values), values)


@pytest.mark.parametrize("width", [1, 3])
def test_critic_input_gradients_and_their_derivatives_match_autograd(width):
    critic = Critic(width).double().to(memory_format=torch.channels_last)
    images = torch.randn(5, 1, 28, 28, dtype=torch.double, requires_grad=True)
    gradients = (
        critic.compute_input_gradient(images),
        *torch.autograd.grad(critic(images).sum(), images, create_graph=True),
    )
    torch.testing.assert_close(*gradients)
    penalties = [(gradient.flatten(1).norm(dim=1) - 1).square().mean() for gradient in gradients]
    parameters = list(critic.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(penalty, parameters, materialize_grads=True) for penalty in penalties)
    )
