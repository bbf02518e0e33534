"""The search for the latent vectors of many images, under a budget of generator passes per image."""

from collections.abc import Callable

import torch
from torch import Tensor

from sweepyard.trainables.api import Tensors
from sweepyard.trainables.training.devices import disable_tf32

from . import cma, search_steps
from .networks import FrozenGenerator
from .options import SearchOptions
from .search_batch import SearchBatch, compute_stream_seeds

StepFunction = Callable[[SearchBatch, SearchOptions], None]

_STEP_FUNCTIONS: dict[str, StepFunction] = {
    "gd": search_steps.run_descent_step,
    "memetic": search_steps.run_memetic_step,
    "ga": search_steps.run_genetic_step,
    "ga-gd": search_steps.run_genetic_step,
    "cma-es": search_steps.run_cma_step,
    "random": search_steps.run_random_search_step,
}
_GRADIENT_STEP_FUNCTIONS = (search_steps.run_descent_step, search_steps.run_memetic_step)


class LatentSearch:
    """A resumable search. All its progress is in `state`, with one row per image.

    The keys of `state` are tensor names in checkpoints: `stream` is the seed of the image's random stream, `turn` the
    number of steps, `spent` the number of generator passes, and `best` the latent vector with the loss `best_loss`.
    """

    def __init__(self, generator: FrozenGenerator, images: Tensor, options: SearchOptions, seed: int) -> None:
        self.generator = generator
        self.options = options
        self.targets = 2 * images - 1
        image_count = len(images)
        latent_size = generator.latent_size
        stream_seeds = compute_stream_seeds(images, seed)
        state = {
            "stream": stream_seeds,
            "turn": torch.zeros_like(stream_seeds),
            "spent": torch.zeros_like(stream_seeds),
            "best": images.new_zeros(image_count, latent_size),
            "best_loss": images.new_full((image_count,), torch.inf),
        }
        initial_batch = SearchBatch(generator, state, self.targets, use_spectral_norm=False)
        if options.algorithm == "cma-es":
            state |= cma.create_state(images.new_zeros(image_count, latent_size), options.cma_sigma)
        elif options.algorithm != "random":
            uses_gradients = _STEP_FUNCTIONS[options.algorithm] in _GRADIENT_STEP_FUNCTIONS
            latents = initial_batch.draw_normal(options.restarts if uses_gradients else options.population, latent_size)
            state |= {"latents": latents, "fitness": torch.full_like(latents[..., 0], torch.inf)}
            if uses_gradients:
                state["velocity"] = torch.zeros_like(latents)
        self.state = Tensors(images.device, state)

    def run_until_epoch(self, epochs: int) -> None:
        """Take steps until another could exceed `epochs * epoch_passes` passes in total for every image."""
        options = self.options
        step_function = _STEP_FUNCTIONS[self.options.algorithm]
        if options.algorithm == "ga-gd" and epochs > options.ga_epochs:
            if "velocity" not in self.state:
                self._run_until_budget(step_function, options.ga_epochs * options.epoch_passes)
                self._truncate_population(options.restarts)
            step_function = search_steps.run_descent_step
        self._run_until_budget(step_function, epochs * options.epoch_passes)

    @torch.no_grad()
    def generate_best_images(self) -> Tensor:
        """Return the image of each search's best latent vector, in [0, 1]."""
        latent_batches = self.state["best"].split(self._get_generator_batch_size())
        with disable_tf32():
            return (torch.cat([self.generator(latents) for latents in latent_batches]) + 1) / 2

    def _run_until_budget(self, step_function: StepFunction, budget: int) -> None:
        options = self.options
        state = self.state
        candidate_count = state["latents"].shape[1] if "latents" in state else options.population
        max_passes_per_step = candidate_count * (2 if step_function in _GRADIENT_STEP_FUNCTIONS else 1)
        use_spectral_norm = options.fitness == "spectral"
        image_indices = torch.arange(len(self.targets), device=self.targets.device)
        with disable_tf32():
            for chunk in image_indices.split(max(1, self._get_generator_batch_size() // candidate_count)):
                while len(active_indices := chunk[state["spent"][chunk] + max_passes_per_step <= budget]):
                    batch_state = {name: values[active_indices] for name, values in state.items()}
                    batch_state["turn"] += 1
                    batch = SearchBatch(self.generator, batch_state, self.targets[active_indices], use_spectral_norm)
                    step_function(batch, options)
                    for name, values in batch_state.items():
                        state[name][active_indices] = values

    def _truncate_population(self, survivor_count: int) -> None:
        state = self.state
        fittest_indices = state["fitness"].argsort(dim=1, stable=True)[:, :survivor_count]
        state["latents"] = state["latents"].take_along_dim(fittest_indices[..., None], 1)
        state["fitness"] = state["fitness"].gather(1, fittest_indices)
        state["velocity"] = torch.zeros_like(state["latents"])

    def _get_generator_batch_size(self) -> int:
        """Return the number of vectors per generator call, sized for a CPU's cache or to saturate a GPU."""
        max_channel_count = 2**18 if self.targets.is_cuda else 2**12
        return self.options.batch_size or min(max_channel_count // self.generator.width, max_channel_count // 16)


def project_images(
    generator: FrozenGenerator, images: Tensor, options: SearchOptions, *, epochs: int, seed: int
) -> Tensor:
    """Return the generated image nearest to each of `images`, after a search of `epochs` epochs."""
    search = LatentSearch(generator, images, options, seed)
    search.run_until_epoch(epochs)
    return search.generate_best_images()
