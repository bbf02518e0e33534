"""The trainer of the PRNU estimators."""

import torch
from torch.nn import functional as F

from sweepyard.trainables.api import Context, Metrics
from sweepyard.trainables.data.memmap import open_memmap
from sweepyard.trainables.training.devices import disable_tf32
from sweepyard.trainables.training.gradient_trainer import GradientTrainer, RunningMeans
from sweepyard.trainables.training.modules import copy_for_inference

from .crops import DERIVED_FILE_NAME, CropDataset, compute_macro_average
from .networks.image_to_image import Estimator
from .optimizer import ConstrainedOptimizer
from .options import EstimatorOptions


class EstimatorTrainer(GradientTrainer[EstimatorOptions]):
    """Regresses the extracted PRNU of a party's crops on their pixels."""

    def __init__(self, options: EstimatorOptions, context: Context) -> None:
        super().__init__(options, context)
        self.crops = CropDataset(context.upstream["crops"].files, context.device)
        target_stage = "prnu" if options.party == "adversary" else "examiner_prnu"
        self.targets = open_memmap(context.upstream[target_stage].files / DERIVED_FILE_NAME)
        self.model = self.move_to_device(Estimator(options.network, options.width, options.blocks, options.dropout))
        self.optimizer = ConstrainedOptimizer(self.model, options.optimizer, options.lr, options)
        self.register_state(model=self.model, optimizer=self.optimizer)

    def train(self, epoch: int) -> Metrics:
        means = RunningMeans()
        batches = self.crops.sample_patches(self.options, self.targets)
        for _ in self.iterate_steps(epoch, self.options.count_steps()):
            _, images, targets = next(batches)
            loss = F.mse_loss(self.run_network(self.model, images), targets)
            self.optimizer.step(loss)
            means.add_values(train_loss=loss)
        return means.compute_means()

    @torch.no_grad()
    def validate(self) -> Metrics:
        crops = self.crops
        model = copy_for_inference(self.model)
        rows = crops.get_rows(self.options.party, "validation")
        row_offset = crops.get_party_rows(self.options.party)[0]
        errors = []
        for batch in crops.split_into_batches(rows):
            targets = crops.load_images(batch - row_offset, self.targets)
            with disable_tf32():
                residuals = torch.stack([model(crops.load_images(batch)) - targets, targets])
            errors.append(residuals.square().mean((2, 3, 4)).sqrt())
        rmse, zero_rmse = (compute_macro_average(values, crops.labels[rows]) for values in torch.cat(errors, 1))
        return {"rmse": rmse, "zero_rmse": zero_rmse}
