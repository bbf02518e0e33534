"""A method of your own. Try: sweepyard run examples/ridge.py:METHOD 'space.lr={loguniform: [0.001, 1]}'"""

import torch

from sweepyard.trainables import Method, Metric, Options, Stage, Trainer

INPUTS = torch.randn(400, 20, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS[:, :5].sum(1, keepdim=True)


class RidgeOptions(Options):
    lr: float = 0.01
    penalty: float = 0.001


class Ridge(Trainer):
    def __init__(self, options, context):
        super().__init__(options, context)
        self.model = torch.nn.Linear(20, 1)
        self.optimizer = torch.optim.SGD(self.model.parameters(), options.lr, weight_decay=options.penalty)

    def parts(self):
        return {"model": self.model, "optimizer": self.optimizer}

    def train(self, epoch):
        loss = (self.model(INPUTS[:300]) - TARGETS[:300]).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return {"train_error": loss.item()}

    def validate(self):
        return {"error": (self.model(INPUTS[300:]) - TARGETS[300:]).square().mean().item()}


METRICS = {"error": Metric("min", "on held-out rows"), "train_error": Metric("min", "on training rows")}
FIT = Stage(name="fit", options=RidgeOptions, trainer=Ridge, metrics=METRICS, objectives=("error",), epochs=27)
METHOD = Method(name="ridge", summary="ridge regression on generated data", stages=(FIT,))
