"""The `search` stage: projects the attack set onto the generator's range, and scores the classifier on the result."""

import time
from collections.abc import Mapping

import torch
from PIL import Image
from torch import Tensor

from sweepyard.trainables.api import Audit, Context, Metrics, Stateful, Tensors, Trainer
from sweepyard.trainables.data.image_grid import draw_attack_grid

from .attack_set import CLEAN_LEVEL, AttackSet
from .audit import audit_defense
from .evaluation import compute_bpda_accuracy, compute_defended_metrics, compute_undefended_metrics
from .latent_search import LatentSearch, project_images
from .networks import load_classifier, load_generator
from .options import SearchOptions


class SearchTrainer(Trainer[SearchOptions]):
    """Runs the latent search. An epoch is `epoch_passes` generator passes per image."""

    def __init__(self, options: SearchOptions, context: Context) -> None:
        super().__init__(options, context)
        upstream = context.upstream
        device = context.device
        self.classifier = load_classifier(upstream["classifier"], device)
        self.generator = load_generator(upstream["gan"], options, device)
        self.attack_set = AttackSet(**Tensors(device, upstream["fgsm"].weights))
        self.epsilons = upstream["fgsm"].options.epsilons
        self.search = LatentSearch(self.generator, self.attack_set.images, options, context.seed)
        self.progress = Tensors(torch.device("cpu"), {"epoch": torch.tensor(0)})

    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self.search.state, "progress": self.progress}

    def train(self, epoch: int) -> Metrics:
        start_time = time.perf_counter()
        self.search.run_until_epoch(epoch)
        mean_pass_count = float(self.search.state["spent"].double().mean())
        self.progress["epoch"].fill_(epoch)
        return {
            "passes_per_image": mean_pass_count,
            "seconds_per_image": epoch * (time.perf_counter() - start_time) / len(self.attack_set.images),
        }

    def validate(self) -> Metrics:
        attack_set = self.attack_set
        options = self.options
        metrics = compute_defended_metrics(
            self.classifier, attack_set, self.search.generate_best_images(), self.epsilons
        )
        if options.bpda_images:
            is_clean = attack_set.level == CLEAN_LEVEL
            images = attack_set.images[is_clean][: options.bpda_images]
            labels = attack_set.labels[is_clean][: options.bpda_images]
            metrics["bpda_accuracy"] = compute_bpda_accuracy(
                self.classifier,
                self.purify_images,
                images,
                labels,
                max(self.epsilons),
                options.bpda_steps,
                options.bpda_draws,
            )
        return metrics | compute_undefended_metrics(self.classifier, attack_set, self.epsilons)

    def pictures(self) -> Mapping[str, Image.Image]:
        attack_set = self.attack_set
        row_indices = ((attack_set.level == len(self.epsilons) - 1) & ~attack_set.fooled).nonzero()[:8, 0]
        image_variants = {
            "FGSM": attack_set.images[row_indices],
            "purified": self.search.generate_best_images()[row_indices],
        }
        labels = attack_set.labels[row_indices]
        return {"purified": draw_attack_grid(self.classifier, image_variants, labels, self.context.data)}

    def audit(self) -> Audit:
        return audit_defense(self.classifier, self.purify_images, self.options, self.context)

    def purify_images(self, images: Tensor) -> Tensor:
        """Project `images` with the budget of the completed epochs, from a new random seed on every call."""
        seed = int(torch.randint(2**62, ()))
        return project_images(self.generator, images, self.options, epochs=int(self.progress["epoch"]), seed=seed)
