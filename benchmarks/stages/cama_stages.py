"""Cama with the published networks.

The baselines run the same layers in eager float32, and load whole files for each patch. The GAN baseline feeds label
planes to the generator, runs the estimator once per evaluator and the discriminator four times, and computes every
network's weight gradients. It validates with both evaluators, and sweepyard with the judge, at the published ratio of
validation to training. Neither computes LPIPS. The preprocessing baseline uses PyWavelets with SciPy, and
colour-demosaicing.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from stages import DEVICE, Call, create_baseline_epoch, create_trainer
from sweepyard.trainables.methods.cama import METHOD
from sweepyard.trainables.methods.cama.data import open_data
from sweepyard.trainables.methods.cama.networks.classifiers import Classifier
from sweepyard.trainables.methods.cama.networks.discriminator import Discriminator
from sweepyard.trainables.methods.cama.networks.image_to_image import EncoderDecoder
from sweepyard.trainables.methods.cama.options import GanOptions

DATA = open_data(None, None)
IMAGE_COUNT = 6
GAN_BATCH_SIZE = 32
GAN_CROP_SIZE = 256
GAN_STEP_COUNT = 5
"""A quarter of the published steps per validation crop, since the crop has a quarter of the published area."""


def write_crops(directory: Path, size: int = 512) -> np.ndarray:
    """Write random crops in both sweepyard's and the baseline's format, and return them."""
    pixels = np.random.default_rng(0).integers(256, size=(IMAGE_COUNT + 1, size, size, 3), dtype=np.uint8)
    splits = {"adversary_train": list(range(IMAGE_COUNT)), "adversary_validation": [0]}
    (directory / "index.json").write_text(json.dumps({"models": list("ABCDEF"), "outdist": [], "splits": splits}))
    np.save(directory / "pixels.npy", pixels)
    np.save(directory / "derived.npy", np.ones(pixels.shape, np.float16))
    for row, image in enumerate(torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()):
        for kind, dtype in (("rgb", torch.uint8), ("prnu", torch.float32), ("remosaic", torch.float64)):
            torch.save(image.to(dtype, copy=True), directory / f"{kind}-{row}.pth")
    return pixels


def load_baseline_patches(directory: Path, kinds: tuple[str, ...], count: int, size: int = 64) -> torch.Tensor:
    """Return random patches of shape (kinds, count, 3, size, size)."""

    def load_patch(row: int) -> torch.Tensor:
        crops = [torch.load(directory / f"{kind}-{row}.pth") for kind in kinds]
        top, left = (size * torch.randint(crops[0].shape[-1] // size, (2,))).tolist()
        patches = [crop[:, top : top + size, left : left + size].float().rot90(row % 4, (1, 2)) for crop in crops]
        return torch.stack(patches)

    return torch.stack([load_patch(row) for row in torch.randint(IMAGE_COUNT, (count,)).tolist()], 1).to(DEVICE)


def build_baseline_encoder_decoder(in_channels: int) -> nn.Module:
    """Build the published image-to-image network with plain first and last layers."""
    first_layer = nn.Conv2d(in_channels, 64, 7, 1, 3, bias=False, padding_mode="reflect")
    last_layer = nn.Conv2d(64, 3, 7, 1, 3, padding_mode="reflect")
    return nn.Sequential(first_layer, EncoderDecoder(64, 2, 0, 0.0).rest, last_layer).to(DEVICE)


def build_baseline_classifier() -> Classifier:
    """Build the published ResNet-18 evaluator."""
    return Classifier("resnet18", "rgb", 6, width=1.0, patch=64, dropout=0.5, efficient=False).to(DEVICE)


def create_gan_workload(variant: str, directory: Path) -> Call:
    """Return one epoch of GAN training with its validation."""
    write_crops(directory, GAN_CROP_SIZE)
    if variant != "baseline":
        options = {"batch_size": GAN_BATCH_SIZE, "epoch_patches": GAN_STEP_COUNT * GAN_BATCH_SIZE}
        gan_trainer = create_trainer(METHOD, "gan", directory, DATA, precision=variant, **options)
        return lambda: gan_trainer.train(1) | gan_trainer.validate()
    generator = build_baseline_encoder_decoder(9)
    estimator = build_baseline_encoder_decoder(3).eval()
    high_evaluator = build_baseline_classifier().eval()
    low_evaluator = build_baseline_classifier().eval()
    discriminator = Discriminator(GanOptions(), 6).to(DEVICE)
    optimizers = [torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999)) for network in (generator, discriminator)]

    def generate_images(images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        planes = F.one_hot(targets, 6)[..., None, None].expand(-1, -1, *images.shape[2:])
        return (generator(torch.cat([images / 127.5 - 1, planes], 1)).tanh() + 1) * 127.5

    def compute_gan_loss(images: torch.Tensor, labels: torch.Tensor, expected_score: int) -> torch.Tensor:
        return (discriminator(discriminator.extract_features(images, None), labels) - expected_score).square().mean()

    def run_epoch() -> None:
        generator.train()
        for _ in range(GAN_STEP_COUNT):
            real, inputs = load_baseline_patches(directory, ("rgb", "remosaic"), GAN_BATCH_SIZE)
            labels, targets = torch.randint(6, (2, GAN_BATCH_SIZE), device=DEVICE)
            fake = generate_images(inputs, targets)
            high_loss = F.cross_entropy(high_evaluator(estimator(fake), None), targets)
            low_loss = F.cross_entropy(low_evaluator(fake - estimator(fake), None), targets)
            pixel_loss = F.l1_loss(fake, real) / 127.5
            generator_loss = compute_gan_loss(fake, targets, 1) + 10 * pixel_loss + 0.005 * (high_loss + low_loss)
            positive_loss = compute_gan_loss(real, labels, 1)
            negative_loss = compute_gan_loss(real, targets, 0) + compute_gan_loss(fake.detach(), targets, 0)
            discriminator_loss = positive_loss / 2 + negative_loss / 4
            for optimizer, loss in zip(optimizers, (generator_loss, discriminator_loss), strict=True):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                loss.item()
            discriminator.front.project_kernels()
        generator.eval()
        with torch.no_grad():
            real, inputs = load_baseline_patches(directory, ("rgb", "remosaic"), 1, GAN_CROP_SIZE)
            for target in torch.arange(1, 6, device=DEVICE)[:, None]:
                fake = generate_images(inputs, target)
                high_evaluator(estimator(fake), None).argmax().item()
                low_evaluator(fake - estimator(fake), None).argmax().item()
                F.mse_loss(fake, real).item()

    return run_epoch


def create_estimator_workload(variant: str, directory: Path) -> Call:
    """Return one training step of the PRNU estimator."""
    write_crops(directory)
    if variant != "baseline":
        return partial(
            create_trainer(METHOD, "estimator", directory, DATA, precision=variant, epoch_patches=128).train, 1
        )
    network = build_baseline_encoder_decoder(3)
    optimizer = torch.optim.Adam(network.parameters(), weight_decay=5e-4)
    return create_baseline_epoch(
        network, optimizer, lambda: [load_baseline_patches(directory, ("rgb", "prnu"), 128)], F.mse_loss
    )


def create_classifier_workload(variant: str, directory: Path) -> Call:
    """Return one training step of the high-frequency evaluator."""
    write_crops(directory)
    if variant != "baseline":
        return partial(create_trainer(METHOD, "high", directory, DATA, precision=variant, epoch_patches=128).train, 1)
    estimator = build_baseline_encoder_decoder(3).eval()
    classifier = build_baseline_classifier()
    classifier.forward = partial(classifier.forward, prnu=None)

    def load_batches() -> list:
        with torch.no_grad():
            return [(estimator(load_baseline_patches(directory, ("rgb",), 128)[0]), torch.randint(6, (128,)))]

    optimizer = torch.optim.SGD(classifier.parameters(), 0.01, 0.9, nesterov=True)
    return create_baseline_epoch(classifier, optimizer, load_batches, F.cross_entropy)


def create_preprocessing_workload(variant: str, directory: Path) -> Call:
    """Return the PRNU extraction and the remosaicing of all crops."""
    pixels = write_crops(directory)
    if variant != "baseline":
        preparers = [create_trainer(METHOD, name, directory, DATA) for name in ("prnu", "remosaics")]
        return lambda: [preparer.prepare() for preparer in preparers]
    from references import extract_prnu, remosaic_image

    def preprocess_crops() -> None:
        for image in pixels.astype(float):
            noise = np.stack([extract_prnu(channel) for channel in image.transpose(2, 0, 1)])
            torch.save(torch.from_numpy(noise).float(), directory / "prnu.pth")
            torch.save(torch.from_numpy(remosaic_image(image)), directory / "remosaic.pth")

    return preprocess_crops


WORK = {
    "cama-preprocessing": create_preprocessing_workload,
    "cama-estimator": create_estimator_workload,
    "cama-classifier": create_classifier_workload,
    "cama-gan": create_gan_workload,
}
