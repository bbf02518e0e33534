"""Defense-GAN's classifier A and its WGAN-GP, at the published sizes. `latent_search.py` covers the search.

The baselines run the same layers in eager float32, with a `DataLoader` that converts one image at a time.
"""

from functools import partial
from pathlib import Path
from typing import override

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision.transforms.functional import to_tensor

from stages import DEVICE, Call, create_baseline_epoch, create_trainer
from sweepyard.trainables.data.datasets import DataRef, LabelledImages
from sweepyard.trainables.methods.defense_gan import METHOD
from sweepyard.trainables.methods.defense_gan.critic import Critic
from sweepyard.trainables.methods.defense_gan.networks import Classifier, Generator
from sweepyard.trainables.methods.defense_gan.options import ClassifierOptions

IMAGES = np.random.default_rng(0).integers(256, size=(1000, 1, 28, 28), dtype=np.uint8)


class NoiseData(DataRef):
    @override
    def _load(self) -> tuple[LabelledImages, LabelledImages]:
        split = LabelledImages(IMAGES, np.arange(len(IMAGES)) % 10)
        return split, split


def create_data_loader(batch_size: int) -> DataLoader:
    def collate_rows(rows: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.stack([to_tensor(IMAGES[row, 0]) for row in rows]), torch.tensor(rows) % 10

    return DataLoader(range(len(IMAGES)), batch_size, shuffle=True, collate_fn=collate_rows)


def create_classifier_workload(variant: str, output_directory: Path) -> Call:
    if variant != "baseline":
        return partial(
            create_trainer(
                METHOD, "classifier", output_directory, NoiseData("mnist", None, ""), precision=variant, optimizer="sgd"
            ).train,
            1,
        )
    layers = (
        nn.Dropout(layer.p) if isinstance(layer, nn.Dropout) else layer for layer in Classifier(ClassifierOptions())
    )
    network = nn.Sequential(*layers).to(DEVICE)
    return create_baseline_epoch(
        network, torch.optim.SGD(network.parameters(), 0.01, 0.5), partial(create_data_loader, 100), F.cross_entropy
    )


def create_gan_workload(variant: str, output_directory: Path) -> Call:
    if variant != "baseline":
        return partial(
            create_trainer(METHOD, "gan", output_directory, NoiseData("mnist", None, ""), precision=variant).train, 1
        )
    generator, critic = networks = Generator(100, 64).to(DEVICE), Critic(32).to(DEVICE)
    generator_optimizer, critic_optimizer = (
        torch.optim.Adam(network.parameters(), 1e-4, (0.5, 0.999)) for network in networks
    )

    def run_epoch() -> None:
        for step, (images, _) in enumerate(create_data_loader(200), 1):
            real_images = 2 * images.to(DEVICE) - 1
            fake_images = generator(torch.randn(len(images), 100, device=DEVICE)).detach()
            interpolated_images = fake_images.lerp(
                real_images, torch.rand(len(real_images), 1, 1, 1, device=DEVICE)
            ).requires_grad_()
            (gradient,) = torch.autograd.grad(critic(interpolated_images).sum(), interpolated_images, create_graph=True)
            loss = (
                critic(fake_images).mean()
                - critic(real_images).mean()
                + 10 * (gradient.flatten(1).norm(dim=1) - 1).square().mean()
            )
            critic_optimizer.zero_grad()
            loss.backward()
            critic_optimizer.step()
            loss.item()
            if step % 5 == 0:
                generator_optimizer.zero_grad()
                (-critic(generator(torch.randn(len(images), 100, device=DEVICE))).mean()).backward()
                generator_optimizer.step()

    return run_epoch


WORK = {"defense-gan-classifier": create_classifier_workload, "defense-gan-gan": create_gan_workload}
