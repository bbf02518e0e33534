"""A user's `Method`: an autoencoder, then a classifier on its features."""

import numpy as np
import torch
from activations import activate_features
from torch import nn
from torch.nn import functional as F

from sweepyard.trainables import Applier, Audit, Method, Metric, Options, Stage, Trainer


def load_tensors(split):
    return torch.from_numpy(split.images).flatten(1) / 255, torch.from_numpy(split.labels)


def encode_images(images, weights):
    return activate_features(F.linear(images, weights["0.weight"], weights["0.bias"]))


class SgdTrainer(Trainer):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.model = self.build_network()
        self.optimizer = torch.optim.SGD(self.model.parameters(), options.lr, momentum=0.9)

    def parts(self):
        return {"model": self.model, "optimizer": self.optimizer}

    def train(self, epoch):
        images, labels = load_tensors(self.context.data.train())
        for rows in torch.randperm(len(labels)).chunk(4):
            self.optimizer.zero_grad()
            loss = self.compute_loss(images[rows], labels[rows])
            loss.backward()
            self.optimizer.step()
        return {"train_loss": loss.item()}

    def validate(self):
        return {"loss": self.compute_loss(*load_tensors(self.context.data.validation())).item()}

    def audit(self):
        return Audit({"loss": self.compute_loss(*load_tensors(self.context.data.test())).item()})


class FeatureOptions(Options):
    width: int = 8
    lr: float = 2.0


class FeatureTrainer(SgdTrainer):
    def build_network(self):
        return nn.Sequential(nn.Linear(64, self.options.width), nn.Tanh(), nn.Linear(self.options.width, 64))

    def compute_loss(self, images, labels):
        return F.mse_loss(self.model(images), images)


class HeadOptions(Options):
    lr: float = 0.1


class HeadTrainer(SgdTrainer):
    def build_network(self):
        return nn.Linear(self.context.upstream["features"].options.width, 10)

    def compute_loss(self, images, labels):
        return F.cross_entropy(self.model(encode_images(images, self.context.upstream["features"].weights)), labels)


class HeadApplier(Applier):
    needs = ("features",)

    def __call__(self, image):
        pixels = torch.tensor(np.asarray(image.convert("L").resize((8, 8)))).flatten() / 255
        features = encode_images(pixels, self.upstream["features"].weights)
        logits = F.linear(features, self.model.weights["weight"], self.model.weights["bias"])
        return {"label": int(logits.argmax()), "logits": logits.tolist()}, None


SCORES = {
    "metrics": {"loss": Metric("min", "on validation images"), "train_loss": Metric("min", "of the last batch")},
    "objectives": ("loss",),
}
METHOD = Method(
    name="encoder-head",
    summary="a classifier on an autoencoder's features",
    datasets=("digits",),
    stages=(
        Stage(name="features", options=FeatureOptions, trainer=FeatureTrainer, epochs=5, **SCORES),
        Stage(
            name="head",
            options=HeadOptions,
            trainer=HeadTrainer,
            applier=f"{__name__}:HeadApplier",
            needs=("features",),
            epochs=3,
            **SCORES,
        ),
    ),
)
