"""Users' Ray Tune trainables as trainers. Their checkpoint files are stored as bytes inside sweepyard's checkpoint.

A trainable without a checkpoint for its last epoch is restored by running it again from its latest checkpoint, or
from the start.
"""

import contextlib
import inspect
import numbers
import queue
import tempfile
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, override

from ray import tune

from sweepyard.trainables import storage
from sweepyard.trainables.api import Context, Ended, Metrics, Stateful, Trainer, sanitize_metric_name
from sweepyard.trainables.training.seeding import seed_generators
from sweepyard.trainables.utils import ray_private_api

from .tune_options import NESTING_SEPARATOR, UntypedOptions

_JOIN_TIMEOUT_SECONDS = 10


def wrap_tune_trainable(trainable: Any) -> type[Trainer[Any]]:
    """Return a `Trainer` class that runs the Tune class or function `trainable`."""
    base = _ClassTrainer if inspect.isclass(trainable) else _FunctionTrainer
    return type(trainable.__name__, (base,), {"trainable": staticmethod(trainable)})


class _TuneTrainer(Trainer[UntypedOptions]):
    trainable: ClassVar[Any]

    def __init__(self, options: UntypedOptions, context: Context) -> None:
        super().__init__(options, context)
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="sweepyard-")
        self.saved: dict[str, Any] = {"epoch": 0, "files": {}, "value": None}
        """The trainable's latest checkpoint: its epoch, its files, and the dictionary that it returned."""
        self.result: Mapping[str, Any] = {}
        self._trainable_epoch: int | None = None

    @abstractmethod
    def start_trainable(self, checkpoint_directory: Path | None) -> None:
        """Start the trainable, from `checkpoint_directory` if there is one."""

    @abstractmethod
    def run_iteration(self, epoch: int) -> Mapping[str, Any]:
        """Run the trainable until its next result, and return that."""

    @override
    def parts(self) -> Mapping[str, Stateful]:
        return {"model": self}

    def state_dict(self) -> Mapping[str, Any]:
        return {"saved": self.saved, "result": self.validate(), "done": bool(self.result.get("done"))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.saved = state["saved"]
        self.result = {**state["result"], "done": state["done"]}

    def extract_checkpoint(self, directory: Path) -> Path:
        """Write the trainable's own checkpoint files into `directory`, and return it."""
        directory.mkdir(parents=True, exist_ok=True)
        for name, content in self.saved["files"].items():
            if not (directory / name).resolve().is_relative_to(directory.resolve()):
                raise ValueError(f"the checkpoint names a file outside its directory: {name}")
            storage.write_file(directory / name, content)
        return directory

    def _store_checkpoint(self, epoch: int, directory: Path, value: Any = None) -> None:
        files = {file.name: file.path.read_bytes() for file in storage.list_files(directory)}
        self.saved = {"epoch": epoch, "files": files, "value": value}

    @override
    def train(self, epoch: int) -> Metrics:
        if self.result.get("done"):
            raise Ended
        if self._trainable_epoch is None:
            self._trainable_epoch = self.saved["epoch"]
            seed_generators(self.context.seed, "build")
            restore_directory = Path(self._temporary_directory.name, "restored")
            self.start_trainable(self.extract_checkpoint(restore_directory) if self._trainable_epoch else None)
        while self._trainable_epoch < epoch:
            self._trainable_epoch += 1
            seed_generators(self.context.seed, self._trainable_epoch)
            self.result = self.run_iteration(self._trainable_epoch)
        return {}

    @override
    def validate(self) -> Metrics:
        metrics: Metrics = {}
        reported_names: dict[str, str] = {}
        for reported_name, value in _iterate_numbers(self.result, prefix=""):
            name = sanitize_metric_name(reported_name)
            if (other_name := reported_names.setdefault(name, reported_name)) != reported_name:
                raise ValueError(f"the metrics {other_name!r} and {reported_name!r} would have the same name in MLflow")
            metrics.setdefault(name, value)
        return metrics

    @override
    def close(self) -> None:
        self._temporary_directory.cleanup()


def _iterate_numbers(result: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for key, value in result.items():
        is_scalar = isinstance(value, numbers.Real) or getattr(value, "ndim", 1) == 0
        if isinstance(value, Mapping):
            yield from _iterate_numbers(value, f"{prefix}{key}{NESTING_SEPARATOR}")
        elif is_scalar and key not in ("done", "should_checkpoint"):
            yield f"{prefix}{key}", float(value)


class _ClassTrainer(_TuneTrainer):
    instance: Any = None

    @override
    def start_trainable(self, checkpoint_directory: Path | None) -> None:
        config = self.options.to_nested_config()
        self.instance = ray_private_api.create_trainable(self.trainable, config, self._temporary_directory.name)
        if checkpoint_directory:
            ray_private_api.set_iteration(self.instance, self.saved["epoch"])
            value = self.saved["value"]
            self.instance.load_checkpoint(str(checkpoint_directory) if value is None else value)

    @override
    def run_iteration(self, epoch: int) -> Mapping[str, Any]:
        result = self.instance.step()
        ray_private_api.set_iteration(self.instance, epoch)
        trainable_class = type(self.instance)
        can_save = trainable_class.save_checkpoint is not tune.Trainable.save_checkpoint
        can_load = trainable_class.load_checkpoint is not tune.Trainable.load_checkpoint
        if can_save and can_load:
            with tempfile.TemporaryDirectory(dir=self._temporary_directory.name) as directory:
                value = self.instance.save_checkpoint(directory)
                self._store_checkpoint(epoch, Path(directory), value if isinstance(value, dict) else None)
        return result

    @override
    def close(self) -> None:
        if self.instance is not None:
            self.instance.cleanup()
        super().close()


class _FunctionTrainer(_TuneTrainer):
    """The function runs in a thread that blocks in each `tune.report`. This object is its Tune session."""

    world_rank = None
    experiment_name = "sweepyard"
    trial_name = "trial"
    trial_id = "trial"
    trial_resources = None
    _thread: threading.Thread | None = None

    @override
    def start_trainable(self, checkpoint_directory: Path | None) -> None:
        self.loaded_checkpoint = tune.Checkpoint.from_directory(checkpoint_directory) if checkpoint_directory else None
        self.trial_dir = self._temporary_directory.name
        self._epoch_requests: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Mapping[str, Any] | BaseException] = queue.SimpleQueue()
        ray_private_api.set_function_session(self)
        self._thread = threading.Thread(target=self._run_function, daemon=True)
        self._thread.start()

    def report(self, metrics: Mapping[str, Any], checkpoint: tune.Checkpoint | None = None) -> None:
        if checkpoint is not None:
            with checkpoint.as_directory() as directory:
                self._store_checkpoint(self._epoch, Path(directory))
        self._outcomes.put(dict(metrics))
        self._wait_for_request()

    @override
    def run_iteration(self, epoch: int) -> Mapping[str, Any]:
        self._epoch_requests.put(epoch)
        outcome = self._outcomes.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    @override
    def close(self) -> None:
        if self._thread:
            self._epoch_requests.put(None)
            self._thread.join(_JOIN_TIMEOUT_SECONDS)
            ray_private_api.set_function_session(None)
        with contextlib.suppress(OSError):
            super().close()

    def _run_function(self) -> None:
        try:
            self._wait_for_request()
            return_value = self.trainable(self.options.to_nested_config())
            for result in return_value if inspect.isgenerator(return_value) else [return_value]:
                if result is not None:
                    self.report(result if isinstance(result, Mapping) else {"_metric": result})
            raise Ended
        except BaseException as error:
            self._outcomes.put(error)

    def _wait_for_request(self) -> None:
        epoch = self._epoch_requests.get()
        if epoch is None:
            raise SystemExit  # Tune stops a function in the same way.
        self._epoch = epoch
