"""Run the reference trial of a `paper` preset with a reduced budget, on a GPU if there is one. It needs no Ray.

Networks, batch sizes, input sizes, optimizers and precision are the preset's. `SHORTENED_SETTINGS` lists everything
that differs: the numbers of epochs, of samples in an epoch and of inner steps. Learning-rate schedules are relative to
the number of epochs, so they are compressed with it. The scores show that training works; they reproduce no paper.

    python benchmarks/paper_presets.py pni data.name=cifar10 data.root=~/data
"""

import argparse
import gc
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from timing import machine

from sweepyard.search import record
from sweepyard.search.api import prepare
from sweepyard.search.conductor import Conductor
from sweepyard.search.settings import parse_overrides
from sweepyard.trainables.hardware import claim
from sweepyard.trainables.job import Job
from sweepyard.trainables.runner import Runner

REFERENCE_TRIAL_SETTINGS = {"preset": "paper", "name": "paper", "trials": 1, "scheduler": "none", "searcher": "random"}
SHORTENED_SETTINGS: dict[str, dict[str, Any]] = {
    "pni": {"epochs": 4, "validate_every": 4, "config": {"warmup_epochs": 1, "epoch_images": 12_800}},
    "defense-gan": {
        "epochs": 2,
        "config": {"gan.epochs": 10, "ga_epochs": 1, "bpda_steps": 1, "bpda_draws": 1},
    },
    "tamper": {"epochs": 10, "validate_every": 5, "config": {"samples": {"train": 5120, "validation": 512}}},
    "cama": {
        "epochs": 2,
        "config": {
            **{stage: {"epochs": 2, "epoch_patches": 6400} for stage in ("estimator", "high", "low", "judge")},
            "examiner": {"epochs": 2, "epoch_patches": 256},
            "epoch_patches": 3200,
        },
    },
    "face-privacy": {
        "epochs": 3,
        "config": {
            "stylise.steps": 30,
            **{stage: {"epochs": 3} for stage in ("generator", "discriminator", "recogniser")},
        },
    },
}


@dataclass(frozen=True)
class EpochMeasurement:
    stage: str
    epoch: int
    train_seconds: float
    validation_seconds: float | None
    other_seconds: float
    """Writing the checkpoint and drawing the visualizations."""
    peak_bytes: int
    """Of GPU memory in tensors and workspaces. The first use of a tensor shape includes cuDNN's autotuning."""
    metrics: dict[str, float | None]


class MeasuringRunner(Runner):
    def __init__(self, job: Job, device: torch.device) -> None:
        super().__init__(job, device)
        self.is_cuda = device.type == "cuda"
        self.phase_seconds: dict[str, float] = {}
        self.trainer.train = self._wrap_with_timer("train", self.trainer.train)
        self.trainer.validate = self._wrap_with_timer("validate", self.trainer.validate)

    def _wrap_with_timer(self, phase: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_with_timer(*arguments: Any) -> Any:
            start_time = time.perf_counter()
            result = function(*arguments)
            if self.is_cuda:
                torch.cuda.synchronize()
            self.phase_seconds[phase] = time.perf_counter() - start_time
            return result

        return call_with_timer

    def measure_epoch(self) -> tuple[dict[str, Any], EpochMeasurement]:
        """Run one epoch. Returns the report for the controller, and the measurement."""
        self.phase_seconds.clear()
        if self.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        report = self.step()
        return report, EpochMeasurement(
            stage=self.job.stage,
            epoch=self.epoch,
            train_seconds=self.phase_seconds["train"],
            validation_seconds=self.phase_seconds.get("validate"),
            other_seconds=report["seconds"] - sum(self.phase_seconds.values()),
            peak_bytes=torch.cuda.max_memory_allocated() if self.is_cuda else 0,
            metrics=report["metrics"],
        )


def print_stage(measurements: list[EpochMeasurement]) -> None:
    first, last = measurements[0], measurements[-1]
    validation = "none" if last.validation_seconds is None else f"{last.validation_seconds:.2f} s"
    print(
        f"{last.stage:<14} epoch 1 trains in {first.train_seconds:.2f} s; epoch {last.epoch}: "
        f"training {last.train_seconds:.2f} s, validation {validation}, other {last.other_seconds:.2f} s, "
        f"peak {last.peak_bytes / 2**30:.2f} GiB"
    )
    scores = [f"{name} {value:.4g}" for name, value in last.metrics.items() if "." not in name and value is not None]
    if scores:
        print(f"{'':<14} {', '.join(scores)}")


def run_job(controller: Conductor, job_id: int | str, job: Job, device: torch.device, log_path: Path | None) -> None:
    runner = MeasuringRunner(job, device)
    measurements = []
    is_running = True
    while is_running:
        report, measurement = runner.measure_epoch()
        measurements.append(measurement)
        if log_path:
            with log_path.open("a") as log_file:
                print(json.dumps(asdict(measurement)), file=log_file)
        is_running = controller.report(job_id, report)
    runner.trainer.close()
    print_stage(measurements)


def run_reference_trial(
    method: str, overrides: Mapping[str, Any], storage_root: Path, device: torch.device, log_path: Path | None
) -> str:
    """Run the trial and its upstream stages in this process, with `overrides` applied last. Returns its status."""
    sweep_file = storage_root / "sweep.yaml"
    sweep_file.write_text(json.dumps({"method": method, **REFERENCE_TRIAL_SETTINGS, **SHORTENED_SETTINGS[method]}))
    # Without a search space, no other trial's pretrained weights are fetched.
    plan, sweep_directory, contents = prepare(sweep_file, {"space": {}, **overrides}, storage_root / "sweeps")
    record.create(sweep_directory, plan, contents)
    writer = record.Writer(sweep_directory)
    writer.append("start", changes={}, versions={"torch": torch.__version__}, cpu=1, gpu=0, concurrency=1)
    controller = Conductor(writer, concurrency=1)
    try:
        while scheduled_job := controller.next_job():
            run_job(controller, *scheduled_job, device, log_path)
            gc.collect()
            torch.cuda.empty_cache()
    finally:
        controller.close()
        writer.close()
    (trial,) = writer.sweep.trials
    return f"{trial.status}: {trial.error}" if trial.error else trial.status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method", choices=SHORTENED_SETTINGS)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for `sweepyard run`")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--gpu-fraction", type=float, default=1.0, help="of the GPU's memory, as `resources.gpu`")
    parser.add_argument("--log", type=Path, help="a file to which each epoch's measurement is appended as JSON")
    arguments = parser.parse_intermixed_args()
    device = claim(arguments.threads, arguments.gpu_fraction)
    print(machine(device))
    print(f"{arguments.method}, shortened by {SHORTENED_SETTINGS[arguments.method]}", *arguments.overrides)
    overrides = parse_overrides(arguments.overrides)
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as storage_root:
        status = run_reference_trial(arguments.method, overrides, Path(storage_root), device, arguments.log)
    print(f"{status} after {time.perf_counter() - start_time:.0f} s")
    return 0 if status == "finished" else 1


if __name__ == "__main__":
    raise SystemExit(main())
