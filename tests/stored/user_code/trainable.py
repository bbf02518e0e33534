"""A user's Ray Tune trainable: gradient descent on a parabola, from a random start."""

import random

from ray import tune


class Parabola(tune.Trainable):
    def setup(self, config):
        self.position = 5 + random.random()

    def step(self):
        self.position -= self.config["lr"] * 2 * self.position
        return {"loss": self.position**2}

    def save_checkpoint(self, checkpoint_directory):
        return {"position": self.position}

    def load_checkpoint(self, state):
        self.position = state["position"]
