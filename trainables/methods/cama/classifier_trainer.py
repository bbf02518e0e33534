"""The trainer of the camera model classifiers: the evaluators, the judge and the examiners."""

import torch
from torch.nn import functional as F

from sweepyard.trainables.api import Context, Metrics
from sweepyard.trainables.training.devices import disable_tf32
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.modules import copy_for_inference, load_constructor_arguments

from .crops import CropDataset, compute_macro_average
from .networks.classifiers import ClassifierEnsemble
from .optimizer import ConstrainedOptimizer
from .options import ClassifierOptions


class ClassifierTrainer(GradientTrainer[ClassifierOptions]):
    """Trains all members of an ensemble on the same patches. The first member gives the objective."""

    def __init__(self, options: ClassifierOptions, context: Context) -> None:
        super().__init__(options, context)
        self.crops = CropDataset(context.upstream["crops"].files, context.device)
        estimator_output = context.upstream.get(options.estimator_stage)
        self.model = ClassifierEnsemble(
            options.list_members(),
            self.crops.models + (self.crops.outdist_models if options.includes_outdist() else []),
            load_constructor_arguments(estimator_output.weights) if estimator_output else None,
            options.tiled,
            **options.model_dump(include={"width", "patch", "dropout", "efficient"}),
        )
        self.move_to_device(self.model)
        self.estimator = None
        if estimator_output and self.model.estimator:
            self.model.estimator.load_state_dict(estimator_output.weights)
            self.estimator = copy_for_inference(self.model.estimator)
        self.optimizer = ConstrainedOptimizer(self.model, options.optimizer, options.lr, options)
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        means = RunningMeans()
        batches = self.crops.sample_patches(self.options)
        for _ in self.iterate_steps(epoch, self.options.count_steps()):
            labels, images = next(batches)
            prnu = self.run_network(self.estimator, images) if self.estimator else None
            losses = []
            for member in self.model.members:  # One backward pass each, so memory does not grow with the ensemble.
                loss = F.cross_entropy(self.run_network(member, images, prnu), labels)
                loss.backward()
                losses.append(loss)
            self.optimizer.step()
            means.add_values(train_loss=torch.stack(losses).mean())
        return means.compute_means()

    @torch.no_grad()
    def validate(self) -> Metrics:
        crops = self.crops
        model = copy_for_inference(self.model)
        rows = crops.get_rows(self.options.party, "validation", include_outdist=self.options.includes_outdist())
        with disable_tf32():
            logits = torch.cat([model(crops.load_images(batch)) for batch in crops.split_into_batches(rows)], 1).cpu()
        labels = crops.labels[rows]
        is_correct = torch.where(logits.isfinite().all(), logits.argmax(2) == labels, torch.nan)
        accuracies = [compute_macro_average(member_is_correct, labels) for member_is_correct in is_correct]
        metrics = {"accuracy": accuracies[0], "val_loss": float(F.cross_entropy(logits[0], labels))}
        if len(accuracies) > 1:
            metrics |= {f"accuracy.{name}": value for name, value in zip(model.member_names, accuracies, strict=True)}
        return metrics
