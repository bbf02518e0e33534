"""The images of one search step, with their candidates, random streams and generator pass counts."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from .networks import FrozenGenerator


def compute_stream_seeds(images: Tensor, seed: int) -> Tensor:
    """Return a seed for each image from its pixels, so that its draws do not depend on its index or its batch."""
    key = str(seed).encode()
    digests = [hashlib.blake2b(pixels.tobytes(), digest_size=7, key=key).digest() for pixels in images.cpu().numpy()]
    return torch.tensor([int.from_bytes(digest) for digest in digests], dtype=torch.int64, device=images.device)


class SearchBatch:
    """A batch of searches. Every tensor of `state` has one row per image.

    Every evaluation adds its generator passes to `state["spent"]`, and updates `state["best"]` and
    `state["best_loss"]`.
    """

    def __init__(
        self, generator: FrozenGenerator, state: dict[str, Tensor], targets: Tensor, use_spectral_norm: bool
    ) -> None:
        self.generator = generator
        self.state = state
        self.targets = targets
        self.use_spectral_norm = use_spectral_norm
        self._streams: list[np.random.Generator] = []

    def draw_uniform(self, *shape: int) -> Tensor:
        """Return uniform values in [0, 1) of shape (images, *shape), each row from its image's stream."""
        return self._draw_values(lambda stream, output: stream.random(dtype=np.float32, out=output), shape)

    def draw_normal(self, *shape: int) -> Tensor:
        """Return standard normal values of shape (images, *shape), each row from its image's stream."""
        return self._draw_values(lambda stream, output: stream.standard_normal(dtype=np.float32, out=output), shape)

    def _draw_values(self, fill: Callable[[np.random.Generator, np.ndarray], object], shape: tuple[int, ...]) -> Tensor:
        if not self._streams:
            stream_seeds = self.state["stream"].tolist()
            step_numbers = self.state["turn"].tolist()
            self._streams = [np.random.default_rng(entropy) for entropy in zip(stream_seeds, step_numbers, strict=True)]
        values = np.empty((len(self._streams), *shape), np.float32)
        for stream, output in zip(self._streams, values, strict=True):
            fill(stream, output)
        return torch.from_numpy(values).to(self.targets)

    @torch.no_grad()
    def compute_fitness(self, latents: Tensor, candidate_mask: Tensor | None = None) -> Tensor:
        """Return the fitness of `latents` (images, candidates, size), with infinity outside `candidate_mask`."""
        if candidate_mask is None:
            candidate_mask = torch.ones(latents.shape[:2], dtype=torch.bool, device=latents.device)
        losses, fitness = latents.new_full((2, *candidate_mask.shape), torch.inf)
        rows, columns = candidate_mask.nonzero(as_tuple=True)
        if len(rows):
            # The CPU backend builds a convolution kernel for each new batch size, so pad to a multiple of 16.
            padded_indices = torch.arange(-(-len(rows) // 16) * 16, device=rows.device) % len(rows)
            images = self.generator(latents[rows[padded_indices], columns[padded_indices]])[: len(rows)]
            residuals = images - self.targets[rows]
            losses[rows, columns], fitness[rows, columns] = self._compute_loss_and_fitness(residuals)
        # A generation without changes counts as 1 pass, which guarantees that the search terminates.
        self._record_evaluation(latents, losses, candidate_mask.sum(1).clamp(min=1))
        return fitness

    def compute_gradient(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the gradient of each candidate's mean squared error, and its fitness."""
        image_count, candidate_count, latent_size = latents.shape
        flat_latents = latents.reshape(-1, latent_size).detach().requires_grad_()
        with torch.enable_grad():
            images = self.generator(flat_latents)
        residuals = (images.detach().unflatten(0, (image_count, candidate_count)) - self.targets[:, None]).flatten(0, 1)
        (gradient,) = torch.autograd.grad(images, flat_latents, residuals * (2 / residuals[0].numel()))
        losses, fitness = self._compute_loss_and_fitness(residuals)
        self._record_evaluation(latents, losses.view(image_count, candidate_count), 2 * candidate_count)
        return gradient.view_as(latents), fitness.view(image_count, candidate_count)

    def _compute_loss_and_fitness(self, residuals: Tensor) -> tuple[Tensor, Tensor]:
        losses = residuals.square().flatten(1).mean(1).nan_to_num_(torch.inf, torch.inf)
        if not self.use_spectral_norm:
            return losses, losses
        return losses, torch.linalg.matrix_norm(residuals[:, 0].nan_to_num(2), ord=2).square()

    def _record_evaluation(self, latents: Tensor, losses: Tensor, pass_count: Tensor | int) -> None:
        state = self.state
        min_loss, min_index = losses.min(1)
        is_improved = min_loss < state["best_loss"]
        best_latents = latents.take_along_dim(min_index[:, None, None], 1)[:, 0]
        state["best"] = torch.where(is_improved[:, None], best_latents, state["best"])
        state["best_loss"] = torch.where(is_improved, min_loss, state["best_loss"])
        state["spent"] = state["spent"] + pass_count
