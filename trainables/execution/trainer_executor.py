"""Running a job's `Trainer` one epoch at a time, for sweeps, upstream stages, audits and `restore` alike."""

import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from sweepyard.trainables import storage
from sweepyard.trainables.api import Context, Ended, Metrics, Options, Product, Stage
from sweepyard.trainables.data.datasets import DataRef
from sweepyard.trainables.loading.registry import load_method
from sweepyard.trainables.storage import checkpoint
from sweepyard.trainables.storage.atomic import write_atomically
from sweepyard.trainables.storage.checksums import compute_file_checksums
from sweepyard.trainables.storage.layout import get_checkpoint_path, get_files_directory, get_image_directory
from sweepyard.trainables.training.seeding import seed_generators

from .job import Job, UpstreamInput
from .reports import CompletionReport, EpochReport, Report, ReportedMetrics, TestReport


class TrainerExecutor:
    """Builds the trainer of `job` on `device`, and restores the checkpoint of `job.start_epoch`.

    The trainer sees only a local disk. If the output directory is remote, each epoch's files are uploaded to it.
    """

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job = job
        self.epoch = job.start_epoch
        if device.type == "cuda":
            torch.cuda.init()
        method = load_method(job.method, job.code)
        self.stage = method.get_stage(job.stage)
        upstream = {name: _load_product(method.get_stage(name), source) for name, source in job.upstream.items()}

        self._output_directory = storage.parse_path(job.output_directory)
        self._upload_directory = None
        if storage.is_remote(self._output_directory):
            self._upload_directory = tempfile.TemporaryDirectory(prefix="sweepyard-")
        self._local_directory = Path(self._upload_directory.name if self._upload_directory else job.output_directory)
        context = Context(
            data=job.data,
            device=device,
            seed=job.seed,
            epochs=job.epochs,
            upstream=upstream,
            files=get_files_directory(self._local_directory),
        )
        trainer_class = self.stage.load_trainer_class()
        self._seed_phase("build", 0)
        self.trainer = trainer_class(self.stage.options.check_stored(job.options), context)
        if job.start_epoch:
            self._load_checkpoint()

    def run_epoch(self) -> list[Report]:
        return [self._run_test() if self.job.is_test else self.train_epoch()]

    def train_epoch(self) -> EpochReport | CompletionReport:
        """Train the next epoch, validate it if that is due, and save its checkpoint before reporting it."""
        start_time = time.perf_counter()
        self.epoch += 1
        self._seed_phase("train", self.epoch)
        try:
            metrics = self._check_metrics(self.trainer.train(self.epoch))
        except Ended:
            return CompletionReport(self.job.job_id)
        has_diverged = not all(map(math.isfinite, metrics.values()))
        is_validated = self.job.should_validate(self.epoch) and not has_diverged
        if is_validated:
            metrics |= self.validate()
            self._save_images()
        self._save_checkpoint()
        if self._upload_directory:
            self._upload_outputs()
        seconds = _measure_seconds_since(start_time)
        return EpochReport(self.job.job_id, self.epoch, _to_reported(metrics), seconds, is_validated, has_diverged)

    def iterate_epochs(self) -> Iterator[EpochReport]:
        """Train until the epoch budget is spent or the trainer ends, and yield each epoch's report."""
        while self.epoch < self.job.epochs and isinstance(report := self.train_epoch(), EpochReport):
            yield report

    def validate(self) -> Metrics:
        self._seed_phase("validate", self.epoch)
        return self._check_metrics(self.trainer.validate())

    def close(self) -> None:
        self.trainer.close()

    def _run_test(self) -> TestReport:
        start_time = time.perf_counter()
        self._seed_phase("audit", 0)
        audit = self.trainer.audit()
        metrics = _to_reported({name: float(value) for name, value in audit.metrics.items()})
        return TestReport(self.job.job_id, metrics, audit.flags, _measure_seconds_since(start_time))

    def _load_checkpoint(self) -> None:
        checkpoint_path = get_checkpoint_path(self._local_directory, self.job.start_epoch)
        if self._upload_directory:
            files_prefix = f"{self.trainer.context.files.name}/"
            for file in storage.list_files(self._output_directory):
                if file.name == checkpoint_path.name or file.name.startswith(files_prefix):
                    storage.write_file(self._local_directory / file.name, file.path.read_bytes())
        for name, state in checkpoint.read_checkpoint(checkpoint_path).items():
            self.trainer.parts()[name].load_state_dict(state)

    def _save_checkpoint(self) -> None:
        states = {name: part.state_dict() for name, part in self.trainer.parts().items()}
        metadata = {"stage": self.job.stage, "options": self.job.options, "epoch": self.epoch}
        if file_checksums := compute_file_checksums(self.trainer.context.files):
            metadata["files"] = file_checksums
        checkpoint.write_checkpoint(get_checkpoint_path(self._local_directory, self.epoch), states, metadata)

    def _save_images(self) -> None:
        image_directory = get_image_directory(self._local_directory, self.epoch)
        for name, image in self.trainer.pictures().items():
            with write_atomically(image_directory / f"{name}.png") as temporary_path:
                image.save(temporary_path, "PNG", compress_level=1)

    def _upload_outputs(self) -> None:
        for file in storage.list_files(self._local_directory):
            local_path = self._local_directory / file.name
            storage.write_file(self._output_directory / file.name, local_path)
            if file.name.startswith("epoch-"):
                local_path.unlink()

    def _check_metrics(self, metrics: Metrics) -> Metrics:
        if undeclared_metrics := [name for name in metrics if not self.stage.declares_metric(name)]:
            raise ValueError(f"stage {self.stage.name} reported metrics that it does not declare: {undeclared_metrics}")
        return {name: float(value) for name, value in metrics.items()}

    def _seed_phase(self, phase: str, epoch: int) -> None:
        seed_generators(self.job.seed, self.job.stage, phase, epoch)


def check_weights(stage: Stage, options: Options, data: DataRef, weights: dict[str, torch.Tensor]) -> None:
    """Raise unless `weights` fit the model of `stage`. A stage that needs other stages cannot be built to check."""
    if not stage.needs:
        context = Context(data=data, device=torch.device("cpu"), seed=0, epochs=1)
        with torch.random.fork_rng(devices=[]):
            stage.load_trainer_class()(options, context).parts()["model"].load_state_dict(weights)


def _load_product(stage: Stage, source: UpstreamInput) -> Product:
    location = storage.parse_path(source.weights)
    files = storage.fetch_to_local(get_files_directory(location.parent))
    weights = checkpoint.read_checkpoint(storage.fetch_to_local(location), part_names=["model"])["model"]
    return Product(stage.options.check_stored(source.options), weights, files)


def _to_reported(metrics: Metrics) -> ReportedMetrics:
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def _measure_seconds_since(start_time: float) -> float:
    return round(time.perf_counter() - start_time, 4)
