"""The classifiers, the generator, and an inference-only form of the generator for the latent search."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sweepyard.trainables.api import Product
from sweepyard.trainables.training.devices import create_autocast_context
from sweepyard.trainables.training.modules import Dropout, create_flatten_layers

from .options import ClassifierOptions, SearchOptions


class Classifier(nn.Sequential):
    """The published classifier A, B or C. It maps pixels in [0, 1] to logits."""

    def __init__(self, options: ClassifierOptions) -> None:
        base_width = round(64 * options.width)
        double_width = round(128 * options.width)

        def create_convolution(
            input_width: int, output_width: int, kernel_size: int, stride: int, padding: int
        ) -> list[nn.Module]:
            return [nn.Conv2d(input_width, output_width, kernel_size, stride, padding), nn.ReLU(inplace=True)]

        def append_dense_layers(layers: list[nn.Module], input_width: int) -> list[nn.Module]:
            return [
                *layers[:-1],
                *create_flatten_layers(nn.ReLU()),
                Dropout(0.25),
                nn.Linear(input_width, double_width),
                nn.ReLU(inplace=True),
            ]

        if options.architecture == "A":
            layers = append_dense_layers(
                create_convolution(1, base_width, 5, 1, 2) + create_convolution(base_width, base_width, 5, 2, 0),
                base_width * 12 * 12,
            )
        elif options.architecture == "B":
            layers = [
                Dropout(0.2),
                *create_convolution(1, base_width, 8, 2, 3),
                *create_convolution(base_width, double_width, 6, 2, 0),
            ]
            layers += [*create_convolution(double_width, double_width, 5, 1, 0), nn.Flatten()]
        else:
            layers = append_dense_layers(
                create_convolution(1, double_width, 3, 1, 1) + create_convolution(double_width, base_width, 3, 2, 2),
                base_width * 15 * 15,
            )
        super().__init__(*layers, Dropout(0.5), nn.Linear(double_width, 10))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(2 * images - 1)


def load_classifier(stage_output: Product, device: torch.device) -> Classifier:
    """Return the classifier that a stage trained, frozen and in evaluation mode."""
    model = Classifier(stage_output.options)
    model.load_state_dict(stage_output.weights)
    return model.to(device).eval().requires_grad_(False)


class Generator(nn.Sequential):
    """The trainable generator. It maps latent vectors to pixels in [-1, 1]."""

    def __init__(self, latent_size: int, width: int) -> None:
        widths = [latent_size, 8 * width, 4 * width, 2 * width, width, 1]
        layer_geometries = [(7, 1, 0), (3, 1, 1), (4, 2, 1), (3, 1, 1), (4, 2, 1)]
        layers: list[nn.Module] = []
        for input_width, output_width, (kernel_size, stride, padding) in zip(
            widths, widths[1:], layer_geometries, strict=False
        ):
            convolution = nn.ConvTranspose2d(input_width, output_width, kernel_size, stride, padding, bias=False)
            norm = nn.BatchNorm2d(output_width)
            nn.init.normal_(convolution.weight, 0, 0.02)
            nn.init.normal_(norm.weight, 1, 0.02)
            layers += [convolution, norm, nn.ReLU(inplace=True)]
        super().__init__(*layers[:-2], nn.Tanh())
        self.latent_size = latent_size
        self.width = width

    def forward(self, latents: Tensor) -> Tensor:
        first_layer, *other_layers = self
        values = _apply_first_layer(latents, _to_linear_weight(first_layer.weight), None)  # type: ignore[arg-type]
        for layer in other_layers:
            values = layer(values)
        return values


def _to_linear_weight(weight: Tensor) -> Tensor:
    """The first layer's input is 1 x 1, so it is a matrix product. This matrix gives channels-last output."""
    return weight.permute(0, 2, 3, 1).flatten(1).T


def _apply_first_layer(latents: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(latents, matrix, bias).view(len(latents), 7, 7, -1).permute(0, 3, 1, 2)


class FrozenGenerator:
    """An inference-only generator: an image depends only on its latent vector, and weights get no gradients.

    Args:
        generator: The trained network.
        per_sample: Normalize with each sample's statistics, as published, instead of the running statistics.
        dtype: The precision of the layers. The output has the dtype of the input.
    """

    @torch.no_grad()
    def __init__(self, generator: Generator, *, per_sample: bool = False, dtype: torch.dtype = torch.float32) -> None:
        self.latent_size = generator.latent_size
        self.width = generator.width
        self.dtype = dtype
        convolutions = [layer for layer in generator if isinstance(layer, nn.ConvTranspose2d)]
        norms = [layer for layer in generator if isinstance(layer, nn.BatchNorm2d)]
        self.layers: list[Callable[[Tensor], Tensor]] = []
        for convolution, norm in zip(convolutions, norms, strict=False):
            weight = convolution.weight.detach()
            bias = None
            if not per_sample:
                assert norm.running_mean is not None
                assert norm.running_var is not None
                scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
                weight = weight * scale.view(-1, 1, 1)
                bias = (norm.bias - norm.running_mean * scale).to(dtype)
            self.layers.append(_create_inference_layer(weight.to(dtype), bias))
            if per_sample:
                scale = norm.weight.detach().to(dtype)
                shift = norm.bias.detach().to(dtype)
                self.layers.append(
                    partial(_normalize_per_sample, scale=scale.view(-1, 1, 1), shift=shift.view(-1, 1, 1), eps=norm.eps)
                )
            self.layers.append(torch.relu_)
        self.layers.append(_create_inference_layer(convolutions[-1].weight.detach().to(dtype), None))

    def __call__(self, latents: Tensor) -> Tensor:
        values = latents.to(self.dtype)
        for layer in self.layers:
            values = layer(values)
        return values.to(latents.dtype).tanh()


def _normalize_per_sample(values: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Tensor:
    """Batch norm for a batch size of 1. The built-in instance and group norms are slow on channels-last input."""
    centered = values - values.mean((2, 3), keepdim=True)
    return torch.addcmul(shift, centered, scale * torch.rsqrt((centered * centered).mean((2, 3), keepdim=True) + eps))


def _create_inference_layer(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """Return the fastest equivalent of one of the generator's transposed convolutions, selected by kernel size."""
    if weight.shape[-1] == 7:
        flat_bias = None if bias is None else bias.repeat(49)
        return partial(_apply_first_layer, matrix=_to_linear_weight(weight).contiguous(), bias=flat_bias)
    if weight.shape[-1] == 3:
        flipped_weight = weight.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)
        return partial(F.conv2d, weight=flipped_weight, bias=bias, padding=1)
    weight = weight.contiguous(memory_format=torch.channels_last)
    return partial(F.conv_transpose2d, weight=weight, bias=bias, stride=2, padding=1)


def load_generator(stage_output: Product, options: SearchOptions, device: torch.device) -> FrozenGenerator:
    """Return the generator of the `gan` stage, with the precision and normalization of the search `options`."""
    generator = Generator(stage_output.options.latent, stage_output.options.width)
    generator.load_state_dict(stage_output.weights)
    with create_autocast_context(options.precision, device):
        dtype = torch.bfloat16 if torch.is_autocast_enabled(device.type) else torch.float32
    return FrozenGenerator(generator.to(device), per_sample=options.normalisation == "per-sample", dtype=dtype)
