"""One epoch of the tamper detector, with its validation.

The baseline is eager float32. It stores the images as float64, copies each batch twice, builds the anchor targets per
image in every step, runs ResNet's unused stage 4, and reads four values back to the host per step. Its validation
computes only the two losses, while sweepyard's also decodes boxes and computes AP.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_iou

from stages import DEVICE, Call, create_trainer
from sweepyard.trainables.methods.tamper import METHOD
from sweepyard.trainables.methods.tamper.anchors import create_anchors, encode_offsets
from sweepyard.trainables.methods.tamper.data import open_data
from sweepyard.trainables.methods.tamper.inputs import write_images
from sweepyard.trainables.methods.tamper.options import SamplesOptions
from sweepyard.trainables.methods.tamper.samples import SampleIndex, write_samples

DATA = open_data(None, None)
BATCH_SIZE = 256


def prepare_inputs(directory: Path, train_count: int, validation_count: int) -> None:
    write_samples(
        directory, DATA, SamplesOptions(train=train_count, validation=validation_count), ("train", "validation")
    )
    write_images(directory, SampleIndex(directory, DATA), 128)


def create_baseline_detector_epoch(directory: Path, backbone: str, device: torch.device) -> Callable[[], object]:
    samples = SampleIndex(directory, DATA)
    anchors = create_anchors(128).to(device)
    pixels = torch.from_numpy((np.load(directory / "pixels.npy") / 255 - 0.45) / 0.225).permute(0, 3, 1, 2).contiguous()
    resnet = torchvision.models.get_model(backbone)
    width = 256 if backbone in ("resnet18", "resnet34") else 1024
    heads = nn.ModuleList([nn.Conv2d(width, width, 3, 1, 1), nn.Conv2d(width, 210, 1), nn.Conv2d(width, 280, 1)])
    model = nn.ModuleList([resnet, heads]).to(device)
    trunk = nn.Sequential(*list(resnet.children())[:7])
    optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9)

    def compute_losses(rows: Tensor) -> tuple[Tensor, Tensor]:
        images = pixels[rows]
        labels = []
        offsets = []
        for _, row in zip(images.to(device), rows.tolist(), strict=True):
            box = torch.tensor(samples.entries[row].boxes[:1] or [(0, 0, 1, 1.0)], device=device)
            ious = box_iou(box, anchors)[0]
            labels.append(torch.where(ious > 0.7, 1, torch.where(ious < 0.3, 0, -100)))
            offsets.append(encode_offsets(anchors, box))
        features = trunk(images.float().to(device))
        resnet.layer4(features)
        features = heads[0](features).relu()
        anchor_labels = torch.stack(labels)
        logits, predicted_offsets = (
            head(features).permute(0, 2, 3, 1).reshape(len(rows), 4480, -1) for head in heads[1:]
        )
        anchor_mask = anchor_labels > 0
        anchor_mask[:, torch.randint(4480, (20,))] = True
        errors = (
            F.smooth_l1_loss(predicted_offsets, torch.stack(offsets), reduction="none") * (anchor_labels > 0)[..., None]
        )
        return F.cross_entropy(logits[anchor_mask], anchor_labels[anchor_mask]), errors.mean()

    def run_epoch() -> None:
        model.train()
        for rows in torch.randperm(len(samples.splits["train"])).split(BATCH_SIZE):
            losses = compute_losses(rows)
            optimizer.zero_grad()
            sum(losses).backward()
            optimizer.step()
            _ = [loss.item() for loss in 2 * losses]
        model.eval()
        with torch.no_grad():
            _ = [
                loss.item()
                for rows in torch.tensor(samples.splits["validation"]).split(BATCH_SIZE)
                for loss in compute_losses(rows)
            ]

    return run_epoch


def create_detector_workload(variant: str, directory: Path) -> Call:
    prepare_inputs(directory, 512, 51)
    if variant == "baseline":
        return create_baseline_detector_epoch(directory, "resnet18", DEVICE)
    detector_trainer = create_trainer(METHOD, "detector", directory, DATA, precision=variant, lr=0.01)
    return lambda: detector_trainer.train(1) | detector_trainer.validate()


WORK = {"tamper-detector": create_detector_workload}
