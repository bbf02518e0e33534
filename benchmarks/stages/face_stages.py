"""Face privacy with the published networks, at 144 pixels.

The baselines run the same layers in eager float32, with five separate heads and PyTorch's default Adam. Each step of
the style transfer baseline runs all of an unfrozen VGG-19, and recomputes the style's Gram matrices. The joint baseline
computes every weight's gradient in the generator's step, and runs both classifiers again for their own steps. The
original's quadratic-time data loaders are omitted.
"""

import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torchvision.models import vgg

from stages import DEVICE, Call, create_baseline_epoch, create_trainer
from sweepyard.trainables import Product
from sweepyard.trainables.methods.face_privacy import METHOD
from sweepyard.trainables.methods.face_privacy.data import open_data
from sweepyard.trainables.methods.face_privacy.networks import FaceClassifier, Generator
from sweepyard.trainables.methods.face_privacy.options import StyliseOptions
from sweepyard.trainables.methods.face_privacy.style_trainer import StyleTransfer

DATA = open_data(None, None)
IMAGE_SIZE = 144
BATCH_SIZE = 32
FACE_COUNT = 64
STYLE_STEP_COUNT = 4
STYLE_BATCH_SIZE = 32 if DEVICE.type == "cuda" else 4


def create_sweepyard_epoch(stage_name: str, precision: str, directory: Path) -> Call:
    """Write random faces to `directory`, and return one training epoch of a stage on them."""
    pixels = np.random.default_rng(0).integers(256, size=(FACE_COUNT, IMAGE_SIZE, IMAGE_SIZE, 3), dtype=np.uint8)
    index = {
        "people": list("ABCDEFGHIJKL"),
        "attributes": list("abcde"),
        "splits": {"train": FACE_COUNT},
        "identities": [row % 12 for row in range(FACE_COUNT)],
        "values": [[row % 2] * 5 for row in range(FACE_COUNT)],
    }
    np.save(directory / "pixels.npy", pixels)
    (directory / "index.json").write_text(json.dumps(index))
    supplied_outputs = {"stylise": Product(StyliseOptions(), {"pixels": torch.from_numpy(pixels)}, directory)}
    return partial(create_trainer(METHOD, stage_name, directory, DATA, supplied_outputs, precision=precision).train, 1)


class BaselineClassifier(nn.Module):
    """The published trunk with a separate module for each head."""

    def __init__(self, head_count: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        shape = {"trunk": "small", "head": "linear", "both_ways": False}
        self.trunk = nn.Sequential(FaceClassifier(shape, IMAGE_SIZE, ["a"], identities=True).trunk, nn.Flatten())
        self.heads = nn.ModuleList()
        for _ in range(head_count):
            layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
            self.heads.append(nn.Sequential(*layers[:-1]))
        self.to(DEVICE)

    def forward(self, faces: torch.Tensor) -> torch.Tensor:
        features = self.trunk(faces)
        return torch.stack([head(features) for head in self.heads], 2)


def build_baseline_networks() -> tuple[nn.Module, nn.Module, nn.Module]:
    """Build the generator, the discriminator and the recogniser."""
    widths = (10368, 1024, 512, 256, 128, 64)
    return (
        Generator("published", 16, IMAGE_SIZE, 1, 0.8).to(DEVICE),
        BaselineClassifier(5, (*widths, 32, 2)),
        BaselineClassifier(1, (*widths, 12)),
    )


def create_random_batches() -> torch.Tensor:
    """Return normalized images of shape (batches, faces, 3, height, width)."""
    return torch.randn(FACE_COUNT // BATCH_SIZE, BATCH_SIZE, 3, IMAGE_SIZE, IMAGE_SIZE, device=DEVICE)


def create_pretraining_workload(variant: str, directory: Path) -> Call:
    """Return one epoch of each of the three pretraining stages."""
    if variant != "baseline":
        stage_names = ("generator", "discriminator", "recogniser")
        epochs = [create_sweepyard_epoch(name, variant, directory) for name in stage_names]
    else:
        batches = create_random_batches()
        all_targets = batches, *(torch.randint(2, (len(batches), BATCH_SIZE, head_count)) for head_count in (5, 1))
        criteria = (F.mse_loss, F.cross_entropy, F.cross_entropy)
        epochs = [
            create_baseline_epoch(
                network, torch.optim.Adam(network.parameters(), 1e-4), partial(zip, batches, targets), criterion
            )
            for network, targets, criterion in zip(build_baseline_networks(), all_targets, criteria, strict=True)
        ]
    return lambda: [run_epoch() for run_epoch in epochs]


def create_joint_workload(variant: str, directory: Path) -> Call:
    """Return one epoch of joint training."""
    if variant != "baseline":
        return create_sweepyard_epoch("joint", variant, directory)
    networks = build_baseline_networks()
    generator, discriminator, recogniser = networks
    generator_optimizer, discriminator_optimizer, recogniser_optimizer = (
        torch.optim.Adam(network.parameters(), 1e-4) for network in networks
    )
    batches = create_random_batches()
    values = torch.randint(2, (BATCH_SIZE, 5), device=DEVICE)
    identities = torch.randint(2, (BATCH_SIZE, 1), device=DEVICE)

    def apply_update(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    def run_epoch() -> None:
        for batch in batches:
            outputs = generator(batch)
            privacy_loss = F.cross_entropy(discriminator(outputs), 1 - values)
            apply_update(generator_optimizer, privacy_loss + F.cross_entropy(recogniser(outputs), identities))
            input_loss = F.cross_entropy(discriminator(batch), values)
            output_loss = F.cross_entropy(discriminator(outputs.detach()), values)
            apply_update(discriminator_optimizer, (input_loss + output_loss) / 2)
            apply_update(recogniser_optimizer, F.cross_entropy(recogniser(outputs.detach()), identities))

    return run_epoch


def create_style_workload(variant: str, directory: Path) -> Call:
    """Return `STYLE_STEP_COUNT` steps of style transfer on one batch."""
    layers = vgg.make_layers(vgg.cfgs["E"]).to(DEVICE)
    originals = create_random_batches()[0, :STYLE_BATCH_SIZE]
    for layer in layers:
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    if variant != "baseline":
        weights_path = directory / "vgg.safetensors"
        save_file(nn.ModuleDict({"features": layers}).state_dict(), weights_path)
        options = StyliseOptions.validate_values(
            {"weights": str(weights_path), "steps": STYLE_STEP_COUNT, "precision": variant}
        )
        transfer = StyleTransfer(options, IMAGE_SIZE, DEVICE)
        return partial(transfer, originals.contiguous(memory_format=torch.channels_last))

    def extract_features(images: torch.Tensor) -> list[torch.Tensor]:
        activations = list(itertools.accumulate(layers, lambda values, layer: layer(values), initial=images))
        return [activations[index + 2].flatten(2) for index in (0, 5, 10, 19, 28)]

    def compute_layer_loss(features: torch.Tensor, content: torch.Tensor, style: torch.Tensor) -> torch.Tensor:
        style_loss = (features @ features.mT - style @ style.mT).square().mean() / features[0].numel()
        return F.mse_loss(features, content) + 60 * style_loss

    def transfer_style() -> None:
        images = originals.clone().requires_grad_()
        optimizer = torch.optim.Adam([images], 0.003)
        with torch.no_grad():
            content_features = extract_features(originals)
            style_features = extract_features(originals[:1])
        for _ in range(STYLE_STEP_COUNT):
            loss = sum(map(compute_layer_loss, extract_features(images), content_features, style_features))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    return transfer_style


WORK = {
    "face-stylise": create_style_workload,
    "face-pretraining": create_pretraining_workload,
    "face-joint": create_joint_workload,
}
