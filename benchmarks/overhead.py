"""Time a sweep of near-empty trials as a whole process: sweepyard against Tune with `MLflowLoggerCallback`.

All variants import torch, save a checkpoint each epoch and log to a new SQLite store. The stock variants use
sweepyard's Ray session, which keeps them off the network and shortens their start-up. The time to the first step is
compared with the `bare` variant of Tune, which logs nothing to MLflow.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from sweepyard.trainables import Method, Metric, Options, Stage, Tensors, Trainer

FIRST_STEP_FILE = "first-step"


class SweepTiming(NamedTuple):
    first_step_seconds: float
    total_seconds: float


def record_first_step() -> None:
    """Write the current time to `FIRST_STEP_FILE` in the storage root, unless an earlier step has."""
    path = Path(os.environ["SWEEPYARD_HOME"], FIRST_STEP_FILE)
    if not path.exists():
        path.write_text(str(time.time()))


class IdleOptions(Options):
    x: float = 0.5


class IdleTrainer(Trainer):
    def __init__(self, options, context):
        import torch

        super().__init__(options, context)
        self.state = Tensors(context.device, {"total": torch.zeros(())})

    def parts(self):
        return {"model": self.state}

    def train(self, epoch):
        record_first_step()
        self.state["total"] += self.options.x
        return {}

    def validate(self):
        return {"score": float(self.state["total"])}


STAGE = Stage(
    name="idle",
    summary="adds a number",
    options=IdleOptions,
    trainer=f"{__name__}:IdleTrainer",
    metrics={"score": Metric("max", "the sum")},
    objectives=("score",),
)
METHOD = Method(name="idle", summary="does almost no work", stages=(STAGE,))


def run_stock_tuner(storage_root: str, trial_count: int, epoch_count: int, variant: str) -> None:
    """Run the sweep on Ray Tune alone. `variant` is `defaults`, `reuse_actors` or `bare`."""
    from sweepyard.search.backends.ray.session import open_ray_session
    from sweepyard.search.tracking.mlflow_store import MLFLOW_OFFLINE_ENVIRONMENT

    os.environ.update(MLFLOW_OFFLINE_ENVIRONMENT)
    with open_ray_session():
        from ray import tune

        callbacks = []
        if variant != "bare":
            from ray.air.integrations.mlflow import MLflowLoggerCallback

            callbacks.append(MLflowLoggerCallback(f"sqlite:///{storage_root}/mlflow.db", experiment_name="stock"))

        # The session sets these for sweepyard's own backend.
        for name in [name for name in os.environ if name.startswith("TUNE_")]:
            del os.environ[name]

        class IdleTrainable(tune.Trainable):
            def setup(self, config):
                import torch

                self.total = torch.zeros(())

            def reset_config(self, config):
                self.setup(config)
                return True

            def step(self):
                record_first_step()
                self.total += self.config["x"]
                return {"score": float(self.total)}

            def save_checkpoint(self, directory):
                import torch

                torch.save(self.total, Path(directory) / "state.pt")

        run_config = tune.RunConfig(
            storage_path=storage_root,
            stop={"training_iteration": epoch_count},
            callbacks=callbacks,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=2, checkpoint_frequency=1),
            verbose=0,
        )
        tune_config = tune.TuneConfig(num_samples=trial_count, reuse_actors=variant == "reuse_actors")
        tuner = tune.Tuner(
            IdleTrainable, param_space={"x": tune.uniform(0, 1)}, tune_config=tune_config, run_config=run_config
        )
        if errors := tuner.fit().errors:
            raise RuntimeError(f"{len(errors)} trials of the {variant} variant failed; the first with: {errors[0]}")


def measure_sweep(variant: str, trial_count: int, epoch_count: int) -> SweepTiming:
    """Run the sweep in a new process. `variant` is `sweepyard`, or a variant of `run_stock_tuner`."""
    script_path = str(Path(__file__).resolve())
    if variant == "sweepyard":
        command = [str(Path(sys.executable).with_name("sweepyard")), "run", f"{script_path}:METHOD", "searcher=random"]
        command += ["scheduler=none", f"trials={trial_count}", f"epochs={epoch_count}", "space.x={uniform: [0, 1]}"]
    else:
        command = [sys.executable, script_path, f"--trials={trial_count}", f"--epochs={epoch_count}"]
        command += ["--stock", variant]
    with tempfile.TemporaryDirectory() as storage_root:
        environment = os.environ | {"SWEEPYARD_HOME": storage_root}
        start_time = time.time()
        subprocess.run(command, cwd=storage_root, env=environment, check=True, capture_output=True)
        first_step_time = float(Path(storage_root, FIRST_STEP_FILE).read_text())
        return SweepTiming(first_step_time - start_time, time.time() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--peers", nargs="*", default=["defaults", "reuse_actors"])
    parser.add_argument("--stock", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stock:
        run_stock_tuner(os.environ["SWEEPYARD_HOME"], arguments.trials, arguments.epochs, arguments.stock)
        return
    print(f"{arguments.trials} trials of {arguments.epochs} epochs on {os.cpu_count()} cores")
    timing = measure_sweep("sweepyard", arguments.trials, arguments.epochs)
    print(f"  {'sweepyard':<46}{timing.total_seconds:>7.1f} s")
    for variant in arguments.peers:
        seconds = measure_sweep(variant, arguments.trials, arguments.epochs).total_seconds
        label = f"Tune with MLflowLoggerCallback, {variant}"
        print(f"  {label:<46}{seconds:>7.1f} s{seconds / timing.total_seconds:>7.1f}x as long")
    bare_seconds = measure_sweep("bare", 2, 1).first_step_seconds
    print(f"  first step after {timing.first_step_seconds:.1f} s; with bare Tune after {bare_seconds:.1f} s")


if __name__ == "__main__":
    main()
