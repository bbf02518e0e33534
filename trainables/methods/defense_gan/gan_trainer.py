"""The `gan` stage: trains the generator as a Wasserstein GAN with a gradient penalty."""

import math

import torch
from torch import Tensor

from sweepyard.trainables.api import Context, Metrics
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.optimizers import OptimizerWrapper

from .critic import Critic
from .data import load_device_images
from .latent_search import project_images
from .networks import FrozenGenerator, Generator
from .options import GanOptions, SearchOptions


class GanTrainer(GradientTrainer[GanOptions]):
    """Updates the critic in every step, and the generator once in `critic_steps` steps."""

    def __init__(self, options: GanOptions, context: Context) -> None:
        super().__init__(options, context)
        self.training_set = load_device_images(context.data.train(), context.device)
        self.validation_set = load_device_images(
            context.data.validation().select_rows(slice(options.eval_images)), context.device
        )
        self.generator = self.move_to_device(Generator(options.latent, options.width))
        self.critic = self.move_to_device(Critic(options.critic_width))
        self.generator_optimizer, self.critic_optimizer = (
            OptimizerWrapper(network.parameters(), "adam", options.lr, betas=(options.beta1, options.beta2))
            for network in (self.generator, self.critic)
        )
        self.register_state(model=self.generator, generator_optimizer=self.generator_optimizer)
        self.register_state(critic=self.critic, critic_optimizer=self.critic_optimizer)

    def train(self, epoch: int) -> Metrics:
        options = self.options
        means = RunningMeans()
        step_count = math.ceil(len(self.training_set) / options.batch_size)
        batches = self.training_set.iterate_shuffled_batches(options.batch_size)
        for step_index, (images, _) in zip(self.iterate_steps(epoch, step_count), batches, strict=True):
            is_generator_step = ((epoch - 1) * step_count + step_index + 1) % options.critic_steps == 0
            latents = torch.randn(len(images), options.latent, device=images.device)
            with torch.set_grad_enabled(is_generator_step):
                fake_images = self.run_network(self.generator, latents)
            means.add_values(critic_gap=self._update_critic(2 * images - 1, fake_images.detach()))
            if is_generator_step:
                self.generator_optimizer.step(-self.run_network(self.critic, fake_images).mean())
        return means.compute_means()

    def _update_critic(self, real_images: Tensor, fake_images: Tensor) -> Tensor:
        """Take one optimizer step on the critic, and return its Wasserstein estimate."""
        scores = self.run_network(self.critic, torch.cat([real_images, fake_images]))
        real_score, fake_score = scores.view(2, -1).mean(1)
        interpolation_weights = torch.rand(len(real_images), 1, 1, 1, device=real_images.device)
        interpolated_images = fake_images.lerp(real_images, interpolation_weights)
        gradient = self.run_network(self.critic.compute_input_gradient, interpolated_images)
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        self.critic_optimizer.step(fake_score - real_score + self.options.penalty * penalty)
        return real_score - fake_score

    def validate(self) -> Metrics:
        """Project clean and noisy images. An unconstrained generator fits the former best, but reproduces the noise."""
        ((clean_images, _),) = self.validation_set.iterate_batches(len(self.validation_set))
        rng = torch.Generator().manual_seed(0)
        signs = torch.randn(clean_images.shape, generator=rng).sign().to(clean_images.device)
        noisy_images = (clean_images + self.options.eval_noise * signs).clamp(0, 1)
        search_options = SearchOptions.validate_values(
            {"algorithm": "gd", "restarts": 2, "epoch_passes": self.options.eval_passes}
        )
        projections = project_images(
            FrozenGenerator(self.generator), torch.cat([clean_images, noisy_images]), search_options, epochs=1, seed=0
        )
        errors = (projections.view(2, *clean_images.shape) - clean_images).square().flatten(1).mean(1)
        return {"reconstruction_error": float(errors[0]), "denoising_error": float(errors[1])}
