"""One adversarial training step of a noisy ResNet-20, with batch 128 and PGD-7; and that attack alone.

The baseline is eager float32. It copies the model for each attack, takes every parameter's gradient in each attack
step, and in each noisy layer reads the weights' deviation back to the host. Data loading is left out on both sides.
"""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from stages import DEVICE, Call, create_trainer
from sweepyard.trainables.attacks.linf import run_pgd
from sweepyard.trainables.data.datasets import DataRef, LabelledImages
from sweepyard.trainables.methods.pni import METHOD
from sweepyard.trainables.training.devices import disable_tf32

EPSILON = 0.031
STEP = 0.01
STEPS = 7


class Noisy(nn.Module):
    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        self.layer = layer
        self.alpha = nn.Parameter(torch.tensor(0.25))

    def forward(self, values: Tensor) -> Tensor:
        layer = self.layer
        with torch.no_grad():
            noise = layer.weight.clone().normal_(0, layer.weight.std().item())
        weight = layer.weight + self.alpha * noise * 1.0
        if isinstance(layer, nn.Linear):
            return F.linear(values, weight, layer.bias)
        return F.conv2d(values, weight, None, layer.stride, 1)


def apply_convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(Noisy(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.widens = outputs > inputs
        self.body = nn.Sequential(
            apply_convolution(inputs, outputs, 1 + self.widens), nn.ReLU(True), apply_convolution(outputs, outputs)
        )

    def forward(self, values: Tensor) -> Tensor:
        shortcut = F.avg_pool2d(values, 1, 2) if self.widens else values
        if self.widens:
            shortcut = torch.cat([shortcut, shortcut * 0], 1)
        return F.relu(shortcut + self.body(values), inplace=True)


def baseline_network() -> nn.Module:
    widths = [16] + [width for width in (16, 32, 64) for _ in range(3)]
    head = [nn.AvgPool2d(8), nn.Flatten(), Noisy(nn.Linear(64, 10))]
    return nn.Sequential(apply_convolution(3, 16), nn.ReLU(True), *map(Block, widths, widths[1:]), *head).to(DEVICE)


def baseline_attack(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    twin = copy.deepcopy(model).eval()
    attacked = (images + torch.empty_like(images).uniform_(-EPSILON, EPSILON)).clamp(0, 1)
    for _ in range(STEPS):
        attacked.requires_grad_()
        twin.zero_grad()
        F.cross_entropy(twin((attacked - 0.5) / 0.25), labels).backward()
        moved = attacked.detach() + STEP * attacked.grad.sign()
        attacked = moved.clamp(images - EPSILON, images + EPSILON).clamp(0, 1)
    return attacked


def baseline_step(images: Tensor, labels: Tensor) -> Call:
    model = baseline_network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=3e-4, nesterov=True)

    def step() -> float:
        logits = model((images - 0.5) / 0.25)
        attacked = baseline_attack(model, images, logits.argmax(1))
        loss = 0.5 * F.cross_entropy(logits, labels) + 0.5 * F.cross_entropy(model((attacked - 0.5) / 0.25), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


class Blank(DataRef):
    """The step is given its batch, so the trainer's own data is never used."""

    def train(self) -> LabelledImages:
        return LabelledImages(torch.zeros(2, 3, 32, 32).byte().numpy(), torch.zeros(2).long().numpy())

    validation = train


def step(side: str, directory: Path) -> Call:
    images = torch.rand(128, 3, 32, 32, device=DEVICE)
    labels = torch.randint(10, (128,), device=DEVICE)
    if side == "baseline":
        return baseline_step(images, labels)
    ours = create_trainer(METHOD, "train", directory, Blank("cifar10", None, ""), precision=side, lr=0.01)
    images = images.contiguous(memory_format=torch.channels_last)
    return lambda: ours.step(images, labels, EPSILON).item()


def build_scoring_benchmark(side: str, directory: Path) -> Call:
    """The published attack on a batch. It is in float32 whatever the precision."""
    images = torch.rand(100, 3, 32, 32, device=DEVICE)
    labels = torch.randint(10, (100,), device=DEVICE)
    if side == "baseline":
        network = baseline_network()
        return lambda: baseline_attack(network, images, labels)
    model = create_trainer(METHOD, "train", directory, Blank("cifar10", None, "")).model
    images = images.contiguous(memory_format=torch.channels_last)

    def run_baseline_attack() -> None:
        with model.freeze_parameters(), disable_tf32():
            run_pgd(model, images, labels, epsilon=EPSILON, step_size=STEP, steps=STEPS)

    return run_baseline_attack


WORK = {"pni-step": step, "pni-scoring": build_scoring_benchmark}
