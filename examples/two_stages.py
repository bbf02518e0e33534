"""An autoencoder, and then a classifier on its codes. Each autoencoder is trained once, for all trials that use it.

sweepyard run examples/two_stages.py:METHOD 'space.lr={loguniform: [0.01, 3]}' 'space.features.width={grid: [4, 16]}'
"""

import torch
from torch import nn
from torch.nn import functional as F

from sweepyard.trainables import Audit, Method, Metric, Options, Stage, Trainer


def load_tensors(data, device):
    return torch.from_numpy(data.images).flatten(1).to(device) / 255, torch.from_numpy(data.labels).to(device)


class SgdTrainer(Trainer):
    """An epoch is four steps of SGD on the subclass's `build_network` and `compute_loss`."""

    def __init__(self, options, context):
        super().__init__(options, context)
        self.model = self.build_network().to(context.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), options.lr, momentum=0.9)

    def parts(self):
        return {"model": self.model, "optimizer": self.optimizer}

    def train(self, epoch):
        images, labels = load_tensors(self.context.data.train(), self.context.device)
        for batch_indices in torch.randperm(len(labels)).chunk(4):
            self.optimizer.zero_grad()
            loss = self.compute_loss(images[batch_indices], labels[batch_indices])
            loss.backward()
            self.optimizer.step()
        return {"train_loss": loss.item()}

    def validate(self):
        return self.evaluate_split(self.context.data.validation())

    def audit(self):
        return Audit(self.evaluate_split(self.context.data.test()))

    def evaluate_split(self, split):
        return {"loss": self.compute_loss(*load_tensors(split, self.context.device)).item()}


class FeatureOptions(Options):
    width: int = 16
    lr: float = 2.0


class Features(SgdTrainer):
    def build_network(self):
        return nn.Sequential(nn.Linear(64, self.options.width), nn.Tanh(), nn.Linear(self.options.width, 64))

    def compute_loss(self, images, labels):
        return F.mse_loss(self.model(images), images)


class HeadOptions(Options):
    lr: float = 0.1


class Head(SgdTrainer):
    def build_network(self):
        features = self.context.upstream["features"]
        self.encoder = [features.weights[name].to(self.context.device) for name in ("0.weight", "0.bias")]
        return nn.Linear(features.options.width, 10)

    def compute_loss(self, images, labels):
        return F.cross_entropy(self.model(F.linear(images, *self.encoder).tanh()), labels)


SCORES = {
    "metrics": {"loss": Metric("min", "on validation images"), "train_loss": Metric("min", "of the last batch")},
    "objectives": ("loss",),
}
METHOD = Method(
    name="two-stages",
    summary="a classifier on an autoencoder's codes",
    datasets=("digits",),
    stages=(
        Stage(name="features", options=FeatureOptions, trainer=Features, epochs=20, **SCORES),
        Stage(name="head", options=HeadOptions, trainer=Head, needs=("features",), epochs=9, **SCORES),
    ),
)
