"""Compare PNI's scoring attacks with its audit and with two reference attacks, on validation images.

Each model is the `quick` preset (`demo` for digits) with the overrides in `MODELS`. Prints one JSON line per model.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import foolbox
import torch
from torch import Tensor

from sweepyard.search.planning import make_plan
from sweepyard.search.record import home_folder
from sweepyard.trainables import Context
from sweepyard.trainables.attacks import apgd, correct
from sweepyard.trainables.datasets import DataRef
from sweepyard.trainables.hardware import claim, full_precision
from sweepyard.trainables.images import DeviceImages
from sweepyard.trainables.pni.auditing import audit
from sweepyard.trainables.pni.ensemble import refine_adversarial_images
from sweepyard.trainables.pni.networks import Classifier
from sweepyard.trainables.pni.options import PniOptions
from sweepyard.trainables.pni.scoring import run_scoring_attack
from sweepyard.trainables.pni.trainer import PniTrainer

ACCURACY_DRAW_COUNT = 20
FOOLBOX_RUN_COUNT = 5
SMALL_STEPS = {
    "attack_step_size": 0.2,
    "attack_schedule": "constant",
    "warmup_epochs": 1,
    "ramp_epochs": 2,
    "batch_size": 128,
}
MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "mnist": {
        "reference": {},
        "small-steps": SMALL_STEPS | {"lr": 1e-3, "weight_decay": 3e-4, "alpha": 0.25, "adversarial_weight": 0.5},
        "small-steps-high-lr": SMALL_STEPS
        | {"lr": 3e-3, "weight_decay": 2e-5, "alpha": 0.2, "adversarial_weight": 0.75, "granularity": "channel"},
        "three-steps": {"attack_steps": 3, "epoch_images": 8000},
        "single-step": {"training": "single-step", "epoch_images": 8000},
        "no-noise": {"noise": "none", "epoch_images": 4000},
        "activation-noise": {"noise": "activation", "alpha": 0.3, "epoch_images": 2000},
        "element-noise": SMALL_STEPS | {"granularity": "element", "alpha": 0.4, "epoch_images": 4000},
    },
    "cifar10": {
        "reference": {},
        "half-width": {"width": 0.5, "epoch_images": 3000, "batch_size": 64, "adversarial_weight": 1.0},
        "no-noise": {"noise": "none"},
        "element-noise": {"granularity": "element", "alpha": 0.4, "lr": 0.05, "adversarial_weight": 0.9},
        "small-radius": {"width": 0.5, "epoch_images": 3000, "batch_size": 64, "attack_scale": 0.25},
        "small-net": {"architecture": "small", "lr": 0.03, "epoch_images": 12000},
        "small-net-clean": {"architecture": "small", "lr": 0.03, "training": "clean", "alpha": 0.4},
        "small-net-activation-noise": {"architecture": "small", "lr": 0.03, "noise": "activation", "alpha": 0.4},
    },
    "digits": {
        "reference": {},
        "no-noise": {"noise": "none"},
        "element-noise": {"granularity": "element", "alpha": 0.4},
        "activation-noise": {"noise": "activation", "alpha": 0.4},
        "single-step": {"training": "single-step"},
        "small-radius": {"attack_scale": 0.25},
        "clean": {"training": "clean"},
    },
}


def train_model(data: dict[str, str], overrides: dict[str, Any], device: torch.device, path: Path) -> PniTrainer:
    """Train a model and save its weights to `path`, or load them if `path` exists."""
    plan, _ = make_plan("pni", {"data": data, "config": overrides}, home_folder())
    torch.manual_seed(0)
    context = Context(data=DataRef(**plan.data), device=device, seed=0, epochs=plan.epochs)
    trainer = PniTrainer(PniOptions.check(plan.config), context)
    if path.exists():
        trainer.model.load_state_dict(torch.load(path, map_location=device))
        return trainer
    for epoch in range(1, plan.epochs + 1):
        trainer.train(epoch)
    torch.save(trainer.model.state_dict(), path)
    return trainer


def run_foolbox_pgd(model: torch.nn.Module, images: Tensor, labels: Tensor, epsilon: float) -> Tensor:
    """Return the worst case of 100-step Foolbox PGD runs, with step sizes from `epsilon` to `epsilon / 16`."""
    wrapped_model = foolbox.PyTorchModel(model, (0, 1), images.device)
    attacked = images
    for run_index in range(FOOLBOX_RUN_COUNT):
        attack = foolbox.attacks.LinfPGD(rel_stepsize=0.5**run_index, steps=100)

        def run_attack(indices: Tensor, attack: foolbox.Attack = attack) -> Tensor:
            return attack.run(wrapped_model, images[indices].contiguous(), labels[indices], epsilon=epsilon)

        attacked = refine_adversarial_images(model, attacked, labels, run_attack, ACCURACY_DRAW_COUNT)
    return attacked


def measure_accuracies(trainer: PniTrainer, surrogate: Classifier, image_count: int) -> dict[str, float]:
    model = trainer.model
    options = trainer.options
    data = DeviceImages(trainer.context.data.validation().take(slice(image_count)), trainer.context.device)
    pgd_options = options.model_copy(update={"eval_attack": "pgd", "eval_draws": 4})
    apgd_draws = 20 if model.randomised else 1
    attacks: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "clean": lambda images, labels: images,
        "pgd": lambda images, labels: run_scoring_attack(model, images, labels, pgd_options),
        "ensemble": lambda images, labels: run_scoring_attack(model, images, labels, options),
        "apgd_100x20": lambda images, labels: apgd(
            model, images, labels, epsilon=options.epsilon, steps=100, draws=apgd_draws
        ),
        "foolbox": lambda images, labels: run_foolbox_pgd(model, images, labels, options.epsilon),
    }
    accuracies = {}
    with model.frozen(), full_precision():
        for name, attack in attacks.items():
            correct_count = 0.0
            for images, labels in data.batches(options.eval_batch_size):
                correct_count += float(correct(model, attack(images, labels), labels, ACCURACY_DRAW_COUNT))
            accuracies[name] = correct_count / len(data)
    audit_metrics = audit(model, surrogate, data, options).metrics
    accuracies["audit_apgd"] = audit_metrics["apgd_accuracy"]
    accuracies["audit"] = audit_metrics["robust_accuracy"]
    return {name: round(accuracy, 4) for name, accuracy in accuracies.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights_directory", type=Path, help="trained weights are saved here, and reused")
    parser.add_argument("data_name", choices=MODELS)
    parser.add_argument("data_root", nargs="?", help="the directory with the data set; omit it for digits")
    parser.add_argument("--models", nargs="+", help="names in MODELS; by default all")
    parser.add_argument("--images", type=int, default=500, help="validation images")
    parser.add_argument("--config", type=json.loads, default={}, help="a JSON object of options for every model")
    parser.add_argument("--cpu", action="store_true", help="use the CPU even if there is a GPU")
    arguments = parser.parse_args()
    device = claim(1, gpu_share=0 if arguments.cpu else 1)
    data = {"name": arguments.data_name}
    if arguments.data_root:
        data["root"] = arguments.data_root
    models = MODELS[arguments.data_name]
    arguments.weights_directory.mkdir(parents=True, exist_ok=True)
    surrogate = None
    for name in arguments.models or models:
        start_time = time.perf_counter()
        weights_path = arguments.weights_directory / f"{arguments.data_name}-{name}.pt"
        trainer = train_model(data, models[name] | arguments.config, device, weights_path)
        if surrogate is None:
            surrogate = trainer.train_surrogate()
        torch.manual_seed(0)
        accuracies = measure_accuracies(trainer, surrogate, arguments.images)
        seconds = round(time.perf_counter() - start_time)
        print(json.dumps({"data": arguments.data_name, "model": name, **accuracies, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
