"""Neural style transfer with Gram matrices. Losses are summed over a batch, so the batch size changes no result."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from sweepyard.trainables.api import Context, Metrics, Stateful, Tensors, Trainer
from sweepyard.trainables.training.devices import create_autocast_context
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .faces import FaceDataset
from .features import load_feature_extractor
from .options import StyliseOptions
from .transforms import load_style_image, normalize_pixels, quantize_images

_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**21}


def _flatten_positions(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _compute_gram_matrices(features: Tensor) -> Tensor:
    flat_features = _flatten_positions(features)
    return flat_features.mT @ flat_features


class _LayerLoss(torch.autograd.Function):
    """The gradient of one layer's content loss plus its weighted style loss, summed over the images.

    It takes one matrix product. Autograd would take two, and several passes over the activations.
    """

    @staticmethod
    def forward(
        ctx: torch.autograd.function.FunctionCtx, features: Tensor, content: Tensor, style_gram: Tensor, weight: float
    ) -> Tensor:
        channels = features.shape[1]
        size = features[0].numel()
        flat_features = _flatten_positions(features)
        content_error = flat_features - _flatten_positions(content)
        gram_error = (_compute_gram_matrices(features).float() - style_gram) * (4 * weight / (channels**2 * size))
        gradient = torch.baddbmm(content_error, flat_features, gram_error.to(features.dtype), beta=2 / size)
        ctx.save_for_backward(gradient.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2))
        return features.new_zeros(())  # Only the gradient is used.

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, *_: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0], None, None, None  # type: ignore[attr-defined]


class StyleTransfer:
    """Optimizes normalized images of side `size` toward the style image of `options`."""

    def __init__(self, options: StyliseOptions, size: int, device: torch.device) -> None:
        self.options = options
        self.device = device
        self.extractor = load_feature_extractor(options.backbone, options.weights).to(device)
        style_pixels = torch.from_numpy(load_style_image(options.style, size)[None]).to(device)
        style_features = self.extractor(normalize_pixels(style_pixels))
        self.style_grams = [_compute_gram_matrices(features) for features in style_features]

    def __call__(self, originals: Tensor) -> Tensor:
        content_features = self._extract_features(originals)
        images = originals.clone().requires_grad_()
        optimizer = OptimizerWrapper([images], "adam", self.options.lr)
        for _ in range(self.options.steps):
            layers = zip(self._extract_features(images), content_features, self.style_grams, strict=True)
            losses = [_LayerLoss.apply(*layer, self.options.style_weight) for layer in layers]
            optimizer.step(torch.stack(losses).sum())
        return images.detach()

    def compute_losses(self, images: Tensor, originals: Tensor) -> Tensor:
        """Return the content loss and the style loss of each image, with shape (images, 2)."""
        layers = zip(self.extractor(images), self.extractor(originals), self.style_grams, strict=True)
        layer_losses = []
        for features, content, style_gram in layers:
            content_loss = (features - content).square().mean((1, 2, 3))
            style_loss = (_compute_gram_matrices(features) - style_gram).square().mean((1, 2)) / features[0].numel()
            layer_losses.append(torch.stack([content_loss, style_loss], 1))
        return torch.stack(layer_losses).sum(0)

    def _extract_features(self, images: Tensor) -> list[Tensor]:
        with create_autocast_context(self.options.precision, self.device):
            return self.extractor(images)


class StyleTrainer(Trainer[StyliseOptions]):
    """Stylizes the enrolled people's faces, an equal fraction of them in each epoch. The results are its state."""

    def __init__(self, options: StyliseOptions, context: Context) -> None:
        super().__init__(options, context)
        faces = FaceDataset(context.upstream["faces"].files, context.device)
        self.originals = faces.pixels[: len(faces.identities)]
        self.transfer = StyleTransfer(options, faces.size, context.device)
        self.results = Tensors(context.device, {"pixels": self.originals[:0], "losses": torch.zeros(0, 2)})

    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.results}

    def train(self, epoch: int) -> Metrics:
        remaining = self.originals[len(self.results["pixels"]) :]
        pending = remaining[: math.ceil(len(remaining) / (self.context.epochs - epoch + 1))]
        default_batch_size = max(_BATCH_PIXELS[self.context.device.type] // self.originals.shape[1] ** 2, 1)
        batches = pending.split(self.options.batch_size or default_batch_size) if len(pending) else ()
        pixels = [self.results["pixels"]]
        losses = [self.results["losses"]]
        for originals in map(normalize_pixels, batches):
            outputs = self.transfer(originals)
            pixels.append(quantize_images(outputs))
            # Quantization hides a NaN, so the second term propagates it to the losses.
            losses.append(self.transfer.compute_losses(normalize_pixels(pixels[-1]), originals) + 0 * outputs.sum())
        self.results |= {"pixels": torch.cat(pixels), "losses": torch.cat(losses)}
        return {}

    def validate(self) -> Metrics:
        content_loss, style_loss = self.results["losses"].mean(0).tolist()
        return {"content_loss": content_loss, "style_loss": style_loss}


def load_stylized_pixels(context: Context, faces: FaceDataset) -> Tensor:
    """Return the output of the upstream `stylise` stage, whose rows match those of the enrolled people in `faces`."""
    pixels = context.upstream["stylise"].weights["pixels"]
    expected_shape = faces.pixels[: len(faces.identities)].shape
    if pixels.shape != expected_shape:
        raise ValueError(
            f"the stylise stage has pixels of shape {tuple(pixels.shape)}, expected {tuple(expected_shape)}: "
            "it was stopped early, or ran on other faces"
        )
    return pixels.to(context.device)
