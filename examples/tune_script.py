"""A plain Ray Tune script, ported. The trainable and the space are unchanged; only the last call is new.

Before: tune.Tuner(train, param_space=SPACE, tune_config=tune.TuneConfig(metric="loss", mode="min", ...)).fit()
"""

import json
import tempfile
from pathlib import Path

from ray import tune

SPACE = {"start": 5.0, "optimizer": {"lr": tune.loguniform(1e-3, 1), "steps": tune.randint(1, 4)}}


def train(config):
    position = config["start"]
    start_epoch = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as checkpoint_directory:
            position, start_epoch = json.loads(Path(checkpoint_directory, "state.json").read_text())
    for epoch in range(start_epoch, 9):
        for _ in range(config["optimizer"]["steps"]):
            position -= config["optimizer"]["lr"] * 2 * position
        with tempfile.TemporaryDirectory() as checkpoint_directory:
            Path(checkpoint_directory, "state.json").write_text(json.dumps([position, epoch + 1]))
            tune.report({"loss": position**2}, checkpoint=tune.Checkpoint.from_directory(checkpoint_directory))


if __name__ == "__main__":
    from sweepyard import search

    trials = search.run(f"{__file__}:train", space=SPACE, objectives={"loss": "min"}, trials=12, epochs=9)
    print(trials[["trial", "status", "loss", "config.optimizer/lr"]].head())
