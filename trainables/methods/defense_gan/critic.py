"""The WGAN critic: the published widths, without the sigmoid and the batch norm that a gradient penalty rules out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.training.modules import create_flatten_layers

_LEAKY_RELU_ALPHA = 0.2


class Critic(nn.Sequential):
    """Maps pixels in [-1, 1] to an unbounded score."""

    def __init__(self, width: int) -> None:
        widths = [1, width, 2 * width, 4 * width, 8 * width]
        layers = list[nn.Module]()
        for input_width, output_width, (kernel_size, stride) in zip(
            widths, widths[1:], 2 * [(4, 2), (3, 1)], strict=False
        ):
            layers += [
                nn.Conv2d(input_width, output_width, kernel_size, stride, 1),
                nn.LeakyReLU(_LEAKY_RELU_ALPHA, inplace=True),
            ]
        super().__init__(
            *layers[:-1],
            *create_flatten_layers(nn.LeakyReLU(_LEAKY_RELU_ALPHA)),
            nn.Linear(8 * width * 7 * 7, 1, bias=False),
        )

    def compute_input_gradient(self, images: Tensor) -> Tensor:
        """Return the gradient of each score with respect to its image, differentiable in the weights.

        The network is piecewise linear, so the forward pass only selects the linear region. Autograd's double backward
        would also propagate zeros through that pass, which costs 50% more.
        """
        convolutions = [layer for layer in self if isinstance(layer, nn.Conv2d)]
        activations = [images]
        with torch.no_grad():
            for layer in convolutions:
                activations.append(F.leaky_relu_(layer(activations[-1]), _LEAKY_RELU_ALPHA))
        head_weight = self.get_parameter(f"{len(self) - 1}.weight").view(1, -1, 7, 7).to(activations[-1].dtype)
        gradient = head_weight.contiguous(memory_format=torch.channels_last).expand_as(activations[-1])
        for layer in reversed(convolutions):
            gradient = torch.ops.aten.leaky_relu_backward(gradient, activations.pop(), _LEAKY_RELU_ALPHA, True)
            gradient = F.conv_transpose2d(gradient, layer.weight, None, layer.stride, 1)
        return gradient
